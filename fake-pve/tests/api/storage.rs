//! A node's storages, their content, and downloads.

use serde_json::json;

use crate::client::{Pve, VERSIONS, column, row};

const NAS: &str = "/nodes/pve1/storage/nas/content";
const WEB_BACKUP: &str = "nas:backup/vzdump-qemu-100-2026_01_15-02_00_00.vma.zst";
const DOWNLOAD: &str = "POST /nodes/pve1/storage/local/download-url url=https://files.example/x";

#[test]
fn unusable_storages_are_listed_without_figures_and_refuse_their_content() {
    let pve = Pve::with("[storage]\nold-nfs.offline = true\npbs.disable = true\nlocal-zfs.nodes = ['pve2']");
    let storages = pve.ok("GET /nodes/pve1/storage");
    for (id, enabled, refusal) in [
        ("old-nfs", 1, "is not online"),
        ("pbs", 0, "is disabled"),
        ("local-zfs", 0, "is not available on node 'pve1'"),
    ] {
        let listed = row(&storages, "storage", id);
        assert_eq!(json!([listed["enabled"], listed["active"], listed["total"]]), json!([enabled, 0, 0]));
        assert_eq!(pve.ok(&format!("GET /nodes/pve1/storage/{id}/status"))["active"], 0);
        pve.refused(&format!("GET /nodes/pve1/storage/{id}/content"), 500, refusal);
    }
    pve.refused("GET /nodes/pve1/storage/nope/content", 500, "storage 'nope' does not exist");
    pve.refused("GET /nodes/pve1/storage/nope/status", 400, "No such storage.");
    let ids = |filter| column(&pve.ok(&format!("GET /nodes/pve1/storage {filter}")), "storage");
    assert_eq!(ids("content=backup"), json!(["local", "nas", "old-nfs"]));
    assert_eq!(ids("target=pve2 enabled=1"), json!(["nas", "old-nfs"]));
}

#[test]
fn content_is_filtered_by_type_and_guest() {
    let pve = Pve::homelab();
    let disk = "nas:103/vm-103-disk-0.qcow2";
    assert_eq!(column(&pve.ok(&format!("GET {NAS} vmid=103")), "content"), json!(["images", "backup"]));
    assert_eq!(column(&pve.ok(&format!("GET {NAS} vmid=103 content=images")), "volid"), json!([disk]));
    assert_eq!(pve.ok(&format!("GET {NAS} content=vztmpl")), json!([]));
    pve.refused(&format!("GET {NAS} content=backup,iso"), 400, "invalid content type");
    assert_eq!(
        pve.ok("GET /nodes/pve2/storage/pbs/content vmid=200"),
        json!([{
            "volid": "pbs:backup/ct/200/2026-01-14T03:00:00Z", "content": "backup", "format": "pbs-ct",
            "subtype": "lxc", "vmid": 200, "ctime": 1_768_359_600, "size": 2_u64 << 30, "notes": "pihole",
            "verification": { "state": "ok", "upid": "UPID:pbs:00000400:00000800:00000001:696706B0:verify:pbs:root@pam:" },
        }])
    );
    let containers = pve.ok("GET /nodes/pve1/storage/local-lvm/content content=rootdir");
    assert_eq!(column(&containers, "vmid"), json!([200, 202, 290]));
    assert!(containers[0]["ctime"].is_string());
}

#[test]
fn backups_and_disks_show_only_with_rights_on_their_guest() {
    let seen = |grants: &str| {
        column(&Pve::with(&format!("[login.grants]\n{grants}")).ok(&format!("GET {NAS}")), "volid")
    };
    assert_eq!(seen("'/' = ['PVEAuditor']"), json!([]));
    assert_eq!(
        seen("'/storage' = ['Datastore.AllocateSpace']\n'/vms/100' = ['VM.Backup']"),
        json!([WEB_BACKUP])
    );
    assert_eq!(
        seen("'/storage' = ['Datastore.Audit']\n'/vms/104' = ['VM.Config.Disk', 'VM.Backup']"),
        json!(["nas:104/vm-104-disk-0.qcow2"])
    );
    let pve = Pve::with("[login.grants]\n'/storage/local' = ['Datastore.Audit']");
    assert_eq!(column(&pve.ok("GET /nodes/pve1/storage"), "storage"), json!(["local"]));
    pve.refused(&format!("GET {NAS}"), 403, "/storage/nas");
    pve.refused(&format!("DELETE {NAS}/{WEB_BACKUP}"), 403, "Datastore.AllocateSpace");
    pve.refused("DELETE /nodes/pve1/storage/local/content/iso/x.iso", 403, "Datastore.Allocate)");
    pve.refused(&format!("{DOWNLOAD} content=iso filename=x.iso"), 403, "Datastore.AllocateTemplate");
}

#[test]
fn deleting_does_not_ask_whether_a_guest_uses_the_volume() {
    let pve = Pve::homelab();
    assert_eq!(pve.task("DELETE /nodes/pve1/storage/local-zfs/content/vm-101-disk-0"), "OK");
    assert_eq!(pve.lost(), ["volume local-zfs:vm-101-disk-0"]);
    let snapshot = "pbs:backup/vm/100/2026-01-14T03:00:00Z";
    assert_eq!(pve.ok(&format!("DELETE /nodes/pve3/storage/pbs/content/{snapshot} delay=5")), json!(null));
    assert_eq!(pve.lost(), [format!("backup {snapshot}")]);
    pve.refused(&format!("DELETE {NAS}/{snapshot}"), 400, "storage ID mismatch (pbs != nas)");
    pve.refused(&format!("DELETE {NAS}/backup/../x"), 500, "unable to parse directory volume name");
}

#[test]
fn protected_backups_and_bases_of_clones_survive_a_delete() {
    let pve = Pve::with(
        "[volumes.shared]\n'nas:9/base-9-disk-0.qcow2' = {}\n'nas:9/base-9-disk-0.qcow2/8/vm-8-disk-0.qcow2' = {}",
    );
    pve.ok(&format!("PUT {NAS}/{WEB_BACKUP} protected=1 notes=keep"));
    let attributes = pve.ok(&format!("GET {NAS}/{WEB_BACKUP}"));
    assert_eq!(attributes["path"], "/mnt/pve/nas/dump/vzdump-qemu-100-2026_01_15-02_00_00.vma.zst");
    assert_eq!(json!([attributes["protected"], attributes["notes"]]), json!([1, "keep"]));
    assert!(pve.task(&format!("DELETE {NAS}/{WEB_BACKUP}")).starts_with("cannot remove protected volume"));
    pve.refused(&format!("DELETE {NAS}/9/base-9-disk-0.qcow2 delay=1"), 500, "still in use by linked clones");
    assert_eq!(pve.lost(), [""; 0]);
}

#[test]
fn a_download_is_renamed_and_never_overwrites() {
    for version in VERSIONS {
        let pve = Pve::on(version, "");
        let request = format!("{DOWNLOAD} content=import 'filename=../my image.qcow2'");
        let summed = |sum| format!("{request} checksum={sum} checksum-algorithm=md5");
        assert_eq!(pve.task(&summed("ab")), "OK");
        row(&pve.ok("GET /nodes/pve1/storage/local/content"), "volid", "local:import/my_image.qcow2");
        assert_eq!(
            pve.task(&request),
            "refusing to override existing file '/var/lib/vz/import/my_image.qcow2'"
        );
        assert_eq!(pve.task(&summed("AB")), "OK");
        assert!(pve.task(&summed("cd")).starts_with("checksum mismatch"));
        assert_eq!(pve.lost(), [""; 0]);
    }
}

#[test]
fn a_download_must_suit_its_storage() {
    let pve = Pve::with("storage.local.used = '96G'");
    pve.refused(&format!("{DOWNLOAD} content=import filename=noble.img"), 400, "wrong extension");
    pve.refused(&format!("{DOWNLOAD} content=vztmpl filename=x.iso"), 400, "wrong file extension");
    pve.refused(&format!("{DOWNLOAD} content=iso filename=x.iso checksum=ab"), 400, "checksum-algorithm");
    let to = |id| format!("{} content=import filename=x.raw", DOWNLOAD.replace("local", id));
    pve.refused(&to("local-lvm"), 500, "not a file based storage");
    pve.refused(&to("nas"), 500, "not configured for content-type 'import'");
    assert_eq!(pve.task(&to("local")), "download failed: exit code 3");
}

#[test]
fn a_template_of_the_catalogue_is_downloaded_once() {
    let pve = Pve::homelab();
    let catalogue = pve.ok("GET /nodes/pve1/aplinfo");
    let name = catalogue[0]["template"].as_str().unwrap();
    for _ in 0..2 {
        assert_eq!(pve.task(&format!("POST /nodes/pve1/aplinfo storage=local template={name}")), "OK");
    }
    assert!(pve.at("volumes/pve1")[format!("local:vztmpl/{name}")].is_object());
    pve.refused("POST /nodes/pve1/aplinfo storage=local template=debian", 400, "no such template");
    pve.refused(
        &format!("POST /nodes/pve1/aplinfo storage=nas template={name}"),
        500,
        "not support templates",
    );
}
