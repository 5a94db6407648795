//! The snapshots that a request or a job is about.

use std::sync::Arc;

use crate::{
    engine::model::Model,
    pbs::{BackupServer, Snapshot},
    tools::common::prelude::*,
};

pub(in crate::tools::api) struct Scope {
    server: BackupServer,
    datastore: String,
    namespace: String,
    /// How many levels of namespaces below count too.
    depth: usize,
    /// Such as `vm/100`.
    pub(super) group: Option<String>,
    pub(super) time: Option<i64>,
}

/// A namespace, and all its snapshots.
pub(super) type Listing = (String, Arc<Vec<Snapshot>>);

impl Scope {
    /// Requests and jobs have the same names for these settings.
    pub(super) fn of(server: &BackupServer, settings: &Value) -> Self {
        let group = settings
            .get("backup-id")
            .map(|_| format!("{}/{}", settings.text("backup-type"), settings.text("backup-id")));
        let depth =
            settings.integer("max-depth").and_then(|depth| depth.try_into().ok()).unwrap_or(usize::MAX);
        Self {
            server: server.clone(),
            datastore: settings.text("store").to_owned(),
            namespace: settings.text("ns").to_owned(),
            depth: if group.is_some() { 0 } else { depth },
            group,
            time: settings.integer("backup-time"),
        }
    }

    pub(super) async fn read(&self, model: Model<'_>) -> Result<Vec<Listing>> {
        let server = model.pbs(&self.server);
        let mut namespaces = vec![self.namespace.clone()];
        if self.depth > 0 {
            let all = server.namespaces(&self.datastore).await?;
            namespaces.extend(all.iter().filter(|name| self.descends_into(name)).cloned());
        }
        let mut listings = Vec::new();
        for namespace in namespaces {
            let snapshots = server.snapshots(&self.datastore, &namespace, None).await?;
            listings.push((namespace, snapshots));
        }
        Ok(listings)
    }

    fn descends_into(&self, namespace: &str) -> bool {
        let below = match self.namespace.as_str() {
            "" => Some(namespace),
            own => namespace.strip_prefix(own).and_then(|rest| rest.strip_prefix('/')),
        };
        below.is_some_and(|below| !below.is_empty() && below.split('/').count() <= self.depth)
    }

    /// Each group with its namespace. Its snapshots go from the oldest to the newest.
    pub(super) fn groups<'a>(&self, listings: &'a [Listing]) -> Vec<(&'a str, &'a [Snapshot])> {
        let mut groups = Vec::new();
        for (namespace, snapshots) in listings {
            let chosen = snapshots
                .chunk_by(|a, b| a.group == b.group)
                .filter(|group| self.group.as_deref().is_none_or(|wanted| *group[0].group == *wanted));
            groups.extend(chosen.map(|group| (namespace.as_str(), group)));
        }
        groups
    }

    /// Each snapshot with its full name.
    pub(super) fn snapshots<'a>(&self, listings: &'a [Listing]) -> Vec<(String, &'a Snapshot)> {
        let mut found = Vec::new();
        for (namespace, group) in self.groups(listings) {
            let chosen = group.iter().filter(|snapshot| self.time.is_none_or(|time| snapshot.time == time));
            found.extend(chosen.map(|snapshot| (self.name(namespace, &snapshot.name()), snapshot)));
        }
        found
    }

    /// Such as `main:ns/lab/vm/100`, for a group or a snapshot at `path`.
    pub(super) fn name(&self, namespace: &str, path: &str) -> String {
        let levels: String = namespace.split_terminator('/').map(|level| format!("ns/{level}/")).collect();
        format!("{}:{levels}{path}", self.datastore)
    }

    /// For a request that names a group or a snapshot which is not there.
    pub(super) fn missing(&self) -> Error {
        let group = self.name(&self.namespace, self.group.as_deref().unwrap_or_default());
        let time = self.time.map(|time| format!(" with the backup-time {time}")).unwrap_or_default();
        Error::blocked(format!(
            "{group} has no snapshot{time}, so nothing was sent. GET /admin/datastore/{}/snapshots lists those of one \
             namespace.",
            self.datastore
        ))
    }
}
