//! Property 12: making a reply's `undo` calls restores the emulator's state, history aside.

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::{
    Outcome, Rig,
    advice::{Follower, Kept, has_failed, members},
    no_undo,
};

/// Makes the calls with both flags, through a server that allows everything. Stops at the first error, and gives it.
pub async fn make_calls(rig: &Rig, reply: &Value) -> Result<Option<Value>> {
    let follower = Follower::of(rig)?;
    for call in reply["undo"].as_array().with_context(|| format!("there is no undo: {reply}"))? {
        let outcome = follower.make(rig, call).await?;
        if has_failed(&outcome) {
            return Ok(Some(outcome.body));
        }
    }
    Ok(None)
}

/// Whether the reply had an undo, which has then been made and held to properties 12 and 14. `before` is the state
/// that the call met.
pub async fn undo_restores(rig: &Rig, before: &Value, outcome: &Outcome) -> Result<bool> {
    if outcome.body.get("undo") == Some(&Value::Null) {
        no_undo::check(before, outcome)?;
        return Ok(false);
    }
    restores(&Follower::of(rig)?, rig, before, outcome).await?;
    Ok(true)
}

/// Properties 12 and 14, for a reply that has an undo.
pub async fn restores(follower: &Follower, rig: &Rig, before: &Value, outcome: &Outcome) -> Result<()> {
    let done = rig.pve.state();
    // A task that was only submitted may have failed since. Then there is nothing to undo, and the calls may say so.
    let has_task_failed =
        outcome.body["upid"].as_str().is_some_and(|upid| done["tasks"][upid]["exitstatus"] != "OK");
    let error = follower.undo(rig, &outcome.body["undo"], &Kept::across(before, &done), None).await?;
    if let Some(error) = error.filter(|_| !has_task_failed) {
        bail!("property 12: an undo call fails: {error}");
    }
    // A part of the call may be of a kind that has no undo, such as one guest's part in a bulk action.
    if outcome.body["undo_omits"].is_array() && no_undo::lists_a_write_of(before, outcome) {
        return Ok(());
    }
    let mut found = Vec::new();
    let writes = outcome.writes();
    let storage = writes
        .iter()
        .find_map(|write| write.path.strip_prefix("/storage/").filter(|_| write.method == "DELETE"));
    let [before, mut after] = [before.clone(), rig.pve.state()].map(|state| without_history(state, storage));
    overlook_adopted_disks(&before, &mut after);
    compare(&before, &after, "", &mut found);
    ensure!(found.is_empty(), "property 12: after the undo, {}", found.join("; "));
    Ok(())
}

/// A volume that no config named stays listed as unused once it has been attached, since Proxmox would erase it
/// along with that entry.
fn overlook_adopted_disks(before: &Value, after: &mut Value) {
    let volumes = members(&before["volumes"]).flat_map(|(_, volumes)| members(volumes));
    let entries: Vec<_> =
        volumes.map(|(volid, _)| format!("unused {}", Value::from(volid.as_str()))).collect();
    for kind in ["qemu", "lxc"] {
        for (vmid, guest) in after[kind].as_object_mut().into_iter().flatten() {
            let old = &before[kind][vmid.as_str()]["config"];
            if let Some(config) = guest["config"].as_object_mut() {
                config.retain(|key, _| old.get(key).is_some() || !entries.contains(key));
            }
        }
    }
}

/// Leaves out what only tells that something happened, and spells each default one way.
fn without_history(mut state: Value, deleted_storage: Option<&str>) -> Value {
    let remove = |object: &mut Value, keys: &[&str]| {
        object
            .as_object_mut()
            .into_iter()
            .for_each(|entries| entries.retain(|key, _| !keys.contains(&key.as_str())));
    };
    remove(&mut state, &["now", "tasks"]);
    if let Some(server) = state.get_mut("pbs") {
        remove(server, &["tasks"]);
        for job in server.get_mut("config").into_iter().flat_map(each).flat_map(each) {
            remove(job, &["created", "last-run-state", "last-run-endtime", "last-run-upid"]);
        }
    }
    for node in each(&mut state["nodes"]) {
        // Memory in use follows from the guests that run, and from how long they have.
        remove(node, &["mem", "journal"]);
        if node["firewall"]["options"]["enable"] == 1 {
            remove(&mut node["firewall"]["options"], &["enable"]);
        }
    }
    for kind in ["qemu", "lxc"] {
        for guest in each(&mut state[kind]) {
            // A restart puts pending changes in force. They are someone's wish either way, and are not taken back.
            for (key, value) in guest["pending"].take().as_object().into_iter().flatten() {
                guest["config"][key] = value.clone();
            }
            let deleted = guest["pending_delete"].take();
            remove(&mut guest["config"], &crate::strings_in(&deleted));
            // The number of an unused disk only tells in which order it was detached.
            for (key, volid) in guest["config"].clone().as_object().into_iter().flatten() {
                if key.starts_with("unused") {
                    remove(&mut guest["config"], &[key]);
                    guest["config"][format!("unused {volid}")] = true.into();
                }
            }
            // The emulator lays out a guest's files under `os` when it is first entered.
            remove(guest, &["started", "cpu", "mem", "os"]);
        }
    }
    each(&mut state["volumes"]).flat_map(each).for_each(|volume| remove(volume, &["ctime"]));
    // The size and fill of the disk behind a storage are no part of its definition, and go with it in the emulator.
    if let Some(storage) = deleted_storage.and_then(|id| state["storage"].get_mut(id)) {
        remove(storage, &["total", "used", "on"]);
    }
    // Unless it is stored, a job's source is the node of its guest.
    let guests = [state["qemu"].clone(), state["lxc"].clone()];
    for (id, job) in state["replication"].as_object_mut().into_iter().flatten() {
        let vmid = id.split('-').next().unwrap_or_default();
        if guests.iter().any(|guests| guests[vmid]["node"] == job["options"]["source"]) {
            remove(&mut job["options"], &["source"]);
        }
    }
    for kind in ["backup_jobs", "realm_sync_jobs"] {
        for job in each(&mut state[kind]) {
            remove(job, &["next-run"]);
            // A job is enabled unless it says otherwise.
            if job["enabled"] == 1 {
                remove(job, &["enabled"]);
            }
        }
    }
    state
}

fn each(object: &mut Value) -> impl Iterator<Item = &mut Value> {
    object.as_object_mut().into_iter().flat_map(|entries| entries.values_mut())
}

/// Proxmox reads a number as its text, and an unset value as an empty one or a switch that is off.
fn compare(before: &Value, after: &Value, path: &str, found: &mut Vec<String>) {
    let text = |value: &Value| match value {
        Value::Null => String::new(),
        Value::Array(items) if items.is_empty() => String::new(),
        Value::Number(number) if path.ends_with("firewall.options.enable") && number.as_i64() == Some(0) => {
            String::new()
        }
        Value::String(set) if path.ends_with(".content") || path.ends_with(".nodes") => {
            format!("{:?}", set.split(',').collect::<std::collections::BTreeSet<_>>())
        }
        Value::String(text) => text.trim_end().to_owned(),
        _ => value.to_string(),
    };
    match (before, after) {
        (Value::Object(_), Value::Object(_) | Value::Null) | (Value::Null, Value::Object(_)) => {
            let keys =
                [before, after].into_iter().filter_map(Value::as_object).flat_map(|entries| entries.keys());
            for key in keys.collect::<std::collections::BTreeSet<_>>() {
                compare(&before[key], &after[key], &format!("{path}.{key}"), found);
            }
            // A thing without settings, such as a pool, counts by being there.
            if before.is_null() != after.is_null()
                && path.matches('.').count() == 2
                && !path.starts_with(".volumes")
            {
                found.push(format!("{path} is {:.200}", after.to_string()));
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            old.iter()
                .zip(new)
                .enumerate()
                .for_each(|(index, (old, new))| compare(old, new, &format!("{path}.{index}"), found));
        }
        _ if text(before) == text(after) => {}
        // Whenever it attaches a disk, Proxmox notes its size.
        _ if text(after)
            .rsplit_once(",size=")
            .is_some_and(|(disk, size)| disk == text(before) && !size.contains(',')) => {}
        _ => found.push(format!("{path} is {:.200} and was {:.200}", after.to_string(), before.to_string())),
    }
}
