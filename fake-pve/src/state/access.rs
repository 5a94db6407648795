//! Users, tokens, pools and ACLs, and the privileges that follow from them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Cluster;
use super::roles::built_in_role;
use super::values::{Props, Time, sha1_hex};
use crate::error::{ApiError, ApiResult};

pub const ROOT: &str = "root@pam";

/// By path, then by user, `@group` or token: the roles given, each with its propagate flag.
pub type Acl = BTreeMap<String, BTreeMap<String, BTreeMap<String, bool>>>;

/// The token that the emulator hands to clients.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Login {
    pub token: String,
    /// Roles or single privileges by path, which become all that the token holds.
    pub grants: Option<BTreeMap<String, Vec<String>>>,
    /// No other token and no ticket is accepted. It is for a copy of a real cluster, since anyone can work those out.
    #[serde(skip)]
    pub is_the_only_one: bool,
}

impl Default for Login {
    fn default() -> Self {
        Self { token: "root@pam!mcp".into(), grants: None, is_the_only_one: false }
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct User {
    pub disabled: bool,
    pub expire: Option<Time>,
    pub groups: Vec<String>,
    pub tokens: BTreeMap<String, Token>,
    pub password: Option<String>,
    /// By id: `type`, `description`, `enable`, `created`, and the Base32 `secret` of a `totp`.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub second_factors: BTreeMap<String, Props>,
    /// `comment`, `email`, `firstname`, `lastname`, `keys`.
    pub options: Props,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Token {
    /// Derived from the token's id unless given.
    pub secret: Option<String>,
    pub privsep: bool,
    pub expire: Option<Time>,
    pub comment: Option<String>,
}

impl Default for Token {
    fn default() -> Self {
        Self { secret: None, privsep: true, expire: None, comment: None }
    }
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Group {
    pub comment: Option<String>,
}

/// A guest names its pool itself.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Pool {
    pub comment: Option<String>,
    pub storage: Vec<String>,
}

/// A UUID that follows from `seed`, so that runs repeat.
pub fn derived_uuid(seed: &str) -> String {
    let hex = sha1_hex(seed);
    [0..8, 8..12, 12..16, 16..20, 20..32].map(|part| hex.get(part).unwrap_or_default()).join("-")
}

impl Cluster {
    /// By its full id, `user@realm!name`.
    pub fn token(&self, id: &str) -> Option<&Token> {
        let (user, name) = id.split_once('!')?;
        self.users.get(user)?.tokens.get(name)
    }

    /// Such as `pve` or `ldap`; `None` if there is no such realm.
    pub(crate) fn realm_type<'a>(&'a self, realm: &'a str) -> Option<&'a str> {
        if matches!(realm, "pam" | "pve") { Some(realm) } else { self.realms.get(realm)?.text("type") }
    }

    pub fn token_secret(&self, id: &str) -> String {
        self.token(id).and_then(|token| token.secret.clone()).unwrap_or_else(|| derived_uuid(id))
    }

    pub fn accepts_token(&self, id: &str, secret: &str) -> bool {
        let valid = |expire: Option<Time>| expire.is_none_or(|expire| expire.0 == 0 || expire >= self.now);
        let user = id.split_once('!').and_then(|(user, _)| self.users.get(user));
        user.is_some_and(|user| !user.disabled && valid(user.expire))
            && self.token(id).is_some_and(|token| valid(token.expire))
            && self.token_secret(id) == secret
    }

    /// Whether a user or token holds `privilege` on `path`.
    pub fn allows(&self, who: &str, path: &str, privilege: &str) -> bool {
        self.grant(who, path, privilege).is_some()
    }

    /// Refuses with 403 unless `who` holds one of `privileges`, which `|` separates.
    pub fn require(&self, who: &str, path: &str, privileges: &str) -> ApiResult<()> {
        if privileges.split('|').any(|privilege| self.allows(who, path, privilege)) {
            return Ok(());
        }
        Err(ApiError::forbidden(&format!("{path}, {privileges}")))
    }

    /// All that `who` holds on `path`, each with its propagate flag.
    pub fn privileges(&self, who: &str, path: &str) -> BTreeMap<&'static str, bool> {
        let known = built_in_role("Administrator", self.version);
        known.filter_map(|privilege| Some((privilege, self.grant(who, path, privilege)?))).collect()
    }

    /// The propagate flag of a privilege that is held.
    fn grant(&self, who: &str, path: &str, privilege: &str) -> Option<bool> {
        let Some((user, _)) = who.split_once('!') else { return self.own_grant(who, path, privilege) };
        let of_user = self.own_grant(user, path, privilege)?;
        if self.token(who)?.privsep {
            Some(self.own_grant(who, path, privilege)? && of_user)
        } else {
            Some(of_user)
        }
    }

    fn own_grant(&self, who: &str, path: &str, privilege: &str) -> Option<bool> {
        if who == ROOT {
            return Some(true);
        }
        let mut roles = self.roles_on(who, path);
        for pool in self.pools_holding(path) {
            for role in self.roles_on(who, &format!("/pool/{pool}")).into_keys() {
                roles.entry(role).or_insert(false);
            }
        }
        if roles.contains_key("NoAccess") {
            return None;
        }
        let holds = |role: &str| match self.roles.get(role) {
            Some(custom) => custom.iter().any(|held| held == privilege),
            None => built_in_role(role, self.version).any(|held| held == privilege),
        };
        roles.into_iter().filter(|(role, _)| holds(role)).map(|(_, propagate)| propagate).max()
    }

    /// Deeper entries replace inherited ones, and a user's own replace those of its groups.
    fn roles_on(&self, who: &str, path: &str) -> BTreeMap<&str, bool> {
        let groups = self.users.get(who).map_or(&[][..], |user| &user.groups);
        let in_group =
            |name: &str| name.strip_prefix('@').is_some_and(|name| groups.iter().any(|own| own == name));
        let parents = path.rmatch_indices('/').map(|(at, _)| path.get(..at.max(1)).unwrap_or("/"));
        for level in std::iter::once(path).chain(parents) {
            let Some(entries) = self.acl.get(level) else { continue };
            for by_group in [false, true] {
                let mut roles = BTreeMap::new();
                let applicable =
                    entries.iter().filter(|(name, _)| if by_group { in_group(name) } else { *name == who });
                for (role, &propagate) in applicable.flat_map(|(_, roles)| roles) {
                    if propagate || level == path {
                        *roles.entry(role.as_str()).or_default() |= propagate;
                    }
                }
                if !roles.is_empty() {
                    return roles;
                }
            }
        }
        BTreeMap::new()
    }

    fn pools_holding(&self, path: &str) -> Vec<&String> {
        if let Some(id) = path.strip_prefix("/storage/") {
            let holding =
                self.pools.iter().filter(|(_, pool)| pool.storage.iter().any(|member| member == id));
            return holding.map(|(name, _)| name).collect();
        }
        let guest = path.strip_prefix("/vms/").and_then(|vmid| self.find_guest(vmid.parse().ok()?));
        guest.and_then(|(_, guest)| guest.pool.as_ref()).into_iter().collect()
    }
}
