//! A volume that several guests use, or that has several names, and whom the journal says that it was lost to.

use serde_json::json;

use super::*;
use crate::client::{Pve, column};

const DISK: &str = "local-lvm:vm-102-disk-1";
const SPARE: &str = "/nodes/pve1/qemu/109";
const A_SPARE_VM: &str = "qemu.109 = { node = 'pve1', config = { name = 'spare' } }";

/// The guests that lost this volume since the journal was last taken.
fn losers(pve: &Pve, volid: &str) -> Vec<u32> {
    let (journal, subject) = (pve.take_journal(), format!("volume {volid}"));
    let of_it = journal.lost().filter(|effect| effect.subject == subject);
    let mut vmids: Vec<_> = of_it.filter_map(|effect| effect.vmid).collect();
    vmids.sort_unstable();
    vmids
}

#[test]
fn whatever_its_owner_does_to_a_disk_takes_it_from_a_borrower_too() {
    for (request, lost_to) in [
        (format!("PUT {DEV_BOX}/config delete=unused0"), vec![102, 107]),
        (format!("DELETE {DEV_BOX}"), vec![102, 107]),
        (format!("POST {DEV_BOX}/move_disk disk=unused0 storage=nas delete=1"), vec![107]),
        (format!("POST {DEV_BOX}/move_disk disk=unused0 storage=nas"), vec![]),
    ] {
        let pve = Pve::with(&format!("qemu.107.config.scsi1 = '{DISK}'"));
        pve.ok(&request);
        pve.settle();
        assert_eq!(losers(&pve, DISK), lost_to, "{request}");
    }
}

#[test]
fn a_migration_takes_a_local_disk_from_those_who_stay_and_only_its_owner_may_take_it() {
    let disk = "local-zfs:vm-106-disk-0";
    let pve = Pve::with(&format!("qemu.109 = {{ node = 'pve3', config = {{ scsi0 = '{disk}' }} }}"));
    assert_eq!(pve.task("POST /nodes/pve3/qemu/109/migrate target=pve1"), "migration aborted");
    assert_eq!(pve.task(&format!("POST {SCRATCH}/migrate target=pve1")), "OK");
    assert_eq!(losers(&pve, disk), [109]);
}

#[test]
fn a_borrower_can_move_a_disk_away_from_its_owner_under_any_of_its_names() {
    for (name, volid, owner) in [
        ("local-lvm:vm-102-disk-0", "local-lvm:vm-102-disk-0", 102),
        ("local-zfs:base-109-x/109/vm-107-disk-0", "local-zfs:vm-107-disk-0", 107),
    ] {
        let pve = Pve::with(A_SPARE_VM);
        pve.ok(&format!("PUT {SPARE}/config scsi1={name}"));
        assert_eq!(pve.task(&format!("POST {SPARE}/move_disk disk=scsi1 storage=nas delete=1")), "OK");
        assert_eq!(losers(&pve, volid), [owner]);
    }
}

#[test]
fn a_template_renames_a_disk_that_it_only_borrowed() {
    let pve = Pve::with(&format!("{A_SPARE_VM}\nqemu.9000.config.scsi1 = '{DISK}'"));
    pve.ok(&format!("PUT {SPARE}/config scsi1={DISK}"));
    assert_eq!(pve.task(&format!("POST {SPARE}/template")), "OK");
    assert_eq!(losers(&pve, DISK), [102, 9000]);
}

#[test]
fn a_bind_mount_inside_a_volume_goes_with_it() {
    let volid = "local-zfs:subvol-150-disk-0";
    let pve = Pve::with(&format!(
        "volumes.pve1.'{volid}' = {{}}\nlxc.202.config.mp0 = '/tank/data/subvol-150-disk-0/shared,mp=/srv'\n\
         lxc.200.config.mp0 = '/tank/data/subvol-150-disk-01,mp=/srv'\n\
         lxc.204.config.mp0 = '/tank/data/subvol-150-disk-0,mp=/on-another-node'"
    ));
    assert_eq!(pve.task(&format!("DELETE /nodes/pve1/storage/local-zfs/content/{volid}")), "OK");
    assert_eq!(losers(&pve, volid), [150, 202]);
}

#[test]
fn a_storage_over_the_folder_of_a_guest_shows_its_disk_as_a_file_of_nobody() {
    let pve = Pve::homelab();
    pve.ok(
        "POST /storage storage=over type=dir path=/mnt/pve/nas content=import content-dirs=import=images/103",
    );
    let (content, file) = ("/nodes/pve2/storage/over/content", "over:import/vm-103-disk-0.qcow2");
    let rows = pve.ok(&format!("GET {content}"));
    assert_eq!(json!([column(&rows, "volid"), column(&rows, "vmid")]), json!([[file], [null]]));
    assert_eq!(pve.task(&format!("DELETE {content}/{file}")), "OK");
    assert_eq!(losers(&pve, "nas:103/vm-103-disk-0.qcow2"), [103]);
}

#[test]
fn an_lvm_storage_with_a_base_wipes_that_lun_unless_it_has_a_volume_group() {
    let lun = "san:0.0.1.scsi-36001405";
    let pve = Pve::with(&format!(
        "storage.san = {{ type = 'iscsi', content = 'images', shared = true }}\nqemu.106.config.scsi1 = '{lun}'\n\
         qemu.107.config.scsi1 = '/dev/disk/by-id/scsi-36001405'"
    ));
    pve.refused(
        &format!("POST /storage storage=vg type=lvm vgname=first base={DISK}"),
        500,
        "unsupported base type",
    );
    pve.ok(&format!("POST /storage storage=vg type=lvm vgname=first base={lun}"));
    assert_eq!(losers(&pve, lun), [106, 107]);
    pve.refused(&format!("POST /storage storage=vg2 type=lvm vgname=second base={lun}"), 500, "already used");
    pve.ok(&format!("POST /storage storage=vg2 type=lvm vgname=first base={lun}"));
    assert_eq!(pve.lost(), NOTHING);
}

#[test]
fn a_third_party_storage_says_itself_whose_a_disk_is() {
    let volid = "drbd:pm-0a1b2c3d_106";
    let pve = Pve::with(&format!(
        "storage.drbd = {{ type = 'drbd', content = 'images', shared = true }}\nqemu.106.config.scsi1 = '{volid}'"
    ));
    assert_eq!(pve.ok("GET /nodes/pve3/storage/drbd/content")[0]["vmid"], 106);
    assert_eq!(pve.task(&format!("DELETE {SCRATCH}")), "OK");
    assert_eq!(losers(&pve, volid), [106]);
}

#[test]
fn a_queued_forced_deletion_is_applied_by_whatever_stops_or_starts_the_vm() {
    let (vm, volid) = ("/nodes/pve1/qemu/107", "local-zfs:vm-107-disk-1");
    let backup = "POST /nodes/pve1/vzdump vmid=107 storage=pbs";
    for (status, request, erases) in [
        ("running", format!("POST {vm}/status/shutdown"), true),
        ("running", format!("POST {vm}/status/stop"), true),
        ("running", format!("{backup} mode=stop"), true),
        ("running", backup.to_owned(), false),
        ("running", format!("POST {vm}/status/suspend todisk=1"), false),
        ("running", format!("PUT {vm}/config delete=sata0"), false),
        ("stopped", format!("POST {vm}/status/start"), true),
        ("stopped", backup.to_owned(), true),
        ("stopped", format!("PUT {vm}/config description=note"), true),
    ] {
        let pve = Pve::with(&format!(
            "[qemu.107]\nstatus = '{status}'\nconfig.sata0 = '{volid}'\npending_delete = ['sata0']\npending_erase = ['sata0']"
        ));
        pve.ok(&request);
        pve.settle();
        assert_eq!(losers(&pve, volid) == [107], erases, "{status}: {request}");
    }
}
