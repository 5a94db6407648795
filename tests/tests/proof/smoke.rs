//! The live smoke run leaves a cluster as it found it, whatever goes wrong.

use std::{collections::BTreeMap, future::pending};

use anyhow::Result;
use fake_pve::Cluster;
use proxmox_mcp::tools;
use proxmox_mcp_tests::{
    Rig,
    calls::DESTRUCTIVE_ENABLED,
    smoke::{Scratch, read_everything},
};
use serde_json::{Value, json};

use crate::{arrival, fault};

fn belongings(rig: &Rig) -> [Value; 4] {
    let state = rig.pve.state();
    ["qemu", "lxc", "volumes", "pools"].map(|section| state[section].clone())
}

async fn scratch(rig: &Rig) -> Result<Scratch> {
    Scratch::choose(&rig.engine, &BTreeMap::new()).await
}

#[tokio::test]
async fn the_reads_try_every_read_tool_and_change_nothing() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    assert_eq!(
        read_everything(&rig.engine).await?,
        tools::ALL.iter().filter(|tool| !tool.is_gated()).count()
    );
    assert!(rig.pve.take_journal().requests.iter().all(|request| request.method == "GET"));
    rig.pve.inject(fault(json!({ "on": "GET /access/roles", "do": "status", "times": 0 })));
    assert!(read_everything(&rig.engine).await.is_err());
    Ok(())
}

#[tokio::test]
async fn the_scratch_container_and_a_pool_made_for_it_are_removed() -> Result<()> {
    let mut cluster = Cluster::load("homelab")?;
    cluster.merge(toml::toml! { pools.mcp-smoke = "<remove>" lxc.290.pool = "<remove>" })?;
    let rig = Rig::start(cluster, &[DESTRUCTIVE_ENABLED]).await?;
    let before = belongings(&rig);
    scratch(&rig).await?.run(pending::<()>()).await?;
    assert!(rig.pve.take_journal().lost().any(|lost| lost.subject.starts_with("guest")));
    assert_eq!(belongings(&rig), before);
    Ok(())
}

#[tokio::test]
async fn it_is_removed_after_a_failure_or_an_interruption() -> Result<()> {
    let rig = Rig::homelab(&[DESTRUCTIVE_ENABLED]).await?;
    let before = belongings(&rig);
    for (on, action) in
        [("POST /nodes/*/lxc", "drop-reply"), ("POST /nodes/*/lxc/*/status/shutdown", "task-fail")]
    {
        rig.pve.inject(fault(json!({ "on": on, "do": action })));
        assert!(scratch(&rig).await?.run(pending::<()>()).await.is_err(), "{on}");
        rig.pve.settle();
        assert_eq!(belongings(&rig), before, "{on}");
    }
    rig.pve.take_journal();
    rig.pve.inject(fault(json!({ "on": "POST /nodes/*/lxc/*/status/start", "do": "hang" })));
    let started = arrival(&rig.pve, |request| request.path.ends_with("/status/start"));
    assert_eq!(
        scratch(&rig).await?.run(started).await.map_err(|why| why.to_string()),
        Err("interrupted".into())
    );
    assert_eq!(belongings(&rig), before);
    Ok(())
}

#[tokio::test]
async fn a_container_that_took_its_id_first_is_left_alone() -> Result<()> {
    let rig = Rig::homelab(&[DESTRUCTIVE_ENABLED]).await?;
    let scratch = scratch(&rig).await?;
    rig.pve.merge(toml::toml! { lxc.109 = { node = "pve1", config = { hostname = "mcp-smoke-other" } } })?;
    assert!(scratch.run(pending::<()>()).await.is_err());
    assert_eq!(rig.pve.take_journal().effects, []);
    Ok(())
}
