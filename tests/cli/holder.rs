//! The process rule, on real processes. The locks are Azure's, which outlive their holders.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};

use serde_json::Value;
use tflatch_lab::{Azure, Fixture, Holder, Machine, Project, Remote, Signal, Tool, wait_until};

use crate::support::{BINARY, Tflatch};

#[track_caller]
fn holder(project: &Project, code: i32) -> Value {
    project.tflatch(&["inspect", "--json"]).run().exits(code).json()["holder"].clone()
}

fn apply() -> [&'static str; 2] {
    ["apply", "-auto-approve"]
}

#[test]
fn a_renamed_copy_is_known_by_its_build_information() {
    for tool in Tool::ALL {
        let (machine, azure) = (Machine::new(), Azure::create());
        let project = azure.project(&machine, tool, "prod");
        let renamed = machine.home().join("deploy");
        assert_eq!(machine.command("cp").arg(tool.path()).arg(&renamed).run().code, 0);
        let run = Holder::start(project.command(&renamed).args(apply()));
        assert_eq!(holder(&project, 4)["pid"], run.pid());

        fs::remove_file(&renamed).unwrap();
        assert_eq!(holder(&project, 4)["pid"], run.pid(), "after an upgrade removed the file");
        run.finish();
    }
}

#[test]
fn a_holder_under_an_emulator_is_known_by_its_process_name() {
    let (machine, azure) = (Machine::new(), Azure::create());
    let project = azure.project(&machine, Tool::Terraform, "prod");
    // The dynamic loader plays Rosetta: it is the executable and the first argument, and only the name is Terraform's.
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let loader = maps.split_whitespace().find(|word| word.contains("/ld-")).unwrap();
    symlink(loader, machine.home().join("terraform")).unwrap();
    let emulator = project.command("bash").args(["-c", r#"exec -a rosetta ~/terraform "$@""#, "bash"]);
    let run = Holder::start(emulator.arg(Tool::Terraform.path()).args(apply()));

    let named = format!("pid {}: terraform apply -auto-approve", run.pid());
    project.tflatch(&["unlock", "--yes"]).run().exits(4).says(&named);
    run.finish();
}

#[test]
fn a_shell_that_became_terraform_counts_from_then() {
    let (machine, azure) = (Machine::new(), Azure::create());
    let (prod, dev) =
        (azure.project(&machine, Tool::Terraform, "prod"), azure.uninitialised(&machine, Tool::Tofu, "dev"));
    // The first command is what any `ps` does to the shell.
    let script = r#"cat /proc/$$/stat && "$0" init && exec "$0" apply -auto-approve"#;
    let other = Holder::start(dev.command("sh").args(["-c", script]).arg(Tool::Tofu.path()));
    prod.hold().kill();

    assert_eq!(holder(&prod, 3)["verdict"], "finished");
    other.finish();
}

#[test]
fn a_holder_is_not_set_aside_when_its_data_directory_is_swapped() {
    let (machine, azure) = (Machine::new(), Azure::create());
    let (prod, dev) =
        (azure.project(&machine, Tool::Terraform, "prod"), azure.project(&machine, Tool::Terraform, "dev"));
    let shell = |script| prod.command("sh").args(["-ec", script]).run().exits(0);
    shell("mv .terraform ../prod.data; ln -s ../prod.data .terraform");
    dev.workspace("eu");
    let run = prod.hold();

    for swap in ["ln -sfn ../dev/.terraform .terraform", "rm .terraform; mv ../dev/.terraform ."] {
        shell(swap);
        let unlock = machine.tflatch(&["unlock", "--yes", "--json"]).args(azure.address("prod")).envs(azure.env());
        assert_eq!(unlock.run().exits(5).json()["holder"]["pid"], run.pid(), "{swap}");
    }
}

#[test]
fn a_run_on_local_state_is_set_aside() {
    let (machine, azure) = (Machine::new(), Azure::create());
    let project = azure.project(&machine, Tool::Terraform, "prod");
    let [plain, eu] = ["plain", "eu"].map(|name| Project::new(&machine, Tool::Terraform, name, "", Vec::new()));
    let others = [plain.hold(), eu.workspace("eu").hold()];
    eu.write("notes.txt", "");
    project.hold().kill();

    assert_eq!(holder(&project, 3)["verdict"], "finished");
    drop(others);
}

#[test]
fn a_suspended_holder_is_alive_and_its_secrets_are_not_shown() {
    let (machine, azure) = (Machine::new(), Azure::create());
    let project = azure.project(&machine, Tool::Terraform, "prod");
    project.write("input.tf", "variable \"password\" {}");
    let from_above = project.tf(&["-chdir=prod", "apply", "-auto-approve", "-var", "password=hunter2"]);
    let run = Holder::start(from_above.current_dir(project.dir.parent().unwrap()));

    run.process.signal(Signal::STOP);
    let resume = format!("kill -CONT {}", run.pid());
    wait_until("it shows as suspended", || project.tflatch(&["inspect"]).run().exits(4).stdout.contains(&resume));
    project.tflatch(&["unlock", "--yes"]).run().exits(4).says("terraform apply -auto-approve").never_says("hunter2");
    run.process.signal(Signal::CONT);
    run.finish();
}

#[test]
fn a_holder_is_not_set_aside_when_its_directory_changes_under_it() {
    let (machine, azure) = (Machine::new(), Azure::create());
    let project = azure.project(&machine, Tool::Terraform, "prod");
    project.workspace("dev").workspace("default");
    let address = format!("azurerm://acme/{}/prod.tfstate", azure.container);
    let run = project.hold();
    let is_spared = |change: &str| {
        let report = machine.tflatch(&["unlock", "--yes", "--json", &address]).envs(azure.env()).run().json();
        assert_eq!((&report["outcome"], &report["holder"]["pid"]), (&"refused".into(), &run.pid().into()), "{change}");
    };

    project.workspace("dev");
    is_spared("another workspace was selected");
    fs::remove_dir_all(project.dir.join(".terraform")).unwrap();
    is_spared("the data directory was removed");
    fs::remove_file(project.dir.join("backend.tf")).unwrap();
    is_spared("the backend block was removed");
    project.write("terraform.tfstate", "");
    is_spared("what a migration leaves of local state is there");
    fs::remove_dir_all(&project.dir).unwrap();
    is_spared("the directory was removed");
}

#[test]
fn a_saved_plan_applied_from_another_directory_is_not_set_aside() {
    let (machine, azure) = (Machine::new(), Azure::create());
    let (prod, dev) =
        (azure.project(&machine, Tool::Terraform, "prod"), azure.project(&machine, Tool::Terraform, "dev"));
    prod.tf(&["plan", "-out", "../prod.plan"]).run().exits(0);

    let run = Holder::start(dev.tf(&["apply", "../prod.plan"]));
    let seen = holder(&prod, 5);
    assert_eq!(seen["pid"], run.pid());
    assert!(seen["evidence"][0].as_str().unwrap().contains("a saved plan"), "{seen}");
    run.finish();
}

#[test]
fn a_process_is_placed_by_its_own_environment() {
    let (machine, azure) = (Machine::new(), Azure::create());
    let project = azure.project(&machine, Tool::Tofu, "prod");
    project.workspace("dev").workspace("default");
    let other = Holder::start(project.tf(&apply()).env("TF_WORKSPACE", "dev"));
    project.hold().kill();

    assert_eq!(holder(&project, 3)["verdict"], "finished");
    let report = project.tflatch(&["inspect", "--json", "-w", "dev"]).run().exits(4).json();
    assert_eq!(report["holder"]["pid"], other.pid());
    other.finish();
}

#[test]
fn a_run_that_waits_for_the_lock_is_not_its_holder() {
    let (machine, azure) = (Machine::new(), Azure::create());
    let project = azure.project(&machine, Tool::Terraform, "prod");
    project.hold().kill();
    let mut waiter = project.tf(&["plan", "-lock-timeout=5m"]).spawn();
    waiter.wait_for("Acquiring state lock");

    project.tflatch(&["unlock", "--yes"]).run().exits(0).says(&format!("Process {} (terraform plan)", waiter.pid()));
    waiter.wait().exits(0);
}

#[test]
fn a_provider_that_outlived_terraform_is_running() {
    let (machine, azure) = (Machine::new(), Azure::create());
    let project = azure.project(&machine, Tool::Terraform, "prod");
    project.hold().kill();
    // No provider can be downloaded here. What counts is a process of that name in that directory.
    let plugin = machine.home().join("terraform-provider-slow_v1.0.0");
    machine.command("cp").arg("/bin/sh").arg(&plugin).run().exits(0);
    let mut provider = project.command(&plugin).args(["-c", "echo started; sleep 600; :"]).spawn();
    provider.wait_for("started");

    project.tflatch(&["unlock", "--yes"]).run().exits(4).says(&format!("kill {}\n", provider.pid()));
    drop(provider);
    assert_eq!(holder(&project, 3)["verdict"], "finished");
}

#[test]
fn a_container_that_cannot_see_the_holder_does_not_call_it_finished() {
    let (machine, azure) = (Machine::new(), Azure::create());
    let project = azure.project(&machine, Tool::Terraform, "prod");
    let run = project.hold();

    let contained = ["--pid", "--fork", "--mount-proc", BINARY, "unlock", "--yes"];
    project.command("unshare").args(contained).run().exits(5).says("started after the lock was taken");
    run.kill();
    let in_a_pod = project.tflatch(&["unlock", "--yes"]).env("KUBERNETES_SERVICE_HOST", "127.0.0.1");
    in_a_pod.run().exits(5).says("in a pod");
}

#[test]
fn the_audit_log_that_sudo_makes_in_a_home_belongs_to_its_owner() {
    let (machine, azure) = (Machine::new(), Azure::create());
    let project = azure.project(&machine, Tool::Terraform, "prod");
    project.hold().kill();
    // Only the real root can give a file away. For anyone else the owner stays the one user that the machine has.
    let home = machine.home().join("ana");
    let as_ana =
        r#"mkdir "$HOME"; chown 2001:2001 "$HOME"; SUDO_UID=$(stat -c %u "$HOME") SUDO_GID=$(stat -c %g "$HOME") "$@""#;
    let sudo = project.command("sh").args(["-c", as_ana, "sh", BINARY, "unlock", "--yes"]);
    sudo.env("HOME", &home).env_remove("XDG_STATE_HOME").run().exits(0);

    for made in [".local", ".local/state/tflatch", ".local/state/tflatch/audit.jsonl"] {
        assert_eq!(home.join(made).metadata().unwrap().uid(), home.metadata().unwrap().uid(), "{made}");
    }
}
