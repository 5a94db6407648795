//! The ACL that hands out roles, and the privileges that result.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::roles::role_privileges;
use crate::api::param::{flag, formatted, text};
use crate::api::{Call, Route, row};
use crate::error::{ApiError, ApiResult, ensure};
use crate::schema::check_format;
use crate::state::State;

pub(crate) const ROUTES: &[Route] = &[
    Route::get("/access/acl", list_acl),
    Route::put("/access/acl", update_acl).params(&[
        text("path").required(),
        formatted("roles", "pve-roleid-list").required(),
        formatted("users", "pve-userid-list"),
        formatted("groups", "pve-groupid-list"),
        formatted("tokens", "pve-tokenid-list"),
        flag("propagate"),
        flag("delete"),
    ]),
    Route::get("/access/permissions", permissions)
        .params(&[text("path"), text("userid").pattern(r"[^\s:/]+@[A-Za-z][\w.-]+(![A-Za-z][\w.-]+)?")]),
];

fn list_acl(state: &mut State, call: &Call) -> ApiResult {
    let audits = state.allows(&call.who, "/access", "Sys.Audit");
    let mut rows = Vec::new();
    for (path, entries) in state.acl.iter().filter(|(path, _)| audits || may_grant(state, call, path).is_ok())
    {
        for (who, roles) in entries {
            let (kind, id) = match who.strip_prefix('@') {
                Some(group) => ("group", group),
                None => (if who.contains('!') { "token" } else { "user" }, who.as_str()),
            };
            rows.extend(roles.iter().map(|(role, &propagate)| {
                row! { "path": path, "type": kind, "ugid": id, "roleid": role, "propagate": u8::from(propagate) }
            }));
        }
    }
    Ok(rows.into())
}

fn update_acl(state: &mut State, call: &Call) -> ApiResult {
    let path = normalized(call.given("path"));
    may_grant(state, call, &path)?;
    let holders = holders(state, call)?;
    let (delete, propagate) = (call.flag("delete"), call.flag_or("propagate", true));
    if !delete && !is_acl_path(&path) {
        return Err(ApiError::parameter("path", format!("invalid ACL path '{}'", call.given("path"))));
    }
    state.check_quorum()?;
    call.list("roles").try_for_each(|role| check_handing_out(state, call, &path, role))?;

    let entries = state.acl.entry(path).or_default();
    for holder in holders {
        let roles = entries.entry(holder).or_default();
        for role in call.list("roles") {
            if delete {
                roles.remove(role);
            } else {
                roles.insert(role.into(), propagate);
            }
        }
    }
    entries.retain(|_, roles| !roles.is_empty());
    state.acl.retain(|_, entries| !entries.is_empty());
    Ok(Value::Null)
}

fn permissions(state: &mut State, call: &Call) -> ApiResult {
    let who = call.text("userid").unwrap_or(&call.who);
    if who != call.who {
        state.require(&call.who, "/access", "Sys.Audit")?;
    }
    let held = |path: &str| -> Map<_, _> {
        let privileges = state.privileges(who, path).into_iter();
        privileges.map(|(name, propagate)| (name.to_owned(), u8::from(propagate).into())).collect()
    };
    if let Some(path) = call.text("path") {
        return Ok(Map::from_iter([(path.to_owned(), held(&normalized(path)).into())]).into());
    }
    let top = ["/", "/access", "/access/groups", "/nodes", "/pool", "/sdn", "/storage", "/vms"];
    let mut paths: BTreeSet<_> = top.map(String::from).into_iter().chain(state.acl.keys().cloned()).collect();
    let pooled = state.all_guests().filter(|(.., guest)| guest.pool.is_some());
    paths.extend(pooled.map(|(_, vmid, _)| format!("/vms/{vmid}")));
    paths.extend(state.pools.values().flat_map(|pool| &pool.storage).map(|id| format!("/storage/{id}")));
    let by_path = paths.into_iter().map(|path| (held(&path), path)).filter(|(held, _)| !held.is_empty());
    Ok(Value::Object(by_path.map(|(held, path)| (path, held.into())).collect()))
}

/// Whoever may allocate a guest, storage or pool may also change who has rights on it.
pub(crate) fn may_grant(state: &State, call: &Call, path: &str) -> ApiResult<()> {
    let privileges = match path.trim_start_matches('/').split_once('/') {
        Some(("vms", _)) => "Permissions.Modify|VM.Allocate",
        Some(("storage", _)) => "Permissions.Modify|Datastore.Allocate",
        Some(("pool", _)) => "Permissions.Modify|Pool.Allocate",
        _ => "Permissions.Modify",
    };
    state.require(&call.who, path, privileges)
}

/// Without `Permissions.Modify`, a caller hands out only what it holds itself.
fn check_handing_out(state: &State, call: &Call, path: &str, role: &str) -> ApiResult<()> {
    let missing = || ApiError::failed(format!("ACL update failed: role '{role}' does not exist"));
    let privileges = role_privileges(state, role).ok_or_else(missing)?;
    let own = state.privileges(&call.who, path);
    let propagates = call.flag_or("propagate", true) && !call.flag("delete");
    let holds = |privilege: &&str| own.get(privilege).is_some_and(|&inherited| inherited || !propagates);
    if own.contains_key("Permissions.Modify") || (role != "NoAccess" && privileges.iter().all(holds)) {
        return Ok(());
    }
    let verb = if call.flag("delete") { "remove" } else { "add" };
    let problem =
        format!("Cannot {verb} role '{role}' - requires 'Permissions.Modify' or superset of privileges.");
    Err(ApiError::parameter("role", problem))
}

/// The users, groups and tokens of the request, as the ACL names them.
fn holders(state: &State, call: &Call) -> ApiResult<Vec<String>> {
    let mut holders = Vec::new();
    for name in call.list("groups") {
        ensure!(state.groups.contains_key(name), "ACL update failed: group '{name}' does not exist");
        holders.push(format!("@{name}"));
    }
    for name in call.list("users") {
        ensure!(state.users.contains_key(name), "ACL update failed: user '{name}' does not exist");
        holders.push(name.to_owned());
    }
    for id in call.list("tokens") {
        let (user, name) = id.split_once('!').unwrap_or_default();
        ensure!(state.token(id).is_some(), "ACL update failed: no such token '{name}' for user '{user}'");
        holders.push(id.to_owned());
    }
    if holders.is_empty() {
        let problem =
            |name: &str| (name.to_owned(), "either 'users', 'groups' or 'tokens' is required.".to_owned());
        return Err(ApiError::parameters(["users", "groups", "tokens"].map(problem).into()));
    }
    Ok(holders)
}

fn normalized(path: &str) -> String {
    format!("/{}", path.split('/').filter(|part| !part.is_empty()).collect::<Vec<_>>().join("/"))
}

fn is_acl_path(path: &str) -> bool {
    let parts: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
    let depth = match parts[..] {
        ["vms", vmid] => return check_format("pve-vmid", vmid).is_ok(),
        [] | ["access" | "sdn" | "vms"] => 1,
        ["nodes" | "storage", ..] => 2,
        ["access", "groups" | "realm", ..] | ["mapping", ..] => 3,
        ["sdn", "controllers" | "dns" | "fabrics" | "ipams", ..] => 3,
        ["pool", ..] => 4,
        ["sdn", "zones", ..] => 5,
        _ => return false,
    };
    let is_name =
        |part: &&str| part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte));
    parts.len() <= depth && parts.iter().all(is_name)
}
