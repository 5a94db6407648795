//! PBS's roles, and who holds which privilege where.

use std::collections::BTreeMap;

use super::names::Namespace;
use super::{BackupServer, Fields, Table, demand};
use crate::error::{ApiError, ApiResult};
use crate::state::access::{ROOT, derived_uuid};
use crate::state::values::Time;

/// In the order in which errors name them.
const PRIVILEGES: &str = "Sys.Audit Sys.Modify Sys.PowerManagement Datastore.Audit Datastore.Allocate \
    Datastore.Modify Datastore.Read Datastore.Verify Datastore.Backup Datastore.Prune Permissions.Modify \
    Remote.Audit Remote.Modify Remote.Read Remote.DatastoreBackup Remote.DatastoreModify Remote.DatastorePrune \
    Sys.Console Tape.Audit Tape.Modify Tape.Write Tape.Read Realm.Allocate";

/// Each role with its privileges. PBS has no custom roles.
pub(crate) const ROLES: [(&str, &str); 18] = [
    ("Admin", PRIVILEGES),
    ("Audit", "Sys.Audit Datastore.Audit"),
    ("NoAccess", ""),
    (
        "DatastoreAdmin",
        "Datastore.Audit Datastore.Modify Datastore.Read Datastore.Verify Datastore.Backup Datastore.Prune",
    ),
    ("DatastoreReader", "Datastore.Audit Datastore.Read Datastore.Verify"),
    ("DatastoreBackup", "Datastore.Backup"),
    ("DatastorePowerUser", "Datastore.Backup Datastore.Prune"),
    ("DatastoreAudit", "Datastore.Audit"),
    ("RemoteAudit", "Remote.Audit"),
    ("RemoteAdmin", "Remote.Audit Remote.Modify Remote.Read"),
    ("RemoteSyncOperator", "Remote.Audit Remote.Read"),
    ("RemoteSyncPushOperator", "Remote.Audit Remote.DatastoreBackup"),
    ("RemoteDatastorePowerUser", "Remote.Audit Remote.DatastoreBackup Remote.DatastorePrune"),
    (
        "RemoteDatastoreAdmin",
        "Remote.Audit Remote.DatastoreBackup Remote.DatastoreModify Remote.DatastorePrune",
    ),
    ("TapeAudit", "Tape.Audit"),
    ("TapeAdmin", "Tape.Audit Tape.Modify Tape.Write Tape.Read"),
    ("TapeOperator", "Tape.Audit Tape.Write Tape.Read"),
    ("TapeReader", "Tape.Audit Tape.Read"),
];

/// Any one of these makes a namespace visible.
pub(crate) const SEES_NAMESPACE: &str = "Datastore.Audit|Datastore.Modify|Datastore.Read|Datastore.Backup";

pub(crate) fn denied() -> ApiError {
    ApiError::new(403, "permission check failed")
}

pub(crate) fn user_of(id: &str) -> &str {
    id.split_once('!').map_or(id, |(user, _)| user)
}

/// A user also owns what its tokens own.
pub(crate) fn owns(who: &str, owner: &str) -> bool {
    who == owner || who == user_of(owner)
}

impl BackupServer {
    /// The settings of a user or a token.
    pub(crate) fn account(&self, id: &str) -> Option<&Table> {
        match id.split_once('!') {
            Some((user, name)) => self.users.get(user)?.tokens.get(name),
            None => self.users.get(id).map(|user| &user.settings),
        }
    }

    pub(crate) fn is_active(&self, id: &str, now: Time) -> bool {
        let is_usable = |account: &Table| {
            account.flag_or("enable", true)
                && account.time("expire").is_none_or(|end| end.0 == 0 || end > now)
        };
        [id, user_of(id)].into_iter().all(|id| self.account(id).is_some_and(is_usable))
    }

    pub fn token_secret(&self, id: &str) -> String {
        let given = self.account(id).and_then(|token| token.text("secret"));
        given.map_or_else(|| derived_uuid(&format!("pbs {id}")), String::from)
    }

    /// Checks a token's secret. The error is the reason that follows `authentication failed - `.
    pub(crate) fn log_in(&self, id: &str, secret: &str, now: Time) -> Result<(), &'static str> {
        if !self.is_active(id, now) {
            return Err("user account or token disabled or expired.");
        }
        if self.token_secret(id) == secret { Ok(()) } else { Err("invalid credentials") }
    }

    /// What `who` holds on `path`, and whether each privilege propagates. A token holds no more than its user.
    pub(crate) fn privileges(&self, who: &str, path: &str) -> BTreeMap<&'static str, bool> {
        if who == ROOT {
            return PRIVILEGES.split_whitespace().map(|privilege| (privilege, true)).collect();
        }
        let roles = self.roles(who, path);
        let mut held = BTreeMap::<&'static str, bool>::new();
        for (role, privileges) in ROLES {
            let Some(propagates) = roles.get(role).filter(|_| !roles.contains_key("NoAccess")) else {
                continue;
            };
            for privilege in privileges.split_whitespace() {
                *held.entry(privilege).or_default() |= *propagates;
            }
        }
        if who.contains('!') {
            let of_user = self.privileges(user_of(who), path);
            held.retain(|privilege, propagates| {
                *propagates &= of_user.get(privilege) == Some(&true);
                of_user.contains_key(privilege)
            });
        }
        held
    }

    /// The roles of the deepest entry that applies replace those above it.
    fn roles(&self, who: &str, path: &str) -> BTreeMap<&str, bool> {
        let levels: Vec<_> = path.split('/').filter(|level| !level.is_empty()).collect();
        let at_depth = |depth: usize| {
            let entries = self.acl.get(&format!("/{}", levels[..depth].join("/")));
            let roles = entries.and_then(|entries| entries.get(who)).into_iter().flatten();
            let applying = roles.filter(|(_, propagates)| **propagates || depth == levels.len());
            applying.map(|(role, propagates)| (role.as_str(), *propagates)).collect::<BTreeMap<_, _>>()
        };
        (0..=levels.len()).rev().map(at_depth).find(|roles| !roles.is_empty()).unwrap_or_default()
    }

    /// Whether `who` holds one of `privileges`, written as `A|B`.
    pub(crate) fn allows(&self, who: &str, path: &str, privileges: &str) -> bool {
        let held = self.privileges(who, path);
        privileges.split('|').any(|privilege| held.contains_key(privilege))
    }

    /// A check that a handler makes itself, and whose refusal is a 400.
    pub(crate) fn require(&self, who: &str, path: &str, privileges: &str) -> ApiResult<()> {
        demand!(self.allows(who, path, privileges), "missing permissions '{privileges}' on '{path}'");
        Ok(())
    }

    /// Whether `who` is limited to its own groups: it lacks `for_all` and holds `for_own`. With neither it is refused.
    pub(crate) fn limits_to_owner(
        &self,
        who: &str,
        ns: &Namespace,
        for_all: &str,
        for_own: &str,
    ) -> ApiResult<bool> {
        let path = ns.acl_path();
        if self.allows(who, &path, for_all) {
            return Ok(false);
        }
        if self.allows(who, &path, for_own) {
            return Ok(true);
        }
        let is_wanted = |name: &&str| *name == for_own || for_all.split('|').any(|wanted| wanted == *name);
        let names: Vec<_> = PRIVILEGES.split_whitespace().filter(is_wanted).collect();
        Err(ApiError::new(403, format!("permission check failed - missing {} on {path}", names.join("|"))))
    }

    /// Whether `who` sees any part of a datastore.
    pub(crate) fn sees_into(&self, who: &str, store: &str) -> bool {
        let root = format!("/datastore/{store}");
        let inside = format!("{root}/");
        let mut paths = self.acl.keys().filter(|path| path.starts_with(&inside)).chain([&root]);
        paths.any(|path| self.allows(who, path, SEES_NAMESPACE))
    }

    /// Takes away every role of a user or a token.
    pub(crate) fn revoke(&mut self, id: &str) {
        self.acl.retain(|_, entries| {
            entries.remove(id);
            !entries.is_empty()
        });
    }
}
