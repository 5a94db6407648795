//! Generated clusters, and the faults that befall them.

use anyhow::{Context, Result};
use fake_pve::{Cluster, Fault, Version, state::guest::Kind};
use serde_json::json;

use super::dice::Dice;
use crate::fault;

/// A built-in cluster with up to a dozen twists. Most start from `homelab`, where the tools' examples work.
pub fn cluster(dice: &mut Dice) -> Result<Cluster> {
    let mut cluster =
        Cluster::load(dice.pick(["homelab"; 7].into_iter().chain(["degraded", "single", "generated:40"])))?;
    cluster.version = if dice.one_in(2) { Version::V8 } else { Version::V9 };
    for _ in 0..dice.below(13) {
        let twist = if dice.one_in(8) { cluster_twist(&cluster, dice) } else { guest_twist(&cluster, dice) };
        cluster.merge(twist.parse()?).context(twist)?;
    }
    Ok(cluster)
}

pub fn vmids(cluster: &Cluster) -> Vec<u32> {
    Kind::BOTH.into_iter().flat_map(|kind| cluster.guests(kind).keys().copied()).collect()
}

fn guest_twist(cluster: &Cluster, dice: &mut Dice) -> String {
    let vmid = dice.pick(vmids(cluster));
    let Some((kind, guest)) = cluster.find_guest(vmid).filter(|(_, guest)| !guest.is_template()) else {
        return String::new();
    };
    let (at, disk) = (format!("{}.{vmid}", kind.name()), format!("local-lvm:vm-{vmid}-disk"));
    dice.pick([
        format!("{at}.status = 'stopped'"),
        format!("{at}.status = 'running'"),
        format!("{at}.config.protection = 1"),
        format!("{at}.config.lock = 'backup'"),
        format!("{at}.config.tags = 'prod'"),
        format!("{at}.config.unused1 = '{disk}-7'"),
        format!(
            "{at}.config.{} = '{disk}-8,size=4G{}'",
            kind.pick("scsi1", "mp0"),
            kind.pick("", ",mp=/srv")
        ),
        format!("{at}.snapshots.older.time = 2026-01-01T00:00:00Z"),
        format!(
            "pools.mcp-smoke = {{}}\n{at}.pool = 'mcp-smoke'\n{at}.config.{} = 'mcp-smoke-{vmid}'",
            kind.name_key()
        ),
        format!(
            "ha.resources.'{}'.state = '{}'",
            kind.service_id(vmid),
            if guest.is_running() { "started" } else { "stopped" }
        ),
    ])
}

fn cluster_twist(cluster: &Cluster, dice: &mut Dice) -> String {
    let node = dice.pick(cluster.nodes.keys().skip(1).cloned());
    let storage = dice.pick(cluster.storage.keys().cloned());
    dice.pick([
        format!("storage.{storage}.options.prune-backups = 'keep-last=1'"),
        format!("storage.{storage}.offline = true"),
        if node.is_empty() { String::new() } else { format!("nodes.{node}.status = 'offline'") },
        "settings.report_lag = 14".into(),
        "settings.tasks.'*'.requests = 2".into(),
        "quorate = false".into(),
        "login.grants.'/' = ['PVEVMAdmin', 'PVEDatastoreUser', 'PVESDNUser']".into(),
    ])
}

/// No fault lasts for ever, so that every call ends.
pub fn any_fault(dice: &mut Dice, echo: &str) -> Fault {
    let on = dice.pick(["POST /**", "POST /**", "PUT /**", "DELETE /**", "GET /**", "* /**"]);
    let mut keys = dice.pick([
        json!({ "do": "drop-reply" }),
        json!({ "do": "drop" }),
        json!({ "do": "cut-body" }),
        json!({ "do": "bad-json" }),
        json!({ "do": "status", "status": 596, "handled": true }),
        json!({ "do": "status", "status": 502, "body": "<html><title>Bad Gateway</title></html>" }),
        json!({ "do": "status", "status": 595 }),
        json!({ "do": "status", "status": 500, "reason": echo }),
        json!({ "do": "reply", "body": r#"{"data":null}"# }),
        json!({ "do": "reply", "data": [{}, 7, { "vmid": -1, "node": "..", "type": "qemu" }] }),
        json!({ "do": "task-fail", "exit": echo, "log": [echo] }),
        json!({ "do": "task-warn" }),
        json!({ "do": "task-slow" }),
    ]);
    (keys["on"], keys["after"], keys["times"]) =
        (on.into(), dice.pick([0, 0, 1, 2]).into(), dice.pick([1, 1, 3]).into());
    fault(keys)
}
