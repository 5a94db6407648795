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
        "server": "smb.example", "share": "pve", "username": "pve", "path": "/mnt/pve/smb",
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
fn the_storage_local_comes_back_with_its_defaults() {
    let pve = Pve::with("storage.local.disable = true");
    pve.ok("DELETE /storage/local");
    let local = pve.ok("GET /storage/local");
    assert_eq!(local["content"], "backup,images,iso,rootdir,snippets,vztmpl");
    assert_eq!(local.get("disable"), None);
}

#[test]
fn the_list_holds_only_storages_that_the_token_may_use() {
    let pve = Pve::with(r#"login.grants."/storage/nas" = ["PVEDatastoreUser"]"#);
    assert_eq!(column(&pve.ok("GET /storage"), "storage"), json!(["nas"]));
    pve.refused("DELETE /storage/nas", 403, "(/storage, Datastore.Allocate)");
}

#[test]
fn an_update_disables_a_storage_but_cannot_point_it_elsewhere() {
    let pve = Pve::homelab();
    pve.ok("PUT /storage/nas disable=1");
    pve.refused("GET /nodes/pve1/storage/nas/content", 500, "is disabled");
    pve.refused(
        "PUT /storage/nas server=other.example",
        500,
        "can't change value of fixed parameter 'server'",
    );
    pve.ok("PUT /storage/nas delete=disable");
    pve.ok("GET /nodes/pve1/storage/nas/content");
}

#[test]
fn replacing_the_key_loses_what_it_encrypted() {
    let pve = Pve::with(r#"storage.pbs.options.encryption-key = "1""#);
    pve.ok("PUT /storage/pbs delete=encryption-key");
    assert_eq!(pve.lost().len(), 2);
}

#[test]
fn a_prune_removes_what_its_dry_run_marks() {
    let backup = |day| format!("nas:backup/vzdump-qemu-900-2026_01_0{day}-02_00_00.vma.zst");
    let pve = Pve::with(&format!(
        "[volumes.shared]\n'{}'.protected = true\n'{}' = {{}}\n'{}' = {{}}",
        backup(1),
        backup(2),
        backup(3)
    ));
    let request = "/nodes/pve1/storage/nas/prunebackups vmid=900 prune-backups=keep-last=1";
    assert_eq!(column(&pve.ok(&format!("GET {request}")), "mark"), json!(["protected", "remove", "keep"]));
    assert_eq!(pve.task(&format!("DELETE {request}")), "OK");
    assert_eq!(pve.lost(), [format!("backup {}", backup(2))]);
}

#[test]
fn an_allocated_disk_is_never_written_over() {
    let pve = Pve::homelab();
    let allocate = "POST /nodes/pve1/storage/local-lvm/content vmid=900 size=2G";
    let volid = pve.ok(&format!("{allocate} filename=vm-900-disk-0"));
    assert_eq!(volid, "local-lvm:vm-900-disk-0");
    assert_eq!(
        column(&pve.ok("GET /nodes/pve1/storage/local-lvm/content vmid=900"), "size"),
        json!([2_u64 << 30])
    );
    pve.refused(&format!("{allocate} filename=vm-900-disk-0"), 500, "already exists");
    pve.refused(&format!("{allocate} filename=vm-100-disk-9"), 500, "should be 'vm-900-*'");
}

#[test]
fn unlink_erases_a_disk_only_by_force_or_once_it_is_unused() {
    let pve = Pve::with(
        "qemu.102.config = { sata1 = 'local-lvm:vm-102-disk-7', sata2 = 'local-lvm:vm-102-disk-8' }",
    );
    pve.ok("PUT /nodes/pve1/qemu/102/unlink idlist=sata1");
    assert_eq!(pve.lost(), [""; 0]);
    pve.ok("PUT /nodes/pve1/qemu/102/unlink idlist=sata2 force=1");
    assert_eq!(pve.lost(), ["volume local-lvm:vm-102-disk-8"]);
}

#[test]
fn declaring_a_storage_shared_moves_no_volume() {
    let pve = Pve::homelab();
    let content = |node| pve.ok(&format!("GET /nodes/{node}/storage/local/content"));
    let before = ["pve1", "pve2"].map(content).map(|rows| column(&rows, "volid"));
    pve.ok("PUT /storage/local shared=1");
    assert_eq!(pve.ok("GET /storage/local")["shared"], 1);
    assert_eq!(["pve1", "pve2"].map(content).map(|rows| column(&rows, "volid")), before);
    pve.ok("PUT /storage/local delete=shared");
    assert_eq!(pve.ok("GET /storage/local").get("shared"), None);
}

#[test]
fn content_that_a_storage_cannot_hold_is_dropped_and_refused_if_nothing_is_left() {
    let pve = Pve::homelab();
    pve.refused("PUT /storage/local-zfs content=iso", 500, "does not support content type 'none'");
    pve.refused("POST /storage storage=more type=zfspool pool=tank content=iso", 500, "content type 'none'");
    pve.ok("PUT /storage/local-zfs content=iso,images");
    assert_eq!(pve.ok("GET /storage/local-zfs")["content"], "images");
}
