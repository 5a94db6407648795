//! Storages, what is on them, and its replicas.

use serde_json::Value;

use super::{Change, Goal, Inverse, Meaning, Thing, node_in};
use crate::{
    error::Result,
    ids::{NodeName, Vmid, Volid},
    pve::{
        methods::Request,
        volumes::{Action, Effect, Guests, plain_volid},
    },
};

pub(crate) enum StorageOperation {
    /// `keys` has the storage's id, and the settings that the request gives.
    Definition {
        change: Change,
        keys: Value,
    },
    AddFile,
    DeleteVolume {
        volid: Volid,
        node: Option<NodeName>,
    },
    /// Erases the backups that a retention does not keep.
    Prune,
    /// Writes over these devices of a node.
    Wipe {
        devices: Vec<String>,
    },
    /// Removes a pool, a volume group or another part of a node's storage.
    RemovePool,
    Replication {
        change: Change,
        id: String,
        target: String,
        erases_replicas: bool,
    },
}

impl StorageOperation {
    pub(super) fn definition(request: &Request) -> Self {
        let mut keys: Value = request.endpoint.params().iter().cloned().collect();
        keys["storage"] = request.text("storage").into();
        Self::Definition { change: Change::of(request), keys }
    }

    pub(super) fn deleting_volume(request: &Request) -> Result<Self> {
        let (storage, name) = (request.text("storage"), request.text("volume"));
        let id = if name.contains(':') { name.to_owned() } else { format!("{storage}:{name}") };
        Ok(Self::DeleteVolume { volid: plain_volid("volume", &id)?, node: node_in(request) })
    }

    pub(super) fn wiping(request: &Request) -> Self {
        let devices = ["disk", "device", "devices", "dev"].into_iter().flat_map(|name| request.items(name));
        Self::Wipe { devices: devices.map(str::to_owned).collect() }
    }

    pub(super) fn replication(request: &Request) -> Self {
        let change = Change::of(request);
        let erases_replicas = match change {
            Change::Delete => !request.is_on("keep") && !request.is_on("force"),
            Change::Create | Change::Edit => request.text("remove_job") == "full",
        };
        let [id, target] = ["id", "target"].map(|name| request.text(name).to_owned());
        Self::Replication { change, id, target, erases_replicas }
    }
}

impl Meaning for StorageOperation {
    fn effects(&self) -> Result<Vec<Effect>> {
        Ok(match self {
            Self::Definition { change: Change::Create | Change::Edit, keys } => {
                let mut effects = vec![Effect::DefinesStorage(keys.clone())];
                // LVM makes a volume group on the LUN, over whatever it held.
                if let Some(lun) = keys["base"].as_str() {
                    effects.push(Effect::OnVolume(Action::Erase, plain_volid("base", lun)?, None));
                }
                effects
            }
            Self::DeleteVolume { volid, node } => {
                vec![Effect::OnVolume(Action::Erase, volid.clone(), node.clone())]
            }
            Self::Replication { id, erases_replicas: true, .. } => vec![Effect::ErasesReplicas(id.clone())],
            Self::Definition { change: Change::Delete, .. }
            | Self::AddFile
            | Self::Prune
            | Self::Wipe { .. }
            | Self::RemovePool
            | Self::Replication { erases_replicas: false, .. } => Vec::new(),
        })
    }

    fn goal(&self) -> Option<(Vmid, Goal)> {
        None
    }

    fn movers(&self) -> Option<Guests> {
        None
    }

    fn inverse(&self) -> Inverse<'_> {
        match self {
            Self::Definition { change, .. } => Inverse::Settings(Thing::Storage, *change),
            Self::AddFile => Inverse::Impossible("It only adds a file. proxmox_delete_volume erases it."),
            Self::Replication { change: Change::Create, id, target, .. } => {
                let vmid = id.split('-').next().and_then(|vmid| vmid.parse().ok());
                vmid.map_or(Inverse::Unknown, |vmid| Inverse::RemoveReplication { vmid, target })
            }
            Self::Replication { change: Change::Edit, .. } => {
                Inverse::Settings(Thing::Settings, Change::Edit)
            }
            Self::Replication { change: Change::Delete, .. } => Inverse::Impossible(
                "A new job would share no snapshot with the replicas, so its runs would fail.",
            ),
            Self::DeleteVolume { .. } | Self::Prune | Self::Wipe { .. } | Self::RemovePool => {
                Inverse::Unknown
            }
        }
    }
}
