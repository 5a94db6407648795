//! The references of many guests, arranged so that thousands of volumes can be looked up.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{SearchGap, Usage, Use, UseKind, Volume};
use crate::{
    error::Result,
    ids::{NodeName, Vmid},
    pve::{
        Guest,
        volumes::{HostPaths, Location, Reference, Storages},
    },
};

pub(super) type Nodes<'a> = BTreeSet<&'a NodeName>;
type Referrer<'a> = (&'a Guest, &'a Reference);

#[derive(Default)]
pub(super) struct Index<'a> {
    by_file_name: HashMap<&'a str, Vec<Referrer<'a>>>,
    host_paths: HostPaths<'a, Referrer<'a>>,
    /// One directory mapping of each node whose folder is not known.
    unknown_mappings: BTreeMap<&'a NodeName, (&'a Guest, &'a str)>,
    unread: BTreeMap<&'a NodeName, SearchGap>,
}

impl<'a> Index<'a> {
    pub(super) fn new(found: &'a [(&'a Guest, Result<Vec<Reference>>)]) -> Self {
        let mut index = Self::default();
        let mut unread: BTreeMap<&NodeName, (Vec<Vmid>, String)> = BTreeMap::new();
        for (guest, references) in found {
            for reference in references.iter().flatten() {
                match &reference.to {
                    Location::Volume(volid) => {
                        index.by_file_name.entry(volid.file_name()).or_default().push((*guest, reference));
                    }
                    Location::HostPath(path) => index.host_paths.insert(path, (*guest, reference)),
                    Location::Mapping(name) => {
                        index.unknown_mappings.insert(&guest.node, (*guest, name.as_str()));
                    }
                }
            }
            if let Err(error) = references {
                let first = || (Vec::new(), format!("The config of {guest} could not be read: {error}"));
                unread.entry(&guest.node).or_insert_with(first).0.push(guest.vmid);
            }
        }
        for (node, (vmids, reason)) in unread {
            index.unread.insert(node, SearchGap::Unread(Arc::from(vmids), reason));
        }
        index
    }

    /// The uses by guests on the nodes that `reach` the volume.
    pub(super) fn usage(&self, volume: &Volume, reach: &Nodes<'_>, storages: &Storages) -> Usage {
        let volid = &volume.volid;
        let namesakes = self.by_file_name.get(volid.file_name()).into_iter().flatten().copied();
        let mut referrers: Vec<_> = namesakes
            .filter(|(guest, _)| reach.contains(&guest.node))
            .filter(|(_, reference)| {
                reference.volid().is_some_and(|other| storages.may_be_same_volume(volid, other))
            })
            .collect();
        referrers.extend(self.host_paths.leading_into(volid, storages));
        // A guest that mounts a whole pool must not keep every other guest on it from being destroyed. But a volume
        // that no config accounts for may well hold that guest's data.
        if volume.through.is_none() && volid.file_content().is_none() {
            referrers.extend(self.host_paths.above(volid, storages));
        }
        referrers.retain(|(guest, _)| reach.contains(&guest.node));
        let to_use = |(guest, reference): Referrer| Use {
            guest: guest.clone(),
            how: UseKind::Refers(reference.clone()),
        };
        let unread = self.unread.iter().filter(|(node, _)| reach.contains(**node));
        let mut gaps: Vec<_> = unread.map(|(_, gap)| gap.clone()).collect();
        let mapping = self.unknown_mappings.values().find(|(guest, _)| reach.contains(&guest.node));
        if let Some((guest, name)) = mapping
            && volume.is_erased
            && storages.place_in_a_folder(volid).is_some()
        {
            gaps.push(SearchGap::Hidden(format!(
                "{guest} uses the directory mapping {name}, whose folder could not be read. That takes Mapping.Audit \
                 on /mapping/dir/{name}."
            )));
        }
        Usage { owner: None, uses: referrers.into_iter().map(to_use).collect(), gaps }
    }
}
