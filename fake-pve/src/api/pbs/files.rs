//! What is inside a snapshot: a guest's config, and the files of a container or a host.

use base64::prelude::{BASE64_STANDARD, Engine as _};

use super::snapshots::{Right, SNAPSHOT, open_snapshot};
use super::{Call, Route, segments, tar, zip};
use crate::api::row;
use crate::error::ApiResult;
use crate::guest_os::{Disk, FileKind};
use crate::journal::Effect;
use crate::state::State;
use crate::state::guest::Kind;
use crate::state::pbs::names::Snapshot;
use crate::state::pbs::{Access, Fields, NO_FILE, demand, refusal};
use crate::state::volumes::Volume;

const READ: Right = Right("Datastore.Read", "Datastore.Backup", Access::Read);
const PLAIN_BLOB: [u8; 8] = [66, 171, 56, 7, 190, 131, 112, 161];
const BYTES: &str = "application/octet-stream";

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new(
            "GET /admin/datastore/{store}/download",
            "Read a snapshot's config as it is stored",
            read_blob,
        )
        .params(SNAPSHOT)
        .params("file-name!")
        .ignoring_body(),
        Route::new(
            "GET /admin/datastore/{store}/download-decoded",
            "Read a guest's config from a snapshot",
            read_blob,
        )
        .params(SNAPSHOT)
        .params("file-name!")
        .ignoring_body(),
        Route::new(
            "GET /admin/datastore/{store}/catalog",
            "List a folder in a container's or a host's snapshot",
            catalog,
        )
        .params(SNAPSHOT)
        .params("filepath! archive-name"),
        Route::new(
            "GET /admin/datastore/{store}/pxar-file-download",
            "Read a file from such a snapshot, or a folder as zip or tar",
            download,
        )
        .params(SNAPSHOT)
        .params("filepath! archive-name tar")
        .ignoring_body(),
    ]
}

/// An archive's name with the ending of its kind, which a request may leave out.
fn stored_name(name: &str) -> ApiResult<String> {
    match name.rsplit_once('.').map(|(_, ending)| ending) {
        Some("blob" | "didx" | "fidx") => Ok(name.to_owned()),
        Some("pxar" | "mpxar" | "ppxar" | "pcat1") => Ok(format!("{name}.didx")),
        Some("img") => Ok(format!("{name}.fidx")),
        Some("conf" | "json" | "key" | "log") => Ok(format!("{name}.blob")),
        _ => Err(refusal(format!("failed to parse archive type for '{name}'"))),
    }
}

/// The stored name of an archive of files. `root.pxar` also stands for a split archive's `root.mpxar`.
fn file_archive(state: &State, snapshot: &Snapshot, name: &str) -> ApiResult<String> {
    let name = stored_name(name)?;
    let archives = state.finished_snapshot(snapshot)?.archives_of(&snapshot.group.kind);
    let split = name.replace(".pxar.", ".mpxar.");
    let found = [name, split].into_iter().find(|name| archives.contains_key(name));
    let name = found.ok_or_else(|| refusal("archive not found in manifest"))?;
    demand!(name.ends_with("pxar.didx"), "'{name}' is no archive of files");
    Ok(name)
}

/// The snapshot, if it has this archive and the server can decode it.
fn open_archive<'a>(state: &'a State, snapshot: &Snapshot, name: &str) -> ApiResult<&'a Volume> {
    let volume = state.finished_snapshot(snapshot)?;
    if !volume.archives_of(&snapshot.group.kind).contains_key(name) {
        let path = format!("{}/{name}", state.folder_of(snapshot));
        demand!(name.ends_with(".didx"), "File open failed: {NO_FILE}");
        return Err(refusal(format!(
            "unable to read dynamic index '{path:?}' - Unable to open dynamic index {path:?} - {NO_FILE}"
        )));
    }
    let is_plain =
        state.key_of(snapshot, volume).is_none() || matches!(name, "index.json.blob" | "client.log.blob");
    demand!(is_plain, "cannot decode '{name}' - is encrypted");
    Ok(volume)
}

/// `download` gives a blob as it is stored: after the mark of an uncompressed one, and its checksum.
fn read_blob(state: &mut State, call: &Call) -> ApiResult {
    let snapshot = open_snapshot(state, call, &READ)?;
    let is_raw = call.route.path.ends_with("download");
    let given = call.given("file-name");
    let name = if is_raw { given.to_owned() } else { stored_name(given)? };
    let name = name.as_str();
    let stored = state
        .pbs_snapshot(&snapshot)
        .filter(|volume| volume.archives_of(&snapshot.group.kind).contains_key(name));
    let volume = match stored {
        Some(volume) if is_raw => volume,
        None if is_raw => return Err(refusal(format!("File open failed: {NO_FILE}"))),
        _ => open_archive(state, &snapshot, name)?,
    };
    let text = match name {
        _ if is_raw && state.key_of(&snapshot, volume).is_some() && name.ends_with(".conf.blob") => {
            String::new()
        }
        "index.json.blob" => format!("{:#}", super::snapshots::manifest(state, &snapshot, volume)),
        "client.log.blob" => format!("INFO: Starting Backup of VM {}\n", snapshot.group.id),
        _ if name.ends_with(".conf.blob") => {
            volume.config.iter().map(|(key, value)| format!("{key}: {value}\n")).collect()
        }
        // The emulator keeps no disk's blocks.
        _ => String::new(),
    };
    if !is_raw {
        return Ok(call.send_file(BYTES, text.into()));
    }
    let mut checksum = flate2::Crc::new();
    checksum.update(text.as_bytes());
    Ok(call.send_file(BYTES, [&PLAIN_BLOB[..], &checksum.sum().to_le_bytes(), text.as_bytes()].concat()))
}

/// The files in an archive. To read them is to look into the guest, if the snapshot is one of the cluster's.
fn open_files(state: &mut State, snapshot: &Snapshot, archive: &str) -> ApiResult<Disk> {
    let volume = open_archive(state, snapshot, archive)?;
    let vmid = snapshot.group.id.parse().unwrap_or_default();
    let files = state.files_in_backup(Kind::Lxc, vmid, volume);
    if state.volid_of(snapshot).is_some() {
        state.journal.effects.push(Effect::guest_accessed(vmid));
    }
    Ok(files)
}

/// The archive that `archive-name` or else the path's first part names, and the absolute path inside it.
fn locate(call: &Call) -> ApiResult<(String, String)> {
    let decoded = match call.given("filepath") {
        "/" | "root" => Vec::new(),
        encoded => BASE64_STANDARD
            .decode(encoded)
            .map_err(|cause| refusal(format!("base64 decoding of path failed - {cause}")))?,
    };
    let path = String::from_utf8_lossy(&decoded);
    let mut parts = segments(&path);
    let archive = call.text("archive-name").or_else(|| parts.next()).unwrap_or_default();
    Ok((archive.to_owned(), format!("/{}", parts.collect::<Vec<_>>().join("/"))))
}

fn catalog(state: &mut State, call: &Call) -> ApiResult {
    let snapshot = open_snapshot(state, call, &READ)?;
    let named = call.text("archive-name").map(|name| file_archive(state, &snapshot, name)).transpose()?;
    let volume = open_archive(state, &snapshot, named.as_deref().unwrap_or("catalog.pcat1.didx"))?;
    let (archive, folder) = locate(call)?;
    let archive = named.unwrap_or(archive);
    let archives = volume.archives_of(&snapshot.group.kind);
    if archive.is_empty() {
        let rows = archives.keys().filter(|name| name.ends_with(".pxar.didx")).map(|name| {
            row! { "filepath": BASE64_STANDARD.encode(format!("/{name}")), "text": name, "type": "d", "leaf": false }
        });
        return Ok(rows.collect());
    }
    let missing = || {
        refusal(format!(
            "path {:?} not found in catalog",
            format!("/{archive}{folder}").trim_end_matches('/')
        ))
    };
    archives.get(&archive).ok_or_else(missing)?;
    let disk = open_files(state, &snapshot, &archive)?;
    let found = disk.files.get(&folder).ok_or_else(missing)?;
    demand!(found.kind == FileKind::Directory, "parent is not a directory - internal error");
    let inside = format!("{}/", folder.trim_end_matches('/'));
    let prefix = if call.contains_key("archive-name") { "" } else { archive.as_str() };
    let rows = disk.files.iter().filter_map(|(path, file)| {
        let name = path.strip_prefix(&inside).filter(|name| !name.is_empty() && !name.contains('/'))?;
        let letter = match file.kind {
            FileKind::File => "f",
            FileKind::Directory => "d",
            FileKind::Link => "l",
        };
        let plain = Some(file).filter(|file| file.kind == FileKind::File);
        Some(row! {
            "filepath": BASE64_STANDARD.encode(format!("{prefix}{path}")), "text": name, "type": letter,
            "leaf": file.kind != FileKind::Directory,
            "size": plain.map(|file| file.size()), "mtime": plain.map(|file| file.mtime),
        })
    });
    Ok(rows.collect())
}

fn download(state: &mut State, call: &Call) -> ApiResult {
    let snapshot = open_snapshot(state, call, &READ)?;
    let (archive, path) = locate(call)?;
    let archive = file_archive(state, &snapshot, &archive)?;
    let disk = open_files(state, &snapshot, &archive)?;
    let named = if call.contains_key("archive-name") { path.as_str() } else { path.trim_start_matches('/') };
    let file = disk.files.get(&path).ok_or_else(|| refusal(format!("error opening '{named:?}'")))?;
    let parent = path.rsplit_once('/').map_or("", |(parent, _)| parent);
    let chosen = disk.files.iter().filter(|(other, _)| std::path::Path::new(other).starts_with(&path));
    let is_whole =
        chosen.clone().all(|(_, file)| file.kind != FileKind::File || file.size() == file.content.len());
    demand!(is_whole, "fake-pve streams a large file only through PVE's file-restore");
    let bytes = match file.kind {
        FileKind::File => file.content.clone(),
        FileKind::Link => return Err(refusal("cannot download file of type Symlink")),
        FileKind::Directory => {
            let entries = chosen.filter_map(|(other, file)| {
                let name = other.strip_prefix(parent)?.trim_start_matches('/');
                match file.kind {
                    FileKind::File => Some((name.to_owned(), file.content.as_slice())),
                    FileKind::Directory if !name.is_empty() => Some((format!("{name}/"), &[][..])),
                    _ => None,
                }
            });
            if call.flag("tar") { tar::pack(entries) } else { zip::pack(entries) }
        }
    };
    Ok(call.send_file(BYTES, bytes))
}
