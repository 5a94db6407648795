use serde_json::json;

use super::*;
use crate::client::{Pve, row};

const VM_ADMIN: &str = "login.grants = { '/vms' = ['PVEVMAdmin'], '/storage' = ['PVEDatastoreUser'] }";

#[test]
fn a_device_needs_the_use_of_its_mapping() {
    let pve = Pve::with(VM_ADMIN);
    for (setting, status, text) in [
        ("hostpci0=mapping=gpu", 403, "/mapping/pci/gpu, Mapping.Use"),
        ("usb0=mapping=stick", 403, "/mapping/usb/stick, Mapping.Use"),
        ("virtiofs0=share", 403, "/mapping/dir/share, Mapping.Use"),
        ("rng0=/dev/hwrng", 403, "/mapping/hwrng, Mapping.Use"),
        ("usb0=usb3=1", 500, "either 'host' or 'mapping' must be set"),
        ("hostpci0=mapping=gpu,romfile=a.rom", 400, "'romfile' option"),
        ("delete=args", 500, "only root can set 'args' config"),
    ] {
        pve.refused(&format!("PUT {DEV_BOX}/config {setting}"), status, text);
    }
    pve.ok(&format!("PUT {DEV_BOX}/config usb0=SPICE rng0=/dev/urandom"));
}

#[test]
fn a_token_may_undo_or_keep_what_only_root_may_set_in_a_container() {
    let pve = Pve::with("lxc.202.config = { features = 'keyctl=1', mp0 = '/srv,mp=/srv' }");
    pve.ok(&format!("PUT {SANDBOX}/config features=keyctl=1,nesting=1 delete=mp0"));
    assert!(pve.at("lxc/202/config/mp0").is_null());
    pve.refused(&format!("PUT {SANDBOX}/config features=nesting=1"), 403, "(except nesting)");
    pve.refused(&format!("PUT {SANDBOX}/config mp1=/dev/sdb,mp=/srv"), 403, "type device");
}

#[test]
fn the_datacenter_orders_tags_and_reserves_some() {
    let options = "options = { registered-tags = 'prod', tag-style = 'case-sensitive=1,ordering=config' }";
    let pve = Pve::with(&format!("{VM_ADMIN}\n{options}"));
    pve.ok(&format!("PUT {DEV_BOX}/config tags=b,A,b"));
    assert_eq!(pve.at("qemu/102/config/tags"), "b;A");
    pve.refused(&format!("PUT {DEV_BOX}/config tags=prod"), 403, "modifying tag 'prod'");
    let offered = pve.ok("GET /cluster/options")["allowed-tags"].as_array().unwrap().clone();
    assert!(offered.contains(&json!("A")) && !offered.contains(&json!("prod")), "{offered:?}");
}

#[test]
fn preconditions_say_how_each_local_disk_is_used() {
    let found = Pve::homelab().ok(&format!("GET {DEV_BOX}/migrate"));
    assert_eq!(found["not_allowed_nodes"]["pve2"], json!({}));
    let [attached, unused] =
        [0, 1].map(|number| row(&found["local_disks"], "volid", format!("local-lvm:vm-102-disk-{number}")));
    assert_eq!(
        (&attached["is_attached"], &attached["referenced_in_snapshot"]),
        (&json!(1), &json!({ "clean": 1 }))
    );
    assert_eq!((&unused["is_unused"], unused.get("drivename")), (&json!(1), None));
}
