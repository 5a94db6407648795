//! What each backup server holds, and how its jobs fare.

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, future::join_all, stream};

use crate::{
    engine::model::{BackupPlace, Datastores},
    error::Kind,
    pbs::{Availability, BackupServer, Datastore, Job, JobKind, Rights, Snapshot},
    tools::{
        common::prelude::*,
        health::{
            need::Need,
            survey::{NO_TIME, Survey},
        },
    },
};

const NEED: Need = Need::BackupServers;
/// Listing a namespace makes the server open a file for each snapshot.
const LISTINGS_AT_ONCE: usize = 2;

#[derive(Default)]
pub(crate) struct BackupServers {
    pub answering: Vec<ServerFacts>,
    /// The others that are down, each with what happened to the first request.
    pub down: Vec<(String, String)>,
    pub places: Vec<BackupPlace>,
    /// In seconds, how old a guest's newest backup may be.
    pub max_age: i64,
}

pub(crate) struct ServerFacts {
    pub server: BackupServer,
    pub rights: Arc<Rights>,
    pub datastores: Arc<Datastores>,
    pub jobs: Vec<Job>,
    /// The kinds of job whose list could be read.
    pub known_jobs: Vec<JobKind>,
    /// By datastore and namespace. A namespace that could not be read has `None`.
    pub snapshots: BTreeMap<(String, String), Option<Arc<Vec<Snapshot>>>>,
    /// The datastores whose namespaces are all among those.
    pub listed_in_full: Vec<String>,
}

impl ServerFacts {
    pub(crate) fn label(&self) -> String {
        self.server.label()
    }

    pub(crate) fn label_in(&self, datastore: &str, namespace: &str) -> String {
        label_in(&self.server, datastore, namespace)
    }

    pub(crate) fn now(&self) -> i64 {
        self.datastores.now
    }

    pub(crate) fn datastore(&self, name: &str) -> Option<&Datastore> {
        self.datastores.rows.iter().find(|datastore| datastore.name == name)
    }

    pub(crate) fn jobs_of(&self, kind: JobKind) -> impl Iterator<Item = &Job> {
        self.jobs.iter().filter(move |job| job.kind == kind)
    }

    /// Each namespace that was read, as its datastore, its name and its snapshots.
    pub(crate) fn namespaces(&self) -> impl Iterator<Item = (&str, &str, &[Snapshot])> {
        self.snapshots.iter().filter_map(|((datastore, namespace), snapshots)| {
            Some((datastore.as_str(), namespace.as_str(), snapshots.as_ref()?.as_slice()))
        })
    }
}

fn label_in(server: &BackupServer, datastore: &str, namespace: &str) -> String {
    match namespace {
        "" => format!("datastore {datastore} on {}", server.label()),
        _ => format!("namespace {namespace} of datastore {datastore} on {}", server.label()),
    }
}

pub(super) async fn read(survey: &Survey<'_>, max_age_days: f64) -> BackupServers {
    let mut found = BackupServers { max_age: (max_age_days * 86_400.0) as i64, ..BackupServers::default() };
    if !survey.wants(NEED) {
        return found;
    }
    let servers = survey.pve.backup_servers();
    let reads: Vec<_> = servers.iter().map(|server| read_server(survey, server)).collect();
    let (results, places) =
        tokio::join!(join_all(reads), survey.pve.within(survey.deadline, places(survey.pve)));
    found.places = places.unwrap_or_default();
    for (server, result) in servers.iter().zip(results) {
        match result {
            Ok(facts) => found.answering.push(facts),
            Err(error) => {
                survey.missed(NEED, server.label(), &error.message);
                if matches!(error.kind, Kind::Unreachable | Kind::Http(500..)) {
                    found.down.push((server.label(), error.message));
                }
            }
        }
    }
    found
}

/// They serve only to name the guests in a finding, so one that is unknown leaves no gap.
async fn places(pve: &Reader) -> Vec<BackupPlace> {
    let Ok(storages) = pve.model().storages().await else { return Vec::new() };
    let mut places = Vec::new();
    for storage in &storages.0 {
        places.extend(pve.model().backup_place(storage).await.ok().flatten());
    }
    places
}

async fn read_server(survey: &Survey<'_>, server: &BackupServer) -> Result<ServerFacts> {
    let pbs = survey.pve.model().pbs(server);
    let subject = server.label();
    let late = |kind| Error::new(kind, NO_TIME);
    let rights = survey.pve.within(survey.deadline, pbs.rights()).await.ok_or(late(Kind::Unreachable))??;
    for reason in [rights.hides_datastores(), rights.hides_remotes()].into_iter().flatten() {
        survey.missed(NEED, format!("what the token cannot see on {subject}"), reason);
    }
    let job_lists = JobKind::ALL.map(|kind| survey.read(NEED, &subject, pbs.jobs(kind)));
    let (datastores, job_lists) =
        tokio::join!(survey.pve.within(survey.deadline, pbs.datastores()), join_all(job_lists));
    let mut facts = ServerFacts {
        server: server.clone(),
        rights,
        // The server has answered once, so it is not down.
        datastores: datastores.ok_or(late(Kind::Blocked))?.map_err(|error| Error::blocked(error.message))?,
        jobs: Vec::new(),
        known_jobs: Vec::new(),
        snapshots: BTreeMap::new(),
        listed_in_full: Vec::new(),
    };
    for (kind, jobs) in JobKind::ALL.into_iter().zip(job_lists) {
        if let Some(jobs) = jobs {
            facts.known_jobs.push(kind);
            facts.jobs.extend(jobs.iter().cloned());
        }
    }
    add_snapshots(survey, server, &mut facts).await;
    Ok(facts)
}

async fn add_snapshots(survey: &Survey<'_>, server: &BackupServer, facts: &mut ServerFacts) {
    let pbs = survey.pve.model().pbs(server);
    let mut listings = Vec::new();
    for datastore in &facts.datastores.rows {
        let subject = label_in(server, &datastore.name, "");
        match &datastore.state {
            // A disk that is taken home in turn with another is no fault, and a notice says that it is not checked.
            Availability::Unmounted => continue,
            Availability::Offline(_) => {
                survey.missed(NEED, subject, "The datastore is offline.");
                continue;
            }
            _ if datastore.used.is_none() => {
                survey.missed(NEED, &subject, "The server gave no figures for it.")
            }
            _ => {}
        }
        let Some(namespaces) = survey.read(NEED, &subject, pbs.namespaces(&datastore.name)).await else {
            continue;
        };
        if facts.rights.hides_datastores().is_none() {
            facts.listed_in_full.push(datastore.name.clone());
        }
        for namespace in namespaces.iter() {
            let key = (datastore.name.clone(), namespace.clone());
            listings.push(async move {
                let subject = label_in(server, &key.0, &key.1);
                let snapshots = survey.read(NEED, &subject, pbs.snapshots(&key.0, &key.1, None)).await;
                (key, snapshots)
            });
        }
    }
    facts.snapshots = stream::iter(listings).buffer_unordered(LISTINGS_AT_ONCE).collect().await;
}
