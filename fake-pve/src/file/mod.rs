//! Cluster files: loading one, merging an overlay into it, and saying where a mistake is.

mod complete;
mod generated;

use std::io::Read as _;

use serde_json::Value;
use serde_path_to_error::Segment;
use toml::de::{DeTable, DeValue};

use crate::error::Error;
use crate::state::Cluster;
use crate::state::guest::{Kind, Vmid};

/// The version of the file format.
const FORMAT: u32 = 1;

/// In an overlay, this value takes its key away.
const REMOVE: &str = "<remove>";

const BUILT_IN: &[(&str, &str)] = &[
    ("homelab", include_str!("../../clusters/homelab.toml")),
    ("single", include_str!("../../clusters/single.toml")),
    ("degraded", include_str!("../../clusters/degraded.toml")),
];
const BUILT_IN_NAMES: &str = "homelab, single, degraded and generated:GUESTS[:NODES]";

impl Cluster {
    /// Loads a built-in cluster by name, or a cluster file by path.
    pub fn load(name_or_file: &str) -> Result<Self, Error> {
        if let Some(cluster) = Self::built_in(name_or_file) {
            return cluster;
        }
        let mut text = String::new();
        std::fs::File::open(name_or_file)
            .and_then(|file| encoding_rs_io::DecodeReaderBytes::new(file).read_to_string(&mut text))
            .map_err(|cause| {
                Error::Cluster(format!(
                    "cannot read cluster file `{name_or_file}`: {cause}; the built-in clusters are {BUILT_IN_NAMES}"
                ))
            })?;
        Self::parse(&text, name_or_file)
    }

    /// Reads the text of a cluster file; errors call it `origin`.
    pub fn parse(text: &str, origin: &str) -> Result<Self, Error> {
        let table: toml::Table = text.parse().map_err(|error: toml::de::Error| {
            let line = line_at(text, error.span().map_or(0, |span| span.start));
            // Escaped, so that an invisible character shows.
            let excerpt: String = text.lines().nth(line - 1).unwrap_or_default().chars().take(80).collect();
            Error::Cluster(format!("{origin}:{line}: {}, in {excerpt:?}", error.message()))
        })?;
        Self::from_table(table)
            .map_err(|mistake| Error::Cluster(format!("{origin}:{}: {mistake}", mistake.line(text))))
    }

    /// Merges tables key by key; any other value replaces the old one, and `"<remove>"` takes its key away.
    /// After an error the cluster is as it was.
    pub fn merge(&mut self, overlay: toml::Table) -> Result<(), Error> {
        if !overlay.is_empty() {
            *self = self.merged(overlay).map_err(|mistake| Error::Cluster(mistake.to_string()))?;
        }
        Ok(())
    }

    /// The cluster in the shape of its file.
    pub fn to_value(&self) -> Value {
        let mut value = serde_json::to_value(self).unwrap_or_default();
        drop_nulls(&mut value);
        value
    }

    fn built_in(name: &str) -> Option<Result<Self, Error>> {
        if let Some(size) = name.strip_prefix("generated:") {
            return Some(generated::generate(size));
        }
        BUILT_IN.iter().find(|(known, _)| *known == name).map(|(_, text)| Self::parse(text, name))
    }

    fn from_table(mut table: toml::Table) -> Result<Self, Mistake> {
        if table.get("format").and_then(toml::Value::as_integer) != Some(FORMAT.into()) {
            return Err(Mistake::new(
                &["format"],
                format!("this program reads files that say `format = {FORMAT}`"),
            ));
        }
        let Some(base) = table.remove("extends") else { return Self::default().merged(table) };
        let unknown = || Error::Cluster(format!("{base} is not built in; there are {BUILT_IN_NAMES}"));
        let base = base.as_str().and_then(Self::built_in).unwrap_or_else(|| Err(unknown()));
        base.map_err(|error| Mistake::new(&["extends"], error.to_string()))?.merged(table)
    }

    fn merged(&self, overlay: toml::Table) -> Result<Self, Mistake> {
        check_guest_keys(&overlay)?;
        let mut value = self.to_value();
        merge_into(&mut value, overlay.into());
        let mut merged: Self = serde_path_to_error::deserialize(value).map_err(|error| {
            let keys = error.path().iter().filter_map(|segment| match segment {
                Segment::Map { key } => Some(key.clone()),
                Segment::Seq { index } => Some(index.to_string()),
                _ => None,
            });
            Mistake { keys: keys.collect(), problem: error.inner().to_string() }
        })?;
        merged.complete(self)?;
        Ok(merged)
    }
}

/// Serde would refuse such a key without naming it.
fn check_guest_keys(overlay: &toml::Table) -> Result<(), Mistake> {
    for kind in Kind::BOTH.map(Kind::name) {
        let mut keys =
            overlay.get(kind).and_then(toml::Value::as_table).into_iter().flat_map(|guests| guests.keys());
        if let Some(key) = keys.find(|key| !key.parse::<Vmid>().is_ok_and(|vmid| vmid.to_string() == **key)) {
            return Err(Mistake::new(&[kind, key], "a guest's key is its id, from 100 to 999999999".into()));
        }
    }
    Ok(())
}

fn merge_into(target: &mut Value, overlay: toml::Value) {
    match overlay {
        toml::Value::Table(table) => {
            if !target.is_object() {
                *target = Value::Object(serde_json::Map::new());
            }
            let Some(object) = target.as_object_mut() else { return };
            for (key, value) in table {
                if value.as_str() == Some(REMOVE) {
                    object.remove(&key);
                } else {
                    merge_into(object.entry(key).or_insert(Value::Null), value);
                }
            }
        }
        toml::Value::Array(items) => {
            let converted = items.into_iter().map(|item| {
                let mut value = Value::Null;
                merge_into(&mut value, item);
                value
            });
            *target = converted.collect();
        }
        toml::Value::String(text) => *target = text.into(),
        toml::Value::Integer(number) => *target = number.into(),
        toml::Value::Float(number) => *target = number.into(),
        toml::Value::Boolean(flag) => *target = flag.into(),
        toml::Value::Datetime(time) => *target = time.to_string().into(),
    }
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(object) => {
            object.retain(|_, value| !value.is_null());
            object.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// What is wrong, and under which key.
#[derive(Debug)]
struct Mistake {
    keys: Vec<String>,
    problem: String,
}

impl Mistake {
    fn new(keys: &[&str], problem: String) -> Self {
        Self { keys: keys.iter().map(|key| (*key).to_owned()).collect(), problem }
    }

    /// The line of the deepest of its keys that the file has.
    fn line(&self, text: &str) -> usize {
        let Ok(root) = DeTable::parse(text) else { return 1 };
        let root = DeValue::Table(root.into_inner());
        let (mut value, mut offset) = (&root, 0);
        for key in &self.keys {
            let index = || value.get(key.parse::<usize>().ok()?);
            let Some(inner) = value.get(key.as_str()).or_else(index) else { break };
            (value, offset) = (inner.get_ref(), inner.span().start);
        }
        line_at(text, offset)
    }
}

impl std::fmt::Display for Mistake {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.keys.join("."), self.problem)
    }
}

fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
}
