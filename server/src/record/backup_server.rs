//! A backup server: its datastores, jobs and snapshots. A cluster file has room for one.

use serde_json::{Value, json};

use super::{
    sections::{if_set, keyed},
    source::{Part, Source},
};
use crate::{
    engine::api,
    error::Result,
    pbs::{Availability, BackupServer, Datastore, Job, JobKind, Snapshot, node_name},
    pve::Row,
};

/// What the file calls a server that no storage names.
const UNNAMED: &str = "backup-server.invalid";
/// The keys of a job's row that the emulator works out by itself.
const DERIVED: [&str; 4] = ["id", "next-run", "duration", "cache-stats"];

/// One namespace's snapshots, which are still to be read.
pub(super) struct Listing {
    server: BackupServer,
    datastore: String,
    namespace: String,
}

/// Adds the table `pbs` to a file that has its storages, and gives the listings that hold all snapshots.
pub(super) async fn add_server(source: &Source<'_>, file: &mut Value) -> Vec<Listing> {
    let Some((server, storages)) = choose(source).await else { return Vec::new() };
    let pbs = source.reader.model().pbs(&server);
    let Some((rights, datastores)) =
        or_note(source, Part("all", &server.label()), tokio::try_join!(pbs.rights(), pbs.datastores()))
    else {
        return Vec::new();
    };
    if rights.hides_datastores().or(rights.hides_remotes()).is_some() {
        let why = "the token needs Audit on / and RemoteAudit on /remote";
        source.note(Part("some datastores, snapshots or jobs", &server.label()), why);
    }
    let mut jobs: Vec<Job> = Vec::new();
    for kind in JobKind::ALL {
        let listed = or_note(source, Part("the jobs", &server.label()), pbs.jobs(kind).await);
        jobs.extend(listed.unwrap_or_default().iter().cloned());
    }
    let mut table =
        json!({ "server": name_alike(file, &storages), "node": node_name(&jobs), "datastores": {} });
    let mut listings = Vec::new();
    for datastore in &datastores.rows {
        let name = &datastore.name;
        if datastore.state == Availability::Unmounted {
            source.note(Part("the datastore and its jobs", name), "it is not mounted");
            jobs.retain(|job| job.datastore() != name.as_str());
            continue;
        }
        let mut entry = datastore_entry(datastore, datastores.now);
        if datastore.is_readable() {
            let namespaces =
                or_note(source, Part("the snapshots", name), pbs.namespaces(name).await).unwrap_or_default();
            entry["namespaces"] = namespaces.iter().filter(|name| !name.is_empty()).cloned().collect();
            listings.extend(namespaces.iter().map(|namespace| Listing {
                server: server.clone(),
                datastore: name.clone(),
                namespace: namespace.clone(),
            }));
        } else {
            source.note(Part("the snapshots", name), "the datastore is offline");
        }
        table["datastores"][name] = entry;
    }
    jobs.iter().for_each(|job| add_job(&mut table, job, datastores.now));
    let remotes =
        source.rows(Part("the remotes", &server.label()), server.at(api!["config", "remote"])).await;
    table["config"]["remote"] =
        keyed(&remotes, "name", |row| json!({ "host": row["host"], "auth-id": row["auth-id"] }));
    file["pbs"] = table;
    listings
}

fn or_note<T>(source: &Source<'_>, part: Part<'_>, result: Result<T>) -> Option<T> {
    result.map_err(|error| source.or_note(part, Err(error))).ok()
}

/// The server on which the first storage lies, or else the first server; and the ids of the storages on it.
async fn choose(source: &Source<'_>) -> Option<(BackupServer, Vec<String>)> {
    let servers = source.reader.backup_servers();
    let first = servers.first()?;
    let model = source.reader.model();
    let storages = model.storages().await.map(|storages| storages.0.clone()).unwrap_or_default();
    let mut places = Vec::new();
    for storage in &storages {
        let place = model.backup_place(storage).await;
        places.extend(or_note(source, Part("the backup server", &storage.text("storage")), place).flatten());
    }
    let chosen = places.first().map_or(first, |place| &place.server).clone();
    for other in servers.iter().filter(|server| server.name != chosen.name) {
        source.note(Part("all", &other.label()), "a cluster file holds one backup server");
    }
    places.retain(|place| place.server.name == chosen.name);
    Some((chosen, places.into_iter().map(|place| place.storage).collect()))
}

/// The emulator joins a storage to its backup server by name alone, so these storages all get the first one's.
fn name_alike(file: &mut Value, storages: &[String]) -> String {
    let named = storages.first().and_then(|id| file["storage"][id]["options"]["server"].as_str());
    let name = named.unwrap_or(UNNAMED).to_owned();
    for id in storages {
        if let Some(server) =
            file["storage"].get_mut(id).and_then(|storage| storage.pointer_mut("/options/server"))
        {
            *server = name.as_str().into();
        }
    }
    name
}

fn datastore_entry(datastore: &Datastore, now: i64) -> Value {
    let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    let days_left = datastore.full_at.map(|time| (time - now) as f64 / 86_400.0);
    json!({
        "config": { "comment": given(&datastore.comment), "maintenance-mode": given(&datastore.maintenance) },
        // The emulator reserves no blocks, so this total leaves the same share in use.
        "total": datastore.used.zip(datastore.free).map(|(used, free)| (used + free) as i64),
        "used": datastore.used.map(|used| used as i64),
        "daily_growth": datastore.free.zip(days_left).map(|(free, days)| (free / days) as i64),
        "history": datastore.watched_since.is_none().then(|| json!([])),
        "broken": if_set(!datastore.is_readable() && datastore.maintenance.is_empty()),
    })
}

fn add_job(table: &mut Value, job: &Job, now: i64) {
    let mut entry = job.row.as_object().cloned().unwrap_or_default();
    entry.retain(|key, _| !DERIVED.contains(&key.as_str()));
    if job.kind != JobKind::GarbageCollection {
        // The emulator counts the next run from this time, if the job has not run since.
        let created = if job.is_running() { Some(now) } else { job.next_run().map(|due| due - 1) };
        entry.insert("created".to_owned(), json!(created));
        table["config"][job.kind.word()][job.id()] = entry.into();
    } else if let Some(datastore) = table["datastores"].get_mut(job.datastore()) {
        entry.retain(|key, _| key != "store" && key != "schedule");
        datastore["config"]["gc-schedule"] = json!(job.schedule());
        datastore["gc"] = entry.into();
    }
}

/// A table `pbs` for each snapshot, and for each group with its owner.
pub(super) async fn snapshots(source: &Source<'_>, listing: &Listing) -> impl Iterator<Item = Value> + use<> {
    let Listing { server, datastore, namespace } = listing;
    let list = server.at(api!["admin", "datastore", datastore, "snapshots"]);
    let list = list.with("ns", Some(namespace).filter(|name| !name.is_empty()));
    let mut rows = source.rows(Part("the snapshots", datastore), list).await;
    crate::pve::sort_rows(&mut rows, &["backup-type", "backup-id", "backup-time"]);
    let folder: String = namespace.split_terminator('/').map(|name| format!("ns/{name}/")).collect();
    let datastore = datastore.clone();
    let mut last_group = Box::<str>::default();
    rows.into_iter().filter_map(move |row| {
        let verified_by = row["verification"]["upid"].clone();
        let snapshot = Snapshot::try_from(row).ok()?;
        let mut entry = json!({});
        if last_group != snapshot.group && !snapshot.owner.is_empty() {
            entry["groups"][format!("{folder}{}", snapshot.group)] = json!({ "owner": snapshot.owner });
            last_group = snapshot.group.clone();
        }
        let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        entry["snapshots"][format!("{folder}{}", snapshot.name())] = json!({
            "size": snapshot.size.unwrap_or(0), "unfinished": if_set(!snapshot.is_finished()),
            "notes": given(&snapshot.comment), "protected": if_set(snapshot.is_protected), "encrypted": given(&snapshot.key),
            "verification": snapshot.verification_state(), "verified_by": verified_by,
        });
        Some(json!({ "pbs": { "datastores": { datastore.as_str(): entry } } }))
    })
}
