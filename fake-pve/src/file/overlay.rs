//! Laying tables over a cluster, key by key.

use std::collections::BTreeMap;
use std::mem::take;

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;
use serde_path_to_error::Segment;

use super::{Mistake, drop_nulls, memory};
use crate::state::Cluster;
use crate::state::guest::{Guest, Kind, Vmid};
use crate::state::volumes::Volume;

/// In an overlay, this value takes its key away.
const REMOVE: &str = "<remove>";

/// A cluster while tables are laid over it. Its guests and volumes stay typed, which takes far less memory.
pub(super) struct Draft<'a> {
    base: &'a Cluster,
    qemu: BTreeMap<Vmid, Guest>,
    lxc: BTreeMap<Vmid, Guest>,
    volumes: BTreeMap<String, BTreeMap<String, Volume>>,
    rest: Value,
}

impl<'a> Draft<'a> {
    pub(super) fn of(base: &'a Cluster) -> Self {
        let mut copy = base.clone();
        let (qemu, lxc, volumes) =
            (take(copy.qemu.untracked()), take(copy.lxc.untracked()), take(copy.volumes.untracked()));
        Self { base, qemu, lxc, volumes, rest: copy.to_value() }
    }

    pub(super) fn add(&mut self, mut overlay: toml::Table) -> Result<(), Mistake> {
        for kind in Kind::BOTH {
            let guests = kind.pick(&mut self.qemu, &mut self.lxc);
            for (key, entry) in entries(overlay.remove(kind.name()), guests, &[kind.name()])? {
                let vmid = key.parse::<Vmid>().ok().filter(|vmid| vmid.to_string() == key);
                let keys = [kind.name(), &key];
                let vmid = vmid.ok_or_else(|| {
                    Mistake::new(&keys, "a guest's key is its id, from 100 to 999999999".into())
                })?;
                merge_entry(guests, vmid, entry, &keys)?;
            }
        }
        for (place, table) in entries(overlay.remove("volumes"), &mut self.volumes, &["volumes"])? {
            if table.as_str() == Some(REMOVE) {
                self.volumes.remove(&place);
                continue;
            }
            let volumes = self.volumes.entry(place.clone()).or_default();
            for (volid, entry) in entries(Some(table), volumes, &["volumes", &place])? {
                merge_entry(volumes, volid.clone(), entry, &["volumes", &place, &volid])?;
            }
        }
        merge_into(&mut self.rest, overlay.into());
        Ok(())
    }

    pub(super) fn finish(self) -> Result<Cluster, Mistake> {
        memory::check(memory::for_structs(&self.rest))?;
        let mut cluster: Cluster = typed(self.rest, &[])?;
        (*cluster.qemu.untracked(), *cluster.lxc.untracked()) = (self.qemu, self.lxc);
        *cluster.volumes.untracked() = self.volumes;
        memory::check(memory::for_completing(&cluster))?;
        cluster.complete(self.base)?;
        memory::check(memory::for_serving(&cluster))?;
        Ok(cluster)
    }
}

/// The entries that an overlay has for `section`, which it may also empty.
fn entries<K, V>(
    overlay: Option<toml::Value>,
    section: &mut BTreeMap<K, V>,
    keys: &[&str],
) -> Result<toml::Table, Mistake> {
    match overlay {
        Some(toml::Value::Table(entries)) => return Ok(entries),
        Some(value) if value.as_str() == Some(REMOVE) => section.clear(),
        Some(_) => return Err(Mistake::new(keys, "expected a table".into())),
        None => {}
    }
    Ok(toml::Table::new())
}

fn merge_entry<K: Ord, V: Serialize + DeserializeOwned>(
    section: &mut BTreeMap<K, V>,
    key: K,
    overlay: toml::Value,
    keys: &[&str],
) -> Result<(), Mistake> {
    // Each piece of a file can add to the same entry.
    if let Some(old) = section.get(&key) {
        memory::check(memory::for_text(&serde_json::to_vec(old).unwrap_or_default()))?;
    }
    let mut value = serde_json::to_value(section.remove(&key)).unwrap_or_default();
    if overlay.as_str() != Some(REMOVE) {
        drop_nulls(&mut value);
        merge_into(&mut value, overlay);
        section.insert(key, typed(value, keys)?);
    }
    Ok(())
}

/// `keys` lead to the value.
fn typed<T: DeserializeOwned>(value: Value, keys: &[&str]) -> Result<T, Mistake> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let mut mistake = Mistake::new(keys, error.inner().to_string());
        mistake.keys.extend(error.path().iter().filter_map(|segment| match segment {
            Segment::Map { key } => Some(key.clone()),
            Segment::Seq { index } => Some(index.to_string()),
            _ => None,
        }));
        mistake
    })
}

fn merge_into(target: &mut Value, overlay: toml::Value) {
    match overlay {
        toml::Value::Table(table) => {
            if !target.is_object() {
                *target = Value::Object(serde_json::Map::new());
            }
            let Some(object) = target.as_object_mut() else { return };
            for (key, value) in table {
                if value.as_str() == Some(REMOVE) {
                    object.remove(&key);
                } else {
                    merge_into(object.entry(key).or_insert(Value::Null), value);
                }
            }
        }
        toml::Value::Array(items) => {
            let converted = items.into_iter().map(|item| {
                let mut value = Value::Null;
                merge_into(&mut value, item);
                value
            });
            *target = converted.collect();
        }
        toml::Value::String(text) => *target = text.into(),
        toml::Value::Integer(number) => *target = number.into(),
        toml::Value::Float(number) => *target = number.into(),
        toml::Value::Boolean(flag) => *target = flag.into(),
        toml::Value::Datetime(time) => *target = time.to_string().into(),
    }
}
