//! The lab itself: what the other tests take for granted.

use std::net::TcpStream;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use tflatch_lab::gateway::Response;
use tflatch_lab::{Authority, Fault, Gateway, Machine, Postgres, Signal, wait_until};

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

#[test]
fn a_killed_test_process_leaves_nothing_behind() {
    const VICTIM: &str = "TFLATCH_LAB_VICTIM";
    if std::env::var_os(VICTIM).is_some() {
        let (shared, own) = (Postgres::shared(), Postgres::start(&Machine::new(), &[]));
        println!("started {} {} {} .", shared.port(), own.port(), shared.data.display());
        loop {
            std::thread::park();
        }
    }
    // A command on a machine cannot reach the network to install it.
    tflatch_lab::tools::dir("postgres");
    let mut victim = Machine::host()
        .command(std::env::current_exe().unwrap())
        .args(["--exact", "lab::a_killed_test_process_leaves_nothing_behind", "--nocapture"])
        .envs(std::env::vars_os())
        .env(VICTIM, "1")
        .spawn();
    let text = victim.wait_for(" .\n").text();
    let started = text.split_once("started ").unwrap().1.split_once(" .\n").unwrap().0;
    let [shared, own, data] = started.splitn(3, ' ').collect::<Vec<_>>().try_into().unwrap();
    let listens = |port: &str| TcpStream::connect(format!("127.0.0.1:{port}")).is_ok();
    assert!(listens(shared) && listens(own));

    victim.signal(Signal::KILL);
    let scratch = Path::new(data).ancestors().nth(2).unwrap();
    wait_until("the servers and their files have gone", || !scratch.exists() && !listens(shared) && !listens(own));
}

#[tokio::test]
async fn a_gateway_routes_refuses_and_fails_as_told() {
    let (gateway, served) = (Gateway::start(), Arc::new(AtomicU32::new(0)));
    let count = served.clone();
    gateway.serve("*.lab.test", move |request| {
        count.fetch_add(1, Ordering::SeqCst);
        Response::new(200, request.param("say").unwrap_or_default())
    });
    let authority = reqwest::Certificate::from_pem(&std::fs::read(Authority::shared().file()).unwrap()).unwrap();
    let client = reqwest::Client::builder().no_proxy().proxy(reqwest::Proxy::https(gateway.url()).unwrap());
    let client = client.tls_certs_only([authority]).build().unwrap();

    for base in ["https://api.lab.test".to_owned(), gateway.endpoint("api.lab.test")] {
        assert_eq!(client.get(base + "/?say=a%20b").send().await.unwrap().text().await.unwrap(), "a b");
    }
    assert!(client.get("https://other.test").send().await.is_err());
    assert_eq!(gateway.refused(), ["other.test"]);
    assert_eq!(gateway.take_requests().len(), 2);

    for (fault, status, effects) in
        [(Fault::Status(429), Some(429), 0), (Fault::Reset, None, 0), (Fault::LostReply, None, 1)]
    {
        served.store(0, Ordering::SeqCst);
        gateway.fail_once(|request| request.method == "PUT", fault);
        let put = || client.put("https://api.lab.test").send();
        assert_eq!(put().await.ok().map(|response| response.status().as_u16()), status, "{fault:?}");
        assert_eq!(served.load(Ordering::SeqCst), effects, "{fault:?}");
        assert_eq!(put().await.unwrap().status(), 200, "{fault:?}");
    }
    gateway.fail_once(|_| true, Fault::Stall);
    let stalled = client.get("https://api.lab.test").timeout(Duration::from_millis(300)).send().await;
    assert!(stalled.unwrap_err().is_timeout());
}
