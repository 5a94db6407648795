//! Finds a request's route and runs Proxmox's checks in their order: permissions, forwarding, parameters.

use std::sync::{LazyLock, OnceLock};

use serde_json::{Map, Value};

use super::route::placeholder;
use super::{Call, Route, Upload, routes};
use crate::error::{ApiError, ApiResult};
use crate::schema::{Properties, Refusal, check_format, scalar};
use crate::state::State;
use crate::state::values::Version;

/// What a request brings besides its method and path.
pub(crate) struct Asked<'a> {
    pub who: &'a str,
    pub params: &'a Map<String, Value>,
    pub schema_refusal: Option<&'a Refusal>,
    pub fingerprint: &'a str,
    pub upload: Option<&'a Upload>,
}

pub(crate) struct Matched {
    pub route: &'static Route,
    entry: &'static Entry,
    path_params: Vec<(&'static str, String)>,
}

struct Entry {
    route: &'static Route,
    segments: Vec<&'static str>,
    checks_8: OnceLock<Properties>,
    checks_9: OnceLock<Properties>,
}

/// Sorted so that a literal segment wins over a placeholder.
static INDEX: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    let entry = |route: &'static Route| Entry {
        route,
        segments: segments(route.path),
        checks_8: OnceLock::new(),
        checks_9: OnceLock::new(),
    };
    let mut entries: Vec<_> = routes().map(entry).collect();
    entries.sort_by_cached_key(|entry| {
        entry.segments.iter().map(|part| part.starts_with('{')).collect::<Vec<_>>()
    });
    entries
});

fn segments(path: &str) -> Vec<&str> {
    path.split('/').filter(|segment| !segment.is_empty()).collect()
}

/// The route of either version for a decoded path.
pub(crate) fn find(method: &str, path: &str) -> Option<Matched> {
    let given = segments(path);
    let entry = INDEX.iter().find(|Entry { route, segments, .. }| {
        let spans = given.len() > segments.len() && matches!(segments.last(), Some(&"{volume}" | &"{cidr}"));
        (spans || given.len() == segments.len())
            && route.method == method
            && segments.iter().zip(&given).all(|(wanted, got)| wanted == got || wanted.starts_with('{'))
    })?;
    let path_params =
        entry.segments.iter().enumerate().filter_map(|(at, segment)| match placeholder(segment)? {
            name @ ("volume" | "cidr") => Some((name, given.get(at..)?.join("/"))),
            name => Some((name, (*given.get(at)?).to_owned())),
        });
    Some(Matched { route: entry.route, entry, path_params: path_params.collect() })
}

impl Matched {
    /// Gives the whole body of the reply.
    pub(crate) fn answer(self, state: &mut State, asked: Asked<'_>) -> ApiResult {
        let values = self.all_params(state, asked.params)?;
        let mut call = Call::new(self.route, asked.who, asked.fingerprint, &values);
        call.upload = asked.upload.cloned();
        if let Some((template, privileges)) = self.route.needs {
            let parts =
                template.split('/').map(|part| placeholder(part).map_or(part, |name| call.given(name)));
            let path = parts.collect::<Vec<_>>().join("/");
            // Nobody holds a privilege on a path that no ACL could name.
            if !path.chars().all(|c| c.is_alphanumeric() || "/._-".contains(c)) {
                return Err(ApiError::forbidden(&format!(", {privileges}")));
            }
            state.require(asked.who, &path, privileges)?;
        }
        // Proxmox parses a user's name to check the privileges over it, and so before it validates.
        if let Some(user) = call.text("userid").filter(|_| self.route.path.starts_with("/access/users")) {
            check_format("pve-userid", user).map_err(ApiError::failed)?;
        }
        if self.route.proxied
            && self.route.path.starts_with("/nodes/{node}")
            && !state.node(call.node())?.is_online()
        {
            return Err(ApiError::new(595, "No route to host"));
        }
        self.validate(state.version, &values)?;
        match asked.schema_refusal {
            Some(Refusal::NoRoute(text)) => return Err(ApiError::new(501, text)),
            Some(Refusal::Parameters(errors)) => return Err(ApiError::parameters(errors.clone())),
            None => {}
        }
        let mut envelope = Map::new();
        envelope.insert("data".into(), (self.route.handler)(state, &call)?);
        envelope.extend(call.total.get().map(|total| ("total".into(), total.into())));
        envelope.extend(call.changes.take().map(|diff| ("changes".into(), diff.into())));
        Ok(envelope.into())
    }

    fn all_params(&self, state: &State, sent: &Map<String, Value>) -> ApiResult<Map<String, Value>> {
        let mut values = sent.clone();
        for (name, value) in &self.path_params {
            if sent.get(*name).is_some_and(|repeated| scalar(repeated).as_deref() != Some(value)) {
                let conflict = "duplicate parameter (already defined in URI) with conflicting values!";
                return Err(ApiError::parameter(name, conflict));
            }
            let value =
                if (*name, value.as_str()) == ("node", "localhost") { state.entry_node() } else { value };
            values.insert((*name).into(), value.into());
        }
        Ok(values)
    }

    fn validate(&self, version: Version, values: &Map<String, Value>) -> ApiResult<()> {
        let checks = if version == Version::V8 { &self.entry.checks_8 } else { &self.entry.checks_9 };
        let checks = checks.get_or_init(|| Properties::declared(self.route.schema(version)));
        let errors = checks.check("", values, false, version);
        if errors.is_empty() { Ok(()) } else { Err(ApiError::parameters(errors)) }
    }
}
