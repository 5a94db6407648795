//! Guests that are made at the same time, without an id.

use std::{collections::BTreeSet, slice, sync::Arc};

use anyhow::{Context, Result};
use futures::future::join_all;
use proxmox_mcp::{Caller, Engine};
use proxmox_mcp_tests::{Call, Rig, VERSIONS, homelab, object};
use serde_json::{Value, json};

use crate::fault;

const TEMPLATE: &str = "local:vztmpl/debian-12-standard_12.7-1_amd64.tar.zst";

/// VMs, containers and clones, each named after its number.
fn twenty_creates() -> Vec<Call> {
    let create = |number: usize| {
        let name = format!("new-{number}");
        match number % 3 {
            0 => Call::new("proxmox_create_vm", json!({ "name": name, "disk_size": 1 })),
            1 => Call::new("proxmox_create_container", json!({ "hostname": name, "ostemplate": TEMPLATE })),
            _ => Call::new("proxmox_clone_resource", json!({ "source_vmid": 9000, "name": name })),
        }
    };
    (0..20).map(|number| create(number).with(&json!({ "confirm": true, "wait": true }))).collect()
}

/// Makes them all at once, shared among `servers`, and checks that each reply's id leads to that call's own guest.
async fn create_all(rig: &Rig, servers: &[Arc<Engine>]) -> Result<BTreeSet<u64>> {
    let calls = twenty_creates();
    let replies = calls
        .iter()
        .zip(servers.iter().cycle())
        .map(|(call, server)| server.call(call.tool, object(&call.args), Caller::default()));
    let replies = join_all(replies).await;
    let state = rig.pve.state();
    let mut vmids = BTreeSet::new();
    for (number, reply) in replies.into_iter().enumerate() {
        let outcome = rig.outcome(reply)?;
        outcome.expect_success()?;
        let vmid = outcome.body.get("new_vmid").unwrap_or(&outcome.body["vmid"]).as_u64().context("no id")?;
        let id = vmid.to_string();
        let names: [&Value; 2] =
            [&state["qemu"][&id]["config"]["name"], &state["lxc"][&id]["config"]["hostname"]];
        assert!(names.contains(&&json!(format!("new-{number}"))), "{vmid} is {names:?}\n{outcome}");
        vmids.insert(vmid);
    }
    Ok(vmids)
}

#[tokio::test]
async fn twenty_creates_at_once_get_the_twenty_lowest_free_ids() -> Result<()> {
    for version in VERSIONS {
        let rig = Rig::start(homelab(version)?, &[]).await?;
        assert_eq!(create_all(&rig, slice::from_ref(&rig.engine)).await?, (109..129).collect());
    }
    Ok(())
}

#[tokio::test]
async fn they_do_when_someone_else_takes_ids_in_between() -> Result<()> {
    for version in VERSIONS {
        let rig = Rig::start(homelab(version)?, &[]).await?;
        let theirs = json!({ "lxc": { "115": { "node": "pve3" }, "128": { "node": "pve2" } } });
        rig.pve.inject(fault(json!({ "on": "POST /nodes/**", "do": "state", "state": theirs })));
        let vmids = create_all(&rig, slice::from_ref(&rig.engine)).await?;
        assert!(vmids.len() == 20 && !vmids.contains(&115) && !vmids.contains(&128), "{vmids:?}");
        assert!(rig.pve.clear_faults().is_empty());
    }
    Ok(())
}

#[tokio::test]
async fn they_do_when_twenty_servers_make_one_each() -> Result<()> {
    let mut rig = Rig::homelab(&[]).await?;
    let mut servers = Vec::new();
    for _ in 0..20 {
        rig.restart_server(&[])?;
        servers.push(rig.engine.clone());
    }
    assert_eq!(create_all(&rig, &servers).await?.len(), 20);
    Ok(())
}
