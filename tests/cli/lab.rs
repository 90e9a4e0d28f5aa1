//! The lab itself: what the other tests take for granted.

use tflatch_lab::{Azure, Machine, PgDatabase, Remote, Tool};

fn strands<F: Remote>(tool: Tool) {
    let (machine, fixture) = (Machine::new(), F::create());
    let project = fixture.project(&machine, tool, "prod");
    assert!(!fixture.state_bytes(&project, "default").is_empty());
    let holder = project.hold();
    project.plan_is_blocked();
    holder.finish();
    let _stranded = fixture.strand(&project);
    project.plan_is_blocked();
}

#[test]
fn fixtures_strand_real_locks() {
    for tool in Tool::ALL {
        strands::<PgDatabase>(tool);
        strands::<Azure>(tool);
    }
}

#[test]
fn a_machine_sees_only_its_own_processes() {
    let (one, other) = (Machine::new(), Machine::new());
    assert_ne!(one.hostname(), other.hostname());
    one.set_hostname("runnervmab12c");
    assert_eq!(one.hostname(), "runnervmab12c");

    let mut sleeper = one.command("sh").args(["-c", "echo up; exec sleep 1234"]).spawn();
    let pid = sleeper.wait_for("up").pid();
    one.command("cat").arg(format!("/proc/{pid}/cmdline")).run().says("1234");
    other.command("sh").args(["-c", "cat /proc/[0-9]*/cmdline"]).run().never_says("1234");
}

#[test]
fn a_cable_joins_two_isolated_machines() {
    let server = Machine::isolated();
    let (client, address) = server.cabled(7);
    let ip = tflatch_lab::tools::program("ip");
    client.neighbour().command(ip).args(["route", "get", &address.to_string()]).run().exits(0).says("src 10.0.7.2");
}

#[test]
fn a_terminal_takes_an_answer() {
    let ask = r#"[ -t 0 ] && printf 'Enter a value: ' >&2 && read -r word && echo "got $word" && exit 3"#;
    let sh = Machine::new().command("sh").args(["-c", ask]);
    sh.clone().on_terminal().answer("yes").exits(3).says("got yes\n");
    assert_eq!(sh.on_terminal_piped().answer("no").stdout, "got no\n");
}
