//! Which workflows write a state, as declared by flags or in `.tflatch.toml`.

use std::fmt;
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use serde::Deserialize;
use tflatch_core::{Error, ErrorKind, Result};

use super::model::{Run, file_name};
use crate::{text, words};

pub const FILE: &str = ".tflatch.toml";
const HEADING: &str = "GitHub Actions";

#[derive(Debug, Clone, Default, clap::Args)]

pub struct Flags {
    /// A repository whose workflows write this state; repeat it to name them all. Replaces .tflatch.toml
    #[arg(long, help_heading = HEADING, value_name = "OWNER/NAME")]
    github_repo: Vec<Repo>,

    /// A workflow that writes this state; repeat it to name them all [default: every workflow]
    #[arg(long, help_heading = HEADING, value_name = "FILE")]
    github_workflow: Vec<WorkflowFile>,

    /// Declare that every self-hosted runner is destroyed after its one job
    #[arg(long, help_heading = HEADING)]
    github_throwaway_runners: bool,
}

impl Flags {
    /// The same flags again, for a command to paste.
    pub fn words(&self) -> Vec<String> {
        let repos = self.github_repo.iter().map(|repo| format!("--github-repo {repo}"));
        let workflows = self.github_workflow.iter().map(|file| format!("--github-workflow {}", words::quote(&file.0)));
        let throwaway = self.github_throwaway_runners.then(|| "--github-throwaway-runners".to_owned());
        repos.chain(workflows).chain(throwaway).collect()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Scope {
    /// Empty if none was declared.
    pub repos: Vec<Repo>,
    /// Empty means every workflow.
    pub workflows: Vec<WorkflowFile>,
    pub throwaway_runners: bool,
    /// The file that had a say in this.
    pub file: Option<PathBuf>,
}

/// The stored format. Keys may be added; none may go or change its meaning.
#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
struct Stored {
    github: StoredScope,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, default, expecting = "a [github] table")]
struct StoredScope {
    repos: Option<Vec<Repo>>,
    workflows: Option<Vec<WorkflowFile>>,
    throwaway_runners: bool,
}

impl Scope {
    /// The flags, laid over the nearest file in `dir` or above. What a file says is about its own repositories,
    /// so `--github-repo` replaces all of it.
    pub fn load(flags: &Flags, dir: &Path) -> Result<Self> {
        let mut scope = match flags.github_repo.as_slice() {
            [] => Self::nearest(dir)?,
            repos => Self { repos: repos.to_vec(), ..Self::default() },
        };
        if !flags.github_workflow.is_empty() {
            scope.workflows.clone_from(&flags.github_workflow);
        }
        scope.throwaway_runners |= flags.github_throwaway_runners;
        scope.repos.sort_by_key(|repo| repo.0.to_ascii_lowercase());
        scope.repos.dedup_by(|a, b| a.0.eq_ignore_ascii_case(&b.0));
        Ok(scope)
    }

    fn nearest(dir: &Path) -> Result<Self> {
        let dir = dir.canonicalize().unwrap_or_else(|_| dir.to_owned());
        for path in dir.ancestors().map(|dir| dir.join(FILE)) {
            match text::read(&path) {
                Ok(text) => return Self::parse(&text, path),
                Err(error) if matches!(error.kind(), NotFound | NotADirectory) => {}
                Err(error) => {
                    return Err(Error::new(ErrorKind::Io, format!("cannot read {}: {error}", path.display())));
                }
            }
        }
        Ok(Self::default())
    }

    fn parse(text: &str, path: PathBuf) -> Result<Self> {
        let invalid = |place: String, problem: &str| {
            Error::config(format!("{}{place}: {problem}", path.display())).hint(
                "The file has one table, [github], with repos = [\"OWNER/NAME\"] and, optionally, \
                 workflows = [\"FILE.yml\"] and throwaway_runners = true.",
            )
        };
        let Stored { github } = toml::from_str(text).map_err(|error| {
            let line = error.span().and_then(|span| text.get(..span.start)).map(|before| before.split('\n').count());
            invalid(line.map(|line| format!(", line {line}")).unwrap_or_default(), error.message())
        })?;
        if github.repos.as_ref().is_some_and(Vec::is_empty) {
            return Err(invalid(String::new(), "`repos` is empty"));
        }
        if github.workflows.as_ref().is_some_and(Vec::is_empty) {
            return Err(invalid(String::new(), "`workflows` is empty; leave it out to mean every workflow"));
        }
        Ok(Self {
            repos: github.repos.unwrap_or_default(),
            workflows: github.workflows.unwrap_or_default(),
            throwaway_runners: github.throwaway_runners,
            file: Some(path),
        })
    }

    pub fn covers(&self, run: &Run) -> bool {
        self.workflows.is_empty() || run.files().any(|file| self.workflows.iter().any(|named| named.is(file)))
    }

    /// Where to correct a mistake in this scope.
    pub fn correction(&self, flag: &str) -> String {
        match &self.file {
            Some(file) => format!("Correct it in {}, or with {flag}.", file.display()),
            None => format!("Correct the value of {flag}."),
        }
    }
}

/// `acme/infra`, or `acme/infra (deploy.yml, drift.yml)`.
impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.repos.iter().map(|repo| repo.0.as_str()).collect::<Vec<_>>().join(", "))?;
        let files: Vec<_> = self.workflows.iter().map(|file| file.0.as_str()).collect();
        if files.is_empty() { Ok(()) } else { write!(f, " ({})", files.join(", ")) }
    }
}

/// `OWNER/NAME`, of characters that are safe in a URL's path.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Deserialize)]
#[serde(try_from = "String")]
pub struct Repo(String);

impl FromStr for Repo {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let valid = |part: &str| {
            !part.trim_matches('.').is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        match text.trim().split_once('/') {
            Some((owner, name)) if valid(owner) && valid(name) => Ok(Self(format!("{owner}/{name}"))),
            _ => Err(format!("`{}` is not of the form OWNER/NAME", tflatch_core::without_secrets(text))),
        }
    }
}

impl TryFrom<String> for Repo {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Repo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A workflow's file name, without its directory.
#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct WorkflowFile(String);

impl WorkflowFile {
    pub fn is(&self, file: &str) -> bool {
        self.0.eq_ignore_ascii_case(file)
    }
}

impl FromStr for WorkflowFile {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match file_name(text.trim()) {
            "" => Err(format!("`{text}` is not a workflow's file name, such as deploy.yml")),
            file => Ok(Self(file.to_owned())),
        }
    }
}

impl TryFrom<String> for WorkflowFile {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for WorkflowFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Files in this form are in people's repositories. Add to it, but never change it.
    const FIRST_FORMAT: &str =
        "[github]\nrepos = [\"acme/infra\"]\nworkflows = [\"deploy.yml\"]\nthrowaway_runners = true\n";

    fn load(bytes: &[u8], flags: &Flags) -> Result<Scope> {
        let root = tempfile::tempdir().unwrap();
        std::fs::write(root.path().join(FILE), bytes).unwrap();
        std::fs::create_dir_all(root.path().join("envs/prod")).unwrap();
        Scope::load(flags, &root.path().join("envs/prod"))
    }

    #[test]
    fn the_file_above_is_read_however_it_was_saved() {
        let windows = format!("\u{feff}{}", FIRST_FORMAT.replace('\n', "\r\n"));
        let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [FIRST_FORMAT.as_bytes(), windows.as_bytes(), &utf16] {
            let scope = load(bytes, &Flags::default()).unwrap();
            assert_eq!((scope.to_string().as_str(), scope.throwaway_runners), ("acme/infra (deploy.yml)", true));
        }
    }

    #[test]
    fn a_repository_flag_replaces_the_file_and_a_workflow_flag_only_its_workflows() {
        let flags = Flags { github_repo: vec!["acme/other".parse().unwrap()], ..Flags::default() };
        let scope = load(FIRST_FORMAT.as_bytes(), &flags).unwrap();
        assert_eq!((scope.to_string().as_str(), scope.throwaway_runners), ("acme/other", false));
        let flags = Flags { github_workflow: vec![".github/workflows/a.yml".parse().unwrap()], ..Flags::default() };
        assert_eq!(load(FIRST_FORMAT.as_bytes(), &flags).unwrap().to_string(), "acme/infra (a.yml)");
    }

    #[test]
    fn a_mistake_in_the_file_is_named() {
        for (text, named) in [
            ("[github]\nrepo = [\"a/b\"]", "line 2: unknown field `repo`"),
            ("[gihtub]\nrepos = [\"a/b\"]", "line 1: unknown field `gihtub`"),
            ("github.repos = [\"infra\"]", "`infra` is not of the form OWNER/NAME"),
            ("github.repos = [\"../user\"]", "`../user` is not of the form"),
            ("github.repos = [\"https://me:hunter2@github.com/a/b\"]", "`https://github.com/a/b` is not"),
            ("github.repos = []", "`repos` is empty"),
            ("github.workflows = []", "`workflows` is empty"),
        ] {
            let message = load(text.as_bytes(), &Flags::default()).unwrap_err().message;
            assert!(message.contains(named) && message.contains(FILE), "{message}");
        }
    }
}
