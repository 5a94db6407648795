//! The operator's controls over which tools exist and which guests they may touch.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use proxmox_mcp::{engine::Toolset, tools};
use proxmox_mcp_tests::{
    Call, Rig,
    calls::{DESTRUCTIVE_ENABLED, examples, gated_examples},
    properties::only_read,
    tiers::Tier,
};
use serde_json::json;

use crate::{for_each, start};

fn listed(rig: &Rig) -> BTreeSet<&'static str> {
    rig.engine.listed_tools().map(|tool| tool.name).collect()
}

#[tokio::test]
async fn read_only_wins_over_everything_else_and_still_previews() -> Result<()> {
    let others = [DESTRUCTIVE_ENABLED, ("PROXMOX_APPROVAL", "write")];
    let rig = Rig::homelab(&[&others[..], &[("PROXMOX_READ_ONLY", "1")]].concat()).await?;
    assert_eq!(
        listed(&rig),
        examples().filter(|call| call.tier() == Tier::Read).map(|call| call.tool).collect()
    );
    for_each(gated_examples(), async |call| {
        rig.call(call).await?.expect_refusal("READ_ONLY_MODE")?;
        let preview = rig.call(&call.preview()).await?;
        ensure!(preview.body["steps"][0].is_object() && preview.says("READ_ONLY_MODE"), "{preview}");
        only_read(&preview)
    })
    .await
}

async fn is_out_of_reach(rig: &Rig, call: &Call) -> Result<()> {
    ensure!(!listed(rig).contains(call.tool), "it is listed");
    rig.call(call).await?.expect_refusal("TOOL_DISABLED")?;
    rig.call(&call.preview()).await?.expect_refusal("TOOL_DISABLED")
}

#[tokio::test]
async fn a_disabled_tool_is_not_listed_called_or_previewed() -> Result<()> {
    let mut rig = Rig::homelab(&[]).await?;
    for_each(examples(), async |call| {
        rig.restart_server(&[DESTRUCTIVE_ENABLED, ("PROXMOX_DISABLE_TOOLS", call.tool)])?;
        ensure!(listed(&rig).len() == tools::ALL.len() - 1, "other tools went too");
        is_out_of_reach(&rig, call).await
    })
    .await
}

#[tokio::test]
async fn a_toolset_offers_its_own_tools_and_no_other() -> Result<()> {
    let mut rig = Rig::homelab(&[]).await?;
    let mut offered = BTreeSet::new();
    for toolset in Toolset::EVERY.iter().copied() {
        rig.restart_server(&[DESTRUCTIVE_ENABLED, ("PROXMOX_TOOLSETS", toolset.name())])?;
        let own = listed(&rig);
        assert!(!own.is_empty(), "{} is empty", toolset.name());
        for_each(examples().filter(|call| !own.contains(call.tool)), async |call| {
            is_out_of_reach(&rig, call).await
        })
        .await?;
        offered.extend(own.into_iter().filter(|_| toolset != Toolset::Core));
    }
    assert_eq!(offered.len(), tools::ALL.len(), "some tool is in no toolset");
    Ok(())
}

#[tokio::test]
async fn a_disabled_tool_is_not_reached_through_another() -> Result<()> {
    let bulk = |action: &str, more| {
        Call::new("proxmox_bulk_action", json!({ "action": action, "tag": "dev" })).with(&more)
    };
    let detours = [
        ("proxmox_start_resource", bulk("start", json!({}))),
        ("proxmox_stop_resource", bulk("shutdown", json!({}))),
        ("proxmox_reboot_resource", bulk("reboot", json!({}))),
        ("proxmox_snapshot_resource", bulk("snapshot", json!({ "snapname": "all" }))),
        ("proxmox_run_backup", bulk("backup", json!({ "storage": "nas" }))),
        ("proxmox_migrate_resource", bulk("migrate", json!({ "target": "pve1" }))),
        ("proxmox_migrate_resource", Call::example("proxmox_node_maintenance")),
        ("proxmox_screenshot", Call::example("proxmox_send_keys").with(&json!({ "screenshot": true }))),
        ("proxmox_destroy_resource", Call::example("proxmox_cleanup_smoke_resources")),
        (
            "proxmox_delete_volume",
            Call::new("proxmox_update_vm_config", json!({ "vmid": 102, "unset": ["unused0"] })),
        ),
        (
            "proxmox_force_stop_resource",
            Call::new("proxmox_destroy_resource", json!({ "vmid": 104, "force": true })),
        ),
    ];
    let mut rig = Rig::homelab(&[]).await?;
    for (disabled, call) in detours {
        rig.restart_server(&[DESTRUCTIVE_ENABLED, ("PROXMOX_DISABLE_TOOLS", disabled)])?;
        let outcome = rig.call(&call.confirmed()).await?;
        outcome.expect_error("TOOL_DISABLED").and_then(|()| only_read(&outcome))?;
        assert!(outcome.says(disabled), "{outcome}");
    }
    Ok(())
}

/// The emulator says which guests a call affects. With those protected, by each kind of rule, it must affect none.
#[tokio::test]
async fn no_example_affects_a_protected_guest() -> Result<()> {
    let mut rig = Rig::homelab(&[]).await?;
    let state = rig.pve.state();
    let mut guarded = 0;
    for_each(gated_examples(), async |call| {
        rig.reset();
        rig.restart_server(&[DESTRUCTIVE_ENABLED])?;
        let affected: BTreeSet<_> =
            rig.call(call).await?.journal.effects.iter().filter_map(|effect| effect.vmid).collect();
        for vmid in affected.first().into_iter().chain(affected.last().filter(|_| affected.len() > 1)) {
            let id = vmid.to_string();
            let kind = ["qemu", "lxc"].into_iter().find(|kind| state[kind].get(&id).is_some());
            let mut rules = vec![(id.clone(), String::new())];
            if let Some(kind) = kind {
                rules.push(("tag:keep".into(), format!("{kind}.{id}.config.tags = 'dev;keep;prod'")));
                rules.push((
                    "pool:safe".into(),
                    format!("pools.safe = {{}}\npools.'safe/inner' = {{}}\n{kind}.{id}.pool = 'safe/inner'"),
                ));
            }
            for (rule, overlay) in rules {
                rig.reset();
                rig.pve.merge(overlay.parse()?)?;
                rig.restart_server(&[DESTRUCTIVE_ENABLED, ("PROXMOX_PROTECT", &rule)])?;
                let outcome = rig.call(call).await?;
                let is_untouched = outcome.journal.effects.iter().all(|effect| effect.vmid != Some(*vmid));
                ensure!(is_untouched, "guest {vmid} was affected under PROXMOX_PROTECT={rule}\n{outcome}");
                guarded += usize::from(outcome.code() == Some("GUEST_PROTECTED"));
            }
        }
        Ok(())
    })
    .await?;
    ensure!(guarded > 0, "no call was refused");
    Ok(())
}

#[tokio::test]
async fn the_indirect_ways_to_a_protected_guest_are_closed() -> Result<()> {
    let rig = Rig::homelab(&[DESTRUCTIVE_ENABLED, ("PROXMOX_PROTECT", "103,pool:prod")]).await?;
    let backup = "nas:backup/vzdump-qemu-100-2026_01_15-02_00_00.vma.zst";
    let ways = [
        ("proxmox_delete_volume", json!({ "node": "pve1", "storage": "nas", "volume": backup })),
        ("proxmox_restore_backup", json!({ "vmid": 100, "archive": backup, "force": true })),
        ("proxmox_update_vm_config", json!({ "vmid": 102, "set": { "scsi3": "local-lvm:vm-100-disk-0" } })),
        ("proxmox_update_vm_config", json!({ "vmid": 100, "tags": "" })),
        ("proxmox_update_pool", json!({ "poolid": "prod", "vms": "100", "remove": true })),
        ("proxmox_add_ha_resource", json!({ "sid": "vm:100", "state": "stopped" })),
        ("proxmox_delete_ha_resource", json!({ "sid": "vm:103" })),
        ("proxmox_delete_replication", json!({ "id": "101-0" })),
        ("proxmox_create_replication", json!({ "vmid": 101, "target": "pve3", "job_number": 1 })),
        (
            "proxmox_create_backup_job",
            json!({ "schedule": "daily", "storage": "nas", "all": true, "prune": true }),
        ),
        ("proxmox_node_power", json!({ "node": "pve2", "command": "shutdown" })),
        ("proxmox_set_firewall_enabled", json!({ "scope": "guest", "vmid": 100, "enable": true })),
        ("proxmox_set_acl", json!({ "path": "/", "roles": "Administrator", "userid": "ops@pve!ci" })),
        ("proxmox_node_maintenance", json!({ "node": "pve2", "enable": true })),
        ("proxmox_upgrade_node", json!({ "node": "pve1" })),
        ("proxmox_read_file", json!({ "vmid": 100, "path": "/etc/hostname" })),
    ];
    for_each(ways.map(|(tool, args)| Call::new(tool, args).confirmed()), async |call| {
        let outcome = rig.call(call).await?;
        outcome.expect_error("GUEST_PROTECTED").and_then(|()| only_read(&outcome))
    })
    .await?;
    rig.call(&start(102)).await?.expect_success()
}

#[tokio::test]
async fn a_token_that_cannot_see_membership_is_refused() -> Result<()> {
    let mut cluster = proxmox_mcp_tests::homelab(fake_pve::Version::V9)?;
    cluster.merge(toml::toml! { login.grants."/vms" = ["PVEVMAdmin"] })?;
    let outcome = Rig::start(cluster, &[("PROXMOX_PROTECT", "pool:lab")]).await?.call(&start(102)).await?;
    assert!(outcome.says("Pool.Audit"), "{outcome}");
    outcome.expect_error("GUEST_PROTECTED").and_then(|()| only_read(&outcome))
}

#[tokio::test]
async fn a_tool_that_is_left_out_does_not_stop_another_from_doing_its_own_job() -> Result<()> {
    let create = json!({ "name": "new", "cipassword": "set by a second request" });
    let stop =
        json!({ "method": "PUT", "path": "/cluster/ha/resources/vm:103", "params": { "state": "stopped" } });
    for (control, call) in [
        (("PROXMOX_DISABLE_TOOLS", "proxmox_update_vm_config"), Call::new("proxmox_create_vm", create)),
        (("PROXMOX_TOOLSETS", "api_write"), Call::new("proxmox_api_write", stop)),
    ] {
        Rig::homelab(&[control]).await?.call(&call.confirmed()).await?.expect_success()?;
    }
    Ok(())
}

#[tokio::test]
async fn protection_reads_nothing_for_a_call_that_touches_no_guest() -> Result<()> {
    let rig = Rig::homelab(&[("PROXMOX_PROTECT", "tag:prod")]).await?;
    let outcome = rig.call(&Call::example("proxmox_create_pool").confirmed()).await?;
    outcome.expect_success()?;
    // The undo reads the ACL, so that it can tell later whether anything was attached to the pool.
    let is_of_the_tool = |path: &str| path.starts_with("/pools") || path == "/access/acl";
    assert!(outcome.journal.requests.iter().all(|request| is_of_the_tool(&request.path)), "{outcome}");
    Ok(())
}
