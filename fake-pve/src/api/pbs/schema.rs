//! PBS's own API schema, and the check of a request against it.

use std::fmt;
use std::io::Read as _;
use std::path::Path;
use std::sync::Arc;

use serde::Deserialize as _;
use serde_json::Value;

use super::params::{self, Kind, Param, Rule, Sent};
use super::{fit, segments};
use crate::schema::SchemaError;

/// The API as Proxmox Backup Server describes it. A clone shares the tree.
#[derive(Clone)]
pub struct PbsSchema(Arc<Value>);

impl PbsSchema {
    /// Reads a server's `apidoc.js`, or the JSON array in it.
    pub fn load(path: &Path) -> Result<Self, SchemaError> {
        let mut text = String::new();
        std::fs::File::open(path)
            .and_then(|file| encoding_rs_io::DecodeReaderBytes::new(file).read_to_string(&mut text))
            .map_err(|cause| SchemaError::Unreadable { path: path.to_owned(), cause })?;
        let array = text.find('[').map_or("", |start| &text[start..]);
        let tree = Value::deserialize(&mut serde_json::Deserializer::from_str(array))
            .map_err(|error| SchemaError::Malformed(error.to_string()))?;
        let schema = Self(Arc::new(tree));
        match schema.branch("/admin/datastore") {
            Some(_) => Ok(schema),
            None => Err(SchemaError::Malformed("it lacks a backup server's /admin/datastore".into())),
        }
    }

    pub(crate) fn script(&self) -> String {
        format!("var apiSchema = {};", self.0)
    }

    /// The branch that serves a path. A literal segment wins over a placeholder.
    fn branch(&self, path: &str) -> Option<&Value> {
        // A server's own file has one branch at its top, for `/`.
        let root = self.0.get(0).filter(|first| first["path"] == "/");
        let mut children = root.map_or(&*self.0, |root| &root["children"]);
        let mut found = root;
        for segment in segments(path) {
            let ending = |end: &str| children.as_array()?.iter().find(|child| template(child).ends_with(end));
            let child = ending(&format!("/{segment}")).or_else(|| ending("}"))?;
            children = &child["children"];
            found = Some(child);
        }
        found
    }

    /// The parameters of the operation that serves a path, and the path's template.
    pub(super) fn operation(&self, method: &str, path: &str) -> Option<(Vec<Param>, &str)> {
        let branch = self.branch(path)?;
        let properties = branch["info"].get(method)?["parameters"]["properties"].as_object();
        Some((
            properties.into_iter().flatten().map(|(name, property)| param(name, property)).collect(),
            template(branch),
        ))
    }

    /// Why PBS would turn a request away before its handler runs.
    pub(crate) fn refusal(&self, method: &str, path: &str, sent: &Sent) -> Option<String> {
        let Some((params, template)) = self.operation(method, path) else {
            return Some(format!("Path '/api2/json{path}' not found."));
        };
        let mut in_path = fit(template, path).unwrap_or_default();
        in_path.retain(|(name, _)| params.iter().any(|param| param.name == *name));
        params::check(&params, sent, &in_path).err().map(|error| error.message)
    }
}

fn template(branch: &Value) -> &str {
    branch["path"].as_str().unwrap_or_default()
}

fn param(name: &str, property: &Value) -> Param {
    let is_array = property["type"] == "array";
    let item = if is_array { &property["items"] } else { property };
    let rule = match (item["enum"].as_array(), item["pattern"].as_str()) {
        (Some(choices), _) => {
            Rule::Choices(choices.iter().filter_map(Value::as_str).map(String::from).collect())
        }
        (None, Some(pattern)) => Rule::Regex(pattern.trim_matches('/').to_owned()),
        (None, None) => Rule::Any,
    };
    let kind = match item["type"].as_str() {
        Some("boolean") => Kind::Flag,
        Some("integer") => Kind::Integer(item["minimum"].as_i64(), item["maximum"].as_i64()),
        _ => Kind::Text(item["minLength"].as_i64(), item["maxLength"].as_i64(), rule),
    };
    let is_optional = property["optional"] == 1 || property["optional"] == true;
    Param { name: name.to_owned(), is_required: !is_optional, is_array, kind }
}

impl fmt::Debug for PbsSchema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("PbsSchema").finish_non_exhaustive()
    }
}
