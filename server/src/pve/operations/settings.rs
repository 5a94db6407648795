//! Making, editing or deleting anything that Proxmox keeps as a set of settings under one path: a job, a user, an
//! alias, a VNet and so on.

use serde::Deserialize;

use super::{Goal, Inverse, Meaning};
use crate::{
    error::Result,
    ids::Vmid,
    pve::{
        methods::Request,
        volumes::{Effect, Guests},
    },
};

pub(crate) struct SettingsChange {
    pub thing: Thing,
    pub change: Change,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Change {
    Create,
    Edit,
    Delete,
}

/// Each is a value of the table's `op` column. A thing has a name of its own only if it needs care of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Thing {
    /// Anything that a GET of its path shows, and that takes back the settings which it shows.
    Settings,
    Acl,
    Pool,
    User,
    Group,
    Role,
    Token,
    Realm,
    BackupJob,
    FirewallRule,
    FirewallOptions,
    /// An IP set or a security group. Its own path lists its entries, and the list above has its settings.
    FirewallList,
    Subnet,
    HaResource,
    Storage,
    /// On a backup server, a snapshot's protection, or the notes of a snapshot or a group.
    Mark,
}

impl Change {
    pub(super) fn of(request: &Request) -> Self {
        match request.method.verb {
            "POST" => Self::Create,
            "DELETE" => Self::Delete,
            _ => Self::Edit,
        }
    }
}

impl Meaning for SettingsChange {
    fn effects(&self) -> Result<Vec<Effect>> {
        Ok(Vec::new())
    }

    fn goal(&self) -> Option<(Vmid, Goal)> {
        None
    }

    fn movers(&self) -> Option<Guests> {
        None
    }

    fn inverse(&self) -> Inverse<'_> {
        Inverse::Settings(self.thing, self.change)
    }
}
