//! Asking for a guest's migration, and asking what stands in its way.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use crate::api::ha::blocker_rows;
use crate::api::param::{Param, choice, flag, formatted, group, int, node, number};
use crate::api::{Call, Route, row};
use crate::error::{ApiError, ApiResult, ensure};
use crate::state::State;
use crate::state::guest::{Guest, GuestRef, Kind, disks};
use crate::state::mappings::MappedDevice;
use crate::state::migration::Migration;
use crate::state::values::Version::V9;
use crate::state::values::{key_stem, split_list};
use crate::state::volumes::Volid;
use crate::state::worker::Worker;

const COMMON: &[Param] = &[node("target").required(), flag("online")];
const MIGRATE: Route = Route::post("/nodes/{node}/qemu/{vmid}/migrate", migrate).needs_on_guest("VM.Migrate");
const PRECONDITIONS: Route = Route::get("/nodes/{node}/qemu/{vmid}/migrate", preconditions)
    .needs_on_guest("VM.Migrate")
    .params(&[node("target")]);

pub(crate) const ROUTES: &[Route] = &[
    MIGRATE.params(&[
        group(COMMON),
        int("bwlimit").min(0),
        flag("force"),
        formatted("migration_network", "CIDR"),
        choice("migration_type", "secure insecure"),
        formatted("targetstorage", "storage-pair-list"),
        flag("with-conntrack-state").only(V9),
        flag("with-local-disks"),
    ]),
    MIGRATE.at("/nodes/{node}/lxc/{vmid}/migrate").params(&[
        group(COMMON),
        number("bwlimit").min(0),
        flag("restart"),
        formatted("target-storage", "storage-pair-list"),
        int("timeout"),
    ]),
    PRECONDITIONS,
    PRECONDITIONS.at("/nodes/{node}/lxc/{vmid}/migrate").only(V9),
];

fn migrate(state: &mut State, call: &Call) -> ApiResult {
    check_target(state, call)?;
    call.refuse_root_options(&["force", "migration_type", "migration_network"])?;
    let plan = Migration {
        target: call.given("target").into(),
        online: call.flag("online"),
        restart: call.flag("restart"),
        with_local_disks: call.flag("with-local-disks"),
        storage_map: call.given(call.kind().pick("targetstorage", "target-storage")).into(),
    };
    Ok(begin(state, &call.who, call.guest(), plan)?.into())
}

pub(crate) fn check_target(state: &State, call: &Call) -> ApiResult<()> {
    let target = call.given("target");
    if target == call.node() {
        return Err(ApiError::parameter("target", "target is local node."));
    }
    state.check_quorum()?;
    ensure!(state.nodes.contains_key(target), "no such cluster node '{target}'");
    Ok(())
}

/// Gives the UPID of the migration, or of the request to the HA manager.
pub(crate) fn begin(state: &mut State, who: &str, at: GuestRef, plan: Migration) -> ApiResult<String> {
    let guest = state.guest(&at)?;
    if at.kind == Kind::Qemu {
        guest.check_unlocked(at.kind)?;
    }
    let refusal = at.kind.pick("VM without --online", "container without --online or --restart");
    ensure!(!guest.is_running() || plan.online || plan.restart, "can't migrate running {refusal}");
    if at.kind == Kind::Qemu && guest.is_running() {
        check_replication(state, &at, &plan.target)?;
    }
    check_storage_map(state, who, &at, &plan)?;
    if let Some(storage) = missing_storages(state, guest, &plan).first().filter(|_| at.kind == Kind::Qemu) {
        return Err(ApiError::failed(format!(
            "storage '{storage}' is not available on node '{}'",
            plan.target
        )));
    }
    if state.managed_by_ha(at.kind, at.vmid).is_none() {
        return Ok(state.spawn_migration(who, at, plan));
    }
    Ok(state.spawn(Worker::new(&at.node, who, "hamigrate", at.vmid), move |state, log| {
        log.line(format!("Requesting HA migration for {at} to node {}", plan.target));
        state.request_ha_migration(at, plan.target)
    }))
}

/// Only root may pass the `force` that the refusal suggests.
fn check_replication(state: &State, at: &GuestRef, target: &str) -> ApiResult<()> {
    let targets: Vec<_> = state.replication_of(at.vmid).map(|(_, job)| job.target.as_str()).collect();
    ensure!(
        targets.is_empty() || targets.contains(&target),
        "Cannot live-migrate replicated VM to node '{target}' - not a replication target. Use 'force' to override."
    );
    Ok(())
}

fn check_storage_map(state: &State, who: &str, at: &GuestRef, plan: &Migration) -> ApiResult<()> {
    let targets = split_list(&plan.storage_map).filter_map(|pair| pair.rsplit(':').next());
    for id in targets.filter(|id| *id != "1") {
        state.require(who, &at.acl_path(), "VM.Config.Disk")?;
        let storage = state.storage_config(id)?;
        ensure!(
            storage.is_enabled_on(&plan.target),
            "storage '{id}' is not available on node '{}'",
            plan.target
        );
        state.require(who, &format!("/storage/{id}"), "Datastore.AllocateSpace")?;
        let what = at.kind.pick("vm images", "CT rootdirs");
        ensure!(storage.holds(at.kind.content()), "storage '{id}' does not support {what}");
    }
    Ok(())
}

fn preconditions(state: &mut State, call: &Call) -> ApiResult {
    state.check_quorum()?;
    let (at, guest) = (call.guest(), state.guest(&call.guest())?);
    guest.check_unlocked(at.kind)?;
    let sid = at.kind.service_id(at.vmid);
    let has_rules = state.version == V9 && state.managed_by_ha(at.kind, at.vmid).is_some();
    let dependants = has_rules.then(|| state.ha_placement(&sid).together);
    let mapped = state.mapped_devices(&guest.config);
    let (mut allowed, mut refused) = (Vec::new(), Map::new());
    for node in state.nodes.keys().filter(|node| *node != call.node()) {
        let missing =
            missing_storages(state, guest, &Migration { target: node.clone(), ..Migration::default() });
        let missing = Some(missing).filter(|missing| !missing.is_empty() && at.kind == Kind::Qemu);
        let blockers = blocker_rows(state, &sid, node).filter(|_| has_rules);
        let unmapped: Vec<_> =
            mapped.iter().filter(|device| !device.is_on(node)).map(|device| device.key).collect();
        let faults = row! {
            "unavailable_storages": missing, "blocking-ha-resources": blockers,
            "unavailable-resources": (!unmapped.is_empty()).then_some(unmapped),
        };
        let is_allowed = faults == row! {};
        if is_allowed {
            allowed.push(node);
        }
        // For a VM, there is also an empty entry for each node that is allowed.
        if !is_allowed || at.kind == Kind::Qemu {
            refused.insert(node.clone(), faults);
        }
    }
    let running = u8::from(guest.is_running());
    if at.kind == Kind::Lxc {
        return Ok(row! {
            "running": running, "allowed-nodes": allowed, "not-allowed-nodes": refused,
            "dependent-ha-resources": dependants,
        });
    }
    let is_fixed = |device: &&MappedDevice| {
        device.key.starts_with("usb") || (guest.is_running() && !device.moves_live())
    };
    let local: Vec<_> = guest
        .local_devices()
        .into_iter()
        .chain(mapped.iter().filter(is_fixed).map(|device| device.key))
        .collect();
    let details = mapped.iter().map(|device| {
        (
            device.key.to_owned(),
            row! { "name": device.name, "live-migration": device.moves_live().then_some(1) },
        )
    });
    let details: Map<_, _> = details.collect();
    Ok(row! {
        "running": running, "local_disks": local_disk_rows(state, guest), "local_resources": local,
        "allowed_nodes": allowed, "not_allowed_nodes": refused,
        "mapped-resources": Vec::from_iter(details.keys()), "mapped-resource-info": details,
        "has-dbus-vmstate": (state.version == V9).then_some(1),
        "dependent-ha-resources": dependants,
    })
}

/// Each volume that only this node has, with all the ways in which the guest refers to it.
fn local_disk_rows(state: &State, guest: &Guest) -> Value {
    let local = state.local_disks(guest).into_iter().chain(guest.host_disks(Kind::Qemu));
    let rows = local.filter(|disk| !disk.options.flag("shared")).map(|disk| {
        let key_in = |config| disks(config).find(|(_, own)| own.volume == disk.volume).map(|(key, _)| key);
        let snapshots =
            guest.snapshots.iter().filter_map(|(name, snapshot)| Some((name, key_in(&snapshot.config)?)));
        let (key, pending) = (key_in(&guest.config), key_in(&guest.pending));
        let keys: Vec<_> =
            key.into_iter().chain(pending).chain(snapshots.clone().map(|(_, key)| key)).collect();
        let is = |stem: &str| u8::from(keys.iter().any(|key| key_stem(key) == stem));
        let snapshots: Map<_, _> = snapshots.map(|(name, _)| (name.clone(), 1.into())).collect();
        row! {
            "volid": disk.volume, "size": disk.size(), "shared": 0,
            "drivename": keys.iter().find(|key| !matches!(key_stem(key), "unused" | "vmstate")),
            "cdrom": u8::from(disk.is_cdrom() || disk.is_cloud_init()),
            "is_cloudinit": (state.version == V9).then_some(u8::from(disk.is_cloud_init())),
            "is_unused": is("unused"), "is_vmstate": is("vmstate"), "is_tpmstate": is("tpmstate"),
            "is_attached": u8::from(key.is_some() && is("unused") == 0),
            "replicate": u8::from(!disk.options.contains_key("replicate") || disk.options.flag("replicate")),
            "referenced_in_snapshot": (!snapshots.is_empty()).then_some(snapshots),
            "referenced_in_pending": pending.map(|_| 1),
        }
    });
    rows.collect()
}

/// The storages that the guest would need on the target, and that are not configured there.
fn missing_storages(state: &State, guest: &Guest, plan: &Migration) -> BTreeSet<String> {
    let needed = guest.volumes().into_keys().map(|volid| {
        let own = Volid(&volid).storage();
        if state.is_shared(own) { own } else { plan.storage_for(own) }.to_owned()
    });
    needed
        .filter(|id| !state.storage.get(id).is_some_and(|storage| storage.is_enabled_on(&plan.target)))
        .collect()
}
