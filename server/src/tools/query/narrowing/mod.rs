//! Which guests and nodes a statement can be about, so that the others are not read.
//!
//! The statement itself always runs unchanged. Narrowing only leaves out rows that it would have thrown away, and
//! wherever that is not certain, the whole table is read.

mod select;

use std::{
    collections::{HashMap, HashSet},
    hash::Hash,
    time::Duration,
};

use futures::future::join_all;
use itertools::Itertools;
use rusqlite::{Connection, types::FromSql};
use tokio::time::Instant;

use super::{
    database::{Filling, allow_only_reads, fill, with_database},
    mistakes,
    schema::Table,
    source::inventory_of,
    tables::{self, GUESTS, NODES},
    tokens::Token,
};
use crate::tools::common::prelude::*;

/// By table.
pub(super) type Conditions = HashMap<&'static str, Condition>;

/// What every row that matters satisfies, as SQL over the table `guests` and over the table `nodes`.
#[derive(Clone)]
pub(super) struct Condition {
    on_guest: Option<String>,
    on_node: Option<String>,
}

/// The guests and the nodes whose rows a table needs. `None` stands for all.
#[derive(Default)]
pub(super) struct Scope {
    pub vmids: Option<HashSet<u32>>,
    pub nodes: Option<HashSet<String>>,
}

impl Scope {
    pub(super) fn has_guest(&self, vmid: Vmid) -> bool {
        self.vmids.as_ref().is_none_or(|vmids| vmids.contains(&vmid.number()))
    }

    pub(super) fn has_node(&self, node: &str) -> bool {
        self.nodes.as_ref().is_none_or(|nodes| nodes.contains(node))
    }
}

/// For each of `tables` that has plain conditions wherever the statement uses it.
pub(super) fn conditions_in(tokens: &[Token], tables: &[&'static Table]) -> Conditions {
    let mut conditions = Conditions::new();
    if redefines_a_table(tokens) {
        return conditions;
    }
    let uses = select::uses_of_tables(tokens);
    // Those two come with the inventory, whole.
    for table in tables.iter().filter(|table| ![GUESTS.name, NODES.name].contains(&table.name)) {
        let own: Vec<_> = uses.iter().filter(|used| used.is_of(table)).collect();
        let is_qualifier = |at: usize| tokens.get(at + 1).is_some_and(|next| next.text == ".");
        let mentions =
            (0..tokens.len()).filter(|at| tokens[*at].names(table.name) && !is_qualifier(*at)).count();
        if own.is_empty() || own.len() != mentions {
            continue;
        }
        let condition = Condition {
            on_guest: any_of(own.iter().map(|used| &used.on_guest).collect()),
            on_node: any_of(own.iter().map(|used| &used.on_node).collect()),
        };
        if condition.on_guest.is_some() || condition.on_node.is_some() {
            conditions.insert(table.name, condition);
        }
    }
    conditions
}

/// As `WITH guests AS (...)` does.
fn redefines_a_table(tokens: &[Token]) -> bool {
    tokens.iter().tuple_windows().any(|(name, next, after)| {
        let is_defined = next.text == "(" || (next.is(&["AS"]) && after.is(&["(", "NOT", "MATERIALIZED"]));
        is_defined && tables::ALL.iter().any(|table| name.names(table.name))
    })
}

/// One use without a condition needs every row.
fn any_of(uses: Vec<&select::Tests>) -> Option<String> {
    let is_limited = uses.iter().all(|tests| !tests.is_empty());
    is_limited.then(|| uses.iter().map(|tests| tests.iter().join(" AND ")).join(" OR "))
}

/// Has SQLite apply the conditions to the inventories. A scope covers all clusters, since a join may cross them.
pub(super) async fn scopes(
    clusters: &[&Reader],
    conditions: &Conditions,
    deadline: Instant,
    limit: Duration,
) -> HashMap<&'static str, Scope> {
    if conditions.is_empty() {
        return HashMap::new();
    }
    let mut reads = Vec::new();
    for pve in clusters.iter().copied() {
        reads.push(pve.within(deadline, inventory_of(pve)));
    }
    let mut fillings = Vec::new();
    for inventory in join_all(reads).await {
        // A cluster without an inventory has no guests or nodes to read, and its tables will say why.
        if let Some(Ok(inventory)) = inventory {
            let filling = |table, rows| Filling { table, cluster: String::new(), rows, inventory: None };
            fillings.push(filling(&GUESTS, tables::guest_rows(&inventory, |_| true)));
            fillings.push(filling(&NODES, tables::node_rows(&inventory)));
        }
    }
    let conditions = conditions.clone();
    let work = move |database: &mut Connection| {
        fill(database, fillings)
            .and_then(|()| allow_only_reads(database, |_| {}))
            .map_err(mistakes::of_sqlite)?;
        let scope = |condition: Condition| Scope {
            vmids: selected(database, "vmid FROM guests", condition.on_guest),
            nodes: selected(database, "node FROM nodes", condition.on_node),
        };
        Ok(conditions
            .into_iter()
            .map(|(table, condition)| (table, scope(condition)))
            .collect::<HashMap<_, _>>())
    };
    with_database(limit, work).await.unwrap_or_default()
}

fn selected<T: FromSql + Eq + Hash>(
    database: &Connection,
    what: &str,
    condition: Option<String>,
) -> Option<HashSet<T>> {
    let mut statement = database.prepare(&format!("SELECT {what} WHERE {}", condition?)).ok()?;
    let values = statement.query_map([], |row| row.get(0)).ok()?;
    values.collect::<rusqlite::Result<_>>().ok()
}
