//! Looking through a snapshot. Proxmox shows it as one tree: its archives, a VM's file systems, and then the files.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde::Deserialize;
use tokio::time::Instant;

use super::FileRestore;
use crate::{
    engine::{cluster::http::Download, gate::WritePermit, reader::Reader},
    error::{Error, Kind, Result},
    pve::{Endpoint, api},
};

/// Proxmox answers 503 after 25 s, while the VM that reads the disks goes on starting.
const LONGEST_LISTING: Duration = Duration::from_secs(300);

pub(super) struct Archive<'a> {
    pub reader: &'a Reader,
    pub permit: &'a WritePermit,
    pub restore: &'a FileRestore,
}

#[derive(Clone, Deserialize)]
pub(super) struct Entry {
    /// Its whole path in the snapshot, in base64.
    pub filepath: String,
    /// `f` for a file, `d` for a folder, `l` for a symbolic link, and so on.
    #[serde(rename = "type")]
    pub kind: String,
    pub size: Option<u64>,
    pub mtime: Option<i64>,
}

/// One of a VM's file systems.
pub(super) struct Filesystem {
    /// The disk's key in the config, such as `scsi0`.
    pub disk: String,
    /// `part/2`, `lvm/GROUP/VOLUME`, `zpool/NAME` or `raw`.
    pub place: String,
    pub root: Entry,
}

impl Entry {
    pub(super) fn name(&self) -> String {
        let path = BASE64_STANDARD.decode(&self.filepath).unwrap_or_default();
        String::from_utf8_lossy(path.rsplit(|byte| *byte == b'/').next().unwrap_or_default()).into_owned()
    }

    /// A file system that fills a whole disk is listed as `v`, like the disk itself.
    pub(super) fn is_folder(&self) -> bool {
        matches!(self.kind.as_str(), "d" | "v")
    }
}

impl Filesystem {
    pub(super) fn name(&self) -> String {
        format!("{}/{}", self.disk, self.place)
    }

    /// Whether its name holds for the whole VM, and not only for its disk.
    pub(super) fn is_named(&self) -> bool {
        self.place.starts_with("lvm/") || self.place.starts_with("zpool/")
    }
}

impl Archive<'_> {
    fn endpoint(&self, method: &str, filepath: &str) -> Endpoint {
        let FileRestore { node, backup, .. } = self.restore;
        api!["nodes", node, "storage", backup.storage(), "file-restore", method]
            .with("volume", backup)
            .with("filepath", filepath)
    }

    pub(super) async fn list(&self, filepath: &str) -> Result<Vec<Entry>> {
        let (reader, endpoint) = (self.reader, self.endpoint("list", filepath));
        let mut polls = reader.polls(Duration::from_secs(2)).until(Instant::now() + LONGEST_LISTING);
        while polls.next().await {
            match reader.list_files(self.permit, &endpoint).await {
                Err(error) if error.kind == Kind::Http(503) => {
                    reader.report_progress(format!("Waiting for Proxmox to open {}", self.restore.backup));
                }
                listed => return listed,
            }
        }
        let (backup, seconds) = (&self.restore.backup, LONGEST_LISTING.as_secs());
        Err(Error::blocked(format!(
            "Proxmox has not opened {backup} within {seconds} s. Nothing was changed."
        )))
    }

    pub(super) async fn download(&self, file: &Entry) -> Result<Download> {
        self.reader.download(self.permit, &self.endpoint("download", &file.filepath)).await
    }

    /// The archive that holds a container's files, with those of its mount points. It may be split in two, of which
    /// the `mpxar` part has the names.
    pub(super) async fn container_root(&self) -> Result<Entry> {
        let is_root = |entry: &Entry| matches!(entry.name().as_str(), "root.pxar.didx" | "root.mpxar.didx");
        let root = self.list("/").await?.into_iter().find(is_root);
        root.ok_or_else(|| Error::blocked(format!("{} holds no archive of files.", self.restore.backup)))
    }

    pub(super) async fn filesystems(&self) -> Result<Vec<Filesystem>> {
        let mut found: Vec<Filesystem> = Vec::new();
        for image in self.list("/").await? {
            let name = image.name();
            let disk = name.strip_prefix("drive-").and_then(|rest| rest.strip_suffix(".img.fidx"));
            let Some(disk) =
                disk.filter(|disk| !disk.starts_with("efidisk") && !disk.starts_with("tpmstate"))
            else {
                continue;
            };
            for kind in self.list(&image.filepath).await? {
                for (place, root) in self.filesystems_of(kind).await? {
                    let filesystem = Filesystem { disk: disk.to_owned(), place, root };
                    // A volume group or a pool that spans disks is listed under each of them.
                    if !(filesystem.is_named() && found.iter().any(|known| known.place == filesystem.place)) {
                        found.push(filesystem);
                    }
                }
            }
        }
        Ok(found)
    }

    async fn filesystems_of(&self, kind: Entry) -> Result<Vec<(String, Entry)>> {
        let depth = match kind.name().as_str() {
            "raw" => 0,
            "lvm" => 2,
            _ => 1,
        };
        let mut level = vec![(kind.name(), kind)];
        for _ in 0..depth {
            for (place, parent) in std::mem::take(&mut level) {
                let children = self.list(&parent.filepath).await?.into_iter();
                level.extend(children.map(|child| (format!("{place}/{}", child.name()), child)));
            }
        }
        Ok(level)
    }

    /// The entry at `path` below `root`, or the symbolic link at which the way there ends. Each folder is listed, since
    /// Proxmox gives one error for a path that is missing and for a backup that it cannot read.
    pub(super) async fn look_up(&self, root: &Entry, path: &str) -> Result<Option<Entry>> {
        let mut entry = root.clone();
        for name in path.split('/').filter(|name| !name.is_empty()) {
            if !entry.is_folder() {
                return Ok(Some(entry).filter(|entry| entry.kind == "l"));
            }
            match self.list(&entry.filepath).await?.into_iter().find(|child| child.name() == name) {
                Some(child) => entry = child,
                None => return Ok(None),
            }
        }
        Ok(Some(entry))
    }
}
