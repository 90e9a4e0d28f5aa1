//! A marked secret in every credential, given in every way, is in no output, error or audit record.

mod channels;
mod logins;

use std::{fs, thread};

use base64::Engine;
use base64::prelude::{BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD};
use tflatch_lab::Machine;

use self::channels::Channel;
use self::logins::{Login, Service};
use crate::support::Tflatch;

/// In every secret that the test chooses, and in those of the lab's stand-in for Entra.
const MARK: &str = "marked";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Path {
    Success,
    /// By a server that quotes the request.
    Refusal,
    Unreachable,
    /// The secret has characters that no URL, header or base64 may have.
    BadValue,
    /// The file or argument around the secret is broken.
    BadSyntax,
}

/// The four that give a setting meet in one place, so they share out the two formats.
const WAYS: [(Channel, Option<&str>); 8] = [
    (Channel::Flag, None),
    (Channel::File, Some("--json")),
    (Channel::Block, None),
    (Channel::Saved, Some("--json")),
    (Channel::Address, None),
    (Channel::Address, Some("--json")),
    (Channel::Environment, None),
    (Channel::Environment, Some("--json")),
];

#[test]
fn no_secret_is_shown_or_recorded() {
    let services: [fn() -> Box<dyn Service>; 4] = [logins::pg, logins::azure, logins::s3, logins::github];
    let results =
        thread::scope(|scope| services.map(|open| scope.spawn(move || try_all(&*open()))).map(|it| it.join()));
    let (runs, problems): (Vec<_>, Vec<_>) = results.into_iter().map(Result::unwrap).unzip();
    println!("{} runs", runs.iter().sum::<usize>());
    assert!(problems.concat().is_empty(), "{}", problems.concat().join("\n\n"));
}

#[test]
fn the_search_finds_a_secret_in_any_encoding() {
    let needles = needles(&[]);
    for prefix in ["", "a", "ab"] {
        let secret = format!("{prefix}{MARK}-secret");
        let escaped = secret.bytes().map(|byte| format!("%{byte:02X}")).collect();
        for text in [BASE64_STANDARD_NO_PAD.encode(&secret), secret.to_uppercase(), escaped] {
            assert!(found(&needles, &text).is_some(), "{text}");
        }
    }
}

/// Gives the number of runs, and what went wrong.
fn try_all(service: &dyn Service) -> (usize, Vec<String>) {
    let (machine, needles) = (Machine::new(), needles(&service.unmarked_secrets()));
    let (mut runs, mut problems) = (0, Vec::new());
    // There is always a lock to release, so that a success goes all the way to the audit log.
    let mut vouching = service.lock();
    for path in [Path::Success, Path::Refusal, Path::Unreachable, Path::BadValue, Path::BadSyntax] {
        for login in service.prepare(path) {
            for (channel, format) in WAYS {
                let Some(unlock) = channel.unlock(&machine, &login, path) else { continue };
                // A short one cuts the retries short.
                let timeout = if path == Path::Unreachable { "200ms" } else { "5m" };
                let output = unlock.args(["--yes", "--timeout", timeout]).args(&vouching).args(format).run();
                if output.code == 0 {
                    vouching = service.lock();
                }
                let as_meant = match path {
                    Path::Success => output.code == 0,
                    Path::Refusal | Path::Unreachable => service.failure_codes().contains(&output.code),
                    Path::BadValue | Path::BadSyntax => output.code <= 6,
                };
                let leak = found(&needles, &output.text()).map(|needle| format!("shows {needle:?}"));
                let problem = leak.or((!as_meant).then(|| "took another path".to_owned()));
                let Login { name, .. } = &login;
                problems.extend(problem.map(|what| format!("{name} by {channel:?} on {path:?} {what}: {output}")));
                runs += 1;
            }
        }
    }
    let history = machine.tflatch(&["history"]).run().exits(0).says("cleared");
    let records = fs::read_to_string(machine.audit_log()).unwrap() + &history.text();
    problems.extend(found(&needles, &records).map(|needle| format!("the audit log has {needle:?}")));
    (runs, problems)
}

/// Each secret as it is, and as it would be in a URL or anywhere in base64.
fn needles(unmarked: &[String]) -> Vec<String> {
    let secrets = unmarked.iter().flat_map(|secret| secret.split(|c: char| !c.is_ascii_alphanumeric()));
    let spellings = |secret: &str| {
        let mut all = vec![secret.to_owned(), secret.bytes().map(|byte| format!("%{byte:02x}")).collect()];
        for (engine, offset) in
            [BASE64_STANDARD_NO_PAD, BASE64_URL_SAFE_NO_PAD].iter().flat_map(|it| [(it, 0), (it, 1), (it, 2)])
        {
            // The characters at either end depend on the bytes next to the secret.
            let encoded = engine.encode([&[0; 2][..offset], secret.as_bytes()].concat());
            all.push(encoded[(offset * 8).div_ceil(6)..(offset + secret.len()) * 8 / 6].to_owned());
        }
        all
    };
    secrets.filter(|piece| piece.len() >= 8).chain([MARK]).flat_map(spellings).map(|text| text.to_lowercase()).collect()
}

fn found<'a>(needles: &'a [String], text: &str) -> Option<&'a String> {
    let text = text.to_lowercase();
    needles.iter().find(|needle| text.contains(*needle))
}
