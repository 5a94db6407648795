//! Undoing the creation, edit or deletion of anything that Proxmox keeps as a set of settings under one path: a job,
//! a storage, a user, an alias, a VNet and so on.

mod created;
mod deleted;
mod edited;
mod marks;

use std::collections::BTreeSet;

use super::{
    Reversal, Undoable,
    access::Grants,
    calls::api_write,
    state_before,
    values::{as_text, keys, rows},
};
use crate::{
    engine::canonical,
    pve::{
        methods::{Class, Method, Request},
        operations::{self, Thing, Write},
    },
    tools::common::{joined, prelude::*},
};
pub(super) use created::delete;

/// Proxmox works these out for any thing that has them, and takes none of them back.
const DERIVED: [&str; 25] = [
    "active",
    "address6",
    "allowed-tags",
    "bridge_fd",
    "bridge_stp",
    "digest",
    "errors",
    "exists",
    "families",
    "guest",
    "ipversion",
    "jobnum",
    "localtime",
    "members",
    "method6",
    "netmask",
    "netmask6",
    "next-run",
    "order",
    "origin",
    "priority",
    "size",
    "time",
    "tokens",
    "used",
];

pub(super) async fn restore(
    pve: &Reader,
    write: &Write,
    thing: Thing,
    change: operations::Change,
) -> Undoable<Reversal> {
    let request = &write.request;
    let reversal = match change {
        // These lists take their edits at the path that also makes an entry.
        operations::Change::Create if thing == Thing::FirewallList && request.param("rename").is_some() => {
            edited::rename_list_back(pve, request).await?
        }
        operations::Change::Create => {
            let Grants { guard, calls } = Grants::read(pve, write).await?;
            delete(write, thing, guard)?.then(calls)
        }
        operations::Change::Edit if thing == Thing::Mark => marks::restore(pve, request).await?,
        operations::Change::Edit => edited::edit_back(pve, write, thing).await?,
        operations::Change::Delete => deleted::make_again(pve, write, thing).await?,
    };
    if thing != Thing::Realm || !request.is_on("default") {
        return Ok(reversal);
    }
    // Only one realm is the default, so the one that was loses that.
    let realms = state_before(pve, api!["access", "domains"]).await?;
    let defaults = rows(&realms).filter(|row| row.flag("default") && row["realm"] != request.text("realm"));
    let path = |row: &Value| api!["access", "domains", row.text("realm")];
    Ok(reversal
        .then(defaults.map(|row| api_write("PUT", &path(row), json!({ "default": 1 }), None)).collect()))
}

/// From the table of the product that `request` goes to.
fn row_for(request: &Request, verb: &str, path: &str) -> Option<&'static Method> {
    request
        .endpoint
        .product()
        .methods()
        .iter()
        .find(|method| method.verb == verb && method.path == path && method.class != Class::Never)
}

/// The name of a path's last placeholder.
fn id_name(method: &Method) -> Option<&'static str> {
    method.path.rsplit('/').next()?.strip_prefix('{')?.strip_suffix('}')
}

/// The settings in a reply about the thing that `method` changes, as parameters that would set them.
fn settings_in(reply: &Value, thing: Thing, method: &Method) -> Value {
    match reply {
        _ if thing == Thing::Role => {
            return json!({ "privs": joined(keys(reply).collect::<BTreeSet<_>>(), ",") });
        }
        Value::Object(_) => {}
        Value::Null | Value::Array(_) => return json!({}),
        // A Ceph flag is read as its bare value.
        _ => return json!({ "value": canonical(reply) }),
    }
    let as_param = |key: &str, value: &Value| match value {
        Value::Object(_) => as_text(value).into(),
        Value::Array(_) if key == "registered-tags" => as_text(value).into(),
        Value::Array(items) if items.iter().any(Value::is_object) => items.iter().map(as_text).collect(),
        Value::Array(items) if key == "groups" => joined(items.iter().map(canonical), ",").into(),
        _ => value.clone(),
    };
    let is_derived = |key: &&str| match *key {
        // Other kinds of storage are shared, or not, by their nature.
        "shared" => !["dir", "lvm", "btrfs"].contains(&reply.text("type")),
        _ => DERIVED.contains(key) || method.derived.contains(key),
    };
    keys(reply).filter(|key| !is_derived(key)).map(|key| (key, as_param(key, &reply[key]))).collect()
}
