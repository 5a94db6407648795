//! Proxmox's catalogue of container templates, in a short version. The emulator dials no address in it.

use serde_json::Value;

use super::download::save_file;
use crate::api::param::{storage, text};
use crate::api::{Call, Route, row};
use crate::error::{ApiError, ApiResult, ensure};
use crate::state::State;
use crate::state::values::sha1_hex;

pub(crate) const ROUTES: &[Route] = &[
    Route::get("/nodes/{node}/aplinfo", list),
    Route::post("/nodes/{node}/aplinfo", download)
        .needs("/storage/{storage}", "Datastore.AllocateTemplate")
        .params(&[storage("storage").required(), text("template").max_len(255).required()]),
];

const SOURCE: &str = "http://templates.example/images";

/// Each name is `<package>_<version>_<architecture>.tar.<compression>`.
const TEMPLATES: [&str; 7] = [
    "ubuntu-24.04-standard_24.04-2_amd64.tar.zst",
    "debian-13-standard_13.6-1_amd64.tar.zst",
    "alpine-3.22-default_20250617_amd64.tar.xz",
    "debian-13-standard_13.6-1_arm64.tar.zst",
    "rockylinux-9-default_20240912_amd64.tar.xz",
    "debian-12-standard_12.12-1_amd64.tar.zst",
    "fedora-43-default_20260115_amd64.tar.xz",
];

fn list(_: &mut State, _: &Call) -> ApiResult {
    Ok(TEMPLATES.into_iter().filter_map(entry).collect())
}

fn entry(template: &str) -> Option<Value> {
    let (package, rest) = template.split_once('_')?;
    let (version, rest) = rest.split_once('_')?;
    let os = package.rsplit_once('-')?.0;
    Some(row! {
        "template": template, "package": package, "version": version, "architecture": rest.split('.').next(),
        "os": os, "type": "lxc", "section": "system", "headline": format!("A small {os} system"),
        "description": "", "maintainer": "Templates <templates@example.com>", "infopage": SOURCE,
        "source": SOURCE, "location": location(template), "sha512sum": checksum(template),
        "md5sum": checksum(template).get(..32),
    })
}

fn location(template: &str) -> String {
    format!("{SOURCE}/system/{template}")
}

/// It has the length of a SHA-512 sum.
fn checksum(template: &str) -> String {
    sha1_hex(template).chars().cycle().take(128).collect()
}

fn download(state: &mut State, call: &Call) -> ApiResult {
    let (node, id, template) = (call.node().to_owned(), call.given("storage"), call.given("template"));
    if !TEMPLATES.contains(&template) {
        return Err(ApiError::parameter("template", "no such template"));
    }
    ensure!(state.active_storage(&node, id)?.holds("vztmpl"), "storage '{id}' does not support templates");
    let (volid, url, sum) = (format!("{id}:vztmpl/{template}"), location(template), checksum(template));
    let worker = call.worker("download", template);
    Ok(state.spawn(worker, move |state, log| save_file(state, log, &node, &volid, &url, Some(&sum))).into())
}
