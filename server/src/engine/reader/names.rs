//! Guests by name, and the names of guests.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    time::Duration,
};

use futures::future::join_all;
use itertools::Itertools;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::Reader;
use crate::{
    error::{Error, Kind, Result, quoted},
    ids::{Vmid, nearest},
    pve::{Guest, Row, api},
};

/// A name only helps a person to check a call, so a node that hangs must not hold the call up for it.
const LONGEST_WAIT_FOR_NAMES: Duration = Duration::from_secs(5);
const MOST_NAMESAKES_SHOWN: usize = 20;

/// The names that one call has come across. None is kept between calls, since a guest can be renamed.
#[derive(Default)]
pub(super) struct SeenNames(Mutex<HashMap<Vmid, String>>);

impl SeenNames {
    /// Takes the name from a guest's row, status or config, if it has one.
    pub(super) fn note(&self, vmid: Vmid, reply: &Value) {
        if let Some(name) = name_in(reply) {
            self.0.lock().insert(vmid, name);
        }
    }

    /// The inventory lags, so its name does not replace one that is known.
    pub(super) fn note_name(&self, vmid: Vmid, name: String) {
        self.0.lock().entry(vmid).or_insert(name);
    }
}

fn name_in(reply: &Value) -> Option<String> {
    match reply.get("name").or(reply.get("hostname"))? {
        Value::String(name) => Some(name.clone()),
        // A name of digits can arrive as a number.
        Value::Number(digits) => Some(digits.to_string()),
        _ => None,
    }
}

/// The visible guests. A guest has no name here until its node has reported one.
struct Directory(BTreeMap<Vmid, (Guest, Option<String>)>);

impl Directory {
    /// For each of `names`, the guests that have it. Digits also match the guest with that id.
    fn matches(&self, names: &[&str]) -> Vec<Vec<Vmid>> {
        let named =
            self.0.iter().filter_map(|(vmid, (_, name))| Some((name.as_ref()?.to_lowercase(), *vmid)));
        let by_name = named.into_group_map();
        let matching = |name: &&str| {
            let by_id = name.parse().ok().filter(|vmid| self.0.contains_key(vmid));
            by_name.get(&name.to_lowercase()).into_iter().flatten().copied().chain(by_id).unique().collect()
        };
        names.iter().map(matching).collect()
    }

    fn unnamed(&self) -> impl Iterator<Item = Vmid> {
        self.0.iter().filter(|(_, (_, name))| name.is_none()).map(|(vmid, _)| *vmid)
    }
}

impl Reader {
    /// The id of the one guest that has each name, in any letter case.
    ///
    /// The inventory's names lag by some seconds. So the nodes are asked too where it lacks a name, where a name
    /// matches nothing, and always for a call that `will_write`.
    pub(crate) async fn vmids_named(&self, names: &[&str], will_write: bool) -> Result<Vec<Vmid>> {
        let guests = self.model().guests().await?;
        let entries = guests.iter().map(|row| (row.vmid(), (row.guest.clone(), row.name.clone())));
        let mut directory = Directory(entries.collect());
        let matches = directory.matches(names);
        let doubted: Vec<Vmid> = match matches.iter().any(Vec::is_empty) {
            true => directory.0.keys().copied().collect(),
            false => {
                directory.unnamed().chain(matches.into_iter().flatten().filter(|_| will_write)).collect()
            }
        };
        self.ask_nodes_for_names(&mut directory, &doubted).await?;
        let unnamed: Vec<_> = directory.unnamed().collect();
        if !unnamed.is_empty() {
            let some = unnamed.iter().take(MOST_NAMESAKES_SHOWN).join(", ");
            self.warn(format!(
                "These guests were not searched, as their node has not given their names: {some}."
            ));
        }
        let mut vmids = Vec::new();
        for (name, found) in names.iter().zip(directory.matches(names)) {
            match found[..] {
                [vmid] => vmids.push(vmid),
                [] => return Err(self.no_guest_named(name, &directory).await),
                _ => return Err(several_named(name, &found, &directory)),
            }
        }
        Ok(vmids)
    }

    /// Where a node does not answer, the inventory's names stay.
    async fn ask_nodes_for_names(&self, directory: &mut Directory, vmids: &[Vmid]) -> Result<()> {
        if vmids.is_empty() {
            return Ok(());
        }
        let nodes = self.nodes().await?;
        let offline: BTreeSet<_> = nodes.iter().filter(|node| !node.online).map(|node| &node.name).collect();
        let guests = vmids.iter().filter_map(|vmid| directory.0.get(vmid)).map(|(guest, _)| guest);
        let lists: BTreeSet<_> = guests
            .filter(|guest| !offline.contains(&guest.node))
            .map(|guest| (guest.node.clone(), guest.kind.api_name()))
            .collect();
        let reads: Vec<_> =
            lists.iter().map(|(node, kind)| self.rows(api!["nodes", node, kind], &[])).collect();
        for row in join_all(reads).await.into_iter().flatten().flatten() {
            if let Some((guest, name)) = row.vmid().and_then(|vmid| directory.0.get_mut(&vmid)) {
                self.seen_names.note(guest.vmid, &row);
                *name = name_in(&row).or(name.take());
            }
        }
        Ok(())
    }

    async fn no_guest_named(&self, name: &str, directory: &Directory) -> Error {
        let known = directory.0.values().filter_map(|(_, name)| name.as_deref());
        let near = nearest(name, known);
        let mut error =
            Error::new(Kind::VmidNotFound, format!("No visible guest is named {}.", quoted(name)));
        if !near.is_empty() {
            error =
                error.adding(format!("The nearest names are: {}.", near.join(", "))).with("nearest", &near);
        }
        match self.missing_privilege("/vms", "VM.Audit").await {
            Some(remedy) => error.adding(format!("It may be hidden. {remedy}")),
            None => error,
        }
    }

    /// The name of a guest, if this call has come across it.
    pub(crate) fn seen_name(&self, vmid: Vmid) -> Option<String> {
        // Proxmox makes up these two for a guest that has no name.
        let is_made_up = |name: &String| *name == format!("VM {vmid}") || *name == format!("CT{vmid}");
        self.seen_names.0.lock().get(&vmid).filter(|name| !is_made_up(name)).cloned()
    }

    /// Tries to learn the names that this call has not come across yet, with one request.
    pub(crate) async fn learn_names(&self, vmids: impl IntoIterator<Item = Vmid>) {
        let unseen: BTreeSet<Vmid> = {
            let seen = self.seen_names.0.lock();
            vmids.into_iter().filter(|vmid| !seen.contains_key(vmid)).collect()
        };
        let Some(first) = unseen.first() else { return };
        let only = self.context.cluster.hints.hint(*first).filter(|_| unseen.len() == 1);
        let read = async {
            match only {
                Some(guest) => {
                    let status = self.answer::<Value>(guest.at(&["status", "current"])).await;
                    self.seen_names.note(guest.vmid, &status.map(|status| status.data).unwrap_or_default());
                }
                None => drop(self.model().guests().await),
            }
        };
        let _ = tokio::time::timeout(LONGEST_WAIT_FOR_NAMES, read).await;
    }
}

fn several_named(name: &str, vmids: &[Vmid], directory: &Directory) -> Error {
    let shown: Vec<_> =
        vmids.iter().take(MOST_NAMESAKES_SHOWN).filter_map(|vmid| directory.0.get(vmid)).collect();
    let message = format!(
        "{} guests go by {}: {}. Give the id of the one that is meant.",
        vmids.len(),
        quoted(name),
        shown.iter().map(|(guest, _)| guest).join(", ")
    );
    let candidates: Vec<_> =
        shown.iter().map(|(guest, name)| guest.reply(json!({ "guest": name }))).collect();
    Error::input(message).with("candidates", candidates)
}
