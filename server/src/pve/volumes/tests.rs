use serde_json::json;

use super::*;
use crate::{
    ids::Volid,
    pve::{Endpoint, api},
};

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
fn only_ids_in_their_usual_form_can_be_attached() {
    let attach =
        |value: &str| effects_of("PUT", &api!["nodes", "a", "qemu", 109, "config"].with("scsi1", value));
    for usual in [
        "tank:32",
        "tank:base-9000-disk-0/vm-101-disk-0,ssd=1",
        "nas:9000/base-9000-disk-0.qcow2/101/vm-101-disk-0.qcow2",
        "tank:0,import-from=esxi:dc/store/a vm/disk.vmdk",
        "drbd:pm-0a1b2c3d_101",
        "none,media=cdrom",
    ] {
        assert!(attach(usual).is_ok(), "{usual}");
    }
    for odd in [
        "tank:base-109-x/109/vm-107-disk-0",
        "file=tank:subvol-109-disk-0/../subvol-107-disk-0",
        "tank:vm-107-disk-0/cloudinit",
        "tank:base-1-vm-1-cloudinit/vm-109-disk-0",
        "tank:0,import-from=nas:109/x/107/y/vm-107-disk-0.raw",
    ] {
        assert!(attach(odd).is_err(), "{odd}");
    }
}

#[test]
fn requests_that_no_dedicated_tool_sends_have_their_effects_too() {
    let erases = |verb, endpoint: Endpoint| {
        let effects = effects_of(verb, &endpoint).expect("the request is well formed");
        effects.iter().find_map(|effect| match effect {
            Effect::OnDisks(action, disks, _) => Some((*action, disks.clone())),
            _ => None,
        })
    };
    let vm = |below: &str| api!["nodes", "a", "qemu", 102, below];
    let own = |key: &str| Some((Action::Erase, Disks::OwnAt(vec![key.to_owned()])));
    assert_eq!(erases("PUT", vm("unlink").with("idlist", "scsi1").with("force", true)), own("scsi1"));
    assert_eq!(erases("PUT", vm("unlink").with("idlist", "scsi1;unused2")), own("unused2"));
    // A detached disk stays as an unused one, unless it is a cloud-init drive.
    let only_cloud_init = Some((Action::Write, Disks::CloudInitAt(vec!["scsi1".into()])));
    assert_eq!(erases("POST", vm("config").with("delete", "scsi1")), only_cloud_init);
    let reassign = vm("move_disk").with("disk", "scsi1").with("target-vmid", 109);
    assert_eq!(erases("POST", reassign), Some((Action::Move, Disks::At("scsi1".into()))));
    let relocate = api!["cluster", "ha", "resources", "vm:102", "relocate"];
    assert_eq!(erases("POST", relocate), Some((Action::Move, Disks::NotShared)));
}
