//! A statement reads only what it needs, and its answer is the same as if it had read everything.

use anyhow::{Result, ensure};
use fake_pve::Cluster;
use proxmox_mcp_tests::{Outcome, Rig};
use serde_json::json;

use super::ask;

const ALL: usize = 20;

fn count(outcome: &Outcome, ending: &str) -> usize {
    outcome.journal.requests.iter().filter(|request| request.path.ends_with(ending)).count()
}

#[tokio::test]
async fn guests_take_three_requests_and_each_config_is_read_once() -> Result<()> {
    let rig = Rig::start(Cluster::load("generated:120:4")?, &[]).await?;
    let guests = ask(&rig, "SELECT * FROM guests").await?;
    assert_eq!((&guests.body["total"], guests.journal.requests.len()), (&json!(120), 3), "{guests}");
    let sql = "SELECT count(DISTINCT vmid) FROM guest_config JOIN nics USING (vmid) JOIN disks USING (vmid)";
    let configs = ask(&rig, sql).await?;
    assert_eq!((&configs.body["rows"], configs.journal.requests.len()), (&json!([[120]]), 123), "{configs}");
    assert_eq!(ask(&rig, "SELECT storage, free FROM storages").await?.journal.requests.len(), 3);
    assert!(ask(&rig, "SELECT 1 + 1").await?.journal.is_empty());
    Ok(())
}

#[tokio::test]
async fn a_plain_condition_saves_reads_and_changes_no_answer() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    let mut wrong = Vec::new();
    for (sql, reads) in [
        ("SELECT mac FROM nics WHERE vmid = 100", 1),
        ("select mac from \"NICS\" as n where n.[vmid] == '100' and bridge = 'vmbr0' order by 1", 1),
        ("SELECT mac FROM nics WHERE guest IN ('WEB', 'it''s') /* OR 1 */", 1),
        ("SELECT mac FROM nics WHERE vmid BETWEEN 100 AND 102 AND (vlan = 1 OR vlan IS NULL)", 3),
        ("SELECT mac FROM guests JOIN nics USING (cluster, vmid) WHERE name LIKE 'n%'", 2),
        ("SELECT mac FROM nics n, guests g WHERE g.vmid = n.vmid AND node = 'pve3' AND type = 'qemu'", 2),
        (
            "SELECT mac FROM nics n LEFT JOIN guests g ON g.vmid = n.vmid JOIN disks d ON d.vmid = g.vmid WHERE d.vmid = 100",
            ALL,
        ),
        (
            "SELECT mac, size FROM guests g LEFT JOIN nics n ON n.vmid = g.vmid LEFT JOIN disks USING (vmid) WHERE pool = 'prod'",
            2,
        ),
        ("SELECT mac FROM nics WHERE vmid = 100 UNION SELECT mac FROM nics WHERE vmid = 200", 2),
        ("SELECT name FROM guests WHERE vmid IN (SELECT vmid FROM nics WHERE vmid > 208)", 2),
        ("SELECT mac FROM nics WHERE vmid = 555", 0),
        // Each of these looks narrow, and is not.
        ("SELECT mac FROM nics WHERE vmid = 100 OR bridge = 'vmbr0'", ALL),
        ("SELECT mac FROM nics WHERE NOT vmid = 100", ALL),
        ("SELECT mac FROM nics WHERE vmid = 100 + 1", ALL),
        ("SELECT mac FROM nics WHERE 0 BETWEEN 0 AND vmid = 1", ALL),
        ("SELECT mac FROM nics WHERE CASE WHEN 1 AND vmid = 100 AND 1 THEN 0 ELSE 1 END", ALL),
        ("SELECT count(*) FILTER (WHERE vmid = 100), count(*) FROM nics", ALL),
        ("SELECT mac, (SELECT count(*) FROM nics) FROM nics WHERE vmid = 100", ALL),
        ("SELECT b.mac FROM nics a JOIN nics b USING (bridge) WHERE a.vmid = 100", ALL),
        ("SELECT mac FROM guests, nics WHERE name = 'web'", ALL),
        ("SELECT count(*) FROM guests JOIN nics USING (vmid)", ALL),
        ("SELECT name FROM guests g LEFT JOIN nics n USING (vmid) WHERE n.vmid IS NULL", ALL),
        (
            "SELECT mac FROM guests g, nics n LEFT JOIN disks d ON n.vmid = g.vmid WHERE g.vmid = 100 AND d.vmid > 0",
            ALL,
        ),
        ("SELECT (SELECT count(*) FROM nics WHERE name = 'web') FROM guests", ALL),
        (
            "WITH guests(vmid, name) AS (VALUES (200, 'web')) SELECT mac FROM guests JOIN nics USING (vmid) WHERE name = 'web'",
            ALL,
        ),
    ] {
        let narrowed = ask(&rig, sql).await?;
        // A mention of a table that is not understood makes the tool read all of it.
        let whole = ask(&rig, &format!("SELECT * FROM ({sql}) WHERE 'nics' <> 'disks'")).await?;
        ensure!(count(&whole, "/config") == ALL, "{sql}\n{whole}");
        if narrowed.body["rows"] != whole.body["rows"] || count(&narrowed, "/config") != reads {
            wrong.push(format!("{sql}: expected {reads} configs and {}\n{narrowed}", whole.body["rows"]));
        }
    }
    ensure!(wrong.is_empty(), "{}", wrong.join("\n"));
    Ok(())
}

#[tokio::test]
async fn a_condition_on_the_node_reads_only_that_node() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    rig.pve.merge("settings.tick = 0".parse()?)?;
    for table in ["updates", "bridges", "volumes", "storages", "firewall_rules", "events"] {
        let narrowed =
            ask(&rig, &format!("SELECT * FROM {table} WHERE node = 'PVE1' ORDER BY 1, 2, 3")).await?;
        let mut paths = narrowed.journal.requests.iter().map(|request| &request.path);
        let is_shared = |path: &str| table == "storages" && path.contains("/storage/nas/");
        assert!(
            paths.all(|path| path.starts_with("/nodes/pve1/")
                || !path.starts_with("/nodes/")
                || is_shared(path)),
            "{narrowed}"
        );
        let whole =
            ask(&rig, &format!("SELECT * FROM {table} WHERE node = 'pve1' OR 0 ORDER BY 1, 2, 3")).await?;
        assert_eq!(narrowed.body["rows"], whole.body["rows"], "{table}");
    }
    Ok(())
}
