//! What differs between systems in files and keys. What differs in processes and sockets is in `holder::machine`.

use std::fs::{DirBuilder, File, Metadata, OpenOptions};
use std::io;
use std::path::Path;

use jiff::Timestamp;

pub const END_OF_INPUT: &str = if cfg!(windows) { "Ctrl-Z and Enter" } else { "Ctrl-D" };

/// Opens `path` in `dir` to read and append, creating both for their owner alone.
pub fn open_private(dir: &Path, path: &Path) -> io::Result<File> {
    let mut builder = DirBuilder::new();
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    {
        use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
        builder.mode(0o700);
        options.mode(0o600);
    }
    builder.recursive(true).create(dir)?;
    let file = options.read(true).append(true).create(true).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    Ok(file)
}

/// `sudo -E` keeps the home directory. What root made there, innermost first, would shut its owner out.
#[cfg(unix)]
pub fn hand_over(made: &[&Path], (user, group): (u32, u32)) {
    use std::os::unix::fs::{MetadataExt, lchown};
    let Some(within) = made.last().and_then(|outermost| outermost.parent()) else { return };
    if within.join(".").metadata().is_ok_and(|dir| dir.uid() == user) {
        for path in made {
            // The record matters more than who owns it.
            let _ = lchown(path, Some(user), Some(group));
        }
    }
}

#[cfg(not(unix))]
pub fn hand_over(_: &[&Path], _: (u32, u32)) {}

/// On Unix, the time that `mv` and `cp -p` cannot set back.
pub fn last_change(file: &Metadata) -> Option<Timestamp> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        Timestamp::new(file.ctime(), i32::try_from(file.ctime_nsec()).ok()?).ok()
    }
    #[cfg(not(unix))]
    file.modified().ok()?.try_into().ok()
}
