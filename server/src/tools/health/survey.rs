//! What all checks start from, and the reads through which a check that fails becomes a gap in the report.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::Instant;

use super::{
    check::Scope,
    report::{Check, Finding, Report},
};
use crate::{
    engine::{Endpoint, ProtectedGuests, model::Guests},
    pve::{Rights, sort_rows},
    tools::common::{DEFAULT_MAX_GUESTS, Fix, GuestRow, prelude::*},
};

pub(super) const NO_TIME: &str = "No answer within `timeout_seconds`.";
pub(super) const OFFLINE: &str = "The node is offline.";
pub(super) const NOT_REPORTING: &str = "The node has stopped reporting its state.";
pub(super) const HIDDEN_STORAGES: &str = "storages that the token cannot see";
pub(super) const CLUSTER: &str = "the cluster";

pub(super) struct Survey<'a> {
    pub pve: &'a Reader,
    pub scope: Scope,
    /// These three are rows of `/cluster/resources`. Like the guests, they are only those within the scope.
    pub nodes: Vec<Value>,
    pub storages: Vec<Value>,
    pub networks: Vec<Value>,
    pub guests: Arc<Guests>,
    pub rights: Rights,
    pub now: i64,
    pub deadline: Instant,
    /// The caller's bound on the checks that take a request a guest.
    pub max_guests: Option<usize>,
    /// The node and id of each active storage that takes backups, in the whole cluster.
    pub backup_targets: BTreeSet<(String, String)>,
    /// Of the whole cluster.
    status_of_nodes: BTreeMap<String, String>,
    protected: ProtectedGuests<'a>,
    report: Mutex<Report>,
}

impl<'a> Survey<'a> {
    pub(super) async fn begin(
        pve: &'a Reader,
        scope: Scope,
        timeout: Duration,
        max_guests: Option<usize>,
    ) -> Result<Self> {
        let deadline = Instant::now() + timeout;
        let (inventory, rights, now, protected) =
            tokio::try_join!(pve.model().inventory(), pve.rights(), pve.now(), pve.protected_guests())?;
        let nodes: Vec<_> = inventory.nodes.iter().map(|node| node.row.clone()).collect();
        let mut storages = inventory.storage_states.to_vec();
        sort_rows(&mut storages, &["storage", "node"]);
        let status_of_nodes =
            nodes.iter().map(|node| (node.text("node").to_owned(), node.text("status").to_owned())).collect();
        let targets =
            storages.iter().filter(|row| row["status"] == "available" && row.lists("content", "backup"));
        let backup_targets =
            targets.map(|row| (row.text("node").to_owned(), row.text("storage").to_owned())).collect();
        let report = Mutex::new(Report::new(pve, scope.checks()));
        let mut survey = Self {
            pve,
            scope,
            backup_targets,
            protected,
            nodes,
            storages,
            networks: inventory.networks,
            guests: inventory.guests,
            rights,
            now,
            deadline,
            max_guests,
            status_of_nodes,
            report,
        };
        survey.narrow().await?;
        // Proxmox leaves rows out instead of refusing the list.
        if !survey.rights.holds_below("/storage", "Datastore.Audit") {
            survey.missed(Check::Storage, HIDDEN_STORAGES, survey.rights.lack("/storage", "Datastore.Audit"));
        }
        Ok(survey)
    }

    pub(super) fn is_standalone(&self) -> bool {
        self.status_of_nodes.len() == 1
    }

    fn report(&self) -> MutexGuard<'_, Report> {
        self.report.lock()
    }

    pub(super) fn found(&self, finding: Finding, subject: impl Into<String>, evidence: impl Into<String>) {
        self.found_with_fix(finding, subject, evidence, None);
    }

    pub(super) fn found_with_fix(
        &self,
        finding: Finding,
        subject: impl Into<String>,
        evidence: impl Into<String>,
        fix: impl Into<Option<Fix>>,
    ) {
        let keys =
            || fix.into().map_or(Value::Null, |fix| fix.render(self.pve, &self.rights, &self.protected));
        self.report().found(finding, subject.into(), &evidence.into(), keys);
    }

    pub(super) fn detail(&self, key: &'static str, value: Value) {
        self.report().detail(key, value);
    }

    pub(super) fn missed(&self, check: Check, subject: impl Into<String>, reason: impl AsRef<str>) {
        self.report().missed(check, subject.into(), reason.as_ref());
    }

    /// Says how far a check got that looks at only some of the guests by design.
    pub(super) fn sampled(&self, check: Check, extent: String) {
        self.report().sampled(check, extent);
    }

    pub(super) fn into_report(self) -> Report {
        self.report.into_inner()
    }

    pub(super) fn most_guests(&self) -> usize {
        self.max_guests.unwrap_or(DEFAULT_MAX_GUESTS)
    }

    pub(super) fn guest(&self, vmid: Vmid) -> Option<&GuestRow> {
        self.guests.with_id(vmid)
    }

    pub(super) fn is_offline(&self, node: &str) -> bool {
        self.status_of_nodes.get(node).is_some_and(|status| status == "offline")
    }

    /// Whether the inventory's figures of the node, its guests and its storages are fresh.
    pub(super) fn is_reporting(&self, node: &str) -> bool {
        self.status_of_nodes.get(node).is_some_and(|status| status == "online")
    }

    /// For a check that rests on the inventory alone.
    pub(super) fn note_silent_nodes(&self, check: Check) {
        for node in self.nodes.iter().map(|node| node.text("node")).filter(|node| !self.is_reporting(node)) {
            self.missed(
                check,
                format!("node {node}"),
                if self.is_offline(node) { OFFLINE } else { NOT_REPORTING },
            );
        }
    }

    pub(super) fn may_audit_cluster(&self, check: Check) -> bool {
        let is_held = self.rights.holds("/", "Sys.Audit");
        if !is_held {
            self.missed(check, CLUSTER, self.rights.lack("/", "Sys.Audit"));
        }
        is_held
    }

    /// A list that takes `Sys.Audit` on `/`; empty if it could not be read.
    pub(super) async fn cluster_list(&self, check: Check, list: Endpoint) -> Vec<Value> {
        if !self.may_audit_cluster(check) {
            return Vec::new();
        }
        self.read(check, CLUSTER, self.pve.model().read_list(list, &["id"])).await.unwrap_or_default()
    }

    pub(super) async fn read<T>(
        &self,
        check: Check,
        subject: &str,
        read: impl Future<Output = Result<T>>,
    ) -> Option<T> {
        let result = self.pve.within(self.deadline, read).await;
        let result = result.map_or(Err(NO_TIME.to_owned()), |result| result.map_err(|error| error.message));
        result.inspect_err(|reason| self.missed(check, subject, reason)).ok()
    }

    /// Whether the node is up and the token may look at it.
    pub(super) fn can_audit(&self, check: Check, node: &Value) -> bool {
        let name = node.text("node");
        let reason = match self.rights.holds(&format!("/nodes/{name}"), "Sys.Audit") {
            _ if self.is_offline(name) => OFFLINE.to_owned(),
            false => self.rights.lack("/nodes", "Sys.Audit"),
            true => return true,
        };
        self.missed(check, format!("node {name}"), reason);
        false
    }

    /// A list from every node that can be audited, read from all at once.
    pub(super) async fn on_nodes(
        &self,
        check: Check,
        list: impl Fn(&str) -> Endpoint,
    ) -> Vec<(&str, Vec<Value>)> {
        let names = self
            .nodes
            .iter()
            .filter(|node| self.scope.has(check) && self.can_audit(check, node))
            .map(|node| node.text("node"));
        let requests: Vec<_> = names.map(|name| (name, list(name))).collect();
        let reads = requests.into_iter().map(|(name, endpoint)| async move {
            Some((
                name,
                self.read(check, &format!("node {name}"), self.pve.model().read_list(endpoint, &[])).await?,
            ))
        });
        join_all(reads).await.into_iter().flatten().collect()
    }
}
