//! What all checks start from, and the reads through which a check that fails becomes a gap in the report.

use std::{
    collections::BTreeSet,
    sync::{Mutex, PoisonError},
    time::Duration,
};

use futures::future::join_all;
use tokio::time::Instant;

use super::report::{Check, Finding, Report};
use crate::{
    engine::Endpoint,
    pve::{Rights, sort_rows},
    tools::common::prelude::*,
};

pub const NO_TIME: &str = "No answer within `timeout_seconds`.";
pub const OFFLINE: &str = "The node is offline.";

pub struct Survey<'a> {
    pub pve: &'a Reader,
    /// These three are rows of `/cluster/resources`.
    pub nodes: Vec<Value>,
    pub storages: Vec<Value>,
    pub guests: Vec<Value>,
    pub rights: Rights,
    pub now: i64,
    pub deadline: Instant,
    offline: BTreeSet<String>,
    report: Mutex<Report>,
}

impl<'a> Survey<'a> {
    pub async fn begin(pve: &'a Reader, patience: Duration) -> Result<Self> {
        let deadline = Instant::now() + patience;
        let (rows, rights, now) =
            tokio::try_join!(pve.rows(api!["cluster", "resources"], &[]), pve.rights(), pve.now())?;
        let (mut nodes, mut storages, mut guests) = (Vec::new(), Vec::new(), Vec::new());
        for row in rows {
            match row.text("type") {
                "node" => nodes.push(row),
                "storage" => storages.push(row),
                "qemu" | "lxc" => guests.push(row),
                _ => {}
            }
        }
        sort_rows(&mut nodes, &["node"]);
        sort_rows(&mut storages, &["storage", "node"]);
        guests.sort_by_key(Row::vmid);
        let offline = nodes
            .iter()
            .filter(|node| node["status"] == "offline")
            .map(|node| node.text("node").to_owned())
            .collect();
        let survey =
            Self { pve, nodes, storages, guests, rights, now, deadline, offline, report: Mutex::default() };
        let of_guests = [Check::Onboot, Check::Replication, Check::Locks, Check::Backups, Check::Snapshots];
        survey.note_hidden(&of_guests, "guests that the token cannot see", "/vms", "VM.Audit");
        survey.note_hidden(
            &[Check::Storage],
            "storages that the token cannot see",
            "/storage",
            "Datastore.Audit",
        );
        Ok(survey)
    }

    /// Proxmox leaves rows out instead of refusing the list.
    fn note_hidden(&self, checks: &[Check], subject: &str, path: &str, privilege: &str) {
        if !self.rights.holds_below(path, privilege) {
            checks.iter().for_each(|check| self.missed(*check, subject, self.rights.lack(path, privilege)));
        }
    }

    pub fn found(&self, finding: Finding, subject: impl Into<String>, evidence: impl Into<String>) {
        self.report.lock().unwrap_or_else(PoisonError::into_inner).found(
            finding,
            subject.into(),
            evidence.into(),
        );
    }

    pub fn missed(&self, check: Check, subject: impl Into<String>, reason: impl AsRef<str>) {
        self.report.lock().unwrap_or_else(PoisonError::into_inner).missed(
            check,
            subject.into(),
            reason.as_ref(),
        );
    }

    pub fn into_report(self) -> Report {
        self.report.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    /// For the row of a node, or of anything on one.
    pub fn is_offline(&self, row: &Value) -> bool {
        self.offline.contains(row.text("node"))
    }

    pub async fn read<T>(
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
    pub fn can_audit(&self, check: Check, node: &Value) -> bool {
        let name = node.text("node");
        let reason = match self.rights.holds(&format!("/nodes/{name}"), "Sys.Audit") {
            _ if self.is_offline(node) => OFFLINE.to_owned(),
            false => self.rights.lack("/nodes", "Sys.Audit"),
            true => return true,
        };
        self.missed(check, format!("node {name}"), reason);
        false
    }

    /// A list from every node that can be audited, read from all at once.
    pub async fn on_nodes(&self, check: Check, list: impl Fn(&str) -> Endpoint) -> Vec<(&str, Vec<Value>)> {
        let names =
            self.nodes.iter().filter(|node| self.can_audit(check, node)).map(|node| node.text("node"));
        let requests: Vec<_> = names.map(|name| (name, list(name))).collect();
        let reads = requests.into_iter().map(|(name, endpoint)| async move {
            Some((name, self.read(check, &format!("node {name}"), self.pve.rows(endpoint, &[])).await?))
        });
        join_all(reads).await.into_iter().flatten().collect()
    }
}

/// "VM 100 (web) on pve1"
pub fn guest_subject(row: &Value) -> String {
    let name = row["name"].as_str().map(|name| format!(" ({name})")).unwrap_or_default();
    let noun = if row["type"] == "lxc" { "container" } else { "VM" };
    format!("{noun} {}{name} on {}", row.integer("vmid").unwrap_or_default(), row.text("node"))
}
