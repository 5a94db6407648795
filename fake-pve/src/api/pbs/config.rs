//! Listing, showing, creating, editing and deleting the sections of a config file, and looking into a remote.

use serde_json::Value;

use super::params::bad_parameter;
use super::sections::SECTIONS;
use super::{Call, Route, datastores, jobs, snapshots};
use crate::api::row;
use crate::error::{ApiError, ApiResult};
use crate::state::State;
use crate::state::pbs::jobs::is_about_runs;
use crate::state::pbs::names::{MAX_DEPTH, Namespace};
use crate::state::pbs::sync::{is_onto_itself, is_push};
use crate::state::pbs::{Fields, Table, demand, refusal};

/// Parameters are written as `Param::declared` reads them.
pub(super) struct Section {
    /// Its path under `/config`, and its key in a cluster file.
    pub file: &'static str,
    pub id: &'static str,
    /// What PBS's errors call an entry.
    pub noun: &'static str,
    pub about: &'static str,
    /// What a new entry must have. An edit may leave it out.
    pub required: &'static str,
    pub optional: &'static [&'static str],
    /// What no edit takes.
    pub only_new: &'static str,
    pub deletable: &'static str,
    /// The secret that no read shows.
    pub hidden: &'static str,
    /// It is empty for a job, whose privileges lie on its datastore.
    pub acl_path: &'static str,
    /// To read an entry, and to change one.
    pub privileges: (&'static str, &'static str),
}

pub(super) fn routes() -> Vec<Route> {
    let scan = |path: &str, about: &str| {
        Route::new(&format!("GET /config/remote/{{name}}/{path}"), about, scan_remote)
            .needs("/remote/{name}", "Remote.Audit")
    };
    let mut routes = vec![
        Route::new("GET /admin/metrics", "List the metric servers", metric_servers).needs("/", "Sys.Audit"),
        scan("scan", "List a remote's datastores"),
        scan("scan/{store}/namespaces", "List the namespaces of a remote's datastore"),
        scan("scan/{store}/groups", "List the groups of a remote's datastore").params("namespace"),
    ];
    routes.extend(SECTIONS.iter().flat_map(Section::routes));
    routes
}

impl Section {
    fn routes(&self) -> [Route; 5] {
        let all = format!("/config/{}", self.file);
        let one = format!("{all}/{{{}}}", self.id_key());
        let (about, (reading, changing)) = (self.about, self.privileges);
        let id = as_required(self.id);
        let optional = self.optional.join(" ");
        let guarded = |route: Route, path: &'static str, privilege: &'static str| {
            if self.is_job() { route } else { route.needs(path, privilege) }
        };
        let above = self.acl_path.split("/{").next().unwrap_or_default();
        let listing = Route::new(&format!("GET {all}"), &format!("List the {about}s"), list);
        [
            match self.file {
                "sync" => listing.params(jobs::DIRECTIONS),
                "access/openid" => listing.needs(above, changing),
                _ if above != self.acl_path => listing,
                _ => guarded(listing, above, reading),
            },
            guarded(
                Route::new(&format!("POST {all}"), &format!("Create one {about}"), create),
                above,
                changing,
            )
            .params(&format!("{id} {} {optional} {}", as_required(self.required), self.only_new)),
            guarded(
                Route::new(&format!("GET {one}"), &format!("Show one {about}"), show),
                self.acl_path,
                reading,
            )
            .params(&id),
            guarded(
                Route::new(&format!("PUT {one}"), &format!("Edit one {about}"), edit),
                self.acl_path,
                changing,
            )
            .params(&format!("{id} {} {optional} digest delete[]={}", self.required, self.deletable)),
            guarded(
                Route::new(&format!("DELETE {one}"), &format!("Delete one {about}"), delete),
                self.acl_path,
                changing,
            )
            .params(&id)
            .params(if self.is_endpoint() { "" } else { "digest" }),
        ]
    }

    /// The section of a route under `/config`, or of a job's route under `/admin`.
    pub(super) fn of(call: &Call) -> &'static Self {
        let path = call.route.path.trim_start_matches("/config/").trim_start_matches("/admin/");
        SECTIONS
            .iter()
            .find(|section| path.starts_with(section.file))
            .expect("only a section's routes ask for it")
    }

    fn id_key(&self) -> &'static str {
        self.id.split(':').next().unwrap_or_default()
    }

    fn is_job(&self) -> bool {
        self.acl_path.is_empty()
    }

    fn is_endpoint(&self) -> bool {
        self.noun == "endpoint"
    }

    pub(super) fn entry<'a>(&self, state: &'a State, id: &str) -> ApiResult<&'a Table> {
        state.pbs.entry(self.file, id).ok_or_else(|| {
            if self.is_endpoint() {
                ApiError::new(404, format!("endpoint '{id}' not found"))
            } else {
                refusal(format!("no such {} '{id}'", self.noun))
            }
        })
    }

    /// What its digest covers.
    pub(super) fn file_content<'a>(&self, state: &'a State) -> Vec<(&'a String, &'a String, &'a Value)> {
        let settings = state
            .pbs
            .entries(self.file)
            .flat_map(|(id, entry)| entry.iter().map(move |(key, value)| (id, key, value)));
        let mut content: Vec<_> = settings.filter(|(_, key, _)| !is_about_runs(key)).collect();
        content.sort_by_key(|(id, key, _)| (*id, *key));
        content
    }

    pub(super) fn row(&self, id: &str, entry: &Table) -> Value {
        let mut row = entry.clone();
        row.retain(|key, _| !is_about_runs(key) && key != self.hidden);
        row.set(self.id_key(), id);
        if self.is_endpoint() {
            row.set("origin", "user-created");
        }
        if entry.contains_key("secret") {
            let names = entry
                .texts("secret")
                .into_iter()
                .filter_map(|pair| pair.split(',').find(|part| part.starts_with("name=")));
            row.set("secret", names.collect::<Vec<_>>());
        }
        row.into()
    }

    /// Checks an entry as a request has left it, and stores it.
    fn store(&self, state: &mut State, call: &Call, mut entry: Table) -> ApiResult {
        if self.is_job() {
            jobs::check_may_change(&state.pbs, &call.who, self.file, &entry)?;
        }
        if self.file == "sync" {
            check_sync(&entry, call.route.method == "POST")?;
        }
        // PBS leaves these defaults out when it writes the file.
        if self.file == "prune" && !entry.flag("disable") {
            entry.shift_remove("disable");
        }
        if self.file.starts_with("metrics/") && entry.flag("enable") {
            entry.shift_remove("enable");
        }
        let id = call.given(self.id_key());
        let old = state.pbs.entry(self.file, id);
        if self.is_job() && old.is_none_or(|old| old.get("schedule") != entry.get("schedule")) {
            entry.set("created", state.now.0);
        }
        state.pbs.config.entry(self.file.to_owned()).or_default().insert(id.to_owned(), entry);
        Ok(Value::Null)
    }
}

/// Puts a `!` after each name.
fn as_required(list: &str) -> String {
    let marked = list.split_whitespace().map(|word| {
        let (name, kind) = word.split_at(word.find([':', '=']).unwrap_or(word.len()));
        format!("{name}!{kind}")
    });
    marked.collect::<Vec<_>>().join(" ")
}

fn check_sync(job: &Table, is_new: bool) -> ApiResult<()> {
    demand!(!(is_new && is_onto_itself(job)), "source and target datastore can't be the same");
    demand!(
        !(is_push(job) && job.contains_key("resync-corrupt")),
        "push jobs do not support resync-corrupt option"
    );
    let depth = job.number("max-depth").unwrap_or(0);
    for name in [job.given("ns"), job.given("remote-ns")] {
        let own = Namespace::new("", name).depth() as i64;
        demand!(
            own + depth <= MAX_DEPTH as i64,
            "namespace '{name}'s depth and recursion depth exceed limit: {own} + {depth} > {MAX_DEPTH}"
        );
    }
    Ok(())
}

/// The entries that a list shows. Push jobs show only on request.
pub(super) fn visible<'a>(state: &'a State, call: &Call, section: &Section) -> Vec<(&'a String, &'a Table)> {
    let direction = call.text("sync-direction").unwrap_or("pull");
    let entries =
        state.pbs.entries(section.file).filter(|(id, entry)| match section.acl_path.split_once('{') {
            Some((above, _)) => state.pbs.allows(&call.who, &format!("{above}{id}"), section.privileges.0),
            None if section.is_job() => {
                (direction == "all" || is_push(entry) == (direction == "push"))
                    && jobs::check_may_see(&state.pbs, &call.who, section.file, entry).is_ok()
            }
            None => true,
        });
    entries.collect()
}

fn list(state: &mut State, call: &Call) -> ApiResult {
    let section = Section::of(call);
    if !section.is_endpoint() {
        call.show_digest(&section.file_content(state));
    }
    Ok(visible(state, call, section).into_iter().map(|(id, entry)| section.row(id, entry)).collect())
}

fn show(state: &mut State, call: &Call) -> ApiResult {
    let section = Section::of(call);
    let id = call.given(section.id_key());
    let entry = section.entry(state, id)?;
    if section.is_job() {
        jobs::check_may_see(&state.pbs, &call.who, section.file, entry)?;
    }
    call.show_digest(&section.file_content(state));
    Ok(section.row(id, entry))
}

fn create(state: &mut State, call: &Call) -> ApiResult {
    let section = Section::of(call);
    let id = call.given(section.id_key());
    if section.is_job() {
        jobs::check_may_change(&state.pbs, &call.who, section.file, call)?;
    }
    if state.pbs.entry(section.file, id).is_some() {
        demand!(
            !section.is_endpoint(),
            "Cannot create entity with name '{id}', an entity with the same name already exists"
        );
        let noun = if section.is_job() { "job" } else { section.noun };
        return Err(bad_parameter(section.id_key(), &format!("{noun} '{id}' already exists.")));
    }
    let mut entry = Table::new();
    call.edit(&mut entry, &[section.id_key(), "origin"]);
    section.store(state, call, entry)
}

fn edit(state: &mut State, call: &Call) -> ApiResult {
    let section = Section::of(call);
    call.check_digest(&section.file_content(state))?;
    let mut entry = section.entry(state, call.given(section.id_key()))?.clone();
    // Of a sync job, only the new settings are held against the caller's privileges.
    if section.is_job() && section.file != "sync" {
        jobs::check_may_change(&state.pbs, &call.who, section.file, &entry)?;
    }
    call.edit(&mut entry, &[section.id_key()]);
    demand!(
        !call.flag("unmount-on-done") || entry.flag("run-on-mount"),
        "'unmount-on-done' can only be set when 'run-on-mount' is enabled"
    );
    // An empty namespace takes a prune job's away, and leaves a verify job's as it is.
    if call.text("ns") == Some("") && section.file != "sync" {
        entry.shift_remove("ns");
        let old = section.entry(state, call.given("id"))?.get("ns").filter(|_| section.file == "verify");
        entry.extend(old.map(|ns| ("ns".to_owned(), ns.clone())));
    }
    section.store(state, call, entry)
}

fn delete(state: &mut State, call: &Call) -> ApiResult {
    let section = Section::of(call);
    let id = call.given(section.id_key());
    let user =
        state.pbs.entries("sync").find(|(_, job)| section.file == "remote" && job.given("remote") == id);
    if let Some((job, settings)) = user {
        let store = settings.given("store");
        return Err(bad_parameter(
            "name",
            &format!("remote '{id}' is used by sync job '{job}' (datastore '{store}')"),
        ));
    }
    call.check_digest(&section.file_content(state))?;
    let entry = section.entry(state, id).map_err(|error| match section.file {
        "sync" => ApiError::new(404, format!("job '{id}' does not exist.")),
        "remote" | "s3" | "access/openid" => {
            ApiError::new(404, format!("{} '{id}' does not exist.", section.noun))
        }
        _ => error,
    })?;
    if section.is_job() {
        jobs::check_may_change(&state.pbs, &call.who, section.file, entry)?;
    }
    state.pbs.config.retain(|file, entries| {
        entries.retain(|other, _| file != section.file || other != id);
        !entries.is_empty()
    });
    Ok(Value::Null)
}

fn metric_servers(state: &mut State, call: &Call) -> ApiResult {
    let mut rows = Vec::new();
    for kind in ["influxdb-http", "influxdb-udp"] {
        rows.extend(state.pbs.entries(&format!("metrics/{kind}")).map(|(name, entry)| {
            row! {
                "name": name, "type": kind, "server": entry.get("url").or(entry.get("host")),
                "enable": entry.get("enable"), "comment": entry.get("comment"),
            }
        }));
    }
    call.show_digest(&rows);
    Ok(rows.into())
}

fn scan_remote(state: &mut State, call: &Call) -> ApiResult {
    let name = call.given("name");
    demand!(state.pbs.entry("remote", name).is_some(), "no such remote '{name}'");
    let ns = Namespace::new(call.given("store"), call.given("namespace"));
    let found = state.log_in_to_remote(name).and_then(|who| match call.route.path.rsplit('/').next() {
        Some("namespaces") => datastores::namespaces(state, &who, &ns, None),
        Some("groups") => snapshots::groups(state, &who, &ns),
        _ => Ok(datastores::list(state, &who)),
    });
    found.map_err(|error| ApiError::failed(format!("failed to scan remote '{name}' - {error}")))
}
