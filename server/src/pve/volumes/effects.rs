//! What a request can do to volumes. Each operation in `pve::operations` lists its own effects.

use serde_json::Value;

use crate::{
    error::{Error, Result, quoted},
    ids::{NodeName, Vmid, Volid},
    pve::Guest,
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Effect {
    /// On a volume that it names by id. Without a node, on any node's.
    OnVolume(Action, Volid, Option<NodeName>),
    /// On volumes that it finds in the configs of guests.
    OnDisks(Action, Disks, Guests),
    /// It stops, starts or edits VMs, which applies their pending changes: all but those of the keys that it replaces.
    AppliesPending { to: Guests, when: When, replaced: Vec<String> },
    /// It erases the copies that this replication job made.
    ErasesReplicas(String),
    /// It defines a storage, or changes these keys of one.
    DefinesStorage(Value),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// The data goes, or is written over.
    Erase,
    /// The data stays, but on another node or under another name.
    Move,
    /// It is attached to a guest or rolled back: others keep the volume, but not what is in it.
    Write,
    /// It is copied or grown.
    Read,
}

/// Which of a guest's disks.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Disks {
    /// The one at this key, whoever owns it.
    At(String),
    /// This volume, unless the key holds it already.
    NewAt(String, Volid),
    /// Those at these keys that the guest owns. Of the others Proxmox drops only the key.
    OwnAt(Vec<String>),
    Own,
    /// The cloud-init drives at these keys, whoever owns them.
    CloudInitAt(Vec<String>),
    /// A restore over a VM keeps the unused ones.
    OwnAndAttached,
    /// Whatever a storage of its node lists as the guest's.
    Listed,
    Attached,
    NotShared,
    InSnapshot(String),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Guests {
    /// The one in the request's path.
    One(Guest),
    /// Those on the node and among the ids. `None` sets no condition.
    Matching { node: Option<NodeName>, vmids: Option<Vec<Vmid>> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum When {
    Always,
    IfRunning,
    IfStopped,
}

impl Effect {
    pub(crate) fn applying_pending(to: Guests, when: When) -> Self {
        Self::AppliesPending { to, when, replaced: Vec::new() }
    }

    /// Only a relocation by the HA manager stops and starts a VM. The other migrations are treated alike, to be safe.
    pub(crate) fn of_migrating(guests: Guests) -> Vec<Self> {
        vec![
            Self::OnDisks(Action::Move, Disks::NotShared, guests.clone()),
            Self::applying_pending(guests, When::Always),
        ]
    }
}

impl Guests {
    /// These guests, on whichever node.
    pub(crate) fn with_ids(vmids: impl IntoIterator<Item = Vmid>) -> Self {
        Self::Matching { node: None, vmids: Some(vmids.into_iter().collect()) }
    }

    pub(crate) fn include(&self, guest: &Guest) -> bool {
        match self {
            Self::One(one) => one.vmid == guest.vmid,
            Self::Matching { node, vmids } => {
                node.as_ref().is_none_or(|node| *node == guest.node)
                    && vmids.as_ref().is_none_or(|vmids| vmids.contains(&guest.vmid))
            }
        }
    }
}

/// Fails on a value of `key` that Proxmox may read as another volume than we do.
pub(crate) fn plain_volid(key: &str, text: &str) -> Result<Volid> {
    text.parse().ok().filter(Volid::has_usual_form).ok_or_else(|| {
        Error::input(format!(
            "{key}: {} is not a volume id as Proxmox writes them, so it may lead to another volume than it seems to. \
             proxmox_list_storage_content gives the ids.",
            quoted(text)
        ))
    })
}
