//! The ways in which a credential can reach tflatch.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::{Map, Value, json};
use tflatch_lab::{Cmd, Machine, Project, Tool, unique};

use super::logins::{Credential, Login};
use super::{MARK, Path};
use crate::support::Tflatch;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Channel {
    Flag,
    File,
    Block,
    Saved,
    Address,
    Environment,
}

impl Channel {
    /// `None` if the login cannot be given this way.
    pub fn unlock(self, machine: &Machine, login: &Login, path: Path) -> Option<Cmd> {
        let broken = path == Path::BadSyntax;
        let spoil = |text: &str| match path {
            Path::BadValue => text.replace(MARK, &format!("{MARK} \u{1}é%zz'/?#@\n{MARK}")),
            _ => text.to_owned(),
        };
        let mut settings = Map::new();
        let mut env = login.env.clone();
        for Credential { setting, variable, value } in &login.credentials {
            match self {
                Self::Environment if !variable.is_empty() => env.push((variable.to_string(), spoil(value))),
                Self::Address => {}
                _ if self == Self::Environment || setting.is_empty() => return None,
                _ => drop(settings.insert(setting.to_string(), setting_value(setting, &spoil(value)))),
            }
        }
        let mut all = login.place.as_object().unwrap().clone();
        let place = hcl(&all);
        all.extend(settings.clone());
        let given = if broken { hcl(&settings).replace("\"\n", "\n") } else { hcl(&settings) };
        let inside = if self == Self::Block { place + &given } else { place };
        let block = format!("backend \"{}\" {{\n{inside}}}", login.backend);
        let project = Project::new(machine, Tool::Terraform, &unique("project"), &block, env);
        for (name, bytes) in &login.files {
            project.write(name, bytes);
            fs::set_permissions(project.dir.join(name), Permissions::from_mode(0o600)).unwrap();
        }

        let unlock = project.tflatch(&["unlock"]);
        Some(match self {
            Self::Flag => unlock.args(settings.iter().flat_map(|(name, value)| {
                let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
                // A space after the `=` leaves the secret as an argument of its own.
                if broken {
                    vec!["-c".to_owned(), format!("{name}="), value]
                } else {
                    vec![format!("-c{name}={value}")]
                }
            })),
            Self::File => {
                project.write("login.tfbackend", given);
                unlock.args(["-c", "login.tfbackend"])
            }
            Self::Block => unlock,
            Self::Saved => {
                let config = if broken { Value::from(Value::from(all).to_string()) } else { all.into() };
                let saved = json!({"version": 3, "backend": {"type": login.backend, "config": config}});
                project.write(".terraform/terraform.tfstate", saved.to_string());
                unlock
            }
            Self::Address => {
                let address = spoil(login.address.as_ref()?);
                unlock.arg(if broken { address.replacen("://", ":/", 1) } else { address })
            }
            Self::Environment => (!broken).then_some(unlock)?,
        })
    }
}

fn setting_value(setting: &str, secret: &str) -> Value {
    match setting {
        "assume_role_with_web_identity" => json!({"role_arn": super::logins::ROLE, "web_identity_token": secret}),
        _ => secret.into(),
    }
}

/// A JSON value is an HCL expression too.
fn hcl(settings: &Map<String, Value>) -> String {
    settings.iter().map(|(name, value)| format!("{name} = {value}\n")).collect()
}
