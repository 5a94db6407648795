use serde_json::json;

use super::*;
use crate::ids::Volid;

fn id(text: &str) -> Volid {
    text.parse().expect("a volume id")
}

fn storages() -> Storages {
    Storages(vec![
        json!({ "storage": "local", "type": "dir", "path": "/var/lib/vz" }),
        json!({ "storage": "nas", "type": "nfs", "server": "nas", "export": "/pve", "path": "/mnt/pve/nas", "shared": 1 }),
        json!({ "storage": "nas2", "type": "nfs", "server": "nas", "export": "/pve/", "shared": 1 }),
        json!({ "storage": "over", "type": "dir", "path": "/mnt/pve/nas/" }),
        json!({ "storage": "moved", "type": "dir", "path": "/srv", "content-dirs": "images=disks" }),
        json!({ "storage": "tank", "type": "zfspool", "pool": "tank/data" }),
        json!({ "storage": "fast", "type": "zfspool", "pool": "fast", "mountpoint": "/mnt/fast" }),
        json!({ "storage": "thin", "type": "lvmthin", "vgname": "pve" }),
        json!({ "storage": "san", "type": "iscsi", "shared": 1 }),
    ])
}

#[test]
fn a_volume_is_known_under_each_of_its_ids() {
    for (a, b, is_same) in [
        ("tank:vm-101-disk-0", "tank:base-9000-disk-0/vm-101-disk-0", true),
        ("tank:vm-101-disk-0", "fast:vm-101-disk-0", false),
        ("nas:101/a.raw", "nas:9000/base-9000-disk-0.qcow2/101/a.raw", true),
        ("nas:101/a.raw", "nas:102/a.raw", false),
        ("nas:101/a.raw", "nas2:101/a.raw", true),
        ("nas:101/a.raw", "over:101/a.raw", true),
        ("nas:iso/a.iso", "local:iso/a.iso", false),
        ("hidden:vm-101-disk-0", "hidden:vm-101-disk-0", true),
    ] {
        assert_eq!(storages().is_same_volume(&id(a), &id(b)), is_same, "{a} {b}");
    }
    assert!(storages().is_one_copy(&id("over:101/a.raw"), false));
    assert!(!storages().is_one_copy(&id("local:101/a.raw"), false));
    assert!(storages().is_one_copy(&id("local:101/a.raw"), true));
}

#[test]
fn a_host_path_leads_into_a_volume_by_its_place_or_its_name() {
    for (path, volid, leads) in [
        ("/tank/data/subvol-150-disk-0/shared", "tank:subvol-150-disk-0", true),
        ("/behind/a/link/subvol-150-disk-0", "tank:subvol-150-disk-0", true),
        ("/mnt/fast/subvol-150-disk-0/shared", "tank:subvol-150-disk-0", false),
        ("/tank/data/subvol-150-disk-01", "tank:subvol-150-disk-0", false),
        ("/tank/data", "tank:subvol-150-disk-0", false),
        ("/dev/zvol/tank/data/vm-150-disk-0-part2", "tank:vm-150-disk-0", true),
        ("/dev/mapper/pve-vm--150--disk--0", "thin:vm-150-disk-0", true),
        ("/dev/disk/by-id/scsi-36001405", "san:0.0.1.scsi-36001405", true),
        ("/srv/disks/150/a.raw", "moved:150/a.raw", true),
    ] {
        assert_eq!(storages().is_path_into(path, &id(volid)), leads, "{path} {volid}");
    }
}

#[test]
fn a_new_storage_may_share_a_folder_only_for_the_same_content() {
    for (path, folders, overlaps) in [
        ("/mnt/pve/nas", "", false),
        ("/mnt/new", "backup=archive,iso=cds", false),
        ("/mnt/images/2024", "", false),
        ("/mnt/pve/nas", "import=images/103", true),
        ("/a/link", "snippets=/images//103/", true),
        ("/mnt/new/../pve/nas", "snippets=dump", true),
        ("/srv", "iso=cds,import=x,import=disks/103", true),
        ("/var/lib/vz/images/103", "", true),
        ("/tank/data/subvol-150-disk-0", "snippets=etc", true),
    ] {
        let new = json!({ "storage": "new", "type": "dir", "path": path, "content-dirs": folders });
        assert_eq!(storages().overlap_with(&new).is_some(), overlaps, "{path} {folders}");
    }
}

#[test]
fn a_config_names_volumes_in_many_keys() {
    let config = json!({
        "scsi0": "file=tank:vm-1-a,size=1G", "ide2": "none,media=cdrom", "mp0": "/srv/a,mp=/in", "dev0": "path=/dev/b",
        "cicustom": "user=local:snippets/u.yml", "args": "-drive file=/dev/c,if=none", "description": "/not/this",
        "lxc": [["lxc.mount.entry", "/srv/d d none bind 0 0"]], "mp1": "tank:subvol-1-a/../subvol-2-a,mp=/up",
    });
    let entries = config.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value));
    let found: Vec<_> = references_in(entries, None).iter().map(ToString::to_string).collect();
    let expected = [
        "tank:vm-1-a as scsi0",
        "/srv/a as mp0",
        "/dev/b as dev0",
        "local:snippets/u.yml as cicustom",
        "/dev/c as args",
        "/srv/d as lxc",
        "tank:subvol-1-a/../subvol-2-a as mp1",
    ];
    assert_eq!(found, expected);
}

#[test]
fn two_storages_may_be_the_same_unless_they_are_known_to_differ() {
    let rbd =
        |pool: &str, monitors: Option<&str>| json!({ "type": "rbd", "pool": pool, "monhost": monitors });
    let nfs = |server: &str, export: &str| json!({ "type": "nfs", "server": server, "export": export });
    let dir = |path: &str| json!({ "type": "dir", "path": path });
    let pbs = |namespace: &str| json!({ "type": "pbs", "datastore": "main", "namespace": namespace });
    // Whether they may be the same in one cluster, and in two.
    for (mut a, mut b, expected) in [
        (rbd("vms", Some("a b")), rbd("vms", Some("b;a")), [true, true]),
        (rbd("vms", Some("ceph1")), rbd("vms", Some("10.0.0.1")), [true, true]),
        (rbd("vms", None), rbd("vms", None), [true, false]),
        (rbd("vms", Some("a")), rbd("fast", Some("a")), [false, false]),
        (nfs("nas", "/srv/pve"), nfs("10.0.0.2", "/pve/"), [true, true]),
        (nfs("nas", "/srv/pve"), json!({ "type": "cifs", "server": "nas", "share": "PVE" }), [true, true]),
        (nfs("nas", "/srv/pve"), dir("/srv/pve"), [true, false]),
        (nfs("nas", "/srv/pve"), nfs("nas", "/srv/old"), [false, false]),
        (dir("/mnt/a/pve"), dir("/mnt/b/pve"), [false, false]),
        (pbs("home"), pbs("home"), [true, true]),
        (pbs("home"), pbs("work"), [false, false]),
        (rbd("vms", None), json!({ "type": "zfspool", "pool": "vms" }), [false, false]),
    ] {
        (a["storage"], b["storage"]) = (json!("one"), json!("two"));
        let (volid, other) = (id("one:vm-100-disk-0"), id("two:vm-100-disk-0"));
        let in_one = Storages(vec![a.clone(), b.clone()]).may_be_same_volume(&volid, &other);
        let in_two =
            Storages(vec![a.clone()]).ids_in_other_cluster(&volid, &Storages(vec![b.clone()])) == [other];
        assert_eq!([in_one, in_two], expected, "{a} {b}");
    }
}

#[test]
fn only_proxmoxs_own_names_make_a_cloud_init_drive() {
    for (value, is_drive) in [
        ("tank:cloudinit", true),
        ("tank:vm-100-cloudinit,media=cdrom", true),
        ("file=nas:100/vm-100-cloudinit.qcow2,media=cdrom", true),
        ("local:iso/web-cloudinit.iso,media=cdrom", false),
        ("local:iso/cloudinit.iso,media=cdrom", false),
        ("cloudinit-pool:vm-100-disk-0", false),
    ] {
        assert_eq!(is_cloud_init_drive(value), is_drive, "{value}");
    }
}
