//! Giving the settings that an edit named their old values.

use std::collections::BTreeSet;

use futures::FutureExt;

use super::{row_for, settings_in};
use crate::{
    engine::{Endpoint, Progress, ToolCall, UndoCalls, Watched, canonical},
    pve::{
        is_on,
        methods::{self, Class, Method, Request, Unsetting},
        operations::{Thing, Write},
        secrets::is_url,
    },
    tools::{
        backups::pruning::check_job_edit,
        common::prelude::*,
        firewall::SetFirewallEnabled,
        undo::{
            Reversal, Undoable,
            calls::{api_write, call, list_of, path_of},
            firewall::scope_of,
            no_inverse, state_at, state_before,
            values::{changed_by_another, check_no_mask, contradicts, differs, keys, needs_secret, rows},
        },
    },
};

/// Parameters that Proxmox stores under another name.
const STORED_AS: [(&str, &str); 8] = [
    ("starttime", "schedule"),
    ("dow", "schedule"),
    ("maxfiles", "prune-backups"),
    ("address", "cidr"),
    ("netmask", "cidr"),
    ("address6", "cidr6"),
    ("netmask6", "cidr6"),
    ("rename", "name"),
];

struct Edit {
    method: &'static Method,
    thing: Thing,
    /// Where the thing is once it is edited.
    path: Endpoint,
    old_name: Option<String>,
    sent: Vec<(String, String)>,
    /// The settings that the request sets, unsets or drops.
    named: BTreeSet<String>,
    before: Value,
    /// Only for the options of a firewall that the firewall tools serve.
    firewall: Option<Value>,
}

pub(super) async fn edit_back(pve: &Reader, write: &Write, thing: Thing) -> Undoable<Reversal> {
    let (request, method) = (&write.request, write.request.method);
    let reply = match row_for(request, "GET", method.path).filter(|read| read.class == Class::Read) {
        Some(_) => state_before(pve, path_of(request)).await?,
        None => Value::Null,
    };
    if reply.is_null() || reply.is_array() {
        return Err(no_inverse(write));
    }
    if thing == Thing::Token && request.is_on("regenerate") {
        return Err(needs_secret("secret of the token"));
    }
    let stored_as =
        |name| STORED_AS.iter().find(|(sent, _)| *sent == name).map_or(name, |(_, stored)| *stored);
    let set = request.endpoint.params().iter().map(|(name, _)| stored_as(name.as_str()));
    let mut named: BTreeSet<_> = set.chain(request.items("delete")).map(str::to_owned).collect();
    named.extend(request.drops().map(str::to_owned));
    let before = settings_in(&reply, thing, method);
    for key in &named {
        if method.is_secret_param(key) && !is_url(key) {
            return Err(needs_secret(key));
        }
        check_no_mask(key, &before[key])?;
    }
    let new_name = request.param("rename");
    let edit = Edit {
        method,
        thing,
        path: new_name.map_or_else(|| path_of(request), |name| list_of(request).join(name)),
        old_name: new_name.and(request.param("name")).map(str::to_owned),
        sent: request.endpoint.params().to_vec(),
        named,
        before,
        firewall: scope_of(request).filter(|_| thing == Thing::FirewallOptions),
    };
    // HA keeps a resource's new state even if its guest never reaches it.
    Ok(Reversal::new(move |pve, _| edit.undo(pve).boxed()).also_after(Progress::TaskFailed))
}

impl Edit {
    async fn undo(self, pve: &Reader) -> Undoable<UndoCalls> {
        let reply = &state_at(pve, self.path.clone()).await?;
        if reply.is_null() {
            return Err(format!("{} cannot be read back.", self.path));
        }
        let (before, after) = (&self.before, settings_in(reply, self.thing, self.method));
        // Proxmox removes a setting that has to be repeated, if the request left it out.
        let lost = self.method.repeats.iter().copied().filter(|key| after.get(key).is_none());
        let candidates: BTreeSet<_> = self.named.iter().map(String::as_str).chain(lost).collect();
        let is_overwritten = |key: &&str| {
            self.sent.iter().any(|(name, value)| name == key && contradicts(value, &after[name]))
        };
        let (overwritten, changed): (Vec<_>, Vec<_>) =
            candidates.into_iter().filter(|key| differs(key, before, &after)).partition(is_overwritten);
        let omits = overwritten.into_iter().map(changed_by_another).collect();
        if changed.is_empty() {
            return Ok(UndoCalls { calls: Vec::new(), omits });
        }
        // What the request had to repeat, such as a type, its inverse has to repeat too.
        let is_repeated = |key: &&str| {
            self.method.unsetting == Unsetting::Omit
                || self.named.contains(*key)
                || self.method.repeats.contains(key)
        };
        let repeated: Vec<_> =
            keys(&after).filter(|key| !changed.contains(key)).filter(is_repeated).collect();
        let mut params: Value = repeated.iter().map(|key| (*key, after[*key].clone())).collect();
        let mut unset = Vec::new();
        for key in changed.iter().copied() {
            match (before.get(key), self.method.unsetting) {
                (Some(old), _) => params[key] = old.clone(),
                (None, Unsetting::Delete) => unset.push(key),
                (None, Unsetting::Empty) => {
                    params[key] = if after[key].is_string() { json!("") } else { json!(0) }
                }
                (None, Unsetting::Omit) => {}
            }
        }
        if self.thing == Thing::BackupJob && self.would_prune_more(pve, &params, &unset, reply).await {
            // Saying again what the job had makes the call the destructive one that such an edit has to be.
            match after.get("remove") {
                Some(remove) => params["remove"] = remove.clone(),
                None => unset.push("remove"),
            }
        }
        if !unset.is_empty() {
            params["delete"] = unset.join(",").into();
        }
        // A role and a Ceph flag are read in another shape than they are set.
        let mut watched = Watched::at(self.path.clone());
        if self.thing != Thing::Role && reply.is_object() {
            watched = watched.keys(changed.iter().chain(&repeated));
        }
        Ok(UndoCalls { calls: vec![self.call(params, watched, reply)], omits })
    }

    /// Whether the edit back would be refused as it is, since it has a job prune what it now leaves alone.
    async fn would_prune_more(&self, pve: &Reader, params: &Value, unset: &[&str], job: &Value) -> bool {
        let back = keys(params).fold(self.path.clone(), |back, key| back.with(key, canonical(&params[key])));
        match methods::find("PUT", &back.with("delete", unset.join(","))) {
            Some(back) if back.class() != Class::Destructive => {
                check_job_edit(pve, &back, job).await.is_err()
            }
            _ => false,
        }
    }

    fn call(&self, mut params: Value, watched: Watched, reply: &Value) -> ToolCall {
        let guard = watched.expecting(reply);
        // The name is in the path.
        if let Some(params) = params.as_object_mut().filter(|_| self.method.path.contains("{name}")) {
            params.shift_remove("name");
            params.extend(self.old_name.iter().map(|name| ("rename".to_owned(), json!(name))));
        }
        // A firewall's switch has a tool, and is changed through nothing else. Only a node's is on when it is unset.
        if let Some(scope) = self.firewall.clone().filter(|_| self.named.contains("enable")) {
            let enable =
                self.before.get("enable").map_or(scope["scope"] == "node", |old| is_on(&canonical(old)));
            return call::<SetFirewallEnabled>(merged(scope, json!({ "enable": enable })), guard);
        }
        api_write("PUT", &self.path, params, guard)
    }
}

/// For an IP set or a security group, which is edited by a request to make it again under the name in `rename`.
pub(super) async fn rename_list_back(pve: &Reader, request: &Request) -> Undoable<Reversal> {
    let id = if request.param("group").is_some() { "group" } else { "name" };
    let [old, new] = ["rename", id].map(|name| request.text(name).to_owned());
    let list = path_of(request);
    let before = state_before(pve, list.clone()).await?;
    let comment = json!(rows(&before).find(|row| row[id] == old).map(|row| row.text("comment")));
    check_no_mask("comment", &comment)?;
    Ok(Reversal::reading(list.clone(), move |after| {
        let guard = Watched::at(list.clone()).rows(id, [&new]).expecting(&after);
        Ok(vec![api_write("POST", &list, json!({ id: old, "rename": new, "comment": comment }), guard)])
    }))
}
