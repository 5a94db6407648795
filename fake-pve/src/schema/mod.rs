//! Proxmox's own API schema, and the check of a request against it.

mod calendar;
mod compare;
pub(crate) mod format;
mod pattern;
mod property;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Map, Value};

pub(crate) use calendar::CalendarEvent;
pub(crate) use format::check_format;
use property::{Errors, Flag};
pub(crate) use property::{Properties, indexed_keys, scalar};

use crate::state::values::Version;

/// The API as Proxmox describes it. A clone shares the tree and its compiled patterns.
#[derive(Clone)]
pub struct ApiSchema {
    root: Arc<Branch>,
    /// The text that it was read from, as `apidoc.js`.
    script: Arc<str>,
}

/// Why Proxmox would turn a request away before its handler runs.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Refusal {
    /// The text of the 501.
    NoRoute(String),
    /// The `errors` of the 400, by parameter.
    Parameters(BTreeMap<String, String>),
}

#[derive(Debug, thiserror::Error)]
pub enum SchemaError {
    #[error("cannot read the API schema {}: {cause}", path.display())]
    Unreadable { path: PathBuf, cause: io::Error },
    #[error("not a Proxmox API schema (a node's apidoc.js, or the JSON array in it): {0}")]
    Malformed(String),
}

impl ApiSchema {
    pub fn load(path: &Path) -> Result<Self, SchemaError> {
        let mut text = String::new();
        std::fs::File::open(path)
            .and_then(|file| encoding_rs_io::DecodeReaderBytes::new(file).read_to_string(&mut text))
            .map_err(|cause| SchemaError::Unreadable { path: path.to_owned(), cause })?;
        Self::parse(&text)
    }

    /// Reads the first JSON array in `text`, which in `apidoc.js` stands between a declaration and
    /// the viewer's code.
    pub fn parse(text: &str) -> Result<Self, SchemaError> {
        let array = text.find('[').map_or("", |start| &text[start..]);
        let children = Vec::<Branch>::deserialize(&mut serde_json::Deserializer::from_str(array))
            .map_err(|error| SchemaError::Malformed(error.to_string()))?;
        if children.is_empty() {
            return Err(SchemaError::Malformed("it lists no routes".into()));
        }
        let root = Arc::new(Branch { path: String::new(), info: BTreeMap::new(), children });
        Ok(Self { root, script: format!("const apiSchema = {array}").into() })
    }

    pub(crate) fn script(&self) -> &str {
        &self.script
    }

    /// Checks a request. `path` is percent-decoded and has no `/api2/json`; `params` are those of
    /// the query and the body.
    pub fn check(&self, method: &str, path: &str, params: &Map<String, Value>) -> Result<(), Refusal> {
        let no_route = || Refusal::NoRoute(format!("Method '{method} {path}' not implemented"));
        let (branch, path_params) = self.root.descend(path).ok_or_else(no_route)?;
        let parameters = &branch.info.get(method).ok_or_else(no_route)?.parameters;

        let mut errors = Errors::new();
        let mut params = params.clone();
        for (name, value) in path_params {
            let repeated = params.insert(name.to_owned(), value.as_str().into());
            if repeated.as_ref().and_then(property::scalar).is_some_and(|other| other != value) {
                errors.insert(name.to_owned(), "duplicate parameter (already defined in URI)".into());
            }
        }
        let open = parameters.additional_properties.is_none_or(|flag| flag.0);
        // The schema does not say which version it is of, so a named format may follow either's rule.
        let on = |version| parameters.properties.check("", &params, open, version);
        let on_9 = on(Version::V9);
        if !on_9.is_empty() && !on(Version::V8).is_empty() {
            errors.extend(on_9);
        }
        if errors.is_empty() { Ok(()) } else { Err(Refusal::Parameters(errors)) }
    }

    /// The parameters of a route such as `/nodes/{node}/status`, with indexed keys as `net[n]`.
    pub fn parameters(&self, method: &str, template: &str) -> Option<Vec<&str>> {
        Some(self.properties(method, template)?.names().collect())
    }

    pub(crate) fn properties(&self, method: &str, template: &str) -> Option<&Properties> {
        let (branch, _) = self.root.descend(template).filter(|(branch, _)| branch.path == template)?;
        Some(&branch.info.get(method)?.parameters.properties)
    }
}

impl fmt::Debug for ApiSchema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ApiSchema").finish_non_exhaustive()
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoRoute(text) => f.write_str(text),
            Self::Parameters(errors) => {
                f.write_str("Parameter verification failed.")?;
                errors.iter().try_for_each(|(name, text)| write!(f, " {name}: {}.", text.trim_end()))
            }
        }
    }
}

#[derive(Deserialize)]
struct Branch {
    path: String,
    #[serde(default)]
    info: BTreeMap<String, Operation>,
    #[serde(default)]
    children: Vec<Branch>,
}

#[derive(Deserialize)]
struct Operation {
    #[serde(default)]
    parameters: Parameters,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Parameters {
    #[serde(default)]
    properties: Properties,
    additional_properties: Option<Flag>,
}

impl Branch {
    /// The branch that serves `path`, and the values of its placeholders.
    fn descend(&self, path: &str) -> Option<(&Self, Vec<(&str, String)>)> {
        let mut branch = self;
        let mut values = Vec::new();
        let mut segments = path.split('/').filter(|segment| !segment.is_empty());
        while let Some(segment) = segments.next() {
            let literal = branch.children.iter().find(|child| child.segment() == segment);
            branch =
                literal.or_else(|| branch.children.iter().find(|child| child.placeholder().is_some()))?;
            match branch.placeholder() {
                // A volume id and an IP set's network are the values that may hold slashes.
                Some(name @ ("volume" | "cidr")) => {
                    let rest: Vec<_> = std::iter::once(segment).chain(segments.by_ref()).collect();
                    values.push((name, rest.join("/")));
                }
                Some(name) => values.push((name, segment.to_owned())),
                None => {}
            }
        }
        Some((branch, values))
    }

    fn segment(&self) -> &str {
        self.path.rsplit_once('/').map_or(&self.path, |(_, last)| last)
    }

    fn placeholder(&self) -> Option<&str> {
        self.segment().strip_prefix('{')?.strip_suffix('}')
    }
}
