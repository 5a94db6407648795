//! Cluster files: loading one, merging an overlay into it, and saying where a mistake is.

mod complete;
mod generated;
mod memory;
mod overlay;
mod pbs;
mod pieces;

use std::io::Read as _;

use serde_json::Value;

use crate::error::Error;
use crate::state::Cluster;
use overlay::Draft;
use pieces::{Pieces, SyntaxError, line_at};

/// The version of the file format.
const FORMAT: u32 = 1;

/// A recording of 10,000 guests has about 10 MiB.
const LARGEST_FILE: usize = 256 << 20;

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
            .and_then(|file| encoding_rs_io::DecodeReaderBytes::new(file).take(LARGEST_FILE as u64 + 1).read_to_string(&mut text))
            .map_err(|cause| {
                Error::Cluster(format!(
                    "cannot read cluster file `{name_or_file}`: {cause}; the built-in clusters are {BUILT_IN_NAMES}"
                ))
            })?;
        Self::parse(&text, name_or_file)
    }

    /// Reads the text of a cluster file; errors call it `origin`.
    pub fn parse(text: &str, origin: &str) -> Result<Self, Error> {
        if text.len() > LARGEST_FILE {
            return Err(Error::Cluster(format!(
                "{origin}: a cluster file may have {} MiB",
                LARGEST_FILE >> 20
            )));
        }
        let misspelt = |SyntaxError(offset, problem)| {
            let line = line_at(text, offset);
            // Escaped, so that an invisible character shows.
            let excerpt: String = text.lines().nth(line - 1).unwrap_or_default().chars().take(80).collect();
            Error::Cluster(format!("{origin}:{line}: {problem}, in {excerpt:?}"))
        };
        let wrong = |mistake: Mistake| {
            Error::Cluster(match &mistake.keys[..] {
                [] => format!("{origin}: {mistake}"),
                keys => format!("{origin}:{}: {mistake}", Pieces::of(text).line_of(keys)),
            })
        };
        let mut tables = Pieces::of(text).map(|piece| piece.map(|(_, table)| table).map_err(misspelt));
        let mut first = tables.next().transpose()?.unwrap_or_default();
        let base = Self::base_of(&mut first).map_err(wrong)?;
        let mut draft = Draft::of(&base);
        std::iter::once(Ok(first)).chain(tables).try_for_each(|table| draft.add(table?).map_err(wrong))?;
        draft.finish().map_err(wrong)
    }

    /// Merges tables key by key; any other value replaces the old one, and `"<remove>"` takes its key away.
    /// After an error the cluster is as it was.
    pub fn merge(&mut self, overlay: toml::Table) -> Result<(), Error> {
        if !overlay.is_empty() {
            let mut draft = Draft::of(self);
            *self = draft
                .add(overlay)
                .and_then(|()| draft.finish())
                .map_err(|mistake| Error::Cluster(mistake.to_string()))?;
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

    /// The cluster that a file with these top keys extends.
    fn base_of(table: &mut toml::Table) -> Result<Self, Mistake> {
        if table.get("format").and_then(toml::Value::as_integer) != Some(FORMAT.into()) {
            return Err(Mistake::new(
                &["format"],
                format!("this program reads files that say `format = {FORMAT}`"),
            ));
        }
        let Some(base) = table.remove("extends") else { return Ok(Self::default()) };
        let unknown = || Error::Cluster(format!("{base} is not built in; there are {BUILT_IN_NAMES}"));
        let base = base.as_str().and_then(Self::built_in).unwrap_or_else(|| Err(unknown()));
        base.map_err(|error| Mistake::new(&["extends"], error.to_string()))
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
}

impl std::fmt::Display for Mistake {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.keys[..] {
            [] => f.write_str(&self.problem),
            keys => write!(f, "{}: {}", keys.join("."), self.problem),
        }
    }
}
