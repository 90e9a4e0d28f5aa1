//! Tells Terraform and OpenTofu from other programs.

use std::fs::File;
use std::path::Path;

use object::elf::{FileHeader32, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader};
use object::{Endianness, FileKind, Object, ObjectSection, ReadCache, ReadRef};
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
    let (offset, size) = build_info(&cache)?;
    let info = cache.read_bytes_at(offset, size.min(64 * 1024)).ok()?;
    let module = info.get(memchr::memmem::find(info, b"\nmod\t")? + 5..)?.split(|byte| *byte == b'\t').next()?;
    match module {
        b"github.com/hashicorp/terraform" => Some(Role::Terraform(Tool::Terraform)),
        b"github.com/opentofu/opentofu" => Some(Role::Terraform(Tool::OpenTofu)),
        _ => None,
    }
}

/// The offset and size of the section that starts with it.
fn build_info(file: &ReadCache<File>) -> Option<(u64, u64)> {
    let name = match FileKind::parse(file).ok()? {
        FileKind::Elf32 => return in_elf::<FileHeader32<Endianness>>(file),
        FileKind::Elf64 => return in_elf::<FileHeader64<Endianness>>(file),
        FileKind::Pe32 | FileKind::Pe64 => ".data",
        _ => "__go_buildinfo",
    };
    object::File::parse(file).ok()?.section_by_name(name)?.file_range()
}

/// `object::File` would first read the symbols, which are megabytes in a program such as node.
fn in_elf<Elf: FileHeader>(file: &ReadCache<File>) -> Option<(u64, u64)> {
    let header = Elf::parse(file).ok()?;
    let endian = header.endian().ok()?;
    header.sections(endian, file).ok()?.section_by_name(endian, b".go.buildinfo")?.1.file_range(endian)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sections are named as Go's linker names them. The lab's real programs are all ELF.
    #[test]
    fn build_information_is_found_on_macos_as_on_linux() {
        use object::{Architecture, BinaryFormat, SectionKind};
        for (format, name) in [(BinaryFormat::MachO, "__go_buildinfo"), (BinaryFormat::Elf, ".go.buildinfo")] {
            let mut program = object::write::Object::new(format, Architecture::Aarch64, Endianness::Little);
            let section = program.add_section(b"__DATA".into(), name.into(), SectionKind::Data);
            program.append_section_data(section, b"path\tx\nmod\tgithub.com/opentofu/opentofu\t(devel)\n", 16);
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, program.write().unwrap()).unwrap();
            assert_eq!(by_build_info(file.path()), Some(Role::Terraform(Tool::OpenTofu)), "{format:?}");
        }
    }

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
