//! What all calls of one client on one cluster share, and what the engine knows of whoever makes a call.

use std::{any::Any, sync::Arc};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{clusters::FurtherClusters, other_tools::OtherTools};
use crate::{
    engine::{
        cluster::{Cancellation, Cluster, http::Slots},
        jobs::{Activity, Jobs, LongUndos},
        policy::{Policy, approval::Approval},
    },
    error::{Error, Kind},
};

/// The argument that chooses among several clusters, and the result key that names the one that answered.
pub(in crate::engine) const CLUSTER: &str = "cluster";

pub(in crate::engine) struct Context {
    pub cluster: Arc<Cluster>,
    pub other_clusters: Vec<OtherCluster>,
    pub policy: Policy,
    pub tools: Box<dyn OtherTools>,
    /// This client's share of the cluster's requests.
    pub slots: Slots,
    pub jobs: Jobs,
    pub long_undos: LongUndos,
    pub work_in_flight: TaskTracker,
    /// Ends the writes that wait for their turn. It is replaced each time that it is cancelled.
    waiting: Mutex<CancellationToken>,
    /// Cancelled when the server begins to shut down.
    pub closing: CancellationToken,
    /// Cancelled when the shutdown can wait no longer.
    pub exiting: CancellationToken,
}

/// A further cluster of this server. It is only ever read, before a volume on shared storage is erased.
pub(in crate::engine) struct OtherCluster {
    pub cluster: Arc<Cluster>,
    pub is_open_to_client: bool,
}

/// What the engine knows of whoever makes a call.
#[derive(Clone, Default)]
pub struct Caller {
    /// Ends reads and waits, and begins no further guest. The steps of a guest that was begun go on.
    pub cancel: CancellationToken,
    /// Keep a clone to watch the call.
    pub activity: Activity,
    pub approval: Approval,
    pub further_clusters: FurtherClusters,
    /// The result is not for a model's context, so it is neither paged nor cut to the budget, and the call never
    /// becomes a job.
    pub complete: bool,
    /// The call has none of the backup servers of its client, as in a rehearsal.
    pub avoids_backup_servers: bool,
    /// When the client began to wait, if that was before this call, as it is after a question.
    pub began: Option<Instant>,
    /// Kept until the call's work has ended, even as a job. The transports count a request's memory by it.
    pub reservation: Option<Arc<dyn Any + Send + Sync>>,
}

impl Context {
    pub(crate) fn new(cluster: Arc<Cluster>, policy: Policy, tools: Box<dyn OtherTools>) -> Self {
        Self {
            cluster,
            other_clusters: Vec::new(),
            policy,
            tools,
            slots: Slots::of_client(),
            jobs: Jobs::default(),
            long_undos: LongUndos::default(),
            work_in_flight: TaskTracker::new(),
            waiting: Mutex::default(),
            closing: CancellationToken::new(),
            exiting: CancellationToken::new(),
        }
    }

    /// Gives up every write and every guest that now waits for its turn. Calls that are still being planned go on.
    pub(crate) fn cancel_waiting(&self) {
        std::mem::take(&mut *self.waiting.lock()).cancel();
    }

    pub(crate) fn cancellation(&self, caller: &Caller) -> Cancellation {
        let of_waiting = self.waiting.lock().clone();
        Cancellation { by_caller: caller.cancel.clone(), by_shutdown: self.closing.clone(), of_waiting }
    }

    /// The cluster's name, if the client has to tell it from others.
    pub(crate) fn name_among_several(&self) -> Option<&str> {
        self.cluster.name.as_deref().filter(|_| self.policy.client.has_several_clusters)
    }

    /// Ends when the caller cancels or the server closes.
    pub(crate) async fn abandoned(&self, caller: &Caller) {
        tokio::select! {
            () = caller.cancel.cancelled() => {}
            () = self.closing.cancelled() => {}
        }
    }

    /// The work is boxed, or each call in flight would hold room for it twice.
    pub(crate) async fn unless_cancelled<T>(
        &self,
        caller: &Caller,
        work: BoxFuture<'_, Result<T, Error>>,
    ) -> Result<T, Error> {
        tokio::select! {
            biased;
            () = self.abandoned(caller) => Err(Error::new(Kind::Cancelled, "The call was cancelled. It sent no write.")),
            result = work => result,
        }
    }
}

#[cfg(feature = "demo")]
impl super::Reader {
    /// What the engine of a rehearsal takes over from the real one. The SSH settings decide how a call would enter a
    /// guest, and so whether it can be planned.
    pub(crate) fn settings_for_copy(&self) -> (crate::config::Controls, crate::config::Ssh) {
        let mut controls = self.context.policy.controls.clone();
        controls.approval_from = None;
        controls.terminal_approval = None;
        controls.audit_log = None;
        controls.is_rehearsal = true;
        let mut ssh = self.context.cluster.ssh_settings.clone();
        // The copy holds the real addresses of nodes and guests.
        ssh.is_off = true;
        (controls, ssh)
    }

    /// A reader for the same call that has no backup server, so that nothing which it is given to can ask one.
    pub(crate) fn without_backup_servers(&self) -> Result<Self, Error> {
        use crate::engine::gate::{Flags, Need, open};
        let need = Need { tier: crate::config::Tier::Read, when: None };
        let permit = open("reading", need, &Flags::default(), false)?.read;
        let caller = Caller { avoids_backup_servers: true, ..self.caller.clone() };
        Ok(Self::new(self.context.clone(), permit, caller, self.budget))
    }
}
