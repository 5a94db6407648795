//! Which guests a request changes or enters.

use super::{Request, row::in_braces};
use crate::{
    ids::{NodeName, PoolId, Upid, Vmid, Volid},
    pve::{PropertyString, operations::allocates, volumes::is_volume_key},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    Guest(Vmid),
    GuestsOn(NodeName),
    GuestsIn(PoolId),
    AllGuests,
    /// Some that only the cluster's state can name.
    Unknown,
}

/// An item of the `reach` column.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Source {
    IdsIn(&'static str),
    Volumes,
    Node,
    Pool,
    AclPath,
    Task,
    BackupGroup,
    UnknownIfRaised,
    All,
    Unknown,
}

impl Source {
    pub(super) fn parse(word: &'static str) -> Option<Self> {
        Some(match word {
            "volumes" => Self::Volumes,
            "node" => Self::Node,
            "pool" => Self::Pool,
            "acl" => Self::AclPath,
            "task" => Self::Task,
            "group" => Self::BackupGroup,
            "raised" => Self::UnknownIfRaised,
            "all" => Self::All,
            "unknown" => Self::Unknown,
            _ => Self::IdsIn(in_braces(word)?),
        })
    }
}

impl Request {
    /// Empty when it reaches none. A volume counts for the guest in its name; who else uses it takes a look at the cluster.
    pub(crate) fn reach(&self) -> Vec<Reach> {
        self.params.select(&self.method.reach).flat_map(|source| self.reach_by(source)).collect()
    }

    /// The existing volumes that it attaches, reads, changes or erases by their ids.
    pub(crate) fn volumes(&self) -> Vec<Volid> {
        if !self.params.select(&self.method.reach).any(|source| source == Source::Volumes) {
            return Vec::new();
        }
        // Below a storage's path, a volume's id may lack the storage.
        let addressed = self.params.values("volume").map(|volume| match self.param("storage") {
            Some(storage) if !volume.contains(':') => format!("{storage}:{volume}"),
            _ => volume.to_owned(),
        });
        let holds_volume =
            |name: &str| is_volume_key(name) || matches!(name, "cdrom" | "archive" | "ostemplate");
        let in_settings =
            self.params.0.iter().filter(|(name, _)| holds_volume(name)).flat_map(|(_, value)| {
                PropertyString::parse(value).items().map(|(_, item)| item.to_owned()).collect::<Vec<_>>()
            });
        let named = addressed.chain(in_settings).filter_map(|text| text.parse::<Volid>().ok());
        named.filter(|volid| !allocates(volid)).collect()
    }

    /// A value that cannot be read gives `Unknown`: Proxmox may make more of it than we do.
    fn reach_by(&self, source: Source) -> Vec<Reach> {
        let each = |name, read: fn(&str) -> Option<Reach>| -> Vec<Reach> {
            self.params.items(name).map(|item| read(item).unwrap_or(Reach::Unknown)).collect()
        };
        match source {
            Source::IdsIn(name) => each(name, guest_in),
            Source::Volumes => self.volumes().iter().filter_map(Volid::owner).map(Reach::Guest).collect(),
            Source::Node => each("node", |node| node.parse().ok().map(Reach::GuestsOn)),
            Source::Pool => each("pool", |pool| pool.parse().ok().map(Reach::GuestsIn)),
            Source::AclPath => self.params.values("path").filter_map(guests_under).collect(),
            Source::Task => self.params.values("upid").filter_map(guests_of_task).collect(),
            Source::BackupGroup if self.params.values("backup-type").all(|kind| kind == "host") => Vec::new(),
            Source::BackupGroup => each("backup-id", |id| id.parse().ok().map(Reach::Guest)),
            Source::UnknownIfRaised => self.raised_by().map(|_| Reach::Unknown).into_iter().collect(),
            Source::All => vec![Reach::AllGuests],
            Source::Unknown => vec![Reach::Unknown],
        }
    }
}

/// From `100`, an HA id such as `vm:100`, or a replication job's such as `100-0`.
fn guest_in(id: &str) -> Option<Reach> {
    id.rsplit(':').next()?.split('-').next()?.parse().ok().map(Reach::Guest)
}

fn guests_under(acl_path: &str) -> Option<Reach> {
    match acl_path.split('/').filter(|part| !part.is_empty()).collect::<Vec<_>>().as_slice() {
        [] | ["vms" | "pool"] => Some(Reach::AllGuests),
        ["vms", vmid, ..] => vmid.parse().ok().map(Reach::Guest),
        ["pool", levels @ ..] => levels.join("/").parse().ok().map(Reach::GuestsIn),
        _ => None,
    }
}

fn guests_of_task(upid: &str) -> Option<Reach> {
    const ON_A_WHOLE_NODE: [&str; 5] = ["vzdump", "startall", "stopall", "suspendall", "migrateall"];
    let Ok(upid) = upid.parse::<Upid>() else { return Some(Reach::Unknown) };
    match upid.vmid {
        Some(vmid) => Some(Reach::Guest(vmid)),
        None if upid.task_type.starts_with("bulk") => Some(Reach::AllGuests),
        None => ON_A_WHOLE_NODE.contains(&&*upid.task_type).then_some(Reach::GuestsOn(upid.node)),
    }
}
