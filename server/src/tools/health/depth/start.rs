//! What would keep a guest from its next start.

use crate::{
    pve::{AttachedVolume, bridges_in, volumes_in_use},
    tools::{
        common::{ContentFilter, GuestRow, in_units, prelude::*},
        health::{
            report::{Check, Finding},
            survey::Survey,
        },
    },
};

const MISSING: Finding = Check::Start.critical(
    "Guest cannot start, as its node lacks something that its config names",
    "Bring it back, or take it out of the config with proxmox_update_vm_config or proxmox_update_container_config.",
);
const NO_MEMORY: Finding = Check::Start.warning(
    "VM has more memory than its node has free",
    "Give it less, or move it or another guest with proxmox_migrate_resource. A ZFS cache counts as used.",
);

/// `config` has the pending changes merged in, as a start applies them.
pub(super) async fn check(survey: &Survey<'_>, row: &GuestRow, config: &Value) {
    for volume in volumes_in_use(config) {
        check_volume(survey, row, &volume).await;
    }
    check_bridges(survey, row, config).await;
    let free = survey.nodes.first().and_then(|node| Some(node.number("maxmem")? - node.number("mem")?));
    if let Some(free) = free.filter(|free| *free < row.load.maxmem)
        && row.status == "stopped"
        && row.guest.kind == GuestKind::Qemu
    {
        let evidence =
            format!("it has {}, and {} is free", in_units(row.load.maxmem), in_units(free.max(0.0)));
        survey.found(NO_MEMORY, row.label(), evidence);
    }
}

async fn check_volume(survey: &Survey<'_>, row: &GuestRow, volume: &AttachedVolume) {
    let storage = volume.volid.storage();
    let subject = format!("{} of {}", volume.key, row.label());
    let path = format!("/storage/{storage}");
    let rights = &survey.rights;
    if !rights.holds(&path, "Datastore.Audit") {
        return survey.missed(Check::Start, subject, rights.lack("/storage", "Datastore.Audit"));
    }
    match survey.storages.iter().find(|known| known["storage"] == *storage) {
        None => {
            return survey.found(MISSING, subject, format!("storage {storage} is not enabled on its node"));
        }
        Some(known) if known["status"] != "available" => {
            return survey.found(MISSING, subject, format!("storage {storage} is not available"));
        }
        Some(_) => {}
    }
    // Proxmox makes a cloud-init drive again when it is missing.
    if volume.volid.is_cloud_init() {
        return;
    }
    let owner = volume.volid.owner();
    let is_hidden = |owner: Vmid| !rights.holds(&format!("/vms/{owner}"), "VM.Config.Disk");
    if owner.is_some_and(is_hidden) && !rights.holds(&path, "Datastore.Allocate") {
        return survey.missed(Check::Start, subject, rights.lack("/vms", "VM.Config.Disk"));
    }
    let is_iso = volume.volid.contains(":iso/");
    let filter = ContentFilter { content: is_iso.then_some("iso"), vmid: owner.filter(|_| !is_iso) };
    let read = filter.read::<Value>(survey.pve, &row.guest.node, &storage);
    let Some(listed) = survey.read(Check::Start, &subject, read).await else { return };
    // A linked clone's disk is listed with its base before it, whether or not the config has that.
    let file = |volid: &str| volid.rsplit(['/', ':']).next().map(String::from);
    if !listed.iter().any(|entry| file(entry.text("volid")) == file(&volume.volid)) {
        survey.found(MISSING, subject, format!("volume {} does not exist", volume.volid));
    }
}

async fn check_bridges(survey: &Survey<'_>, row: &GuestRow, config: &Value) {
    let bridges = bridges_in(config);
    if bridges.is_empty() {
        return;
    }
    if !survey.rights.sees_bridges() {
        return survey.missed(Check::Start, "its bridges", survey.rights.lack("/sdn", "SDN.Audit"));
    }
    let list =
        survey.pve.model().read_list(api!["nodes", row.node(), "network"].with("type", "any_bridge"), &[]);
    let Some(present) = survey.read(Check::Start, "its bridges", list).await else { return };
    for (key, bridge) in bridges {
        if !present.iter().any(|interface| interface["iface"] == bridge) {
            survey.found(
                MISSING,
                format!("{key} of {}", row.label()),
                format!("bridge {bridge} does not exist"),
            );
        }
    }
}
