//! What makes the output easier for a person: names, sparklines and fixes.

use crate::{run, serve};

#[tokio::test]
async fn a_name_stands_for_its_vmid() {
    let pve = serve(
        "homelab",
        "qemu.100.config.name = 'Web'\nqemu.102.config.name = 'twin'\nlxc.202.config.hostname = 'twin'",
    )
    .await;
    assert_eq!(run(&pve.env(), "resource get web --json").await.exits(0).json()["vmid"], 100);
    assert_eq!(run(&pve.env(), "call list_snapshots --vmid WEB --json").await.exits(0).json()["vmid"], 100);
    run(&pve.env(), "resource get twin").await.exits(2).says("VM 102 on pve1, container 202 on pve1");
    run(&pve.env(), "resource get nobody").await.exits(2).says("No visible guest is named");
    assert_eq!(run(&pve.env(), "call get_resource --guest web --json").await.exits(0).json()["guest"], "Web");
}

#[tokio::test]
async fn usage_has_sparklines_and_health_its_fixes_without_colour_in_a_pipe() {
    let pve = serve("degraded", "").await;
    run(&pve.env(), "resource usage 100").await.exits(0).says("█").says("peak");
    let health = run(&pve.env(), "health").await.exits(1).says("to preview: proxmoxctl call preview --tool");
    assert!(health.out.contains("\nCRITICAL ") && !health.out.contains('\u{1b}'));
}
