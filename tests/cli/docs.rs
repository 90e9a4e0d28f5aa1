//! The manual's screens are real output. `UPDATE_DOCS=1 cargo test --test cli docs::` writes them again.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use regex::{Captures, Regex};
use tflatch_lab::{Azure, Cmd, Fixture, Machine, Tool};

use crate::support::Tflatch;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn pages() -> Vec<PathBuf> {
    let files = walkdir::WalkDir::new(root().join("docs")).into_iter().map(|entry| entry.unwrap().into_path());
    files.filter(|path| path.extension().is_some_and(|e| e == "md")).chain([root().join("README.md")]).collect()
}

/// Without what differs from run to run: IDs, times, ages, pids, and the widths of columns.
fn steady(text: &str) -> String {
    let varying = Regex::new(r"[0-9a-f]{8}-[0-9a-f-]{27}|\d+[smh]\b|\d+").unwrap();
    Regex::new(" +").unwrap().replace_all(&varying.replace_all(text, "#"), " ").into_owned()
}

fn keep(path: &Path, wanted: &str, same: impl Fn(&str, &str) -> bool) {
    let written = fs::read_to_string(path).unwrap_or_default();
    if same(&written, wanted) {
        return;
    }
    assert!(std::env::var_os("UPDATE_DOCS").is_some(), "{} is out of date. It should be:\n{wanted}", path.display());
    fs::write(path, wanted).unwrap();
}

/// Checks each block that follows `<!-- KIND: NAME -->` against `real(NAME)`.
fn check_blocks(kind: &str, real: impl Fn(&str) -> String, same: impl Fn(&str, &str) -> bool) {
    static PAGES: Mutex<()> = Mutex::new(());
    let _one_writer = PAGES.lock();
    let block = Regex::new(&format!(r"(?s)(<!-- {kind}: (\w+) -->\n```\w*\n).*?```")).unwrap();
    for path in pages() {
        let page = fs::read_to_string(&path).unwrap();
        keep(
            &path,
            &block.replace_all(&page, |found: &Captures| format!("{}{}```", &found[1], real(&found[2]))),
            &same,
        );
    }
}

#[test]
fn the_screens_are_real() {
    let (machine, laptop, mut azure) = (Machine::new(), Machine::new(), Azure::create());
    azure.container = "tfstate".to_owned();
    azure.call("PUT", "?restype=container", &[], b"").expect_success();
    machine.set_hostname("build-7");
    laptop.set_hostname("laptop");
    let project = azure.project(&machine, Tool::Terraform, "prod");
    let mut screens = HashMap::new();
    let mut take = |name: &'static str, command: Cmd, code: i32| {
        let screen = command.run().exits(code).stdout;
        screens.insert(name, screen.replace(machine.home().to_str().unwrap(), "/root"));
    };

    let run = project.hold();
    take("running", project.tflatch(&["inspect"]), 4);
    run.kill();
    take("finished", project.tflatch(&["inspect"]), 3);
    take("json", project.tflatch(&["inspect", "--json"]), 3);
    take("unknown", project.on(&laptop).tflatch(&["inspect"]), 5);
    let other = azure.project(&machine, Tool::Tofu, "staging").hold();
    take("list", machine.tflatch(&["list", "infra"]).envs(azure.env()), 0);
    other.finish();
    take("cleared", project.tflatch(&["unlock", "--yes"]), 0);
    take("history", project.tflatch(&["history"]), 0);

    check_blocks("output", |name| screens[name].clone(), |a, b| steady(a) == steady(b));
}

#[test]
fn the_reference_is_the_help() {
    let machine = Machine::host();
    check_blocks("help", |command| machine.tflatch(&[command, "-h"]).run().exits(0).stdout, |a, b| a == b);
    keep(&root().join("docs/tflatch.schema.json"), &machine.tflatch(&["schema"]).run().exits(0).stdout, |a, b| a == b);
}

#[test]
fn every_link_leads_to_a_file() {
    let link = Regex::new(r"\]\(([^):#]+)[)#]").unwrap();
    for path in pages() {
        for found in link.captures_iter(&fs::read_to_string(&path).unwrap()) {
            assert!(path.with_file_name(&found[1]).exists(), "{} links to {}", path.display(), &found[1]);
        }
    }
}
