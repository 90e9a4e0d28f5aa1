//! What the contract suite does not cover of the local backend.

use std::fs;

use serde_json::Value;
use tflatch_lab::{Env, Machine, Project, Tool};

use crate::support::Tflatch;

const LABEL: &str = ".terraform.tfstate.lock.info";

fn project(tool: Tool, backend: &str) -> Project {
    Project::new(&Machine::new(), tool, "prod", backend, Env::new())
}

#[track_caller]
fn report(project: &Project, args: &[&str], code: i32) -> Value {
    project.tflatch(args).arg("--json").run().exits(code).json()
}

#[test]
fn a_leftover_label_blocks_nothing_and_is_left_alone() {
    for tool in Tool::ALL {
        let project = project(tool, "");
        let holder = project.hold();
        assert_eq!(report(&project, &["inspect"], 4)["holder"]["pid"], holder.pid());
        holder.kill();

        let label = fs::read(project.dir.join(LABEL)).unwrap();
        let unlocked = report(&project, &["unlock", "--yes"], 0);
        assert_eq!(unlocked["outcome"], "already_free");
        assert!(unlocked["warnings"].to_string().contains("It blocks nothing"), "{unlocked:#}");
        assert_eq!(fs::read(project.dir.join(LABEL)).unwrap(), label);
        project.plan().exits(0);
        assert_eq!(report(&project, &["inspect"], 0)["warnings"], serde_json::json!([]));
    }
}

#[test]
fn the_kernel_decides_whatever_the_label_says() {
    let project = project(Tool::Terraform, "");
    let holder = project.hold();
    let label = project.dir.join(LABEL);
    for contents in [Some(r#"{"ID": "old", "Who": "sam@elsewhere"}"#), Some("\0"), None] {
        contents.map_or_else(|| fs::remove_file(&label), |contents| fs::write(&label, contents)).unwrap();
        let locked = report(&project, &["inspect"], 4);
        assert_eq!(locked["holder"]["pid"], holder.pid());
        let id = locked["lock"]["id"].as_str().unwrap();
        assert_eq!(
            report(&project, &["unlock", "--yes", "--lock-id", id, "--attest", "sure"], 4)["outcome"],
            "refused"
        );
    }
    holder.finish();
}

#[test]
fn a_holder_out_of_sight_is_running_with_no_pid() {
    let project = project(Tool::Tofu, "");
    let holder = project.hold();
    let elsewhere = project.on(&Machine::new());
    let locked = report(&elsewhere, &["inspect"], 4);
    assert!(locked["holder"]["pid"].is_null() && locked["lock"]["operation"] == "apply", "{locked:#}");
    let id = locked["lock"]["id"].as_str().unwrap();
    report(&elsewhere, &["unlock", "--yes", "--lock-id", id, "--attest", "sure"], 4);
    holder.finish();
}

#[test]
fn path_and_workspace_dir_lead_where_terraform_locks() {
    let project =
        project(Tool::Terraform, "backend \"local\" {\npath = \"../common/.x.json\"\nworkspace_dir = \"envs\"\n}");
    let infra = project.dir.parent().unwrap().canonicalize().unwrap();
    project.init();
    for (workspace, file) in [("default", "common/.x.json"), ("dev", "prod/envs/dev/terraform.tfstate")] {
        project.workspace(workspace);
        report(&project, &["verify"], 0);
        assert!(!infra.join(file).exists(), "looking creates nothing");

        let holder = project.hold();
        let locked = project.machine.tflatch(&["inspect", "--json", "infra/prod"]).run().exits(4).json();
        assert_eq!(locked["target"]["address"], infra.join(file).display().to_string());
        assert!(locked["holder"]["pid"] == holder.pid() && locked["lock"]["operation"] == "apply", "{locked:#}");
        holder.finish();
    }
}

#[test]
fn a_path_that_is_no_state_file_is_an_error() {
    let project = project(Tool::Terraform, "backend \"local\" {}");
    project.command("mkfifo").arg("pipe").run().exits(0);
    for (path, kind) in [("absent", "no_such_state"), (".", "config"), ("pipe", "config"), ("main.tf/x", "io")] {
        assert_eq!(report(&project, &["verify", "-c", &format!("path={path}")], 1)["error"]["kind"], kind, "{path}");
    }
}

#[test]
fn a_workspace_that_cannot_be_read_hides_no_other() {
    let project = project(Tool::Terraform, "backend \"local\" {}");
    let holder = project.init().hold();
    let workspaces = project.dir.join("terraform.tfstate.d");
    let fails_alone = |says: &str| {
        let listed = report(&project, &["list"], 1);
        assert_eq!(listed["locks"][0]["holder"]["pid"], holder.pid(), "{listed:#}");
        assert!(listed["failures"].to_string().contains(says), "{listed:#}");
    };
    fs::write(&workspaces, "").unwrap();
    fails_alone("terraform.tfstate.d");
    fs::remove_file(&workspaces).unwrap();
    fs::create_dir_all(workspaces.join("odd/terraform.tfstate")).unwrap();
    std::os::unix::fs::symlink("loop", workspaces.join("loop")).unwrap();
    fails_alone("workspace odd");
    fails_alone("workspace loop");
    holder.finish();
}
