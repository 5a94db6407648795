//! What a table reads from: one cluster's model, within the statement's scope and deadline.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use tokio::time::Instant;

use super::{
    database::Filling,
    gaps::{ALL_ROWS, Gaps, Subject},
    narrowing::Scope,
    schema::{GUEST, Table},
    statement::Needs,
};
use crate::{
    engine::{
        Endpoint, Node,
        model::{Inventory, Model},
    },
    tools::common::{GuestRow, hidden_below, prelude::*},
};

const TOO_SLOW: &str =
    "It was not read in time. Narrow the statement by vmid, name or node, or raise `timeout`.";
/// After the deadline a table only hands over what it has.
const TIME_TO_FINISH: Duration = Duration::from_secs(2);

pub(super) struct Source<'a> {
    pub pve: &'a Reader,
    /// All clusters of the query, this one among them.
    pub clusters: &'a [&'a Reader],
    pub table: &'static Table,
    pub needs: &'a Needs,
    pub scope: &'a Scope,
    pub gaps: &'a Gaps,
    pub deadline: Instant,
}

/// A server without a config file has no name for its cluster. The column is never NULL, so that it can be joined on.
pub(super) fn name_of_cluster(pve: &Reader) -> String {
    pve.cluster_name().unwrap_or("default").to_owned()
}

/// All tables of a cluster share one read of it.
pub(super) fn inventory_of(pve: &Reader) -> BoxFuture<'_, Result<Arc<Inventory>>> {
    pve.model().part("", pve.model().inventory())
}

impl<'a> Source<'a> {
    /// A failure is noted as a gap too.
    pub(super) async fn read(self) -> Result<Filling> {
        let filling = self.pve.within(self.deadline + TIME_TO_FINISH, self.fill()).await;
        filling
            .unwrap_or_else(|| Err(Error::blocked(TOO_SLOW)))
            .inspect_err(|error| self.lacks(ALL_ROWS, &error.message))
    }

    async fn fill(&self) -> Result<Filling> {
        self.table.check_open(self.pve)?;
        let rows = (self.table.read)(self).await?;
        let mut inventory = None;
        if self.wants(GUEST.name) {
            inventory = self.attempt("the column guest", self.inventory()).await;
        }
        Ok(Filling { table: self.table, cluster: name_of_cluster(self.pve), rows, inventory })
    }

    /// The clusters of the query in which the table is open.
    pub(super) fn clusters_with_table(&self) -> Vec<&'a Reader> {
        self.clusters.iter().copied().filter(|pve| self.table.check_open(pve).is_ok()).collect()
    }

    /// Whether this is the first of those clusters.
    pub(super) fn is_first(&self) -> bool {
        self.clusters_with_table().first().is_some_and(|first| std::ptr::eq(*first, self.pve))
    }

    pub(super) fn model(&self) -> Model<'a> {
        self.pve.model()
    }

    pub(super) fn inventory(&self) -> BoxFuture<'a, Result<Arc<Inventory>>> {
        inventory_of(self.pve)
    }

    /// Whether the statement uses this column. One that costs requests stays NULL otherwise.
    pub(super) fn wants(&self, column: &str) -> bool {
        self.needs.column(self.table, column)
    }

    pub(super) fn lacks(&self, what: &str, reason: &str) {
        self.gaps.note(self.pve, self.table, what.into(), reason);
    }

    pub(super) fn lacks_guest(&self, vmid: Vmid, reason: &str) {
        self.gaps.note(self.pve, self.table, Subject::Guest(vmid), reason);
    }

    /// Whether the operator lets the client use the tool that shows `what`. If not, that is a gap.
    pub(super) fn offers(&self, tool: &str, what: &str) -> bool {
        self.pve.check_chosen(tool).inspect_err(|refusal| self.lacks(what, &refusal.message)).is_ok()
    }

    /// For a read that the table can do without. If it fails or is late, `what` is a gap.
    pub(super) async fn attempt<T>(&self, what: &str, read: impl Future<Output = Result<T>>) -> Option<T> {
        let result =
            self.pve.within(self.deadline, read).await.unwrap_or_else(|| Err(Error::blocked(TOO_SLOW)));
        result.inspect_err(|error| self.lacks(what, &error.message)).ok()
    }

    /// Proxmox leaves `what` out of a list, and says nothing, unless the token holds one of these privileges.
    pub(super) async fn note_hidden(&self, what: &str, path: &str, privileges: &[&str]) {
        if let Some(Some(remedy)) = self.attempt(what, hidden_below(self.pve, path, privileges)).await {
            self.lacks(what, &remedy);
        }
    }

    pub(super) async fn note_hidden_guests(&self, inventory: &Inventory) {
        const HIDDEN: &str = "guests that the token cannot see";
        let model = self.model();
        let read = async {
            let (held, acl) = tokio::try_join!(model.privileges("/vms"), model.acl())?;
            let may_hide = |entry: &Value| {
                let vmid = entry.text("path").strip_prefix("/vms/").and_then(|vmid| vmid.parse().ok());
                entry["roleid"] == "NoAccess"
                    || vmid.is_some_and(|vmid| inventory.guests.with_id(vmid).is_none())
            };
            // The whole search takes further requests, so it is made only where there is a sign.
            if held.get("VM.Audit") == Some(&true) && !acl.iter().any(may_hide) {
                return Ok(None);
            }
            Ok(model.hidden_guests().await?.reason())
        };
        if let Some(Some(reason)) = self.attempt(HIDDEN, read).await {
            self.lacks(HIDDEN, &reason);
        }
    }

    /// The kinds of guest whose tool the operator offers, of one tool for both kinds or one for each.
    pub(super) fn open_kinds(&self, tools: &[&str]) -> Vec<GuestKind> {
        let kinds = [(GuestKind::Qemu, tools.first(), "VMs"), (GuestKind::Lxc, tools.last(), "containers")];
        let open =
            kinds.into_iter().filter(|(_, tool, what)| tool.is_some_and(|tool| self.offers(tool, what)));
        open.map(|(kind, ..)| kind).collect()
    }

    /// The guests that the statement can be about.
    pub(super) async fn guests<'i>(&self, inventory: &'i Inventory) -> Vec<&'i GuestRow> {
        self.note_hidden_guests(inventory).await;
        let kinds = self.open_kinds(self.table.tools);
        let mut guests = Vec::new();
        for row in inventory.guests.iter().filter(|row| kinds.contains(&row.guest.kind)) {
            if self.scope.has_guest(row.vmid()) {
                guests.push(row);
            } else if row.name.is_none() && (self.wants(GUEST.name) || self.needs.tables.len() > 1) {
                self.lacks_guest(
                    row.vmid(),
                    "Its node has not reported its name, so no condition on that can find it.",
                );
            }
        }
        guests
    }

    /// What `read` gives for each of these guests. Those that fail or are not reached in time are gaps.
    pub(super) async fn each_guest<'i, T: Send, F: Future<Output = Result<T>> + Send>(
        &self,
        guests: Vec<&'i GuestRow>,
        read: impl Fn(&'i GuestRow) -> F + Send + Sync,
    ) -> Vec<(&'i GuestRow, T)> {
        let results = self.model().each(guests.clone()).until(self.deadline).read(read).await;
        self.successes(guests, results, |row| Subject::Guest(row.vmid()))
    }

    /// A list from each node that the statement can be about.
    pub(super) async fn each_node<'i>(
        &self,
        inventory: &'i Inventory,
        endpoint: fn(&NodeName) -> Endpoint,
        order: &'static [&'static str],
    ) -> Vec<(&'i Node, Vec<Value>)> {
        let nodes: Vec<&Node> =
            inventory.nodes.iter().filter(|node| self.scope.has_node(&node.name)).collect();
        let model = self.model();
        let read = move |node: &'i Node| model.read_list(endpoint(&node.name), order);
        let results = model.each(nodes.clone()).until(self.deadline).read(read).await;
        self.successes(nodes, results, |node| Subject::Other(format!("node {}", node.name)))
    }

    /// `results` are in the order of `asked`, without the items that were not reached.
    fn successes<'i, I, T>(
        &self,
        asked: Vec<&'i I>,
        results: Vec<(&'i I, Result<T>)>,
        subject: fn(&I) -> Subject,
    ) -> Vec<(&'i I, T)> {
        let mut results = results.into_iter().peekable();
        let mut successes = Vec::new();
        for item in asked {
            match results.next_if(|(answered, _)| std::ptr::eq(*answered, item)) {
                Some((_, Ok(value))) => successes.push((item, value)),
                Some((_, Err(error))) => self.gaps.note(self.pve, self.table, subject(item), &error.message),
                None => self.gaps.note(self.pve, self.table, subject(item), TOO_SLOW),
            }
        }
        successes
    }
}
