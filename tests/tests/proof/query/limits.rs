//! What a statement may not do, and how much it may take.

use anyhow::{Result, ensure};
use proxmox_mcp_tests::{Call, Rig};
use serde_json::json;

use super::{ask, query};
use crate::{fault, for_each};

const ENDLESS: &str = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)";

#[tokio::test]
async fn anything_but_one_select_is_refused() -> Result<()> {
    let (rig, folder) = (Rig::homelab(&[]).await?, tempfile::tempdir()?);
    let file = folder.path().join("copy.db").display().to_string();
    let statements = [
        "DELETE FROM guests",
        "WITH x AS (SELECT 1) DELETE FROM guests",
        "WITH x AS (SELECT 1) UPDATE guests SET name = 'a' RETURNING vmid",
        "SELECT 1; DROP TABLE guests",
        "SELECT 1; SELECT 2",
        "CREATE TABLE x (y)",
        &format!("VACUUM INTO '{file}'"),
        &format!("ATTACH '{file}' AS other"),
        &format!("SELECT load_extension('{file}')"),
        "PRAGMA hard_heap_limit = 1",
        "SELECT * FROM pragma_hard_heap_limit",
        "EXPLAIN SELECT 1",
        "SELECT :name",
        "SELECT 1\0; DELETE FROM guests",
        "-- nothing",
        &format!("SELECT {}1", "(".repeat(30_000)),
        &format!("SELECT '{}'", "x".repeat(70_000)),
    ];
    for_each(statements.map(query), async |call| rig.call(call).await?.expect_refusal("TOOL_INPUT_INVALID"))
        .await?;
    ensure!(std::fs::read_dir(folder.path())?.next().is_none(), "a statement wrote a file");
    Ok(())
}

#[tokio::test]
async fn a_statement_is_stopped_at_each_limit() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    for (sql, words) in [
        ("SELECT zeroblob(1000000000)".to_owned(), "256 KiB"),
        (
            format!("{ENDLESS} SELECT group_concat(zeroblob(9000) || i) FROM (SELECT i FROM n LIMIT 100)"),
            "256 KiB",
        ),
    ] {
        let outcome = rig.call(&query(&sql)).await?;
        assert!(outcome.is_error && outcome.says(words), "{sql}: {outcome}");
    }
    let slow = query(&format!("{ENDLESS} SELECT count(*) FROM n")).with(&json!({ "timeout": 1 }));
    let outcome = rig.call(&slow).await?;
    assert!(outcome.is_error && outcome.says("stopped after its limit of 1 s"), "{outcome}");
    Ok(())
}

/// In a process of its own, since statements that run at one time share the limit on memory.
#[tokio::test]
async fn a_statement_that_takes_too_much_memory_fails_alone() -> Result<()> {
    use crate::client::{Client, Generation, server};
    let rig = Rig::homelab(&[]).await?;
    let mut client = Client::connect(&mut server(&rig.pve.env()), Generation::Stateless).await?;
    let reply = client.call(&query(&format!("{ENDLESS} SELECT zeroblob(200000) FROM n ORDER BY -i"))).await?;
    assert!(reply["error"].to_string().contains("128 MiB"), "{reply}");
    assert_eq!(client.call(&query("SELECT count(*) FROM guests")).await?["rows"], json!([[20]]));
    Ok(())
}

#[tokio::test]
async fn a_slow_statement_holds_up_no_other_call() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    let slow = query(&format!("{ENDLESS} SELECT count(*) FROM n, nodes"));
    let others = async {
        crate::arrival(&rig.pve, |request| request.path == "/cluster/resources").await?;
        tokio::time::sleep(std::time::Duration::from_millis(200)).await;
        rig.call(&Call::new("proxmox_get_resource", json!({ "vmid": 100 }))).await?.expect_success()?;
        ask(&rig, "SELECT 1").await.map(drop)
    };
    tokio::select! {
        biased;
        outcome = rig.call(&slow) => anyhow::bail!("the endless statement ended first: {}", outcome?),
        done = others => done,
    }
}

#[tokio::test]
async fn what_is_not_read_by_the_deadline_is_named() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    rig.pve.inject(fault(json!({ "on": "GET /nodes/pve3/**", "do": "hang", "times": 0 })));
    let outcome = rig.call(&query("SELECT count(*) FROM nics").with(&json!({ "timeout": 5 }))).await?;
    assert_eq!(outcome.body["rows"], json!([[15]]), "{outcome}");
    assert_eq!(outcome.body["not_read"][0]["missing"], "guest 105, 106, 203, 207, 208");
    assert!(outcome.says("not read in time"));
    Ok(())
}

#[tokio::test]
async fn pages_fit_the_result_limit_and_add_up_to_the_whole() -> Result<()> {
    let rig = Rig::homelab(&[("PROXMOX_MAX_RESULT_CHARS", "4000")]).await?;
    let call = query(&format!("{ENDLESS} SELECT i, 'some words to fill the page' FROM n LIMIT 200"));
    let (mut numbers, mut offset) = (Vec::new(), json!(0));
    while !offset.is_null() {
        let page = rig.call(&call.clone().with(&json!({ "offset": offset }))).await?.body;
        assert!(
            page.to_string().len() <= 4000 && page["total"] == 200 && page["truncated"].is_null(),
            "{page}"
        );
        numbers.extend(page["rows"].as_array().into_iter().flatten().filter_map(|row| row[0].as_u64()));
        offset = page["next_offset"].clone();
    }
    assert_eq!(numbers, (1..=200).collect::<Vec<u64>>());
    Ok(())
}
