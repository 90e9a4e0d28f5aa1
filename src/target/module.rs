//! The `backend` block of a root module.

use std::fs;
use std::path::{Path, PathBuf};

use hcl::eval::Context;
use tflatch_core::{Env, Error, Result, Settings};

use super::hcl_file::{Body, evaluate};
use super::{unreadable, variables};
use crate::text;

/// The configuration files of a directory in the order that they apply: by name, override files last.
pub struct Module {
    dir: PathBuf,
    files: Vec<File>,
}

struct File {
    path: PathBuf,
    is_override: bool,
    is_tofu: bool,
}

pub struct Block {
    pub backend: String,
    pub file: PathBuf,
    pub settings: Settings,
    /// The arguments that were evaluated from variables, which a run may have been given other values for.
    pub from_variables: Vec<String>,
    /// The arguments that could not be evaluated.
    pub unknown: Vec<String>,
}

impl Module {
    pub fn open(dir: &Path) -> Result<Self> {
        let names = file_names(dir)?;
        let classify = |name: &String| {
            let (base, json) = name.strip_suffix(".json").map_or((name.as_str(), ""), |base| (base, ".json"));
            let (stem, extension) = base.rsplit_once('.')?;
            let counts = match extension {
                "tofu" => true,
                "tf" => !names.contains(&format!("{stem}.tofu{json}")),
                _ => false,
            };
            (counts && !name.starts_with('.')).then(|| File {
                path: dir.join(name),
                is_override: stem == "override" || stem.ends_with("_override"),
                is_tofu: extension == "tofu",
            })
        };
        let mut files: Vec<_> = names.iter().filter_map(classify).collect();
        files.sort_by_key(|file| file.is_override);
        Ok(Self { dir: dir.to_owned(), files })
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub fn has_tofu_files(&self) -> bool {
        self.files.iter().any(|file| file.is_tofu)
    }

    pub fn backend(&self, env: &Env) -> Result<Option<Block>> {
        let mut found: Option<(&File, String, Body)> = None;
        for (file, body) in self.bodies_with("terraform", &["backend", "cloud", "state_store"])? {
            for (backend, block) in body.blocks("terraform").iter().flat_map(storage_blocks) {
                if let Some((first, ..)) = found.as_ref().filter(|_| !file.is_override) {
                    let (first, second) = (first.path.display(), file.path.display());
                    return Err(Error::config(format!("there are two backend blocks, in {first} and in {second}"))
                        .hint("Remove one, or give the state's address as the target."));
                }
                found = Some((file, backend, block));
            }
        }
        found.map(|(file, backend, body)| self.evaluate(file, backend, &body, env)).transpose()
    }

    fn evaluate(&self, file: &File, backend: String, body: &Body, env: &Env) -> Result<Block> {
        let mut block = Block {
            backend,
            file: file.path.clone(),
            settings: Settings::default(),
            from_variables: Vec::new(),
            unknown: Vec::new(),
        };
        let mut pending = Vec::new();
        for (name, expression) in body.arguments() {
            match evaluate(&expression, &Context::new()) {
                Some(value) => block.settings.set(name, value),
                None => pending.push((name, expression)),
            }
        }
        if pending.is_empty() {
            return Ok(block);
        }
        let bodies = self.bodies_with("", &["variable", "locals"])?;
        let context = variables::context(&self.dir, bodies.iter().map(|(_, body)| body), env)?;
        for (name, expression) in pending {
            match evaluate(&expression, &context) {
                Some(value) => {
                    block.settings.set(&name, value);
                    block.from_variables.push(name);
                }
                None => block.unknown.push(name),
            }
        }
        Ok(block)
    }

    /// Parses only the files that hold `word` and one of `others`, so that a fault in any other is not in the way.
    fn bodies_with(&self, word: &str, others: &[&str]) -> Result<Vec<(&File, Body)>> {
        let mut bodies = Vec::new();
        for file in &self.files {
            let text = text::read(&file.path).map_err(|error| unreadable(&file.path, &error))?;
            if text.contains(word) && others.iter().any(|other| text.contains(other)) {
                bodies.push((file, Body::parse(&file.path, &text)?));
            }
        }
        Ok(bodies)
    }
}

/// The blocks in a `terraform` block that say where state is kept.
fn storage_blocks(terraform: &Body) -> Vec<(String, Body)> {
    let mut blocks = terraform.labelled("backend");
    blocks.extend(terraform.blocks("cloud").into_iter().map(|body| ("cloud".to_owned(), body)));
    blocks.extend(terraform.labelled("state_store").into_iter().map(|(_, body)| ("state_store".to_owned(), body)));
    blocks
}

/// The names of the files in `dir`, sorted.
pub fn file_names(dir: &Path) -> Result<Vec<String>> {
    let entries = fs::read_dir(dir).and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
    let entries = entries.map_err(|error| unreadable(dir, &error))?;
    let files = entries.into_iter().filter(|entry| !entry.path().is_dir());
    let mut names: Vec<_> = files.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    Ok(names)
}
