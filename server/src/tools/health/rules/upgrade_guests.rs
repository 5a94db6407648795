//! The profile `upgrade`, from PVE 8 to 9: guests, storages, jobs and roles.

use itertools::Itertools;

use super::{network::USUAL_MTU, prelude::*, upgrade_nodes::on_pve_8, versions::numbers};
use crate::tools::health::fixes;

/// PVE 9 keeps the machine versions from this one on for all of its life.
const OLDEST_MACHINE: [u64; 2] = [6, 0];
const DROPPED_JOB_OPTIONS: [&str; 3] = ["maxfiles", "notification-policy", "notification-target"];

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: "upgrade_glusterfs",
        check: Check::Storage,
        severity: Severity::Critical,
        problem: "Storage is of the type GlusterFS, which PVE 9 has dropped",
        when: "Such a storage is defined",
        next_step: "Move its volumes away, or mount it by hand and use it as a directory.",
        needs: &[Need::Definitions],
        run: glusterfs,
    },
    Rule {
        id: "upgrade_content_type",
        check: Check::Storage,
        severity: Severity::Warning,
        problem: "Volume is on a storage that does not allow its content",
        when: "A guest's disk or ISO image is on a storage that lacks that type of content",
        next_step: "Allow the storage that content, or move the volume with proxmox_move_disk.",
        needs: &[Need::Configs, Need::Definitions],
        run: content_types,
    },
    Rule {
        id: "upgrade_cgroup_v1",
        check: Check::Config,
        severity: Severity::Warning,
        problem: "Container has settings for cgroup v1, which PVE 9 has dropped",
        when: "It has a raw setting that begins with `lxc.cgroup.`",
        next_step: "Change them to `lxc.cgroup2.` in its file in /etc/pve/lxc.",
        needs: &[Need::Configs],
        run: cgroups,
    },
    Rule {
        id: "upgrade_machine_version",
        check: Check::Config,
        severity: Severity::Warning,
        problem: "VM has a machine version that PVE 9 will drop",
        when: "Its config, its saved memory or a snapshot has a version before 6.0",
        next_step: "Choose a newer `machine`, and test the VM. A snapshot with such a version may no longer roll back.",
        needs: &[Need::SnapshotConfigs],
        run: machines,
    },
    Rule {
        id: "upgrade_nic_mtu",
        check: Check::Config,
        severity: Severity::Warning,
        problem: "VM's NIC will take its bridge's MTU on PVE 9",
        when: "It is a VirtIO NIC without `mtu`, on a bridge whose MTU is not 1500",
        next_step: "Give it `mtu=1500` to keep what it has now.",
        needs: &[Need::Configs, Need::Status, Need::Interfaces],
        run: mtus,
    },
    Rule {
        id: "upgrade_job_options",
        check: Check::Backups,
        severity: Severity::Warning,
        problem: "Backup job or storage has an option that PVE 9 has dropped",
        when: "It has `maxfiles`, `notification-policy` or `notification-target`",
        next_step: "Use `prune-backups` in place of `maxfiles`, and the notification system in place of the other two.",
        needs: &[Need::BackupJobs, Need::Definitions],
        run: job_options,
    },
    Rule {
        id: "upgrade_role_monitor",
        check: Check::Access,
        severity: Severity::Warning,
        problem: "Role has the privilege VM.Monitor, which PVE 9 has dropped",
        when: "A custom role has it",
        next_step: "After the upgrade, give it Sys.Audit for the monitor, and the VM.GuestAgent privileges that it needs.",
        needs: &[Need::Roles],
        run: roles,
    },
];

fn definitions(facts: &Facts) -> impl Iterator<Item = &Value> {
    facts.of_storage.definitions.iter().flat_map(|storages| &storages.0)
}

fn glusterfs(facts: &Facts, found: &mut Found) {
    for storage in definitions(facts).filter(|storage| storage["type"] == "glusterfs") {
        found.add(format!("storage {}", storage.text("storage")), "type glusterfs");
    }
}

fn content_types(facts: &Facts, found: &mut Found) {
    let Some(storages) = &facts.of_storage.definitions else { return };
    for (row, config) in facts.configs() {
        for volume in config.demands.volumes.iter().filter(|volume| volume.content != "snippets") {
            let id = volume.volid.storage();
            if &*volume.key != "vmstate"
                && storages.definition(&id).is_some_and(|storage| !storage.lists("content", volume.content))
            {
                found.add(
                    format!("{} of {}", volume.key, row.label()),
                    format!("storage {id} lacks the content {}", volume.content),
                );
            }
        }
    }
}

fn cgroups(facts: &Facts, found: &mut Found) {
    for (row, _) in facts.configs().filter(|(_, config)| config.has_cgroup_v1_keys) {
        found.add(row.label(), "it has lxc.cgroup settings");
    }
}

/// For a type such as `pc-i440fx-5.1+pve0`. One without a version, such as `q35`, stands for the latest.
fn is_outdated(machine: &str) -> bool {
    let version =
        machine.split('+').next().and_then(|name| name.rsplit_once('-')).map(|(_, version)| version);
    version.is_some_and(|version| version.contains('.') && numbers(version)[..] < OLDEST_MACHINE[..])
}

fn machines(facts: &Facts, found: &mut Found) {
    for (row, config) in facts.configs() {
        let own = is_outdated(&config.machine).then(|| config.machine.to_string());
        let snapshots = facts.of_guests.snapshots.get(&row.vmid()).into_iter().flatten();
        let saved = snapshots
            .filter(|snapshot| is_outdated(&snapshot.machine))
            .map(|snapshot| format!("{} in its snapshot {}", snapshot.machine, snapshot.name));
        let evidence = own.into_iter().chain(saved).join(", ");
        if !evidence.is_empty() {
            found.add(row.label(), evidence);
        }
    }
}

fn mtus(facts: &Facts, found: &mut Found) {
    let nodes: Vec<&str> = on_pve_8(facts).map(|(node, _)| node).collect();
    for (row, config) in facts.configs().filter(|(row, _)| nodes.contains(&row.node())) {
        let Some(interfaces) = facts.of_nodes.interfaces.get(row.node()) else { continue };
        for nic in config.demands.nics.iter().filter(|nic| nic.is_virtio_without_mtu) {
            let bridge = interfaces.rows.iter().find(|interface| interface["iface"] == *nic.bridge);
            if let Some(mtu) = bridge.and_then(|bridge| bridge.integer("mtu")).filter(|mtu| *mtu != USUAL_MTU)
            {
                // A NIC cannot have a larger MTU than its bridge.
                let fix = (mtu > USUAL_MTU).then(|| fixes::pin_mtu(row, &nic.key));
                found.add_with_fix(
                    format!("{} of {}", nic.key, row.label()),
                    format!("{} has the MTU {mtu}", nic.bridge),
                    fix,
                );
            }
        }
    }
}

fn job_options(facts: &Facts, found: &mut Found) {
    let jobs = facts
        .of_cluster
        .backup_jobs
        .iter()
        .flatten()
        .map(|job| (format!("job {}", job.row.text("id")), &job.row));
    let storages =
        definitions(facts).map(|storage| (format!("storage {}", storage.text("storage")), storage));
    for (subject, settings) in jobs.chain(storages) {
        let dropped = DROPPED_JOB_OPTIONS.into_iter().filter(|key| settings.get(key).is_some()).join(", ");
        if !dropped.is_empty() {
            found.add(subject, dropped);
        }
    }
}

fn roles(facts: &Facts, found: &mut Found) {
    for role in
        facts.access.roles.iter().filter(|role| !role.flag("special") && role.lists("privs", "VM.Monitor"))
    {
        found.add(format!("role {}", role.text("roleid")), "it has VM.Monitor");
    }
}
