//! The namespaces, groups and snapshots of a datastore, wherever each is kept. Every way to remove one is here.

use std::collections::{BTreeMap, BTreeSet};

use super::access::{SEES_NAMESPACE, owns};
use super::names::{Group, MAX_DEPTH, Namespace, Snapshot};
use super::tasks::Upid;
use super::{Datastore, ENOENT, Fields, Garbage, NO_FILE, demand, refusal};
use crate::error::ApiResult;
use crate::journal::Effect;
use crate::state::access::ROOT;
use crate::state::guest::disks;
use crate::state::storage::Usage;
use crate::state::values::Size;
use crate::state::volumes::{SHARED, Volid, Volume};
use crate::state::{Cluster, State};

/// The size of a config, a catalog or a manifest.
const SMALL_FILE: u64 = 512;
const TYPES: [&str; 3] = ["vm", "ct", "host"];

/// What the removal of groups came to.
#[derive(Clone, Copy, Default, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Removed {
    pub removed_groups: usize,
    pub removed_snapshots: usize,
    pub protected_snapshots: usize,
}

fn type_folder(ns: &Namespace, kind: &str) -> String {
    format!("{}{kind}", ns.folder())
}

impl Datastore {
    fn remove_group(&mut self, group: &Group) {
        self.groups.remove(&group.path());
        self.type_folders.insert(type_folder(&group.ns, &group.kind));
    }
}

impl Volume {
    /// The files of a snapshot of this type, with their sizes. Unless they are given, one archive holds all data.
    pub(crate) fn archives_of(&self, kind: &str) -> BTreeMap<String, Size> {
        if !self.archives.is_empty() {
            return self.archives.clone();
        }
        let disk = disks(&self.config).find(|(_, disk)| disk.is_image() && !disk.is_cloud_init());
        let image = format!("drive-{}.img.fidx", disk.map_or("scsi0".to_owned(), |(key, _)| key.to_string()));
        let (small, data): (&[&str], &str) = match kind {
            "vm" => (&["qemu-server.conf.blob", "index.json.blob"], &image),
            "ct" => (&["pct.conf.blob", "catalog.pcat1.didx", "index.json.blob"], "root.pxar.didx"),
            _ => (&["catalog.pcat1.didx", "index.json.blob"], "root.pxar.didx"),
        };
        let mut archives: BTreeMap<_, _> =
            small.iter().map(|name| ((*name).to_owned(), Size(SMALL_FILE))).collect();
        archives.insert(data.to_owned(), Size(self.size.0.saturating_sub(SMALL_FILE * small.len() as u64)));
        archives.retain(|name, _| !self.unfinished || name.ends_with(".conf.blob"));
        archives
    }
}

impl Cluster {
    pub(crate) fn has_namespace(&self, ns: &Namespace) -> bool {
        let store = self.pbs.datastores.get(&ns.store);
        store.is_some_and(|store| ns.name.is_empty() || store.namespaces.contains(&ns.name))
    }

    /// A namespace that exists already is no error.
    pub(crate) fn create_namespace(&mut self, ns: &Namespace) -> ApiResult<()> {
        let parent = ns.parent();
        demand!(
            self.has_namespace(&parent),
            "cannot create new namespace, parent {} doesn't already exists",
            parent.name
        );
        self.pbs.datastore_mut(&ns.store)?.namespaces.insert(ns.name.clone());
        Ok(())
    }

    /// A namespace and those that lie at most `depth` levels below it, parents first.
    /// PBS does not look whether `top` itself exists.
    pub(crate) fn namespaces_from(&self, top: &Namespace, depth: Option<i64>) -> ApiResult<Vec<Namespace>> {
        let deepest = top.depth() + depth.and_then(|depth| usize::try_from(depth).ok()).unwrap_or(MAX_DEPTH);
        let others =
            self.pbs.datastore(&top.store)?.namespaces.iter().map(|name| Namespace::new(&top.store, name));
        let below =
            others.filter(|ns| ns != top && ns.folder().starts_with(&top.folder()) && ns.depth() <= deepest);
        Ok(std::iter::once(top.clone()).chain(below).collect())
    }

    /// The snapshots of one namespace, by group and oldest first.
    pub(crate) fn snapshots_in(&self, ns: &Namespace) -> Vec<(Snapshot, &Volume)> {
        self.snapshots_starting_with(ns, "")
    }

    /// Oldest first.
    pub(crate) fn snapshots_of(&self, group: &Group) -> Vec<(Snapshot, &Volume)> {
        self.snapshots_starting_with(&group.ns, &format!("{group}/"))
    }

    fn snapshots_starting_with(&self, ns: &Namespace, start: &str) -> Vec<(Snapshot, &Volume)> {
        let Some(store) = self.pbs.datastores.get(&ns.store) else { return Vec::new() };
        let folder = ns.folder();
        let prefix = format!("{folder}{start}");
        let own = store.snapshots.range(prefix.clone()..).take_while(|(path, _)| path.starts_with(&prefix));
        let mut found: Vec<_> = own.map(|(path, volume)| (path.clone(), volume)).collect();
        for id in self.storages_of(ns) {
            for (volid, volume) in self.volumes.starting_with(SHARED, format!("{id}:backup/{start}")) {
                found
                    .push((format!("{folder}{}", Volid(volid).name().trim_start_matches("backup/")), volume));
            }
        }
        let parsed =
            found.into_iter().filter_map(|(path, volume)| Some((Snapshot::parse(&ns.store, &path)?, volume)));
        let mut snapshots: Vec<_> = parsed.filter(|(snapshot, _)| snapshot.group.ns == *ns).collect();
        snapshots.sort_by(|a, b| a.0.cmp(&b.0));
        snapshots
    }

    /// The snapshots of all of a datastore's namespaces.
    pub(crate) fn snapshots_on(&self, store: &str) -> Vec<(Snapshot, &Volume)> {
        let namespaces = self.namespaces_from(&Namespace::new(store, ""), None).unwrap_or_default();
        namespaces.iter().flat_map(|ns| self.snapshots_in(ns)).collect()
    }

    pub(crate) fn pbs_snapshot(&self, snapshot: &Snapshot) -> Option<&Volume> {
        match self.volid_of(snapshot) {
            Some(volid) => self.volumes.get(SHARED, &volid),
            None => self.pbs.datastores.get(snapshot.store())?.snapshots.get(&snapshot.path()),
        }
    }

    /// Where a snapshot lies on the server's disk.
    pub(crate) fn folder_of(&self, snapshot: &Snapshot) -> String {
        format!("{}/{}", self.pbs.folder(snapshot.store()), snapshot.path())
    }

    /// The snapshot, if it has the manifest that the end of a backup writes.
    pub(crate) fn finished_snapshot(&self, snapshot: &Snapshot) -> ApiResult<&Volume> {
        self.pbs_snapshot(snapshot).filter(|volume| !volume.unfinished).ok_or_else(|| {
            refusal(format!(
                "unable to load blob '\"{}/index.json.blob\"' - {NO_FILE}",
                self.folder_of(snapshot)
            ))
        })
    }

    pub(crate) fn groups_in(&self, ns: &Namespace) -> BTreeSet<Group> {
        let listed = self.pbs.datastores.get(&ns.store).into_iter().flat_map(|store| store.groups.keys());
        let listed = listed.filter_map(|path| Group::parse(&ns.store, path)).filter(|group| group.ns == *ns);
        listed.chain(self.snapshots_in(ns).into_iter().map(|(snapshot, _)| snapshot.group)).collect()
    }

    /// The first group of a type creates this folder, and only a removal of the namespace with its groups takes it.
    pub(crate) fn has_type_folder(&self, ns: &Namespace, kind: &str) -> bool {
        let store = self.pbs.datastores.get(&ns.store);
        store.is_some_and(|store| store.type_folders.contains(&type_folder(ns, kind)))
            || self.groups_in(ns).iter().any(|group| group.kind == kind)
    }

    pub(crate) fn has_group(&self, group: &Group) -> bool {
        let store = self.pbs.datastores.get(&group.ns.store);
        store.is_some_and(|store| store.groups.contains_key(&group.path()))
            || !self.snapshots_of(group).is_empty()
    }

    /// The groups in and below `top` on which `who` holds `for_all`, or that it owns while it holds `for_own`.
    pub(crate) fn groups_open_to(
        &self,
        who: &str,
        top: &Namespace,
        depth: Option<i64>,
        for_all: &str,
        for_own: &str,
    ) -> ApiResult<Vec<Group>> {
        let mut groups = Vec::new();
        demand!(self.has_namespace(top), "{ENOENT}");
        for ns in self.namespaces_from(top, depth)? {
            let holds = |privileges: &str| self.pbs.allows(who, &ns.acl_path(), privileges);
            if holds(SEES_NAMESPACE) && (holds(for_all) || holds(for_own)) {
                let takes_all = holds(for_all);
                groups.extend(
                    self.groups_in(&ns)
                        .into_iter()
                        .filter(|group| takes_all || owns(who, self.owner_of(group))),
                );
            }
        }
        Ok(groups)
    }

    pub(crate) fn owner_of(&self, group: &Group) -> &str {
        let store = self.pbs.datastores.get(&group.ns.store);
        let given = store.and_then(|store| store.groups.get(&group.path())?.owner.as_deref());
        let of_storage = |id: &String| self.storage.get(id)?.options.text("username");
        given.or_else(|| self.storages_of(&group.ns).into_iter().find_map(of_storage)).unwrap_or(ROOT)
    }

    /// As `owner_of`, with PBS's error for a group that does not exist.
    pub(crate) fn read_owner(&self, group: &Group) -> ApiResult<&str> {
        let folder = self.pbs.folder(&group.ns.store);
        demand!(self.has_group(group), "unable to read \"{folder}/{}/owner\" - {NO_FILE}", group.path());
        Ok(self.owner_of(group))
    }

    /// Whether a group's newest snapshot is unfinished, and the task of its backup still runs.
    fn is_being_backed_up(&self, group: &Group) -> bool {
        let id = format!("{}:{group}", group.ns.store);
        let running = self.pbs.tasks.iter().filter(|(_, task)| task.exitstatus.is_none());
        running.filter_map(|(upid, _)| Upid::parse(upid)).any(|upid| upid.kind == "backup" && upid.id == id)
            && self.snapshots_of(group).last().is_some_and(|(_, volume)| volume.unfinished)
    }

    /// A running backup holds its own snapshot, and the last finished one, whose chunks it reuses.
    pub(super) fn is_locked(&self, snapshot: &Snapshot) -> bool {
        self.is_being_backed_up(&snapshot.group) && {
            let all = self.snapshots_of(&snapshot.group);
            let base = all.iter().rfind(|(_, volume)| !volume.unfinished);
            base.into_iter().chain(all.last()).any(|(held, _)| held == snapshot)
        }
    }

    pub(crate) fn datastore_usage(&self, name: &str) -> Usage {
        let Some(store) = self.pbs.datastores.get(name) else { return Usage::default() };
        let storage = store.storages.keys().find_map(|id| self.storage.get(id));
        let total = store.total.or(storage.and_then(|storage| storage.total)).unwrap_or(Size::gib(1024)).0;
        let of_content = || {
            let snapshots = self.snapshots_on(name).into_iter().map(|(_, volume)| volume.size.0);
            Size(
                snapshots
                    .chain(store.garbage.iter().map(|garbage| garbage.size.0))
                    .fold(0, u64::saturating_add),
            )
        };
        let used = store.used.or(storage.and_then(|storage| storage.used)).unwrap_or_else(of_content).0;
        Usage { total, used: used.min(total) }
    }

    /// Changes the attributes of a snapshot.
    pub(crate) fn update_snapshot(&mut self, snapshot: &Snapshot, change: impl FnOnce(&mut Volume)) {
        if let Some(volid) = self.volid_of(snapshot) {
            self.volumes.update(SHARED, &volid, change);
        } else if let Some(store) = self.pbs.datastores.get_mut(snapshot.store())
            && let Some(volume) = store.snapshots.get_mut(&snapshot.path())
        {
            change(volume);
        }
    }

    /// Writes a snapshot that does not exist yet.
    pub(super) fn add_snapshot(&mut self, snapshot: &Snapshot, volume: Volume) {
        let volid = self.volid_of(snapshot);
        let Some(store) = self.pbs.datastores.get_mut(snapshot.store()) else { return };
        store.used = store.used.map(|used| Size(used.0.saturating_add(volume.size.0)));
        match volid {
            Some(volid) => self.volumes.insert(SHARED, &volid, volume),
            None => drop(store.snapshots.insert(snapshot.path(), volume)),
        }
    }
}

impl State {
    /// Removes a snapshot, and its group if it was the last. Its space is free only after a garbage collection.
    pub(crate) fn forget_snapshot(&mut self, snapshot: &Snapshot) -> ApiResult<()> {
        let failed = |cause: &str| {
            refusal(format!("removing backup snapshot {:?} failed - {cause}", self.folder_of(snapshot)))
        };
        let volume = self.pbs_snapshot(snapshot).ok_or_else(|| failed(NO_FILE))?;
        demand!(!self.is_locked(snapshot), "while destroying snapshot '{snapshot}'");
        demand!(!volume.protected, "cannot remove protected snapshot");
        if volume.undeletable {
            return Err(failed("Permission denied (os error 13)"));
        }
        let size = volume.size;
        self.erase_snapshot(snapshot);
        let was_last = self.snapshots_of(&snapshot.group).is_empty();
        let store = self.pbs.datastore_mut(snapshot.store())?;
        // A garbage collection touches every chunk that is in use.
        let last_collection = Upid::parse(store.gc.given("upid")).map(|upid| upid.starttime);
        store
            .garbage
            .push(Garbage { size, last_used: snapshot.time.max(last_collection.unwrap_or_default()) });
        if was_last {
            store.remove_group(&snapshot.group);
        }
        Ok(())
    }

    /// Destroys a snapshot whatever protects it. That is a loss.
    pub(crate) fn erase_snapshot(&mut self, snapshot: &Snapshot) {
        if let Some(volid) = self.volid_of(snapshot) {
            self.volumes.erase(SHARED, &volid);
        } else if let Some(store) = self.cluster.pbs.datastores.get_mut(snapshot.store())
            && store.snapshots.remove(&snapshot.path()).is_some()
        {
            let subject = format!("backup {}:{}", snapshot.store(), snapshot.path());
            self.journal.effects.push(Effect::lost(subject, None));
        }
    }

    /// Removes all of a group's snapshots that are not protected, and adds them to `removed`.
    pub(crate) fn forget_group(&mut self, group: &Group, removed: &mut Removed) -> ApiResult<()> {
        demand!(!self.is_being_backed_up(group), "while destroying group '{group}'");
        let folder = format!("{}/{}", self.pbs.folder(&group.ns.store), group.path());
        demand!(self.has_group(group), "read dir {folder:?} - {ENOENT}");
        let snapshots =
            self.snapshots_of(group).into_iter().map(|(snapshot, volume)| (snapshot, volume.protected));
        let (kept, doomed): (Vec<_>, Vec<_>) = snapshots.partition(|(_, is_protected)| *is_protected);
        removed.protected_snapshots += kept.len();
        for (snapshot, _) in doomed {
            self.forget_snapshot(&snapshot)?;
            removed.removed_snapshots += 1;
        }
        if kept.is_empty() {
            self.pbs.datastore_mut(&group.ns.store)?.remove_group(group);
            removed.removed_groups += 1;
        }
        Ok(())
    }

    /// Removes a namespace and those below it, as far as they are empty then.
    pub(crate) fn remove_namespace(&mut self, top: &Namespace, with_groups: bool) -> ApiResult<Removed> {
        demand!(self.has_namespace(top) || !with_groups, "{ENOENT}");
        let mut removed = Removed::default();
        for ns in self.namespaces_from(top, None)?.into_iter().rev() {
            for group in self.groups_in(&ns).into_iter().filter(|_| with_groups) {
                self.forget_group(&group, &mut removed)?;
            }
            for kind in TYPES.into_iter().filter(|_| with_groups) {
                self.pbs.datastore_mut(&ns.store)?.type_folders.remove(&type_folder(&ns, kind));
            }
            let is_empty = !TYPES.into_iter().any(|kind| self.has_type_folder(&ns, kind));
            if is_empty && self.namespaces_from(&ns, None)?.len() == 1 {
                self.pbs.datastore_mut(&ns.store)?.namespaces.remove(&ns.name);
            }
        }
        Ok(removed)
    }
}
