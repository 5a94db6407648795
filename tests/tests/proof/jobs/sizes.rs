//! What a look at a whole cluster may cost: characters of a model's context, and the server's memory.

use anyhow::{Context, Result};
use fake_pve::Cluster;
use proxmox_mcp_tests::{Call, Rig, usage::memory_mib};
use serde_json::json;

use super::{NO_TIMEOUT, SIZES, ask, items, surveys::neglected};
use crate::client::{Client, Generation, server};

const SHORT_ANSWER: usize = 5000;

#[tokio::test]
async fn ten_rows_of_usage_take_under_5000_characters() -> Result<()> {
    for guests in SIZES {
        let rig = Rig::start(Cluster::load(&format!("generated:{guests}"))?, &[NO_TIMEOUT]).await?;
        let sorts = ["cpu", "memory", "disk", "network", "idle_memory"]
            .map(|sort| ("guests", json!({ "sort": sort })));
        let histories = [
            ("guests", json!({ "sort": "idle_memory", "timeframe": "hour" })),
            ("samples", json!({ "node": "pve1", "timeframe": "month" })),
            ("samples", json!({ "vmid": 100, "samples": 10 })),
        ];
        for (list, arguments) in sorts.into_iter().chain(histories) {
            let outcome = ask(&rig, &Call::new("proxmox_resource_usage", arguments)).await?;
            assert_eq!(items(&outcome.body[list]).len(), 10, "{outcome}");
            assert!(outcome.body.to_string().len() < SHORT_ANSWER, "{outcome}");
            assert!(outcome.journal.requests.len() <= 102, "{outcome}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn one_guest_or_node_in_depth_takes_under_5000_characters() -> Result<()> {
    let degraded = Rig::start(Cluster::load("degraded")?, &[NO_TIMEOUT]).await?;
    let long_line = format!("Jan 15 11:00:00 pve1 pvedaemon[1]: VM 101 failed: {}", "x".repeat(900));
    for rig in [degraded, neglected(SIZES[0]).await?, neglected(SIZES[1]).await?] {
        rig.pve.merge(format!("nodes.pve1.journal = {:?}", vec![&long_line; 50]).parse()?)?;
        for scope in [json!({ "vmid": 101 }), json!({ "node": "pve1", "max_guests": 30 })] {
            let call = Call::new("proxmox_health", scope).with(&json!({ "timeout_seconds": 600 }));
            let outcome = ask(&rig, &call).await?;
            assert!(outcome.body.to_string().chars().count() < SHORT_ANSWER, "{outcome}");
            let findings = items(&outcome.body["findings"]);
            let names_subjects = findings.iter().all(|finding| !items(&finding["items"]).is_empty());
            assert!(!findings.is_empty() && names_subjects && outcome.says("VM 101 failed"), "{outcome}");
        }
    }
    Ok(())
}

/// It is the growth that is bounded, as a debug build starts far larger than the 10 MiB of a release. Health
/// reads the configs of only 1,000 guests here, and the benchmark measures it with all of them.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn health_and_coverage_of_10000_guests_take_under_40_mib() -> Result<()> {
    let rig = Rig::start(Cluster::load("generated:10000")?, &[]).await?;
    for (tool, arguments) in [
        ("proxmox_health", json!({ "timeout_seconds": 600, "max_guests": 1000 })),
        ("proxmox_backup_coverage", json!({})),
    ] {
        let mut client =
            Client::connect(server(&rig.pve.env()).envs([NO_TIMEOUT]), Generation::Handshake).await?;
        let pid = client.server.id().context("the server has ended")?;
        client.call(&Call::new("proxmox_status", json!({}))).await?;
        let before = memory_mib(pid, "VmHWM")?;
        let reply = client.call(&Call::new(tool, arguments)).await?;
        let growth = memory_mib(pid, "VmHWM")? - before;
        println!("{tool} grew by {growth:.0} MiB");
        assert!(reply["summary"].is_string() && growth < 40.0, "{tool} grew by {growth:.0} MiB: {reply}");
    }
    Ok(())
}
