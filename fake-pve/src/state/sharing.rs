//! One volume can have several names and several users. Proxmox keeps no record of either.

use std::collections::BTreeMap;
use std::path::Path;

use super::Cluster;
use super::guest::{Guest, Vmid, disks, is_disk_key};
use super::storage::Storage;
use super::volumes::{Removal, SHARED, Volid, Volume};
use crate::error::{ApiError, ApiResult, ensure};
use crate::journal::Effect;

impl Cluster {
    /// The id under which `volumes` keeps the volume that `volid` leads to on `node`. It is another id when a
    /// second storage lies over the same pool or folder, or when a base in front of the name differs.
    pub(crate) fn stored_id(&self, node: &str, volid: &str) -> Option<String> {
        if self.volumes.get(self.place(node, volid), volid).is_some() {
            return Some(volid.to_owned());
        }
        let mut on_twins =
            self.twins_of(Volid(volid).storage()).map(|twin| format!("{twin}:{}", Volid(volid).name()));
        if let Some(other) = on_twins.find(|other| self.volumes.get(self.place(node, other), other).is_some())
        {
            return Some(other);
        }
        let (path, file) = (self.host_path(volid)?, Volid(volid).file_name());
        let all =
            [node, SHARED].into_iter().flat_map(|place| self.volumes.starting_with(place, String::new()));
        all.map(|(other, _)| other)
            .find(|other| other.ends_with(file) && self.host_path(other).as_ref() == Some(&path))
            .cloned()
    }

    /// Destroys the volume that `volid` leads to on `node`.
    pub(crate) fn free_volume(&mut self, node: &str, volid: &str) {
        if let Some(stored) = self.stored_id(node, volid) {
            let place = self.place(node, &stored);
            self.volumes.erase(place, &stored);
        }
    }

    /// The other storages that are defined over the same pool, export or datastore as `id`.
    fn twins_of<'a>(&'a self, id: &'a str) -> impl Iterator<Item = &'a String> {
        let backing = self.storage.get(id).and_then(Storage::backing);
        let is_twin = move |other_id: &str, other: &Storage| {
            other_id != id && backing.is_some() && other.backing() == backing
        };
        self.storage
            .iter()
            .filter(move |(other_id, other)| is_twin(other_id, other))
            .map(|(other_id, _)| other_id)
    }

    /// The volumes that are kept under other storages and that the storage `id` shows too, under the ids that it
    /// gives them.
    pub(crate) fn volumes_of_other_storages<'a>(
        &'a self,
        node: &str,
        id: &'a str,
    ) -> Vec<(String, &'a Volume)> {
        let of_twins = self.twins_of(id).flat_map(|twin| self.volumes.on(self.place(node, twin), twin));
        let mut found: BTreeMap<_, _> =
            of_twins.map(|(volid, volume)| (format!("{id}:{}", Volid(volid).name()), volume)).collect();
        found.extend(self.files_of_other_storages(node, id));
        found
            .into_iter()
            .filter(|(alias, _)| self.volumes.get(self.place(node, id), alias).is_none())
            .collect()
    }

    /// The files of other storages that lie in the folders of the storage `id`, under the ids that it gives them.
    fn files_of_other_storages(&self, node: &str, id: &str) -> Vec<(String, &Volume)> {
        let Some(own) = self.storage.get(id).filter(|storage| storage.is_file_based()) else {
            return Vec::new();
        };
        let mut found = Vec::new();
        for (other_id, other) in &self.storage {
            let (own_root, other_root) = (own.root(id), other.root(other_id));
            let is_near = own_root.starts_with(&other_root) || other_root.starts_with(&own_root);
            if other_id == id || !is_near || !other.is_file_based() || !other.is_active_on(node) {
                continue;
            }
            for (volid, volume) in self.volumes.on(self.place(node, other_id), other_id) {
                let aliases = own.ids_of_file(id, &other.path_of(Volid(volid)));
                found.extend(aliases.into_iter().map(|alias| (alias, volume)));
            }
        }
        found
    }

    /// What defining an `lvm` storage with `base` does: it makes a volume group on that LUN, over whatever it held.
    pub(crate) fn create_volume_group(&mut self, lvm: &Storage) -> ApiResult<()> {
        let Some(lun) = lvm.options.text("base") else { return Ok(()) };
        let id = Volid(lun).storage();
        let missing = || ApiError::failed(format!("base storage ID '{id}' does not exist"));
        let plugin = &self.storage.get(id).ok_or_else(missing)?.plugin;
        ensure!(plugin == "iscsi", "unsupported base type '{plugin}'");
        let node = self.entry_node().to_owned();
        let (size, device) =
            (self.existing_volume(&node, lun)?.size, self.host_path(lun).unwrap_or_default());
        if let Some(holder) = self.storage.values().find(|other| other.options.text("base") == Some(lun)) {
            let group = holder.options.text("vgname").unwrap_or_default();
            let is_same = lvm.options.text("vgname") == Some(group);
            ensure!(is_same, "device '{device}' is already used by volume group '{group}'");
            return Ok(());
        }
        let place = self.place(&node, lun);
        self.volumes.insert(place, lun, Volume { size, ..Volume::default() });
        Ok(())
    }

    /// What a removal did to each guest that still names the volume. One that was moved is as lost to them as one
    /// that was erased.
    pub(super) fn effects_on_users(&self, removal: &Removal) -> Vec<Effect> {
        let volid = Volid(&removal.volid);
        let Some(path) = self.host_path(volid.0).filter(|_| volid.folder() != Some("backup")) else {
            return Vec::new();
        };
        let effect = |vmid: Vmid, guest: &Guest| {
            let is_replaced = !removal.is_erased && self.stored_id(&guest.node, volid.0).is_some();
            if is_replaced || volid.is_cloud_init() {
                Effect::changed(volid.subject(), Some(vmid))
            } else {
                Effect::lost(volid.subject(), Some(vmid))
            }
        };
        let on_twins = self.twins_of(volid.storage()).map(|twin| format!("{twin}:{}", volid.name()));
        let paths: Vec<_> =
            on_twins.filter_map(|alias| self.host_path(&alias)).chain([path.clone()]).collect();
        // A dataset that belongs to no guest is plain data to a container that mounts a folder above it.
        let is_plain_data =
            volid.format() == "subvol" && volid.owner().is_none_or(|owner| self.find_guest(owner).is_none());
        let mounts_above = |guest: &Guest| {
            disks(&guest.config).any(|(_, mount)| {
                mount.volume.starts_with('/') && Path::new(&path).starts_with(&mount.volume)
            })
        };
        self.all_guests()
            .filter(|(.., guest)| removal.place == SHARED || guest.node == removal.place)
            .filter(|(.., guest)| {
                paths.iter().any(|path| self.names_path(guest, path, volid))
                    || is_plain_data && mounts_above(guest)
            })
            .map(|(_, vmid, guest)| effect(vmid, guest))
            .collect()
    }

    /// Whether its config, pending changes or snapshots lead to `path`, by a volume id or by a path on the host.
    fn names_path(&self, guest: &Guest, path: &str, volid: Volid) -> bool {
        let snapshots = guest.snapshots.values().map(|snapshot| &snapshot.config);
        let entries = snapshots.chain([&guest.pending, &guest.config]).flat_map(|config| config.iter());
        let file = path.rsplit('/').next().unwrap_or_default();
        entries
            .filter(|(_, value)| value.contains(file) || value.contains(volid.0))
            .filter(|(key, _)| is_disk_key(key) || key.starts_with("dev") || key.starts_with("lxc.mount"))
            .flat_map(|(_, value)| value.split([',', '=', ' ']))
            .filter_map(
                |word| if word.starts_with('/') { Some(word.to_owned()) } else { self.host_path(word) },
            )
            .any(|named| Path::new(&named).starts_with(path))
    }

    fn host_path(&self, volid: &str) -> Option<String> {
        let storage = self.storage.get(volid.split_once(':')?.0)?;
        Some(storage.path_of(Volid(volid)))
    }
}

impl Storage {
    /// What holds its data, for the types whose definition says that. Two storages with the same are twins.
    /// The emulator knows one Ceph cluster, whichever of its monitors a storage lists.
    fn backing(&self) -> Option<(&str, Vec<&str>)> {
        let (needed, optional): (&[&str], &[&str]) = match self.plugin.as_str() {
            "lvm" | "lvmthin" => (&["vgname"], &["thinpool"]),
            "zfspool" => (&["pool"], &[]),
            "rbd" => (&["pool"], &["namespace"]),
            "nfs" => (&["server", "export"], &["content-dirs"]),
            "cifs" => (&["server", "share"], &["subdir", "content-dirs"]),
            "pbs" => (&["server", "datastore"], &["namespace"]),
            _ => return None,
        };
        let mut values: Vec<_> = needed.iter().map(|key| self.options.text(key)).collect::<Option<_>>()?;
        values.extend(optional.iter().map(|key| self.options.text(key).unwrap_or_default()));
        Some((self.plugin.as_str(), values))
    }

    /// The ids that the file at `path` has on this storage: one for each type of content in whose folder it lies.
    fn ids_of_file(&self, id: &str, path: &str) -> Vec<String> {
        const SUFFIXES: [(&str, &[&str]); 6] = [
            ("images", &[".raw", ".qcow2", ".vmdk"]),
            ("import", &[".raw", ".qcow2", ".vmdk", ".ova"]),
            ("iso", &[".iso", ".img"]),
            ("vztmpl", &[".tar.zst", ".tar.xz", ".tar.gz"]),
            ("backup", &[".zst", ".gz", ".lzo", ".vma", ".tar"]),
            ("snippets", &[""]),
        ];
        let ids = SUFFIXES.into_iter().filter_map(|(content, suffixes)| {
            let name = path.strip_prefix(&format!("{}/", self.folder(id, content)))?;
            let depth = usize::from(content == "images");
            let fits = name.matches('/').count() == depth && suffixes.iter().any(|end| name.ends_with(end));
            fits.then(|| if depth == 1 { format!("{id}:{name}") } else { format!("{id}:{content}/{name}") })
        });
        ids.collect()
    }
}
