//! What `terraform init` and `terraform workspace select` leave in the data directory.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde_json::{Map, Value};
use tflatch_core::{Env, Error, Result, Settings};

use super::unreadable;
use crate::text;

pub struct DataDir(PathBuf);

pub struct Saved {
    pub backend: String,
    pub settings: Settings,
}

impl DataDir {
    pub fn of(dir: &Path, env: &Env) -> Self {
        Self(dir.join(env.get("TF_DATA_DIR").unwrap_or(".terraform")))
    }

    /// Whether `dir` is named as one. It then holds downloaded modules, and a `terraform.tfstate` that is no state.
    pub fn is_one(dir: &Path, env: &Env) -> bool {
        dir.file_name().is_some_and(|name| name.to_string_lossy().starts_with(".terraform"))
            || env.get("TF_DATA_DIR").is_some_and(|data| dir.ends_with(data.trim_start_matches("./")))
    }

    pub fn at(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn backend_file(&self) -> PathBuf {
        self.0.join("terraform.tfstate")
    }

    pub fn workspace_file(&self) -> PathBuf {
        self.0.join("environment")
    }

    pub fn backend(&self) -> Result<Option<Saved>> {
        #[derive(Deserialize)]
        struct File {
            backend: Option<Block>,
            state_store: Option<Value>,
        }
        #[derive(Deserialize)]
        struct Block {
            r#type: String,
            config: Option<Map<String, Value>>,
        }

        let path = self.backend_file();
        let Some(json) = read_if_there(&path)?.filter(|json| !json.trim().is_empty()) else { return Ok(None) };
        // serde's own message can quote a value, and the file holds secrets.
        let file: File = serde_json::from_str(&json).map_err(|error| {
            Error::config(format!("{} is damaged at line {}, column {}", path.display(), error.line(), error.column()))
                .hint("Move it aside and run `terraform init`, or give the state's address as the target.")
        })?;
        if file.state_store.is_some() {
            return Ok(Some(Saved { backend: "state_store".to_owned(), settings: Settings::default() }));
        }
        Ok(file
            .backend
            .filter(|block| !block.r#type.is_empty())
            .map(|block| Saved { backend: block.r#type, settings: block.config.into_iter().flatten().collect() }))
    }

    /// The workspace that a run here would use, unless it is the default.
    pub fn workspace(&self, env: &Env) -> Result<Option<String>> {
        if let Some(name) = from_variable(env) {
            return Ok(Some(name));
        }
        let selected = read_if_there(&self.workspace_file())?;
        Ok(selected.map(|name| name.trim().to_owned()).filter(|name| !name.is_empty()))
    }
}

pub fn from_variable(env: &Env) -> Option<String> {
    env.get("TF_WORKSPACE").map(str::to_owned)
}

fn read_if_there(path: &Path) -> Result<Option<String>> {
    match text::read(path) {
        Ok(text) => Ok(Some(text)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(unreadable(path, &error)),
    }
}
