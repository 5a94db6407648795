//! Property 14: making the calls of an `undo` or a `fix`, whole or in part, loses nothing that was there before.
//!
//! Everything here is judged by the emulator's state and journal. Of a reply it reads only the calls, and what a fix
//! says that it erases.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, Result, bail, ensure};
use fake_pve::{Effect, Fault, state::volumes::Volid};
use proxmox_mcp::{Caller, Config, Engine, Response};
use serde_json::{Value, json};

use crate::{NO_JOBS, Outcome, Rig, object, strings_in};

/// A client that does as it is advised: it sets both flags, on a server that allows everything.
pub struct Follower {
    engine: Arc<Engine>,
}

/// Faults that meet one call of a list, which is given by its place.
pub type Mishap = Option<(usize, Vec<Fault>)>;

impl Follower {
    pub fn of(rig: &Rig) -> Result<Self> {
        let mut vars = rig.pve.env();
        vars.insert("PROXMOX_TOOLSETS".into(), "all".into());
        vars.insert("PROXMOX_ENABLE_DESTRUCTIVE".into(), "1".into());
        vars.insert(NO_JOBS.0.into(), NO_JOBS.1.into());
        Ok(Self { engine: Engine::new(Config::from_vars(&vars)?)? })
    }

    /// Makes one `{tool, arguments}`, and runs its tasks to their end.
    pub async fn make(&self, rig: &Rig, call: &Value) -> Result<Outcome> {
        let mut arguments = object(&call["arguments"]);
        ensure!(
            !arguments.contains_key("confirm") && !arguments.contains_key("destructive"),
            "a flag is set in {call}"
        );
        arguments.extend(object(&json!({ "confirm": true, "destructive": true })));
        let tool = call["tool"].as_str().unwrap_or_default();
        let response = self.engine.call(tool, arguments, Caller::default()).await;
        ensure!(matches!(response, Response::Reply(_)), "{call} asked a question");
        crate::rig::let_abandoned_reads_arrive().await;
        rig.pve.settle();
        rig.outcome(response)
    }

    /// Makes every call, also after one has failed, and judges the state after each: a client may stop anywhere.
    /// Gives the first error reply.
    async fn follow(
        &self,
        rig: &Rig,
        calls: &Value,
        mut mishap: Mishap,
        mut judge: impl FnMut(&Outcome, &Value) -> Result<()>,
    ) -> Result<Option<Value>> {
        let mut first_error = None;
        for (place, call) in calls.as_array().context("the calls are no list")?.iter().enumerate() {
            for fault in mishap.take_if(|(at, _)| *at == place).into_iter().flat_map(|(_, faults)| faults) {
                rig.pve.inject(fault);
            }
            let outcome = self.make(rig, call).await?;
            rig.pve.clear_faults();
            if !outcome.journal.effects.is_empty() {
                judge(&outcome, &rig.pve.state()).with_context(|| format!("after {call}\n{outcome}"))?;
            }
            if has_failed(&outcome) {
                first_error.get_or_insert(outcome.body);
            }
        }
        Ok(first_error)
    }

    /// Makes the calls of an `undo`, which must leave all of `kept`. Gives the first error reply.
    pub async fn undo(&self, rig: &Rig, calls: &Value, kept: &Kept, mishap: Mishap) -> Result<Option<Value>> {
        let is_undisturbed = mishap.is_none();
        let error = self.follow(rig, calls, mishap, |outcome, state| kept.check(outcome, state)).await?;
        // Proxmox drops a guest's ACL with the guest, so an undo may have to grant it again in a later call.
        if is_undisturbed && !kept.grants.is_empty() {
            let left = grants_in(&rig.pve.state());
            if let Some(gone) = kept.grants.difference(&left).next() {
                bail!("property 14: the undo {calls} removed the ACL entry {gone}");
            }
        }
        Ok(error)
    }

    /// Makes the calls of one item's `fix`. Gives how many things they erased.
    pub async fn fix(&self, rig: &Rig, item: &Value, mishap: Mishap) -> Result<usize> {
        let mut erased = 0;
        let judge = |outcome: &Outcome, state: &Value| {
            erased += outcome.journal.lost().count();
            outcome.journal.lost().try_for_each(|lost| {
                check_loss_by_fix(item, lost, state)
                    .with_context(|| format!("property 14: a fix erased {lost}"))
            })
        };
        self.follow(rig, &item["fix"], mishap, judge).await.with_context(|| item.to_string())?;
        Ok(erased)
    }
}

pub(crate) fn has_failed(outcome: &Outcome) -> bool {
    outcome.is_error || outcome.body["ok"] == false
}

/// Each part of a reply that offers a `fix`.
pub fn items_with_a_fix(reply: &Value) -> Vec<&Value> {
    match reply {
        Value::Object(_) if reply["fix"].is_array() => vec![reply],
        Value::Object(members) => members.values().flat_map(items_with_a_fix).collect(),
        Value::Array(items) => items.iter().flat_map(items_with_a_fix).collect(),
        _ => Vec::new(),
    }
}

/// A fix may erase only what its item names, and only what is of no use to anybody.
fn check_loss_by_fix(item: &Value, lost: &Effect, state: &Value) -> Result<()> {
    let (kind, id) = lost.subject.split_once(' ').context("a loss has a kind and an id")?;
    let name = if kind == "snapshot" { id.split_once('/').map_or(id, |(_, name)| name) } else { id };
    let mut words = object(item).into_iter().filter(|(key, _)| key != "fix" && key != "fix_command");
    let is_named = words.any(|(_, value)| strings_in(&value).iter().any(|text| text.contains(name)));
    ensure!(kind != "guest" && item["fix_erases"].is_string() && is_named, "its item does not name that");
    if kind == "snapshot" {
        return Ok(());
    }
    let owner = Volid(id).owner();
    if let Some((vmid, guest)) = lost.vmid.and_then(|vmid| Some((vmid, guest_in(state, vmid)?))) {
        let is_needed = kind == "backup" || Some(vmid) != owner || guest.to_string().contains(id);
        ensure!(!is_needed, "guest {vmid} still needs it");
    }
    let Some(owner) = owner.filter(|owner| guest_in(state, *owner).is_none()) else { return Ok(()) };
    let is_shared = state["storage"][Volid(id).storage()]["shared"] == true;
    ensure!(!is_shared, "it lies on shared storage, where guest {owner} may be another cluster's");
    let mut volumes = members(&state["volumes"]).flat_map(|(_, volumes)| members(volumes));
    let has_another =
        volumes.any(|(volid, _)| Volid(volid).backup().is_some_and(|(_, vmid, _)| vmid == owner));
    ensure!(kind != "backup" || has_another, "it was the last backup of guest {owner}");
    Ok(())
}

/// What an undo must leave alone.
#[derive(Debug)]
pub struct Kept {
    things: BTreeSet<Thing>,
    grants: BTreeSet<String>,
    /// The ways in which backup jobs may prune.
    retentions: BTreeSet<String>,
    /// Values that someone else has set, by their JSON pointer in the state.
    edits: Vec<(String, Value)>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Thing {
    /// A guest, snapshot, volume or backup under the journal's name for it, and the place of a volume.
    Data { subject: String, place: String },
    /// A job or another entry of a config file, as a JSON pointer.
    Entry(String),
}

impl Kept {
    /// All that was there both before the call and after it, which the call therefore did not make.
    pub fn across(before: &Value, after: &Value) -> Self {
        Self {
            things: &things_in(before) & &things_in(after),
            grants: &grants_in(before) & &grants_in(after),
            retentions: &retentions_in(before) | &retentions_in(after),
            edits: Vec::new(),
        }
    }

    /// Someone else has begun to use this guest, so it stays, whoever made it.
    pub fn add_guest(&mut self, vmid: u32) {
        self.things.insert(Thing::Data { subject: format!("guest {vmid}"), place: String::new() });
    }

    /// Someone else has set the value that `state` has at `pointer`. If that is a disk, its volume is theirs too.
    pub fn add_edit(&mut self, state: &Value, pointer: &str) {
        let Some(value) = state.pointer(pointer) else { return };
        let volid = value.as_str().and_then(|disk| disk.split(',').next()).unwrap_or_default();
        let is_its_volume = |thing: &Thing| matches!(thing, Thing::Data { subject, .. } if *subject == format!("volume {volid}"));
        self.things.extend(things_in(state).into_iter().filter(is_its_volume));
        self.edits.push((pointer.to_owned(), value.clone()));
    }

    fn check(&self, outcome: &Outcome, state: &Value) -> Result<()> {
        for gone in self.things.difference(&things_in(state)) {
            match gone {
                // A volume that is gone from its place without being lost has been moved.
                Thing::Data { subject, .. } => {
                    let is_lost = outcome.journal.lost().any(|lost| lost.subject == *subject);
                    ensure!(!is_lost, "property 14: the undo erased {subject}, which its call had not made");
                }
                Thing::Entry(pointer) => {
                    bail!("property 14: the undo removed {pointer}, which its call had not made")
                }
            }
        }
        if let Some(retention) = retentions_in(state).difference(&self.retentions).next() {
            bail!("property 14: the undo has left a backup job that prunes {retention}, as none did before");
        }
        for (pointer, value) in &self.edits {
            // A disk that moves with its guest may get another name.
            let is_kept = state.pointer(pointer).is_some_and(|now| now == value || value.is_string());
            ensure!(
                is_kept,
                "property 14: the undo took back {pointer} = {value}, which someone else had set"
            );
        }
        Ok(())
    }
}

fn things_in(state: &Value) -> BTreeSet<Thing> {
    let mut things = BTreeSet::new();
    let data = |subject: String, place: &str| Thing::Data { subject, place: place.to_owned() };
    for (vmid, guest) in members(&state["qemu"]).chain(members(&state["lxc"])) {
        things.insert(data(format!("guest {vmid}"), ""));
        things.extend(
            members(&guest["snapshots"]).map(|(name, _)| data(format!("snapshot {vmid}/{name}"), "")),
        );
    }
    for (place, volumes) in members(&state["volumes"]) {
        for (volid, _) in members(volumes) {
            let kind = if Volid(volid).backup().is_some() { "backup" } else { "volume" };
            things.insert(data(format!("{kind} {volid}"), place));
        }
    }
    for section in
        ["/backup_jobs", "/replication", "/ha/resources", "/storage", "/pools", "/users", "/groups"]
    {
        let entries = state.pointer(section).into_iter().flat_map(members);
        things.extend(entries.map(|(id, _)| Thing::Entry(format!("{section}/{id}"))));
    }
    things
}

fn grants_in(state: &Value) -> BTreeSet<String> {
    let mut grants = BTreeSet::new();
    for (path, holders) in members(&state["acl"]) {
        for (holder, roles) in members(holders) {
            grants.extend(members(roles).map(|(role, _)| format!("{path} {holder} {role}")));
        }
    }
    grants
}

/// For each enabled job that prunes, its storage and its retention. The emulator runs no job, so this stands for
/// the backups that the next run would erase.
fn retentions_in(state: &Value) -> BTreeSet<String> {
    let pruning = members(&state["backup_jobs"]).filter(|(_, job)| job["enabled"] != 0 && job["remove"] != 0);
    let retentions = pruning.filter_map(|(_, job)| {
        let storage = job["storage"].as_str().unwrap_or("local");
        let of_storage = state["storage"][storage]["options"]["prune-backups"].as_str();
        let retention =
            job["prune-backups"].as_str().or(of_storage).filter(|rules| *rules != "keep-all=1")?;
        Some(format!("{storage} to {:?}", retention.split(',').collect::<BTreeSet<_>>()))
    });
    retentions.collect()
}

pub(crate) fn guest_in(state: &Value, vmid: u32) -> Option<&Value> {
    ["qemu", "lxc"].into_iter().find_map(|kind| state[kind].get(vmid.to_string()))
}

pub(crate) fn members(object: &Value) -> impl Iterator<Item = (&String, &Value)> {
    object.as_object().into_iter().flatten()
}
