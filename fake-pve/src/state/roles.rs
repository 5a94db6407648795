//! The privileges of each version, and the built-in roles that bundle them.

use super::values::Version::{self, V8, V9};
use Level::{Admin, Audit, Root, User};

/// The weakest built-in role of its family that holds a privilege.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Level {
    Audit,
    User,
    Admin,
    Root,
}

/// Name, family, level, and the one version that has it if not both.
const PRIVILEGES: &[(&str, &str, Level, Option<Version>)] = &[
    ("Datastore.Allocate", "Datastore", Admin, None),
    ("Datastore.AllocateSpace", "Datastore", User, None),
    ("Datastore.AllocateTemplate", "Datastore", Admin, None),
    ("Datastore.Audit", "Datastore", Audit, None),
    ("Group.Allocate", "User", Admin, None),
    ("Mapping.Audit", "Mapping", Audit, None),
    ("Mapping.Modify", "Mapping", Admin, None),
    ("Mapping.Use", "Mapping", User, None),
    ("Permissions.Modify", "Sys", Root, None),
    ("Pool.Allocate", "Pool", Admin, None),
    ("Pool.Audit", "Pool", Audit, None),
    ("Realm.Allocate", "User", Root, None),
    ("Realm.AllocateUser", "User", Admin, None),
    ("SDN.Allocate", "SDN", Admin, None),
    ("SDN.Audit", "SDN", Audit, None),
    ("SDN.Use", "SDN", User, None),
    ("Sys.AccessNetwork", "Sys", Root, None),
    ("Sys.Audit", "Sys", Audit, None),
    ("Sys.Console", "Sys", Admin, None),
    ("Sys.Incoming", "Sys", Root, None),
    ("Sys.Modify", "Sys", Root, None),
    ("Sys.PowerMgmt", "Sys", Root, None),
    ("Sys.Syslog", "Sys", Admin, None),
    ("User.Modify", "User", Admin, None),
    ("VM.Allocate", "VM", Admin, None),
    ("VM.Audit", "VM", Audit, None),
    ("VM.Backup", "VM", User, None),
    ("VM.Clone", "VM", Admin, None),
    ("VM.Config.CDROM", "VM", User, None),
    ("VM.Config.CPU", "VM", Admin, None),
    ("VM.Config.Cloudinit", "VM", User, None),
    ("VM.Config.Disk", "VM", Admin, None),
    ("VM.Config.HWType", "VM", Admin, None),
    ("VM.Config.Memory", "VM", Admin, None),
    ("VM.Config.Network", "VM", Admin, None),
    ("VM.Config.Options", "VM", Admin, None),
    ("VM.Console", "VM", User, None),
    ("VM.GuestAgent.Audit", "VM", Audit, Some(V9)),
    ("VM.GuestAgent.FileRead", "VM", User, Some(V9)),
    ("VM.GuestAgent.FileSystemMgmt", "VM", User, Some(V9)),
    ("VM.GuestAgent.FileWrite", "VM", User, Some(V9)),
    ("VM.GuestAgent.Unrestricted", "VM", Admin, Some(V9)),
    ("VM.Migrate", "VM", Admin, None),
    ("VM.Monitor", "VM", Admin, Some(V8)),
    ("VM.PowerMgmt", "VM", User, None),
    ("VM.Replicate", "VM", Admin, Some(V9)),
    ("VM.Snapshot", "VM", Admin, None),
    ("VM.Snapshot.Rollback", "VM", Admin, None),
];

pub const BUILT_IN_ROLES: &[&str] = &[
    "Administrator",
    "NoAccess",
    "PVEAdmin",
    "PVEAuditor",
    "PVEDatastoreAdmin",
    "PVEDatastoreUser",
    "PVEMappingAdmin",
    "PVEMappingUser",
    "PVEPoolAdmin",
    "PVEPoolUser",
    "PVESDNAdmin",
    "PVESDNUser",
    "PVESysAdmin",
    "PVETemplateUser",
    "PVEUserAdmin",
    "PVEVMAdmin",
    "PVEVMUser",
];

/// The privileges of a built-in role; `Administrator` has all that the version knows.
pub fn built_in_role(role: &str, version: Version) -> impl Iterator<Item = &'static str> {
    let in_family = |suffix, level| Some((Some(role.strip_prefix("PVE")?.strip_suffix(suffix)?), level));
    let scope = match role {
        "Administrator" => Some((None, Root)),
        "PVEAdmin" => Some((None, Admin)),
        "PVEAuditor" => Some((None, Audit)),
        _ => in_family("Admin", Admin).or_else(|| in_family("User", User)),
    };
    let known = PRIVILEGES.iter().filter(move |(.., only)| only.is_none_or(|only| only == version));
    known
        .filter(move |(name, family, level, _)| match scope {
            Some((None, Admin)) if *name == "Mapping.Modify" => false,
            Some((Some("Template"), _)) => matches!(*name, "VM.Audit" | "VM.Clone"),
            Some((wanted, top)) => wanted.is_none_or(|wanted| wanted == *family) && *level <= top,
            None => false,
        })
        .map(|(name, ..)| *name)
}

pub fn is_privilege(name: &str, version: Version) -> bool {
    built_in_role("Administrator", version).any(|known| known == name)
}
