//! Which of today's backups a new job would prune when it first runs.

use std::collections::{BTreeSet, HashMap};

use super::{
    coverage::Job,
    pruning::{next_runs, retention_of},
};
use crate::{
    engine::Endpoint,
    pve::retention::Retention,
    tools::common::{GuestRow, counted, definition_of, joined, prelude::*},
};

const MOST_NAMED: usize = 20;

/// A row of Proxmox's dry run of a prune.
#[derive(Deserialize)]
#[serde(from = "Value")]
struct Candidate {
    volid: String,
    vmid: Option<Vmid>,
    kind: String,
    time: i64,
    /// A retention neither counts nor erases a backup that is protected, or whose file was renamed.
    is_exempt: bool,
}

impl From<Value> for Candidate {
    fn from(row: Value) -> Self {
        Self {
            volid: row.text("volid").to_owned(),
            vmid: row.vmid(),
            kind: row.text("type").to_owned(),
            time: row.integer("ctime").unwrap_or(0),
            is_exempt: matches!(row.text("mark"), "protected" | "renamed"),
        }
    }
}

/// Names the backups that go, if any do. `request` is the one that makes the job.
///
/// Proxmox's dry run cannot allow for the backup that the run itself adds, so it serves only as the list.
pub(super) async fn pruned_by(pve: &Reader, request: &Endpoint) -> Result<Option<String>> {
    let settings: Value =
        request.params().iter().map(|(key, value)| (key.as_str(), value.as_str())).collect();
    let retention = retention_of(pve, &settings).await?;
    let Retention::Prunes(rule) = &retention else { return Ok(None) };
    let storage: StorageId = settings.text("storage").parse()?;
    let (rights, guests, definition, runs) = tokio::try_join!(
        pve.rights(),
        pve.model().guests(),
        definition_of(pve, &storage),
        next_runs(pve, settings.text("schedule"))
    )?;
    let Some(first_run) = runs.first() else { return Ok(None) };
    let job = Job::new(settings, &rights);
    let has_storage = |row: &GuestRow| definition["nodes"].is_null() || definition.lists("nodes", row.node());
    let chosen: Vec<&GuestRow> =
        guests.iter().filter(|row| job.covers(row) != Some(false) && has_storage(row)).collect();
    // A guest is backed up by its own node, to that node's copy of a local storage.
    let mut nodes = Vec::from_iter(BTreeSet::from_iter(chosen.iter().map(|row| &row.guest.node)));
    if definition.flag("shared") {
        let online = pve.nodes().await?;
        nodes.sort_by_key(|name| !online.iter().any(|node| node.online && node.name == **name));
        nodes.truncate(1);
    }
    let mut pruned = BTreeSet::new();
    for (node, read) in pve.model().each(nodes).read(|node| candidates_on(pve, node, &storage, rule)).await {
        let (candidates, utc_offset) = read?;
        let mut by_guest: HashMap<_, Vec<&Candidate>> = HashMap::new();
        for candidate in candidates.iter().filter(|candidate| !candidate.is_exempt) {
            by_guest.entry((candidate.vmid, candidate.kind.as_str())).or_default().push(candidate);
        }
        for row in chosen.iter().filter(|row| definition.flag("shared") || row.guest.node == *node) {
            let own = by_guest.remove(&(Some(row.vmid()), row.guest.kind.api_name())).unwrap_or_default();
            let times = own.iter().map(|backup| backup.time).chain([*first_run]).collect();
            let gone = retention.pruned_among(times, utc_offset);
            pruned.extend(
                own.iter().filter(|backup| gone.contains(&backup.time)).map(|backup| backup.volid.clone()),
            );
        }
    }
    let more = if pruned.len() > MOST_NAMED { ", ..." } else { "" };
    let named = joined(pruned.iter().take(MOST_NAMED), ", ");
    Ok((!pruned.is_empty())
        .then(|| format!("{} on the first run: {named}{more}", counted(pruned.len(), "backup"))))
}

/// The storage's backups as the node sees them, and the seconds by which the node's time zone is ahead of UTC.
async fn candidates_on(
    pve: &Reader,
    node: &NodeName,
    storage: &StorageId,
    rule: &str,
) -> Result<(Vec<Candidate>, i64)> {
    let dry_run = api!["nodes", node, "storage", storage, "prunebackups"].with("prune-backups", rule);
    let (listed, clock) = tokio::try_join!(
        pve.answer::<Vec<Candidate>>(dry_run),
        pve.model().read_object(api!["nodes", node, "time"])
    )?;
    let offset = clock.integer("localtime").zip(clock.integer("time")).map(|(local, utc)| local - utc);
    Ok((listed.data, offset.unwrap_or(0)))
}
