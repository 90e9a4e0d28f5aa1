//! The shared configuration and credentials files.

use aws_config::profile::{Profile, ProfileSet};
use aws_runtime::env_config::file::{EnvConfigFileKind, EnvConfigFiles};
use aws_runtime::env_config::property::PropertiesKey;
use aws_types::os_shim_internal::{Env, Fs};
use tflatch_core::{Config, Error, ErrorKind, Result};

use crate::error::innermost;
use crate::{files, settings};

pub struct Profiles {
    set: ProfileSet,
    /// Why a file was passed over. As in Go, that is no error while the credentials come from elsewhere.
    unread: Vec<Error>,
}

impl Profiles {
    pub async fn load(config: &Config) -> Result<Self> {
        let mut sources = EnvConfigFiles::builder();
        let (mut names, mut unread) = (Vec::new(), Vec::new());
        for (kind, paths) in [
            (EnvConfigFileKind::Config, config_files(config)),
            (EnvConfigFileKind::Credentials, credentials_files(config)),
        ] {
            for path in paths.iter().map(|text| files::path(config, text)) {
                let contents = files::read_if_present(&path, "the AWS profile file").unwrap_or_else(|error| {
                    unread.push(error);
                    None
                });
                sources = sources.with_contents(kind, tidied(contents.as_deref().unwrap_or_default()));
                names.extend(contents.map(|_| path.display().to_string()));
            }
        }
        let selected = config.text("profile", &["AWS_PROFILE", "AWS_DEFAULT_PROFILE"]);
        let loaded =
            aws_config::profile::load(&Fs::real(), &Env::from_slice(&[]), &sources.build(), selected.map(Into::into))
                .await;
        loaded.map(|set| Self { set, unread }).map_err(|cause| {
            Error::config(format!("cannot parse {}: {}", names.join(" or "), innermost(&cause)))
                .hint("Check the file with `aws configure list`.")
        })
    }

    pub fn with_unread(&self, error: Error) -> Error {
        self.unread.iter().fold(error, |error, unread| error.hint(format!("Note that tflatch {unread}.")))
    }

    /// `None` only if no profile was asked for and there is no default.
    pub fn selected(&self) -> Result<Option<&Profile>> {
        match self.set.selected_profile() {
            "default" => Ok(self.set.get_profile("default")),
            name => self.named(name).map(Some),
        }
    }

    pub fn named(&self, name: &str) -> Result<&Profile> {
        self.set.get_profile(name).ok_or_else(|| {
            let mut known: Vec<_> = self.set.profiles().collect();
            known.sort_unstable();
            Error::new(ErrorKind::Credentials, format!("there is no AWS profile named {name:?}")).hint(match *known {
                [] => "No profiles were found. Check AWS_CONFIG_FILE and AWS_SHARED_CREDENTIALS_FILE.".to_owned(),
                _ => format!("The profiles are {}. Choose one with AWS_PROFILE or -c profile=NAME.", known.join(", ")),
            })
        })
    }

    /// A value of the selected profile.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.set.get(name).filter(|value| !value.is_empty())
    }

    pub fn is_true(&self, name: &str) -> bool {
        self.get(name).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }

    pub fn sso_session(&self, session: &str, name: &str) -> Option<&str> {
        self.set.sso_session(session)?.get(name)
    }

    pub fn endpoint(&self, service: &str) -> Option<&str> {
        let own = self.get("services").and_then(|section| {
            let key = PropertiesKey::builder().section_key("services").section_name(section).property_name(service);
            self.set.other_sections().get(&key.sub_property_name("endpoint_url").build().ok()?)
        });
        own.map(String::as_str).or_else(|| self.get("endpoint_url"))
    }
}

fn config_files(config: &Config) -> Vec<String> {
    let named = settings::strings(config.settings.get("shared_config_files"));
    let variable = config.env.first(&["AWS_SHARED_CONFIG_FILE", "AWS_CONFIG_FILE"]);
    if named.is_empty() { vec![variable.unwrap_or("~/.aws/config").to_owned()] } else { named }
}

fn credentials_files(config: &Config) -> Vec<String> {
    // Terraform has preferred first the older setting, then the variable. Both are read, and the later file wins.
    let variable = config.env.get("AWS_SHARED_CREDENTIALS_FILE").map(str::to_owned);
    let older = config.settings.text("shared_credentials_file").into_iter().chain(variable).collect();
    let choices = [settings::strings(config.settings.get("shared_credentials_files")), older];
    choices.into_iter().find(|paths| !paths.is_empty()).unwrap_or_else(|| vec!["~/.aws/credentials".to_owned()])
}

/// Terraform accepts indented lines, takes the quotes off a value, and skips what is neither section nor property.
/// The Rust SDK does none of that. Only what is nested under `name =` stays indented.
fn tidied(contents: &str) -> String {
    let mut in_section = false;
    let mut parent_depth = None;
    let lines = contents.lines().map(|line| {
        let bare = line.trim();
        let depth = line.len() - line.trim_start().len();
        if bare.starts_with('[') {
            (in_section, parent_depth) = (true, None);
            return bare.to_owned();
        }
        match bare.split_once('=').filter(|_| in_section && !bare.starts_with(['#', ';', '='])) {
            None => String::new(),
            Some((name, value)) if parent_depth.is_some_and(|parent| depth > parent) => {
                format!(" {name}={}", unquoted(value))
            }
            Some((name, value)) => {
                parent_depth = value.is_empty().then_some(depth);
                format!("{name}={}", unquoted(value))
            }
        }
    });
    lines.collect::<Vec<_>>().join("\n")
}

fn unquoted(value: &str) -> &str {
    let inside = |quote| value.trim().strip_prefix(quote)?.strip_suffix(quote).filter(|text| !text.contains(quote));
    inside('"').or_else(|| inside('\'')).unwrap_or(value)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::settings::tests::config;

    async fn load(contents: &str) -> Result<Profiles> {
        let dir = tempfile::tempdir().unwrap();
        std::fs::write(dir.path().join("config"), contents).unwrap();
        let config = config(json!({"shared_config_files": ["config", "absent"]}), &[("AWS_PROFILE", "ops")]);
        Profiles::load(&Config { dir: dir.path().to_owned(), ..config }).await
    }

    #[tokio::test]
    async fn a_profile_may_be_indented_or_quoted_and_name_an_endpoint_for_each_service() {
        let contents = "stray\n  [profile ops]\n  services = own\n  endpoint_url = 'http://all'\nstray\n\
            [services own]\ns3 =\n  endpoint_url = \"http://s3\"\nsts =\n  endpoint_url = http://sts\n";
        let profiles = load(contents).await.unwrap();
        let endpoints = ["s3", "sts", "dynamodb"].map(|service| profiles.endpoint(service).unwrap());
        assert_eq!(endpoints, ["http://s3", "http://sts", "http://all"]);
    }

    #[tokio::test]
    async fn a_missing_profile_names_those_that_exist() {
        let error = load("[profile dev]\n").await.unwrap().selected().unwrap_err();
        assert!(error.hints[0].contains("The profiles are dev."), "{error:?}");
    }

    #[tokio::test]
    async fn a_parse_error_gives_the_line_but_not_its_text() {
        let message = load("\n[hunter2\n").await.err().unwrap().message;
        assert!(message.contains("line 2") && !message.contains("hunter2"), "{message}");
    }
}
