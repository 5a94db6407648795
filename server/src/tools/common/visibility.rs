//! What the token can see. Proxmox leaves the rest out of a list, and says nothing.

use super::prelude::*;
use crate::engine::Endpoint;

/// What is missing and how to grant it, unless the token holds one of `privileges` on everything below `path`.
pub(crate) async fn hidden_below(pve: &Reader, path: &str, privileges: &[&str]) -> Result<Option<String>> {
    let held = pve.privileges(path).await?;
    let sees_all = privileges.iter().any(|name| held.get(*name) == Some(&true));
    Ok(privileges.first().filter(|_| !sees_all).map(|privilege| lack(pve, path, privilege)))
}

pub(crate) fn lack(pve: &Reader, path: &str, privilege: &str) -> String {
    pve.model().lack(path, privilege)
}

#[derive(Clone, Copy)]
pub(crate) enum GuestVolumes {
    Backups,
    Disks,
}

/// Volumes that a storage's listing leaves out.
pub(crate) struct Hidden {
    /// Whether the volumes of every guest are hidden, and not only those of the guests on which the token lacks a
    /// privilege.
    pub entirely: bool,
    pub remedy: String,
}

impl GuestVolumes {
    /// Which of these volumes the token cannot see on `storage`. `of` narrows the question to one guest.
    pub(crate) async fn hidden(
        self,
        pve: &Reader,
        storage: &StorageId,
        of: Option<Vmid>,
    ) -> Result<Option<Hidden>> {
        let (on_storage, on_guest) = match self {
            Self::Backups => ("Datastore.AllocateSpace", "VM.Backup"),
            Self::Disks => ("Datastore.Audit", "VM.Config.Disk"),
        };
        let path = format!("/storage/{storage}");
        let held = pve.privileges(&path).await?;
        if held.contains_key("Datastore.Allocate") {
            return Ok(None);
        }
        if !held.contains_key(on_storage) {
            let remedy = format!("It takes {on_guest} on the guest too. {}", lack(pve, &path, on_storage));
            return Ok(Some(Hidden { entirely: true, remedy }));
        }
        let remedy = match of {
            Some(vmid) => pve.missing_privilege(&format!("/vms/{vmid}"), on_guest).await,
            None => hidden_below(pve, "/vms", &[on_guest]).await?,
        };
        Ok(remedy.map(|remedy| Hidden { entirely: of.is_some(), remedy }))
    }

    /// As [`hidden`](Self::hidden), and warns of it.
    pub(crate) async fn warn_if_hidden(
        self,
        pve: &Reader,
        storage: &StorageId,
        of: Option<Vmid>,
    ) -> Result<Option<Hidden>> {
        let hidden = self.hidden(pve, storage, of).await?;
        if let Some(Hidden { entirely, remedy }) = &hidden {
            let noun = match self {
                Self::Backups => "Backups",
                Self::Disks => "Guest disks",
            };
            let extent = if *entirely { "are" } else { "may be" };
            pve.warn(format!("{noun} on storage {storage} {extent} hidden from this token. {remedy}"));
        }
        Ok(hidden)
    }
}

/// `remedy` is there if the token lacks what it takes to see all `things`.
pub(crate) fn warn_of_hidden(pve: &Reader, things: &str, remedy: Option<String>) {
    if let Some(remedy) = remedy {
        pve.warn(format!("{things} may be hidden from this token. {remedy}"));
    }
}

/// A list that has a row only for what the token holds one of `privileges` on, somewhere `below` an ACL path.
pub(crate) struct Filtered {
    pub things: &'static str,
    pub below: &'static str,
    pub privileges: &'static [&'static str],
}

impl Filtered {
    pub(crate) const STORAGES: Self = Self {
        things: "Storages",
        below: "/storage",
        privileges: &["Datastore.Audit", "Datastore.AllocateSpace"],
    };

    /// The rows, sorted by `keys`. Warns if there could be more.
    pub(crate) async fn rows(&self, pve: &Reader, endpoint: Endpoint, keys: &[&str]) -> Result<Vec<Value>> {
        Ok(tokio::try_join!(pve.rows(endpoint, keys), self.warn_if_partial(pve))?.0)
    }

    pub(crate) async fn warn_if_partial(&self, pve: &Reader) -> Result<bool> {
        let remedy = hidden_below(pve, self.below, self.privileges).await?;
        let is_partial = remedy.is_some();
        warn_of_hidden(pve, self.things, remedy);
        Ok(is_partial)
    }
}
