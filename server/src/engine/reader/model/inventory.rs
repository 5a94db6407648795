//! The guests, nodes and storages that `/cluster/resources` lists.

use std::{future::ready, ops::Deref, sync::Arc};

use serde::{Deserialize, Deserializer};
use serde_json::{Value, json, value::RawValue};
use serde_with::{DefaultOnError, DisplayFromStr, PickFirst, serde_as};

use super::{Model, key_of, odd_reply};
use crate::{
    error::{Error, Result},
    ids::{GuestKind, NodeName, Vmid},
    pve::{Endpoint, Guest, RawRow, Row, api, is_on, sort_rows},
};

/// What is kept of a guest's row. As JSON, the rows of 10,000 guests would take some 40 MiB.
#[derive(Clone, Deserialize)]
#[serde(from = "ListedGuest")]
pub(crate) struct GuestRow {
    pub guest: Guest,
    /// Absent until its node has reported it.
    pub name: Option<String>,
    /// It lags by some seconds. For a VM it is QEMU's run state, such as `io-error`.
    pub status: String,
    pub lock: String,
    pub hastate: String,
    pub pool: String,
    pub tags: String,
    pub is_template: bool,
    pub uptime: i64,
    /// The size of its boot disk.
    pub maxdisk: f64,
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

/// A guest's row as Proxmox sends it.
#[serde_as]
#[derive(Deserialize)]
struct ListedGuest {
    #[serde_as(as = "PickFirst<(_, DisplayFromStr)>")]
    vmid: Vmid,
    node: NodeName,
    #[serde(rename = "type")]
    kind: GuestKind,
    name: Option<Text>,
    #[serde(default)]
    status: Text,
    #[serde(default)]
    lock: Text,
    #[serde(default)]
    hastate: Text,
    #[serde(default)]
    pool: Text,
    #[serde(default)]
    tags: Text,
    #[serde(default)]
    template: Text,
    #[serde(default)]
    uptime: Figure,
    #[serde(default)]
    cpu: Figure,
    #[serde(default)]
    maxcpu: Figure,
    #[serde(default)]
    mem: Figure,
    #[serde(default)]
    maxmem: Figure,
    #[serde(default)]
    maxdisk: Figure,
    #[serde(default)]
    diskread: Figure,
    #[serde(default)]
    diskwrite: Figure,
    #[serde(default)]
    netin: Figure,
    #[serde(default)]
    netout: Figure,
}

/// The keys of a guest's row that say where it lives.
#[serde_as]
#[derive(Deserialize)]
struct Placement {
    #[serde_as(as = "PickFirst<(_, DisplayFromStr)>")]
    vmid: Vmid,
    node: NodeName,
    #[serde(rename = "type")]
    kind: GuestKind,
}

/// A number can arrive as a string.
#[serde_as]
#[derive(Default, Deserialize)]
struct Figure(#[serde_as(as = "DefaultOnError<PickFirst<(_, DisplayFromStr)>>")] f64);

/// A name or tag of digits can arrive as a number.
#[derive(Default)]
struct Text(String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Ok(Self(match Value::deserialize(input)? {
            Value::String(text) => text,
            Value::Null => String::new(),
            other => other.to_string(),
        }))
    }
}

impl From<ListedGuest> for GuestRow {
    fn from(row: ListedGuest) -> Self {
        // The counters begin at the guest's start.
        let seconds = row.uptime.0.max(1.0);
        Self {
            guest: Guest { vmid: row.vmid, node: row.node, kind: row.kind },
            name: row.name.map(|name| name.0),
            status: row.status.0,
            lock: row.lock.0,
            hastate: row.hastate.0,
            pool: row.pool.0,
            tags: row.tags.0,
            is_template: is_on(&row.template.0),
            uptime: row.uptime.0 as i64,
            maxdisk: row.maxdisk.0,
            load: Load {
                cpu: row.cpu.0,
                maxcpu: row.maxcpu.0,
                mem: row.mem.0,
                maxmem: row.maxmem.0,
                disk_rate: (row.diskread.0 + row.diskwrite.0) / seconds,
                network_rate: (row.netin.0 + row.netout.0) / seconds,
            },
        }
    }
}

impl GuestRow {
    pub(crate) fn vmid(&self) -> Vmid {
        self.guest.vmid
    }

    pub(crate) fn node(&self) -> &str {
        &self.guest.node
    }

    /// The keys of its row that the rules of `PROXMOX_PROTECT` go by.
    pub(crate) fn protection_keys(&self) -> Value {
        json!({ "vmid": self.vmid(), "tags": self.tags, "pool": self.pool })
    }

    /// "VM 100 (web) on pve1"
    pub(crate) fn label(&self) -> String {
        let name = self.name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
        format!("{} {}{name} on {}", self.guest.kind.noun(), self.vmid(), self.node())
    }
}

/// Guests in the order of their ids.
pub(crate) struct Guests(Vec<GuestRow>);

impl Guests {
    pub(crate) fn new(mut rows: Vec<GuestRow>) -> Self {
        rows.sort_unstable_by_key(GuestRow::vmid);
        Self(rows)
    }

    pub(crate) fn with_id(&self, vmid: Vmid) -> Option<&GuestRow> {
        self.0.get(self.0.binary_search_by_key(&vmid, GuestRow::vmid).ok()?)
    }
}

impl Deref for Guests {
    type Target = [GuestRow];

    fn deref(&self) -> &[GuestRow] {
        &self.0
    }
}

#[derive(Clone)]
pub(crate) struct Node {
    pub name: NodeName,
    /// Whether it is worth asking. A node whose status is `unknown` has only stopped reporting its figures.
    pub online: bool,
    /// Its row in `/cluster/resources`.
    pub row: Value,
}

/// All that `/cluster/resources` lists.
pub(crate) struct Inventory {
    pub guests: Arc<Guests>,
    pub nodes: Arc<Vec<Node>>,
    pub storage_states: Arc<Vec<Value>>,
    /// The state of each SDN zone and fabric on each node.
    pub networks: Vec<Value>,
}

/// Each guest's row is made small as soon as it is parsed.
#[derive(Deserialize)]
#[serde(try_from = "Box<RawValue>")]
enum Resource {
    Guest(Box<GuestRow>),
    Other(Value),
}

impl TryFrom<Box<RawValue>> for Resource {
    type Error = serde_json::Error;

    fn try_from(row: Box<RawValue>) -> Result<Self, Self::Error> {
        serde_json::from_str(row.get()).map(Self::Guest).or_else(|not_a_guest| {
            let row: Value = serde_json::from_str(row.get())?;
            if matches!(row.text("type"), "qemu" | "lxc" | "") {
                Err(not_a_guest)
            } else {
                Ok(Self::Other(row))
            }
        })
    }
}

fn resources(of_type: &str) -> Endpoint {
    api!["cluster", "resources"].with("type", of_type)
}

impl Model<'_> {
    /// Every guest that the token can see. [`Self::hidden_guests`] tells whether there are more.
    pub(crate) async fn guests(self) -> Result<Arc<Guests>> {
        self.part("", async { Ok(self.keep_guests(self.answer(resources("vm")).await?.data)) }).await
    }

    /// Each guest with the text of its whole row, by VMID, for a tool that shows those rows. They are not remembered.
    pub(crate) async fn guests_in_full(self) -> Result<Vec<(GuestRow, RawRow)>> {
        let listed: Vec<RawRow> = self.answer(resources("vm")).await?.data;
        let parsed = listed.into_iter().map(|text| Some((text.read::<Option<GuestRow>>()?, text)));
        let mut rows = parsed.collect::<Option<Vec<_>>>().ok_or_else(|| odd_reply(&resources("vm")))?;
        rows.sort_by_key(|(row, _)| row.vmid());
        self.cluster.hints.remember(rows.iter().map(|(row, _)| row.guest.clone()));
        Ok(rows)
    }

    /// Reads only where each guest lives, into the hints. For a call about one guest, the whole rows would take
    /// several times the memory.
    pub(in crate::engine) async fn renew_hints(self) -> Result<()> {
        let rows: Vec<Placement> = self.answer(resources("vm")).await?.data;
        let to_guest = |Placement { vmid, node, kind }| Guest { vmid, node, kind };
        self.cluster.hints.remember(rows.into_iter().map(to_guest));
        Ok(())
    }

    /// In the order of their names.
    pub(crate) async fn nodes(self) -> Result<Arc<Vec<Node>>> {
        self.part("", async { self.keep_nodes(self.read_list(resources("node"), &[]).await?) }).await
    }

    /// A row for each storage on each node, with its `status` and its figures.
    pub(crate) async fn storage_states(self) -> Result<Arc<Vec<Value>>> {
        self.list(resources("storage")).await
    }

    /// Reads the three parts above with one request, for a call that needs them all.
    pub(crate) async fn inventory(self) -> Result<Inventory> {
        let (mut guests, mut nodes, mut storages, mut networks) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for resource in self.answer::<Vec<Resource>>(api!["cluster", "resources"]).await?.data {
            match resource {
                Resource::Guest(row) => guests.push(*row),
                Resource::Other(row) => match row.text("type") {
                    "node" => nodes.push(row),
                    "storage" => storages.push(row),
                    "sdn" | "network" => networks.push(row),
                    _ => {}
                },
            }
        }
        sort_rows(&mut storages, &["id"]);
        sort_rows(&mut networks, &["id"]);
        Ok(Inventory {
            guests: self.part("", ready(Ok(self.keep_guests(guests)))).await?,
            nodes: self.part("", ready(self.keep_nodes(nodes))).await?,
            storage_states: self.part(key_of(&resources("storage")), ready(Ok(storages))).await?,
            networks,
        })
    }

    fn keep_guests(self, rows: Vec<GuestRow>) -> Guests {
        self.cluster.hints.remember(rows.iter().map(|row| row.guest.clone()));
        if self.is_own_cluster() {
            for (vmid, name) in rows.iter().filter_map(|row| Some((row.vmid(), row.name.clone()?))) {
                self.reader.seen_names.note_name(vmid, name);
            }
        }
        Guests::new(rows)
    }

    /// Every token sees every node, so a list without any is not Proxmox's.
    fn keep_nodes(self, mut rows: Vec<Value>) -> Result<Vec<Node>> {
        sort_rows(&mut rows, &["node"]);
        let to_node = |row: Value| {
            Some(Node { name: row.text("node").parse().ok()?, online: row["status"] != "offline", row })
        };
        let nodes: Vec<_> = rows.into_iter().filter_map(to_node).collect();
        for node in nodes.iter().filter(|node| !node.online) {
            self.mark_dead(&node.name, Error::blocked("its node is offline"));
        }
        if nodes.is_empty() { Err(odd_reply(&resources("node"))) } else { Ok(nodes) }
    }
}
