//! Two clusters that mount one NFS export and write to one backup server.

use anyhow::Result;
use proxmox_mcp_tests::Call;
use serde_json::{Value, json};

use super::{
    Site,
    http_client::{Service, section},
    on,
};
use crate::fault;

const DISK: &str = "nas:500/vm-500-disk-0.qcow2";
const BACKUP: &str = "pbs:backup/vm/500/2026-01-14T03:00:00Z";
const NOBODYS_DISK: &str = "nas:501/vm-501-disk-0.qcow2";

/// VM 500 of `work` has its disk and its backup where `home` sees them, and `work` calls the export `filer`.
async fn site() -> Result<Site> {
    let site = Site::start().await?;
    site.configure("enable_destructive = true\n[cluster.home]\nHOME\n[cluster.work]\nWORK")?;
    let volumes = format!("[volumes.shared]\n'{DISK}' = {{}}\n'{BACKUP}' = {{}}\n'{NOBODYS_DISK}' = {{}}");
    site.home.merge(volumes.parse()?)?;
    let guest = "
        storage.filer = { type = 'nfs', content = 'images', shared = true, options = { server = '192.0.2.5', export = '/export/pve' } }
        qemu.500 = { node = 'pve2', config = { scsi0 = 'filer:500/vm-500-disk-0.qcow2,size=4G' } }";
    site.work.merge(guest.parse()?)?;
    Ok(site)
}

fn erase(volid: &str) -> Call {
    let storage = volid.split(':').next();
    let arguments = json!({ "node": "pve1", "storage": storage, "volume": volid, "wait": true });
    on("home", Call::new("proxmox_delete_volume", arguments).confirmed())
}

fn destroy(vmid: u32) -> Call {
    on(
        "home",
        Call::new("proxmox_destroy_resource", json!({ "vmid": vmid, "force": true, "wait": true }))
            .confirmed(),
    )
}

fn says(reply: &Value, text: &str) -> bool {
    reply["error"].as_str().is_some_and(|error| error.contains(text))
}

#[tokio::test]
async fn what_a_guest_of_another_cluster_needs_is_neither_offered_nor_erased() -> Result<()> {
    let site = site().await?;
    let mut client = site.connect().await?;
    let listed =
        client.call(&on("home", Call::new("proxmox_list_storage", json!({ "reclaimable": true })))).await?;
    for volid in [DISK, BACKUP] {
        let row = listed["reclaimable"].as_array().into_iter().flatten().find(|row| row["volid"] == volid);
        assert!(row.is_some_and(|row| row["kind"] == "unclaimed" && row["fix"].is_null()), "{listed}");
        let reply = client.call(&erase(volid)).await?;
        assert!(says(&reply, "cluster work may share") && says(&reply, " 500"), "{reply}");
    }
    // Both clusters have a VM 104 on that export, under one name.
    let reply = client.call(&destroy(104)).await?;
    assert!(says(&reply, "There, VM 104 on pve2 uses nas:104/vm-104-disk-0.qcow2"), "{reply}");
    assert!(site.home.take_journal().requests.iter().all(|request| request.method == "GET"));

    let reply = client.call(&erase(NOBODYS_DISK)).await?;
    assert_eq!(site.home.take_journal().lost().count(), 1, "{reply}");
    assert!(site.work.take_journal().requests.iter().all(|request| request.method == "GET"));
    Ok(())
}

#[tokio::test]
async fn a_cluster_that_does_not_answer_blocks_only_erasing_on_shared_storage() -> Result<()> {
    let site = site().await?;
    site.work.inject(fault(json!({ "on": "GET /**", "do": "status", "status": 500, "times": 0 })));
    let mut client = site.connect().await?;
    let reply = client.call(&erase(NOBODYS_DISK)).await?;
    assert!(says(&reply, "It is not known whether a guest of cluster work uses"), "{reply}");
    let reply = client.call(&destroy(102)).await?;
    assert_eq!(reply["task"]["ok"], true, "{reply}");
    Ok(())
}

#[tokio::test]
async fn a_cluster_with_another_export_is_no_obstacle() -> Result<()> {
    let site = Site::start().await?;
    site.configure("enable_destructive = true\n[cluster.home]\nHOME\n[cluster.work]\nWORK")?;
    site.work.merge("storage.nas.options.export = '/export/work'".parse()?)?;
    let reply = site.connect().await?.call(&destroy(104)).await?;
    assert_eq!(reply["task"]["ok"], true, "{reply}");
    Ok(())
}

#[tokio::test]
async fn a_client_is_told_nothing_about_a_cluster_that_it_may_not_use() -> Result<()> {
    let site = site().await?;
    let client = format!("{}\nenable_destructive = true\nclusters = ['home']", section("a"));
    site.configure(&format!(
        "enable_destructive = true\n[cluster.home]\nHOME\n[cluster.work]\nWORK\n{client}"
    ))?;
    let reply = Service::start(&site).await?.call("a", &erase(DISK)).await?;
    assert!(says(&reply, "another cluster of this server may share"), "{reply}");
    assert!(["work", "filer", "pve2"].iter().all(|word| !says(&reply, word)), "{reply}");
    Ok(())
}
