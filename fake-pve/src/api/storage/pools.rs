//! The ZFS pools and LVM thin pools under a node's storages.

use std::collections::BTreeMap;

use crate::api::param::storage;
use crate::api::{Call, Route, row};
use crate::error::{ApiError, ApiResult};
use crate::state::State;
use crate::state::node::ZfsPool;
use crate::state::storage::{Storage, Usage};
use crate::state::values::Size;

pub(crate) const ROUTES: &[Route] = &[
    Route::get("/nodes/{node}/disks/zfs", list_zfs).needs("/", "Sys.Audit"),
    Route::get("/nodes/{node}/disks/zfs/{name}", describe_zfs)
        .needs("/", "Sys.Audit")
        .params(&[storage("name").required()]),
    Route::get("/nodes/{node}/disks/lvmthin", list_thin).needs("/", "Sys.Audit"),
];

fn storages_on<'a>(
    state: &'a State,
    node: &'a str,
    plugin: &'a str,
) -> impl Iterator<Item = (&'a Storage, Usage)> {
    let found =
        state.storage.iter().filter(move |(_, storage)| storage.plugin == plugin && storage.is_on(node));
    found.map(move |(id, storage)| (storage, state.usage(node, id)))
}

/// The pools that the node states, and a sound one under each other ZFS storage.
fn zfs_pools(state: &State, node: &str) -> ApiResult<BTreeMap<String, (ZfsPool, Usage)>> {
    let unused = Usage { total: Size::gib(1024).0, used: 0 };
    let stated = state.node(node)?.zfs_pools.iter();
    let mut pools: BTreeMap<_, _> =
        stated.map(|(name, pool)| (name.clone(), (pool.clone(), unused))).collect();
    for (storage, usage) in storages_on(state, node, "zfspool") {
        let dataset = storage.options.text("pool").unwrap_or("rpool");
        let name = dataset.split('/').next().unwrap_or(dataset);
        pools.entry(name.into()).or_default().1 = usage;
    }
    Ok(pools)
}

fn list_zfs(state: &mut State, call: &Call) -> ApiResult {
    let rows = zfs_pools(state, call.node())?.into_iter().map(|(name, (pool, usage))| {
        row! {
            "name": name, "health": pool.health, "size": usage.total, "alloc": usage.used,
            "free": usage.available(), "frag": 0, "dedup": 1,
        }
    });
    Ok(rows.collect())
}

/// Proxmox parses `zpool status` into a tree, whose top holds the pool itself.
fn describe_zfs(state: &mut State, call: &Call) -> ApiResult {
    let name = call.given("name");
    let (pool, _) = zfs_pools(state, call.node())?.remove(name).ok_or_else(|| {
        ApiError::failed(format!("command '/sbin/zpool status -P {name}' failed: exit code 1"))
    })?;
    let devices = pool.devices.iter().map(|(path, device)| {
        row! {
            "name": path, "state": device.text("state").unwrap_or("ONLINE"), "msg": "", "leaf": 1,
            "read": device.number::<u64>("read").unwrap_or(0), "write": device.number::<u64>("write").unwrap_or(0),
            "cksum": device.number::<u64>("cksum").unwrap_or(0),
        }
    });
    let root = row! {
        "name": name, "state": pool.health, "read": 0, "write": 0, "cksum": 0, "msg": "",
        "leaf": u8::from(pool.devices.is_empty()),
        "children": (!pool.devices.is_empty()).then(|| devices.collect::<Vec<_>>()),
    };
    Ok(row! { "name": name, "state": pool.health, "errors": pool.errors, "leaf": 0, "children": [root] })
}

fn list_thin(state: &mut State, call: &Call) -> ApiResult {
    let node = state.node(call.node())?;
    let rows = storages_on(state, call.node(), "lvmthin").map(|(storage, usage)| {
        let vg = storage.options.text("vgname").unwrap_or("pve");
        let lv = storage.options.text("thinpool").unwrap_or("data");
        let metadata_size = usage.total / 100;
        let share = node.thin_metadata.get(&format!("{vg}/{lv}")).copied().unwrap_or(0.02);
        row! {
            "lv": lv, "vg": vg, "lv_size": usage.total, "used": usage.used, "metadata_size": metadata_size,
            "metadata_used": (metadata_size as f64 * share).ceil() as u64,
        }
    });
    Ok(rows.collect())
}
