//! The routes of Proxmox Backup Server's API, and the checks that it makes before a handler runs.

mod access;
pub mod catalogue;
mod config;
mod datastore_config;
mod datastores;
mod files;
mod jobs;
mod kinds;
mod node;
mod params;
mod schema;
mod sections;
mod snapshots;
mod tar;
mod tasks;
mod upkeep;
mod users;
mod zip;

use std::cell::RefCell;
use std::ops::Deref;
use std::sync::LazyLock;

use serde_json::Value;
use sha2::{Digest as _, Sha256};

use super::route::placeholder;
use crate::error::ApiResult;
use crate::state::State;
use crate::state::node::Certificate;
use crate::state::pbs::access::denied;
use crate::state::pbs::names::{Group, Namespace, Snapshot};
use crate::state::pbs::{Fields, Table, demand};
pub(crate) use kinds::is_user_or_token;
use params::Param;
pub(crate) use params::Sent;
pub use schema::PbsSchema;

/// Gives the reply's `data`.
type Handler = fn(&mut State, &Call) -> ApiResult;

pub(crate) struct Route {
    pub method: &'static str,
    /// As PBS's schema writes it.
    pub path: String,
    about: String,
    params: Vec<Param>,
    /// One of the privileges (`A|B`) on a path, in which `{name}` is a part of the route's path.
    needs: Option<(&'static str, &'static str)>,
    /// It reads only the query string, whatever the content type says.
    pub ignores_body: bool,
    handler: Handler,
}

impl Route {
    /// `request` is a method and a path.
    fn new(request: &str, about: &str, handler: Handler) -> Self {
        let (method, path) = request.split_once(' ').unwrap_or_default();
        let method = ["POST", "PUT", "DELETE"].into_iter().find(|known| *known == method).unwrap_or("GET");
        let params = path.split('/').filter_map(placeholder).map(|name| Param::declared(&format!("{name}!")));
        Self {
            method,
            path: path.into(),
            about: about.into(),
            params: params.collect(),
            needs: None,
            ignores_body: false,
            handler,
        }
    }

    /// Adds parameters, each written as [`Param::declared`] reads it.
    fn params(mut self, list: &str) -> Self {
        for param in list.split_whitespace().map(Param::declared) {
            self.params.retain(|earlier| earlier.name != param.name);
            self.params.push(param);
        }
        self
    }

    fn needs(self, path: &'static str, privileges: &'static str) -> Self {
        Self { needs: Some((path, privileges)), ..self }
    }

    fn ignoring_body(self) -> Self {
        Self { ignores_body: true, ..self }
    }

    pub(crate) fn needs_login(&self) -> bool {
        !matches!(self.path.as_str(), "/ping" | "/access/domains")
    }
}

static ROUTES: LazyLock<Vec<Route>> = LazyLock::new(|| {
    let tables = [
        access::routes(),
        config::routes(),
        datastore_config::routes(),
        datastores::routes(),
        files::routes(),
        jobs::routes(),
        node::routes(),
        snapshots::routes(),
        tasks::routes(),
        upkeep::routes(),
        users::routes(),
    ];
    tables.into_iter().flatten().collect()
});

pub(crate) struct Matched {
    pub route: &'static Route,
    in_path: Vec<(String, String)>,
}

pub(crate) enum Answer {
    /// The whole body of the reply.
    Json(Value),
    /// A content type and the bytes of a file.
    File(&'static str, Vec<u8>),
}

fn segments(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|segment| !segment.is_empty())
}

/// The values of a template's placeholders, if `path` fits it.
fn fit(template: &str, path: &str) -> Option<Vec<(String, String)>> {
    let pairs = || segments(template).zip(segments(path));
    let fits = segments(template).count() == segments(path).count()
        && pairs().all(|(wanted, got)| wanted == got || placeholder(wanted).is_some());
    fits.then(|| {
        pairs().filter_map(|(wanted, got)| Some((placeholder(wanted)?.to_owned(), got.to_owned()))).collect()
    })
}

pub(crate) fn find(method: &str, path: &str) -> Option<Matched> {
    let mut routes = ROUTES.iter().filter(|route| route.method == method);
    routes.find_map(|route| Some(Matched { in_path: fit(&route.path, path)?, route }))
}

impl Matched {
    /// The check of the route's own privilege, which comes before the request's body is read.
    pub(crate) fn permit(&self, state: &State, who: &str) -> ApiResult<()> {
        let Some((template, privileges)) = self.route.needs else { return Ok(()) };
        let fill =
            |path: String, (name, value): &(String, String)| path.replace(&format!("{{{name}}}"), value);
        let path = self.in_path.iter().fold(template.to_owned(), fill);
        if state.pbs.allows(who, &path, privileges) { Ok(()) } else { Err(denied()) }
    }

    pub(crate) fn answer(
        &self,
        state: &mut State,
        who: &str,
        sent: &Sent,
        certificate: &Certificate,
    ) -> ApiResult<Answer> {
        let call = Call {
            who: who.to_owned(),
            route: self.route,
            certificate: certificate.clone(),
            values: params::check(&self.route.params, sent, &self.in_path)?,
            beside: RefCell::default(),
            file: RefCell::default(),
        };
        let data = (self.route.handler)(state, &call)?;
        if let Some((content_type, bytes)) = call.file.take() {
            return Ok(Answer::File(content_type, bytes));
        }
        let mut envelope = call.beside.take();
        envelope.set("data", data);
        Ok(Answer::Json(envelope.into()))
    }
}

/// A request as its handler sees it. It dereferences to its parameters, those of the path included.
struct Call {
    who: String,
    route: &'static Route,
    /// The one that the server shows to its clients.
    certificate: Certificate,
    values: Table,
    beside: RefCell<Table>,
    file: RefCell<Option<(&'static str, Vec<u8>)>>,
}

impl Call {
    fn namespace(&self) -> Namespace {
        Namespace::new(self.given("store"), self.given("ns"))
    }

    fn group(&self) -> Group {
        self.namespace().group(self.given("backup-type"), self.given("backup-id"))
    }

    fn snapshot(&self) -> Snapshot {
        self.group().at(self.time("backup-time").unwrap_or_default())
    }

    /// Sets a member beside the reply's `data`.
    fn set_beside(&self, key: &str, value: impl Into<Value>) {
        self.beside.borrow_mut().set(key, value);
    }

    /// Has these bytes sent in place of JSON.
    fn send_file(&self, content_type: &'static str, bytes: Vec<u8>) -> Value {
        self.file.replace(Some((content_type, bytes)));
        Value::Null
    }

    /// Gives the digest of a config file beside the reply's `data`.
    fn show_digest(&self, file: &impl serde::Serialize) {
        self.set_beside("digest", digest(file));
    }

    fn check_digest(&self, file: &impl serde::Serialize) -> ApiResult<()> {
        let is_current = self.text("digest").is_none_or(|given| given == digest(file));
        demand!(is_current, "detected modified configuration - file changed by other user? Try again.");
        Ok(())
    }

    /// Applies an edit: its `delete`, and then its parameters other than those in `except`.
    fn edit(&self, settings: &mut Table, except: &[&str]) {
        for key in self.texts("delete") {
            settings.shift_remove(key);
        }
        for (key, value) in &self.values {
            if key == "comment" && self.given(key).trim().is_empty() {
                settings.shift_remove(key);
            } else if key == "comment" {
                settings.set(key, self.given(key).trim());
            } else if !except.contains(&key.as_str()) && key != "delete" && key != "digest" {
                settings.set(key, value.clone());
            }
        }
    }
}

impl Deref for Call {
    type Target = Table;

    fn deref(&self) -> &Table {
        &self.values
    }
}

/// The order of the keys does not count.
fn digest(file: &impl serde::Serialize) -> String {
    let mut value = serde_json::to_value(file).unwrap_or_default();
    value.sort_all_objects();
    hex::encode(Sha256::digest(value.to_string()))
}
