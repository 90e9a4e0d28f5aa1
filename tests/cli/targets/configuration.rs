//! Directories that were never initialised.

use serde_json::json;

use super::{Checkout, as_saved, blob};
use crate::support::Tflatch;

#[test]
fn the_block_is_found_in_every_kind_of_file() {
    let clone = Checkout::new();
    let (prod, dev) = (clone.block("\"prod\""), clone.block("\"dev\""));
    let settings = json!({"//": "made by a tool", "storage_account_name": "acme", "container_name": clone.azure.container, "key": "prod"});
    let as_json = json!({"terraform": {"backend": {"azurerm": settings}}}).to_string();
    let as_lists =
        json!({"terraform": [{"required_version": ">= 1"}, {"backend": [{"azurerm": [settings]}]}]}).to_string();
    let commented = format!("/* {dev} */\n# backend \"s3\" {{}}\n{prod}");
    for files in [
        [("main.tf", commented.as_str()), ("broken.tf", "resource {{{")],
        [("a.tf.json", &as_json), (".hidden.tf", &dev)],
        [("a.tofu.json", &as_lists), ("a.tf.bak", &dev)],
        [("a.tofu", &prod), ("a.tf", &dev)],
        [("a_override.tf", &prod), ("z.tf", &dev)],
        [("override.tf.json", &as_json), ("z.tf", &dev)],
    ] {
        assert_eq!(blob(clone.only(files).tflatch(&["inspect"])), "prod", "{files:?}");
    }
}

#[test]
fn files_read_the_same_however_they_were_saved() {
    let clone = Checkout::new();
    let partial = "terraform {\n  # état\n  backend \"azurerm\" {}\n}\n";
    let settings = format!("{}key = \"prod\"\n", clone.place());
    for ((block, settings), selected) in as_saved(partial).into_iter().zip(as_saved(&settings)).zip(as_saved("eu\n")) {
        let project = clone.only([("main.tf", block), ("x.tfbackend", settings), (".terraform/environment", selected)]);
        let report = project.tflatch(&["inspect", "--json", "-c", "x.tfbackend"]).run().exits(0).json();
        assert_eq!(report["target"]["workspace"], "eu");
    }
}

#[test]
fn a_partial_block_is_completed_in_order() {
    let clone = Checkout::new();
    let partial = "terraform {\nbackend \"azurerm\" {}\n}".to_owned();
    let project = clone.only([
        ("main.tf", partial),
        ("place.hcl", clone.place()),
        ("dev.json", json!({"key": "dev"}).to_string()),
    ]);

    project.tflatch(&["inspect", "-c", "place.hcl"]).run().exits(1).says("`key` is missing").says("-c key=");
    assert_eq!(blob(project.tflatch(&["inspect", "-c", "place.hcl", "-c", "key=prod", "-c", "dev.json"])), "dev");
    assert_eq!(blob(project.tflatch(&["inspect", "-c", "place.hcl", "-c", "dev.json", "-c", "key=prod"])), "prod");
    let from_ci = "-backend-config=place.hcl -backend-config 'key=dev'";
    assert_eq!(blob(project.tflatch(&["inspect"]).env("TF_CLI_ARGS_init", from_ci)), "dev");
}

#[test]
fn a_file_that_the_environment_names_is_the_targets_own() {
    let clone = Checkout::new();
    let project = clone.only([
        ("backend.hcl", "key = \"dev\"".to_owned()),
        ("prod/backend.hcl", "key = \"prod\"".to_owned()),
        ("prod/main.tf", clone.block("\"unset\"")),
    ]);
    let inspect = project.tflatch(&["inspect", "prod"]).env("TF_CLI_ARGS_init", "-backend-config=backend.hcl");
    assert_eq!(blob(inspect), "prod");
}

#[test]
fn a_state_file_left_in_a_terragrunt_unit_is_not_its_state() {
    let clone = Checkout::new();
    let unit = |hcl| clone.only([("terragrunt.hcl", hcl), ("terraform.tfstate", "{}")]).tflatch(&["inspect"]).run();
    unit("include \"root\" {\npath = find_in_parent_folders()\n}").exits(1).says("terragrunt init");
    unit("inputs = {}").exits(0);
}

#[test]
fn a_setting_with_spaces_round_its_name_is_masked_like_any_other() {
    let clone = Checkout::new();
    clone.azure.lease("prod", "acquire", &[("lease-duration", "-1")]);
    let project = clone.only([("main.tf", clone.block("\"prod\""))]);
    let inspect = project.tflatch(&["inspect", "-c", " client_secret = hunter2"]);
    inspect.run().exits(5).says("client_secret=***").never_says("hunter2");
}

#[test]
fn opentofu_variables_are_evaluated_or_named() {
    let clone = Checkout::new();
    let inputs = "variable \"stage\" {}\nlocals {\nkey = \"${local.stage}\"\nstage = var.stage\nother = data.x.y.z\n}"
        .to_owned();
    let project = clone.only([("main.tofu", clone.block("local.key")), ("inputs.tf", inputs)]);

    project.tflatch(&["inspect"]).run().exits(1).says("cannot evaluate `key`").says("main.tofu");
    assert_eq!(blob(project.tflatch(&["inspect", "-c", "key=prod"])), "prod");
    assert_eq!(blob(project.tflatch(&["inspect"]).env("TF_VAR_stage", "dev")), "dev");
    project.write("x.auto.tfvars", "stage = \"prod\"");
    assert_eq!(blob(project.tflatch(&["inspect"]).env("TF_VAR_stage", "dev")), "prod");
    project.tflatch(&["inspect"]).run().exits(0).says("`key` came from variables");
}

#[test]
fn what_is_wrong_is_named_without_its_secrets() {
    let clone = Checkout::new();
    let prod = clone.block("\"prod\"");
    let fails = |main: &str, args: &[&str], message: &str| {
        let project = clone.only([("main.tf", main)]);
        project.tflatch(&["inspect"]).args(args).run().exits(1).says(message).never_says("hunter2");
    };
    fails("terraform {\nbackend \"gcs\" {\nbucket = var.x\n}\n}", &[], "the `gcs` backend is not supported");
    fails("terraform {\ncloud {}\n}", &[], "HCP Terraform");
    fails("terraform {\nbackend \"pg\" {\nconn_str = hunter2 hunter2\n}\n}", &[], "main.tf is not valid HCL at line 3");
    fails(&format!("{prod}{prod}"), &[], "two backend blocks");
    fails(&clone.block("\"prdo\""), &[], "/prod");
    fails(&prod, &["-c", "container=x"], "Did you mean `container_name`?");
    fails(&prod, &["-c", "missing.tfbackend"], "missing.tfbackend is neither KEY=VALUE nor a file");
    fails(&prod, &["-c", "postgres://me:hunter2@127.0.0.1/x"], "neither KEY=VALUE nor a file");
    fails(&prod, &["main.tf"], "is a file");
    fails(&prod, &["mysql://me:hunter2@127.0.0.1/x"], "`mysql://` address");
    clone.only([("notes.txt", "")]).tflatch(&["inspect"]).run().exits(1).says("no Terraform or OpenTofu configuration");
}

#[test]
fn a_directory_that_never_had_a_state_is_not_free() {
    let clone = Checkout::new();
    let child = clone.only([("main.tf", "variable \"x\" {}")]);
    child.tflatch(&["verify"]).run().exits(1).says("no backend block and no local state");
    child.write(".terraform/modules/modules.json", "{}");
    child.tflatch(&["verify"]).run().exits(0).says("no local state yet");
    child.write(".terraform/terraform.tfstate", "{}");
    child.tflatch(&["verify"]).current_dir(".terraform").run().exits(1).says("is a data directory");
    let local = clone.only([("main.tf", "terraform {\nbackend \"local\" {}\n}")]);
    local.tflatch(&["verify"]).run().exits(1).says("there is no state at");
}
