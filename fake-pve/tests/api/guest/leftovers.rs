//! What Proxmox adopts, keeps or erases without being asked to.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::*;
use crate::client::{Pve, column};

#[test]
fn the_restore_of_a_vm_adopts_every_disk_with_its_id_and_that_of_a_container_none() {
    let pve = Pve::with(
        "[volumes]\npve1.'local-lvm:vm-300-disk-0' = {}\npve1.'local-lvm:vm-300-state-old' = {}\n\
         shared.'nas:300/vm-300-disk-4.raw' = {}\npve2.'local-lvm:vm-300-disk-7' = {}\n\
         pve1.'local-lvm:vm-301-disk-0' = {}",
    );
    assert_eq!(pve.task(&format!("POST /nodes/pve1/qemu vmid=300 archive={VM_ARCHIVE}")), "OK");
    let config = pve.at("qemu/300/config");
    assert_eq!(config["scsi0"], "local-lvm:vm-300-disk-1,size=32G");
    assert_eq!(
        json!([config["unused0"], config["unused1"], config["unused2"]]),
        json!(["local-lvm:vm-300-disk-0", "nas:300/vm-300-disk-4.raw", null])
    );
    assert_eq!(pve.task("DELETE /nodes/pve1/qemu/300"), "OK");
    assert!(pve.lost().contains(&"volume local-lvm:vm-300-disk-0".to_owned()));

    let restore =
        format!("POST /nodes/pve1/lxc vmid=301 restore=1 storage=local-lvm ostemplate={CONTAINER_ARCHIVE}");
    assert_eq!(pve.task(&restore), "OK");
    assert_eq!(pve.at("lxc/301/config/unused0"), Value::Null);
}

#[test]
fn a_destroy_takes_the_acl_along_and_with_purge_the_jobs() {
    for (purge, jobs) in [(0, json!(["nightly", "own"])), (1, json!(["nightly"]))] {
        let pve = Pve::with(
            "backup_jobs.own = { vmid = 106, schedule = 'daily' }\nacl.'/vms/106'.'ops@pve'.PVEVMUser = true",
        );
        assert_eq!(pve.task(&format!("DELETE {SCRATCH} purge={purge}")), "OK");
        assert_eq!(column(&pve.ok("GET /cluster/backup"), "id"), jobs);
        assert_eq!(pve.state()["acl"]["/vms/106"], Value::Null);
    }
}

#[test]
fn only_revert_drops_a_pending_value_of_a_container() {
    let pve = Pve::homelab();
    for guest in [PIHOLE, WEB] {
        let key = if guest == WEB { "cpu=host" } else { "nameserver=192.0.2.53" };
        pve.ok(&format!("PUT {guest}/config {key}"));
    }
    pve.ok(&format!("PUT {WEB}/config delete=cpu"));
    assert_eq!(pve.at("qemu/100/pending/cpu"), Value::Null);
    pve.ok(&format!("PUT {PIHOLE}/config delete=nameserver"));
    assert_eq!(pve.at("lxc/200/pending/nameserver"), "192.0.2.53");
    pve.ok(&format!("PUT {PIHOLE}/config revert=nameserver"));
    assert_eq!(pve.at("lxc/200/pending/nameserver"), Value::Null);
}

#[test]
fn a_mount_point_that_replaces_one_in_use_gets_its_disk_when_the_container_stops() {
    let pve = Pve::with("lxc.200.config.mp0 = 'local-lvm:vm-200-disk-1,mp=/srv,size=4G'");
    pve.ok(&format!("PUT {PIHOLE}/config mp0=local-lvm:2,mp=/srv"));
    assert_eq!(pve.at("lxc/200/pending/mp0"), "local-lvm:2,mp=/srv");
    assert_eq!(pve.at("volumes/pve1/local-lvm:vm-200-disk-2"), Value::Null);
    assert_eq!(pve.task(&format!("POST {PIHOLE}/status/stop")), "OK");
    assert_eq!(pve.at("lxc/200/config/mp0"), "local-lvm:vm-200-disk-2,mp=/srv,size=2G");
    assert_eq!(pve.at("lxc/200/config/unused0"), "local-lvm:vm-200-disk-1");
}

#[test]
fn displaced_disks_get_their_unused_keys_in_no_fixed_order() {
    let first_displaced = (0..8).map(|number| {
        let pve = Pve::with(&format!(
            "[qemu.106.config]\nscsi1 = 'local-zfs:vm-106-disk-1'\ndescription = '{number}'"
        ));
        pve.ok(&format!("PUT {SCRATCH}/config scsi0=local-zfs:1 scsi1=local-zfs:1"));
        pve.at("qemu/106/config/unused0").to_string()
    });
    assert_eq!(first_displaced.collect::<BTreeSet<_>>().len(), 2);
}

#[test]
fn localhost_is_the_node_that_was_dialled_and_a_list_ends_at_a_nul() {
    let pve = Pve::homelab();
    pve.ok("PUT /nodes/localhost/qemu/102/unlink idlist=unused0\0");
    assert_eq!(pve.lost(), ["volume local-lvm:vm-102-disk-1"]);
    pve.ok(&format!("PUT {TEMPLATE}/unlink idlist=template"));
    assert_eq!(pve.at("qemu/9000/config/template"), Value::Null);
}

#[test]
fn a_guest_that_no_access_hides_still_holds_its_id_and_shows_its_disk() {
    let pve = Pve::with("login.grants = { '/' = ['Administrator'], '/vms/107' = ['NoAccess'] }");
    assert!(!pve.ok("GET /cluster/resources type=vm").to_string().contains("qemu/107"));
    pve.refused("GET /cluster/nextid vmid=107", 400, "already exists");
    let disks = pve.ok("GET /nodes/pve1/storage/local-zfs/content vmid=107");
    assert_eq!(column(&disks, "volid"), json!(["local-zfs:vm-107-disk-0"]));
}

#[test]
fn a_twin_storage_shows_and_erases_the_disks_of_the_other() {
    for (definition, name) in [
        ("type = 'rbd', options = { pool = 'vms', monhost = 'MONITORS' }", "vm-106-disk-1"),
        ("type = 'nfs', options = { server = 'files.example', export = '/vms' }", "106/vm-106-disk-1.raw"),
    ] {
        let storage = |id: &str, monitors: &str| {
            format!(
                "storage.{id} = {{ content = 'images', shared = true, {} }}",
                definition.replace("MONITORS", monitors)
            )
        };
        let pve = Pve::with(&format!(
            "{}\n{}\nqemu.106.config.scsi1 = 'one:{name}'",
            storage("one", "192.0.2.1 192.0.2.2"),
            storage("two", "192.0.2.2 192.0.2.1")
        ));
        let content = "/nodes/pve3/storage/two/content";
        assert_eq!(column(&pve.ok(&format!("GET {content}")), "volid"), json!([format!("two:{name}")]));
        assert_eq!(pve.task(&format!("DELETE {content}/two:{name}")), "OK");
        assert_eq!(pve.lost(), [format!("volume one:{name}")]);
    }
}

#[test]
fn a_dataset_of_nobody_is_lost_to_a_container_that_mounts_the_folder_above_it() {
    let pve = Pve::with(
        "volumes.pve1.'local-zfs:subvol-150-disk-0' = {}\nlxc.202.config.mp0 = '/tank/data,mp=/srv'",
    );
    assert_eq!(pve.task("DELETE /nodes/pve1/storage/local-zfs/content/subvol-150-disk-0"), "OK");
    assert!(pve.take_journal().lost().any(|effect| effect.vmid == Some(202)));
}

#[test]
fn an_iso_image_is_no_cloud_init_drive_whatever_its_name() {
    let pve = Pve::with("volumes.pve1.'local:iso/web-cloudinit.iso' = {}");
    assert_eq!(pve.task("DELETE /nodes/pve1/storage/local/content/local:iso/web-cloudinit.iso"), "OK");
    assert_eq!(pve.lost(), ["volume local:iso/web-cloudinit.iso"]);
}

#[test]
fn a_state_fault_that_is_handled_changes_the_cluster_after_the_request() {
    let pve = Pve::homelab();
    let fault = "{ on = 'PUT /**', do = 'state', handled = true, state = { qemu.102.config.cores = 9 } }";
    pve.inject(fault.parse().unwrap());
    pve.ok(&format!("PUT {DEV_BOX}/config cores=3 sockets=2"));
    assert_eq!(json!([pve.at("qemu/102/config/cores"), pve.at("qemu/102/config/sockets")]), json!([9, 2]));
}
