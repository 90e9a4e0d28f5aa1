//! `inspect` with a verdict, against the `terraform plan` that only prints the error.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::thread;

use tflatch_lab::gateway::Upstream;
use tflatch_lab::{Azure, Azurite, Fixture, Machine, PgDatabase, Project, Tool, env};

use super::stopwatch::Runner;
use super::{Bench, pg_list, table};

const ROUNDS: usize = 31;

pub fn run(bench: &Bench) {
    let database = PgDatabase::create();
    let project = database.project(&Machine::new(), Tool::Terraform, "prod");
    let holder = project.hold();
    pg_list::wait_until_locks_are_old(&database);
    table::heading("inspect on pg: the holder is running");
    compare(bench, &project, Some(holder.pid()), 0.25);
    holder.finish();

    let azure = Azure::create();
    let project = azure.project(&Machine::new(), Tool::Terraform, "prod").with_env(env([("HTTPS_PROXY", tunnel())]));
    let holder = project.hold();
    table::heading("inspect on Azure: the holder is running");
    compare(bench, &project, Some(holder.pid()), 0.5);
    holder.kill();
    table::heading("inspect on Azure: the holder was killed");
    compare(bench, &project, None, 0.5);
}

fn compare(bench: &Bench, project: &Project, live_pid: Option<u32>, limit: f64) {
    let inspect = Runner::new(project.command(&bench.binary).args(["inspect", "--json"]), |output| {
        let (code, verdict) = if live_pid.is_some() { (4, "running") } else { (3, "finished") };
        let holder = &output.exits(code).json()["holder"];
        assert!(holder["verdict"] == verdict && live_pid.is_none_or(|pid| holder["pid"] == pid), "{holder:#}");
    });
    let plan = Runner::new(project.tf(&["plan", "-no-color"]), |output| {
        output.exits(1).says("Error acquiring the state lock").says("already locked");
    });
    let [inspect, plan] = bench.race(ROUNDS, [inspect, plan]);
    table::timing("tflatch inspect", &inspect);
    table::timing("terraform plan, refused", &plan);
    table::at_most("ratio", inspect.median / plan.median, limit);
}

/// A proxy that only copies bytes, and only to Azurite. The gateway makes a TLS connection of its own for each
/// request, which would count against Terraform, since that sends more of them.
fn tunnel() -> String {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    thread::spawn(move || listener.incoming().flatten().for_each(|client| drop(thread::spawn(|| connect(client)))));
    url
}

fn connect(client: TcpStream) -> io::Result<()> {
    let (Upstream::Http(port) | Upstream::Https(port)) = Azurite::shared().upstream();
    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    server.set_nodelay(true)?;
    client.set_nodelay(true)?;
    // The client sends nothing more until its CONNECT is answered, so the buffer swallows nothing.
    BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
    (&client).write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    let copy = |mut from: &TcpStream, mut to: &TcpStream| {
        let _ = io::copy(&mut from, &mut to);
        to.shutdown(Shutdown::Both)
    };
    thread::scope(|scope| {
        scope.spawn(|| copy(&client, &server));
        copy(&server, &client)
    })
}
