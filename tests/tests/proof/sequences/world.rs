//! Generated clusters, and the faults that befall them.

use std::sync::LazyLock;

use anyhow::{Context, Result};
use fake_pve::{Cluster, state::guest::Kind};
use proxmox_mcp_tests::{Outcome, VERSIONS, homelab, properties::flattened};
use serde_json::{Value, json};

use super::{dice::Dice, leftovers, ties::hidden_tie};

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
        let twist = match dice.below(10) {
            0..5 => guest_twist(&cluster, dice),
            5 => cluster_twist(&cluster, dice),
            6 | 7 => leftovers::episode(&cluster, dice).map(|(left, _)| left).unwrap_or_default(),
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

/// The requests that a fault waits for, and how many of them pass first.
pub(super) struct Target {
    places: Vec<String>,
    after: usize,
}

impl Target {
    /// One of the first reads.
    pub(super) fn a_read(dice: &mut Dice) -> Self {
        Self { places: vec!["GET /**".into()], after: dice.pick([0, 0, 1, 2, 3, 5, 8]) }
    }

    /// The first or second write of any kind.
    pub(super) fn a_write(dice: &mut Dice) -> Self {
        let places = ["POST /**", "PUT /**", "DELETE /**", "SSH /*/exec"].map(String::from).into();
        Self { places, after: dice.pick([0, 0, 0, 1]) }
    }

    /// Any step that the call's preview lists, or any read: one that the preview made, or one that follows the writes.
    pub(super) fn any_step(preview: &Outcome, dice: &mut Dice) -> Self {
        if dice.one_in(3) {
            return Self { after: dice.below(preview.journal.requests.len() + 4), ..Self::a_read(dice) };
        }
        let steps = flattened(&preview.body["steps"]);
        let requests = steps
            .iter()
            .filter_map(|step| Some(format!("{} {}", step["method"].as_str()?, step["path"].as_str()?)));
        let requests: Vec<_> = requests.collect();
        let chosen = dice.below(requests.len());
        let Some(request) = requests.get(chosen) else { return Self::a_write(dice) };
        Self {
            places: vec![request.clone()],
            after: requests[..chosen].iter().filter(|earlier| *earlier == request).count(),
        }
    }
}

/// One fault, once for each kind of request that it may hit. None lasts for ever, so that every call ends.
pub(super) fn any_faults(target: Target, dice: &mut Dice, echo: &str) -> Vec<Value> {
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
    keys["after"] = target.after.into();
    keys["times"] = dice.pick([1, 1, 3]).into();
    let on = |place: String| {
        keys["on"] = place.into();
        keys.clone()
    };
    target.places.into_iter().map(on).collect()
}
