//! Which Proxmox privileges each toolset needs. `token-recipe` grants by this table and `doctor` checks by it.

use std::collections::{BTreeMap, BTreeSet};

use clap::ValueEnum;
use futures::future::try_join_all;
use serde_json::Value;

use crate::{
    engine::{Reader, Toolset},
    error::Result,
    pve::Row,
};
use Level::{Admin, Operate, Read};

/// Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub(super) enum Level {
    /// Look, and change nothing
    Read,
    /// Also power, configure, snapshot, back up, migrate and enter existing guests
    Operate,
    /// All that the tools can do
    Admin,
}

/// The major versions of Proxmox VE, whose privileges differ.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(super) enum Major {
    #[value(name = "8")]
    V8 = 8,
    #[value(name = "9")]
    V9 = 9,
}

/// Something that a toolset does.
pub(super) struct Ability {
    pub toolset: Toolset,
    /// The lowest that grants it.
    pub level: Level,
    /// Completes "It can ...".
    pub words: &'static str,
    privileges: &'static [&'static str],
    only: Option<Major>,
}

const GUEST_CONFIG: &[&str] = &[
    "Datastore.AllocateSpace",
    "SDN.Use",
    "VM.Config.CDROM",
    "VM.Config.CPU",
    "VM.Config.Cloudinit",
    "VM.Config.Disk",
    "VM.Config.HWType",
    "VM.Config.Memory",
    "VM.Config.Network",
    "VM.Config.Options",
];

const ABILITIES: &[Ability] = {
    use Toolset::*;
    &[
        new(Cluster, Read, "read the cluster's state and log", &["Sys.Audit", "Sys.Syslog"]),
        new(Inventory, Read, "read guests", &["Pool.Audit", "VM.Audit"]),
        new(Inventory, Admin, "read the addresses of VMs", &["VM.Monitor"]).on(Major::V8),
        new(Inventory, Read, "read the addresses of VMs", &["VM.GuestAgent.Audit"]).on(Major::V9),
        new(Tasks, Read, "read tasks", &["Sys.Audit"]),
        new(Tasks, Admin, "cancel the tasks of others", &["Sys.Modify"]),
        new(Power, Operate, "start and stop guests", &["VM.PowerMgmt"]),
        new(Provision, Operate, "migrate guests", &["VM.Migrate"]),
        new(Provision, Admin, "create, clone and destroy guests", &["VM.Allocate", "VM.Clone"]),
        new(Config, Operate, "edit guests and their disks", GUEST_CONFIG),
        new(Snapshots, Read, "list snapshots", &["VM.Audit"]),
        new(Snapshots, Operate, "take, roll back and delete snapshots", &["VM.Snapshot"]),
        new(Backups, Read, "list backup jobs", &["Sys.Audit"]),
        new(
            Backups,
            Operate,
            "list, make and delete backups, and restore one over an existing guest",
            &["Datastore.AllocateSpace", "VM.Backup"],
        ),
        new(Backups, Admin, "restore a backup as a new guest", &["VM.Allocate"]),
        new(Backups, Admin, "change backup jobs", &["Datastore.Allocate", "Sys.Modify"]),
        new(Storage, Read, "read storages", &["Datastore.Audit"]),
        new(Storage, Admin, "add and delete storages and volumes", &["Datastore.Allocate"]),
        new(Storage, Admin, "download images", &["Datastore.AllocateTemplate", "Sys.Modify"]),
        new(Nodes, Read, "read the disks and services of nodes", &["Sys.Audit"]),
        new(Nodes, Admin, "list package updates", &["Sys.Modify"]),
        new(Nodes, Admin, "reboot and shut down nodes", &["Sys.PowerMgmt"]),
        new(Firewall, Read, "read firewalls", &["Sys.Audit", "VM.Audit"]),
        new(Firewall, Operate, "change the firewalls of guests", &["VM.Config.Network"]),
        new(Firewall, Admin, "change the firewalls of the cluster and its nodes", &["Sys.Modify"]),
        new(Access, Read, "read users, roles and ACLs", &["Sys.Audit"]),
        new(Access, Admin, "change ACLs, and list and change tokens", &["Permissions.Modify", "User.Modify"]),
        new(Pools, Read, "read pools", &["Pool.Audit"]),
        new(Pools, Admin, "change pools", &["Pool.Allocate"]),
        new(Ha, Read, "read HA", &["Sys.Audit"]),
        new(Ha, Read, "see which nodes have a mapped device", &["Mapping.Audit"]),
        new(Ha, Admin, "change HA resources", &["Sys.Console"]),
        new(Replication, Read, "list replication jobs", &["VM.Audit"]),
        new(Replication, Admin, "change replication jobs", &["Datastore.Allocate"]).on(Major::V8),
        new(Replication, Admin, "change replication jobs", &["VM.Replicate"]).on(Major::V9),
        new(Sdn, Read, "read SDN", &["SDN.Audit"]),
        new(Guest, Operate, "run commands in guests over SSH", &["VM.Audit", "VM.Console"]),
        new(Guest, Admin, "run commands through a VM's agent", &["VM.Monitor"]).on(Major::V8),
        new(Guest, Admin, "run commands through a VM's agent", &["VM.GuestAgent.Unrestricted"]).on(Major::V9),
        new(Console, Operate, "see the screens of VMs, and type at them", &["VM.Console"]),
        new(Host, Admin, "unlock guests, set maintenance mode and upgrade nodes", &["Sys.Console"]),
        new(Jobs, Operate, "update guests behind snapshots", &["VM.Audit", "VM.Console", "VM.Snapshot"]),
        new(
            Recovery,
            Operate,
            "bring a file back from a backup server, over SSH",
            &[
                "Datastore.AllocateSpace",
                "Datastore.Audit",
                "Sys.Audit",
                "VM.Audit",
                "VM.Backup",
                "VM.Console",
            ],
        ),
        new(
            Recovery,
            Admin,
            "make, start and destroy the copies of a restore test",
            &["VM.Allocate", "VM.PowerMgmt"],
        ),
        new(Recovery, Admin, "isolate such a copy", GUEST_CONFIG),
        new(
            Recovery,
            Admin,
            "test a guest with a hook script, or a privileged container",
            &["Sys.Console", "Sys.Modify"],
        ),
        new(Recovery, Admin, "reach the agent of a copy", &["VM.Monitor"]).on(Major::V8),
        new(
            Recovery,
            Admin,
            "reach the agent of a copy",
            &["VM.GuestAgent.Audit", "VM.GuestAgent.Unrestricted"],
        )
        .on(Major::V9),
        new(Smoke, Read, "check a smoke test's source", &["Pool.Audit", "VM.Audit"]),
        new(Smoke, Admin, "remove the guests of smoke tests", &["VM.Allocate", "VM.PowerMgmt"]),
    ]
};

const fn new(
    toolset: Toolset,
    level: Level,
    words: &'static str,
    privileges: &'static [&'static str],
) -> Ability {
    Ability { toolset, level, words, privileges, only: None }
}

impl Ability {
    const fn on(self, major: Major) -> Self {
        Self { only: Some(major), ..self }
    }

    pub(super) fn privileges(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.privileges.iter().copied()
    }
}

impl Major {
    /// The known major version that is nearest to the one in this reply to `/version`, and whether it matches
    /// exactly.
    pub(super) fn nearest(version: &Value) -> (Self, bool) {
        let number = version.text("version").split('.').next().and_then(|major| major.parse::<u32>().ok());
        let major = if number.is_some_and(|number| number <= 8) { Self::V8 } else { Self::V9 };
        (major, number == Some(major as u32))
    }

    pub(super) fn abilities(self) -> impl Iterator<Item = &'static Ability> {
        ABILITIES.iter().filter(move |ability| ability.only.is_none_or(|only| only == self))
    }
}

impl Level {
    pub(super) fn name(self) -> &'static str {
        match self {
            Read => "read",
            Operate => "operate",
            Admin => "admin",
        }
    }

    pub(super) fn privileges(self, major: Major) -> BTreeSet<&'static str> {
        major.abilities().filter(|ability| ability.level <= self).flat_map(Ability::privileges).collect()
    }
}

/// The privileges of the table that the token holds everywhere, such as `VM.Audit` on every guest.
pub(super) async fn held_everywhere(pve: &Reader, major: Major) -> Result<BTreeSet<&'static str>> {
    let mut held = Admin.privileges(major);
    let roots: BTreeSet<_> = held.iter().map(|privilege| root_of(privilege)).collect();
    let on_roots = try_join_all(roots.iter().map(|root| pve.privileges(root))).await?;
    let on_roots: BTreeMap<_, _> = roots.into_iter().zip(on_roots).collect();
    held.retain(|privilege| on_roots[root_of(privilege)].get(*privilege) == Some(&true));
    Ok(held)
}

/// The top ACL path for a privilege, such as `/vms` for `VM.Audit`.
fn root_of(privilege: &str) -> &'static str {
    match privilege.split('.').next() {
        Some("VM") => "/vms",
        Some("Datastore") => "/storage",
        Some("Mapping") => "/mapping",
        Some("Pool") => "/pool",
        Some("SDN") => "/sdn",
        Some("User") => "/access/groups",
        _ => "/",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_toolset_says_what_it_needs() {
        for major in [Major::V8, Major::V9] {
            for toolset in Toolset::defaults().into_iter().filter(|toolset| *toolset != Toolset::Core) {
                assert!(major.abilities().any(|ability| ability.toolset == toolset), "{toolset:?} {major:?}");
            }
        }
    }
}
