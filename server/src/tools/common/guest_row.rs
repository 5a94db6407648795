//! Guests in a small form, for the tools that look at all of them at once.

use std::collections::BTreeMap;

use futures::future::join_all;
use tokio::time::Instant;

use super::prelude::*;
use crate::pve::Endpoint;

/// For how many guests a call spends a request each, unless it is told otherwise.
pub(crate) const DEFAULT_MAX_GUESTS: usize = 100;

/// What is kept of a guest's row in `/cluster/resources`. As JSON, the rows of 10,000 guests take some 40 MiB.
pub(crate) struct GuestRow {
    pub guest: Guest,
    /// Absent until its node has reported it.
    pub name: Option<String>,
    /// For a VM, QEMU's run state, such as `io-error`.
    pub status: String,
    pub lock: String,
    pub hastate: String,
    pub pool: String,
    pub tags: String,
    pub is_template: bool,
    pub uptime: i64,
    pub load: Load,
}

#[derive(Clone, Copy)]
pub(crate) struct Load {
    /// The share of its `maxcpu` cores, from 0 to 1.
    pub cpu: f64,
    pub maxcpu: f64,
    pub mem: f64,
    pub maxmem: f64,
    /// These two are bytes a second, both ways together.
    pub disk_rate: f64,
    pub network_rate: f64,
}

impl GuestRow {
    pub(crate) fn from_row(row: &Value) -> Option<Self> {
        // A name or tag of digits can arrive as a number.
        let text = |key: &str| match &row[key] {
            Value::Number(number) => number.to_string(),
            _ => row.text(key).to_owned(),
        };
        let figure = |key: &str| row.number(key).unwrap_or(0.0);
        // The counters begin at the guest's start.
        let rate = |one: &str, other: &str| (figure(one) + figure(other)) / figure("uptime").max(1.0);
        Some(Self {
            guest: Guest::from_row(row)?,
            name: row.get("name").map(|_| text("name")),
            status: text("status"),
            lock: text("lock"),
            hastate: text("hastate"),
            pool: text("pool"),
            tags: text("tags"),
            is_template: row.flag("template"),
            uptime: row.integer("uptime").unwrap_or(0),
            load: Load {
                cpu: figure("cpu"),
                maxcpu: figure("maxcpu"),
                mem: figure("mem"),
                maxmem: figure("maxmem"),
                disk_rate: rate("diskread", "diskwrite"),
                network_rate: rate("netin", "netout"),
            },
        })
    }

    pub(crate) fn vmid(&self) -> Vmid {
        self.guest.vmid
    }

    pub(crate) fn node(&self) -> &str {
        &self.guest.node
    }

    /// "VM 100 (web) on pve1"
    pub(crate) fn label(&self) -> String {
        let name = self.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
        format!("{} {}{name} on {}", self.guest.kind.noun(), self.vmid(), self.node())
    }
}

/// A reply of `/cluster/resources`.
#[derive(Default)]
pub(crate) struct Inventory {
    /// By VMID.
    pub guests: Vec<GuestRow>,
    /// Nodes, storages and the rest, which are few.
    pub others: Vec<Value>,
}

/// Each row is made small as soon as it is parsed.
#[derive(Deserialize)]
#[serde(from = "Value")]
enum Resource {
    Guest(Box<GuestRow>),
    Other(Value),
}

impl From<Value> for Resource {
    fn from(row: Value) -> Self {
        match GuestRow::from_row(&row) {
            Some(guest) => Self::Guest(Box::new(guest)),
            None => Self::Other(row),
        }
    }
}

impl Inventory {
    /// `only` is a value of Proxmox's `type`, such as `vm`.
    pub(crate) async fn read(pve: &Reader, only: Option<&str>) -> Result<Self> {
        let mut inventory = Self::default();
        for row in pve.answer::<Vec<Resource>>(api!["cluster", "resources"].with("type", only)).await?.data {
            match row {
                Resource::Guest(guest) => inventory.guests.push(*guest),
                Resource::Other(row) => inventory.others.push(row),
            }
        }
        inventory.guests.sort_unstable_by_key(GuestRow::vmid);
        Ok(inventory)
    }
}

/// What `keep` makes of the reply to each guest's request, by VMID. Guests not reached by the deadline are left out.
///
/// A node's guests are read in turn, so that its other requests do not queue behind them, nor other nodes behind one
/// that hangs.
pub(crate) async fn read_guests<'a, T>(
    pve: &Reader,
    deadline: Instant,
    requests: Vec<(&'a GuestRow, Endpoint)>,
    keep: fn(Value) -> T,
) -> Vec<(&'a GuestRow, Result<T>)> {
    let mut by_node: BTreeMap<&str, Vec<_>> = BTreeMap::new();
    for (row, endpoint) in requests {
        by_node.entry(row.node()).or_default().push((row, endpoint));
    }
    let reads: Vec<_> =
        by_node.into_values().map(|requests| exclusive(pve, deadline, requests, keep)).collect();
    let mut replies: Vec<_> = join_all(reads).await.into_iter().flatten().collect();
    replies.sort_by_key(|(row, _)| row.vmid());
    replies
}

async fn exclusive<'a, T>(
    pve: &Reader,
    deadline: Instant,
    requests: Vec<(&'a GuestRow, Endpoint)>,
    keep: fn(Value) -> T,
) -> Vec<(&'a GuestRow, Result<T>)> {
    let mut replies = Vec::new();
    for (row, endpoint) in requests {
        let Some(reply) = pve.within(deadline, pve.get(endpoint)).await else { break };
        replies.push((row, reply.map(keep)));
    }
    replies
}
