//! Generated clusters, and the faults that befall them.

use std::sync::LazyLock;

use anyhow::{Context, Result};
use fake_pve::{Cluster, state::guest::Kind};
use proxmox_mcp_tests::{Call, VERSIONS, homelab, tiers::Tier};
use serde_json::{Value, json};

use super::{dice::Dice, ties::hidden_tie};

/// A built-in cluster with up to a dozen twists, and how to make it again. Most start from `homelab`, where the
/// tools' examples work.
pub(super) fn cluster(dice: &mut Dice) -> Result<(Cluster, String)> {
    static BUILT_IN: LazyLock<[(&str, Cluster); 4]> = LazyLock::new(|| {
        ["homelab", "degraded", "single", "generated:40"]
            .map(|name| {
                (name, if name == "homelab" { homelab(VERSIONS[0]).ok() } else { Cluster::load(name).ok() })
            })
            .map(|(name, cluster)| (name, cluster.expect("the cluster is built in")))
    });
    let (name, cluster) = &BUILT_IN[dice.pick([0, 0, 0, 0, 0, 0, 0, 1, 2, 3])];
    let mut cluster = Cluster { version: VERSIONS[dice.below(VERSIONS.len())], ..cluster.clone() };
    let mut recipe = format!("{name} on PVE {}", cluster.version.release());
    for _ in 0..dice.below(13) {
        let twist = match dice.below(8) {
            0..5 => guest_twist(&cluster, dice),
            5 => cluster_twist(&cluster, dice),
            _ => hidden_tie(&cluster, dice),
        };
        recipe = format!("{recipe}; {}", twist.replace('\n', "; "));
        cluster.merge(twist.parse()?).context(twist)?;
    }
    Ok((cluster, recipe))
}

pub(super) fn vmids(cluster: &Cluster) -> Vec<u32> {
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
        // A node on its own has no quorum to lose.
        if cluster.name.is_some() { "quorate = false".into() } else { String::new() },
        "login.grants.'/' = ['PVEVMAdmin', 'PVEDatastoreUser', 'PVESDNUser']".into(),
    ])
}

/// One fault, once for each kind of request that it may hit. None lasts for ever, so that every call ends.
pub(super) fn any_faults(call: &Call, dice: &mut Dice, echo: &str) -> Vec<Value> {
    let hits_reads = call.tier() == Tier::Read || dice.one_in(3);
    let places: &[_] =
        if hits_reads { &["GET /**"] } else { &["POST /**", "PUT /**", "DELETE /**", "SSH /*/exec"] };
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
    keys["after"] = dice.pick(if hits_reads { [0, 0, 1, 2] } else { [0, 0, 0, 1] }).into();
    keys["times"] = dice.pick([1, 1, 3]).into();
    let on = |place: &&str| {
        keys["on"] = (*place).into();
        keys.clone()
    };
    places.iter().map(on).collect()
}
