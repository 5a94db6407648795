//! What would keep a guest from its next start. A start applies the pending changes, so they count.

use std::collections::BTreeMap;

use super::prelude::*;
use crate::config::IgnoredFinding;
use crate::tools::{
    common::{GuestRow, NeededVolume, in_units},
    health::{fixes, subjects::storage_label},
};

/// A guest has volumes that are not listed yet, or no longer, while it holds one of these locks.
const LOCKS_OF_CHANGE: [&str; 5] = ["create", "clone", "migrate", "destroyed", "disk"];

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: "guest_cannot_start",
        check: Check::Start,
        severity: Severity::Critical,
        problem: "Guest cannot start, as its node lacks something that its config names",
        when: "A storage, disk, ISO image, hook script, cloud-init snippet or bridge is missing, in its config or in a pending change",
        next_step: "Bring it back, or take it out of the config with proxmox_update_vm_config or proxmox_update_container_config.",
        needs: &[Need::Configs, Need::Volumes, Need::Bridges],
        run: missing_parts,
    },
    Rule {
        id: "guest_lacks_memory",
        check: Check::Start,
        severity: Severity::Warning,
        problem: "VM has more memory than its node has free",
        when: "It is stopped, and would not fit now",
        next_step: "Give it less, or move it or another guest with proxmox_migrate_resource. On PVE 8 a ZFS cache counts as used.",
        needs: &[Need::Guests, Need::Figures, Need::Samples],
        run: short_of_memory,
    },
    Rule {
        id: "pending_changes",
        check: Check::Start,
        severity: Severity::Notice,
        problem: "Guest has changes that wait for its next start",
        when: "Its config has pending changes",
        next_step: "proxmox_reboot_resource applies them; a reboot from inside a VM does not.",
        needs: &[Need::Configs],
        run: pending,
    },
    Rule {
        id: "onboot_guest_stopped",
        check: Check::Onboot,
        severity: Severity::Warning,
        problem: "Guest is set to start with its node, but is stopped",
        when: "It has `onboot`, and HA does not manage it",
        next_step: "proxmox_recent_tasks with its `vmid` shows who stopped it or why it did not start; proxmox_start_resource starts it.",
        needs: &[Need::Configs],
        run: stopped,
    },
];

fn missing_parts(facts: &Facts, found: &mut Found) {
    let storages: BTreeMap<_, _> =
        facts.storages.iter().map(|row| ((row.text("node"), row.text("storage")), row)).collect();
    for (row, config) in facts.configs() {
        if !facts.is_reporting(row.node()) || LOCKS_OF_CHANGE.contains(&&*row.lock) {
            continue;
        }
        for volume in &config.demands.volumes {
            let id = volume.volid.storage();
            match lack_of(facts, row, volume, storages.get(&(row.node(), &*id)).copied()) {
                Ok(None) => {}
                Ok(Some(lack)) => {
                    let fix = (volume.content == "iso").then(|| fixes::eject(row, &volume.key));
                    found.add_with_fix(format!("{} of {}", volume.key, row.label()), lack, fix);
                }
                Err(reason) => found.cannot_tell("the volumes of guests", reason),
            }
        }
        let Some(bridges) = facts.of_nodes.bridges.get(row.node()) else { continue };
        for nic in config.demands.nics.iter().filter(|nic| !bridges.contains(&*nic.bridge)) {
            found.add(
                format!("{} of {}", nic.key, row.label()),
                format!("bridge {} does not exist", nic.bridge),
            );
        }
    }
}

/// What is missing of the volume, if anything is. The error says why the token cannot tell.
fn lack_of(
    facts: &Facts,
    row: &GuestRow,
    volume: &NeededVolume,
    storage: Option<&Value>,
) -> Result<Option<String>, String> {
    let (rights, volid) = (&facts.rights, &volume.volid);
    let id = volid.storage();
    let path = format!("/storage/{id}");
    let Some(storage) = storage else {
        return match rights.holds(&path, "Datastore.Audit") {
            true => Ok(Some(format!("storage {id} is not enabled on its node"))),
            false => Err(rights.lack("/storage", "Datastore.Audit")),
        };
    };
    if storage["status"] != "available" {
        return Ok(Some(format!("storage {id} is not available")));
    }
    if !storage.lists("content", volume.content) {
        // Proxmox does not ask this of snippets and saved memory, but neither does it list them then.
        let is_refused = volume.content != "snippets" && &*volume.key != "vmstate";
        return Ok(is_refused.then(|| format!("storage {id} does not allow the content {}", volume.content)));
    }
    let Some(content) = facts.of_storage.contents.get(&storage_label(storage)) else { return Ok(None) };
    // Proxmox makes a cloud-init drive again when it is missing.
    if volid.is_cloud_init() || content.file_names.contains(volid.file_name()) {
        return Ok(None);
    }
    let owner = format!("/vms/{}", volid.owner().unwrap_or(row.vmid()));
    match volume.content {
        _ if rights.holds(&path, "Datastore.Allocate") => {}
        "snippets" => return Err(rights.lack("/storage", "Datastore.Allocate")),
        "images" | "rootdir" if !rights.holds(&owner, "VM.Config.Disk") => {
            let lack = rights.lack("/vms", "VM.Config.Disk");
            return Err(format!(
                "No read-only token can list disks; PROXMOX_HEALTH_IGNORE='{}' accepts that. {lack}",
                IgnoredFinding::UNLISTED_DISKS
            ));
        }
        _ => {}
    }
    Ok(Some(format!("volume {volid} does not exist")))
}

fn short_of_memory(facts: &Facts, found: &mut Found) {
    for node in &facts.nodes {
        let name = node.text("node");
        let Some((all, used)) = node.number("maxmem").zip(node.number("mem")) else { continue };
        let free = (all - used + facts.zfs_cache(name)).max(0.0);
        let stopped = facts.guests.iter().filter(|row| row.status == "stopped" && row.node() == name);
        for row in stopped.filter(|row| row.guest.kind == GuestKind::Qemu && !row.is_template) {
            if row.load.maxmem > free {
                found.add(
                    row.label(),
                    format!("it has {}, and {} is free", in_units(row.load.maxmem), in_units(free)),
                );
            }
        }
    }
}

fn pending(facts: &Facts, found: &mut Found) {
    for (row, config) in facts.configs().filter(|(_, config)| !config.pending.is_empty()) {
        found.add(row.label(), &*config.pending);
    }
}

fn stopped(facts: &Facts, found: &mut Found) {
    for (row, config) in facts.configs() {
        // HA decides for the guests that it manages, whatever `onboot` says.
        if config.starts_with_node && row.status == "stopped" && !crate::pve::ha::is_managed(&row.hastate) {
            found.add_with_fix(row.label(), "onboot is 1, status stopped", fixes::start(row));
        }
    }
}
