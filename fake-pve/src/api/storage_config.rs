//! `/storage`: the definitions of storages, as opposed to their content.

use serde_json::Value;

use super::param::{Param, choice, flag, formatted, group, int, storage, text};
use super::section::{chosen, digest, typed};
use super::{Call, Route, joined, row};
use crate::error::{ApiError, ApiResult, ensure};
use crate::state::State;
use crate::state::storage::Storage;
use crate::state::values::split_list;
use crate::state::volumes::SHARED;

const TYPE: Param = choice("type", "cephfs cifs dir lvm lvmthin nfs pbs rbd zfspool");
const OPTIONS: &[Param] = &[
    formatted("path", "pve-storage-path"),
    formatted("export", "pve-storage-path"),
    formatted("subdir", "pve-storage-path"),
    formatted("mountpoint", "pve-storage-path"),
    formatted("server", "pve-storage-server"),
    formatted("prune-backups", "prune-backups"),
    choice("smbversion", "default 2.0 2.1 3 3.0 3.11"),
    choice("preallocation", "off metadata falloc full"),
    text("fingerprint").pattern("([A-Fa-f0-9]{2}:){31}[A-Fa-f0-9]{2}"),
    int("port").range(1, 65535),
    int("max-protected-backups").min(-1),
    text("blocksize"),
    text("bwlimit"),
    text("datastore"),
    text("domain"),
    text("encryption-key"),
    text("fs-name"),
    text("is_mountpoint"),
    text("keyring"),
    text("monhost"),
    text("namespace"),
    text("options"),
    text("password").max_len(256),
    text("pool"),
    text("share"),
    text("thinpool"),
    text("username"),
    text("vgname"),
    flag("create-base-path"),
    flag("create-subdirs"),
    flag("krbd"),
    flag("saferemove"),
    flag("shared"),
    flag("sparse"),
];

pub const ROUTES: &[Route] = &[
    Route::get("/storage", list).params(&[TYPE]),
    Route::get("/storage/{storage}", read).needs("/storage/{storage}", "Datastore.Allocate").params(&[ID]),
    Route::post("/storage", create).needs("/storage", "Datastore.Allocate").params(&[
        ID,
        TYPE.required(),
        formatted("content", "pve-storage-content-list"),
        formatted("nodes", "pve-node-list"),
        flag("disable"),
        group(OPTIONS),
    ]),
    Route::delete("/storage/{storage}", delete).needs("/storage", "Datastore.Allocate").params(&[ID]),
];
const ID: Param = storage("storage").required();

/// What a type of storage takes. Lists are separated by spaces.
struct Plugin {
    name: &'static str,
    always_shared: bool,
    required: &'static str,
    optional: &'static str,
    /// The first is the default.
    content: &'static str,
}

const FILES: &str = "images rootdir vztmpl iso backup snippets import";
const DISKS: &str = "images rootdir";
const PLUGINS: &[Plugin] = &[
    Plugin {
        name: "dir",
        always_shared: false,
        required: "path",
        optional: "shared is_mountpoint preallocation create-base-path create-subdirs",
        content: FILES,
    },
    Plugin {
        name: "nfs",
        always_shared: true,
        required: "server export",
        optional: "path options preallocation create-base-path create-subdirs",
        content: FILES,
    },
    Plugin {
        name: "cifs",
        always_shared: true,
        required: "server share",
        optional: "path options username password domain subdir smbversion preallocation create-base-path create-subdirs",
        content: FILES,
    },
    Plugin {
        name: "cephfs",
        always_shared: true,
        required: "",
        optional: "path monhost username keyring subdir fs-name options create-base-path create-subdirs",
        content: "backup vztmpl iso snippets import",
    },
    Plugin {
        name: "pbs",
        always_shared: true,
        required: "server datastore",
        optional: "username password fingerprint namespace port encryption-key",
        content: "backup",
    },
    Plugin {
        name: "lvm",
        always_shared: false,
        required: "vgname",
        optional: "shared saferemove",
        content: DISKS,
    },
    Plugin {
        name: "lvmthin",
        always_shared: false,
        required: "vgname thinpool",
        optional: "",
        content: DISKS,
    },
    Plugin {
        name: "zfspool",
        always_shared: false,
        required: "pool",
        optional: "blocksize sparse mountpoint",
        content: DISKS,
    },
    Plugin {
        name: "rbd",
        always_shared: true,
        required: "",
        optional: "pool monhost username keyring namespace krbd",
        content: DISKS,
    },
];

impl Plugin {
    fn takes(&self, option: &str) -> bool {
        match option {
            "bwlimit" => true,
            "prune-backups" | "max-protected-backups" => self.content.contains("backup"),
            _ => split_list(self.required).chain(split_list(self.optional)).any(|known| known == option),
        }
    }
}

fn list(state: &mut State, call: &Call) -> ApiResult {
    let visible = state.storage.iter().filter(|(id, storage)| {
        state.require(&call.who, &format!("/storage/{id}"), "Datastore.Audit|Datastore.AllocateSpace").is_ok()
            && call.text("type").is_none_or(|only| only == storage.plugin)
    });
    Ok(visible.map(|(id, storage)| config_row(state, id, storage)).collect())
}

fn read(state: &mut State, call: &Call) -> ApiResult {
    let id = call.given("storage");
    Ok(config_row(state, id, state.storage_config(id)?))
}

fn create(state: &mut State, call: &Call) -> ApiResult {
    state.check_quorum()?;
    let id = call.given("storage");
    let storage = defined_by(call)?;
    ensure!(!state.storage.contains_key(id), "create storage failed: storage ID '{id}' already defined");
    let reply = row! { "storage": id, "type": storage.plugin };
    state.storage.insert(id.into(), storage);
    Ok(reply)
}

fn defined_by(call: &Call) -> ApiResult<Storage> {
    let name = call.given("type");
    let plugin = PLUGINS.iter().find(|plugin| plugin.name == name);
    let plugin = plugin.ok_or_else(|| ApiError::failed(format!("unknown section type '{name}'")))?;
    let mut options = chosen(call, OPTIONS);
    for option in options.keys() {
        ensure!(plugin.takes(option), "unexpected property '{option}'");
    }
    for option in split_list(plugin.required) {
        ensure!(options.contains_key(option), "missing value for required option '{option}'");
    }
    // Credentials go to private files, and the config shows of a key only that there is one.
    options.retain(|option, _| !matches!(option.as_str(), "password" | "keyring" | "shared"));
    options.entry("encryption-key".into()).and_modify(|key| *key = "1".into());
    // Proxmox drops, with only a warning, a content type that the storage cannot hold.
    let asked = call.text("content").or_else(|| split_list(plugin.content).next()).unwrap_or_default();
    let content = split_list(asked).filter(|content| split_list(plugin.content).any(|held| held == *content));
    Ok(Storage {
        plugin: name.into(),
        content: content.collect::<Vec<_>>().join(","),
        shared: plugin.always_shared || call.flag("shared"),
        disable: call.flag("disable"),
        nodes: call.list("nodes").map(String::from).collect(),
        options,
        ..Storage::default()
    })
}

/// The data stays where it is. Encrypted backups are lost all the same, because their key goes.
fn delete(state: &mut State, call: &Call) -> ApiResult {
    state.check_quorum()?;
    let id = call.given("storage");
    let storage = state.storage_config(id).map_err(|error| error.prefixed("delete storage failed: "))?;
    if storage.options.contains_key("encryption-key") {
        for volid in state.volumes.on(SHARED, id).map(|(volid, _)| volid.clone()).collect::<Vec<_>>() {
            state.volumes.erase(SHARED, &volid);
        }
    }
    state.storage.remove(id);
    state.acl.remove(&format!("/storage/{id}"));
    state.pools.values_mut().for_each(|pool| pool.storage.retain(|member| member != id));
    Ok(Value::Null)
}

fn config_row(state: &State, id: &str, storage: &Storage) -> Value {
    let row = row! {
        "storage": id, "type": storage.plugin, "content": storage.content, "digest": digest(&state.storage),
        "shared": storage.shared.then_some(1), "disable": storage.disable.then_some(1),
        "nodes": (!storage.nodes.is_empty()).then(|| storage.nodes.join(",")),
    };
    joined(row, typed(&storage.options, OPTIONS))
}
