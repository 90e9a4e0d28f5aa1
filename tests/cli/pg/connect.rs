//! Ways to name a server, each tried with the real tools too, and servers that cannot answer.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use tflatch_lab::{Env, Fixture, Machine, PgDatabase, Postgres, Tool, env, scratch_dir};

use super::{fails, inspect, old_table, project_on, tool_connects, url};
use crate::support::Tflatch;

const PASSWORD: &str = "p@ss:w'rd+1";

#[test]
fn tflatch_connects_exactly_where_the_tools_do() {
    let (machine, sockets) = (Machine::new(), scratch_dir("socket"));
    let sockets = sockets.display();
    let server = Postgres::start(&machine, &[&format!("unix_socket_directories={sockets}")]);
    let projects = Tool::ALL.map(|tool| {
        let project = project_on(&server, &machine, tool, &format!("{}?sslmode=disable", url(&server, "127.0.0.1")));
        tflatch_lab::Project { env: Env::new(), ..project }
    });
    server.sql(
        "postgres",
        &format!("CREATE ROLE ops SUPERUSER LOGIN PASSWORD $${PASSWORD}$$; CREATE ROLE \"no rights\""),
    );
    let port = server.port().to_string();
    let passfile = |path: &str, mode| {
        let file = machine.home().join(path);
        fs::create_dir_all(file.parent().unwrap()).unwrap();
        let line = format!("localhost:{port}:postgres:ops:{}", PASSWORD.replace(':', "\\:"));
        fs::write(&file, format!("# ours\r\nlocalhost:1:*:*:wrong\r\n{line}\r\n")).unwrap();
        fs::set_permissions(&file, Permissions::from_mode(mode)).unwrap();
        file.display().to_string()
    };
    let (private, public) = (passfile("other/.pgpass", 0o600), passfile("public", 0o644));
    let home = private.trim_end_matches("/.pgpass");

    let login = format!("postgres://ops:{PASSWORD}@localhost:{port}/postgres");
    let plain = format!("{login}?sslmode=disable");
    let bare = format!("port={port} user=ops dbname=postgres sslmode=disable");
    let variables =
        [("PGHOST", "127.0.0.1"), ("PGPORT", &port), ("PGUSER", "ops"), ("PGDATABASE", "postgres")].to_vec();
    let variables = [variables, vec![("PGPASSWORD", PASSWORD), ("PGSSLMODE", "disable")]].concat();
    let socket = format!("postgres://ops@/postgres?host={sockets}&port={port}");

    let cases = [
        (plain.clone(), vec![], None),
        (plain.replace("postgres:", "postgresql:").replace(PASSWORD, "p%40ss%3Aw%27rd%2B1"), vec![], None),
        (plain.clone(), vec![("PGPASSWORD", "wrong"), ("PGSSLMODE", "require")], None),
        (format!("{plain}&host={sockets}/nowhere"), vec![], None),
        (format!("{bare} password = 'p@ss:w\\'rd+1'"), vec![], None),
        (String::new(), variables, None),
        (bare.clone(), vec![("PGPASSFILE", &private)], None),
        (bare.clone(), vec![("HOME", home)], None),
        (bare.clone(), vec![("PGPASSFILE", &public)], Some("credentials")),
        (bare.clone(), vec![("PGPASSFILE", &private), ("PGPASSWORD", "wrong")], Some("credentials")),
        (bare.clone(), vec![], Some("credentials")),
        (socket.clone(), vec![("PGPASSFILE", &private), ("PGSSLMODE", "verify-full")], None),
        (format!("{plain}&search_path=a,+b&statement_timeout=5min&options=-c%20geqo%3Doff"), vec![], None),
        (format!("{plain}&binary_parameters=yes&connect_timeout=60&fallback_application_name=x"), vec![], None),
        (format!("{plain}&role=no+rights"), vec![], Some("denied")),
        (plain.clone(), vec![("PGOPTIONS", r"-c role=no\ rights")], Some("denied")),
        (format!("{plain}&sslmod=require"), vec![], Some("config")),
        (format!("{plain}&connect_timeout=soon"), vec![], Some("config")),
        (format!("{login}?sslmode=off"), vec![], Some("config")),
        (login.clone(), vec![], Some("unreachable")),
        (plain.replace("/postgres?", "/postgre?"), vec![], Some("no_such_state")),
    ];
    for (conn_str, variables, failure) in cases {
        let case = format!("{conn_str} {variables:?}");
        let variables = [env([("PG_CONN_STR", conn_str)]), env(variables)].concat();
        for project in &projects {
            tool_connects(&project.with_env(variables.clone()), failure.is_none(), &case);
        }
        let command = projects[0].with_env(variables).tflatch(&["inspect"]);
        let output = match failure {
            Some(kind) => fails(command, kind),
            None => command.run().exits(0),
        };
        output.never_says("p@ss").never_says("rd+1");
    }

    // A session over a socket has no address to match, but its run is still found.
    for project in &projects {
        let project = project.with_env(env([("PG_CONN_STR", socket.as_str()), ("PGPASSWORD", PASSWORD)]));
        let holder = project.hold();
        assert_eq!(inspect(&project, 4)["holder"]["pid"], holder.pid());
        holder.finish();
    }
}

#[test]
fn a_standby_is_an_error_and_never_free() {
    let machine = Machine::new();
    let primary = Postgres::start(&machine, &[]);
    let conn_str = |server| format!("{}?sslmode=disable", url(server, "127.0.0.1"));
    let projects = Tool::ALL.map(|tool| project_on(&primary, &machine, tool, &conn_str(&primary)));
    let standby = primary.standby();
    for project in projects {
        let holder = project.hold();
        assert_eq!(standby.sql("postgres", "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory'"), "0");
        let on_standby = project.with_env(env([("PG_CONN_STR", conn_str(&standby))]));
        for command in [&["inspect"][..], &["verify"], &["unlock", "--yes"]] {
            fails(on_standby.tflatch(command), "unreliable").says("primary");
        }
        on_standby.tflatch(&["list", &conn_str(&standby)]).run().exits(1).says("standby");
        holder.finish();
    }
}

#[test]
fn what_does_not_exist_is_an_error_with_near_names() {
    let (machine, database) = (Machine::new(), PgDatabase::create());
    old_table(&database, "network");
    let inspect = |url: &str| machine.tflatch(&["inspect", url]).envs(database.env());
    let at = |path: &str| inspect(&database.url().replace('?', &format!("{path}?")));

    at("/network").run().exits(0);
    fails(at("/netwrk"), "no_such_state").says("nearest first: network.states");
    fails(at("/network/state"), "no_such_state").says("nearest first: network.states");
    fails(at("/network").args(["-w", "defualt"]), "no_such_state").says("default");
    fails(at("x/network"), "no_such_state").says(&format!("nearest first: {}", database.name));
}

#[test]
fn the_servers_complaint_is_withheld_where_it_could_quote_a_password() {
    let (machine, database) = (Machine::new(), PgDatabase::create());
    let conn_str = format!("port={} user={} sslmode=disable", Postgres::shared().port(), database.name);
    let inspect = |more: &str| {
        let command = machine.tflatch(&["inspect", &database.url(), "-c", &format!("conn_str={conn_str} {more}")]);
        fails(command.env("PGPASSWORD", &database.password), "config")
    };
    inspect("tail=end").says("tail");
    inspect(&format!("password={} tail=end", database.password)).never_says("tail").never_says(&database.password);
}

#[test]
fn silence_ends_in_a_timeout_at_connecting_and_at_a_statement() {
    let (machine, database) = (Machine::new(), PgDatabase::create());
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = database.url_at(silent.local_addr().unwrap().port());
    fails(machine.tflatch(&["inspect", &url, "--timeout", "100ms"]), "unreachable").says("within 100ms");
    fails(machine.tflatch(&["inspect", &url]).env("PGCONNECT_TIMEOUT", "1"), "unreachable").says("within 1s");

    old_table(&database, "terraform_remote_state");
    let _migration = database.session("BEGIN; LOCK TABLE terraform_remote_state.states");
    let inspect = machine.tflatch(&["inspect", &database.url(), "--timeout", "3s"]).envs(database.env());
    fails(inspect, "unreachable").says("within 3s");
}
