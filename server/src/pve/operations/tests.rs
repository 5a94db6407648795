use super::*;
use crate::pve::{
    api,
    methods::Class,
    volumes::{Action, Disks},
};

fn operation(verb: &str, endpoint: &Endpoint) -> Operation {
    Write::resolve(verb, endpoint).expect("the table has the method").operation
}

#[test]
fn every_row_that_writes_has_an_operation_and_no_other_row() {
    for method in methods::all() {
        let writes = !matches!(method.class, Class::Read | Class::Never);
        assert_eq!(method.operation.is_some(), writes, "the `op` column of {} {}", method.verb, method.path);
    }
}

#[test]
fn only_ids_in_their_usual_form_can_be_attached() {
    let attach = |value: &str| {
        operation("PUT", &api!["nodes", "a", "qemu", 109, "config"].with("scsi1", value)).effects()
    };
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
        let effects = operation(verb, &endpoint).effects().expect("the request is well formed");
        effects.iter().find_map(|effect| match effect {
            Effect::OnDisks(action, disks, _) => Some((*action, disks.clone())),
            _ => None,
        })
    };
    let vm = |below: &str| api!["nodes", "a", "qemu", 102, below];
    let own = |key: &str| Some((Action::Erase, Disks::OwnAt(vec![key.to_owned()])));
    assert_eq!(erases("PUT", vm("unlink").with("idlist", "scsi1").with("force", true)), own("scsi1"));
    assert_eq!(erases("PUT", vm("unlink").with("idlist", "scsi1;unused2")), own("unused2"));
    assert_eq!(erases("PUT", vm("unlink").with("idlist", "unused2\0")), own("unused2"));
    // A detached disk stays as an unused one, unless it is a cloud-init drive.
    let only_cloud_init = Some((Action::Write, Disks::CloudInitAt(vec!["scsi1".into()])));
    assert_eq!(erases("POST", vm("config").with("delete", "scsi1")), only_cloud_init);
    let reassign = vm("move_disk").with("disk", "scsi1").with("target-vmid", 109);
    assert_eq!(erases("POST", reassign), Some((Action::Move, Disks::At("scsi1".into()))));
    let relocate = api!["cluster", "ha", "resources", "vm:102", "relocate"];
    assert_eq!(erases("POST", relocate), Some((Action::Move, Disks::NotShared)));
}

#[test]
fn a_goal_follows_from_the_request_alone() {
    let guest = api!["nodes", "pve1", "lxc", 200];
    let resource = api!["cluster", "ha", "resources", "ct:200"];
    let rollback = guest.clone().join("snapshot").join("clean").join("rollback");
    for (verb, endpoint, expected) in [
        ("POST", guest.clone().join("status").join("reboot"), Some("Running")),
        ("POST", guest.clone().join("status").join("shutdown"), Some("Stopped")),
        ("POST", guest.clone().join("status").join("suspend"), None),
        ("POST", guest.clone().join("migrate").with("target", "pve2"), Some("OnNode")),
        ("POST", rollback.clone().with("start", true), Some("Running")),
        ("POST", rollback.with("start", false), None),
        ("POST", api!["nodes", "pve1", "lxc"].with("vmid", 200).with("start", true), Some("Running")),
        ("POST", api!["cluster", "ha", "resources"].with("sid", "200"), Some("Running")),
        ("PUT", resource.clone().with("state", "disabled"), Some("Disabled")),
        ("PUT", resource.clone().with("delete", "state"), Some("Running")),
        ("PUT", resource.clone().with("state", "ignored"), None),
        ("POST", resource.clone().join("relocate").with("node", "pve2"), Some("OnNode")),
        ("DELETE", resource, None),
        ("DELETE", guest, None),
    ] {
        let asked =
            operation(verb, &endpoint).goal().map(|(vmid, goal)| (vmid.number(), format!("{goal:?}")));
        let asked = asked.as_ref().map(|(vmid, goal)| (*vmid, goal.split('(').next().unwrap_or_default()));
        assert_eq!(asked, expected.map(|goal| (200, goal)), "{endpoint}");
    }
}
