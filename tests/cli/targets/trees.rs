//! `list` over directory trees and several targets.

use serde_json::json;
use tflatch_lab::{Azure, Fixture, LocalFiles, Machine, PgDatabase, Remote, Tool};

use super::Checkout;
use crate::support::Tflatch;

#[test]
fn a_tree_is_listed_with_each_store_asked_once_and_stranded_locks_first() {
    let (machine, azure, pg) = (Machine::new(), Azure::create(), PgDatabase::create());
    let live = azure.project(&machine, Tool::Terraform, "a_live").hold();
    let dead = azure.project(&machine, Tool::Tofu, "z_dead");
    dead.workspace("eu").hold().kill();
    let on_pg = pg.project(&machine, Tool::Terraform, "m_pg").hold();
    LocalFiles::create().project(&machine, Tool::Terraform, "local");
    azure.uninitialised(&machine, Tool::Terraform, "clone").write("modules/child/main.tf", "variable \"x\" {}");
    azure.put("clone.tfstate", &[], b"{}");
    azure.put("in-no-directory.tfstate", &[], b"{}");
    let list = |args: &[&str]| machine.tflatch(&["list"]).args(args).envs(azure.env()).envs(pg.env()).run();

    azure.gateway.take_requests();
    let listed = list(&["infra", "--json"]).exits(0).json();
    assert_eq!(azure.gateway.take_requests().len(), 3, "one listing, and one request for each lock");
    assert_eq!(listed["states"], 6);
    let holders: Vec<_> =
        listed["locks"].as_array().unwrap().iter().map(|lock| lock["holder"]["pid"].as_u64()).collect();
    assert_eq!(holders, [None, Some(live.pid().into()), Some(on_pg.pid().into())]);

    let overlapping = list(&["infra", "infra/a_live", &azure.store_address()[0], "--json", "--check"]).exits(3).json();
    assert_eq!((overlapping["locks"].as_array().unwrap().len(), &overlapping["states"]), (3, &7.into()));
    list(&["infra", "--check", "-w", "default"]).exits(4);

    dead.write("../gcs/main.tf", "terraform {\nbackend \"gcs\" {}\n}");
    let partial = list(&["infra", "nowhere", "--json", "--check"]).exits(1).json();
    assert_eq!(partial["locks"].as_array().unwrap().len(), 3);
    assert_eq!([&partial["failures"][0]["target"], &partial["failures"][1]["target"]], ["infra/gcs", "nowhere"]);

    let step = listed["next_steps"][0].as_str().unwrap().replacen("tflatch", crate::support::BINARY, 1);
    machine.command("sh").args(["-c", &format!("{step} --yes")]).envs(azure.env()).run().exits(0);
    dead.plan().exits(0);
    live.finish();
    on_pg.finish();
}

#[test]
fn a_mistake_in_the_targets_never_passes_for_no_locks() {
    let clone = Checkout::new();
    clone.azure.lease("prod", "acquire", &[("lease-duration", "-1")]);
    let project = clone.only([
        ("a/main.tf", clone.block("\"dev\"")),
        ("again/main.tf", clone.block("\"dev\"")),
        ("typo/main.tf", clone.block("\"de\"")),
        ("a/.terraform-eu/terraform.tfstate", "{}".to_owned()),
        ("a/data/modules/m/examples/main.tf", "terraform {\nbackend \"gcs\" {}\n}".to_owned()),
    ]);
    let list = |args: &[&str]| project.tflatch(&["list", "--check"]).args(args).env("TF_DATA_DIR", "./data");
    let address = |key: &str| format!("{}/{key}", clone.azure.store_address()[0]);

    let tree = list(&["--json"]).run().exits(0).json();
    assert_eq!((&tree["states"], &tree["warnings"]), (&1.into(), &json!(["./typo: no state was found."])));
    let prefixes = list(&["--json", &address("d"), &address("de"), &address("x")]).run().exits(0).json();
    assert_eq!(prefixes["warnings"], json!([format!("{}: no state was found.", address("x"))]));

    list(&["-w", "defualt"]).run().exits(1).says("Nearest workspaces: default").never_says("0 locks");
    list(&[&address("prod")]).env("TF_WORKSPACE", "eu").run().exits(5).says("/prod -w default");
}
