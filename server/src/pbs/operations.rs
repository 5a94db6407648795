//! What a write to a backup server means, where that is more than an edit of settings.

use serde::Deserialize;

use crate::{
    error::Result,
    ids::Vmid,
    pve::{
        Endpoint,
        methods::Request,
        operations::{Change, Goal, Inverse, Meaning, Thing},
        volumes::{Effect, Guests},
    },
};

/// Each is a value of the table's `op` column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Action {
    /// Removes one snapshot, or all of a group.
    Forget,
    DeleteNamespace,
    DeleteDatastore,
    PruneGroup,
    PruneDatastore,
    RunPruneJob,
    /// Makes or edits one.
    PruneJob,
    CollectGarbage,
    Verify,
    RunVerifyJob,
    /// A pull or a push that is no job.
    Sync,
    RunSyncJob,
    /// Makes or edits one.
    SyncJob,
}

/// For a [`Thing::Mark`], the parameter that it sets, and the read that gives that value.
pub(crate) fn mark_of(request: &Request) -> (&'static str, Endpoint) {
    let key = if request.method.path.ends_with("/protected") { "protected" } else { "notes" };
    (key, request.endpoint.without(&[key]))
}

pub(crate) struct BackupOperation {
    pub action: Action,
    pub change: Change,
}

impl Meaning for BackupOperation {
    /// A backup server holds no volume that a guest uses.
    fn effects(&self) -> Result<Vec<Effect>> {
        Ok(Vec::new())
    }

    fn goal(&self) -> Option<(Vmid, Goal)> {
        None
    }

    fn movers(&self) -> Option<Guests> {
        None
    }

    fn inverse(&self) -> Inverse<'_> {
        use Action::*;
        match self.action {
            PruneJob | SyncJob => Inverse::Settings(Thing::Settings, self.change),
            Verify | RunVerifyJob => Inverse::Impossible("A verification only records what it finds."),
            Sync | RunSyncJob => {
                Inverse::Impossible("The copies that a sync makes are backups like any other.")
            }
            Forget | DeleteNamespace | DeleteDatastore | PruneGroup | PruneDatastore | RunPruneJob
            | CollectGarbage => Inverse::Impossible("What a backup server removes cannot be put back."),
        }
    }
}
