//! Directories where the real tools ran `init`.

use std::fs;

use tflatch_lab::{Azure, Fixture, Holder, Machine, Tool, env, tools};

use super::{as_saved, blob};
use crate::support::Tflatch;

#[test]
fn the_saved_backend_wins_with_a_warning() {
    for tool in Tool::ALL {
        let azure = Azure::create();
        let project = azure.project(&Machine::new(), tool, "prod");
        project.tflatch(&["inspect"]).run().exits(0).never_says("Warnings");

        project.write("backend.tf", format!("terraform {{\n{}\n}}", azure.backend("dev")));
        project.tflatch(&["inspect"]).run().exits(0).says("/prod.tfstate").says("has another `key`");
        let file = project.dir.join(".terraform/terraform.tfstate");
        for saved in as_saved(&fs::read_to_string(&file).unwrap()) {
            fs::write(&file, saved).unwrap();
            assert_eq!(blob(project.tflatch(&["inspect"])), "prod.tfstate");
        }
        project.tflatch(&["inspect", "-c", "key=prod.tfstat"]).run().exits(1).says("there is no state");

        fs::write(&file, r#"{"backend": "hunter2"}"#).unwrap();
        project.tflatch(&["inspect"]).run().exits(1).says("is damaged at line 1").never_says("hunter2");
    }
}

#[test]
fn tf_data_dir_moves_the_backend_and_the_workspace() {
    let azure = Azure::create();
    let plain = azure.uninitialised(&Machine::new(), Tool::Terraform, "prod");
    let project = plain.with_env(env([("TF_DATA_DIR", "../data")]));
    project.init().workspace("eu");
    let run = project.hold();

    let report = project.tflatch(&["inspect", "--json"]).run().exits(4).json();
    assert_eq!((&report["target"]["workspace"], &report["holder"]["pid"]), (&"eu".into(), &run.pid().into()));
    let report = plain.tflatch(&["inspect", "--json", "-w", "eu"]).env("TF_DATA_DIR", "").run().exits(4).json();
    assert_eq!(report["holder"]["pid"], run.pid());
    run.finish();
}

#[test]
fn a_terragrunt_unit_is_read_from_its_cache() {
    let azure = Azure::create();
    let project = azure.uninitialised(&Machine::new(), Tool::Tofu, "live");
    fs::create_dir_all(project.dir.join("modules/app")).unwrap();
    fs::rename(project.dir.join("main.tf"), project.dir.join("modules/app/main.tf")).unwrap();
    fs::remove_file(project.dir.join("backend.tf")).unwrap();
    let generate = format!(
        "path = \"backend.tf\"\nif_exists = \"overwrite\"\ncontents = <<EOF\nterraform {{\n{}\n}}\nEOF",
        azure.backend("app")
    );
    project.write(
        "app/terragrunt.hcl",
        format!("terraform {{\nsource = \"../modules//app\"\n}}\ngenerate \"backend\" {{\n{generate}\n}}\n"),
    );
    project.tflatch(&["inspect", "app"]).run().exits(1).says("terragrunt init");

    let terragrunt = |args: &[&str]| {
        let command = project.command(tools::program("terragrunt")).current_dir(project.dir.join("app"));
        command.env("TG_TF_PATH", Tool::Tofu.path()).env("TG_NON_INTERACTIVE", "true").args(args)
    };
    let run = Holder::start(terragrunt(&["apply", "-auto-approve"]));
    let report = project.tflatch(&["inspect", "app", "--json"]).run().exits(4).says("tofu apply").json();
    assert_ne!(report["holder"]["pid"], run.pid(), "Terragrunt is not the holder");

    project.command("sh").args(["-c", &format!("kill -9 {}", report["holder"]["pid"])]).run().exits(0);
    assert_ne!(run.resume().code, 0);
    project.tflatch(&["list", "--check"]).run().exits(3).says("tflatch unlock ./app --lock-id");
    project.tflatch(&["unlock", "app", "--yes"]).run().exits(0);
    terragrunt(&["plan"]).run().exits(0);
}
