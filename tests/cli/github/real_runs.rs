//! Real Terraform takes the lock on a machine that is named as a runner is, and is killed.

use std::os::unix::net::{UnixListener, UnixStream};

use tflatch_lab::{Gateway, Postgres, Relay, env, scratch_dir};

use super::*;

#[test]
fn a_cancelled_apply_is_found_and_unlocked_from_a_laptop() {
    let scene = Scene::applied();
    scene.project.write(".tflatch.toml", "github.repos = [\"acme/infra\"]");
    let start = scene.elapsed();
    let holder = scene.runner().hold();
    scene.deploy([Job::started("apply", start)]);
    scene.project.tflatch(&["unlock", "--yes"]).run().exits(RUNNING).says(HOSTED);

    // The logs are what Terraform really printed.
    let (printed, refusal) = (holder.kill().text(), scene.runner().plan_is_blocked().text());
    let end = scene.elapsed();
    scene.github.clear();
    scene.github.set_time(end + 600);
    scene.deploy([Job::started("plan", start).ended(end, "cancelled").printing(&refusal)]);
    scene.project.tflatch(&["unlock", "--yes"]).run().exits(UNKNOWN).says("it was only refused a lock");
    let run = scene.deploy([Job::started("apply", start).ended(end, "cancelled").printing(&printed)]);

    let url = run.jobs[0].url(&run);
    scene.project.tflatch(&["unlock"]).on_terminal().answer("yes").exits(0).says(&url);
    scene.project.plan().exits(0);
    scene.project.tflatch(&["history", "--json"]).run().exits(0).says("Deploy #812").says("/actions/runs/");
}

#[test]
fn a_later_step_of_the_holders_own_job_unlocks_once_terraform_is_gone() {
    let scene = Scene::applied();
    let runner = scene.runner();
    let run = scene.deploy([Job { step_cancelled: true, ..Job::started("apply", scene.elapsed()) }]);
    let holder = runner.hold();
    let unlock =
        || runner.tflatch(&["unlock", "--yes", "--github-workflow", "deploy.yml"]).args(SCOPE).envs(inside(&run));
    let report = unlock().arg("--json").run().exits(RUNNING).json();
    assert_eq!((&report["holder"]["pid"], scene.github.take_calls().len()), (&json!(holder.pid()), 0));
    holder.kill();
    unlock().run().exits(0).says("no Terraform runs on this machine");
}

#[test]
fn a_pg_session_is_judged_by_the_stamp_in_its_application_name() {
    let (sockets, gateway) = (scratch_dir("sockets"), Gateway::start());
    let server = Postgres::start(&Machine::host(), &[&format!("unix_socket_directories={}", sockets.display())]);
    let github = GitHub::serve(&gateway);
    let at = |host: &str, port: u16| {
        env([("PG_CONN_STR", format!("host={host} port={port} user=postgres dbname=postgres sslmode=disable"))])
    };
    let login = [at("127.0.0.1", server.port()), env([("PGPASSWORD", &server.password)]), github.env()].concat();
    let project = Project::new(&Machine::new(), Tool::Terraform, "prod", "backend \"pg\" {}", login);
    project.init().apply();
    let elapsed = || jiff::Timestamp::now().duration_since(github.epoch).as_secs();
    let job = |host: &str, port: u16| {
        let run = github.add(Run::new("deploy.yml", [Job::started("apply", elapsed())]));
        let stamp = env([("PGAPPNAME", stamp_of(&run.jobs[0]))]);
        (project.on(&Machine::new()).with_env([at(host, port), stamp].concat()).hold(), run)
    };

    // The server hears nothing from a runner that is destroyed, and keeps its session. A Unix socket keeps this
    // session's client out of our sight, as a runner is.
    let listener = UnixListener::bind(sockets.join(".s.PGSQL.1")).unwrap();
    let server_socket = sockets.join(format!(".s.PGSQL.{}", server.port()));
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = UnixStream::connect(&server_socket).unwrap();
            let (from_client, to_server) = (client.try_clone().unwrap(), server.try_clone().unwrap());
            std::thread::spawn(move || std::io::copy(&mut &from_client, &mut &to_server));
            std::thread::spawn(move || std::io::copy(&mut &server, &mut &client));
        }
    });
    let (holder, run) = job(sockets.to_str().unwrap(), 1);
    project.tflatch(&["unlock", "--yes"]).run().exits(RUNNING).says(&run.jobs[0].url(&run));
    holder.kill();
    github.end(&run, elapsed(), "cancelled");
    github.set_time(elapsed() + 600);
    project.plan_is_blocked();
    project.tflatch(&["unlock", "--yes"]).run().exits(0).says("application_name is this job's stamp");
    project.plan().exits(0);

    // A relay that we can see may share its sessions, so there the stamp proves nothing.
    let relay = Relay::to(server.port());
    let (holder, run) = job("127.0.0.1", relay.port());
    holder.kill();
    github.end(&run, elapsed(), "cancelled");
    github.take_calls();
    project.tflatch(&["unlock", "--yes"]).run().exits(UNKNOWN);
    assert_eq!(github.take_calls().len(), 0);
}
