use std::collections::HashSet;
use std::fs;

use tflatch_core::{DEFAULT_WORKSPACE, Entry, Listing, Result, Selection};

use crate::error::{if_present, unreadable};
use crate::read::read;
use crate::settings::Layout;

/// A local backend has no store beyond its own workspaces, so every extent covers just those.
pub fn list(selections: &[Selection]) -> Result<Listing> {
    let mut listing = Listing::default();
    let mut seen = HashSet::new();
    for (selection, Selection { config, .. }) in selections.iter().enumerate() {
        let layout = Layout::new(config);
        for workspace in workspaces(&layout)? {
            let file = layout.file(&workspace)?;
            if !seen.insert(file.state.key.clone()) {
                continue;
            }
            let reading = read(&file)?;
            if reading.exists {
                listing.warnings.extend(reading.warnings);
                listing.entries.push(Entry { state: file.state, selection, locks: reading.locks });
            }
        }
    }
    Ok(listing)
}

fn workspaces(layout: &Layout) -> Result<Vec<String>> {
    let dir = layout.workspaces();
    let mut names = Vec::new();
    for entry in if_present(&dir, fs::read_dir(&dir))?.into_iter().flatten() {
        let entry = entry.map_err(|cause| unreadable(&dir, &cause))?;
        if entry.path().is_dir() {
            names.extend(entry.file_name().into_string());
        }
    }
    names.sort();
    names.insert(0, DEFAULT_WORKSPACE.to_owned());
    Ok(names)
}
