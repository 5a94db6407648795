//! A map that remembers what it held before each write, so that effects are derived and not declared.

use std::collections::BTreeMap;
use std::ops::Deref;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(transparent)]
pub struct Tracked<K: Ord, V> {
    items: BTreeMap<K, V>,
    #[serde(skip, default = "BTreeMap::new")]
    originals: BTreeMap<K, Option<V>>,
}

impl<K: Ord + Copy, V: Clone> Tracked<K, V> {
    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        self.remember(*key);
        self.items.get_mut(key)
    }

    pub fn insert(&mut self, key: K, value: V) {
        self.remember(key);
        self.items.insert(key, value);
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        self.remember(*key);
        self.items.remove(key)
    }

    /// For loading a cluster, which is no effect.
    pub(crate) fn untracked(&mut self) -> &mut BTreeMap<K, V> {
        &mut self.items
    }

    /// What each entry written since the last call held before.
    pub(super) fn take_originals(&mut self) -> BTreeMap<K, Option<V>> {
        std::mem::take(&mut self.originals)
    }

    fn remember(&mut self, key: K) {
        self.originals.entry(key).or_insert_with(|| self.items.get(&key).cloned());
    }
}

impl<K: Ord, V> Default for Tracked<K, V> {
    fn default() -> Self {
        Self { items: BTreeMap::new(), originals: BTreeMap::new() }
    }
}

impl<K: Ord, V> Deref for Tracked<K, V> {
    type Target = BTreeMap<K, V>;

    fn deref(&self) -> &Self::Target {
        &self.items
    }
}
