//! Undoing the creation, edit or deletion of anything that Proxmox keeps as a set of settings under one path: a job,
//! a storage, a user, an alias, a VNet and so on.

use super::{
    Subject, Undoable, Write, access, changed_keys, dedicated, keys, needs_secret, rows, state_at,
    state_before,
};
use crate::{
    engine::{Endpoint, Watched, canonical},
    pve::{
        methods::{self, Class, Method},
        secrets,
    },
    tools::common::{joined, prelude::*},
};

/// Proxmox works these out, and takes none of them back.
const DERIVED: [&str; 23] = [
    "active",
    "address6",
    "allowed-tags",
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

pub(super) async fn changed(pve: &Reader, write: &Write) -> Undoable<Subject> {
    let path = write.endpoint.segments();
    match (write.verb(), path.as_slice()) {
        (_, [.., "resize"]) => Err("A disk cannot shrink.".to_owned()),
        (_, [.., "template"]) => Err("Proxmox cannot turn a template back into a guest.".to_owned()),
        (_, [.., "move_disk" | "move_volume"]) => {
            Err("The guest writes to the new copy from now on. proxmox_move_disk moves it again.".to_owned())
        }
        (_, [.., "vzdump"]) => {
            Err("A backup changes nothing else. proxmox_delete_volume erases it.".to_owned())
        }
        ("POST", [.., "download-url" | "aplinfo" | "content"]) => {
            Err("It only adds a file. proxmox_delete_volume erases it.".to_owned())
        }
        ("DELETE", [.., "token", _]) => Err(needs_secret("secret of the token")),
        ("DELETE", ["cluster", "replication", _]) => {
            Err("A new job would share no snapshot with the replicas, so its runs would fail.".to_owned())
        }
        ("DELETE", ["storage", _]) => deleted(pve, write).await,
        _ if write.request.method.class != Class::Write => {
            Err("This server knows no request that takes it back.".to_owned())
        }
        // These lists take their edits at the path that also makes an entry.
        ("POST", [.., "firewall", "groups" | "ipset"]) if write.param("rename").is_some() => {
            renamed_list(pve, write).await
        }
        (_, ["access", "domains"] | ["access", "domains", _])
            if write.param("default").is_some_and(crate::pve::is_on) =>
        {
            made_default(pve, write).await
        }
        // These apply what was staged.
        ("PUT", ["cluster", "sdn"] | ["nodes", _, "network"]) => Err(no_inverse(write)),
        ("POST", _) => created(write),
        ("PUT", _) => edited(pve, write).await,
        ("DELETE", _) => deleted(pve, write).await,
        _ => Err(no_inverse(write)),
    }
}

fn no_inverse(write: &Write) -> String {
    format!("{} {} is an action, and no request takes it back.", write.verb(), write.request.method.path)
}

fn row_for(verb: &str, path: &str) -> Option<&'static Method> {
    methods::all()
        .iter()
        .find(|method| method.verb == verb && method.path == path && method.class != Class::Never)
}

/// The name of a path's last placeholder.
fn id_name(method: &Method) -> Option<&'static str> {
    method.path.rsplit('/').next()?.strip_prefix('{')?.strip_suffix('}')
}

/// The settings in a reply, as parameters that would set them.
fn settings_in(path: &Endpoint, reply: &Value) -> Value {
    match (path.segments().as_slice(), reply) {
        (["access", "roles", _], _) => {
            return json!({ "privs": joined(keys(reply).collect::<std::collections::BTreeSet<_>>(), ",") });
        }
        (_, Value::Object(_)) => {}
        (_, Value::Null | Value::Array(_)) => return json!({}),
        // A Ceph flag is read as its bare value.
        _ => return json!({ "value": canonical(reply) }),
    }
    let as_param = |key: &str, value: &Value| match value {
        Value::Object(_) => as_text(value).into(),
        Value::Array(_) if key == "registered-tags" => as_text(value).into(),
        Value::Array(items) if items.iter().any(Value::is_object) => items.iter().map(as_text).collect(),
        Value::Array(items) if key == "groups" => joined(items.iter().map(canonical), ",").into(),
        // Proxmox lists a set in an order of chance.
        Value::String(set) if ["content", "nodes", "resources"].contains(&key) => {
            joined(set.split(',').collect::<std::collections::BTreeSet<_>>(), ",").into()
        }
        _ => value.clone(),
    };
    let is_derived = |key: &str| match key {
        "address" | "mask" | "method" => {
            path.segments().iter().any(|part| ["network", "subnets"].contains(part))
        }
        "bridge_fd" | "bridge_stp" => true,
        "type" => matches!(path.segments()[..], ["cluster", "mapping", ..] | ["cluster", "sdn", "vnets", _]),
        // Other kinds of storage are shared, or not, by their nature.
        "shared" => !["dir", "lvm", "btrfs"].contains(&reply.text("type")),
        _ => DERIVED.contains(&key),
    };
    keys(reply).filter(|key| !is_derived(key)).map(|key| (key, as_param(key, &reply[key]))).collect()
}

/// The property string or the list that Proxmox has parsed into `value`.
fn as_text(value: &Value) -> String {
    match value {
        Value::Object(members) => {
            joined(members.iter().map(|(name, value)| format!("{name}={}", as_text(value))), ",")
        }
        Value::Array(items) => joined(items.iter().map(as_text), ";"),
        _ => canonical(value),
    }
}

/// An undo is shown to the model and kept in the log, so it holds no secret.
fn check_no_secret(method: &Method, params: &Value) -> Undoable<()> {
    let is_secret = |key: &&str| match secrets::is_url(key) {
        true => secrets::shown(key, params.text(key)) != params.text(key),
        false => method.is_secret_param(key) || secrets::shown(key, params.text(key)) != params.text(key),
    };
    keys(params).find(is_secret).map_or(Ok(()), |key| Err(needs_secret(key)))
}

fn created(write: &Write) -> Undoable<Subject> {
    let method = write.request.method;
    let is_item = |row: &&Method| {
        row.path.rsplit_once('/').is_some_and(|(list, _)| list == method.path) && id_name(row).is_some()
    };
    let of_list = methods::all().iter().filter(|row| row.verb == "DELETE").find(is_item).and_then(|row| {
        let id = write.param(id_name(row)?)?;
        Some(id.split('/').fold(write.path(), Endpoint::join))
    });
    // A subnet's id is made of its zone and its address, so it is taken from the list.
    if method.path.ends_with("/subnets") {
        let (list, cidr) = (write.path(), write.param("subnet").unwrap_or_default().to_owned());
        return Ok(Subject::reading(list.clone(), move |after, _| {
            let subnet =
                rows(&after).find(|row| row["cidr"] == cidr).ok_or("The new subnet is not listed.")?;
            let guard = Watched::at(list.clone()).rows("subnet", [subnet.text("subnet")]).expecting(&after);
            Ok(vec![dedicated::delete(&list.join(subnet.text("subnet")), guard)])
        }));
    }
    let item = of_list.or_else(|| id_name(method).and(row_for("DELETE", method.path)).map(|_| write.path()));
    let item = item.ok_or_else(|| no_inverse(write))?;
    Ok(Subject::reading(item.clone(), move |after, _| {
        if after.is_null() {
            return Err(format!("{item} cannot be read back."));
        }
        // A job's next run moves on by itself.
        let settings = keys(&after).filter(|key| !["digest", "next-run"].contains(key));
        let watched = Watched::at(item.clone());
        let watched = if after.get("next-run").is_some() { watched.keys(settings) } else { watched };
        Ok(vec![dedicated::delete(&item, watched.expecting(&after))])
    }))
}

/// Only one realm is the default, so the one that was loses that too.
async fn made_default(pve: &Reader, write: &Write) -> Undoable<Subject> {
    let realms = state_before(pve, api!["access", "domains"]).await?;
    let defaults = rows(&realms).filter(|row| row.flag("default")).map(|row| row.text("realm"));
    let back: Vec<_> = defaults
        .filter(|realm| write.param("realm") != Some(*realm))
        .map(|realm| dedicated::raw("PUT", &api!["access", "domains", realm], json!({ "default": 1 }), None))
        .collect();
    let Subject { after, calls } =
        if write.verb() == "POST" { created(write)? } else { edited(pve, write).await? };
    Ok(Subject {
        after,
        calls: Box::new(move |state, progress| Ok([calls(state, progress)?, back].concat())),
    })
}

async fn renamed_list(pve: &Reader, write: &Write) -> Undoable<Subject> {
    let id = if write.param("group").is_some() { "group" } else { "name" };
    let [old, new] = ["rename", id].map(|name| write.param(name).unwrap_or_default().to_owned());
    let (list, before) = (write.path(), state_before(pve, write.path()).await?);
    let comment = rows(&before).find(|row| row[id] == old).map(|row| row.text("comment").to_owned());
    Ok(Subject::reading(list.clone(), move |after, _| {
        let guard = Watched::at(list.clone()).rows(id, [&new]).expecting(&after);
        Ok(vec![dedicated::raw("POST", &list, json!({ id: old, "rename": new, "comment": comment }), guard)])
    }))
}

/// How an edit takes a setting away.
#[derive(PartialEq)]
enum Unsetting {
    DeleteParameter,
    EmptyValue,
    /// The request replaces all settings.
    LeavingOut,
}

fn unsetting(path: &[&str]) -> Unsetting {
    match path {
        ["nodes", _, "dns" | "time"] | [.., "aliases", _] | [.., "ipset", _, _] | [.., "ipset", _, _, _] => {
            Unsetting::LeavingOut
        }
        ["access", "users" | "groups" | "roles", ..]
        | [.., "snapshot", _, "config"]
        | ["nodes", _, "storage", ..] => Unsetting::EmptyValue,
        _ => Unsetting::DeleteParameter,
    }
}

async fn edited(pve: &Reader, write: &Write) -> Undoable<Subject> {
    let (method, old_path) = (write.request.method, write.path());
    let reply = match row_for("GET", method.path).filter(|read| read.class == Class::Read) {
        Some(_) => state_before(pve, old_path.clone()).await?,
        None => Value::Null,
    };
    if reply.is_null() || reply.is_array() {
        return Err(no_inverse(write));
    }
    if let Some(secret) = write.sent_secret() {
        return Err(needs_secret(secret));
    }
    let before = settings_in(&old_path, &reply);
    let segments = old_path.segments();
    let (how, old_name) = (unsetting(&segments), segments.last().map(ToString::to_string));
    let renamed = write.param("rename").map(|name| write.path_up_to(segments.len() - 1).join(name));
    let (is_renamed, path) = (renamed.is_some(), renamed.unwrap_or(old_path.clone()));
    // What the request had to repeat, such as a type, its inverse has to repeat too.
    let sent: Vec<_> = write.endpoint.params().iter().map(|(name, _)| name.clone()).collect();
    let always: &'static [&'static str] = match method.path {
        "/nodes/{node}/network/{iface}" => &["cidr", "cidr6"],
        "/cluster/backup/{id}" => &["storage"],
        _ => &[],
    };
    Ok(Subject::reading(path.clone(), move |reply, _| {
        let after = settings_in(&path, &reply);
        let changed = changed_keys(&before, &after);
        if changed.is_empty() {
            return Ok(Vec::new());
        }
        let is_needed = |key: &&str| {
            let is_repeated = sent.iter().any(|name| name == key) || always.iter().any(|name| name == key);
            (how == Unsetting::LeavingOut && *key != "name")
                || is_repeated
                || (changed.contains(key) && *key != "name")
        };
        let mut params: Value =
            keys(&before).filter(is_needed).map(|key| (key, before[key].clone())).collect();
        let added: Vec<_> = changed.iter().copied().filter(|key| before.get(key).is_none()).collect();
        match how {
            Unsetting::DeleteParameter if !added.is_empty() => params["delete"] = added.join(",").into(),
            Unsetting::EmptyValue => added
                .iter()
                .for_each(|key| params[*key] = if after[*key].is_string() { json!("") } else { json!(0) }),
            _ => {}
        }
        if is_renamed {
            params["rename"] = json!(old_name);
        }
        check_no_secret(method, &params)?;
        let watched = Watched::at(path.clone());
        let is_whole = how == Unsetting::LeavingOut && !method.path.ends_with("/time")
            || changed.iter().any(|key| ["privs", "value"].contains(key));
        let guard = if is_whole { watched } else { watched.keys(&changed) }.expecting(&reply);
        Ok(dedicated::edit(&path, params, guard))
    }))
}

async fn deleted(pve: &Reader, write: &Write) -> Undoable<Subject> {
    let (method, item, segments) = (write.request.method, write.path(), write.endpoint.segments());
    let (name, list_path) = id_name(method)
        .zip(method.path.rsplit_once('/'))
        .map(|(name, (list, _))| (name, list))
        .ok_or_else(|| no_inverse(write))?;
    let (id, list) =
        (write.param(name).unwrap_or_default(), write.path_up_to(list_path.matches('/').count()));
    let (create, at) = match row_for("POST", list_path) {
        Some(create) => (create, list.clone()),
        None => (row_for("POST", method.path).ok_or_else(|| no_inverse(write))?, item.clone()),
    };
    let reply = state_before(pve, item.clone()).await?;
    let mut params = settings_in(&item, &reply);
    let mut more = Vec::new();
    match segments.as_slice() {
        // Here the item's own path lists what it holds, and the list has its settings.
        [.., "firewall", "ipset" | "groups", _] => {
            let listed = state_at(pve, list.clone()).await?;
            params = settings_in(
                &item,
                rows(&listed).find(|row| row.text(name).eq_ignore_ascii_case(id)).unwrap_or(&params),
            );
            more.extend(
                rows(&reply).map(|entry| dedicated::raw("POST", &item, settings_in(&item, entry), None)),
            );
        }
        ["access", "users", _] if id.ends_with("@pve") => return Err(needs_secret("password")),
        ["access", "users", _] if keys(&reply["tokens"]).next().is_some() => {
            return Err(needs_secret("secret of each token"));
        }
        ["access", kind @ ("users" | "groups" | "roles"), _] => {
            let key = if *kind == "roles" { "roleid" } else { "ugid" };
            let membership = json!({ "groups": id, "append": 1 });
            let rejoin = |user: &Value| {
                dedicated::raw("PUT", &api!["access", "users", canonical(user)], membership.clone(), None)
            };
            more.extend(rows(&reply["members"]).map(rejoin));
            more.extend(access::grants(&state_before(pve, access::acl_list()).await?, |entry| {
                entry[key] == id
            }));
        }
        ["storage", _] => {
            let pools = state_at(pve, api!["pools"]).await?;
            for pool in rows(&pools) {
                let members = state_at(pve, api!["pools"].with("poolid", pool.text("poolid"))).await?;
                if rows(&members[0]["members"]).any(|member| member["storage"] == id) {
                    more.push(super::call::<crate::tools::pools::UpdatePool>(
                        json!({ "poolid": pool["poolid"], "storage": id }),
                        None,
                    ));
                }
            }
            more.extend(access::grants(&state_before(pve, access::acl_list()).await?, |entry| {
                entry["path"] == format!("/storage/{id}")
            }));
        }
        ["cluster", "ha", "resources", _] => {
            super::guests::check_return_to_ha(pve, id).await?;
        }
        [.., "subnets", _] => params = dedicated::subnet(params),
        // Proxmox gives none of these back, so it cannot be known that there was none.
        _ => {
            if let Some(secret) = create.secret_params().first().filter(|_| params["type"] != "graphite") {
                return Err(needs_secret(secret));
            }
        }
    }
    if at == list && params.get(name).is_none() {
        params[name] = id.into();
    }
    check_no_secret(create, &params)?;
    // Proxmox refuses to make a thing whose id someone has taken since, so these calls need no guard.
    Ok(Subject::known([dedicated::create(&at, params)?, more].concat()))
}
