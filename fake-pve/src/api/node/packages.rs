//! A node's package repositories, and the versions of the packages that make up Proxmox VE.

use std::collections::BTreeMap;

use serde_json::Value;

use super::NODE;
use crate::api::param::{Param, flag, int, text};
use crate::api::section::digest;
use crate::api::{Call, Route, row};
use crate::error::{ApiError, ApiResult, ensure};
use crate::state::State;
use crate::state::node::Node;
use crate::state::values::Version;

const REPOSITORIES: &str = "/nodes/{node}/apt/repositories";
const DIGEST: Param = text("digest").max_len(80);

pub(crate) const ROUTES: &[Route] = &[
    Route::get("/nodes/{node}/apt/versions", versions).needs(NODE, "Sys.Audit"),
    Route::get(REPOSITORIES, list).needs(NODE, "Sys.Audit"),
    Route::put(REPOSITORIES, add).needs(NODE, "Sys.Modify").params(&[text("handle").required(), DIGEST]),
    Route::post(REPOSITORIES, change).needs(NODE, "Sys.Modify").params(&[
        text("path").required(),
        int("index").required(),
        flag("enabled"),
        DIGEST,
    ]),
];

/// Proxmox's repositories, by handle and name. Here each has a file of its own.
const STANDARD: [(&str, &str); 3] =
    [("enterprise", "Enterprise"), ("no-subscription", "No-Subscription"), ("test", "Test")];

/// Whether each repository that the node has is enabled, by handle.
fn configured(node: &Node) -> BTreeMap<String, bool> {
    if node.repositories.is_empty() {
        [("enterprise".to_owned(), true)].into()
    } else {
        node.repositories.clone()
    }
}

fn file_type(version: Version) -> &'static str {
    if version == Version::V8 { "list" } else { "sources" }
}

fn path_of(handle: &str, version: Version) -> String {
    format!("/etc/apt/sources.list.d/pve-{handle}.{}", file_type(version))
}

fn list(state: &mut State, call: &Call) -> ApiResult {
    let (version, configured) = (state.version, configured(state.node(call.node())?));
    let suite = if version == Version::V8 { "bookworm" } else { "trixie" };
    let (mut files, mut infos) = (Vec::new(), Vec::new());
    for (handle, is_enabled) in &configured {
        let path = path_of(handle, version);
        let uri = match handle.as_str() {
            "enterprise" => "https://enterprise.proxmox.com/debian/pve",
            _ => "http://download.proxmox.com/debian/pve",
        };
        let repository = row! {
            "Types": ["deb"], "URIs": [uri], "Suites": [suite], "Components": [format!("pve-{handle}")],
            "FileType": file_type(version), "Enabled": u8::from(*is_enabled),
        };
        let bytes: Vec<_> = digest(&repository).bytes().take(32).collect();
        files.push(row! { "path": path, "file-type": file_type(version), "digest": bytes, "repositories": [repository] });
        infos.push(row! { "path": path, "index": 0, "kind": "origin", "message": "Proxmox" });
    }
    let standard = STANDARD.map(|(handle, name)| {
        row! { "handle": handle, "name": name, "status": configured.get(handle).map(|is_enabled| u8::from(*is_enabled)) }
    });
    Ok(
        row! { "files": files, "infos": infos, "errors": [], "standard-repos": standard, "digest": digest(&configured) },
    )
}

/// A repository that is there already is enabled.
fn add(state: &mut State, call: &Call) -> ApiResult {
    let handle = call.given("handle");
    ensure!(STANDARD.iter().any(|(known, _)| *known == handle), "unknown repository handle '{handle}'");
    store(state, call, handle, true)
}

fn change(state: &mut State, call: &Call) -> ApiResult {
    let (path, configured) = (call.given("path"), configured(state.node(call.node())?));
    let found = configured.iter().find(|(handle, _)| path_of(handle, state.version) == path);
    let (handle, was_enabled) = found.ok_or_else(|| ApiError::failed(format!("invalid path {path}")))?;
    ensure!(call.given("index") == "0", "invalid index - {}", call.given("index"));
    store(state, call, handle, call.flag_or("enabled", *was_enabled))
}

fn store(state: &mut State, call: &Call, handle: &str, is_enabled: bool) -> ApiResult {
    let node = state.node_mut(call.node())?;
    let mut repositories = configured(node);
    ensure!(
        call.text("digest").is_none_or(|sent| sent == digest(&repositories)),
        "detected modified configuration - file changed by other user? Try again."
    );
    repositories.insert(handle.into(), is_enabled);
    node.repositories = repositories;
    Ok(Value::Null)
}

/// `OldVersion` is what is installed, and `Version` what an upgrade would install.
fn versions(state: &mut State, call: &Call) -> ApiResult {
    let (version, node) = (state.version, state.node(call.node())?);
    let kernel = node.running_kernel(version);
    let release = format!("{}.0", version.release());
    let mut packages =
        vec![("proxmox-ve".to_owned(), release.as_str()), ("pve-manager".to_owned(), version.full())];
    for installed in node.next_kernel.as_deref().into_iter().chain([kernel]) {
        packages.push((format!("proxmox-kernel-{installed}-signed"), installed.trim_end_matches("-pve")));
    }
    let others = ["libpve-common-perl", "libpve-storage-perl", "pve-cluster", "pve-container", "qemu-server"];
    packages.extend(others.map(|name| (name.to_owned(), release.as_str())));
    let rows = packages.iter().map(|(name, usual)| {
        let of_update = |key| node.updates.get(name).and_then(|update| update.text(key)).unwrap_or(*usual);
        row! {
            "Package": name, "Title": name, "Description": name, "Arch": "all", "Origin": "Proxmox",
            "Priority": "optional", "Section": "admin", "CurrentState": "Installed",
            "OldVersion": of_update("OldVersion"), "Version": of_update("Version"),
            "RunningKernel": (name == "proxmox-ve").then_some(kernel),
            "ManagerVersion": (name == "pve-manager").then(|| version.full()),
        }
    });
    Ok(rows.collect())
}
