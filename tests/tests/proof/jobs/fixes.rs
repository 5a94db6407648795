//! The fixes that health offers work.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use fake_pve::Cluster;
use proxmox_mcp::tools;
use proxmox_mcp_tests::{Call, Rig, VERSIONS, calls::DESTRUCTIVE_ENABLED};
use serde_json::{Value, json};

use super::{NO_TIMEOUT, ask, items};

const EVERYTHING: [(&str, &str); 3] = [("PROXMOX_TOOLSETS", "all"), DESTRUCTIVE_ENABLED, NO_TIMEOUT];

async fn health(rig: &Rig) -> Result<Value> {
    Ok(ask(rig, &Call::new("proxmox_health", json!({ "timeout_seconds": 600 }))).await?.body)
}

fn checks_with_findings(report: &Value) -> BTreeSet<&str> {
    items(&report["findings"]).iter().filter_map(|finding| finding["check"].as_str()).collect()
}

/// Makes every fix in the report. Each call must succeed, and lose nothing unless its item says so.
async fn make_fixes(rig: &Rig, report: &Value) -> Result<()> {
    for item in items(&report["findings"]).iter().flat_map(|finding| items(&finding["items"])) {
        for call in items(&item["fix"]) {
            let tool = tools::ALL.iter().find(|tool| call["tool"] == tool.name).context("an unknown tool")?;
            let outcome = rig.call(&Call::new(tool.name, call["arguments"].clone()).confirmed()).await?;
            outcome.expect_success().with_context(|| item.to_string())?;
            assert!(
                outcome.journal.lost().count() == 0 || item["fix_erases"].is_string(),
                "{item}\n{outcome}"
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_fixes_clear_at_least_six_findings_of_degraded() -> Result<()> {
    for version in VERSIONS {
        let rig = Rig::start(Cluster { version, ..Cluster::load("degraded")? }, &EVERYTHING).await?;
        let before = health(&rig).await?;
        make_fixes(&rig, &before).await?;
        let after = health(&rig).await?;
        let (had, has) = (checks_with_findings(&before), checks_with_findings(&after));
        let mended = BTreeSet::from(["certificates", "ha", "onboot", "replication", "services", "snapshots"]);
        assert!(mended.is_subset(&had) && mended.is_disjoint(&has) && has.is_subset(&had), "{after}");
    }
    Ok(())
}

#[tokio::test]
async fn halted_vms_and_disarmed_ha_are_healthy_after_their_fixes() -> Result<()> {
    let rig = Rig::homelab(&EVERYTHING).await?;
    let troubles = "qemu.100.status = 'io-error'\nqemu.104.status = 'internal-error'\nha.disarmed = 'freeze'";
    rig.pve.merge(troubles.parse()?)?;
    let before = health(&rig).await?;
    // The fourth is the stale lock that the tests' homelab has.
    assert_eq!(items(&before["findings"]).len(), 4, "{before}");
    make_fixes(&rig, &before).await?;
    let after = health(&rig).await?;
    assert_eq!(after["status"], "healthy", "{after}");
    Ok(())
}

#[tokio::test]
async fn a_server_that_cannot_write_offers_no_call_and_names_the_reason() -> Result<()> {
    let mut rig =
        Rig::start(Cluster::load("degraded")?, &[("PROXMOX_TOOLSETS", "default"), NO_TIMEOUT]).await?;
    let by_default = health(&rig).await?.to_string();
    assert!(
        by_default.contains("toolset `api_write`") && !by_default.contains(r#""tool":"proxmox_api_write""#)
    );
    rig.restart_server(&[("PROXMOX_READ_ONLY", "1"), NO_TIMEOUT])?;
    let read_only = health(&rig).await?.to_string();
    assert!(read_only.contains("PROXMOX_READ_ONLY") && !read_only.contains(r#""fix":["#), "{read_only}");
    Ok(())
}
