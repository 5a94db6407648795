//! `upload`. Unlike a download, it writes over a file of the same name.

use super::STORAGE;
use super::download::{check_extension, normalised};
use crate::api::param::{choice, text};
use crate::api::{Call, Route};
use crate::error::{ApiError, ApiResult, ensure};
use crate::state::State;
use crate::state::values::Size;
use crate::state::volumes::{Volid, Volume};
use crate::state::worker::Worker;

/// What is known of a file that came with a request.
#[derive(Clone)]
pub(crate) struct Upload {
    pub size: u64,
    /// By the request's `checksum-algorithm`.
    pub checksum: Option<String>,
}

pub(crate) const ROUTES: &[Route] = &[Route::post("/nodes/{node}/storage/{storage}/upload", upload)
    .needs("/storage/{storage}", "Datastore.AllocateTemplate")
    .params(&[
        STORAGE,
        choice("content", "iso vztmpl import").required(),
        text("filename").max_len(255).required(),
        text("checksum").requires("checksum-algorithm"),
        choice("checksum-algorithm", "md5 sha1 sha224 sha256 sha384 sha512").requires("checksum"),
        text("tmpfilename").pattern("/var/tmp/pveupload-[0-9a-f]+"),
    ])];

/// The task runs on the node that was dialled, which copies the file to its place.
fn upload(state: &mut State, call: &Call) -> ApiResult {
    let (node, id, content) = (call.node().to_owned(), call.given("storage"), call.given("content"));
    let storage = state.active_storage(&node, id)?;
    ensure!(storage.is_file_based(), "can't upload to storage type '{}'", storage.plugin);
    let Upload { size, checksum } =
        call.upload.clone().ok_or_else(|| ApiError::failed("missing temporary file name"))?;
    let name = normalised(call.given("filename"));
    check_extension(&name, content, state.version)?;
    ensure!(storage.holds(content), "storage '{id}' does not support '{content}' content");
    let (volid, expected) = (format!("{id}:{content}/{name}"), call.get("checksum").cloned());
    let (path, free) = (storage.path_of(Volid(&volid)), state.usage(&node, id).available());
    let worker = Worker::new(state.entry_node(), &call.who, "imgcopy", "");
    let upid = state.spawn(worker, move |state, log| {
        if let Some((got, expected)) = checksum.as_ref().zip(expected) {
            ensure!(
                got.eq_ignore_ascii_case(&expected),
                "checksum mismatch: got '{got}' != expect '{expected}'"
            );
            log.line("calculating checksum...OK, checksum verified");
        }
        log.line(format!("target file: {path}"));
        log.line(format!("file size is: {size}"));
        ensure!(size <= free, "import failed: cp: error writing '{path}': No space left on device");
        let file = Volume { size: Size(size), ctime: Some(state.now), checksum, ..Volume::default() };
        let place = state.place(&node, &volid);
        state.volumes.insert(place, &volid, file);
        log.line("finished file import successfully");
        Ok(())
    });
    Ok(upid.into())
}
