//! "What if these nodes failed?"

use itertools::Itertools;

use super::{
    ceph::Ceph,
    failover::{self, Departure},
    quorum::Quorum,
};
use crate::{
    engine::Node,
    tools::common::{ContentFilter, GuestRow, Stranded, counted, joined, prelude::*, require_node, span},
};

const ON_CEPH: &str = "Ceph would stop serving some or all of its data, so guests on it hang on every node.";

/// Each part that cannot be read is named under `not_checked`, and the others are answered all the same.
pub(crate) async fn without_nodes(pve: &Reader, lost: &[NodeName]) -> Result<Value> {
    let model = pve.model();
    let inventory = model.inventory().await?;
    lost.iter().try_for_each(|name| require_node(&inventory.nodes, "without_nodes", name))?;
    let lost: Vec<NodeName> = lost.iter().cloned().sorted().dedup().collect();
    let (under_ha, others): (Vec<&GuestRow>, Vec<&GuestRow>) = inventory
        .guests
        .iter()
        .filter(|row| lost.contains(&row.guest.node))
        .partition(|row| failover::is_kept_running(row));
    let quorum = Quorum::without(pve, &lost).await?;
    let (ceph, restarts, backups, hidden) = tokio::join!(
        ceph_without(pve, &inventory.nodes, &lost),
        restarts(pve, &under_ha, &lost, &quorum),
        backups_on(pve, &inventory.storage_states, &lost),
        model.hidden_guests(),
    );

    let mut not_checked = Vec::new();
    let mut note = |what: &str, error: Error| not_checked.push(format!("{what}: {error}"));
    let ceph = ceph.map_err(|error| note("Ceph", error)).ok().flatten();
    let restarts = restarts.unwrap_or_else(|error| {
        let unknown = json!({ "outcome": "unknown", "reason": error.message });
        note("Where HA would restart guests", error);
        under_ha.iter().map(|row| merged(identity(row), unknown.clone())).collect()
    });
    let hidden = hidden.map_or_else(|error| Some(error.message), |hidden| hidden.reason());
    not_checked.extend(hidden.map(|reason| format!("Guests that the token cannot see: {reason}")));

    let mut summary = vec![match quorum.holds() {
        true => format!("Without {} the cluster keeps its quorum.", joined(&lost, ", ")),
        false => format!("Without {} there is NO quorum: {}.", joined(&lost, ", "), quorum.in_words()),
    }];
    let resetting = if quorum.holds() { Vec::new() } else { nodes_that_reset(&inventory.guests, &lost) };
    if !resetting.is_empty() {
        summary.push(format!("HA resets {} too, which stops all guests there.", resetting.join(", ")));
    }
    if ceph.as_ref().is_some_and(|ceph| ceph["available"] == false) {
        summary.push(ON_CEPH.to_owned());
    }
    let restarted = restarts.iter().filter(|row| row["outcome"] == "restarts").count();
    let running = others.iter().filter(|row| row.status != "stopped").count();
    summary.push(format!(
        "HA restarts {restarted} of {}. Outside HA, {} would stay down.",
        counted(restarts.len(), "guest"),
        counted(running, "running guest")
    ));

    let described = |row: &&GuestRow| merged(identity(row), json!({ "status": row.status }));
    let others: Vec<Value> =
        others.iter().sorted_by_key(|row| row.status == "stopped").map(described).collect();
    let mut reply = json!({
        "without_nodes": lost,
        "summary": summary.join(" "),
        "quorum": {
            "quorate": quorum.holds(), "votes_left": quorum.left, "votes_needed": quorum.needed(),
            "votes": quorum.total, "nodes_that_reset": resetting,
        },
        "ceph": ceph,
    });
    if !not_checked.is_empty() {
        reply["not_checked"] = not_checked.into();
    }
    let lists = [("ha_guests", restarts), ("unreachable_guests", others), ("unreachable_backups", backups)];
    Ok(pve.fit(|cap| {
        let mut reply = reply.clone();
        for (key, rows) in &lists {
            reply[*key] = rows.iter().take(cap).cloned().collect();
            if rows.len() > cap {
                reply["omitted"][*key] = (rows.len() - cap).into();
            }
        }
        reply
    }))
}

fn identity(row: &GuestRow) -> Value {
    json!({ "vmid": row.vmid(), "name": row.name, "node": row.node() })
}

/// A node that runs HA guests resets itself when it loses quorum.
fn nodes_that_reset(guests: &[GuestRow], lost: &[NodeName]) -> Vec<String> {
    let kept = guests.iter().filter(|row| failover::is_kept_running(row) && !lost.contains(&row.guest.node));
    kept.map(|row| row.node().to_owned()).sorted().dedup().collect()
}

/// `None` if no node runs Ceph.
async fn ceph_without(pve: &Reader, nodes: &[Node], lost: &[NodeName]) -> Result<Option<Value>> {
    for node in nodes.iter().filter(|node| node.online) {
        if let Some(ceph) = Ceph::read(pve, &node.name).await? {
            let pools =
                pve.model().read_list(api!["nodes", node.name, "ceph", "pool"], &["pool_name"]).await?;
            return Ok(Some(ceph.without(lost, &pools)));
        }
    }
    Ok(None)
}

/// What becomes of each HA guest, beginning with those that do not come back.
async fn restarts(
    pve: &Reader,
    guests: &[&GuestRow],
    lost: &[NodeName],
    quorum: &Quorum,
) -> Result<Vec<Value>> {
    if guests.is_empty() {
        return Ok(Vec::new());
    }
    let halt = match quorum.holds() {
        true => failover::why_ha_is_idle(pve).await?.pop().map(|hazard| hazard.reason),
        false => Some("HA does nothing without quorum.".to_owned()),
    };
    if let Some(reason) = halt {
        let outcome = json!({ "outcome": "stays_down", "reason": reason });
        return Ok(guests.iter().map(|row| merged(identity(row), outcome.clone())).collect());
    }
    let mut rows = Vec::new();
    for (row, placement) in failover::place(pve, guests, lost, Departure::Sudden).await? {
        let unknown = |error: Error| json!({ "outcome": "unknown", "reason": error.message });
        let outcome = match placement {
            Ok(Ok(target)) => restart_on(pve, &row.guest, &target).await.unwrap_or_else(unknown),
            Ok(Err(Stranded::CannotStart(why))) => json!({ "outcome": "cannot_start", "reason": why }),
            Ok(Err(Stranded::NoRoom(why))) => json!({ "outcome": "no_memory", "reason": why }),
            Err(error) => unknown(error),
        };
        rows.push(merged(identity(row), outcome));
    }
    rows.sort_by_key(|row| row["outcome"] == "restarts");
    Ok(rows)
}

/// A guest that starts from a replica loses what it has written since the last replication.
async fn restart_on(pve: &Reader, guest: &Guest, target: &str) -> Result<Value> {
    let restart = json!({ "outcome": "restarts", "on": target });
    let is_to_target = |job: &&Value| job["guest"] == json!(guest.vmid) && job["target"] == target;
    if !pve.model().replication_jobs().await?.iter().any(|job| is_to_target(&job)) {
        return Ok(restart);
    }
    let (runs, now) =
        tokio::try_join!(pve.model().list(api!["nodes", guest.node, "replication"]), pve.now())?;
    let last_sync =
        runs.iter().find(is_to_target).and_then(|run| run.integer("last_sync")).filter(|time| *time > 0);
    Ok(match last_sync.map(|time| (now - time).max(0)) {
        Some(age) => {
            merged(restart, json!({ "loses": format!("the last {}", span(age)), "replica_age_seconds": age }))
        }
        None => {
            json!({ "outcome": "cannot_start", "reason": format!("its replication to {target} has never run") })
        }
    })
}

/// A row for each storage for backups that no remaining node reaches, unless it is known to be empty.
async fn backups_on(pve: &Reader, states: &[Value], lost: &[NodeName]) -> Vec<Value> {
    let is_lost = |state: &Value| lost.iter().any(|node| state["node"] == **node);
    let mut rows: Vec<Value> = Vec::new();
    for state in states {
        let is_reached = |other: &Value| {
            other["storage"] == state["storage"] && other["status"] == "available" && !is_lost(other)
        };
        let is_listed = rows.iter().any(|row| row["storage"] == state["storage"]);
        let is_spared = state.flag("shared") && (is_listed || states.iter().any(is_reached));
        if !is_lost(state) || !state.lists("content", "backup") || is_spared {
            continue;
        }
        let (Ok(node), Ok(storage)) =
            (state.text("node").parse::<NodeName>(), state.text("storage").parse::<StorageId>())
        else {
            continue;
        };
        let filter = ContentFilter { content: Some("backup"), vmid: None };
        let content = match filter.read::<Backup>(pve, &node, &storage).await {
            Ok(backups) if backups.is_empty() => continue,
            Ok(backups) => {
                let owners =
                    backups.iter().filter_map(|backup| backup.volid.parse::<Volid>().ok()?.backup_of()?.1);
                json!({ "backups": backups.len(), "of_guests": owners.sorted().dedup().collect::<Vec<_>>() })
            }
            Err(error) => json!({ "backups": null, "reason": error.message }),
        };
        rows.push(merged(json!({ "storage": storage, "node": node }), content));
    }
    rows
}

#[derive(Deserialize)]
struct Backup {
    volid: String,
}
