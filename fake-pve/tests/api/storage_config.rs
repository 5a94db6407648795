use serde_json::json;

use crate::client::{Pve, column};

#[test]
fn a_definition_comes_back_without_its_password() {
    let pve = Pve::homelab();
    let options = "server=smb.example share=pve username=pve password=hunter2 content=backup nodes=pve1";
    pve.ok(&format!("POST /storage storage=smb type=cifs {options}"));
    let mut listed = pve.ok("GET /storage type=cifs");
    listed[0].as_object_mut().unwrap().remove("digest").unwrap();
    let expected = json!({
        "storage": "smb", "type": "cifs", "content": "backup", "shared": 1, "nodes": "pve1",
        "server": "smb.example", "share": "pve", "username": "pve",
    });
    assert_eq!(listed, json!([expected]));
}

#[test]
fn each_type_takes_its_own_options() {
    let pve = Pve::homelab();
    pve.refused("POST /storage storage=thin type=lvmthin vgname=pve", 500, "required option 'thinpool'");
    pve.refused(
        "POST /storage storage=files type=dir path=/srv pool=tank",
        500,
        "unexpected property 'pool'",
    );
    pve.refused("POST /storage storage=local type=dir path=/srv", 500, "already defined");
}

#[test]
fn removal_keeps_the_data_unless_its_key_goes_too() {
    let pve = Pve::with(r#"storage.pbs.options.encryption-key = "1""#);
    pve.ok("DELETE /storage/nas");
    pve.refused("GET /storage/nas", 500, "does not exist");
    assert_eq!(pve.lost(), [""; 0]);

    pve.ok("DELETE /storage/pbs");
    assert_eq!(
        pve.lost(),
        ["backup pbs:backup/ct/200/2026-01-14T03:00:00Z", "backup pbs:backup/vm/100/2026-01-14T03:00:00Z"],
    );
}

#[test]
fn the_list_holds_only_storages_that_the_token_may_use() {
    let pve = Pve::with(r#"login.grants."/storage/nas" = ["PVEDatastoreUser"]"#);
    assert_eq!(column(&pve.ok("GET /storage"), "storage"), json!(["nas"]));
    pve.refused("DELETE /storage/nas", 403, "(/storage, Datastore.Allocate)");
}
