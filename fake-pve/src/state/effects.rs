//! Derives the journal's effects from what a piece of work did to the state. No route declares a loss.

use std::collections::BTreeSet;
use std::mem::take;

use serde_json::Value;

use super::State;
use super::guest::{Guest, Kind, Vmid};
use crate::journal::Effect;

impl State {
    /// Runs `work`, and journals whatever it changed or lost.
    pub fn transact<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let before = self.small_sections();
        let outcome = work(self);
        self.join_pbs_storages();
        let after = self.small_sections();
        for section in differing_keys(&before, &after) {
            let entries = differing_keys(&before[section], &after[section]);
            let subjects = entries.iter().map(|entry| format!("{section} {entry}"));
            for subject in subjects.chain(entries.is_empty().then(|| section.to_owned())) {
                self.journal.effects.push(Effect::changed(subject, None));
            }
        }
        self.commit();
        outcome
    }

    /// Journals what happened to guests and volumes since the last call.
    pub fn commit(&mut self) {
        for kind in Kind::BOTH {
            for (vmid, original) in self.guests_mut(kind).take_originals() {
                self.follow_guest(vmid, original.as_ref());
                self.compare_guest(kind, vmid, original);
            }
        }
        self.follow_volumes();
        let mut effects = self.volumes.take_effects();
        for removal in self.volumes.take_removals() {
            let mut on_users = self.effects_on_users(&removal);
            on_users.retain(|effect| !effects.contains(effect));
            effects.extend(on_users);
        }
        self.journal.effects.extend(effects);
    }

    /// Drops the record of changes that no request made.
    pub(super) fn forget_changes(&mut self) {
        self.qemu.take_originals();
        self.lxc.take_originals();
        self.volumes.take_growth();
        self.volumes.take_effects();
        self.volumes.take_removals();
    }

    fn compare_guest(&mut self, kind: Kind, vmid: Vmid, original: Option<Guest>) {
        let current = self.cluster.guests(kind).get(&vmid);
        if current == original.as_ref() {
            return;
        }
        let effects = &mut self.journal.effects;
        effects.push(Effect::changed(format!("guest {vmid}"), Some(vmid)));
        if let Some(original) = original.as_ref().filter(|guest| !guest.is_placeholder()) {
            if current.is_none() {
                effects.push(Effect::lost(format!("guest {vmid}"), Some(vmid)));
            }
            let survives = |name: &String| current.is_some_and(|guest| guest.snapshots.contains_key(name));
            for name in original.snapshots.keys().filter(|name| !survives(name)) {
                effects.push(Effect::lost(format!("snapshot {vmid}/{name}"), Some(vmid)));
            }
        }
        let (now, lag) = (self.now, self.settings.report_lag);
        if lag > 0 && self.stale_reports.get(&vmid).is_none_or(|(until, _)| *until <= now) {
            self.stale_reports.insert(vmid, (now.plus(lag.into()), original));
        }
    }

    /// All of the cluster but the parts that grow with its guests, which keep track of themselves.
    fn small_sections(&mut self) -> Value {
        let cluster = &mut self.cluster;
        let large = (
            take(&mut cluster.qemu),
            take(&mut cluster.lxc),
            take(&mut cluster.volumes),
            take(&mut cluster.tasks),
            take(&mut cluster.pbs.tasks),
        );
        let sections = serde_json::to_value(&*cluster).unwrap_or_default();
        (cluster.qemu, cluster.lxc, cluster.volumes, cluster.tasks, cluster.pbs.tasks) = large;
        sections
    }
}

fn differing_keys<'a>(before: &'a Value, after: &'a Value) -> BTreeSet<&'a str> {
    let keys = [before, after].into_iter().filter_map(Value::as_object).flat_map(|object| object.keys());
    keys.filter(|key| before.get(key) != after.get(key)).map(String::as_str).collect()
}
