//! Tells Terraform and OpenTofu from other programs.

use std::fs::File;
use std::path::Path;

use object::{Object, ObjectSection, ReadCache, ReadRef};
use tflatch_core::Tool;

use super::Role;

pub fn base_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

/// `terraform`, `terraform-bin` and `tofu_1.9.1` count. `terraform-ls` and `terragrunt` do not.
pub fn by_name(path: &str) -> Option<Role> {
    let name = base_name(path).trim_end_matches(" (deleted)").to_ascii_lowercase();
    let name = name.trim_end_matches(".exe");
    // The kernel cuts a process's name to 15 bytes.
    if name.starts_with("terraform-provi") {
        return Some(Role::Provider);
    }
    if name.starts_with("tflatch") {
        return Some(Role::Tflatch);
    }
    let names = [("terraform", Tool::Terraform), ("tofu", Tool::OpenTofu), ("opentofu", Tool::OpenTofu)];
    let (suffix, tool) = names.into_iter().find_map(|(prefix, tool)| Some((name.strip_prefix(prefix)?, tool)))?;
    let suffix = suffix.trim_start_matches(['-', '_', '.']);
    let is_version = suffix.trim_start_matches('v').starts_with(|c: char| c.is_ascii_digit());
    (is_version || matches!(suffix, "" | "bin" | "real" | "orig")).then_some(Role::Terraform(tool))
}

/// By the main module in a Go executable's build information. Terragrunt has Terraform only as a dependency.
pub fn by_build_info(executable: &Path) -> Option<Role> {
    let cache = ReadCache::new(File::open(executable).ok()?);
    let file = object::File::parse(&cache).ok()?;
    let is_pe = file.format() == object::BinaryFormat::Pe;
    let section = file.section_by_name(if is_pe { ".data" } else { ".go.buildinfo" })?;
    let (offset, size) = section.file_range()?;
    let info = cache.read_bytes_at(offset, size.min(64 * 1024)).ok()?;
    let module = info.get(memchr::memmem::find(info, b"\nmod\t")? + 5..)?.split(|byte| *byte == b'\t').next()?;
    match module {
        b"github.com/hashicorp/terraform" => Some(Role::Terraform(Tool::Terraform)),
        b"github.com/opentofu/opentofu" => Some(Role::Terraform(Tool::OpenTofu)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_of_terraform_are_told_from_their_neighbours() {
        for name in ["terraform", "/opt/terraform-bin", "terraform_1.9.8", "terraform1.1.9", r"C:\bin\Terraform.EXE"] {
            assert_eq!(by_name(name), Some(Role::Terraform(Tool::Terraform)), "{name}");
        }
        assert_eq!(by_name("/bin/tofu (deleted)"), Some(Role::Terraform(Tool::OpenTofu)));
        assert_eq!(by_name("terraform-provider-aws_v5.0.0_x5"), Some(Role::Provider));
        for name in ["terraform-ls", "terraform-docs", "terraformer", "terragrunt", "tofu-ls", "/terraform/bash", ""] {
            assert_eq!(by_name(name), None, "{name}");
        }
    }
}
