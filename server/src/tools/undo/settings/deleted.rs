//! Making again a thing that a call has deleted, with what Proxmox deleted along with it.

use super::{id_name, row_for, settings_in};
use crate::{
    engine::{Endpoint, ToolCall, canonical},
    pve::operations::{Thing, Write},
    tools::{
        backups::CreateBackupJob,
        common::prelude::*,
        ha::AddHaResource,
        pools::UpdatePool,
        storage::CreateStorage,
        undo::{
            Reversal, Undoable,
            access::Grants,
            calls::{api_write, call, list_of, path_of, take},
            ha, no_inverse, outages, state_at, state_before,
            values::{keys, needs_secret, rows},
        },
    },
};

pub(super) async fn make_again(pve: &Reader, write: &Write, thing: Thing) -> Undoable<Reversal> {
    let (request, method) = (&write.request, write.request.method);
    let (name, (list_path, _)) =
        id_name(method).zip(method.path.rsplit_once('/')).ok_or_else(|| no_inverse(write))?;
    let (id, item, list) = (request.text(name), path_of(request), list_of(request));
    let (create, at) = match row_for(request, "POST", list_path) {
        Some(create) => (create, &list),
        None => (row_for(request, "POST", method.path).ok_or_else(|| no_inverse(write))?, &item),
    };
    if thing == Thing::Token {
        return Err(needs_secret("secret of the token"));
    }
    let reply = state_before(pve, item.clone()).await?;
    let mut params = settings_in(&reply, thing, method);
    let mut more = Vec::new();
    match thing {
        Thing::FirewallList => {
            let listed = state_at(pve, list.clone()).await?;
            let own = rows(&listed).find(|row| row.text(name).eq_ignore_ascii_case(id));
            params = settings_in(own.unwrap_or(&params), thing, method);
            // The exceptions come first, so that the set never matches more than it did.
            let mut entries: Vec<_> = rows(&reply).collect();
            entries.sort_by_key(|entry| !entry.flag("nomatch"));
            more.extend(
                entries
                    .into_iter()
                    .map(|entry| api_write("POST", &item, settings_in(entry, thing, method), None)),
            );
        }
        Thing::User if id.ends_with("@pve") => return Err(needs_secret("password")),
        Thing::User if keys(&reply["tokens"]).next().is_some() => {
            return Err(needs_secret("secret of each token"));
        }
        Thing::User | Thing::Role => {}
        Thing::Group => {
            let rejoin = |user: &Value| {
                api_write(
                    "PUT",
                    &api!["access", "users", canonical(user)],
                    json!({ "groups": id, "append": 1 }),
                    None,
                )
            };
            more.extend(rows(&reply["members"]).map(rejoin));
        }
        Thing::Storage => {
            outages::check_storage(pve, id, None, "Proxmox may refuse to define it again").await?;
            more.extend(rejoin_pools(pve, id).await?);
        }
        Thing::HaResource => ha::check_return(pve, id).await?,
        // A subnet is read under other names than it is made with.
        Thing::Subnet => {
            params["subnet"] = take(&mut params, &["cidr", "id", "network", "vnet", "zone"])["cidr"].take()
        }
        // Proxmox gives none of these back, so it cannot be known that there was none.
        _ => {
            if let Some(secret) = create.secret_params().first().filter(|_| params["type"] != "graphite") {
                return Err(needs_secret(secret));
            }
        }
    }
    if let Some(secret) = keys(&params).find(|key| create.is_secret_param(key)) {
        return Err(needs_secret(secret));
    }
    if *at == list && params.get(name).is_none() {
        params[name] = id.into();
    }
    // Proxmox refuses to make a thing whose id someone has taken since, so these calls need no guard.
    Reversal::known([making(thing, at, params)?, more, Grants::read(pve, write).await?.calls].concat())
}

async fn rejoin_pools(pve: &Reader, storage: &str) -> Undoable<Vec<ToolCall>> {
    let (pools, mut calls) = (state_at(pve, api!["pools"]).await?, Vec::new());
    for pool in rows(&pools) {
        let members = state_at(pve, api!["pools"].with("poolid", pool.text("poolid"))).await?;
        if rows(&members[0]["members"]).any(|member| member["storage"] == storage) {
            calls.push(call::<UpdatePool>(json!({ "poolid": pool["poolid"], "storage": storage }), None));
        }
    }
    Ok(calls)
}

/// The calls that make the thing at `path`. What its tool has no argument for follows in an edit.
fn making(thing: Thing, path: &Endpoint, mut params: Value) -> Undoable<Vec<ToolCall>> {
    let (first, id) = match thing {
        Thing::Storage => {
            let own = take(&mut params, &["storage", "type", "content", "nodes", "disable"]);
            return Ok(vec![call::<CreateStorage>(merged(own, json!({ "options": params })), None)]);
        }
        Thing::HaResource => {
            let own = take(&mut params, &["sid", "state", "comment", "max_restart", "max_relocate"]);
            (call::<AddHaResource>(own.clone(), None), own["sid"].clone())
        }
        Thing::BackupJob => {
            let own = backup_job_arguments(&mut params)?;
            (call::<CreateBackupJob>(own.clone(), None), own["id"].clone())
        }
        _ => return Ok(vec![api_write("POST", path, params, None)]),
    };
    take(&mut params, &["type"]);
    let rest =
        (params != json!({})).then(|| api_write("PUT", &path.clone().join(canonical(&id)), params, None));
    Ok([first].into_iter().chain(rest).collect())
}

/// Takes the arguments of proxmox_create_backup_job out of a job's settings, and leaves the edit that follows it.
fn backup_job_arguments(job: &mut Value) -> Undoable<Value> {
    let names = [
        "id", "schedule", "storage", "all", "exclude", "vmid", "pool", "mode", "compress", "enabled",
        "mailto", "comment",
    ];
    let mut own = take(job, &names);
    if own.get("storage").is_none() || own.get("schedule").is_none() {
        return Err("proxmox_create_backup_job cannot make a job without a storage or a schedule.".to_owned());
    }
    // Proxmox invents ids that it would not take from a caller: a UUID, or a digest and a line number.
    let id = own.text("id").to_owned();
    if !id.starts_with(char::is_alphabetic) || id.contains(':') {
        own["id"] = format!("backup-{}", id.replace(':', "-")).chars().take(50).collect::<String>().into();
    }
    // The first call makes a job that keeps every backup. With `prune` it would use the storage's retention, which may
    // keep fewer than the job's own, and the edit that sets the job's own may never be made.
    own["prune"] = false.into();
    // The tool fills in what the job left to Proxmox's defaults, so the edit takes that away again.
    // `enabled` stays, since Proxmox refuses to delete it.
    let filled_in = ["mode", "compress", "remove", "prune-backups"].into_iter();
    let unset: Vec<_> = filled_in.filter(|key| own.get(key).or(job.get(key)).is_none()).collect();
    if !unset.is_empty() {
        job["delete"] = unset.join(",").into();
    }
    // Proxmox takes `notes-template` and `protected` only beside a storage.
    job["storage"] = own["storage"].clone();
    Ok(own)
}
