//! Verify, sync and prune jobs and each datastore's garbage collection: what is known of their runs.

use super::names::Namespace;
use super::tasks::Upid;
use super::{BackupServer, Fields, Table, refusal};
use crate::error::ApiError;
use crate::schema::CalendarEvent;
use crate::state::values::Time;

pub(crate) struct Job {
    /// Its config file, or `gc`.
    pub kind: &'static str,
    /// For a garbage collection, the datastore's name.
    pub id: String,
}

/// Whether a key of a job's record is about its runs, and so no part of its config.
/// `created` is when its schedule was last set.
pub(crate) fn is_about_runs(key: &str) -> bool {
    key.starts_with("last-run-") || key == "created"
}

/// The namespace in which a job works on this server.
pub(crate) fn local_namespace(job: &Table) -> Namespace {
    Namespace::new(job.given("store"), job.given("ns"))
}

/// The time from which a job's next run is counted: its last run, or when its schedule was set.
pub(crate) fn last_due(job: &Table) -> Option<Time> {
    let started = Upid::parse(job.given("last-run-upid")).map(|upid| upid.starttime);
    job.time("created").max(job.time("last-run-endtime").or(started))
}

/// When a schedule next fires after `last`. That lies in the past if the job is overdue.
pub(crate) fn next_run(schedule: &str, last: Time) -> Option<i64> {
    schedule.parse::<CalendarEvent>().ok()?.next_after(last.0)
}

impl Job {
    pub(crate) fn new(kind: &'static str, id: &str) -> Self {
        Self { kind, id: id.to_owned() }
    }

    pub(crate) fn task_type(&self) -> &'static str {
        match self.kind {
            "verify" => "verificationjob",
            "sync" => "syncjob",
            "prune" => "prunejob",
            _ => "garbage_collection",
        }
    }

    pub(crate) fn task_id(&self, record: &Table) -> String {
        let Namespace { store, name: ns } = local_namespace(record);
        match self.kind {
            "verify" => format!("{store}:{}", self.id),
            "sync" => {
                let remote = record.text("remote").unwrap_or("-");
                format!("{remote}:{}:{store}:{ns}:{}", record.given("remote-store"), self.id)
            }
            "prune" if ns.is_empty() => store,
            "prune" => format!("{store}:{ns}"),
            _ => self.id.clone(),
        }
    }

    pub(super) fn already_running(&self) -> ApiError {
        if self.kind == "gc" {
            return refusal("garbage collection already running");
        }
        let lock = format!("/var/lib/proxmox-backup/jobstates/{}-{}.lck", self.task_type(), self.id);
        refusal(format!("Unable to acquire lock {lock:?} - Interrupted system call (os error 4)"))
    }
}

impl BackupServer {
    pub(crate) fn jobs(&self) -> Vec<Job> {
        let of_kind = |kind: &'static str| self.entries(kind).map(move |(id, _)| Job::new(kind, id));
        let collections = self.datastores.keys().map(|store| Job::new("gc", store));
        ["verify", "sync", "prune"].into_iter().flat_map(of_kind).chain(collections).collect()
    }

    /// The table that holds how a job's last run went.
    pub(crate) fn record_mut(&mut self, job: &Job) -> Option<&mut Table> {
        match job.kind {
            "gc" => self.datastores.get_mut(&job.id).map(|store| &mut store.gc),
            file => self.config.get_mut(file)?.get_mut(&job.id),
        }
    }
}
