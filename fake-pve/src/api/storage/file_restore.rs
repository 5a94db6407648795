//! Single files out of a backup server's snapshot, as `proxmox-file-restore` shows them.
//!
//! A container's files lie below `root.pxar.didx`, and are listed from the snapshot's catalogue. A VM's are read by a
//! small VM on the node, which mounts each file system of each disk: `drive-scsi0.img.fidx/part/1`, or `.../lvm/VG/LV`.

use std::collections::BTreeSet;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};

use super::STORAGE;
use crate::Effect;
use crate::api::param::{Param, flag, group, text};
use crate::api::{Call, Route, row};
use crate::error::{ApiError, ApiResult, ensure};
use crate::guest_os::{Disk, File, FileKind};
use crate::state::State;
use crate::state::guest::{Kind, disks};
use crate::state::values::Size;
use crate::state::volumes::Volid;

const COMMON: &[Param] = &[STORAGE, text("volume").required(), text("filepath").required()];

pub(crate) const ROUTES: &[Route] = &[
    Route::get("/nodes/{node}/storage/{storage}/file-restore/list", list).params(COMMON),
    Route::get("/nodes/{node}/storage/{storage}/file-restore/download", download)
        .params(&[group(COMMON), flag("tar")]),
];

const CONTAINER_ARCHIVE: &str = "root.pxar.didx";
/// What stands in for the zip archive of anything but a plain file: one without entries.
const EMPTY_ZIP: &[u8] = b"PK\x05\x06\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0";

struct Backup {
    kind: Kind,
    files: Disk,
    /// The archives that hold files, with their sizes.
    archives: Vec<(String, Size)>,
    /// Each file system's path in the snapshot, and where the guest mounts it.
    filesystems: Vec<(String, String)>,
    is_corrupt: bool,
}

fn list(state: &mut State, call: &Call) -> ApiResult {
    let (backup, volid) = open(state, call)?;
    if matches!(call.given("filepath"), "" | "/") {
        return Ok(backup.list_archives());
    }
    let path = decoded(call.given("filepath"))?;
    if path.is_empty() {
        return Ok(backup.list_archives());
    }
    backup.check_archive(&path)?;
    if backup.kind == Kind::Lxc {
        return backup.list_catalogue(&path);
    }
    if state.readable_volume(call.node(), &volid)?.os.is_slow_to_list() {
        return Err(ApiError::new(503, "list not finished in time"));
    }
    backup.list_image(&path)
}

/// The reply begins before the task has read anything, so a failure shows only in the task, and as a short body.
fn download(state: &mut State, call: &Call) -> ApiResult {
    let (backup, _) = open(state, call)?;
    let path = decoded(call.given("filepath"));
    let found = path.clone().and_then(|path| backup.check_archive(&path).and_then(|()| backup.file(&path)));
    let (mut bytes, mut zeros) = match &found {
        Ok((_, file)) if file.kind == FileKind::File => (&file.content[..], file.zeros),
        Ok(_) => (EMPTY_ZIP, 0),
        Err(_) => (&[][..], 0),
    };
    if backup.is_corrupt {
        (bytes, zeros) = (&bytes[..bytes.len() / 2], 0);
    }
    let has_failed = found.is_err() || backup.is_corrupt;
    state.spawn(call.worker("pbs-download", ""), move |_, log| {
        log.line(format!("Starting download of file: {}", path.unwrap_or_default()));
        ensure!(
            !has_failed,
            "file restore task failed: command '/usr/bin/proxmox-file-restore extract' failed: exit code 255"
        );
        Ok(())
    });
    Ok(json!({ "download": { "base64": BASE64_STANDARD.encode(bytes), "zeros": zeros } }))
}

/// The snapshot that the request names, and its volume id.
fn open(state: &mut State, call: &Call) -> ApiResult<(Backup, String)> {
    let (storage, volume) = (call.given("storage"), call.given("volume"));
    // A snapshot's time has colons too, but only after a slash.
    let volid = match volume.split_once(':').filter(|(named, _)| !named.contains('/')) {
        Some((named, _)) if named != storage => {
            return Err(ApiError::parameter(
                "volume",
                format!("storage ID mismatch ({named} != {storage})."),
            ));
        }
        Some(_) => volume.to_owned(),
        None => format!("{storage}:backup/{}", volume.strip_prefix("backup/").unwrap_or(volume)),
    };
    state.check_volume_access(&call.who, &volid, None)?;
    if !state.storage_config(storage)?.is_backup_server() {
        return Err(ApiError::parameter("storage", "Only PBS storages supported for file-restore."));
    }
    let volume = state.readable_volume(call.node(), &volid)?;
    let (kind, vmid, _) =
        Volid(&volid).backup().ok_or_else(|| ApiError::failed("unable to parse backup group"))?;
    let files = state.files_in_backup(kind, vmid, volume);
    let (archives, filesystems) = match kind {
        Kind::Lxc => {
            (vec![(CONTAINER_ARCHIVE.to_owned(), volume.size)], vec![(CONTAINER_ARCHIVE.into(), "/".into())])
        }
        Kind::Qemu => {
            let images: Vec<_> = disks(&volume.config)
                .filter(|(_, disk)| !disk.is_cdrom() && !disk.is_cloud_init())
                .filter(|(_, disk)| !disk.options.contains_key("backup") || disk.options.flag("backup"))
                .map(|(key, disk)| (key, disk.size().unwrap_or_default()))
                .collect();
            let system_disk =
                images.iter().find(|(key, _)| !key.starts_with("efi") && !key.starts_with("tpm"));
            let layout = files.layout(system_disk.map_or("scsi0", |(key, _)| *key));
            let in_image = |(place, mount_point): (String, String)| {
                let (key, rest) = place.split_once('/')?;
                Some((format!("{}/{rest}", image_name(key)), mount_point))
            };
            let archives = images.iter().map(|(key, size)| (image_name(key), *size));
            (archives.collect(), layout.into_iter().filter_map(in_image).collect())
        }
    };
    let backup = Backup { kind, files, archives, filesystems, is_corrupt: volume.is_damaged() };
    state.journal.effects.push(Effect::guest_accessed(vmid));
    Ok((backup, volid))
}

fn image_name(disk_key: &str) -> String {
    format!("drive-{disk_key}.img.fidx")
}

/// Without a slash at either end.
fn decoded(filepath: &str) -> ApiResult<String> {
    let bytes = BASE64_STANDARD
        .decode(filepath)
        .map_err(|cause| ApiError::failed(format!("Failed base64-decoding path '{filepath}' - {cause}")))?;
    Ok(String::from_utf8_lossy(&bytes).trim_matches('/').to_owned())
}

impl Backup {
    fn list_archives(&self) -> Value {
        let entry = |(name, size): &(String, Size)| {
            entry(&format!("/{name}"), self.kind.pick("v", "d"), Some(size.0), None)
        };
        self.archives.iter().map(entry).collect()
    }

    fn check_archive(&self, path: &str) -> ApiResult<()> {
        let name = path.split('/').next().unwrap_or_default();
        ensure!(
            name.ends_with(".pxar.didx") || name.ends_with(".img.fidx"),
            "'{name}' is not supported for file-restore"
        );
        ensure!(self.archives.iter().any(|(archive, _)| archive == name), "given image '{name}' not found");
        Ok(())
    }

    /// The catalogue follows no link.
    fn list_catalogue(&self, path: &str) -> ApiResult {
        let (key, folder) = self.file(path)?;
        ensure!(folder.kind == FileKind::Directory, "parent is not a directory - internal error");
        let entries = self.files.entries(&key).map_err(ApiError::failed)?;
        Ok(entries.into_iter().map(|(name, file)| file_entry(&format!("{path}/{name}"), file)).collect())
    }

    fn list_image(&self, path: &str) -> ApiResult {
        if self.filesystem_of(path).is_none() {
            let below =
                self.filesystems.iter().filter_map(|(place, _)| place.strip_prefix(&format!("{path}/")));
            let names: BTreeSet<_> = below.filter_map(|rest| rest.split('/').next()).collect();
            // Right below a disk come the kinds of file system. What lies below those counts as a folder.
            let kind = if path.contains('/') { "d" } else { "v" };
            return Ok(names
                .iter()
                .map(|name| entry(&format!("/{path}/{name}"), kind, None, None))
                .collect());
        }
        let (key, found) = self.file(path)?;
        if found.kind == FileKind::File {
            return Ok(json!([file_entry(&format!("/{path}"), found)]));
        }
        let names = self.files.entries(&key).map_err(ApiError::failed)?.into_iter();
        // An entry that cannot be examined, such as a link that leads nowhere, is left out.
        let examined = names.filter_map(|(name, _)| {
            let path = format!("{path}/{name}");
            Some(file_entry(&format!("/{path}"), self.file(&path).ok()?.1))
        });
        Ok(examined.collect())
    }

    /// The file system's own path, its mount point, and the rest of `path`.
    fn filesystem_of<'a>(&'a self, path: &'a str) -> Option<(&'a str, &'a str, &'a str)> {
        self.filesystems.iter().find_map(|(place, mount_point)| {
            let rest =
                path.strip_prefix(place.as_str()).filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
            Some((place.as_str(), mount_point.as_str(), rest))
        })
    }

    /// The file at a path of the snapshot, and its path in the guest.
    fn file(&self, path: &str) -> ApiResult<(String, &File)> {
        let missing = || {
            ApiError::failed(self.kind.pick(
                "ENOENT: No such file or directory".to_owned(),
                format!("path {path:?} not found in catalog"),
            ))
        };
        let (place, mount_point, rest) = self.filesystem_of(path).ok_or_else(missing)?;
        ensure!(
            mount_point.starts_with('/'),
            "mounting '{place}' failed: all mounts failed or no supported file system"
        );
        let mut key = mount_point.trim_end_matches('/').to_owned();
        for name in rest.split('/').filter(|name| !name.is_empty()) {
            // What another file system holds is not in this one, where its mount point is an empty folder.
            let is_covered =
                |(_, other): &(String, String)| *other == key && other != mount_point && !key.is_empty();
            if self.filesystems.iter().any(is_covered) {
                return Err(missing());
            }
            key = format!("{key}/{name}");
            let file = self.files.files.get(&key).ok_or_else(missing)?;
            if file.kind == FileKind::Link && self.kind == Kind::Qemu {
                // The VM that reads the disk has a root of its own, so only a relative link leads anywhere.
                if file.content.starts_with(b"/") {
                    return Err(missing());
                }
                key = self.files.resolve(&key, true).map_err(|_| missing())?;
            }
        }
        let key = if key.is_empty() { "/".to_owned() } else { key };
        let file = self.files.files.get(&key).ok_or_else(missing)?;
        Ok((key, file))
    }
}

fn file_entry(path: &str, file: &File) -> Value {
    match file.kind {
        FileKind::File => entry(path, "f", Some(file.size() as u64), Some(file.mtime)),
        FileKind::Directory => entry(path, "d", None, None),
        FileKind::Link => entry(path, "l", None, None),
    }
}

fn entry(path: &str, kind: &str, size: Option<u64>, mtime: Option<i64>) -> Value {
    row! {
        "filepath": BASE64_STANDARD.encode(path), "text": path.rsplit('/').next(), "type": kind,
        "leaf": u8::from(!matches!(kind, "d" | "v")), "size": size, "mtime": mtime,
    }
}
