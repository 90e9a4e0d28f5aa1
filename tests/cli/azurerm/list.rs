//! What a listing covers, and what it costs.

use tflatch_lab::gateway::{Next, Response};

use super::*;

/// The state and workspace of each lock, in order of name.
fn locked(report: &serde_json::Value) -> Vec<String> {
    let name = |lock: &serde_json::Value| {
        let field = |name: &str| lock["target"][name].as_str().unwrap();
        format!("{} {}", field("address").splitn(5, '/').last().unwrap(), field("workspace"))
    };
    let mut names: Vec<_> = report["locks"].as_array().unwrap().iter().map(name).collect();
    names.sort();
    names
}

/// How many pages were asked for, and how many other requests were made.
fn cost(azure: &Azure) -> (usize, usize) {
    let (pages, others): (Vec<_>, Vec<_>) = azure.gateway.take_requests().into_iter().partition(|r| r.method == "GET");
    assert!(pages.iter().all(|page| page.param("comp").unwrap() == "list"));
    (pages.len(), others.len())
}

#[test]
fn a_listing_costs_a_request_a_page_and_one_a_lock() {
    let (azure, machine) = (Azure::create(), Machine::new());
    (0..20).for_each(|n| azure.put(&format!("free/{n}.tfstate"), &[], b"{}"));
    for blob in ["app/a.tfstate", "app/a.tfstateenv:dev", "net/a%26b.tfstate"] {
        lock_by_hand(&azure, blob);
    }
    lease_by_hand(&azure, "free/7.tfstate");
    let store = &azure.store_address()[0];
    let list = |prefixes: &[&str]| {
        machine
            .tflatch(&["list", "--json"])
            .args(prefixes.iter().map(|prefix| format!("{store}{prefix}")))
            .envs(azure.env())
    };
    let all = ["app/a.tfstate default", "app/a.tfstate dev", "free/7.tfstate default", "net/a&b.tfstate default"];

    let report = list(&[""]).run().exits(0).json();
    assert_eq!((locked(&report), &report["states"], cost(&azure)), (all.map(String::from).into(), &json!(23), (1, 4)));

    let report = list(&["/app/", "/net/", "/app/a.tf"]).run().exits(0).json();
    assert_eq!((locked(&report).len(), &report["states"], cost(&azure)), (3, &json!(3), (1, 3)));

    // A server may cut pages shorter than asked. A SAS does not sign the query, so the gateway can make Azurite do so.
    let shorten = |request: &Request| {
        assert!(request.method != "GET" || request.param("maxresults").unwrap() == "5000");
        let mut request = request.clone();
        request.query = request.query.replace("maxresults=5000", "maxresults=5");
        request
    };
    let paged = list(&[""]).envs(with_sas(&azure.sas("rl", FAR)));
    azure.gateway.hook(move |request, next| next(&shorten(request)).into());
    let report = paged.clone().run().exits(0).json();
    assert_eq!((locked(&report), &report["states"], cost(&azure)), (all.map(String::from).into(), &json!(23), (5, 4)));

    azure.gateway.hook(move |request, next| match request.param("marker") {
        Some(_) => Response::new(400, "").into(),
        None => next(&shorten(request)).into(),
    });
    paged.run().exits(1).says("answered 400");
}

#[test]
fn root_modules_in_one_container_share_a_listing() {
    let (azure, machine) = (Azure::create(), Machine::new());
    for name in ["app", "net"] {
        azure.uninitialised(&machine, Tool::Terraform, name);
        azure.put(&format!("{name}.tfstate"), &[], b"{}");
    }
    for blob in ["app.tfstateenv:dev", "app.tfstate.backup", "other.tfstate"] {
        lock_by_hand(&azure, blob);
    }
    let report = machine.tflatch(&["list", "infra", "--json"]).envs(azure.env()).run().exits(0).json();
    assert_eq!((locked(&report), &report["states"], cost(&azure)), (vec!["app.tfstate dev".into()], &json!(3), (1, 1)));
}

#[test]
fn an_account_is_listed_container_by_container() {
    let ([one, other], machine) = ([Azure::create(), Azure::create()], Machine::new());
    lock_by_hand(&one, "one.tfstate");
    lock_by_hand(&other, "other.tfstate");
    // The account is shared with other tests, whose containers are left out of the answer.
    let ours = [&one, &other].map(|azure| format!("<Name>{}</Name>", azure.container));
    let hook = move |request: &Request, next: Next| -> Reply {
        let mut response = next(request);
        if request.path == "/" {
            let text = response.text();
            let parts = text.split_inclusive("<Containers>").flat_map(|part| part.split_inclusive("</Container>"));
            let kept =
                parts.filter(|part| !part.starts_with("<Container>") || ours.iter().any(|name| part.contains(name)));
            response.body = kept.collect::<String>().into();
        }
        response.into()
    };
    one.gateway.hook(hook.clone());
    let list = machine.tflatch(&["list", "azurerm://acme", "--json"]).envs(one.env());
    let report = list.clone().run().exits(0).json();
    assert_eq!(
        (locked(&report), cost(&one)),
        (vec!["one.tfstate default".into(), "other.tfstate default".into()], (3, 2))
    );

    let closed = format!("/{}", one.container);
    one.gateway.hook(move |request, next| match request.path == closed {
        true => Response::new(403, "").with_header("x-ms-error-code", "AuthorizationPermissionMismatch").into(),
        false => hook(request, next),
    });
    let report = list.run().exits(1).says(&format!("container {}:", one.container)).json();
    assert_eq!(locked(&report), ["other.tfstate default"]);
}

#[test]
fn a_blob_that_cannot_be_read_is_a_failure_that_hides_no_other() {
    let (azure, machine) = (Azure::create(), Machine::new());
    for blob in ["a.tfstate", "a.tfstateenv:secret", "b.tfstate"] {
        lock_by_hand(&azure, blob);
    }
    azure.gateway.hook(|request, next| match request.path.ends_with("secret") {
        true => Response::new(409, "").with_header("x-ms-error-code", "BlobUsesCustomerSpecifiedEncryption").into(),
        false => next(request).into(),
    });
    let report =
        machine.tflatch(&["list", "--json"]).args(azure.store_address()).envs(azure.env()).run().exits(1).json();
    assert_eq!(locked(&report), ["a.tfstate default", "b.tfstate default"]);
    assert!(report["failures"].to_string().contains("a.tfstate, workspace secret"), "{report:#}");
}
