//! Groups and snapshots: listing, annotating, protecting and forgetting them.

use serde_json::{Value, json};

use super::{Call, Route};
use crate::api::row;
use crate::error::{ApiError, ApiResult};
use crate::state::State;
use crate::state::pbs::access::{owns, user_of};
use crate::state::pbs::names::{Group, Namespace, Snapshot};
use crate::state::pbs::snapshots::Removed;
use crate::state::pbs::{Access, ENOENT, Fields, NO_FILE, demand, refusal};
use crate::state::volumes::Volume;

pub(super) const GROUP: &str = "ns backup-type! backup-id!";
pub(super) const SNAPSHOT: &str = "ns backup-type! backup-id! backup-time!";

/// The privileges that open every group, the one that opens the caller's own, and what the datastore must allow.
pub(super) struct Right(pub &'static str, pub &'static str, pub Access);

const SEE: Right = Right("Datastore.Audit", "Datastore.Backup", Access::Read);
const EDIT: Right = Right("Datastore.Modify", "Datastore.Backup", Access::Write);
pub(super) const REMOVE: Right = Right("Datastore.Modify", "Datastore.Prune", Access::Write);

pub(super) fn routes() -> Vec<Route> {
    let route = |method: &str, name: &str, about: &str, handler: super::Handler| {
        Route::new(&format!("{method} /admin/datastore/{{store}}/{name}"), about, handler)
    };
    vec![
        route("GET", "groups", "List the backup groups of one namespace", |state, call| {
            groups(state, &call.who, &call.namespace())
        })
        .params("ns"),
        route("DELETE", "groups", "Forget a group's snapshots", forget_group)
            .params(GROUP)
            .params("error-on-protected"),
        route("GET", "snapshots", "List the snapshots of one namespace, with their verification", list)
            .params("ns backup-type backup-id"),
        route("DELETE", "snapshots", "Forget a snapshot", forget).params(SNAPSHOT),
        route("GET", "files", "List the archives of a snapshot", files).params(SNAPSHOT),
        route("GET", "notes", "Show a snapshot's notes", notes).params(SNAPSHOT),
        route("PUT", "notes", "Set a snapshot's notes", set_notes).params(SNAPSHOT).params("notes!"),
        route("GET", "group-notes", "Show a group's notes", group_notes).params(GROUP),
        route("PUT", "group-notes", "Set a group's notes", set_group_notes).params(GROUP).params("notes!"),
        route("GET", "protected", "Show whether a snapshot is protected", protection).params(SNAPSHOT),
        route("PUT", "protected", "Protect a snapshot, or stop protecting it", protect)
            .params(SNAPSHOT)
            .params("protected!"),
        route("POST", "change-owner", "Give a group to another owner", change_owner)
            .params(GROUP)
            .params("new-owner!"),
    ]
}

/// Opens the datastore, and gives whether `who` is limited to its own groups.
pub(super) fn open_namespace(state: &State, who: &str, ns: &Namespace, right: &Right) -> ApiResult<bool> {
    let is_limited = state.pbs.limits_to_owner(who, ns, right.0, right.1)?;
    state.pbs.open(&ns.store, right.2)?;
    Ok(is_limited)
}

/// The request's group, if the caller has this right over it.
pub(super) fn open_group(state: &State, call: &Call, right: &Right) -> ApiResult<Group> {
    let group = call.group();
    if open_namespace(state, &call.who, &group.ns, right)? {
        let owner = state.read_owner(&group)?;
        demand!(owns(&call.who, owner), "backup owner check failed ({} != {owner})", call.who);
    }
    Ok(group)
}

pub(super) fn open_snapshot(state: &State, call: &Call, right: &Right) -> ApiResult<Snapshot> {
    open_group(state, call, right).map(|_| call.snapshot())
}

pub(super) fn partly_deleted() -> ApiError {
    refusal("group only partially deleted due to protected snapshots")
}

fn notes_of<'a>(state: &'a State, group: &Group) -> Option<&'a str> {
    state.pbs.datastores.get(&group.ns.store)?.groups.get(&group.path())?.notes.as_deref()
}

pub(super) fn groups(state: &State, who: &str, ns: &Namespace) -> ApiResult {
    let is_limited = open_namespace(state, who, ns, &SEE)?;
    demand!(state.has_namespace(ns), "{ENOENT}");
    let visible =
        state.groups_in(ns).into_iter().filter(|group| !is_limited || owns(who, state.owner_of(group)));
    let rows = visible.map(|group| {
        let snapshots = state.snapshots_of(&group);
        // PBS does not look whether a group's only snapshot is finished.
        let last = snapshots.iter().rfind(|(_, volume)| !volume.unfinished || snapshots.len() == 1);
        let files: Vec<_> = last.into_iter().flat_map(|(_, volume)| volume.archives_of(&group.kind).into_keys()).collect();
        row! {
            "backup-type": group.kind, "backup-id": group.id, "backup-count": snapshots.len(), "files": files,
            "last-backup": last.map_or(0, |(snapshot, _)| snapshot.time.0), "owner": state.owner_of(&group),
            "comment": notes_of(state, &group).map(|notes| notes.split_inclusive('\n').next().unwrap_or_default()),
        }
    });
    Ok(rows.collect())
}

fn list(state: &mut State, call: &Call) -> ApiResult {
    let ns = call.namespace();
    let is_limited = open_namespace(state, &call.who, &ns, &SEE)?;
    let (kind, id) = (call.text("backup-type"), call.text("backup-id"));
    demand!(state.has_namespace(&ns) || kind.is_some() || id.is_some(), "{ENOENT}");
    let snapshots = if kind.is_some() && id.is_some() {
        state.snapshots_of(&call.group())
    } else {
        state.snapshots_in(&ns)
    };
    // Asked for a type alone, PBS opens that type's folder.
    demand!(id.is_some() || kind.is_none_or(|kind| state.has_type_folder(&ns, kind)), "{ENOENT}");
    let is_listed = |group: &Group| {
        kind.is_none_or(|kind| kind == group.kind)
            && id.is_none_or(|id| id == group.id)
            && (!is_limited || owns(&call.who, state.owner_of(group)))
    };
    let listed = snapshots.iter().filter(|(snapshot, _)| is_listed(&snapshot.group));
    Ok(listed.map(|(snapshot, volume)| snapshot_row(state, snapshot, volume)).collect())
}

fn snapshot_row(state: &State, snapshot: &Snapshot, volume: &Volume) -> Value {
    // What the manifest holds is missing until the backup has ended.
    let manifest = Some(volume).filter(|volume| !volume.unfinished);
    let verification = manifest.and_then(|volume| volume.verification.as_ref());
    row! {
        "backup-type": snapshot.group.kind, "backup-id": snapshot.group.id, "backup-time": snapshot.time,
        "comment": manifest.and_then(|volume| volume.notes.as_deref()?.lines().next()),
        "verification": verification.map(|outcome| json!({ "upid": state.verifier_of(snapshot, volume), "state": outcome })),
        "fingerprint": manifest.and_then(|volume| state.key_of(snapshot, volume)),
        "files": archive_rows(state, snapshot, volume), "size": manifest.map(|volume| volume.size),
        "owner": state.owner_of(&snapshot.group), "protected": volume.protected,
    }
}

pub(super) fn manifest(state: &State, snapshot: &Snapshot, volume: &Volume) -> Value {
    json!({
        "backup-type": snapshot.group.kind, "backup-id": snapshot.group.id, "backup-time": snapshot.time,
        "files": archive_rows(state, snapshot, volume), "unprotected": { "notes": volume.notes },
    })
}

fn archive_rows(state: &State, snapshot: &Snapshot, volume: &Volume) -> Value {
    let is_encrypted = state.key_of(snapshot, volume).is_some();
    let rows = volume.archives_of(&snapshot.group.kind).into_iter().map(|(name, size)| {
        let mode = match name.as_str() {
            _ if volume.unfinished => None,
            "client.log.blob" => None,
            _ if !is_encrypted => Some("none"),
            "index.json.blob" => Some("sign-only"),
            _ => Some("encrypt"),
        };
        row! { "filename": name, "crypt-mode": mode, "size": mode.map(|_| size) }
    });
    rows.collect()
}

fn files(state: &mut State, call: &Call) -> ApiResult {
    let snapshot = open_snapshot(state, call, &Right("Datastore.Audit|Datastore.Read", SEE.1, Access::Read))?;
    demand!(state.pbs_snapshot(&snapshot).is_some(), "{ENOENT}");
    Ok(archive_rows(state, &snapshot, state.finished_snapshot(&snapshot)?))
}

fn forget(state: &mut State, call: &Call) -> ApiResult {
    let snapshot = open_snapshot(state, call, &REMOVE)?;
    let outcome = state.forget_snapshot(&snapshot);
    outcome.map_err(|error| refusal(format!("failed to delete snapshot - {:?}", error.message)))?;
    Ok(Value::Null)
}

fn forget_group(state: &mut State, call: &Call) -> ApiResult {
    let group = open_group(state, call, &REMOVE)?;
    let mut removed = Removed::default();
    state.forget_group(&group, &mut removed)?;
    if removed.protected_snapshots > 0 && call.flag_or("error-on-protected", true) {
        return Err(partly_deleted());
    }
    Ok(json!(removed))
}

fn notes(state: &mut State, call: &Call) -> ApiResult {
    let snapshot = open_snapshot(state, call, &SEE)?;
    Ok(state.finished_snapshot(&snapshot)?.notes.as_deref().unwrap_or_default().into())
}

fn set_notes(state: &mut State, call: &Call) -> ApiResult {
    let snapshot = open_snapshot(state, call, &EDIT)?;
    state
        .finished_snapshot(&snapshot)
        .map_err(|error| error.prefixed("unable to update manifest blob - "))?;
    let notes = call.text("notes").filter(|notes| !notes.is_empty()).map(String::from);
    state.update_snapshot(&snapshot, |volume| volume.notes = notes);
    Ok(Value::Null)
}

fn group_notes(state: &mut State, call: &Call) -> ApiResult {
    let group = open_group(state, call, &SEE)?;
    Ok(notes_of(state, &group).unwrap_or_default().into())
}

fn set_group_notes(state: &mut State, call: &Call) -> ApiResult {
    let group = open_group(state, call, &EDIT)?;
    demand!(state.has_group(&group), "failed to set group notes - {NO_FILE}");
    let settings = state.pbs.datastore_mut(&group.ns.store)?.groups.entry(group.path()).or_default();
    settings.notes = call.text("notes").map(String::from);
    Ok(Value::Null)
}

fn protection(state: &mut State, call: &Call) -> ApiResult {
    let snapshot = open_snapshot(state, call, &SEE)?;
    Ok(state.pbs_snapshot(&snapshot).is_some_and(|volume| volume.protected).into())
}

fn protect(state: &mut State, call: &Call) -> ApiResult {
    let snapshot = open_snapshot(state, call, &EDIT)?;
    demand!(state.pbs_snapshot(&snapshot).is_some(), "snapshot {snapshot} does not exist!");
    state.update_snapshot(&snapshot, |volume| volume.protected = call.flag("protected"));
    Ok(Value::Null)
}

fn change_owner(state: &mut State, call: &Call) -> ApiResult {
    let (group, who, new) = (call.group(), call.who.as_str(), call.given("new-owner"));
    let is_limited = open_namespace(state, who, &group.ns, &EDIT)?;
    let old = state.read_owner(&group)?;
    // Without `Datastore.Modify`, a user may only move a group between itself and its tokens.
    if is_limited && !(user_of(old) == who && user_of(new) == who && (old != who || new != who)) {
        let message =
            format!("{who} does not have permission to change owner of backup group '{group}' to {new}");
        return Err(ApiError::new(401, message));
    }
    let kind = if new.contains('!') { "API token" } else { "user" };
    demand!(state.pbs.is_active(new, state.now), "{kind} '{new}' is inactive or non-existent");
    state.pbs.datastore_mut(&group.ns.store)?.groups.entry(group.path()).or_default().owner =
        Some(new.to_owned());
    Ok(Value::Null)
}
