//! The definitions of the datastores, and their maintenance mode.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::params::bad_parameter;
use super::upkeep::KEEP;
use super::{Call, Route};
use crate::api::joined;
use crate::error::{ApiError, ApiResult};
use crate::state::State;
use crate::state::pbs::sync::is_push;
use crate::state::pbs::{Datastore, Fields, Table, demand};
use crate::state::values::Props;

const SETTINGS: &str = "comment counter-reset-schedule gc-on-unmount gc-schedule maintenance-mode notification-mode \
    notification-thresholds notify notify-user prune-schedule tuning verify-new";

pub(super) fn routes() -> Vec<Route> {
    let deletable = format!("{SETTINGS} {KEEP}").split_whitespace().collect::<Vec<_>>().join("|");
    vec![
        Route::new("GET /config/datastore", "List the datastores' definitions", list),
        Route::new("POST /config/datastore", "Create a datastore", create)
            .params(&format!(
                "name! path!:folder backend backing-device reuse-datastore overwrite-in-use {SETTINGS} {KEEP}"
            ))
            .needs("/datastore", "Datastore.Allocate"),
        Route::new("GET /config/datastore/{name}", "Show a datastore's definition", show)
            .needs("/datastore/{name}", "Datastore.Audit"),
        Route::new(
            "PUT /config/datastore/{name}",
            "Edit a datastore, such as its maintenance mode or its schedule",
            edit,
        )
        .params(&format!("{SETTINGS} {KEEP} digest delete[]={deletable}"))
        .needs("/datastore/{name}", "Datastore.Modify"),
        Route::new("DELETE /config/datastore/{name}", "Remove a datastore, and on request its data", delete)
            .params("destroy-data keep-job-configs digest")
            .needs("/datastore/{name}", "Datastore.Allocate"),
    ]
}

fn file_content(state: &State) -> BTreeMap<&String, &Table> {
    state.pbs.datastores.iter().map(|(name, store)| (name, &store.config)).collect()
}

fn definition(state: &State, name: &str, store: &Datastore) -> Value {
    joined(store.config.clone().into(), json!({ "name": name, "path": state.pbs.folder(name) }))
}

fn list(state: &mut State, call: &Call) -> ApiResult {
    call.show_digest(&file_content(state));
    let stores = state.pbs.datastores.iter();
    let visible = stores
        .filter(|(name, _)| state.pbs.allows(&call.who, &format!("/datastore/{name}"), "Datastore.Audit"));
    Ok(visible.map(|(name, store)| definition(state, name, store)).collect())
}

fn show(state: &mut State, call: &Call) -> ApiResult {
    let name = call.given("name");
    call.show_digest(&file_content(state));
    Ok(definition(state, name, state.pbs.datastore(name)?))
}

fn is_about_pruning(key: &str) -> bool {
    key.starts_with("keep-") || key == "prune-schedule"
}

fn create(state: &mut State, call: &Call) -> ApiResult {
    let (name, path) = (call.given("name").to_owned(), call.given("path").to_owned());
    if state.pbs.datastores.contains_key(&name) {
        return Err(bad_parameter("name", &format!("datastore '{name}' already exists.")));
    }
    if !path.starts_with('/') {
        return Err(bad_parameter("path", &format!("expected an absolute path, '{path}' is not")));
    }
    let mut config = Table::new();
    call.edit(&mut config, &["name", "reuse-datastore", "overwrite-in-use"]);
    let (mut job, config): (Table, Table) = config.into_iter().partition(|(key, _)| is_about_pruning(key));
    let upid = state.spawn_on_pbs("create-datastore", call.given("name"), &call.who, move |state, log, _| {
        demand!(path != "/", "cannot create datastore in root path");
        for other in state.pbs.datastores.keys() {
            let folder = state.pbs.folder(other);
            let [ours, theirs] = [&path, &folder].map(std::path::Path::new);
            if ours.starts_with(theirs) || theirs.starts_with(ours) {
                return Err(bad_parameter(
                    "path",
                    &format!("nested datastores not allowed: '{other}' already in {folder:?}"),
                ));
            }
        }
        if let Some(schedule) = job.shift_remove("prune-schedule") {
            job.set("schedule", schedule);
            job.set("store", name.as_str());
            let id = format!("default-{name}").chars().take(32).collect();
            state.pbs.config.entry("prune".to_owned()).or_default().insert(id, job);
        }
        state
            .pbs
            .datastores
            .insert(name, Datastore { config, history: Some(Vec::new()), ..Datastore::default() });
        log.line("Access time update check successful.");
        Ok(())
    });
    Ok(upid.into())
}

fn edit(state: &mut State, call: &Call) -> ApiResult {
    call.check_digest(&file_content(state))?;
    let store = state.pbs.datastore_mut(call.given("name"))?;
    if let Some(key) = call.keys().find(|key| is_about_pruning(key)) {
        return Err(bad_parameter(key, "datastore prune settings have been replaced by prune jobs"));
    }
    let mut config = store.config.clone();
    call.edit(&mut config, &["name"]);
    let mode = |config: &Table| Props::parse(config.given("maintenance-mode"), "type");
    let is_deleted = |config: &Table| mode(config).text("type") == Some("delete");
    demand!(!is_deleted(&store.config) || is_deleted(&config), "datastore is being deleted");
    if let Some(text) = call.text("maintenance-mode") {
        config.set("maintenance-mode", text.strip_prefix("type=").unwrap_or(text));
    }
    store.config = config;
    Ok(Value::Null)
}

fn delete(state: &mut State, call: &Call) -> ApiResult {
    let name = call.given("name").to_owned();
    call.check_digest(&file_content(state))?;
    if !state.pbs.datastores.contains_key(&name) {
        return Err(ApiError::new(404, format!("datastore '{name}' does not exist.")));
    }
    if !call.flag("keep-job-configs") {
        // PBS finds the jobs through lists whose digest stays in the reply, and which leave out push jobs.
        call.show_digest(&state.pbs.config.get("prune"));
        for jobs in state.pbs.config.values_mut() {
            jobs.retain(|_, job| job.given("store") != name || is_push(job));
        }
        let path = format!("/datastore/{name}");
        state.pbs.acl.retain(|other, _| !std::path::Path::new(other).starts_with(&path));
    }
    let destroys = call.flag("destroy-data");
    let upid = state.spawn_on_pbs("delete-datastore", call.given("name"), &call.who, move |state, log, _| {
        if destroys {
            log.line("Deleting datastore data...");
            let snapshots: Vec<_> =
                state.snapshots_on(&name).into_iter().map(|(snapshot, _)| snapshot).collect();
            snapshots.iter().for_each(|snapshot| state.erase_snapshot(snapshot));
        }
        log.line("Removing datastore from config...");
        let store = state.pbs.datastores.remove(&name).unwrap_or_default();
        for id in store.storages.into_keys() {
            state.storage.entry(id).and_modify(|storage| storage.offline = true);
        }
        Ok(())
    });
    Ok(upid.into())
}
