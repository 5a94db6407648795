//! What a backup server does by itself: verifying, syncing, pruning and collecting garbage.

use serde_json::Value;

use super::TaskOrigin;
use crate::pve::Row;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum JobKind {
    Verify,
    Sync,
    Prune,
    /// Each datastore has one such job, which goes by the datastore's name.
    GarbageCollection,
}

impl JobKind {
    pub(crate) const ALL: [Self; 4] = [Self::Verify, Self::Sync, Self::Prune, Self::GarbageCollection];

    /// Its name in the paths below `/admin`.
    pub(crate) fn word(self) -> &'static str {
        match self {
            Self::Verify => "verify",
            Self::Sync => "sync",
            Self::Prune => "prune",
            Self::GarbageCollection => "gc",
        }
    }
}

#[derive(Clone)]
pub(crate) struct Job {
    pub kind: JobKind,
    /// Its row in the list below `/admin`.
    pub row: Value,
}

/// The server's own host name, which its API tells only in the ids of its tasks.
pub(crate) fn node_name(jobs: &[Job]) -> Option<Box<str>> {
    jobs.iter().filter_map(Job::last_task).max_by_key(|task| task.time).map(|task| task.node)
}

impl Job {
    pub(crate) fn id(&self) -> &str {
        self.row["id"].as_str().unwrap_or(self.datastore())
    }

    /// The datastore on this server. A sync job pulls into it, or pushes from it.
    pub(crate) fn datastore(&self) -> &str {
        self.row.text("store")
    }

    pub(crate) fn namespace(&self) -> &str {
        self.row.text("ns")
    }

    pub(crate) fn schedule(&self) -> Option<&str> {
        self.row["schedule"].as_str()
    }

    pub(crate) fn is_disabled(&self) -> bool {
        self.row.flag("disable")
    }

    pub(crate) fn is_scheduled(&self) -> bool {
        self.schedule().is_some() && !self.is_disabled()
    }

    /// The server counts it from the last run, so it lies in the past once a run has been missed.
    pub(crate) fn next_run(&self) -> Option<i64> {
        self.row.integer("next-run")
    }

    /// `OK`, `WARNINGS: n`, `unknown` after a crash, or the error. A job that is running has none.
    pub(crate) fn last_state(&self) -> Option<&str> {
        self.row["last-run-state"].as_str()
    }

    pub(crate) fn last_end(&self) -> Option<i64> {
        self.row.integer("last-run-endtime")
    }

    /// The task of the last run. For a garbage collection it is that of the last run that got to its end.
    pub(crate) fn last_upid(&self) -> Option<&str> {
        self.row["last-run-upid"].as_str().or(self.row["upid"].as_str())
    }

    pub(crate) fn last_task(&self) -> Option<TaskOrigin> {
        TaskOrigin::of(self.last_upid()?)
    }

    pub(crate) fn has_run(&self) -> bool {
        self.last_upid().is_some() || self.last_state().is_some()
    }

    pub(crate) fn is_running(&self) -> bool {
        self.last_upid().is_some() && self.last_state().is_none()
    }

    pub(crate) fn is_push(&self) -> bool {
        self.row["sync-direction"] == "push"
    }

    /// Whether a run can erase snapshots.
    pub(crate) fn erases(&self) -> bool {
        self.kind == JobKind::Prune || self.row.flag("remove-vanished")
    }

    /// Whether it works on this namespace of its own datastore.
    pub(crate) fn reaches(&self, datastore: &str, namespace: &str) -> bool {
        self.datastore() == datastore && self.path_below(self.namespace(), namespace).is_some()
    }

    /// The rest of `namespace`, if it is `top` or lies within the job's depth below it.
    pub(crate) fn path_below<'a>(&self, top: &str, namespace: &'a str) -> Option<&'a str> {
        let rest = match namespace.strip_prefix(top)? {
            rest if top.is_empty() || rest.is_empty() => rest,
            rest => rest.strip_prefix('/')?,
        };
        let depth = rest.split_terminator('/').count() as i64;
        self.row.integer("max-depth").is_none_or(|most| depth <= most).then_some(rest)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_job_reaches_its_namespace_and_those_within_its_depth() {
        let reached = |row: Value| {
            let job = Job { kind: JobKind::Verify, row };
            ["", "lab", "lab/dev", "lab/dev/x", "labs"].map(|namespace| job.reaches("main", namespace))
        };
        assert_eq!(reached(json!({ "store": "main" })), [true; 5]);
        assert_eq!(reached(json!({ "store": "copy" })), [false; 5]);
        assert_eq!(reached(json!({ "store": "main", "max-depth": 0 })), [true, false, false, false, false]);
        assert_eq!(
            reached(json!({ "store": "main", "ns": "lab", "max-depth": 1 })),
            [false, true, true, false, false]
        );
    }
}
