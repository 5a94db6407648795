//! The calls that a run lists. All that is wrong with their form is found here, before any connection.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

use super::{Tool, arguments::Arguments};
use crate::{
    config::Tier,
    error::{Error, Result, quoted},
    ids::Vmid,
    outline::json_in,
    pve::split_list,
};

/// The argument of a run that lists its calls.
pub(in crate::engine) const CALLS: &str = "calls";

/// The arguments that hold ids of guests.
const GUEST_IDS: [&str; 6] = ["vmid", "new_vmid", "source_vmid", "sid", "vmids", "vms"];
/// The other arguments that hold an id, each with a valid one that stands in until a reference can be followed.
const OTHER_IDS: [(&str, &str); 5] = [
    ("node", "pve"),
    ("target", "pve"),
    ("target_node", "pve"),
    ("id", "100-0"),
    ("upid", "UPID:pve:00000001:00000001:00000001:qmstart:100:root@pam:"),
];
/// The key under which a bulk action lists the guests that it has done.
const DONE: &str = "done";
/// In seconds. It is also the most that `wait_timeout` allows.
const LONGEST_WAIT: u64 = 3600;

pub(in crate::engine) struct ListedCall {
    /// Its place in the list, from 1.
    pub number: usize,
    pub tool: &'static Tool,
    /// As they were given, with each reference in its place. Only [`Self::arguments`] can be prepared.
    pub given: Arguments,
}

/// `$1.new_vmid`
struct Reference<'a> {
    call: usize,
    key: &'a str,
}

impl<'a> Reference<'a> {
    fn parse(value: &'a Value) -> Option<Self> {
        let (call, key) = value.as_str()?.trim().strip_prefix('$')?.split_once('.')?;
        Some(Self { call: call.parse().ok()?, key })
    }

    fn check(&self, from: usize) -> Result<(), String> {
        if !(1..from).contains(&self.call) {
            return Err(format!("`${}` is no earlier call; the first call is `$1`", self.call));
        }
        // Any other key could carry a secret, such as a new token's, into a request and the audit log.
        if is_id(self.key) || self.key == DONE {
            return Ok(());
        }
        let keys: Vec<_> =
            GUEST_IDS.into_iter().chain(OTHER_IDS.map(|(name, _)| name)).chain([DONE]).collect();
        Err(format!("a reference cannot take the key {}, only {}", quoted(self.key), keys.join(", ")))
    }

    fn follow(&self, results: &[Value]) -> Result<Value> {
        let holds_ids = |value: &Value| match value {
            Value::Number(_) => true,
            Value::String(text) => !text.is_empty(),
            // An empty selection of guests must never be taken for no selection.
            Value::Array(items) => !items.is_empty() && items.iter().all(Value::is_number),
            _ => false,
        };
        let result = results.get(self.call - 1).unwrap_or(&Value::Null);
        let ids = &result[self.key];
        let count = result["counts"][self.key].as_u64();
        if ids.as_array().zip(count).is_some_and(|(ids, count)| (ids.len() as u64) < count) {
            let message = format!("The list `{}` of call {} was cut to fit a reply.", self.key, self.call);
            return Err(Error::input(message).adding("Select the guests as that call did."));
        }
        if holds_ids(ids) {
            return Ok(ids.clone());
        }
        let entries = result.as_object().into_iter().flatten().filter(|(_, ids)| holds_ids(ids));
        Err(self.not_among(entries.map(|(key, _)| key.as_str())))
    }

    fn not_among<'k>(&self, keys: impl Iterator<Item = &'k str>) -> Error {
        let keys: Vec<_> =
            keys.filter(|key| is_id(key) || *key == DONE).map(|key| format!("`{key}`")).collect();
        let others = if keys.is_empty() { String::new() } else { format!(" It has {}.", keys.join(", ")) };
        Error::input(format!("The result of call {} has no id under `{}`.{others}", self.call, self.key))
    }
}

fn is_id(name: &str) -> bool {
    stand_in_for(name).is_some()
}

fn stand_in_for(argument: &str) -> Option<Value> {
    let other = OTHER_IDS.iter().find(|(name, _)| *name == argument).map(|(_, id)| Value::from(*id));
    other.or_else(|| GUEST_IDS.contains(&argument).then(|| 100.into()))
}

/// The entries of a result that hold ids.
pub(in crate::engine) fn ids_in(result: &Value) -> Map<String, Value> {
    let entries = result.as_object().into_iter().flatten().filter(|(key, id)| is_id(key) && !id.is_null());
    entries.map(|(key, id)| (key.clone(), id.clone())).collect()
}

/// The items of a list, or a single value as its only item.
fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// The arguments with each reference replaced. Text in any argument that is no id stays as it is.
fn replacing_references(
    arguments: &Map<String, Value>,
    mut replacement: impl FnMut(&str, Reference) -> Result<Value>,
) -> Result<Map<String, Value>> {
    let mut arguments = arguments.clone();
    for (name, value) in arguments.iter_mut().filter(|(name, _)| is_id(name)) {
        let mut replaced = Vec::new();
        for item in items(value) {
            replaced.push(match Reference::parse(item) {
                Some(reference) => replacement(name.as_str(), reference)?,
                None => item.clone(),
            });
        }
        *value = match value.is_array() {
            true => replaced.iter().flat_map(items).cloned().collect(),
            false => replaced.pop().unwrap_or_default(),
        };
    }
    Ok(arguments)
}

impl ListedCall {
    /// The error says why `item` is no call at all. Mistakes in a call's arguments stay with the arguments.
    pub(super) fn read(tools: &'static [Tool], number: usize, item: &Value) -> Result<Self> {
        let mut keys = item.as_object().into_iter().flat_map(Map::keys);
        if let Some(key) = keys.find(|key| !["tool", "arguments"].contains(&key.as_str())) {
            return Err(Error::input(format!(
                "unknown key {} (a call has `tool` and `arguments`)",
                quoted(key)
            )));
        }
        let name = item["tool"].as_str().ok_or_else(|| Error::input("`tool` is required"))?;
        let short_name = name.trim().trim_start_matches("proxmox_");
        let tool = tools.iter().find(|tool| tool.name.trim_start_matches("proxmox_") == short_name);
        let tool = tool.ok_or_else(|| Error::input(format!("there is no tool {}", quoted(name))))?;
        if tool.makes_other_calls() {
            return Err(Error::input(format!(
                "{} takes calls itself, so it cannot be one of a run",
                tool.name
            )));
        }
        let raw = match &item["arguments"] {
            Value::Null => Some(Value::from(Map::new())),
            Value::String(text) => json_in(text),
            other => Some(other.clone()),
        };
        let Some(Value::Object(mut raw)) = raw else {
            return Err(Error::input("`arguments` must be an object"));
        };
        // The run's own flags decide, and it awaits every call.
        let is_overruled =
            |name: &str| ["confirm", "destructive"].contains(&name) || (name == "wait" && tool.is_gated());
        raw.retain(|name, _| !is_overruled(name));
        let with_stand_ins = replacing_references(&raw, |name, reference| {
            reference.check(number).map_err(|mistake| Error::input(format!("`{name}`: {mistake}")))?;
            Ok(stand_in_for(name).unwrap_or_default())
        })?;
        let mut given = Arguments::read(tool, with_stand_ins);
        for (name, value) in raw.into_iter().filter(|(name, value)| !references_in(name, value).is_empty()) {
            if let Some(stand_in) = given.values.get_mut(&name) {
                *stand_in = value;
            }
        }
        Ok(Self { number, tool, given })
    }

    pub(in crate::engine) fn tier(&self) -> Tier {
        self.given.need.tier
    }

    /// The numbers of the calls to whose results it refers.
    pub(in crate::engine) fn sources(&self) -> Vec<usize> {
        self.references().map(|reference| reference.call).collect()
    }

    fn references(&self) -> impl Iterator<Item = Reference<'_>> {
        self.given.values.iter().flat_map(|(name, value)| references_in(name, value))
    }

    /// The error of a reference that will find nothing. `keys_of` gives the keys of the result of the call with a
    /// number, if they are known beforehand.
    pub(in crate::engine) fn dead_reference(
        &self,
        keys_of: impl Fn(usize) -> Option<Vec<String>>,
    ) -> Option<Error> {
        self.references().find_map(|reference| {
            let keys = keys_of(reference.call).filter(|keys| keys.iter().all(|key| key != reference.key))?;
            Some(reference.not_among(keys.iter().map(String::as_str)))
        })
    }

    /// The arguments to make the call with. `results` are those of the calls before it.
    pub(in crate::engine) fn arguments(&self, results: &[Value]) -> Result<Arguments> {
        let mut values = replacing_references(&self.given.values, |_, reference| reference.follow(results))?;
        let schema = self.tool.input_schema();
        let takes = |name: &str| self.tool.is_gated() && schema["properties"].get(name).is_some();
        if takes("wait") {
            values.insert("wait".into(), true.into());
        }
        if takes("wait_timeout") {
            values.entry("wait_timeout").or_insert(LONGEST_WAIT.into());
        }
        let arguments = Arguments::read(self.tool, values);
        arguments.check()?;
        if arguments.need.tier > self.tier() {
            return Err(Error::input("This call's tier depends on an id, so give that id and no reference."));
        }
        Ok(arguments)
    }
}

fn references_in<'a>(name: &str, value: &'a Value) -> Vec<Reference<'a>> {
    items(value).iter().filter(|_| is_id(name)).filter_map(Reference::parse).collect()
}

impl Arguments {
    /// The guests that the arguments name by their ids.
    pub(in crate::engine) fn guest_ids(&self) -> BTreeSet<Vmid> {
        let mut ids = BTreeSet::new();
        for item in GUEST_IDS.iter().filter_map(|name| self.values.get(*name)).flat_map(items) {
            let text = item.as_str().map_or_else(|| item.to_string(), str::to_owned);
            // An HA resource's id has a prefix, as in `vm:100`.
            ids.extend(split_list(&text).filter_map(|id| id.rsplit(':').next()?.parse::<Vmid>().ok()));
        }
        ids
    }
}
