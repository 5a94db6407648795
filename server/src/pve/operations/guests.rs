//! Making a guest, and what is done to one guest as a whole.

use super::{Goal, Inverse, Meaning, config::attaching, guest_in};
use crate::{
    error::Result,
    ids::{StorageId, Vmid},
    pve::{
        Guest, GuestKind,
        methods::Request,
        volumes::{Action, Disks, Effect, Guests, When},
    },
};

pub(crate) struct NewGuest {
    pub guest: Guest,
    pub origin: Origin,
    /// The request's parameters, among which are the config keys that it sets.
    pub settings: Vec<(String, String)>,
    /// Where its disks go, unless a setting or its origin says.
    pub storage: Option<StorageId>,
    /// It takes the place of a guest that has this id.
    pub replaces: bool,
    pub starts: bool,
}

pub(crate) enum Origin {
    Blank,
    Backup { archive: String },
    Copy { source: Guest, snapshot: Option<String> },
}

impl NewGuest {
    pub(super) fn created(request: &Request) -> Result<Self> {
        let archive =
            request.param("archive").or(request.param("ostemplate").filter(|_| request.is_on("restore")));
        Ok(Self {
            guest: guest_in(request)?,
            origin: archive.map_or(Origin::Blank, |archive| Origin::Backup { archive: archive.to_owned() }),
            settings: request.endpoint.params().to_vec(),
            storage: request.text("storage").parse().ok(),
            replaces: request.is_on("force"),
            starts: request.is_on("start"),
        })
    }

    pub(super) fn cloned(request: &Request) -> Result<Self> {
        let source = guest_in(request)?;
        let node = request.param("target").unwrap_or(&source.node).parse()?;
        Ok(Self {
            guest: Guest { vmid: request.text("newid").parse()?, node, kind: source.kind },
            origin: Origin::Copy { source, snapshot: request.param("snapname").map(str::to_owned) },
            settings: Vec::new(),
            storage: request.text("storage").parse().ok(),
            replaces: false,
            starts: false,
        })
    }
}

impl Meaning for NewGuest {
    fn effects(&self) -> Result<Vec<Effect>> {
        let Guest { vmid, node, kind } = &self.guest;
        let mut effects = attaching(&self.settings, node, |_, volid| {
            Effect::OnVolume(Action::Write, volid, Some(node.clone()))
        })?;
        if self.replaces {
            let disks = if *kind == GuestKind::Qemu { Disks::OwnAndAttached } else { Disks::Own };
            let old = Guests::Matching { node: Some(node.clone()), vmids: Some(vec![*vmid]) };
            effects.push(Effect::OnDisks(Action::Erase, disks, old));
        }
        Ok(effects)
    }

    fn goal(&self) -> Option<(Vmid, Goal)> {
        self.starts.then_some((self.guest.vmid, Goal::Running))
    }

    fn movers(&self) -> Option<Guests> {
        None
    }

    fn inverse(&self) -> Inverse<'_> {
        if self.replaces { Inverse::Impossible("It may replace a guest.") } else { Inverse::Destroy(self) }
    }
}

pub(crate) struct GuestOperation {
    pub guest: Guest,
    pub action: GuestAction,
}

pub(crate) enum GuestAction {
    Destroy {
        unreferenced_too: bool,
    },
    Power(Power),
    Migrate {
        target: String,
        changes_storage: bool,
        with_local_disks: bool,
    },
    RemoteMigrate {
        deletes: bool,
    },
    Snapshot {
        name: String,
    },
    Rollback {
        name: String,
        starts: bool,
    },
    MakeTemplate,
    /// Copies the disk at `key` to another storage.
    MoveDisk {
        key: String,
        deletes_source: bool,
    },
    /// Hands the disk at `key` to another guest.
    ReassignDisk {
        key: String,
    },
    Resize {
        key: String,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Power {
    Start,
    /// Cleanly or not.
    Stop,
    Reboot,
    Reset,
    Suspend,
    Hibernate,
    Resume,
}

impl GuestAction {
    pub(super) fn migration(request: &Request) -> Self {
        Self::Migrate {
            target: request.text("target").to_owned(),
            changes_storage: request.param("targetstorage").or(request.param("target-storage")).is_some(),
            with_local_disks: request.is_on("with-local-disks"),
        }
    }

    pub(super) fn disk_move(request: &Request) -> Self {
        let key = request.param("disk").unwrap_or(request.text("volume")).to_owned();
        match request.param("target-vmid") {
            Some(_) => Self::ReassignDisk { key },
            None => Self::MoveDisk { key, deletes_source: request.is_on("delete") },
        }
    }
}

impl Meaning for GuestOperation {
    fn effects(&self) -> Result<Vec<Effect>> {
        use GuestAction as On;
        let guest = || Guests::One(self.guest.clone());
        let on = |action, disks| Effect::OnDisks(action, disks, guest());
        Ok(match &self.action {
            On::Destroy { unreferenced_too: true } => {
                vec![on(Action::Erase, Disks::Own), on(Action::Erase, Disks::Listed)]
            }
            On::Destroy { unreferenced_too: false } | On::RemoteMigrate { deletes: true } => {
                vec![on(Action::Erase, Disks::Own)]
            }
            On::Power(Power::Start | Power::Stop | Power::Reboot) => {
                vec![Effect::applying_pending(guest(), When::Always)]
            }
            On::Migrate { .. } => Effect::of_migrating(guest()),
            On::Rollback { name, .. } => vec![
                on(Action::Write, Disks::InSnapshot(name.clone())),
                Effect::applying_pending(guest(), When::IfRunning),
            ],
            On::MakeTemplate => vec![on(Action::Move, Disks::Attached)],
            On::MoveDisk { key, deletes_source: true } => vec![on(Action::Erase, Disks::At(key.clone()))],
            On::MoveDisk { key, deletes_source: false } | On::Resize { key } => {
                vec![on(Action::Read, Disks::At(key.clone()))]
            }
            On::ReassignDisk { key } => vec![on(Action::Move, Disks::At(key.clone()))],
            On::Power(Power::Reset | Power::Suspend | Power::Hibernate | Power::Resume)
            | On::RemoteMigrate { deletes: false }
            | On::Snapshot { .. } => Vec::new(),
        })
    }

    fn goal(&self) -> Option<(Vmid, Goal)> {
        use GuestAction as On;
        let goal = match &self.action {
            On::Power(Power::Start | Power::Reboot) | On::Rollback { starts: true, .. } => Goal::Running,
            On::Power(Power::Stop) => Goal::Stopped,
            On::Migrate { target, .. } => Goal::OnNode(target.parse().ok()?),
            On::Power(Power::Reset | Power::Suspend | Power::Hibernate | Power::Resume)
            | On::Rollback { starts: false, .. }
            | On::Destroy { .. }
            | On::RemoteMigrate { .. }
            | On::Snapshot { .. }
            | On::MakeTemplate
            | On::MoveDisk { .. }
            | On::ReassignDisk { .. }
            | On::Resize { .. } => return None,
        };
        Some((self.guest.vmid, goal))
    }

    fn movers(&self) -> Option<Guests> {
        matches!(self.action, GuestAction::Migrate { .. }).then(|| Guests::with_ids([self.guest.vmid]))
    }

    fn inverse(&self) -> Inverse<'_> {
        use GuestAction as On;
        let guest = &self.guest;
        match &self.action {
            On::Power(Power::Reboot | Power::Reset) => Inverse::Impossible(Inverse::REBOOT),
            On::Power(power) => Inverse::Power(guest, *power),
            On::Snapshot { name } => Inverse::DeleteSnapshot(guest, name),
            On::Migrate { changes_storage: true, .. } => Inverse::Impossible(
                "It moves disks to other storages. Migrate it back with a `targetstorage` of your own.",
            ),
            On::Migrate { target, with_local_disks, .. } => {
                Inverse::MoveBack { guest, from: target, with_local_disks: *with_local_disks }
            }
            On::MakeTemplate => Inverse::Impossible("Proxmox cannot turn a template back into a guest."),
            On::MoveDisk { .. } | On::ReassignDisk { .. } => Inverse::Impossible(
                "The guest writes to the new copy from now on. proxmox_move_disk moves it again.",
            ),
            On::Resize { .. } => Inverse::Impossible("A disk cannot shrink."),
            On::Destroy { .. } | On::RemoteMigrate { .. } | On::Rollback { .. } => Inverse::Unknown,
        }
    }
}
