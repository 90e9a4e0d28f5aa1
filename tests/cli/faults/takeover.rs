//! On a server with no conditional delete, a tflatch that has taken the lock over is a live holder like any other:
//! its DELETE would remove whichever lock came next.

use std::sync::{Arc, Mutex};

use tflatch_lab::site::{Answer, Store};
use tflatch_lab::{Machine, Signal, Tool};

use super::injection::{Fault, Injection};
use crate::support::Tflatch;

#[test]
fn a_word_on_the_dead_holder_does_not_cover_a_tflatch_that_is_releasing_its_lock() {
    let site = Store::Minio.open(&Machine::new(), Tool::Terraform);
    site.project().hold().kill();
    let id = site.locks().remove(0);
    let [first, second] = [(); 2].map(|()| site.project().on(&Machine::new()));
    let attest = |id| ["unlock", "--yes", "--json", "--timeout", "5m", "--attest", "it was killed", "--lock-id", id];

    let injection = Injection::at(&*site, ("DELETE prod.tfstate.tflock".into(), 0), Fault::STALL);
    let mut releasing = first.tflatch(&attest(&id)).spawn();
    assert!(releasing.reaches(|_| injection.has_struck()));
    first.tflatch(&attest(&id)).run().exits(4);
    let refused = second.tflatch(&attest(&id)).run().exits(5).json();
    site.project().plan_is_blocked();

    // Should its machine vanish, someone can vouch for that tflatch in turn.
    releasing.signal(Signal::KILL);
    releasing.wait();
    let own_id = refused["lock"]["id"].as_str().unwrap();
    assert!(refused["next_steps"].to_string().contains(own_id), "{refused:#}");
    assert!(refused["holder"]["evidence"].to_string().contains("Another tflatch"), "{refused:#}");
    assert_eq!(second.tflatch(&attest(own_id)).run().exits(0).json()["outcome"], "cleared");
    site.project().plan().exits(0);
}

/// MinIO takes a PUT with `If-Match` for a key that has gone, so a slow takeover locks a free state for an instant.
#[test]
fn a_takeover_that_comes_after_the_lock_has_gone_leaves_the_state_free() {
    let site = Store::Minio.open(&Machine::new(), Tool::Tofu);
    site.project().hold().kill();
    let unlock = site.project().tflatch(&["unlock", "--yes", "--timeout", "5m"]);
    let (faster, seen) = (Mutex::new(Some(unlock.clone())), Arc::new(Mutex::new(Vec::new())));
    let writes = seen.clone();
    site.hook(Arc::new(move |exchange, _| {
        if exchange.writes {
            let faster = faster.lock().unwrap().take();
            faster.map(|unlock| unlock.run().exits(0));
            writes.lock().unwrap().push(exchange.name.replace(" prod.tfstate.tflock", ""));
        }
        Answer::Reply
    }));
    unlock.run().exits(0);
    assert_eq!(*seen.lock().unwrap(), ["PUT", "DELETE", "PUT", "DELETE"]);
    assert_eq!(site.locks(), [""; 0]);
}
