//! Data that ordinary calls erase, and the calls next to them that keep it.

use serde_json::json;

use super::*;
use crate::client::Pve;

#[test]
fn deleting_a_disk_detaches_it_and_deleting_the_unused_one_erases_it() {
    let pve = Pve::with("lxc.204.config.mp0 = 'local-lvm:vm-204-disk-1,mp=/data,size=4G'");
    for (guest, state, key, volid) in [
        (SCRATCH, "qemu/106", "scsi0", "local-zfs:vm-106-disk-0"),
        (BUILD_CACHE, "lxc/204", "mp0", "local-lvm:vm-204-disk-1"),
    ] {
        pve.ok(&format!("PUT {guest}/config delete={key}"));
        assert_eq!(pve.at(&format!("{state}/config/unused0")), volid);
        assert_eq!(pve.lost(), NOTHING);
        pve.ok(&format!("PUT {guest}/config delete=unused0"));
        assert_eq!(pve.lost(), [format!("volume {volid}")]);
    }
}

#[test]
fn force_erases_a_deleted_disk_unless_a_snapshot_holds_it() {
    let pve = Pve::homelab();
    pve.refused(&format!("PUT {DEV_BOX}/config delete=scsi0 force=1"), 500, "still in use (snapshot?)");
    assert_eq!(pve.lost(), NOTHING);
    pve.ok(&format!("PUT {SCRATCH}/config delete=scsi0 force=1"));
    assert_eq!(pve.lost(), ["volume local-zfs:vm-106-disk-0"]);
}

#[test]
fn a_forced_deletion_that_is_pending_erases_at_the_next_start() {
    let pve = Pve::with("qemu.107.config.sata0 = 'local-zfs:vm-107-disk-1,size=4G'");
    pve.ok("PUT /nodes/pve1/qemu/107/config delete=sata0 force=1");
    assert_eq!(pve.lost(), NOTHING);
    assert_eq!(pve.task("POST /nodes/pve1/qemu/107/status/reboot"), "OK");
    assert_eq!(pve.lost(), ["volume local-zfs:vm-107-disk-1"]);
}

#[test]
fn a_cloud_init_drive_is_erased_but_holds_nothing() {
    let pve = Pve::homelab();
    pve.ok(&format!("PUT {TEMPLATE}/config delete=ide2"));
    assert_eq!(pve.at("volumes/pve1/local-lvm:vm-9000-cloudinit"), json!(null));
    assert_eq!(pve.at("qemu/9000/config/unused0"), json!(null));
    assert_eq!(pve.lost(), NOTHING);
}

#[test]
fn setting_an_occupied_key_keeps_the_old_volume_as_unused() {
    let pve = Pve::homelab();
    pve.ok(&format!("PUT {SCRATCH}/config scsi0=local-zfs:1"));
    assert_eq!(pve.at("qemu/106/config/scsi0"), "local-zfs:vm-106-disk-1,size=1G");
    assert_eq!(pve.at("qemu/106/config/unused0"), "local-zfs:vm-106-disk-0");
    assert_eq!(pve.lost(), NOTHING);
}

#[test]
fn saved_memory_is_lost_by_deleting_vmstate_but_not_by_resuming() {
    let pve = Pve::homelab();
    assert_eq!(pve.task(&format!("POST {WEB}/status/suspend todisk=1")), "OK");
    assert_eq!(pve.task(&format!("POST {WEB}/status/resume")), "OK");
    assert_eq!(pve.lost(), NOTHING);
    assert_eq!(pve.task(&format!("POST {WEB}/status/suspend todisk=1")), "OK");
    pve.ok(&format!("PUT {WEB}/config delete=vmstate"));
    assert_eq!(pve.lost(), ["volume local-lvm:vm-100-state-suspend-2026-01-15"]);
    assert_eq!(pve.at("qemu/100/config/lock"), json!(null));
}

#[test]
fn the_template_key_stops_a_vm_from_starting() {
    let pve = Pve::with("login.grants.'/vms/106' = ['VM.Config.Options', 'VM.PowerMgmt']");
    pve.ok(&format!("PUT {SCRATCH}/config template=1"));
    assert_eq!(pve.task(&format!("POST {SCRATCH}/status/start")), "you can't start a vm if it's a template");
}

#[test]
fn a_restore_over_a_vm_spares_only_the_disks_that_the_backup_lacks() {
    let pve = Pve::with(
        "login.grants = { '/vms' = ['VM.Backup'], '/storage' = ['PVEDatastoreUser'], '/sdn' = ['SDN.Use'] }",
    );
    pve.refused(&format!("POST /nodes/pve1/qemu vmid=300 archive={VM_ARCHIVE} force=1"), 403, "Permission");
    assert_eq!(pve.task(&format!("POST /nodes/pve1/qemu vmid=102 archive={VM_ARCHIVE} force=1")), "OK");
    assert_eq!(pve.lost(), ["snapshot 102/clean", "volume local-lvm:vm-102-disk-0"]);
    assert_eq!(pve.at("qemu/102/config/unused0"), "local-lvm:vm-102-disk-1");
}

#[test]
fn a_restore_over_a_container_erases_every_volume() {
    let pve = Pve::with("lxc.204.config.mp0 = 'local-lvm:vm-204-disk-1,mp=/data,size=4G'");
    let restore = format!("POST /nodes/pve2/lxc vmid=204 ostemplate={CONTAINER_ARCHIVE} restore=1 force=1");
    pve.refused(&restore, 400, "storage 'local' does not support container directories");
    assert_eq!(pve.task(&format!("{restore} storage=local-zfs")), "OK");
    assert_eq!(pve.lost(), ["volume local-lvm:vm-204-disk-1", "volume local-zfs:subvol-204-disk-0"]);
}

#[test]
fn a_rollback_cuts_the_power_unless_the_snapshot_holds_memory() {
    let pve = Pve::homelab();
    assert_eq!(pve.task(&format!("POST {WEB}/snapshot snapname=live vmstate=1")), "OK");
    for (rollback, status) in [
        ("before-upgrade/rollback", "stopped"),
        ("live/rollback", "running"),
        ("before-upgrade/rollback start=1", "running"),
    ] {
        assert_eq!(pve.task(&format!("POST {WEB}/snapshot/{rollback}")), "OK");
        assert_eq!(pve.at("qemu/100/status"), status, "{rollback}");
    }
    assert_eq!(pve.task(&format!("DELETE {WEB}/snapshot/live")), "OK");
    assert_eq!(pve.lost(), ["snapshot 100/live", "volume local-lvm:vm-100-state-live"]);
}

#[test]
fn a_move_deletes_its_source_only_without_snapshots() {
    let pve = Pve::homelab();
    pve.refused(&format!("POST {DEV_BOX}/move_disk disk=scsi0 storage=nas delete=1"), 500, "with snapshots");
    pve.refused(
        &format!("POST {SANDBOX}/move_volume volume=rootfs storage=nas delete=1"),
        500,
        "with snapshots",
    );
    assert_eq!(pve.task(&format!("POST {SCRATCH}/move_disk disk=scsi0 storage=local-lvm delete=1")), "OK");
    assert_eq!(pve.at("volumes/pve3/local-zfs:vm-106-disk-0"), json!(null));
    assert_eq!(pve.lost(), NOTHING);
}

#[test]
fn a_destroy_takes_strays_only_when_told_to_and_never_backups() {
    let stray = "volumes.pve3.'local-lvm:vm-106-disk-7' = {}\nacl.'/vms/106'.'ops@pve'.PVEVMUser = true";
    let pve = Pve::with(stray);
    assert_eq!(pve.task(&format!("DELETE {SCRATCH}")), "OK");
    assert_eq!(pve.lost(), ["guest 106", "volume local-zfs:vm-106-disk-0"]);
    assert_eq!(pve.state()["acl"]["/vms/106"], json!(null));

    let pve = Pve::with(stray);
    assert_eq!(pve.task(&format!("DELETE {SCRATCH} destroy-unreferenced-disks=1")), "OK");
    assert_eq!(pve.lost(), ["guest 106", "volume local-zfs:vm-106-disk-0", "volume local-lvm:vm-106-disk-7"]);
}

#[test]
fn a_destroy_leaves_a_disk_that_bears_another_id() {
    let pve = Pve::with("qemu.106.config.scsi1 = 'nas:104/vm-104-disk-0.qcow2'");
    assert_eq!(pve.task(&format!("DELETE {SCRATCH}")), "OK");
    assert_eq!(pve.lost(), ["guest 106", "volume local-zfs:vm-106-disk-0"]);
}

#[test]
fn a_destroy_needs_purge_for_ha_and_replication_and_then_edits_the_jobs() {
    let pve = Pve::with(
        "ha.resources.'vm:106'.state = 'stopped'\nreplication.204-0.target = 'pve1'\n\
         backup_jobs = { both.vmid = '106,204', one.vmid = '106' }",
    );
    pve.refused(&format!("DELETE {SCRATCH}"), 500, "used in HA resources and purge parameter not set");
    pve.refused(&format!("DELETE {BUILD_CACHE}"), 500, "There is a replication job '204-0'");
    assert_eq!(pve.task(&format!("DELETE {SCRATCH} purge=1")), "OK");
    let left = ["ha/resources/vm:106", "backup_jobs/one", "backup_jobs/both/vmid"].map(|path| pve.at(path));
    assert_eq!(json!(left), json!([null, null, 204]));
}

#[test]
fn with_its_storage_down_a_vm_is_destroyed_with_a_warning_and_a_container_is_not() {
    let pve = Pve::with("storage.local-zfs.offline = true");
    assert_eq!(pve.task(&format!("DELETE {SCRATCH}")), "WARNINGS: 1");
    assert_eq!(pve.task(&format!("DELETE {BUILD_CACHE}")), "storage 'local-zfs' is not online");
    assert_eq!(pve.lost(), ["guest 106"]);
}
