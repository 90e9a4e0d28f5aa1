//! From whatever the person has to the right state.

mod configuration;
mod initialised;
mod trees;

use serde_json::Value;
use tflatch_lab::{Azure, Cmd, Fixture, Machine, Project, Tool};

/// A container with the states `prod` and `dev`, and a directory with no files.
struct Checkout {
    azure: Azure,
    project: Project,
}

impl Checkout {
    fn new() -> Self {
        let azure = Azure::create();
        for blob in ["prod", "dev", "prodenv:eu"] {
            azure.put(blob, &[], b"{}");
        }
        let project = azure.uninitialised(&Machine::new(), Tool::Terraform, "clone");
        let checkout = Self { azure, project };
        checkout.only([("main.tf", ""); 0]);
        checkout
    }

    /// Replaces the directory's files.
    fn only<const N: usize>(&self, files: [(&str, impl AsRef<[u8]>); N]) -> &Project {
        std::fs::remove_dir_all(&self.project.dir).unwrap();
        std::fs::create_dir(&self.project.dir).unwrap();
        files.into_iter().for_each(|(name, contents)| self.project.write(name, contents));
        &self.project
    }

    /// The arguments that place the container.
    fn place(&self) -> String {
        format!("storage_account_name = \"acme\"\ncontainer_name = \"{}\"\n", self.azure.container)
    }

    /// A backend block with `key` as its last argument's expression.
    fn block(&self, key: &str) -> String {
        format!("terraform {{\nbackend \"azurerm\" {{\n{}key = {key}\n}}\n}}\n", self.place())
    }
}

/// The blob that a free state's report names.
#[track_caller]
fn blob(command: Cmd) -> String {
    let report: Value = command.arg("--json").run().exits(0).json();
    report["target"]["address"].as_str().unwrap().rsplit('/').next().unwrap().to_owned()
}

/// `text` as editors and shells save it.
fn as_saved(text: &str) -> [Vec<u8>; 4] {
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    [
        text.replace('\n', "\r\n").into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        windows.into_bytes(),
    ]
}
