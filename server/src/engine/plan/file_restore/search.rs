//! Finding a guest's path in its backup. For a VM that means finding the file system, on the evidence of the mounts.

use itertools::Itertools;

use super::{
    archive::{Archive, Entry, Filesystem},
    mounts::{Mount, Mounts},
    transfer::Inside,
};
use crate::{
    error::{Error, Kind, Result, quoted},
    pve::GuestKind,
};

pub(super) struct Found {
    pub entry: Entry,
    /// The guest's path, which differs from the one asked for if that leads through a link.
    pub path: String,
    /// For a VM.
    pub filesystem: Option<String>,
}

/// A file system that Proxmox can mount.
struct Readable {
    filesystem: Filesystem,
    /// It has the folders of a root file system.
    is_system: bool,
}

/// Proxmox does not tell where a link in a backup points, so the second try follows the links that the guest has now.
pub(super) async fn find(archive: &Archive<'_>, inside: Option<&Inside<'_>>) -> Result<Found> {
    let restore = archive.restore;
    let paths: Vec<&String> =
        [&restore.path].into_iter().chain(inside.map(|inside| &inside.real_path)).dedup().collect();
    let missing = format!("{} is not in {}.", quoted(&restore.path), restore.backup);
    let advice =
        "An older backup may have it: pass `before`. A call with a folder as `path` lists what is there.";
    if restore.guest.kind == GuestKind::Lxc {
        let (root, mut link) = (archive.container_root().await?, None);
        for path in paths {
            match archive.look_up(&root, path).await? {
                Some(entry) if entry.kind != "l" => {
                    return Ok(Found { entry, path: path.clone(), filesystem: None });
                }
                entry => link = entry.map(|entry| Found { entry, path: path.clone(), filesystem: None }),
            }
        }
        let note = "A backup leaves out bind mounts, mount points without `backup=1`, and temporary files.";
        return link.ok_or_else(|| Error::blocked(missing).adding(advice).adding(note));
    }
    let (readable, unreadable) = open_filesystems(archive).await?;
    let no_mounts = Mounts::default();
    let search = Search { archive, readable, mounts: inside.map_or(&no_mounts, |inside| &inside.mounts) };
    for path in paths {
        if let Some(found) = search.find(path).await? {
            return Ok(found);
        }
    }
    let error = Error::blocked(missing).adding(advice).adding(
        "To look in another file system, pass it as `filesystem`, and the path within it. A backup leaves out disks \
         with `backup=0`, and Proxmox cannot read an encrypted partition.",
    );
    Err(error.with("filesystems", search.names()).with("unreadable", unreadable))
}

/// Also gives the reasons why the others cannot be read. Most are swap, or hold a boot loader or a volume group.
async fn open_filesystems(archive: &Archive<'_>) -> Result<(Vec<Readable>, Vec<String>)> {
    let (mut readable, mut unreadable) = (Vec::new(), Vec::new());
    for filesystem in archive.filesystems().await? {
        match archive.list(&filesystem.root.filepath).await {
            Ok(entries) => {
                let has =
                    |name: &&str| entries.iter().any(|entry| entry.is_folder() && entry.name() == *name);
                readable.push(Readable { filesystem, is_system: ["etc", "root", "tmp"].iter().all(has) });
            }
            Err(error) if error.kind == Kind::Http(500) => {
                unreadable.push(format!("{}: {error}", filesystem.name()));
            }
            Err(error) => return Err(error),
        }
    }
    Ok((readable, unreadable))
}

struct Search<'a> {
    archive: &'a Archive<'a>,
    readable: Vec<Readable>,
    mounts: &'a Mounts,
}

impl Search<'_> {
    fn names(&self) -> Vec<String> {
        self.readable.iter().map(|one| one.filesystem.name()).collect()
    }

    async fn find(&self, path: &str) -> Result<Option<Found>> {
        let mount = self.mounts.holding(path);
        if let Some(name) = &self.archive.restore.filesystem {
            return self.find_in_chosen(name, path, mount).await;
        }
        if let Some(mount) = mount {
            let fitting: Vec<_> = self.readable.iter().filter(|one| one.fits(mount)).collect();
            let found = self.find_in(&fitting, path, &mount.inner_path(path)).await?;
            let is_certain = mount.point.is_empty() || mount.disk.is_some() || !self.mounts.has_twin(mount);
            // What lies below a mount point in the root file system is hidden there, and is not the file that is meant.
            if !found.is_empty() || (!fitting.is_empty() && !mount.point.is_empty()) {
                return self.only(found, is_certain);
            }
            if fitting.iter().any(|one| one.is_system) && mount.subtree.is_empty() {
                return Ok(None);
            }
        }
        let systems: Vec<_> = self.readable.iter().filter(|one| one.is_system).collect();
        let found = self.only(self.find_in(&systems, path, path).await?, true)?;
        if let Some(mount) = mount.filter(|mount| found.is_some() && !mount.point.is_empty()) {
            self.archive.reader.warn(format!(
                "The guest has a file system at {} that the backup lacks. This is from the backup's root file system.",
                quoted(&mount.point)
            ));
        }
        Ok(found)
    }

    async fn find_in_chosen(&self, name: &str, path: &str, mount: Option<&Mount>) -> Result<Option<Found>> {
        let Some(chosen) = self.readable.iter().find(|one| one.filesystem.name() == name) else {
            let message = format!("`filesystem`: the backup has no readable file system {}.", quoted(name));
            return Err(Error::input(message).with("filesystems", self.names()));
        };
        let is_mounted = |mount: &&Mount| mount.place.as_ref() == Some(&chosen.filesystem.place);
        for inner in
            mount.filter(is_mounted).map(|mount| mount.inner_path(path)).into_iter().chain([path.to_owned()])
        {
            if let Some(found) = self.find_in(&[chosen], path, &inner).await?.pop() {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    async fn find_in(&self, filesystems: &[&Readable], path: &str, inner_path: &str) -> Result<Vec<Found>> {
        let mut found = Vec::new();
        for Readable { filesystem, .. } in filesystems {
            if let Some(entry) = self.archive.look_up(&filesystem.root, inner_path).await? {
                found.push(Found { entry, path: path.to_owned(), filesystem: Some(filesystem.name()) });
            }
        }
        Ok(found)
    }

    /// Fails unless the evidence points to one file system.
    fn only(&self, mut found: Vec<Found>, is_certain: bool) -> Result<Option<Found>> {
        if found.is_empty() || (found.len() == 1 && is_certain) {
            return Ok(found.pop());
        }
        let names: Vec<_> = found.iter().filter_map(|one| one.filesystem.as_deref()).collect();
        let message = format!(
            "Such a path is in {} of the backup, but nothing shows which file system the guest has at {}. Pass the \
             right one as `filesystem`. Nothing was changed.",
            names.join(" and "),
            quoted(&self.archive.restore.path)
        );
        Err(Error::blocked(message).with("filesystems", names))
    }
}

impl Readable {
    /// Whether it can be what the guest has mounted there.
    fn fits(&self, mount: &Mount) -> bool {
        let filesystem = &self.filesystem;
        mount.place.as_ref() == Some(&filesystem.place)
            && match &mount.disk {
                _ if filesystem.is_named() => true,
                Some(disk) => *disk == filesystem.disk,
                None => !mount.subtree.is_empty() || self.is_system == mount.point.is_empty(),
            }
    }
}
