//! Everything that needs no server: from a configuration to a connection, a password and a state's names.

use std::fs;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use secrecy::ExposeSecret;
use tflatch_core::{Config, Driver, Env, ErrorKind, Likeness, Settings, Tool};

use crate::address::Table;
use crate::settings::Connection;
use crate::{Pg, pgpass};

fn config(conn_str: &str, env: &[(&str, &str)]) -> Config {
    Config::new(Settings::from_iter([("conn_str", conn_str)]), Env::from_iter(env.iter().copied()))
}

/// `user|password|host|port|database`.
fn login(conn_str: &str, env: &[(&str, &str)]) -> String {
    let connection = Connection::of(&config(conn_str, env)).unwrap();
    let Connection { user, host, port, database, .. } = &connection;
    format!("{user}|{}|{host}|{port}|{database}", connection.get("password").unwrap_or_default())
}

/// All that can be shown of a connection string before a server is asked.
fn shown(conn_str: &str) -> String {
    let from_address = Pg.address(conn_str).map(|address| Pg.locate(&Config::new(address?.settings, Env::default())));
    format!("{:?} {from_address:?}", Pg.locate(&config(conn_str, &[])))
}

#[test]
fn both_forms_are_read_as_the_driver_reads_them() {
    for (conn_str, expected) in [
        ("postgres://u:p@h:1/d", "u|p|h|1|d"),
        ("postgresql://u@h", "u||h|5432|u"),
        ("postgres://u:p@ss:w+d@h/d", "u|p@ss:w+d|h|5432|d"),
        ("postgres://u@server:p%2F%25@h:/d%20b#note", "u@server|p/%|h|5432|d b"),
        ("postgres://u@[::1]:1/d", "u||::1|1|d"),
        ("postgres://u@[::1]/d", "u||::1|5432|d"),
        ("postgres:///d?host=/run/pg&user=u&password=a+b@c", "u|a b@c|/run/pg|5432|d"),
        ("postgres://u@h/d?port=1&port=2&password=", "u||h|1|d"),
        ("postgres://u@localhost/d?host=/run/pg", "u||localhost|5432|d"),
        ("postgres://u@a/d?host=b", "u||b|5432|d"),
        ("\u{feff} postgres://u@h/d\r\n", "u||h|5432|d"),
        ("user=u dbname=d", "u||localhost|5432|d"),
        (" user = u\tpassword='a \\'b\\\\' host=x host=h\r\nport=1 database=d ", "u|a 'b\\|h|1|d"),
        ("user=u password=a\\ b=c'", "u|a b=c'|localhost|5432|u"),
        ("user=u password=", "u||localhost|5432|u"),
    ] {
        assert_eq!(login(conn_str, &[]), expected, "{conn_str}");
    }
}

#[test]
fn variables_fill_in_what_the_string_leaves_out() {
    let env = [("PGUSER", "eu"), ("PGPASSWORD", "ep"), ("PGHOST", "eh"), ("PGPORT", "9"), ("PGDATABASE", "ed")];
    assert_eq!(login("", &env), "eu|ep|eh|9|ed");
    assert_eq!(login("postgres://u:@h/", &env), "u|ep|h|9|ed");
    assert_eq!(login("password='' port=1", &env), "eu||eh|1|ed");
    assert_eq!(login("", &[("PG_CONN_STR", "user=v")]), "v||localhost|5432|v");
    assert_eq!(login("user=u", &[("PG_CONN_STR", "user=v host=h")]), "u||localhost|5432|u");
}

#[test]
fn a_configuration_with_no_connection_names_the_variable() {
    let error = Pg.locate(&config("", &[("PGPASSWORD", "p")])).unwrap_err();
    assert!(error.message.contains("conn_str") && error.hints[0].contains("PG_CONN_STR"), "{error:?}");
}

#[test]
fn only_run_time_parameters_reach_the_server() {
    let conn_str = r"user=u binary_parameters=yes application_name=x search_path='a, b\\' role=r sslsni=0";
    let connection = Connection::of(&config(conn_str, &[("PGOPTIONS", "-c geqo=off")])).unwrap();
    assert_eq!(connection.options().unwrap(), r"-c geqo=off -c role=r -c search_path=a,\ b\\");
    assert_eq!(Connection::of(&config("user=u", &[("PGAPPNAME", "stamp")])).unwrap().options(), None);
}

#[test]
fn a_malformed_string_is_refused_without_being_quoted() {
    for conn_str in [
        "postgres://u:SECRET/x@h/d",
        "postgres://u:1/SECRET@h/d",
        "postgres://u:1?SECRET@h/d",
        "postgres://u:1?a=SECRET@h/d",
        "postgres://u:1#SECRET@h/d",
        "postgres://u:a@SECRET/b@h/d",
        "postgres://u:SECRET%zz@h/d",
        "postgres://u:SECRET/d",
        "postgres://u:SECRET,h/d",
        "postgres//u:SECRET@h/d?sslmode=disable",
        "jdbc:postgresql://h/d?password=SECRET",
        "\"postgres://u:SECRET@h/d\"",
        "PG_CONN_STR=postgres://u:SECRET@h/d",
        "dbname=postgres://u:SECRET@h/d",
        "host=u:SECRET@h",
        "password=a SECRET",
        "password='SECRET",
        "password=SECRET\\",
        "user= password=SECRET",
        "Host=h;Password=SECRET",
        "port=SECRET",
        "service=SECRET",
    ] {
        let error = Pg.locate(&config(conn_str, &[])).expect_err(conn_str);
        assert!(matches!(error.kind, ErrorKind::Config | ErrorKind::Unsupported) && !error.hints.is_empty());
        assert!(!shown(conn_str).contains("SECRET"), "{}", shown(conn_str));
    }
}

#[test]
fn an_inline_key_is_not_part_of_the_locator() {
    assert!(!shown("user=u sslinline=true sslkey='-----BEGIN PRIVATE KEY-----\nSECRET'").contains("SECRET"));
}

#[test]
fn a_state_is_the_same_however_its_server_is_spelt() {
    let key = |conn_str| Pg.locate(&config(conn_str, &[])).unwrap().key;
    let local = key("postgres://a@localhost/d");
    for same in ["user=b dbname=d", "postgres://b@127.0.0.1:5432/d", "postgres://d@[::1]", "user=d host=LOCALHOST."] {
        assert_eq!(local.likeness(&key(same)), Likeness::Same, "{same}");
    }
    assert_eq!(local.likeness(&key("postgres://a@localhost:6432/pool")), Likeness::Possible);
    let elsewhere = Pg.locate(&config("user=d", &[("PG_SCHEMA_NAME", "other")])).unwrap().key;
    assert_eq!(local.likeness(&elsewhere), Likeness::Different);
}

#[test]
fn only_opentofu_reads_the_table_variable() {
    let address = |tool| Pg.locate(&Config { tool, ..config("user=d", &[("PG_TABLE_NAME", "t")]) }).unwrap().address;
    assert_eq!(address(Some(Tool::Terraform)), "postgres://localhost:5432/d/terraform_remote_state");
    assert_eq!(address(Some(Tool::OpenTofu)), "postgres://localhost:5432/d/terraform_remote_state/t");
    assert_eq!(address(None), address(Some(Tool::OpenTofu)));
}

#[test]
fn a_store_is_a_database_and_an_identity() {
    let store = |conn_str, schema| Pg.store(&config(conn_str, &[("PG_SCHEMA_NAME", schema)])).unwrap();
    assert_eq!(store("postgres://u:p@h/d", "a"), store("host=h dbname=d user=u password=p", "b"));
    for other in ["postgres://v:p@h/d", "postgres://u:q@h/d", "postgres://u:p@h/e"] {
        assert_ne!(store("postgres://u:p@h/d", "a"), store(other, "a"));
    }
}

#[test]
fn names_are_cut_as_the_server_cuts_them() {
    let table = Table { schema: "é".repeat(40), name: "a\"b".into() };
    assert_eq!(table.stored().quoted(), format!("\"{}\".\"a\"\"b\"", "é".repeat(31)));
}

#[test]
fn the_password_file_is_read_however_it_was_saved() {
    let text = "# *:*:*:*:comment\nh:1:d:other:no\nh:*:d:u:too:many\nh:5432:*:u:a\\:b\\\\\nlocalhost:*:*:*:local\n";
    let utf16: Vec<_> = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let file = tempfile::NamedTempFile::new().unwrap();
    let find = |conn_str| {
        let config = config(conn_str, &[("PGPASSFILE", file.path().to_str().unwrap())]);
        let found = pgpass::find(&Connection::of(&config).unwrap(), &config.env);
        found.secret.map(|secret| secret.expose_secret().to_owned())
    };
    for bytes in [text.into(), format!("\u{feff}{}", text.replace('\n', "\r\n")).into_bytes(), utf16] {
        fs::write(file.path(), bytes).unwrap();
        assert_eq!(find("postgres://u@h/d").as_deref(), Some("a:b\\"));
        assert_eq!(find("user=u host=/run/pg").as_deref(), Some("local"));
        assert_eq!(find("postgres://u:own@h/d").as_deref(), Some("own"));
        assert_eq!(find("postgres://u@h:1/d"), None);
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn escaped_values_survive_both_forms(user in "[ -9;-~é]{1,8}", password in "[ -~é\n]{1,12}", port: u16) {
        let expected = format!("{user}|{password}|h|{port}|d");
        let [u, p] = [&user, &password].map(|text| utf8_percent_encode(text, NON_ALPHANUMERIC));
        prop_assert_eq!(&login(&format!("postgres://{u}:{p}@h:{port}/d"), &[]), &expected);
        prop_assert_eq!(&login(&format!("postgres://h/d?user={u}&password={p}&port={port}"), &[]), &expected);
        let [u, p] = [&user, &password].map(|text| text.replace('\\', "\\\\").replace('\'', "\\'"));
        prop_assert_eq!(&login(&format!("user='{u}' password = '{p}' host=h port={port} dbname=d"), &[]), &expected);
    }

    #[test]
    fn no_part_of_an_unescaped_password_is_shown(password in r"(XQZ|[0-9]|[@/?#%&=:,' \\\[\]]){1,10}") {
        for conn_str in [
            format!("postgres://u:{password}@h/d?sslmode=disable"),
            format!("postgres://h/d?user=u&password={password}"),
            format!("user=u password={password} host=h"),
            format!("user=u password='{password}' host=h"),
        ] {
            prop_assert!(!shown(&conn_str).to_uppercase().contains("XQZ"), "{conn_str}: {}", shown(&conn_str));
        }
    }

    #[test]
    fn any_text_gives_a_state_or_an_error_with_a_hint(text in r"(postgres://)?(host=|port=|[@/?#%&=:' \\\[\]]|\PC){0,16}") {
        if let Err(error) = Pg.locate(&config(&text, &[("PGUSER", "u")])) {
            prop_assert!(!error.hints.is_empty());
        }
    }

    #[test]
    fn the_address_and_the_locator_lead_back_to_the_state(
        host in "h|::1|/run/my pg",
        [database, schema, table] in prop::array::uniform3("[ -&(-9;-\\[^-~é]{1,8}"),
    ) {
        let conn_str = format!("user=u sslmode=disable host='{host}' dbname='{database}'");
        let settings = Settings::from_iter([("conn_str", conn_str), ("schema_name", schema), ("table_name", table)]);
        let state = Pg.locate(&Config::new(settings, Env::default())).unwrap();
        let follow = |target: &str, more: Settings| {
            let mut settings = Pg.address(target).unwrap().unwrap().settings;
            settings.merge(more);
            Pg.locate(&Config::new(settings, Env::default())).unwrap()
        };
        prop_assert_eq!(&follow(&state.address, Settings::default()).key, &state.key);
        prop_assert_eq!(&follow(&state.locator.target, state.locator.settings.iter().cloned().collect()), &state);
    }
}
