//! `/storage`: the definitions of storages, as opposed to their content.

use serde_json::Value;

use super::param::{Param, group, storage};
use super::section::{DELETE, DIGEST, check_digest, chosen, digest, typed};
use super::storage_types::{ON_CREATE, OPTIONS, Plugin, TYPE, plugin};
use super::{Call, Route, joined, row};
use crate::error::{ApiResult, ensure};
use crate::state::State;
use crate::state::storage::Storage;
use crate::state::values::{Entries, Props, split_list};
use crate::state::volumes::SHARED;

const ID: Param = storage("storage").required();
const ALL_OPTIONS: &[Param] = &[group(ON_CREATE), group(OPTIONS)];

pub(super) const ROUTES: &[Route] = &[
    Route::get("/storage", list).params(&[TYPE]),
    Route::get("/storage/{storage}", read).needs("/storage/{storage}", "Datastore.Allocate").params(&[ID]),
    Route::post("/storage", create).needs("/storage", "Datastore.Allocate").params(&[ID, group(ALL_OPTIONS)]),
    Route::put("/storage/{storage}", update).needs("/storage", "Datastore.Allocate").params(&[
        ID,
        group(OPTIONS),
        DELETE,
        DIGEST,
    ]),
    Route::delete("/storage/{storage}", delete).needs("/storage", "Datastore.Allocate").params(&[ID]),
];

fn list(state: &mut State, call: &Call) -> ApiResult {
    let visible = state.storage.iter().filter(|(id, storage)| {
        state.require(&call.who, &format!("/storage/{id}"), "Datastore.Audit|Datastore.AllocateSpace").is_ok()
            && call.text("type").is_none_or(|only| only == storage.plugin)
    });
    let digest = digest(&config_file(state));
    Ok(visible.map(|(id, storage)| config_row(id, storage, &digest)).collect())
}

fn read(state: &mut State, call: &Call) -> ApiResult {
    let id = call.given("storage");
    Ok(config_row(id, state.storage_config(id)?, &digest(&config_file(state))))
}

fn create(state: &mut State, call: &Call) -> ApiResult {
    state.check_quorum()?;
    let (id, plugin) = (call.given("storage"), plugin(call.given("type"))?);
    let mut options = chosen(call, ALL_OPTIONS);
    plugin.options.check_new(&options)?;
    check_content(call, plugin)?;
    ensure!(!state.storage.contains_key(id), "create storage failed: storage ID '{id}' already defined");
    if plugin.mounted {
        options.entry("path".into()).or_insert_with(|| format!("/mnt/pve/{id}"));
    }
    let storage = configured(Storage::default(), plugin, options);
    state.create_volume_group(&storage).map_err(|error| error.prefixed("create storage failed: "))?;
    state.storage.insert(id.into(), storage);
    Ok(row! { "storage": id, "type": plugin.options.name })
}

fn update(state: &mut State, call: &Call) -> ApiResult {
    state.check_quorum()?;
    let id = call.given("storage");
    let storage = updated(state, call).map_err(|error| error.prefixed("update storage failed: "))?;
    if call.contains_key("encryption-key") || call.list("delete").any(|key| key == "encryption-key") {
        lose_encrypted_backups(state, id);
    }
    let reply = row! { "storage": id, "type": storage.plugin };
    state.storage.insert(id.into(), storage);
    Ok(reply)
}

fn updated(state: &State, call: &Call) -> ApiResult<Storage> {
    check_digest(call, &config_file(state))?;
    let storage = state.storage_config(call.given("storage"))?;
    let (plugin, changes) = (plugin(&storage.plugin)?, chosen(call, OPTIONS));
    plugin.options.check_update(&changes, call.list("delete"))?;
    check_content(call, plugin)?;
    let mut options = section(storage);
    options.retain(|key, _| call.list("delete").all(|deleted| deleted != key));
    options.extend(changes.0);
    let mut updated = configured(storage.clone(), plugin, options);
    // `shared` only declares something. Volumes stay where they are, so only the config shows the change.
    let mut places = state.nodes.keys().map(String::as_str).chain([SHARED]);
    let has_volumes = places.any(|place| state.volumes.on(place, call.given("storage")).next().is_some());
    if updated.shared != storage.shared && has_volumes {
        updated.options.set("shared", u8::from(updated.shared));
        updated.shared = storage.shared;
    }
    Ok(updated)
}

/// A type of content that the storage cannot hold is dropped. That is an error only if none is left.
fn check_content(call: &Call, plugin: &Plugin) -> ApiResult<()> {
    let (none, others): (Vec<_>, Vec<_>) = call.list("content").partition(|content| *content == "none");
    ensure!(none.is_empty() || others.is_empty(), "unable to combine 'none' with other content types");
    let holds = |content: &str| split_list(plugin.content.0).any(|held| held == content);
    let may_be_empty = holds("none") || matches!(plugin.options.name, "dir" | "btrfs");
    ensure!(
        !call.contains_key("content") || may_be_empty || others.into_iter().any(holds),
        "storage does not support content type 'none'"
    );
    Ok(())
}

/// The data stays where it is.
fn delete(state: &mut State, call: &Call) -> ApiResult {
    state.check_quorum()?;
    let id = call.given("storage");
    state.storage_config(id).map_err(|error| error.prefixed("delete storage failed: "))?;
    lose_encrypted_backups(state, id);
    // Proxmox makes up a `local` whenever its config file has none.
    if let Some(old) = state.storage.remove(id).filter(|_| id == "local") {
        let mut defaults = Props::default();
        defaults.set("path", "/var/lib/vz");
        defaults.set("prune-backups", "keep-all=1");
        defaults.set("content", "backup,images,iso,rootdir,snippets,vztmpl");
        state.storage.insert(id.into(), configured(old, plugin("dir")?, defaults));
    }
    state.acl.remove(&format!("/storage/{id}"));
    state.pools.values_mut().for_each(|pool| pool.storage.retain(|member| member != id));
    Ok(Value::Null)
}

/// When a storage's key goes, nothing can read what was encrypted with it.
fn lose_encrypted_backups(state: &mut State, id: &str) {
    if state.storage.get(id).is_some_and(|storage| storage.options.contains_key("encryption-key")) {
        for volid in state.volumes.on(SHARED, id).map(|(volid, _)| volid.clone()).collect::<Vec<_>>() {
            state.volumes.erase(SHARED, &volid);
        }
    }
}

/// The storage with this section of the config file. The inverse of [`section`].
fn configured(storage: Storage, plugin: &Plugin, mut options: Props) -> Storage {
    let (shared, disable) = (plugin.always_shared || options.flag("shared"), options.flag("disable"));
    let nodes = split_list(options.text("nodes").unwrap_or_default()).map(String::from).collect();
    // Proxmox drops, with only a warning, a content type that the storage cannot hold.
    let (possible, usual) = plugin.content;
    let content = split_list(options.text("content").unwrap_or(usual));
    let content = content.filter(|content| split_list(possible).any(|held| held == *content));
    let content = content.collect::<Vec<_>>().join(",");
    // Credentials go to private files, and the config shows of a key only that there is one.
    for key in ["type", "content", "nodes", "shared", "disable", "password", "keyring"] {
        options.remove(key);
    }
    for key in ["encryption-key", "master-pubkey"] {
        options.entry(key.into()).and_modify(|value| *value = "1".into());
    }
    Storage { plugin: plugin.options.name.into(), content, shared, disable, nodes, options, ..storage }
}

/// The storage's section of the config file.
fn section(storage: &Storage) -> Props {
    let mut options = storage.options.clone();
    options.set("type", &storage.plugin);
    options.set("content", &storage.content);
    if !storage.nodes.is_empty() {
        options.set("nodes", storage.nodes.join(","));
    }
    for (key, _) in
        [("shared", storage.shared), ("disable", storage.disable)].into_iter().filter(|(_, set)| *set)
    {
        options.entry(key.into()).or_insert_with(|| "1".into());
    }
    options
}

/// What the digest covers, which leaves out how full each storage is.
fn config_file(state: &State) -> Entries {
    state.storage.iter().map(|(id, storage)| (id.clone(), section(storage))).collect()
}

fn config_row(id: &str, storage: &Storage, digest: &str) -> Value {
    joined(row! { "storage": id, "digest": digest }, typed(&section(storage), ALL_OPTIONS))
}
