//! The read after a release decides what is reported.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use tflatch_lab::site::{Answer, Exchange};

use super::injection::Injection;
use super::{AMPLE, Scene, wait_until_free};

pub fn a_release_that_did_nothing_exits_7(scene: &Scene) {
    let stranded = scene.strand();
    scene.site.hook(Arc::new(|exchange, _| if exchange.writes { Answer::Feign } else { Answer::Reply }));
    // On pg it waits this long for the session to end. A busy machine may need longer to answer at all.
    let mut attempts = (0..8).map(|doublings| stranded.unlock(Duration::from_millis(500 << doublings)).run());
    let report = attempts.find(|output| output.code != 1).expect("an unlock that does not time out").exits(7).json();
    assert_eq!(report["outcome"], "not_cleared");
    assert_eq!(scene.audit().pop().unwrap()["outcome"], "not_cleared");
    assert_eq!(scene.site.locks(), vec![stranded.id.clone(); scene.store.halves()]);
    Injection::watch(scene.site);
    stranded.clear();
}

pub fn a_lock_taken_straight_afterwards_is_left_alone(scene: &Scene, requests: &[Exchange]) {
    let stranded = scene.strand();
    let last_write = requests.iter().rfind(|request| request.writes).unwrap().clone();
    let (released, on_release) = mpsc::channel();
    scene.site.hook(Arc::new(move |exchange, forward| {
        if *exchange == last_write {
            forward();
            let (resume, on_resume) = mpsc::channel::<()>();
            released.send(resume).unwrap();
            let _ = on_resume.recv();
        }
        Answer::Reply
    }));
    let unlock = stranded.unlock(AMPLE).spawn();
    let resume = on_release.recv_timeout(AMPLE).unwrap();
    wait_until_free(scene.site);
    let holder = scene.site.project().hold();
    let taken = scene.site.locks();
    drop(resume);

    assert_eq!(unlock.wait().exits(0).json()["outcome"], "retaken");
    assert_eq!(scene.audit().pop().unwrap()["outcome"], "retaken");
    assert_eq!(scene.site.locks(), taken);
    holder.finish();
}
