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

    /// The content type of a file, which its name starts with. A guest's disk has none.
    pub fn file_content(&self) -> Option<&'static str> {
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

    /// The guest whose disk or backup this is.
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
        let by_folder = from_end.next().and_then(|folder| folder.parse().ok());
        let prefixes = ["vm-", "base-", "subvol-", "basevol-"];
        by_folder.or_else(|| prefixes.iter().find_map(|prefix| leading_vmid(file.strip_prefix(prefix)?)))
    }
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
