//! A guest's files, services and packages. Owners and modes are recorded, not enforced.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Facts;

pub(super) const MISSING: &str = "No such file or directory";
const FULL: &str = "No space left on device";
pub(super) const MAX_FILE_BYTES: usize = 64 << 20;
/// Beyond this size, zeros that are written to the end of a file are only counted.
const MOST_STORED_ZEROS: usize = 64 << 10;
const MAX_LINK_HOPS: u32 = 40;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Disk {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub system: Option<System>,
    /// By absolute path, without links in it.
    pub files: BTreeMap<String, File>,
    /// The most bytes that all files together may hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub capacity: Option<usize>,
    /// A VM's file systems, such as `scsi0/part/2`, `scsi0/lvm/GROUP/VOLUME` or `scsi1/raw`, each with its mount point.
    /// That is empty for one that cannot be mounted, such as swap.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub partitions: BTreeMap<String, String>,
    /// In a VM's backup: how many listings inside its disks run out of time, while the VM that reads them starts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub slow_listings: Option<u32>,
    /// By unit name, without `.service`.
    pub services: BTreeMap<String, Service>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub packages: BTreeMap<String, Package>,
    /// The package lists cannot be refreshed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub repository_down: bool,
}

/// An installed package, and what its upgrade does.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Package {
    pub version: String,
    /// The version in the repository.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub offered: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub download_fails: bool,
    /// A service that fails after the upgrade.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub breaks: Option<String>,
    /// A file that the upgrade makes, such as `/run/reboot-required`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub makes: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum System {
    /// GNU programs, bash and systemd.
    Debian,
    /// Neither bash nor systemd.
    Busybox,
    /// No POSIX program at all, like Windows.
    NoShell,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Service {
    Active,
    Inactive,
    /// Fails whenever it is started.
    Failed,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    pub kind: Kind,
    /// A link's content is its target.
    #[serde(with = "text_or_bytes")]
    pub content: Vec<u8>,
    /// How many zero bytes follow the content. They take no memory, so a file can be very large.
    #[serde(skip_serializing_if = "is_zero")]
    pub zeros: usize,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
    pub mtime: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    File,
    Directory,
    Link,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

impl Default for File {
    fn default() -> Self {
        Self::new(Kind::File, "", 0)
    }
}

impl File {
    pub fn new(kind: Kind, content: &str, mtime: i64) -> Self {
        let mode = match kind {
            Kind::File => 0o644,
            Kind::Directory => 0o755,
            Kind::Link => 0o777,
        };
        Self { kind, content: content.into(), zeros: 0, mode, uid: 0, gid: 0, mtime }
    }

    pub fn size(&self) -> usize {
        if self.kind == Kind::Directory { 4096 } else { self.content.len() + self.zeros }
    }
}

impl Disk {
    /// Lays a stock system under what the cluster file gave, once, and supplies missing parent folders.
    pub(super) fn install(&mut self, facts: &Facts) {
        let folder = File::new(Kind::Directory, "", facts.now);
        if !self.files.contains_key("/") {
            let debian = facts.system == System::Debian;
            let release = if debian { "Debian GNU/Linux 12 (bookworm)" } else { "Alpine Linux v3.20" };
            for (path, content) in [
                ("/etc/hostname", format!("{}\n", facts.hostname)),
                ("/etc/hosts", format!("127.0.0.1 localhost\n127.0.1.1 {}\n", facts.hostname)),
                ("/etc/os-release", format!("PRETTY_NAME=\"{release}\"\n")),
            ] {
                self.files.entry(path.into()).or_insert(File::new(Kind::File, &content, facts.now));
            }
            let folders = ["/home", "/opt", "/root", "/srv", "/tmp", "/var/log"];
            for path in folders.into_iter().chain(debian.then_some("/run/systemd/system")) {
                self.files.entry(path.into()).or_insert(folder.clone());
            }
            for unit in ["ssh", "cron"].into_iter().filter(|_| debian) {
                self.services.entry(unit.into()).or_insert(Service::Active);
            }
        }
        for path in self.files.keys().cloned().collect::<Vec<_>>() {
            for (end, _) in path.match_indices('/') {
                self.files.entry(path[..end.max(1)].into()).or_insert(folder.clone());
            }
        }
    }

    /// The key in `files` that an absolute path means. Its last part need not exist.
    pub fn resolve(&self, path: &str, follow: bool) -> Result<String, &'static str> {
        let parts = |path: &str| path.rsplit('/').map(String::from).collect::<Vec<_>>();
        let (mut left, mut at, mut hops) = (parts(path), String::new(), 0);
        while let Some(part) = left.pop() {
            match part.as_str() {
                "" | "." => continue,
                ".." => {
                    at.truncate(at.rfind('/').unwrap_or(0));
                    continue;
                }
                _ => {}
            }
            let next = format!("{at}/{part}");
            match self.files.get(&next) {
                Some(link) if link.kind == Kind::Link && (follow || !left.is_empty()) => {
                    hops += 1;
                    if hops > MAX_LINK_HOPS {
                        return Err("Too many levels of symbolic links");
                    }
                    if link.content.starts_with(b"/") {
                        at.clear();
                    }
                    left.extend(parts(&String::from_utf8_lossy(&link.content)));
                }
                Some(file) if file.kind != Kind::Directory && !left.is_empty() => {
                    return Err("Not a directory");
                }
                None if left.iter().any(|part| !part.is_empty()) => return Err(MISSING),
                _ => at = next,
            }
        }
        Ok(if at.is_empty() { "/".into() } else { at })
    }

    pub fn get(&self, path: &str, follow: bool) -> Result<&File, &'static str> {
        self.files.get(&self.resolve(path, follow)?).ok_or(MISSING)
    }

    pub fn get_mut(&mut self, path: &str) -> Result<&mut File, &'static str> {
        let path = self.resolve(path, true)?;
        self.files.get_mut(&path).ok_or(MISSING)
    }

    pub fn read(&self, path: &str) -> Result<Vec<u8>, &'static str> {
        let file = self.get(path, true)?;
        if file.kind == Kind::Directory {
            return Err("Is a directory");
        }
        if file.size() > MAX_FILE_BYTES {
            return Err("File too large");
        }
        let mut bytes = file.content.clone();
        bytes.resize(file.size(), 0);
        Ok(bytes)
    }

    pub fn create(&mut self, path: &str, file: File) -> Result<(), &'static str> {
        let path = self.resolve(path, false)?;
        if self.files.contains_key(&path) {
            return Err("File exists");
        }
        self.files.insert(path, file);
        Ok(())
    }

    /// Readies a file for `append`, and returns its key.
    pub fn open(&mut self, path: &str, truncate: bool, now: i64) -> Result<String, &'static str> {
        let path = self.resolve(path, true)?;
        let file = self.files.entry(path.clone()).or_default();
        if file.kind == Kind::Directory {
            return Err("Is a directory");
        }
        if truncate {
            file.content.clear();
            file.zeros = 0;
        }
        file.mtime = now;
        Ok(path)
    }

    pub fn append(&mut self, key: &str, bytes: &[u8]) -> Result<(), &'static str> {
        self.check_room(bytes.len())?;
        let file = self.files.get_mut(key).ok_or(MISSING)?;
        const ZEROS: &[u8] = &[0; 4096];
        if file.size() >= MOST_STORED_ZEROS && bytes.chunks(ZEROS.len()).all(|piece| ZEROS.starts_with(piece))
        {
            file.zeros += bytes.len();
            return Ok(());
        }
        if file.size() + bytes.len() > MAX_FILE_BYTES {
            return Err(FULL);
        }
        file.content.resize(file.size(), 0);
        file.zeros = 0;
        file.content.extend(bytes);
        Ok(())
    }

    pub fn check_room(&self, bytes: usize) -> Result<(), &'static str> {
        if self.room().is_some_and(|room| bytes > room) { Err(FULL) } else { Ok(()) }
    }

    /// The bytes that are left of its `capacity`.
    pub fn room(&self) -> Option<usize> {
        let used = || self.files.values().map(|file| file.content.len() + file.zeros).sum::<usize>();
        self.capacity.map(|most| most.saturating_sub(used()))
    }

    /// Everything below a folder, each with its path from there.
    pub fn below(&self, folder: &str) -> Result<Vec<(String, &File)>, &'static str> {
        self.get(folder, true)?;
        let prefix = format!("{}/", self.resolve(folder, true)?.trim_end_matches('/'));
        let inside = self.files.iter().filter_map(|(path, file)| Some((path.strip_prefix(&prefix)?, file)));
        Ok(inside.filter(|(name, _)| !name.is_empty()).map(|(name, file)| (name.into(), file)).collect())
    }

    pub fn entries(&self, folder: &str) -> Result<Vec<(String, &File)>, &'static str> {
        Ok(self.below(folder)?.into_iter().filter(|(name, _)| !name.contains('/')).collect())
    }
}

/// Content is written as text where it is text, and otherwise as an array of bytes.
mod text_or_bytes {
    use serde::{Deserialize, Deserializer, Serializer};

    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Content {
        Text(String),
        Bytes(Vec<u8>),
    }

    pub(super) fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        match std::str::from_utf8(bytes) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) => serializer.collect_seq(bytes),
        }
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        Ok(match Content::deserialize(deserializer)? {
            Content::Text(text) => text.into_bytes(),
            Content::Bytes(bytes) => bytes,
        })
    }
}
