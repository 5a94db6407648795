//! What a call has changed in the copy: the difference between the emulator's states before and after it.

use std::collections::{BTreeMap, BTreeSet};

use fake_pve::{
    Cluster, Journal,
    state::{
        guest::{Guest, Kind},
        volumes::{SHARED, Volid, Volume},
    },
};
use serde_json::{Map, Value, json};

use crate::pve::secrets;

/// The sections of a cluster file that hold one entry for each thing, with the word for such a thing.
const TABLES: [(&str, &str); 13] = [
    ("/nodes", "node"),
    ("/storage", "storage"),
    ("/pools", "pool"),
    ("/users", "user"),
    ("/groups", "group"),
    ("/roles", "role"),
    ("/acl", "ACL of"),
    ("/ha/resources", "HA resource"),
    ("/ha/rules", "HA rule"),
    ("/ha/groups", "HA group"),
    ("/replication", "replication job"),
    ("/backup_jobs", "backup job"),
    ("/metric_servers", "metric server"),
];
/// The other sections whose values are shown. Of the rest only the name is, as they hold secrets of many shapes.
const SHOWN_WHOLE: [&str; 5] = ["options", "firewall", "sdn", "ha", "ceph_flags"];
/// The emulator's own bookkeeping, and figures that it makes up.
const NOT_COMPARED: [&str; 4] = ["now", "settings", "login", "tasks"];
const MADE_UP: [&str; 7] = ["mem", "disk", "cpu", "booted", "offline_since", "on", "used"];
/// Secrets that no rule knows by their names.
const SECRET_KEYS: [&str; 3] = ["key", "keys", "data"];

pub(super) struct Change {
    /// Such as `guest` or `HA resource`.
    pub kind: String,
    id: String,
    pub how: How,
    /// Each setting that differs, by its path such as `config.memory`, with its `old` and `new` value.
    pub settings: Map<String, Value>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum How {
    Removed,
    /// It was erased, and another of the same name took its place, as when a backup is restored over a guest.
    Replaced,
    /// A volume has left for another node or name, under which it is added.
    Moved,
    Changed,
    Added,
}

impl Change {
    /// `None` if the two are alike. Null stands for a thing that is not there.
    fn of(kind: &str, id: &str, old: &Value, new: &Value) -> Option<Self> {
        let how = match (old, new) {
            _ if old == new => return None,
            (Value::Null, _) => How::Added,
            (_, Value::Null) => How::Removed,
            _ => How::Changed,
        };
        let mut settings = Map::new();
        if how != How::Removed {
            add_differences(&mut Vec::new(), old, new, &mut settings);
        }
        let is_real = how != How::Changed || !settings.is_empty();
        is_real.then(|| Self { kind: kind.to_owned(), id: id.to_owned(), how, settings })
    }

    pub(super) fn to_json(&self) -> Value {
        let subject = format!("{} {}", self.kind, self.id);
        let mut change = json!({ "subject": subject.trim_end(), "change": self.how });
        if !self.settings.is_empty() {
            change["settings"] = self.settings.clone().into();
        }
        change
    }
}

/// What was removed comes first, so that a reply which is cut short still shows it.
pub(super) fn between(before: &Cluster, after: &Cluster, journal: &Journal) -> Vec<Change> {
    let lost: BTreeSet<&str> = journal.lost().map(|effect| effect.subject.as_str()).collect();
    let mut changes = of_guests(before, after, &lost);
    changes.extend(of_other_sections(before, after));
    changes.extend(of_volumes(before, after, &lost));
    changes.sort_by_key(|change| change.how);
    changes
}

fn of_guests(before: &Cluster, after: &Cluster, lost: &BTreeSet<&str>) -> Vec<Change> {
    let mut changes = Vec::new();
    for kind in [Kind::Qemu, Kind::Lxc] {
        let (old, new) = (before.guests(kind), after.guests(kind));
        for vmid in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
            let (old, new) = (old.get(vmid), new.get(vmid));
            if old == new {
                continue;
            }
            let id = vmid.to_string();
            let change = Change::of("guest", &id, &guest_as_json(old), &guest_as_json(new));
            changes.extend(or_replaced(
                change,
                "guest",
                id,
                old.is_some() && lost.contains(&*format!("guest {vmid}")),
            ));
            let names = |guest: Option<&Guest>| -> BTreeSet<String> {
                guest.into_iter().flat_map(|guest| guest.snapshots.keys().cloned()).collect()
            };
            let (old, new) = (names(old), names(new));
            for name in old.union(&new) {
                let id = format!("{vmid}/{name}");
                let [was, is] =
                    [&old, &new].map(|names| if names.contains(name) { json!({}) } else { Value::Null });
                let is_lost = old.contains(name) && lost.contains(&*format!("snapshot {id}"));
                changes.extend(or_replaced(Change::of("snapshot", &id, &was, &is), "snapshot", id, is_lost));
            }
        }
    }
    changes
}

/// The two states alone cannot show that something was lost and then made anew. The emulator's journal does.
fn or_replaced(change: Option<Change>, kind: &str, id: String, is_lost: bool) -> Option<Change> {
    if !is_lost || change.as_ref().is_some_and(|change| change.how == How::Removed) {
        return change;
    }
    let settings = change.map(|change| change.settings).unwrap_or_default();
    Some(Change { kind: kind.to_owned(), id, how: How::Replaced, settings })
}

fn guest_as_json(guest: Option<&Guest>) -> Value {
    let Some(guest) = guest else { return Value::Null };
    let mut config = json!(guest.config);
    if let Some(config) = config.as_object_mut() {
        // The emulator makes up the first three, and the last only follows the snapshots.
        config.retain(|key, _| !["vmgenid", "smbios1", "meta", "parent"].contains(&key.as_str()));
    }
    json!({
        "node": guest.node, "status": guest.status, "pool": guest.pool, "config": config, "pending": guest.pending,
        "pending_delete": guest.pending_delete, "firewall": guest.firewall,
    })
}

fn of_volumes(before: &Cluster, after: &Cluster, lost: &BTreeSet<&str>) -> Vec<Change> {
    let mut changes: Vec<Change> = Vec::new();
    // The sizes of the volumes that came, and of those that left without a loss, each with its place among the changes.
    let (mut came, mut left) = (BTreeSet::new(), Vec::new());
    for place in before.nodes.keys().map(String::as_str).chain([SHARED]) {
        let [old, new] = [before, after]
            .map(|cluster| cluster.volumes.starting_with(place, String::new()).collect::<BTreeMap<_, _>>());
        for volid in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
            let (old, new) = (old.get(volid).copied(), new.get(volid).copied());
            let kind = if Volid(volid).backup().is_some() { "backup" } else { "volume" };
            let is_lost = old.is_some() && lost.contains(&*format!("{kind} {volid}"));
            if old == new && !is_lost {
                continue;
            }
            match (old, new) {
                (None, Some(volume)) => came.extend([volume.size.0]),
                (Some(volume), None) if !is_lost => left.push((changes.len(), volume.size.0)),
                _ => {}
            }
            let id = if place == SHARED { volid.to_string() } else { format!("{volid} on {place}") };
            let change = Change::of(kind, &id, &volume_as_json(old), &volume_as_json(new));
            changes.extend(or_replaced(change, kind, id, is_lost));
        }
    }
    // A replica or a cloud-init drive can also go without a loss, but then nothing comes in its place.
    for (index, _) in left.into_iter().filter(|(_, size)| came.contains(size)) {
        changes[index].how = How::Moved;
    }
    changes
}

fn volume_as_json(volume: Option<&Volume>) -> Value {
    volume.map_or(
        Value::Null,
        |one| json!({ "size": one.size, "notes": one.notes, "protected": one.protected.then_some(true) }),
    )
}

fn of_other_sections(before: &Cluster, after: &Cluster) -> Vec<Change> {
    let (mut old, mut new) = (small_sections(before), small_sections(after));
    let mut changes = Vec::new();
    for (pointer, kind) in TABLES {
        let [old, new] =
            [&mut old, &mut new].map(|all| all.pointer_mut(pointer).map(Value::take).unwrap_or_default());
        changes.extend(
            keys_of(&old, &new).into_iter().filter_map(|id| Change::of(kind, id, &old[id], &new[id])),
        );
    }
    for section in keys_of(&old, &new).into_iter().filter(|section| !NOT_COMPARED.contains(section)) {
        if let Some(mut change) = Change::of(section, "", &old[section], &new[section]) {
            if !SHOWN_WHOLE.contains(&section) {
                change.settings.clear();
            }
            changes.push(change);
        }
    }
    changes
}

/// All but the guests and the volumes, which as JSON would be large.
fn small_sections(cluster: &Cluster) -> Value {
    let mut rest = cluster.clone();
    (rest.qemu, rest.lxc, rest.volumes, rest.tasks) = Default::default();
    let mut sections = rest.to_value();
    for table in ["nodes", "storage"] {
        for entry in sections[table].as_object_mut().into_iter().flat_map(Map::values_mut) {
            if let Some(entry) = entry.as_object_mut() {
                entry.retain(|key, _| !MADE_UP.contains(&key.as_str()));
            }
        }
    }
    sections
}

fn keys_of<'a>(old: &'a Value, new: &'a Value) -> BTreeSet<&'a str> {
    [old, new].into_iter().filter_map(Value::as_object).flat_map(Map::keys).map(String::as_str).collect()
}

fn add_differences<'a>(
    path: &mut Vec<&'a str>,
    old: &'a Value,
    new: &'a Value,
    found: &mut Map<String, Value>,
) {
    if old == new || (is_unset(old) && is_unset(new)) {
        return;
    }
    if old.is_object() || new.is_object() {
        for key in keys_of(old, new) {
            path.push(key);
            add_differences(path, &old[key], &new[key], found);
            path.pop();
        }
        return;
    }
    // The copy was masked as it was read, but the call's own arguments were not.
    let key = path.last().copied().unwrap_or("value");
    let mut difference = json!({});
    for (side, value) in [("old", old), ("new", new)] {
        if !value.is_null() {
            let mut setting = json!({ key: value });
            secrets::mask(&mut setting, &SECRET_KEYS);
            difference[side] = setting[key].take();
        }
    }
    found.insert(if path.is_empty() { key.to_owned() } else { path.join(".") }, difference);
}

/// The emulator spells "not set" in several ways.
fn is_unset(value: &Value) -> bool {
    value.is_null() || *value == "" || value.as_array().is_some_and(Vec::is_empty)
}
