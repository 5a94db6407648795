//! Reading and editing a config: types, digests, pending changes and privileges.

use serde_json::json;

use super::*;
use crate::client::{Pve, row};

#[test]
fn values_come_back_in_proxmoxs_types_and_forms() {
    let pve = Pve::homelab();
    let edit = "memory=1024 cores=3 cpulimit=2 'tags=Web,dev;web' description=notes";
    pve.ok(&format!("PUT {DEV_BOX}/config {edit} cipassword=hunter2"));
    pve.ok(&format!("PUT {SANDBOX}/config {edit}"));
    let read = |guest| {
        let config = pve.ok(&format!("GET {guest}/config"));
        json!(["memory", "cores", "cpulimit", "tags", "description", "cipassword"].map(|key| &config[key]))
    };
    assert_eq!(read(DEV_BOX), json!(["1024", 3, "2", "dev;web", "notes", "**********"]));
    assert_eq!(read(SANDBOX), json!([1024, 3, "2", "dev;web", "notes\n", null]));
}

#[test]
fn a_digest_goes_stale_with_any_change_of_the_file() {
    let pve = Pve::homelab();
    for (guest, stale) in [(DEV_BOX, "checksum mismatch"), (SANDBOX, "detected modified configuration")] {
        let edit = |cores| {
            let config = pve.ok(&format!("GET {guest}/config"));
            format!("PUT {guest}/config cores={cores} digest={}", config["digest"].as_str().unwrap())
        };
        let first = edit(7);
        pve.ok(&first);
        pve.refused(&first, 500, stale);
        let second = edit(8);
        assert_eq!(pve.task(&format!("DELETE {guest}/snapshot/clean")), "OK");
        pve.refused(&second, 500, stale);
    }
}

#[test]
fn a_pending_change_shows_in_the_config_but_is_not_in_force() {
    let pve = Pve::homelab();
    assert_eq!(pve.ok(&format!("PUT {WEB}/config cores=8 name=www delete=agent")), json!(null));
    let read = |query| {
        let config = pve.ok(&format!("GET {WEB}/config {query}"));
        json!([config["cores"], config["name"], config["agent"]])
    };
    assert_eq!(read(""), json!([8, "www", null]));
    assert_eq!(read("current=1"), json!([2, "www", "1"]));
    let pending = pve.ok(&format!("GET {WEB}/pending"));
    assert_eq!(row(&pending, "key", "cores"), json!({ "key": "cores", "value": 2, "pending": 8 }));
    assert_eq!(row(&pending, "key", "agent"), json!({ "key": "agent", "value": "1", "delete": 1 }));

    pve.ok(&format!("PUT {WEB}/config revert=agent"));
    assert_eq!(pve.task(&format!("POST {WEB}/status/reset")), "OK");
    assert_eq!(read("current=1"), json!([2, "www", "1"]));
    assert_eq!(pve.task(&format!("POST {WEB}/status/reboot")), "OK");
    assert_eq!(read("current=1"), json!([8, "www", "1"]));
}

#[test]
fn a_failed_hot_plug_leaves_a_vms_other_keys_applied_and_a_containers_not() {
    let pve = Pve::homelab();
    pve.refused(&format!("PUT {WEB}/config name=www net1=virtio,bridge=vmbr9"), 400, "hotplug problem");
    assert_eq!(pve.at("qemu/100/config/name"), "www");
    pve.refused(
        &format!("PUT {PIHOLE}/config hostname=dns net1=name=eth1,bridge=vmbr9"),
        400,
        "hotplug net1",
    );
    assert_eq!(pve.at("lxc/200/config/hostname"), "pihole");
}

#[test]
fn a_nic_without_a_mac_gets_a_new_one() {
    let pve = Pve::homelab();
    pve.ok(&format!("PUT {DEV_BOX}/config net0=virtio,bridge=vmbr1"));
    let nic = pve.at("qemu/102/config/net0").to_string();
    assert!(nic.contains("virtio=BC:24:11:") && !nic.contains("00:00:66"), "{nic}");
}

#[test]
fn malformed_edits_are_refused() {
    let pve = Pve::homelab();
    for (edit, status, text) in [
        ("", 500, "no options specified"),
        ("delete=nonsense", 400, "unknown option 'nonsense'"),
        ("cores=1 delete=cores", 400, "at the same time"),
        ("onboot=true", 400, "type check ('boolean') failed"),
        ("name=under_score", 400, "invalid format"),
        ("'sshkeys=ssh-ed25519 AAAA'", 400, "invalid urlencoded string"),
        ("args=-S", 500, "only root can set 'args' config"),
        ("scsi1=/dev/sda", 500, "Only root can pass arbitrary filesystem paths."),
    ] {
        pve.refused(&format!("PUT {DEV_BOX}/config {edit}"), status, text);
    }
    pve.ok(&format!("PUT {DEV_BOX}/config delete=balloon"));
    assert_eq!(pve.take_journal().effects, []);
}

#[test]
fn each_key_needs_its_own_privilege() {
    let pve = Pve::with("login.grants.'/vms' = ['VM.Config.Options', 'VM.Config.Network', 'VM.Config.Disk']");
    pve.ok(&format!("PUT {DEV_BOX}/config name=renamed"));
    for (edit, lacking) in [
        ("cores=1", "/vms/102, VM.Config.CPU"),
        ("startup=order=1", "(/, Sys.Modify)"),
        ("net0=virtio,bridge=vmbr1", "/sdn/zones/localnetwork/vmbr1, SDN.Use"),
        ("scsi1=local-lvm:4", "/storage/local-lvm, Datastore.AllocateSpace"),
        ("delete=unused0", "/storage/local-lvm, Datastore.AllocateSpace"),
    ] {
        pve.refused(&format!("PUT {DEV_BOX}/config {edit}"), 403, lacking);
    }
}

#[test]
fn a_disk_grows_and_never_shrinks() {
    let pve = Pve::homelab();
    let resize = |size| pve.task(&format!("PUT {SCRATCH}/resize disk=scsi0 size={size}"));
    assert_eq!(
        [resize("16G"), resize("8G"), resize("+1024")],
        ["OK", "shrinking disks is not supported", "OK"]
    );
    assert_eq!(pve.at("qemu/106/config/scsi0"), "local-zfs:vm-106-disk-0,size=16777217K");
    pve.refused(&format!("PUT {SANDBOX}/resize disk=rootfs size=4G"), 500, "unable to shrink disk size");
    pve.refused(&format!("PUT {SANDBOX}/resize disk=rootfs size=8G"), 500, "already at specified size");
}

#[test]
fn a_vms_edit_that_fails_midway_stands_in_part() {
    let pve = Pve::homelab();
    let edit = "delete=unused0 cores=8 scsi1=local-lvm:vm-102-disk-9";
    pve.refused(&format!("PUT {DEV_BOX}/config {edit}"), 500, "does not exist");
    assert_eq!(pve.lost(), ["volume local-lvm:vm-102-disk-1"]);
    assert_eq!([pve.at("qemu/102/config/cores"), pve.at("qemu/102/pending/cores")], [4, 8]);
}

#[test]
fn a_failed_hot_plug_stays_pending_and_does_not_fail_later_edits() {
    let pve = Pve::homelab();
    pve.refused(&format!("PUT {WEB}/config net1=virtio,bridge=vmbr9"), 400, "hotplug problem");
    pve.ok(&format!("PUT {WEB}/config name=www"));
    assert!(pve.at("qemu/100/pending/net1").is_string());
}

#[test]
fn a_containers_new_rootfs_is_stored_as_text() {
    let pve = Pve::homelab();
    pve.ok(&format!("PUT {BUILD_CACHE}/config rootfs=local-zfs:64"));
    assert_eq!(pve.at("lxc/204/config/rootfs"), "local-zfs:64");
    assert_eq!(pve.at("lxc/204/config/unused0"), json!(null));
    assert_ne!(pve.task(&format!("POST {BUILD_CACHE}/status/start")), "OK");
}

#[test]
fn only_an_update_hashes_the_cloud_init_password_and_never_for_windows() {
    let pve = Pve::homelab();
    let user_data = |vm: &str| pve.ok(&format!("GET {vm}/cloudinit/dump type=user")).to_string();
    let (linux, windows) = ("/nodes/pve1/qemu/300", "/nodes/pve1/qemu/301");
    assert_eq!(pve.task("POST /nodes/pve1/qemu vmid=300 cipassword=hunter2"), "OK");
    assert_eq!(pve.task("POST /nodes/pve1/qemu vmid=301 ostype=win11"), "OK");
    assert!(user_data(linux).contains("password: hunter2"));
    for vm in [linux, windows] {
        pve.ok(&format!("PUT {vm}/config cipassword=hunter2"));
    }
    assert!(user_data(linux).contains("password: $5$") && !user_data(linux).contains("hunter2"));
    assert!(user_data(windows).contains("password: hunter2"));
    assert_eq!(pve.at("qemu/301/config/machine"), "pc-i440fx-10.1");
}

#[test]
fn an_edit_without_quorum_finds_the_file_read_only() {
    let pve = Pve::with("quorate = false");
    for guest in [DEV_BOX, SANDBOX] {
        pve.refused(&format!("PUT {guest}/config cores=1"), 500, "Permission denied");
    }
}

#[test]
fn a_vm_on_an_arm_node_starts_only_without_x86_hardware() {
    let pve = Pve::with("nodes.pve1.arch = 'aarch64'");
    assert_eq!(row(&pve.ok("GET /cluster/resources type=node"), "node", "pve1")["host-arch"], "aarch64");
    for (edit, exit) in [
        ("cpu=x86-64-v2-AES ide2=none,media=cdrom", "CPU model 'x86-64-v2-AES' does not exist"),
        ("cpu=host", "aarch64 cannot use IDE devices"),
        ("delete=ide2", "OK"),
    ] {
        pve.ok(&format!("PUT {DEV_BOX}/config {edit}"));
        assert!(pve.task(&format!("POST {DEV_BOX}/status/start")).starts_with(exit), "{edit}");
    }
}
