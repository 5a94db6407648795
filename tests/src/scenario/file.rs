//! The keys of a scenario file, and reading one.

use std::{collections::BTreeMap, fs::File, io::Read, path::Path};

use anyhow::{Context, Result, anyhow, ensure};
use fake_pve::{Fault, Version};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::{Map, Value};
use toml::{Spanned, Table};

use super::request::RequestPattern;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Scenario {
    format: Spanned<u32>,
    pub about: String,
    pub cluster: Option<String>,
    pub state: Option<Spanned<Table>>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    pub token: Option<Table>,
    #[serde(default)]
    pub pbs: bool,
    pub pbs_token: Option<Table>,
    pub only: Option<Version>,
    #[serde(rename = "step")]
    pub steps: Vec<Spanned<Step>>,
    #[serde(skip)]
    source: Source,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Step {
    pub call: String,
    #[serde(default, deserialize_with = "table_or_json_text")]
    pub args: Map<String, Value>,
    /// The place of a call in an earlier reply, such as `1/undo/0`: the step's number, then a JSON pointer.
    pub offered: Option<String>,
    pub only: Option<Version>,
    pub given: Option<Table>,
    #[serde(default)]
    pub faults: Vec<Fault>,
    pub settle: Option<bool>,
    pub approval: Option<Answer>,
    #[serde(default)]
    pub asks: Vec<String>,
    pub while_asked: Option<Table>,
    pub refused: Option<String>,
    pub error: Option<String>,
    pub result: Option<Value>,
    #[serde(default)]
    pub says: Vec<String>,
    #[serde(default)]
    pub never_says: Vec<String>,
    #[serde(default)]
    pub sends: Vec<RequestPattern>,
    #[serde(default)]
    pub any_order: bool,
    #[serde(default)]
    pub reads: Vec<RequestPattern>,
    pub requests: Option<usize>,
    pub max_requests: Option<usize>,
    #[serde(default)]
    pub enters: Vec<u32>,
    #[serde(default)]
    pub lost: Vec<String>,
    pub state: Option<Value>,
    #[serde(default)]
    pub schema_refuses: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Answer {
    Accept,
    Decline,
}

#[derive(Default)]
struct Source {
    name: String,
    text: String,
}

impl Scenario {
    pub(super) fn read(path: &Path, name: &str) -> Result<Self> {
        let mut text = String::new();
        let mut decoder = encoding_rs_io::DecodeReaderBytesBuilder::new();
        File::open(path)
            .and_then(|file| decoder.strip_bom(true).build(file).read_to_string(&mut text))
            .with_context(|| format!("cannot read {name}"))?;
        let parsed = toml::from_str::<Self>(&text);
        let source = Source { name: name.to_owned(), text };
        let scenario = match parsed {
            Ok(scenario) => Self { source, ..scenario },
            Err(cause) => {
                return Err(anyhow!("{}: {cause}", source.place(cause.span().unwrap_or(0..0).start)));
            }
        };
        scenario.check_keys()?;
        Ok(scenario)
    }

    /// Keys that would leave an expectation unchecked.
    fn check_keys(&self) -> Result<()> {
        let name = &self.source.name;
        ensure!(
            *self.format.get_ref() == 1,
            "{}: `format`: only format 1 is known",
            self.place(&self.format)
        );
        ensure!(!self.steps.is_empty(), "{name}: `step`: there is none");
        for spanned in &self.steps {
            let (step, place) = (spanned.get_ref(), self.place(spanned));
            ensure!(
                step.refused.is_none() || step.error.is_none(),
                "{place}: `refused` and `error` exclude each other"
            );
            let is_about_question = !step.asks.is_empty() || step.while_asked.is_some();
            ensure!(
                step.approval.is_some() || !is_about_question,
                "{place}: `asks` and `while_asked` need `approval`"
            );
            let never_runs = self.only.zip(step.only).is_some_and(|(of_file, of_step)| of_file != of_step);
            ensure!(!never_runs, "{place}: `only`: the file never runs on this step's version");
        }
        Ok(())
    }

    /// `file:line` of a value.
    pub(super) fn place<T>(&self, value: &Spanned<T>) -> String {
        self.source.place(value.span().start)
    }

    /// `file:line` of a key of a step, or of the step where it lacks that key.
    pub(super) fn place_of_key(&self, step: &Spanned<Step>, key: &str) -> String {
        let start = step.span().start;
        let next_step = self.steps.iter().map(|other| other.span().start).find(|other| *other > start);
        let text = &self.source.text[start..next_step.unwrap_or(self.source.text.len())];
        let key_line = text.find(&format!("\n{key} ")).map_or(0, |newline| newline + 1);
        self.source.place(start + key_line)
    }
}

impl Source {
    fn place(&self, offset: usize) -> String {
        let line = 1 + self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count();
        format!("{}:{line}", self.name)
    }
}

fn table_or_json_text<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Map<String, Value>, D::Error> {
    match Value::deserialize(deserializer)? {
        Value::String(text) => serde_json::from_str(&text),
        table => serde_json::from_value(table),
    }
    .map_err(D::Error::custom)
}
