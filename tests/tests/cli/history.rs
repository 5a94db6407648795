//! `proxmoxctl history`, over a log that the server wrote.

use proxmox_mcp_tests::{Call, Rig};
use serde_json::json;

use crate::{Vars, run};

#[tokio::test]
async fn it_shows_when_what_outcome_and_undo() -> anyhow::Result<()> {
    let folder = tempfile::TempDir::new()?;
    let path = folder.path().join("audit.jsonl").display().to_string();
    std::fs::write(&path, format!("{}not a record\n", include_str!("../proof/audit-format-1.jsonl")))?;
    let rig = Rig::homelab(&[("PROXMOX_AUDIT_LOG", &path)]).await?;
    rig.call(&Call::new("proxmox_stop_resource", json!({ "vmid": 100 })).confirmed()).await?;
    rig.call(
        &Call::new("proxmox_bulk_action", json!({ "action": "start", "vmids": [106, 202] })).confirmed(),
    )
    .await?;
    rig.call(&Call::example("proxmox_resize_disk").confirmed()).await?;

    let vars = Vars::from([("PROXMOX_AUDIT_LOG".to_owned(), path.clone())]);
    let all = run(&vars, "history")
        .await
        .exits(0)
        .says("WHEN WHAT OUTCOME UNDO")
        .says("warning: line 4 is not a record");
    let all =
        all.says("2026-12-25 19:54:59 UTC Start VM 102 on pve1 ok -").says("WRITE_CONFIRMATION_REQUIRED");
    all.says(r#"Shut down VM 100 on pve1 ok proxmox_start_resource {"vmid":100"#)
        .says("none: A disk cannot shrink.");

    let count = async |vars: &Vars, flags: &str| {
        run(vars, &format!("history --json {flags}")).await.exits(0).json()["calls"].as_array().map(Vec::len)
    };
    assert_eq!(count(&vars, "").await, Some(5));
    assert_eq!(count(&vars, "--vmid 202").await, Some(1));
    assert_eq!(count(&vars, "--since '2000-01-01 14:00'").await, Some(5));
    assert_eq!(count(&vars, "--since 1h --vmid 106").await, Some(1));
    assert_eq!(count(&vars, "--since 9000-01-01").await, Some(0));
    let name = rig.pve.state()["lxc"]["202"]["config"]["hostname"].take();
    assert_eq!(count(&rig.pve.env(), &format!("--audit-log {path} --vmid {name}")).await, Some(1));
    run(&vars, "history --since yesterday").await.exits(2).says("2h or 7d");
    run(&Vars::new(), "history").await.exits(2).says("PROXMOX_AUDIT_LOG");
    Ok(())
}
