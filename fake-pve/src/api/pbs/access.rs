//! Roles, ACL entries, realms, and what a token may do.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Call, Route, segments};
use crate::api::row;
use crate::error::ApiResult;
use crate::state::State;
use crate::state::pbs::access::ROLES;
use crate::state::pbs::{Fields, Table, demand, refusal};

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new("GET /access/roles", "List the roles and their privileges", roles),
        Route::new("GET /access/domains", "List the realms", realms),
        Route::new("GET /access/permissions", "Show a user's or a token's privileges, by path", permissions)
            .params("auth-id path:acl-path"),
        Route::new("GET /access/acl", "List the ACL entries", list).params("path:acl-path exact"),
        Route::new("PUT /access/acl", "Grant a role, or take it away", grant)
            .params("path!:acl-path role! propagate auth-id group delete:flag digest"),
    ]
}

fn roles(_: &mut State, _: &Call) -> ApiResult {
    let rows = ROLES.iter().map(|(role, privileges)| {
        let privileges: Vec<_> = privileges.split_whitespace().collect();
        json!({ "roleid": role, "privs": privileges, "comment": format!("The built-in role {role}") })
    });
    Ok(rows.collect())
}

fn realms(state: &mut State, call: &Call) -> ApiResult {
    let built_in =
        [("pam", "Linux PAM standard authentication"), ("pbs", "Proxmox Backup authentication server")];
    let built_in =
        built_in.map(|(realm, comment)| json!({ "realm": realm, "type": realm, "comment": comment }));
    let openid = state.pbs.entries("access/openid").map(|(realm, entry)| {
        row! { "realm": realm, "type": "openid", "comment": entry.get("comment"), "default": entry.get("default") }
    });
    let rows: Value = built_in.into_iter().chain(openid).collect();
    call.show_digest(&rows);
    Ok(rows)
}

fn permissions(state: &mut State, call: &Call) -> ApiResult {
    let who = call.text("auth-id").unwrap_or(&call.who);
    let may_ask = who == call.who || state.pbs.allows(&call.who, "/access", "Sys.Audit");
    demand!(may_ask, "not allowed to list permissions of {who}");
    let paths: BTreeSet<&str> = match call.text("path") {
        Some(path) => [path].into(),
        None => {
            let with_parents = state.pbs.acl.keys().flat_map(|path| std::path::Path::new(path).ancestors());
            with_parents
                .filter_map(|path| path.to_str())
                .chain(["/", "/access", "/datastore", "/remote", "/system"])
                .collect()
        }
    };
    let held = paths.into_iter().map(|path| (path, state.pbs.privileges(who, path)));
    let by_path: Table = held
        .filter(|(_, held)| !held.is_empty())
        .map(|(path, held)| (path.to_owned(), json!(held)))
        .collect();
    Ok(by_path.into())
}

fn list(state: &mut State, call: &Call) -> ApiResult {
    call.show_digest(&state.pbs.acl);
    let mut rows = Vec::new();
    let top = call.text("path").unwrap_or("/");
    let sees_all = state.pbs.allows(&call.who, "/access/acl", "Sys.Audit");
    for (path, entries) in state.pbs.acl.iter().filter(|_| sees_all) {
        if path == top || (!call.flag("exact") && std::path::Path::new(path).starts_with(top)) {
            for (who, roles) in entries {
                rows.extend(roles.iter().map(|(role, propagates)| {
                    json!({ "path": path, "ugid": who, "ugid_type": "user", "roleid": role, "propagate": propagates })
                }));
            }
        }
    }
    Ok(rows.into())
}

fn is_acl_path(path: &str) -> bool {
    matches!(
        segments(path).collect::<Vec<_>>().as_slice(),
        [] | ["access" | "system"]
            | ["datastore" | "remote" | "tape", ..]
            | ["access", "acl" | "users" | "domains"]
            | ["access", "openid", ..]
            | ["system", "certificates" | "disks" | "log" | "notifications" | "status" | "tasks" | "time"]
            | ["system", "services" | "network" | "s3-endpoint", ..]
    )
}

fn grant(state: &mut State, call: &Call) -> ApiResult {
    demand!(
        state.pbs.allows(&call.who, "/access/acl", "Permissions.Modify"),
        "Unprivileged API tokens can't set ACL items."
    );
    call.check_digest(&state.pbs.acl)?;
    demand!(!call.contains_key("group"), "parameter 'group' - groups are currently not supported.");
    let who = call.text("auth-id").ok_or_else(|| refusal("missing 'userid' or 'group' parameter."))?;
    let (path, role, is_removal) = (call.given("path"), call.given("role"), call.flag("delete"));
    if !is_removal {
        demand!(
            state.pbs.account(who).is_some(),
            "no such {}.",
            if who.contains('!') { "API token" } else { "user" }
        );
        demand!(is_acl_path(path), "invalid acl path '{path}'.");
    }
    let roles = state.pbs.acl.entry(path.to_owned()).or_default().entry(who.to_owned()).or_default();
    if is_removal {
        roles.remove(role);
    } else {
        // `NoAccess` and any other role replace each other.
        roles.retain(|other, _| role != "NoAccess" && other != "NoAccess");
        roles.insert(role.to_owned(), call.flag_or("propagate", true));
    }
    state.pbs.acl.retain(|_, entries| {
        entries.retain(|_, roles| !roles.is_empty());
        !entries.is_empty()
    });
    Ok(Value::Null)
}
