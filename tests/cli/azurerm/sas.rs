//! SAS tokens, and blob URLs.

use super::*;

/// The longest run of the signature that reads the same however it is encoded.
fn signature(sas: &str) -> &str {
    let encoded = sas.split_once("sig=").unwrap().1;
    encoded
        .split("%2B")
        .flat_map(|part| part.split("%2F"))
        .flat_map(|part| part.split("%3D"))
        .max_by_key(|part| part.len())
        .unwrap()
}

#[test]
fn a_sas_clears_a_lock_and_reaches_no_output_or_record() {
    for tool in Tool::ALL {
        let (azure, project) = project(tool);
        let sas = azure.sas("racwdl", FAR);
        let project = project.with_env(with_sas(&sas));
        project.hold().kill();
        let path = azure.record(BLOB).unwrap()["Path"].as_str().unwrap().to_owned();
        assert_eq!(path.contains(signature(&sas)), tool == Tool::Tofu, "only OpenTofu puts the SAS in its record");

        let marked = project.with_env(with_sas(&format!("?{sas}\r\n")));
        let steps: [(&Project, &[&str], i32); 7] = [
            (&project, &["inspect"], 3),
            (&marked, &["inspect", "--json"], 3),
            (&marked, &["list", "--json"], 0),
            (&project, &["unlock", "--dry-run"], 3),
            (&marked, &["unlock", "--yes", "--json"], 0),
            (&project, &["history"], 0),
            (&project, &["history", "--json"], 0),
        ];
        let id = record_id(&azure);
        for (project, args, code) in steps {
            project.tflatch(args).run().exits(code).says(&id[..8]).never_says(signature(&sas));
        }
        let audit = std::fs::read_to_string(project.machine.audit_log()).unwrap();
        assert!(audit.contains(&id) && !audit.contains(signature(&sas)), "{audit}");
        project.plan().exits(0);
    }
}

#[test]
fn a_sas_that_will_not_do_is_explained() {
    let (azure, machine) = (Azure::create(), Machine::new());
    lock_by_hand(&azure, BLOB);
    let run = |command: Cmd, sas: &str| command.envs(with_sas(sas)).run().never_says(signature(sas));
    let inspect = by_address(&azure, &machine, "inspect");

    let read_only = azure.sas("r", FAR);
    run(inspect.clone(), &read_only).exits(5).says(LOCK_ID);
    run(by_address(&azure, &machine, "list"), &read_only).exits(1).says("list (l)");
    run(attested(by_address(&azure, &machine, "unlock"), LOCK_ID), &read_only).exits(1).says("write (w)");
    assert_eq!(lease_state(&azure), "leased");

    run(inspect.clone(), &azure.sas("r", "2020-01-01T00:00:00Z")).exits(1).says("expired at 2020-01-01");
    run(inspect.clone(), &Azure::create().sas("r", FAR)).exits(1).says("refused the SAS token");
    run(inspect.clone().envs(azure.unreachable()), &read_only).exits(1).says("unreachable");
    inspect.envs(with_sas("sp=r")).run().exits(1).says("is not a SAS token");
}

#[test]
fn a_url_from_the_portal_names_the_blob_that_the_tool_locked() {
    for tool in Tool::ALL {
        let (azure, machine) = (Azure::create(), Machine::new());
        let project = Project::new(&machine, tool, "odd", &azure.backend("net/Größe a+b"), azure.env());
        project.init().workspace("dev").hold().kill();

        let blob = "net/Gr%C3%B6%C3%9Fe%20a%2Bb.tfstateenv%3Adev";
        let url = format!("https://acme.blob.core.windows.net/{}/{blob}?{}", azure.container, azure.sas("rw", FAR));
        // The SAS in the URL beats a key that happens to be in the shell.
        let by_url =
            |command| machine.tflatch(&[command, &url, "--json"]).envs(azure.env()).envs(azure.wrong_credentials());
        let report = by_url("inspect").run().exits(3).never_says(signature(&url)).json();
        assert_eq!(report["target"]["workspace"], "dev");
        assert_eq!(report["target"], project.tflatch(&["inspect", "--json"]).run().exits(3).json()["target"]);
        assert_eq!(report["target"], project.tflatch(&["list", "--json"]).run().exits(0).json()["locks"][0]["target"]);
        by_url("unlock").arg("--yes").run().exits(0).never_says(signature(&url));
        project.plan().exits(0);
    }
}

#[test]
fn a_key_with_a_percent_escape_is_never_free_for_being_misread() {
    for (tool, blob) in [(Tool::Terraform, "a%20b.tfstate"), (Tool::Tofu, "a%2520b.tfstate")] {
        let (azure, machine) = (Azure::create(), Machine::new());
        let project = Project::new(&machine, tool, "odd", &azure.backend("a%20b"), azure.env());
        project.init();
        lease_by_hand(&azure, blob);
        project.plan_is_blocked();
        let address = format!("{}/{blob}", azure.store_address()[0]);
        project.tflatch(&["verify", "--json"]).run().exits(1).says(&address);
        project.tflatch(&["verify", &address]).run().exits(5);
    }
}

#[test]
fn a_url_of_another_host_is_not_contacted() {
    let (azure, machine) = (Azure::create(), Machine::new());
    for host in ["acme.blob.core.windows.net.example.test", "example.test"] {
        let url = format!("https://{host}/tfstate/{BLOB}?sig=marked");
        machine.tflatch(&["inspect", &url]).envs(azure.env()).run().exits(1).never_says("marked");
    }
    assert!(azure.gateway.refused().is_empty() && azure.gateway.take_requests().is_empty());
}
