//! `list` of a container. Requests are counted on Azurite. Time is taken on a replay of its answers, because
//! Azurite takes far longer to make a page than tflatch to read it.

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;
use tflatch_lab::fixtures::azurite::HOST;
use tflatch_lab::gateway::{Request, Response};
use tflatch_lab::{Azure, Cmd, Fixture, Gateway, Machine, Output, Remote};

use super::stopwatch::Runner;
use super::{Bench, table};

const ROUNDS: usize = 11;
const PAGE: usize = 5_000;

/// The folder of every blob. A replay makes further copies of it.
fn folder(copy: usize) -> String {
    format!("team-{copy}/")
}

fn blob(copy: usize, n: usize) -> String {
    format!("{}app-{n:05}.tfstate", folder(copy))
}

pub fn run(bench: &Bench) {
    let (azure, machine, blobs) = (Azure::create(), Machine::new(), bench.size(10_000));
    (0..blobs).for_each(|n| put(&azure, n));
    let list = machine.command(&bench.binary).args(["list", "--json"]).args(azure.store_address()).envs(azure.env());

    let recording = Recording::of(&azure, list.clone().args(["--timeout", "5m"]), blobs);
    let (requests, locks) = (azure.gateway.take_requests().len(), blobs / 100);
    table::heading(&format!("list on Azure: {blobs} blobs with {locks} locks"));
    table::at_most("requests to Azurite", requests as f64, (blobs.div_ceil(PAGE) + locks) as f64);

    let replays = [1, 10].map(|copies| (copies, recording.replay(copies)));
    let runners = replays.each_ref().map(|(copies, gateway)| {
        Runner::new(list.clone().envs(gateway.env()), move |output| {
            check(output, blobs, *copies);
            assert_eq!(gateway.take_requests().len(), requests * copies);
        })
    });
    let [small, large] = bench.race(ROUNDS, runners);
    table::timing("tflatch list, replayed", &small);
    table::timing("the same, ten times the size", &large);
    table::growth(&small, &large);
}

/// Every hundredth blob is locked, as a run on another machine would leave it.
fn put(azure: &Azure, n: usize) {
    let (name, id) = (blob(0, n), format!("83cf26d1-dc0a-de24-b954-{n:012}"));
    if !n.is_multiple_of(100) {
        return azure.put(&name, &[], b"{}");
    }
    let record =
        json!({"ID": id, "Operation": "OperationTypeApply", "Who": "ci@elsewhere", "Created": jiff::Timestamp::now()});
    azure.put(&name, &[("x-ms-meta-Terraformlockid", &BASE64_STANDARD.encode(record.to_string()))], b"{}");
    azure.lease(&name, "acquire", &[("lease-duration", "-1"), ("proposed-lease-id", &id)]);
}

fn check(output: Output, blobs: usize, copies: usize) {
    let report = output.exits(0).json();
    assert_eq!(report["states"], blobs * copies);
    let name = |lock: &serde_json::Value| {
        assert_eq!(lock["lock"]["operation"], "apply");
        lock["target"]["address"].as_str().unwrap().splitn(5, '/').last().unwrap().to_owned()
    };
    let expected = (0..copies).flat_map(|copy| (0..blobs).step_by(100).map(move |n| blob(copy, n)));
    assert_eq!(report["locks"].as_array().unwrap().iter().map(name).collect::<BTreeSet<_>>(), expected.collect());
}

/// Azurite's answers to one listing.
#[derive(Default, Clone)]
struct Recording {
    pages: Vec<Response>,
    /// By [`file_name`].
    blobs: HashMap<String, Response>,
}

impl Recording {
    fn of(azure: &Azure, list: Cmd, blobs: usize) -> Self {
        let recording = Arc::new(Mutex::new(Self::default()));
        let shared = recording.clone();
        azure.gateway.hook(move |request, next| {
            let (response, mut recording) = (next(request), shared.lock().unwrap());
            if request.method == "GET" {
                recording.pages.push(response.clone());
            } else {
                recording.blobs.insert(file_name(request).to_owned(), response.clone());
            }
            response.into()
        });
        check(list.run(), blobs, 1);
        recording.lock().unwrap().clone()
    }

    fn replay(&self, copies: usize) -> Gateway {
        let count = copies * self.pages.len();
        let page = |number: usize| {
            let mut page = self.pages[number % self.pages.len()].clone();
            let text = page.text().replace(&folder(0), &folder(number / self.pages.len()));
            let (listing, _) = text.split_once("<NextMarker").unwrap();
            let next = if number + 1 < count { (number + 1).to_string() } else { String::new() };
            page.body = format!("{listing}<NextMarker>{next}</NextMarker></EnumerationResults>").into();
            page
        };
        let (pages, blobs): (Vec<_>, _) = ((0..count).map(page).collect(), self.blobs.clone());
        let gateway = Gateway::start();
        gateway.serve(HOST, move |request| {
            if request.method == "GET" {
                pages[request.param("marker").map_or(0, |marker| marker.parse().unwrap())].clone()
            } else {
                blobs[file_name(request)].clone()
            }
        });
        gateway
    }
}

/// A blob's name without its folder, however the slash is written.
fn file_name(request: &Request) -> &str {
    request.path.rsplit("app-").next().unwrap()
}
