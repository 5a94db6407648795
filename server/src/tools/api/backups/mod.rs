//! What a write does to a backup server's snapshots, where only the server's state can say. Several of its answers
//! mean less than they seem to, so the snapshots are read before the write and again after it.

mod removal;
mod scope;
mod sync;
mod verification;

use super::previous::Previous;
use crate::{
    engine::Output,
    error::{Cause, Kind},
    pbs::Action,
    pve::{
        methods::{Class, Request},
        operations::{Operation, Write},
    },
    tools::common::prelude::*,
};
use scope::Scope;

/// What is known of a write before it is sent.
#[derive(Default)]
pub(super) struct Forecast {
    pub erases: Vec<String>,
    pub blocker: Option<Error>,
    pub proof: Option<Proof>,
}

/// What the snapshots must show once the write has ended.
pub(super) enum Proof {
    /// Those of these names are gone.
    Removed(Scope, Vec<String>),
    Verified {
        scope: Scope,
        is_job: bool,
    },
}

impl Forecast {
    fn erasing(thing: impl Into<String>) -> Self {
        Self { erases: vec![thing.into()], ..Self::default() }
    }

    /// Empty for any write but those about snapshots. A removal whose extent cannot be read is an error.
    pub(super) async fn of(pve: &Reader, write: &Write, previous: Option<&Previous>) -> Result<Self> {
        let (request, Operation::Backups(operation)) = (&write.request, &write.operation) else {
            return Ok(Self::default());
        };
        let server = pve.backup_server(request.endpoint.backup_server().map_or("", |name| name))?;
        let given = settings_after(request, &Value::Null);
        let old = previous.map_or(&Value::Null, |previous| &previous.values);
        let job = |kind: &str| pve.model().read_object(server.at(api!["config", kind, request.text("id")]));
        let is_dry = ["1", "true", "yes", "on"].contains(&&*request.text("dry-run").to_lowercase());
        match operation.action {
            Action::PruneGroup | Action::PruneDatastore if is_dry => Ok(Self::default()),
            Action::PruneGroup | Action::PruneDatastore => removal::prune(pve, &server, &given).await,
            Action::RunPruneJob => removal::prune(pve, &server, &job("prune").await?).await,
            Action::PruneJob if request.class() == Class::Destructive => {
                removal::prune_later(pve, &server, &settings_after(request, old)).await
            }
            Action::DeleteNamespace if !request.is_on("delete-groups") => Ok(Self::default()),
            Action::Forget | Action::DeleteNamespace => removal::forget(pve, &server, &given).await,
            Action::DeleteDatastore if request.is_on("destroy-data") => {
                Ok(Self::erasing(format!("every backup in datastore {}", request.text("name"))))
            }
            Action::CollectGarbage => Ok(Self::erasing("the chunks that no snapshot has used for a day")),
            Action::Verify => verification::before(pve, &server, &given, false).await,
            Action::RunVerifyJob => match pve.or_warn("What the job verifies", job("verify").await) {
                Some(job) => verification::before(pve, &server, &job, true).await,
                None => Ok(Self::default()),
            },
            Action::Sync => Ok(sync::removals(&given)),
            Action::RunSyncJob => Ok(sync::run(request, &job("sync").await?)),
            Action::SyncJob => Ok(sync::edit(request, old, &settings_after(request, old))),
            Action::PruneJob | Action::DeleteDatastore => Ok(Self::default()),
        }
    }
}

impl Proof {
    /// Gives keys for the reply, and fails if the write has not done what it answered.
    pub(super) async fn check(self, pve: &Reader, output: &Output) -> Result<Value> {
        if output.task.as_ref().map_or(output.upid.is_some(), |task| !task.done) {
            pve.warn(
                "This task can end OK without having done its work. With `wait: true` the reply checks that.",
            );
            return Ok(json!({}));
        }
        let scope = match &self {
            Self::Removed(scope, _) | Self::Verified { scope, .. } => scope,
        };
        let listings = match scope.read(pve.model().fresh()).await {
            // The namespace has gone along with its snapshots.
            Err(error) if error.is(Cause::Missing) && matches!(self, Self::Removed(..)) => Ok(Vec::new()),
            listings => listings,
        };
        let listings = listings.map_err(|error| {
            let message =
                format!("The write was made, but the snapshots could not be read to check it: {error}");
            Error::new(Kind::OutcomeUnknown, message)
        });
        let checked = listings.and_then(|listings| match &self {
            Self::Removed(scope, names) => removal::after(scope, &listings, names),
            Self::Verified { scope, is_job } => verification::after(pve, scope, &listings, output, *is_job),
        });
        checked.map_err(|error| output.upid.iter().fold(error, |error, upid| error.with("upid", upid)))
    }
}

/// The `old` settings with those of the request laid over them. A datastore in the path counts as one of them.
fn settings_after(request: &Request, old: &Value) -> Value {
    let mut settings = old.as_object().cloned().unwrap_or_default();
    settings.retain(|key, _| !request.unsets(key));
    settings.extend(request.endpoint.params().iter().map(|(name, value)| (name.clone(), json!(value))));
    settings.extend(request.param("store").map(|store| ("store".to_owned(), json!(store))));
    settings.into()
}

/// For a message. A datastore can have thousands.
fn some_of(names: &[String]) -> String {
    const MOST_NAMED: usize = 10;
    match names.split_at_checked(MOST_NAMED) {
        Some((named, rest @ [_, ..])) => format!("{}, and {} more", named.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
