//! A machine that goes without closing its connection. The server keeps the session, and with it the lock.

use tflatch_lab::{Machine, Postgres, Tool};

use super::{attest, hba, inspect, lock_id, project_on, url};
use crate::support::Tflatch;

#[test]
fn an_orphaned_session_is_finished_only_on_the_machine_that_had_its_address() {
    let host = Machine::isolated();
    let server = Postgres::start(&host, &["listen_addresses=*", &hba(&["host all all all scram-sha-256"])]);
    let conn_str = |address| format!("{}?sslmode=disable", url(&server, &format!("{address}")));
    let (elsewhere, other_address) = host.cabled(9);

    for (subnet, tool) in [(1, Tool::Terraform), (2, Tool::Tofu)] {
        // Started first, since a PID namespace that is younger than the lock is a container and not a fresh boot.
        let (rebooted, gateway) = host.cabled(subnet + 10);
        let (laptop, address) = host.cabled(subnet);
        let project = project_on(&server, &laptop, tool, &conn_str(address));
        let remote = project.on(&elsewhere).with_env(tflatch_lab::env([("PG_CONN_STR", conn_str(other_address))]));
        let vanish = |machine: &Machine| {
            let holder = project.on(machine).hold();
            assert_eq!(inspect(&project.on(machine), 4)["holder"]["pid"], holder.pid());
            inspect(&remote, 5);
            machine.ip(&["link", "delete", "eth0"]);
            holder.kill();
            remote.plan_is_blocked();
        };

        vanish(&laptop);
        let from_afar = inspect(&remote, 5);
        remote.tflatch(&["unlock", "--yes"]).run().exits(5).says(&format!("10.0.{subnet}.2"));

        // The laptop's address, on a network stack that has never heard of its connection.
        let (ours, server_address) = (format!("10.0.{subnet}.2"), address.to_string());
        host.ip(&["address", "add", &server_address, "dev", "lo"]);
        host.ip(&["route", "add", &ours, "via", &format!("10.0.{}.2", subnet + 10)]);
        rebooted.ip(&["address", "add", &ours, "dev", "eth0"]);
        rebooted.ip(&["route", "add", &server_address, "via", &gateway.to_string(), "src", &ours]);

        let forward = |on| rebooted.command("sh").args(["-c", &format!("echo {on} >/proc/sys/net/ipv4/ip_forward")]);
        // A guest behind a machine that forwards packets can have the same address.
        forward(1).run().exits(0);
        inspect(&project.on(&rebooted), 5);
        forward(0).run().exits(0);
        inspect(&project.on(&rebooted.neighbour()), 5);
        assert_eq!(lock_id(&inspect(&project.on(&rebooted), 3)), lock_id(&from_afar));
        let unlocked = project.on(&rebooted).tflatch(&["unlock", "--yes", "--json"]).run().exits(0).json();
        assert_eq!(unlocked["outcome"], "cleared");
        remote.plan().exits(0);

        // One that never comes back takes a person's word.
        vanish(&rebooted);
        attest(&remote, lock_id(&from_afar)).exits(6);
        assert_eq!(attest(&remote, lock_id(&inspect(&remote, 5))).exits(0).json()["outcome"], "cleared");
        remote.plan().exits(0);
    }
}
