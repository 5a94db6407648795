//! Finding, among thousands of paths on the host, those that may lead to a volume.

use std::collections::HashMap;

use super::{
    Storages,
    storages::{Address, address, name_on_host, without_suffixes},
};
use crate::ids::Volid;

/// Paths, each with a `T` that says who uses it.
pub(crate) struct HostPaths<'a, T> {
    by_name: HashMap<String, Vec<(&'a str, T)>>,
    by_address: HashMap<Address, Vec<T>>,
}

impl<T> Default for HostPaths<'_, T> {
    fn default() -> Self {
        Self { by_name: HashMap::new(), by_address: HashMap::new() }
    }
}

impl<'a, T: Copy> HostPaths<'a, T> {
    pub(crate) fn insert(&mut self, path: &'a str, user: T) {
        let segments = address(path);
        let mut names: Vec<String> = Vec::new();
        for segment in segments.iter().map(|segment| without_suffixes(segment)) {
            names.push(segment.to_owned());
            // The device mapper puts the volume group in front of a name, and doubles its hyphens.
            names.extend(segment.match_indices('-').map(|(at, _)| segment[at + 1..].replace("--", "-")));
        }
        names.sort();
        names.dedup();
        for name in names {
            self.by_name.entry(name).or_default().push((path, user));
        }
        self.by_address.entry(segments).or_default().push(user);
    }

    /// The users of the volume itself, or of something inside it.
    pub(crate) fn leading_into(&self, volid: &Volid, storages: &Storages) -> Vec<T> {
        let candidates = self.by_name.get(name_on_host(volid)).into_iter().flatten();
        candidates.filter(|(path, _)| storages.is_path_into(path, volid)).map(|(_, user)| *user).collect()
    }

    /// The users of a folder in which the volume lies.
    pub(crate) fn above(&self, volid: &Volid, storages: &Storages) -> Vec<T> {
        if self.by_address.is_empty() {
            return Vec::new();
        }
        let place = storages.place_in_a_folder(volid).unwrap_or_default();
        (0..place.len())
            .filter_map(|length| self.by_address.get(&place[..length]))
            .flatten()
            .copied()
            .collect()
    }
}
