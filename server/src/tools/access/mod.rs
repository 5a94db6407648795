//! Who may do what: users, roles, the ACL and API tokens.

mod acl;
mod audit;
mod tokens;

use serde_json::Map;

use super::common::{Filtered, prelude::*};
use crate::ids::text_id;
pub(super) use acl::{ListAcl, SetAcl};
pub(super) use audit::AuditPermissions;
pub(super) use tokens::{CreateToken, DeleteToken, ListTokens};

// A name may hold nearly any character. Separators are refused, since Proxmox would read the name as a list of two.
text_id!(UserId, about: "user@realm",
    expected: "a user id with its realm, such as ops@pve",
    pattern: r"[^\s\x00-\x1f:/,;]+@[A-Za-z][\w.-]+");
text_id!(UserOrToken, about: "user@realm or user@realm!token",
    expected: "a user such as ops@pve, or a token such as ops@pve!ci",
    pattern: r"[^\s\x00-\x1f:/,;]+@[A-Za-z][\w.-]+(![A-Za-z][\w.-]+)?");

const USERS: Filtered =
    Filtered { things: "Users", below: "/access/groups", privileges: &["Sys.Audit", "User.Modify"] };

/// What `who`, or else this token, holds on an ACL path. A value says only whether it propagates: 0 is held too.
async fn held_on(pve: &Reader, path: &str, who: Option<&UserOrToken>) -> Result<Map<String, Value>> {
    let by_path = pve.get(api!["access", "permissions"].with("path", path).with("userid", who)).await?;
    let mut held = by_path[path].as_object().cloned().unwrap_or_default();
    held.sort_keys();
    Ok(held)
}

/// Lists users.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ListUsers {}

impl Query for ListUsers {
    const NAME: &str = "proxmox_list_users";
    const TOOLSET: Toolset = Toolset::Access;
    const EXAMPLE: &str = "{}";
    const LISTS: &[&str] = &["users"];

    async fn answer(self, pve: &Reader) -> Result<Value> {
        let users = USERS.rows(pve, api!["access", "users"], &["userid"]).await?;
        Ok(listing("users", users))
    }
}

/// Lists roles and their privileges.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ListRoles {}

impl Query for ListRoles {
    const NAME: &str = "proxmox_list_roles";
    const TOOLSET: Toolset = Toolset::Access;
    const EXAMPLE: &str = "{}";
    const LISTS: &[&str] = &["roles"];

    async fn answer(self, pve: &Reader) -> Result<Value> {
        Ok(listing("roles", pve.rows(api!["access", "roles"], &["roleid"]).await?))
    }
}
