use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use jiff::Timestamp;
use tflatch_core::{DEFAULT_WORKSPACE, Error, Holding, Lock, Reading, Record, Result};

use crate::error::{if_present, unreadable};
use crate::kernel::{Probe, probe};
use crate::settings::StateFile;

/// Far more than any record needs.
const LABEL_LIMIT: u64 = 64 * 1024;

pub fn read(file: &StateFile) -> Result<Reading> {
    let path = &file.path;
    let label = file.label();
    // Looked for before the lock, so that the label of a run that starts meanwhile is not called a leftover.
    let labelled = label.exists();
    let metadata = if_present(path, fs::metadata(path))?;
    // Opening a pipe would wait for ever.
    if metadata.as_ref().is_some_and(|metadata| !metadata.is_file()) {
        return Err(Error::config(format!("the state {} is not a regular file", path.display()))
            .hint("The backend's `path` setting names the state file itself."));
    }
    let probed = if_present(path, File::open(path))?.map(|opened| probe(&opened));
    if let Some(Probe::Held { pid }) = probed.transpose().map_err(|cause| unreadable(path, &cause))? {
        let record = read_label(&label);
        let id = match (&record, pid) {
            (Some(record), _) => record.id.clone(),
            (None, Some(pid)) => format!("file-lock-{pid}"),
            (None, None) => "file-lock".to_owned(),
        };
        let last_write = metadata.and_then(|metadata| Timestamp::try_from(metadata.modified().ok()?).ok());
        let lock = Lock { last_write, ..Lock::new(id, Holding::Kernel { pid, record }, &file.state) };
        return Ok(Reading { exists: true, locks: vec![lock], ..Reading::default() });
    }

    let leftover = labelled && label.exists();
    // `terraform workspace new` makes the directory, and the file comes with the first apply.
    let workspace_made = file.state.workspace != DEFAULT_WORKSPACE && path.parent().is_some_and(Path::is_dir);
    Ok(Reading {
        partial: None,
        exists: metadata.is_some() || workspace_made || leftover,
        locks: Vec::new(),
        warnings: Vec::from_iter(leftover.then(|| leftover_warning(&label))),
    })
}

/// The label is readable by its owner alone, and decides nothing, so one that cannot be read is just absent.
fn read_label(label: &Path) -> Option<Record> {
    let mut bytes = Vec::new();
    label.is_file().then(|| File::open(label))?.ok()?.take(LABEL_LIMIT).read_to_end(&mut bytes).ok()?;
    Record::parse(&bytes)
}

fn leftover_warning(label: &Path) -> String {
    let operation = read_label(label).and_then(|record| record.operation_name());
    let run = operation.map_or_else(|| "a run".to_owned(), |operation| format!("a run ({operation})"));
    format!("{} was left by {run} that was cut short. It blocks nothing, and nothing needs removing.", label.display())
}
