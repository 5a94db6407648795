//! What a write means. Its request is read once, when a step is made, into an [`Operation`].
//!
//! The method table's `op` column names the [`Kind`] of each row. The file of each domain reads the parameters of its
//! kinds, and answers the questions of [`Meaning`] side by side. Nothing else looks at the path of a write.

mod config;
mod guests;
mod ha;
mod inverse;
mod many;
mod settings;
mod storage;
#[cfg(test)]
mod tests;

use serde::Deserialize;

use super::{
    Endpoint, Guest, GuestKind,
    methods::{self, Request},
    volumes::{Effect, Guests},
};
use crate::{
    error::{Error, Result, quoted},
    ids::{NodeName, Vmid},
    pbs::{self, BackupOperation},
};
pub(crate) use config::{ConfigEdit, allocates};
pub(crate) use guests::{GuestAction, GuestOperation, NewGuest, Origin, Power};
pub(crate) use ha::HaOperation;
pub(crate) use inverse::Inverse;
pub(crate) use many::{ManyAction, ManyGuests};
pub(crate) use settings::{Change, SettingsChange, Thing};
pub(crate) use storage::StorageOperation;

/// A request that changes something, with its meaning.
pub(crate) struct Write {
    pub request: Request,
    pub operation: Operation,
}

pub(crate) enum Operation {
    Create(NewGuest),
    Guest(GuestOperation),
    Config(ConfigEdit),
    Many(ManyGuests),
    Ha(HaOperation),
    Storage(StorageOperation),
    Settings(SettingsChange),
    Backups(BackupOperation),
    /// Something that leaves no state which this server follows, such as restarting a service.
    Action,
    /// Proxmox might read the request otherwise than we do, so it is never sent.
    Invalid(Error),
}

/// What the engine asks about every operation. No question has a default answer, so that none is forgotten.
pub(crate) trait Meaning {
    /// What it does to volumes. Fails on a value that Proxmox may read as another volume than we do.
    fn effects(&self) -> Result<Vec<Effect>>;
    /// The state that it asks a guest to be in, which a wait ends on.
    fn goal(&self) -> Option<(Vmid, Goal)>;
    /// The guests that it moves, or gives HA a reason to move. HA moves their dependants with them.
    fn movers(&self) -> Option<Guests>;
    /// The way back.
    fn inverse(&self) -> Inverse<'_>;
}

/// The state of a guest that a wait ends on, when the request's own task ends sooner.
#[derive(Clone, Debug)]
pub(crate) enum Goal {
    Running,
    Stopped,
    /// Stopped, and out of the HA state `error`, which only a request for the state `disabled` clears.
    Disabled,
    OnNode(NodeName),
}

/// A value of the table's `op` column. Where a kind has rows for several verbs, the verb says what is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Kind {
    Create,
    Clone,
    Destroy,
    Start,
    Shutdown,
    Stop,
    Reboot,
    Reset,
    Suspend,
    Resume,
    Migrate,
    RemoteMigrate,
    Snapshot,
    Rollback,
    Template,
    MoveDisk,
    Resize,
    Config,
    Unlink,
    StartMany,
    StopMany,
    MigrateMany,
    Backup,
    HaResource,
    HaMove,
    HaRule,
    Storage,
    AddFile,
    DeleteVolume,
    Prune,
    Wipe,
    RemovePool,
    Replication,
    Action,
    #[serde(untagged)]
    Settings(Thing),
    #[serde(untagged)]
    Backups(pbs::Action),
}

impl Write {
    /// `None` for a method that the table lacks. `verb` is in capitals.
    pub(crate) fn resolve(verb: &str, endpoint: &Endpoint) -> Option<Self> {
        methods::find(verb, endpoint).map(Self::of)
    }

    pub(crate) fn of(request: Request) -> Self {
        Self { operation: Operation::read(&request).unwrap_or_else(Operation::Invalid), request }
    }

    /// A new backup job prunes nothing until it runs, so deleting it takes the write back.
    pub(crate) fn erases_only_later(&self) -> bool {
        matches!(
            self.operation,
            Operation::Settings(SettingsChange { thing: Thing::BackupJob, change: Change::Create })
        )
    }

    /// The one guest that it makes or changes, if it is about one.
    pub(crate) fn guest(&self) -> Option<&Guest> {
        match &self.operation {
            Operation::Create(NewGuest { guest, .. })
            | Operation::Guest(GuestOperation { guest, .. })
            | Operation::Config(ConfigEdit { guest, .. }) => Some(guest),
            _ => None,
        }
    }

    /// The key and the value by which ACL entries name the thing that it is about.
    pub(crate) fn acl_entries(&self) -> Option<(&'static str, String)> {
        let id = |name| self.request.text(name).to_owned();
        let thing = match &self.operation {
            Operation::Settings(change) => change.thing,
            Operation::Storage(StorageOperation::Definition { .. }) => Thing::Storage,
            _ => return self.guest().map(|guest| ("path", format!("/vms/{}", guest.vmid))),
        };
        Some(match thing {
            Thing::Acl => ("path", id("path")),
            Thing::Pool => ("path", format!("/pool/{}", id("poolid"))),
            Thing::Storage => ("path", format!("/storage/{}", id("storage"))),
            Thing::User => ("ugid", id("userid")),
            Thing::Token => ("ugid", format!("{}!{}", id("userid"), id("tokenid"))),
            Thing::Group => ("ugid", id("groupid")),
            Thing::Role => ("roleid", id("roleid")),
            _ => return None,
        })
    }

    /// The names that Proxmox takes for nodes without asking whether they are members of the cluster.
    pub(crate) fn nodes(&self) -> impl Iterator<Item = &str> {
        let of_clone = match &self.operation {
            Operation::Create(new) => Some(&*new.guest.node),
            _ => None,
        };
        self.request.endpoint.node().into_iter().chain(of_clone)
    }
}

impl Operation {
    fn read(request: &Request) -> Result<Self> {
        use GuestAction as On;
        let on_guest =
            |action| Ok::<_, Error>(Self::Guest(GuestOperation { guest: guest_in(request)?, action }));
        let power = |power| on_guest(On::Power(power));
        let text = |name| request.text(name).to_owned();
        let many = |action, list| Self::Many(ManyGuests::read(request, action, list));
        Ok(match request.method.operation.unwrap_or(Kind::Action) {
            Kind::Create => Self::Create(NewGuest::created(request)?),
            Kind::Clone => Self::Create(NewGuest::cloned(request)?),
            Kind::Destroy => {
                on_guest(On::Destroy { unreferenced_too: request.is_on("destroy-unreferenced-disks") })?
            }
            Kind::Start => power(Power::Start)?,
            Kind::Shutdown | Kind::Stop => power(Power::Stop)?,
            Kind::Reboot => power(Power::Reboot)?,
            Kind::Reset => power(Power::Reset)?,
            Kind::Suspend if request.is_on("todisk") => power(Power::Hibernate)?,
            Kind::Suspend => power(Power::Suspend)?,
            Kind::Resume => power(Power::Resume)?,
            Kind::Migrate => on_guest(On::migration(request))?,
            Kind::RemoteMigrate => on_guest(On::RemoteMigrate { deletes: request.is_on("delete") })?,
            Kind::Snapshot => on_guest(On::Snapshot { name: text("snapname") })?,
            Kind::Rollback => {
                on_guest(On::Rollback { name: text("snapname"), starts: request.is_on("start") })?
            }
            Kind::Template => on_guest(On::MakeTemplate)?,
            Kind::MoveDisk => on_guest(On::disk_move(request))?,
            Kind::Resize => on_guest(On::Resize { key: text("disk") })?,
            Kind::Config => Self::Config(ConfigEdit::read(request)?),
            Kind::Unlink => Self::Config(ConfigEdit::unlinking(request)?),
            Kind::StartMany => many(ManyAction::Start, "vms"),
            Kind::StopMany => many(ManyAction::Stop, "vms"),
            Kind::MigrateMany => many(ManyAction::Migrate { target: text("target") }, "vms"),
            Kind::Backup => many(ManyAction::BackUp { stops: request.text("mode") == "stop" }, "vmid"),
            Kind::HaResource => Self::Ha(HaOperation::resource(request)),
            Kind::HaMove => Self::Ha(HaOperation::moving(request)),
            Kind::HaRule => Self::Ha(HaOperation::rule(request)),
            Kind::Storage => Self::Storage(StorageOperation::definition(request)),
            Kind::AddFile => Self::Storage(StorageOperation::AddFile),
            Kind::DeleteVolume => Self::Storage(StorageOperation::deleting_volume(request)?),
            Kind::Prune => Self::Storage(StorageOperation::Prune),
            Kind::Wipe => Self::Storage(StorageOperation::wiping(request)),
            Kind::RemovePool => Self::Storage(StorageOperation::RemovePool),
            Kind::Replication => Self::Storage(StorageOperation::replication(request)),
            Kind::Settings(thing) => Self::Settings(SettingsChange { thing, change: Change::of(request) }),
            Kind::Backups(action) => Self::Backups(BackupOperation { action, change: Change::of(request) }),
            Kind::Action => Self::Action,
        })
    }

    fn domain(&self) -> Option<&dyn Meaning> {
        match self {
            Self::Create(operation) => Some(operation),
            Self::Guest(operation) => Some(operation),
            Self::Config(operation) => Some(operation),
            Self::Many(operation) => Some(operation),
            Self::Ha(operation) => Some(operation),
            Self::Storage(operation) => Some(operation),
            Self::Settings(operation) => Some(operation),
            Self::Backups(operation) => Some(operation),
            Self::Action | Self::Invalid(_) => None,
        }
    }
}

impl Meaning for Operation {
    fn effects(&self) -> Result<Vec<Effect>> {
        if let Self::Invalid(error) = self {
            return Err(error.clone());
        }
        self.domain().map_or(Ok(Vec::new()), Meaning::effects)
    }

    fn goal(&self) -> Option<(Vmid, Goal)> {
        self.domain()?.goal()
    }

    fn movers(&self) -> Option<Guests> {
        self.domain()?.movers()
    }

    fn inverse(&self) -> Inverse<'_> {
        self.domain().map_or(Inverse::Unknown, Meaning::inverse)
    }
}

/// The guest that the request's `node` and `vmid` name.
fn guest_in(request: &Request) -> Result<Guest> {
    let kind = if request.method.path.contains("/lxc") { GuestKind::Lxc } else { GuestKind::Qemu };
    match (request.text("node").parse(), request.text("vmid").parse()) {
        (Ok(node), Ok(vmid)) => Ok(Guest { vmid, node, kind }),
        _ => {
            let path = quoted(&request.endpoint.to_string());
            Err(Error::input(format!("{path} names no guest by its node and VMID.")))
        }
    }
}

/// The node in the request's path, if it has one.
fn node_in(request: &Request) -> Option<NodeName> {
    request.endpoint.node()?.parse().ok()
}
