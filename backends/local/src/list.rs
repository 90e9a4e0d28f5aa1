use std::collections::HashSet;
use std::fs;

use tflatch_core::{DEFAULT_WORKSPACE, Listing, Reading, Result, Selection};

use crate::error::{if_present, unreadable};
use crate::read::read;
use crate::settings::Layout;

/// A local backend has no store beyond its own workspaces, so every extent covers just those.
pub fn list(selections: &[Selection]) -> Result<Listing> {
    let mut listing = Listing::default();
    let mut seen = HashSet::new();
    for (selection, Selection { config, .. }) in selections.iter().enumerate() {
        let layout = Layout::new(config);
        let others = other_workspaces(&layout).unwrap_or_else(|error| {
            listing.failures.push((selection, error));
            Vec::new()
        });
        for workspace in [DEFAULT_WORKSPACE.to_owned()].into_iter().chain(others) {
            let file = layout.file(&workspace)?;
            if !seen.insert(file.state.key.clone()) {
                continue;
            }
            match read(&file) {
                Ok(Reading { exists: false, .. }) => {}
                Ok(Reading { locks, warnings, .. }) => {
                    listing.warnings.extend(warnings);
                    listing.add(file.state, selection, Ok(locks));
                }
                Err(error) => listing.add(file.state, selection, Err(error)),
            }
        }
    }
    Ok(listing)
}

fn other_workspaces(layout: &Layout) -> Result<Vec<String>> {
    let dir = layout.workspaces();
    let mut names = Vec::new();
    for entry in if_present(&dir, fs::read_dir(&dir))?.into_iter().flatten() {
        let entry = entry.map_err(|cause| unreadable(&dir, &cause))?;
        // One that cannot be examined is kept, so that reading it says why.
        if fs::metadata(entry.path()).map_or(true, |metadata| metadata.is_dir()) {
            names.extend(entry.file_name().into_string());
        }
    }
    names.sort();
    Ok(names)
}
