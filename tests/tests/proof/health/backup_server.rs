//! What health makes of a backup server as a whole: one that is well kept, large, or that fails to answer.

use anyhow::{Result, ensure};
use fake_pve::Cluster;
use proxmox_mcp_tests::Rig;
use serde_json::{Value, json};

use super::{NO_TIMEOUT, findings, health, rows};
use crate::fault;

const TROUBLES: &str = r#"
volumes.shared."pbs:backup/vm/100/2026-01-04T02:00:00Z" = { size = "32G", verification = "failed" }
pbs.datastores.copy = { used = "900G", snapshots."ns/lab/ct/7/2026-01-01T00:00:00Z".size = "1G" }
pbs.datastores.spare = {}
pbs.config.verify.weekly.last-run-state = "unknown"
pbs.config.prune.nightly.last-run-endtime = 2026-01-10T00:01:00Z
pbs.config.remote.far = { host = "far.invalid", auth-id = "sync@pbs" }
pbs.config.sync.push = { store = "main", remote = "far", remote-store = "main", sync-direction = "push", last-run-state = "OK", last-run-endtime = 2025-12-01T00:00:00Z }
"#;

pub(super) fn with_well_kept_server(mut cluster: Cluster) -> Result<Cluster> {
    cluster.merge(include_str!("well_kept_server.toml").parse()?)?;
    Ok(cluster)
}

/// The rule and the subject of each item that is about a backup server.
fn about_servers(report: &Value) -> Vec<(&Value, &Value)> {
    let found = findings(report).filter(|finding| finding["check"] == "backup_server");
    found.flat_map(|finding| rows(finding, "items").map(|item| (&finding["id"], &item["subject"]))).collect()
}

fn is_checked_in_full(report: &Value) -> bool {
    rows(report, "checked").any(|check| *check == "backup_server")
}

#[tokio::test]
async fn a_well_kept_server_raises_nothing_and_takes_as_many_requests_at_any_size() -> Result<()> {
    let mut counts = Vec::new();
    for name in ["generated:4:3", "generated:150:3"] {
        let rig = Rig::with_pbs(with_well_kept_server(Cluster::load(name)?)?, &[NO_TIMEOUT]).await?;
        let outcome = rig.call(&health(&json!({}))).await?;
        ensure!(outcome.body["status"] == "healthy" && about_servers(&outcome.body).is_empty(), "{outcome}");
        ensure!(is_checked_in_full(&outcome.body), "{outcome}");
        counts.push(outcome.journal.requests.iter().filter(|request| request.pbs).count());
    }
    // Nine for the server, and one for each of two datastores and their two namespaces.
    assert_eq!(counts, [13, 13]);
    Ok(())
}

/// Property 16.
#[tokio::test]
async fn a_read_that_fails_is_null_or_is_filtered_leaves_the_check_incomplete() -> Result<()> {
    let mut cluster = with_well_kept_server(Cluster::load("generated:4:3")?)?;
    cluster.merge(TROUBLES.parse()?)?;
    let rig = Rig::with_pbs(cluster, &[NO_TIMEOUT]).await?;
    let call = health(&json!({}));
    let plain = rig.call(&call).await?;
    ensure!(about_servers(&plain.body).len() == 8 && is_checked_in_full(&plain.body), "{plain}");
    let judge = |how: String, report: Value| {
        ensure!(!is_checked_in_full(&report), "{how} goes unmentioned\n{report}");
        Ok(())
    };
    // The fingerprint serves only to name the guests in a finding.
    for request in
        plain.journal.requests.iter().filter(|request| request.pbs && !request.path.starts_with("/nodes"))
    {
        for mut how in
            [json!({ "do": "status", "status": 400 }), json!({ "do": "reply", "body": r#"{"data":null}"# })]
        {
            how["on"] = format!("PBS GET {}", request.path).into();
            // The server asks again after a reply that it cannot parse.
            how["times"] = 0.into();
            rig.pve.inject(fault(how.clone()));
            judge(how.to_string(), rig.call(&call).await?.body)?;
            ensure!(rig.pve.clear_faults().is_empty(), "{how} never fired");
        }
    }
    for (path, role) in [
        ("/datastore", "NoAccess"),
        ("/datastore/spare", "NoAccess"),
        ("/datastore/copy/lab", "NoAccess"),
        ("/datastore/main", "DatastoreBackup"),
        ("/remote", "NoAccess"),
        ("/remote/far", "NoAccess"),
        ("/access", "NoAccess"),
    ] {
        rig.reset();
        rig.pve.merge(format!("pbs.login.grants = {{ '/' = ['Admin'], '{path}' = ['{role}'] }}").parse()?)?;
        judge(format!("{role} on {path}"), rig.call(&call).await?.body)?;
    }
    Ok(())
}
