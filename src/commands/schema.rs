use schemars::JsonSchema;
use schemars::generate::SchemaSettings;

use super::explain::Explanation;
use super::history::Past;
use super::list::Listed;
use crate::report::Report;
use crate::ui::{Exit, Failure, Ui};

/// Print the JSON Schema of everything that --json prints
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  tflatch schema > tflatch.schema.json")]
pub struct Args {}

/// A document that tflatch prints with --json. Later releases may add fields.
#[derive(JsonSchema)]
#[serde(untagged)]
#[schemars(rename = "tflatch")]
#[expect(dead_code, reason = "it exists to be described")]
enum Document {
    /// From `inspect`, `verify` and `unlock`.
    Report(Box<Report>),
    /// From `list`.
    List(Listed),
    /// From `explain`.
    Explanation(Box<Explanation>),
    /// From `history`.
    History(Past),
    /// From any command that fails.
    Failure(Failure),
}

pub fn run(ui: &Ui) -> Exit {
    ui.json(&SchemaSettings::draft2020_12().for_serialize().into_generator().into_root_schema_for::<Document>());
    Exit::Ok
}
