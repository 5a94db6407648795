//! The datastores, snapshots and jobs of backup servers.
//!
//! A backup server belongs to no one cluster. So that a query over several counts nothing twice, a snapshot is a row
//! of each cluster that has a storage in its namespace, and all else is a row of the first cluster.

use std::{collections::HashSet, sync::Arc};

use futures::future::join_all;

use super::prelude::*;
use crate::{
    engine::model::{BackupPlace, Datastores},
    pbs::{Availability, BackupServer, Datastore, Job, JobKind, Snapshot},
};

/// Up to this many guests, a request for each is cheaper than the listing of a whole namespace.
const MOST_GUESTS_ASKED_APART: usize = 10;

pub(super) static PBS_DATASTORES: Table = Table {
    name: "pbs_datastores",
    about: "state is online, read-only, offline or unmounted. days_to_full is NULL if use is not growing.",
    columns: &[
        text("server"),
        text("datastore"),
        text("state"),
        text("error"),
        integer("total"),
        integer("used"),
        integer("free"),
        real("days_to_full"),
        text("comment"),
    ],
    tools: &["proxmox_list_storage"],
    read: |source| datastores(source).boxed(),
};

pub(super) static PBS_JOBS: Table = Table {
    name: "pbs_jobs",
    about: "type is verify, sync, prune or gc. A verify job can be OK while snapshots stay failed.",
    columns: &[
        text("server"),
        text("type"),
        text("id"),
        text("datastore").keyed("store"),
        text("namespace").keyed("ns"),
        text("schedule"),
        flag("disable"),
        time("next_run").keyed("next-run"),
        text("last_run_state").keyed("last-run-state"),
        time("last_run_endtime").keyed("last-run-endtime"),
        text("last_run_upid").keyed("last-run-upid"),
        text("sync_direction").keyed("sync-direction"),
        text("remote"),
        text("remote_store").keyed("remote-store"),
        text("remote_ns").keyed("remote-ns"),
        flag("remove_vanished").keyed("remove-vanished"),
        text("keep"),
        text("comment"),
    ],
    tools: &["proxmox_list_backup_jobs"],
    read: |source| jobs(source).boxed(),
};

pub(super) static PBS_SNAPSHOTS: Table = Table {
    name: "pbs_snapshots",
    about: "vmid is set where one of the cluster's storages shows the snapshot and its guest exists. verification is ok or failed; on a copy, verified_in may name the original's datastore.",
    columns: &[
        VMID,
        GUEST,
        text("volid"),
        text("server"),
        text("datastore"),
        text("namespace"),
        text("backup_type"),
        text("backup_id"),
        time("backup_time"),
        integer("size"),
        flag("finished"),
        flag("protected"),
        flag("encrypted"),
        text("verification"),
        time("verified_at"),
        text("verified_in"),
        text("owner"),
        text("comment"),
    ],
    tools: &["proxmox_list_backups"],
    read: |source| snapshots(source).boxed(),
};

fn servers(source: &Source<'_>) -> Result<Vec<BackupServer>> {
    let servers = source.pve.backup_servers();
    if servers.is_empty() {
        return Err(Error::blocked(
            "No backup server is configured. PROXMOX_PBS_URL names one, and the table backups has what Proxmox VE lists.",
        ));
    }
    Ok(servers)
}

/// Notes what the server leaves out of its lists. False if it does not answer.
async fn note_hidden(source: &Source<'_>, server: &BackupServer) -> bool {
    let Some(rights) = source.attempt(&server.label(), source.model().pbs(server).rights()).await else {
        return false;
    };
    if let Some(reason) = rights.hides_datastores() {
        source.lacks(&format!("what the token cannot see on {}", server.label()), &reason);
    }
    if let Some(reason) = rights.hides_remotes().filter(|_| source.table.name == PBS_JOBS.name) {
        source.lacks(&format!("the sync jobs with remotes of {}", server.label()), &reason);
    }
    true
}

async fn datastores_of(source: &Source<'_>, server: &BackupServer) -> Option<Arc<Datastores>> {
    if !note_hidden(source, server).await {
        return None;
    }
    source.attempt(&server.label(), source.model().pbs(server).datastores()).await
}

/// Notes that `what` is missing, unless the datastore can be read.
fn can_read(source: &Source<'_>, server: &BackupServer, datastore: &Datastore, what: &str) -> bool {
    if !datastore.is_readable() {
        let what = format!("{what} of datastore {} on {}", datastore.name, server.label());
        source.lacks(&what, &format!("The datastore is {}.", datastore.state.word()));
    }
    datastore.is_readable()
}

async fn datastores(source: &Source<'_>) -> Result<Vec<Cells>> {
    let servers = servers(source)?;
    let reads: Vec<_> =
        servers.iter().filter(|_| source.is_first()).map(|one| datastores_of(source, one)).collect();
    let lists = join_all(reads).await;
    let mut rows = Vec::new();
    for (server, listed) in servers.iter().zip(lists) {
        let Some(listed) = listed else { continue };
        for datastore in &listed.rows {
            can_read(source, server, datastore, "the figures");
            let error =
                if let Availability::Offline(reason) = &datastore.state { reason.as_str() } else { "" };
            rows.push(cells![
                &*server.name,
                &*datastore.name,
                datastore.state.word(),
                error,
                datastore.total,
                datastore.used,
                datastore.free,
                datastore.full_at.map(|time| ((time - listed.now) as f64 / 8640.0).round() / 10.0),
                &*datastore.comment,
            ]);
        }
    }
    Ok(rows)
}

async fn jobs(source: &Source<'_>) -> Result<Vec<Cells>> {
    let servers = servers(source)?;
    let reads: Vec<_> =
        servers.iter().filter(|_| source.is_first()).map(|one| jobs_of(source, one)).collect();
    Ok(join_all(reads).await.into_iter().flatten().collect())
}

async fn jobs_of(source: &Source<'_>, server: &BackupServer) -> Vec<Cells> {
    let mut rows = Vec::new();
    let Some(listed) = datastores_of(source, server).await else { return rows };
    for datastore in &listed.rows {
        can_read(source, server, datastore, "the garbage collection");
    }
    for kind in JobKind::ALL {
        let what = format!("the {} jobs of {}", kind.word(), server.label());
        let jobs = source.attempt(&what, source.model().pbs(server).jobs(kind)).await.unwrap_or_default();
        rows.extend(jobs.iter().map(|job| job_row(server, job)));
    }
    rows
}

fn job_row(server: &BackupServer, job: &Job) -> Cells {
    let options = job.row.as_object().into_iter().flatten().filter(|(key, _)| key.starts_with("keep-"));
    let keep: Vec<String> = options.map(|(key, count)| format!("{key}={count}")).collect();
    let derived = json!({
        "server": &*server.name, "type": job.kind.word(), "id": job.id(), "keep": keep.join(","),
        "sync-direction": (job.kind == JobKind::Sync).then_some("pull"),
    });
    PBS_JOBS.cells_in(&merged(derived, job.row.clone()))
}

/// Where the storages of the query's clusters lie.
struct Places {
    own: Vec<BackupPlace>,
    of_others: Vec<BackupPlace>,
}

async fn places_of(source: &Source<'_>, pve: &Reader) -> Vec<BackupPlace> {
    const WHAT: &str = "the columns vmid, guest and volid";
    let mut places = Vec::new();
    let Some(storages) = source.attempt(WHAT, pve.model().storages()).await else { return places };
    for storage in &storages.0 {
        places.extend(source.attempt(WHAT, pve.model().backup_place(storage)).await.flatten());
    }
    places
}

async fn snapshots(source: &Source<'_>) -> Result<Vec<Cells>> {
    let servers = servers(source)?;
    let inventory = source.inventory().await?;
    if [VMID.name, GUEST.name, "volid"].iter().any(|column| source.wants(column)) {
        source.note_hidden_guests(&inventory).await;
        super::storage::note_hidden_storages(source, &inventory).await;
    }
    let mut places = Places { own: places_of(source, source.pve).await, of_others: Vec::new() };
    if source.is_first() {
        for other in source.clusters_with_table().into_iter().skip(1) {
            places.of_others.extend(places_of(source, other).await);
        }
    }
    let reads: Vec<_> =
        servers.iter().map(|server| snapshots_of(source, server, &places, &inventory)).collect();
    Ok(join_all(reads).await.into_iter().flatten().collect())
}

async fn snapshots_of(
    source: &Source<'_>,
    server: &BackupServer,
    places: &Places,
    inventory: &Inventory,
) -> Vec<Cells> {
    let mut rows = Vec::new();
    let Some(listed) = datastores_of(source, server).await else { return rows };
    // A condition on the guest can hold only where one of the cluster's storages lies.
    let takes_the_rest = source.is_first() && source.scope.vmids.is_none();
    for datastore in &listed.rows {
        let name = datastore.name.as_str();
        let is_used =
            places.own.iter().any(|place| place.server.name == server.name && place.datastore == name);
        if !(takes_the_rest || is_used) || !can_read(source, server, datastore, "the snapshots") {
            continue;
        }
        let what = format!("the snapshots of datastore {name} on {}", server.label());
        let namespaces =
            source.attempt(&what, source.model().pbs(server).namespaces(name)).await.unwrap_or_default();
        for namespace in namespaces.iter() {
            let is_here = |place: &&BackupPlace| place.is(server, name, namespace);
            let own: Vec<&BackupPlace> = places.own.iter().filter(is_here).collect();
            if !own.is_empty() || (takes_the_rest && !places.of_others.iter().any(|place| is_here(&place))) {
                let at = Namespace { server, datastore: name, name: namespace, places: own };
                rows.extend(source.attempt(&what, at.rows(source, inventory)).await.unwrap_or_default());
            }
        }
    }
    rows
}

struct Namespace<'a> {
    server: &'a BackupServer,
    datastore: &'a str,
    name: &'a str,
    /// Those of the cluster's storages that lie in it.
    places: Vec<&'a BackupPlace>,
}

impl Namespace<'_> {
    async fn rows(&self, source: &Source<'_>, inventory: &Inventory) -> Result<Vec<Cells>> {
        let choices: Vec<Option<&Guest>> = match &source.scope.vmids {
            Some(vmids) if vmids.len() <= MOST_GUESTS_ASKED_APART => {
                let guests = inventory.guests.iter().filter(|row| source.scope.has_guest(row.vmid()));
                guests.map(|row| Some(&row.guest)).collect()
            }
            _ => vec![None],
        };
        let mut rows = Vec::new();
        for only in choices {
            let snapshots =
                source.model().pbs(self.server).snapshots(self.datastore, self.name, only).await?;
            let mut shown = Vec::new();
            for place in &self.places {
                let owners = source.model().shown_by(place, &snapshots).await?;
                let owners: HashSet<&str> = owners.into_iter().map(|snapshot| &*snapshot.owner).collect();
                shown.push((place.storage.as_str(), owners));
            }
            for snapshot in snapshots.iter() {
                let storage = shown.iter().find(|(_, owners)| owners.contains(&*snapshot.owner));
                rows.push(self.row(snapshot, storage.map(|(storage, _)| *storage), inventory));
            }
        }
        Ok(rows)
    }

    fn row(&self, snapshot: &Snapshot, storage: Option<&str>, inventory: &Inventory) -> Cells {
        let shown = storage.zip(snapshot.guest());
        let guest = shown.and_then(|(_, (kind, vmid))| {
            inventory.guests.with_id(vmid).filter(|row| row.guest.kind == kind)
        });
        let task = snapshot.verification.as_ref().and_then(|verification| verification.task.as_ref());
        let (kind, id) = snapshot.type_and_id();
        cells![
            guest.map(GuestRow::vmid),
            shown.map(|(storage, _)| format!("{storage}:backup/{}", snapshot.name())).as_deref(),
            &*self.server.name,
            self.datastore,
            self.name,
            kind,
            id,
            Cell::time(Some(snapshot.time)),
            snapshot.size,
            snapshot.is_finished(),
            snapshot.is_protected,
            !snapshot.key.is_empty(),
            snapshot.verification_state(),
            Cell::time(task.map(|task| task.time)),
            task.map(|task| &*task.datastore),
            &*snapshot.owner,
            &*snapshot.comment,
        ]
    }
}
