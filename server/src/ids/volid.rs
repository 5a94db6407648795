//! Volume ids, and what their names say about them.

use std::str::FromStr;

use serde::Serialize;

use super::{GuestKind, StorageId, Vmid, string_argument};
use crate::error::{Error, Result, quoted};

/// `<storage>:<name>`
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Volid(String);

string_argument!(Volid, "Volume id, storage:name.");

impl Volid {
    fn parts(&self) -> (&str, &str) {
        self.0.split_once(':').unwrap_or_default()
    }

    pub fn storage(&self) -> StorageId {
        StorageId(self.parts().0.to_owned())
    }

    pub fn name(&self) -> &str {
        self.parts().1
    }

    /// Without the folder, or the base of a linked clone.
    pub(crate) fn file_name(&self) -> &str {
        self.name().rsplit('/').next().unwrap_or_default()
    }

    /// Whether it is a cloud-init drive or asks for a new one, by the same rule as in Proxmox.
    pub(crate) fn is_cloud_init(&self) -> bool {
        let file = self.file_name();
        let stem = [".raw", ".qcow2", ".vmdk"].iter().find_map(|end| file.strip_suffix(end)).unwrap_or(file);
        let vmid = stem.strip_prefix("vm-").and_then(|rest| rest.strip_suffix("-cloudinit"));
        stem == "cloudinit" || vmid.is_some_and(is_number)
    }

    /// Whether the name is one that a storage would list. Proxmox reads others loosely: ZFS and RBD take anything
    /// between a base and a disk, and a disk whose id has `cloudinit` anywhere in it is erased when it is detached.
    pub(crate) fn has_usual_form(&self) -> bool {
        let is_disk = |part: &str| DISK_PREFIXES.iter().any(|prefix| part.starts_with(prefix));
        let is_base = |part: &str| part.starts_with("base") && !part.contains("cloudinit");
        match self.name().split('/').collect::<Vec<_>>()[..] {
            [] | [_] => true,
            [folder, _] if is_number(folder) => true,
            [base_folder, base, folder, _] if is_number(base_folder) => is_base(base) && is_number(folder),
            [base, disk] if is_base(base) => is_disk(disk),
            [first, ..] => !is_number(first) && !is_disk(first),
        }
    }

    /// The content type of a file, which its name starts with. A guest's disk has none.
    pub(crate) fn file_content(&self) -> Option<&'static str> {
        let (folder, _) = self.name().split_once('/')?;
        ["backup", "iso", "vztmpl", "snippets", "import"].into_iter().find(|content| *content == folder)
    }

    /// The kind of guest that this backup holds, and its id if the name has one. A storage's name says nothing.
    pub fn backup_of(&self) -> Option<(GuestKind, Option<Vmid>)> {
        let name = self.name().strip_prefix("backup/")?;
        let (kind, rest) = match name.strip_prefix("vzdump-") {
            Some(archive) => archive.split_once('-')?,
            None => name.split_once('/')?,
        };
        let kind = match kind {
            "qemu" | "vm" => GuestKind::Qemu,
            "lxc" | "openvz" | "ct" => GuestKind::Lxc,
            _ => return None,
        };
        Some((kind, leading_vmid(rest)))
    }

    /// The guest whose disk or backup this is, as far as the name tells. Other guests may use it too.
    pub fn owner(&self) -> Option<Vmid> {
        if let Some((_, vmid)) = self.backup_of() {
            return vmid;
        }
        if self.file_content().is_some() {
            return None;
        }
        // File storages keep disks in a folder `<vmid>/`, and a linked clone's name starts with its base's.
        let mut from_end = self.name().rsplit('/');
        let file = from_end.next()?;
        let in_folders = self.name().split('/').next().is_some_and(is_number);
        let by_folder = from_end.next().filter(|_| in_folders).and_then(|folder| folder.parse().ok());
        by_folder.or_else(|| DISK_PREFIXES.iter().find_map(|prefix| leading_vmid(file.strip_prefix(prefix)?)))
    }
}

const DISK_PREFIXES: [&str; 4] = ["vm-", "base-", "subvol-", "basevol-"];

fn is_number(text: &str) -> bool {
    text.bytes().all(|byte| byte.is_ascii_digit())
}

fn leading_vmid(text: &str) -> Option<Vmid> {
    text.split(['-', '/', '.']).next()?.parse().ok()
}

impl FromStr for Volid {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let trimmed = text.trim();
        let is_volid = trimmed.split_once(':').is_some_and(|(storage, name)| {
            storage.parse::<StorageId>().is_ok_and(|parsed| *parsed == *storage)
                && !name.contains(char::is_control)
                && name.split('/').all(|part| !matches!(part, "" | "." | ".."))
        });
        if is_volid {
            return Ok(Self(trimmed.to_owned()));
        }
        Err(Error::input(format!(
            "{} is not a volume id: storage:name, such as local:iso/debian.iso",
            quoted(text)
        )))
    }
}
