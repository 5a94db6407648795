use super::*;
use crate::client::{Pve, VERSIONS};

#[test]
fn a_disk_handed_to_another_vm_is_renamed_and_nothing_is_lost() {
    let pve = Pve::homelab();
    let request = format!("POST {DEV_BOX}/move_disk disk=unused0 target-vmid=100 target-disk=scsi1");
    assert_eq!(pve.task(&request), "OK");
    assert_eq!(pve.at("qemu/100/config/scsi1"), "local-lvm:vm-100-disk-1");
    assert!(pve.at("qemu/102/config/unused0").is_null());
    assert!(pve.at("volumes/pve1/local-lvm:vm-102-disk-1").is_null());
    assert!(pve.at("volumes/pve1/local-lvm:vm-100-disk-1").is_object());
    assert_eq!(pve.lost(), NOTHING);
}

#[test]
fn a_mount_point_moves_between_containers() {
    let pve = Pve::homelab();
    pve.ok(&format!("PUT {SANDBOX}/config mp0=local-zfs:1,mp=/srv"));
    assert_eq!(
        pve.task(&format!("POST {SANDBOX}/move_volume volume=mp0 target-vmid=200 target-volume=unused0")),
        "OK"
    );
    assert_eq!(pve.at("lxc/200/config/unused0"), "local-zfs:subvol-200-disk-0");
    pve.refused(
        &format!("POST {SANDBOX}/move_volume volume=rootfs target-vmid=200"),
        500,
        "to/from 'rootfs'",
    );
}

#[test]
fn a_disk_stays_with_its_vm_when_it_cannot_be_handed_over() {
    let pve = Pve::homelab();
    for (params, status, text) in [
        ("disk=unused0", 400, "either needs to be set"),
        ("disk=unused0 target-vmid=100 storage=nas", 400, "but not both"),
        ("disk=unused0 target-vmid=102", 400, "must be different"),
        ("disk=unused0 target-vmid=106", 500, "on the same node (pve1 != pve3)"),
        ("disk=unused0 target-vmid=9000", 500, "from or to template"),
        ("disk=unused0 target-vmid=100 target-digest=00", 500, "VM 100: detected modified"),
        ("disk=unused0 target-vmid=100 target-disk=scsi0", 500, "already in use"),
        ("disk=unused0 target-vmid=100 target-disk=scsi31", 400, "enumeration"),
        ("disk=unused0 target-vmid=101", 500, "does not support replication"),
        ("disk=scsi0 target-vmid=100 target-disk=scsi1", 500, "used by a snapshot"),
    ] {
        pve.refused(&format!("POST {DEV_BOX}/move_disk {params}"), status, text);
    }
}

#[test]
fn a_template_can_be_made_one_disk_at_a_time() {
    let pve = Pve::homelab();
    pve.ok(&format!("PUT {SCRATCH}/config scsi1=local-zfs:1"));
    assert_eq!(pve.task(&format!("POST {SCRATCH}/template disk=scsi1")), "OK");
    assert_eq!(pve.at("qemu/106/config/scsi0"), "local-zfs:vm-106-disk-0,size=16G");
    assert_eq!(pve.at("qemu/106/config/scsi1"), "local-zfs:base-106-disk-1,size=1G");
    assert_eq!(pve.task(&format!("POST {SCRATCH}/template disk=scsi0")), "OK");
    assert_eq!(pve.at("qemu/106/config/scsi0"), "local-zfs:base-106-disk-0,size=16G");
}

#[test]
fn a_new_cd_drive_joins_the_boot_order_and_windows_pins_the_machine() {
    let pve = Pve::homelab();
    pve.ok(&format!("PUT {DEV_BOX}/config sata1=none ostype=win11"));
    assert_eq!(pve.at("qemu/102/config/boot"), "order=scsi0;sata1");
    assert_eq!(pve.at("qemu/102/config/machine"), "pc-i440fx-10.1");
}

#[test]
fn a_drives_members_must_agree() {
    for version in VERSIONS {
        let pve = Pve::on(version, "");
        for drive in [
            "scsi1=local-zfs:1,mbps=10,mbps_rd=5",
            "scsi1=local-zfs:1,mbps_max=10",
            "scsi1=local-zfs:1,bps=1,mbps=1",
            "virtio1=none,media=cdrom",
        ] {
            pve.refused(&format!("PUT {SCRATCH}/config {drive}"), 400, "unable to parse drive options");
        }
        pve.ok(&format!("PUT {SCRATCH}/config scsi1=local-zfs:1,bps=1048576"));
        assert_eq!(pve.at("qemu/106/config/scsi1"), "local-zfs:vm-106-disk-1,mbps=1.000,size=1G");
        pve.refused("PUT /nodes/pve1/qemu/101/config scsi1=local-lvm:1", 500, "non-replicatable");
        pve.ok("PUT /nodes/pve1/qemu/101/config scsi1=local-lvm:1,replicate=0");
    }
}

#[test]
fn a_feature_needs_every_disk_to_support_it() {
    let pve = Pve::with("qemu.106.config.scsi1 = 'nas:106/vm-106-disk-1.raw'");
    for (guest, question, answer) in [
        (WEB, "feature=snapshot", 1),
        (SCRATCH, "feature=snapshot", 0),
        (WEB, "feature=clone", 0),
        (WEB, "feature=clone snapname=before-upgrade", 1),
        (TEMPLATE, "feature=clone", 1),
        (PIHOLE, "feature=copy", 1),
    ] {
        assert_eq!(
            pve.ok(&format!("GET {guest}/feature {question}"))["hasFeature"],
            answer,
            "{guest} {question}"
        );
    }
    let nodes = |guest: &str| pve.ok(&format!("GET {guest}/feature feature=copy"))["nodes"].to_string();
    assert_eq!([nodes(WEB), nodes("/nodes/pve2/qemu/104")], [r#"["pve1"]"#, r#"["pve1","pve2","pve3"]"#]);
}
