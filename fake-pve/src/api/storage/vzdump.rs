//! `/nodes/{node}/vzdump`: who may start a backup, and which guests it takes.

use std::collections::BTreeSet;

use crate::api::param::{Param, array, choice, flag, formatted, group, int, storage, text};
use crate::api::{Call, Route, joined, row};
use crate::error::{ApiError, ApiResult, ensure};
use crate::state::State;
use crate::state::backup::{BackupRun, check_notes_template};
use crate::state::guest::Vmid;
use crate::state::values::Props;
use crate::state::values::Version::V8;

/// Of a backup, and of a job that makes them.
pub(crate) const OPTIONS: &[Param] = &[
    formatted("vmid", "pve-vmid-list"),
    flag("all"),
    formatted("exclude", "pve-vmid-list"),
    text("pool"),
    storage("storage"),
    choice("mode", "snapshot suspend stop"),
    choice("compress", "0 1 gzip lzo zstd"),
    text("notes-template").max_len(1024).requires("storage"),
    flag("protected").requires("storage"),
    flag("remove"),
    formatted("prune-backups", "prune-backups"),
    int("maxfiles").min(1).only(V8),
    flag("stop"),
    int("stopwait").min(0),
    int("lockwait").min(0),
    int("bwlimit").min(0),
    int("ionice").range(0, 8),
    formatted("performance", "backup-performance"),
    formatted("fleecing", "backup-fleecing"),
    choice("pbs-change-detection-mode", "legacy data metadata"),
    int("pigz"),
    int("zstd"),
    array("exclude-path"),
    flag("stdexcludes"),
    flag("quiet"),
    formatted("mailto", "email-or-username-list"),
    choice("mailnotification", "always failure"),
    choice("notification-mode", "auto legacy-sendmail notification-system"),
    choice("notification-policy", "always failure never").only(V8),
    formatted("notification-target", "pve-configid").only(V8),
    text("dumpdir"),
    text("tmpdir"),
    text("script"),
];

pub(crate) const ROUTES: &[Route] = &[
    Route::post("/nodes/{node}/vzdump", start).params(&[
        group(OPTIONS),
        flag("stdout"),
        text("job-id").max_len(50).pattern(r"\S+"),
    ]),
    Route::get("/nodes/{node}/vzdump/defaults", defaults).params(&[storage("storage")]),
];

/// Those of a node whose `/etc/vzdump.conf` is empty, with the folder and the retention of the storage.
fn defaults(state: &mut State, call: &Call) -> ApiResult {
    let id = call.text("storage").unwrap_or("local");
    state.require(&call.who, &format!("/storage/{id}"), super::MAY_SEE)?;
    let storage = state.storage_config(id)?;
    ensure!(storage.holds("backup"), "can't use storage '{id}' for backups - wrong content type");
    let sees_node = state.allows(&call.who, &format!("/nodes/{}", call.node()), "Sys.Audit");
    let folder = (sees_node && !storage.is_backup_server()).then(|| storage.folder(id, "backup"));
    let of_storage = row! {
        "storage": id, "dumpdir": folder, "ionice": sees_node.then_some(7),
        "prune-backups": storage.options.text("prune-backups").unwrap_or("keep-all=1"),
    };
    let usual = row! {
        "all": 0, "bwlimit": 0, "compress": "0", "fleecing": { "enabled": 0 }, "lockwait": 180, "mode": "snapshot",
        "mailnotification": "always", "notification-mode": "auto", "pigz": 0, "quiet": 0, "remove": 1,
        "performance": { "max-workers": 16, "pbs-entries-max": 1_048_576 },
        "stdexcludes": 1, "stop": 0, "stopwait": 10, "zstd": 1,
    };
    Ok(joined(usual, of_storage))
}

fn start(state: &mut State, call: &Call) -> ApiResult {
    let storage = call.text("storage").unwrap_or("local");
    check_option_privileges(state, call, storage)?;
    check_selection(call)?;
    if let Some(template) = call.text("notes-template") {
        check_notes_template(template).map_err(|problem| ApiError::parameter("notes-template", problem))?;
    }
    let all = call.flag("all") || (call.contains_key("exclude") && !call.contains_key("pool"));
    let vmids = local_guests(state, call, all)?;
    if call.flag("stop") {
        state.require(&call.who, &format!("/nodes/{}", call.node()), "Sys.Modify")?;
        let running = state.running_tasks().filter(|task| task.kind == "vzdump" && task.node == call.node());
        if let Some(upid) = running.map(|task| task.text.to_owned()).min() {
            state.stop_task(&upid);
        }
    }
    if vmids.is_empty() && (!all || call.flag("stop")) {
        return Ok("OK".into());
    }
    state.require(&call.who, &format!("/storage/{storage}"), "Datastore.AllocateSpace")?;

    let only = vmids.first().filter(|_| vmids.len() == 1);
    let mut worker = call.worker("vzdump", only.map(Vmid::to_string).unwrap_or_default()).one_at_a_time();
    if let Some(first) = vmids.first() {
        worker = worker.locking(*first, "backup");
    }
    let mut options = Props::clone(call);
    if let Some(count) = options.remove("maxfiles") {
        options.entry("prune-backups".into()).or_insert_with(|| format!("keep-last={count}"));
    }
    let (node, who, storage) = (call.node().into(), call.who.clone(), storage.into());
    let run = BackupRun { node, who, storage, vmids, all, options };
    Ok(state.spawn(worker, move |state, log| run.perform(state, log)).into())
}

fn check_option_privileges(state: &State, call: &Call, storage: &str) -> ApiResult<()> {
    let given = |names: &[&'static str]| names.iter().copied().find(|name| call.contains_key(*name));
    if call.flag("stdout") {
        return Err(ApiError::parameter("stdout", "option is only allowed on the command line interface."));
    }
    if let Some(name) = given(&["tmpdir", "dumpdir", "script", "job-id"]) {
        return Err(ApiError::parameter(name, "Only root may set this option."));
    }
    if given(&["bwlimit", "ionice", "performance"]).is_some() {
        state.require(&call.who, "/", "Sys.Modify")?;
    }
    if let Some(fleecing) = Props::parse(call.given("fleecing"), "enabled").get("storage") {
        state.require(&call.who, &format!("/storage/{fleecing}"), "Datastore.AllocateSpace")?;
    }
    if given(&["prune-backups", "maxfiles"]).is_some() {
        state.require(&call.who, &format!("/storage/{storage}"), "Datastore.Allocate")?;
    }
    Ok(())
}

fn check_selection(call: &Call) -> ApiResult<()> {
    let selects = |key: &&str| !matches!(call.given(key), "" | "0");
    match (selects(&"vmid"), ["all", "exclude", "pool"].into_iter().find(selects)) {
        (true, Some(other)) => Err(ApiError::parameter(other, "option conflicts with option 'vmid'")),
        (false, None) if !call.flag("stop") => Err(ApiError::parameter("vmid", "property is missing")),
        _ => Ok(()),
    }
}

/// Guests of other nodes drop out in silence. Ids that nobody has stay, to fail in the task.
fn local_guests(state: &State, call: &Call, all: bool) -> ApiResult<Vec<Vmid>> {
    let ids = |name| call.list(name).filter_map(|id| id.parse().ok()).collect::<BTreeSet<Vmid>>();
    let mut chosen = ids("vmid");
    if let Some(pool) = call.get("pool").filter(|pool| !pool.is_empty()) {
        ensure!(state.pools.contains_key(pool), "pool '{pool}' does not exist");
        let members = state.all_guests().filter(|(.., guest)| guest.pool.as_ref() == Some(pool));
        chosen.extend(members.map(|(_, vmid, _)| vmid));
    } else if all {
        let excluded = ids("exclude");
        chosen.extend(state.all_guests().map(|(_, vmid, _)| vmid).filter(|vmid| !excluded.contains(vmid)));
    }
    chosen.retain(|vmid| state.find_guest(*vmid).is_none_or(|(_, guest)| guest.node == call.node()));
    Ok(chosen.into_iter().collect())
}
