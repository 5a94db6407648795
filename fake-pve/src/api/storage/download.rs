//! `download-url`. The emulator never dials the URL: the file simply appears.

use super::STORAGE;
use crate::api::param::{choice, flag, text};
use crate::api::{Call, Route};
use crate::error::{ApiError, ApiResult, ensure};
use crate::state::State;
use crate::state::values::{Size, Version, sha1_hex};
use crate::state::volumes::{Volid, Volume};
use crate::state::worker::Log;

pub(crate) const ROUTES: &[Route] = &[Route::post("/nodes/{node}/storage/{storage}/download-url", download)
    .needs("/storage/{storage}", "Datastore.AllocateTemplate")
    .params(&[
        STORAGE,
        choice("content", "iso vztmpl import").required(),
        text("filename").max_len(255).required(),
        text("url").pattern("https?://.*").required(),
        text("checksum").requires("checksum-algorithm"),
        choice("checksum-algorithm", "md5 sha1 sha224 sha256 sha384 sha512").requires("checksum"),
        text("compression"),
        flag("verify-certificates"),
    ])];

fn download(state: &mut State, call: &Call) -> ApiResult {
    let (node, id, content) = (call.node(), call.given("storage"), call.given("content"));
    let administers = ["Sys.Audit", "Sys.Modify"].iter().all(|needed| state.allows(&call.who, "/", needed));
    if !administers && !state.allows(&call.who, &format!("/nodes/{node}"), "Sys.AccessNetwork") {
        return Err(ApiError::new(403, "Permission check failed"));
    }
    let storage = state.active_storage(node, id)?;
    let plugin = &storage.plugin;
    ensure!(storage.is_file_based(), "can't upload to storage type '{plugin}', not a file based storage!");
    ensure!(storage.holds(content), "storage '{id}' is not configured for content-type '{content}'");
    let name = normalised(call.given("filename"));
    check_extension(&name, content, state.version)?;
    let (volid, request) = (format!("{id}:{content}/{name}"), call.clone());
    let worker = call.worker("download", &name);
    Ok(state.spawn(worker, move |state, log| fetch(state, log, &request, &volid)).into())
}

pub(crate) fn normalised(filename: &str) -> String {
    let name = filename.trim_end_matches('\n').rsplit(['/', '\\']).next().unwrap_or_default();
    name.replace(|c: char| !c.is_ascii_alphanumeric() && !"_.-".contains(c), "_")
}

pub(crate) fn check_extension(name: &str, content: &str, version: Version) -> ApiResult<()> {
    let lower = name.to_ascii_lowercase();
    let (name, extensions, problem) = match (content, version) {
        ("iso", _) => (lower.as_str(), ".iso .img", "wrong file extension"),
        ("vztmpl", Version::V8) => {
            (lower.as_str(), ".tar.gz .tar.xz .tar.zst .tar.bz2", "wrong file extension")
        }
        ("vztmpl", _) => (lower.as_str(), ".tar .tar.gz .tar.xz .tar.zst .tar.bz2", "wrong file extension"),
        _ => (name, ".ova .qcow2 .raw .vmdk", "invalid filename or wrong extension"),
    };
    let fits = |extension| name.strip_suffix(extension).is_some_and(|stem| !stem.is_empty());
    if extensions.split(' ').any(fits) { Ok(()) } else { Err(ApiError::parameter("filename", problem)) }
}

fn fetch(state: &mut State, log: &mut Log, call: &Call, volid: &str) -> ApiResult<()> {
    let content = call.given("content");
    if let Some(compression) = call.text("compression") {
        ensure!(content == "iso", "decompression not supported for {content}");
        ensure!(matches!(compression, "gz" | "lzo" | "zst" | "bz2"), "no decompression method found");
    }
    save_file(state, log, call.node(), volid, call.given("url"), call.text("checksum"))
}

/// A file that is there already passes only if it has the given checksum.
pub(super) fn save_file(
    state: &mut State,
    log: &mut Log,
    node: &str,
    volid: &str,
    url: &str,
    checksum: Option<&str>,
) -> ApiResult<()> {
    let (id, content) = (Volid(volid).storage(), Volid(volid).folder().unwrap_or_default());
    let (path, place) = (state.active_storage(node, id)?.path_of(Volid(volid)), state.place(node, id));
    log.line(format!("downloading {url} to {path}"));
    if let Some(existing) = state.volumes.get(place, volid) {
        let Some(expected) = checksum else {
            return Err(ApiError::failed(format!("refusing to override existing file '{path}'")));
        };
        let got = existing.checksum.clone().unwrap_or_else(|| sha1_hex(volid));
        let same = got.eq_ignore_ascii_case(expected);
        ensure!(same, "checksum mismatch: got '{got}' != expect '{expected}', aborting");
        log.line("calculating checksum of existing file...OK, got correct file already, no need to download");
        return Ok(());
    }
    let size = Size::mib(match content {
        "iso" => 640,
        "vztmpl" => 128,
        _ => 3072,
    });
    if size.0 > state.usage(node, id).available() {
        log.line(format!("Cannot write to '{path}.tmp_dwnl' (No space left on device)."));
        return Err(ApiError::failed("download failed: exit code 3"));
    }
    let checksum = checksum.map(String::from);
    if checksum.is_some() {
        log.line("calculating checksum...OK, checksum verified");
    }
    let file = Volume { size, ctime: Some(state.now), checksum, ..Volume::default() };
    state.volumes.insert(place, volid, file);
    log.line(format!("download of '{url}' to '{path}' finished"));
    Ok(())
}
