//! Guests by name. A tool knows only ids: the engine turns the argument `guest` or `guests` into them before the
//! tool runs, and puts each guest's name beside its id in what the tool gives back.

use std::collections::BTreeSet;

use futures::FutureExt;
use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::Prepared;
use crate::{
    engine::{
        plan::{Action, Plan, Step, Target},
        reader::Reader,
    },
    error::{Error, Result, quoted},
    ids::Vmid,
    pve::{Row, split_list},
};

/// The result key for the name of the guest that a reply is about, and the argument that takes one name.
const GUEST: &str = "guest";
const GUESTS: &str = "guests";
/// A step on more guests names only the first.
const MOST_NAMED_IN_A_STEP: usize = 20;

/// The arguments that hold ids of guests: each one's name and type, and the argument that takes names in its place.
/// One that is for a guest yet to be made says so with `#[schemars(extend("new_guest" = true))]`.
const ID_ARGUMENTS: [(&str, &str, &str); 6] = [
    ("vmid", "integer", GUEST),
    ("source_vmid", "integer", GUEST),
    ("sid", "string", GUEST),
    ("vmids", "array", GUESTS),
    ("vms", "string", GUESTS),
    ("vmid", "string", GUESTS),
];

/// A tool's argument for ids of existing guests, and its twin for their names.
#[derive(Clone, Copy)]
pub(in crate::engine) struct GuestArgument {
    pub id: &'static str,
    id_type: &'static str,
    pub name: &'static str,
    /// A call needs the id or the name. A schema's `required` cannot say that.
    pub is_required: bool,
}

impl GuestArgument {
    /// From the schema that is derived from a tool's type.
    pub(super) fn of(derived: &Value) -> Option<Self> {
        let lists =
            |list: &Value, item: &str| list.as_array().is_some_and(|list| list.contains(&item.into()));
        ID_ARGUMENTS.into_iter().find_map(|(id, id_type, name)| {
            let property = &derived["properties"][id];
            let has_type = property["type"] == id_type || lists(&property["type"], id_type);
            let is_required = lists(&derived["required"], id);
            (has_type && !property.flag("new_guest")).then_some(Self { id, id_type, name, is_required })
        })
    }

    pub(super) fn schema(self) -> Value {
        match self.name {
            GUEST => json!({ "type": "string", "description": "Or by name." }),
            _ => json!({ "type": "array", "items": { "type": "string" }, "description": "Or by names." }),
        }
    }

    /// The names that a call gives, unless it does not use the argument. No guest's name has a comma.
    pub(super) fn names_in(self, values: &Map<String, Value>) -> Option<Vec<&str>> {
        match values.get(self.name)? {
            Value::Array(items) => {
                let names = items.iter().filter_map(Value::as_str).flat_map(|list| list.split(','));
                Some(names.map(str::trim).filter(|name| !name.is_empty()).collect())
            }
            name => Some(vec![name.as_str()?.trim()]).filter(|name| !name[0].is_empty()),
        }
    }

    /// The valid ids among those that a call gives. An HA resource's id has a prefix, as in `vm:100`.
    fn ids_in(self, values: &Map<String, Value>) -> Vec<Vmid> {
        let text = match values.get(self.id) {
            Some(Value::Array(ids)) => ids.iter().join(","),
            Some(Value::String(list)) => list.clone(),
            Some(id) => id.to_string(),
            None => String::new(),
        };
        split_list(&text).filter_map(|id| id.rsplit(':').next()?.parse().ok()).collect()
    }

    /// The ids in the form that the tool's own argument has.
    pub(super) fn value_of(self, ids: &[u32]) -> Value {
        match self.id_type {
            "integer" => json!(ids.first()),
            "array" => json!(ids),
            _ => ids.iter().join(",").into(),
        }
    }

    /// The call's arguments with ids for its names, if it has names. Lists add up; a single id and name must agree.
    pub(super) async fn resolved(
        self,
        reader: &Reader,
        values: &Map<String, Value>,
        will_write: bool,
    ) -> Result<Option<Map<String, Value>>> {
        let Some(names) = self.names_in(values) else { return Ok(None) };
        let named =
            if names.is_empty() { Vec::new() } else { reader.vmids_named(&names, will_write).await? };
        let given = self.ids_in(values);
        if let (GUEST, [given], [named]) = (self.name, &given[..], &named[..]) {
            let (id, name) = (self.id, quoted(&names.concat()));
            let mistake =
                format!("`{id}` is {given}, but the guest {name} is {named}. Give only one of the two.");
            return if given == named { Ok(None) } else { Err(Error::input(mistake)) };
        }
        let ids: Vec<_> = given.into_iter().chain(named).unique().map(Vmid::number).collect();
        let mut values = values.clone();
        values.insert(self.id.to_owned(), self.value_of(&ids));
        Ok(Some(values))
    }
}

/// Puts names beside the ids in a tool's answer, or in its plan's steps and reply. The words of the steps are what
/// previews, questions and the audit log show.
pub(super) async fn show(
    reader: &Reader,
    prepared: Prepared,
    argument: Option<GuestArgument>,
    values: &Map<String, Value>,
) -> Prepared {
    match prepared {
        Prepared::Answer(mut reply) => {
            reader.learn_names(subject_of(&reply).map(|(_, vmid)| vmid).filter(|_| argument.is_some())).await;
            name_subject(reader, &mut reply);
            Prepared::Answer(reply)
        }
        Prepared::Run => Prepared::Run,
        Prepared::Plan(plan) => {
            let given = argument.map(|argument| argument.ids_in(values)).unwrap_or_default();
            Prepared::Plan(with_names(reader, plan, &given).await)
        }
    }
}

async fn with_names(reader: &Reader, mut plan: Plan, given: &[Vmid]) -> Plan {
    let touched = plan.all_steps().into_iter().flat_map(|step| &step.touches).filter_map(Target::vmid);
    // An id that no inventory has shown is for a guest that the plan makes, unless none has been read yet. An approval
    // holds only while the words stay the same, so under approval they must not depend on what earlier calls have read.
    let may_ask = reader.context.policy.controls.approval_from.is_some();
    let existing = touched.filter(|vmid| may_ask || reader.context.cluster.hints.hint(*vmid).is_some());
    let wanted: Vec<Vmid> = existing.chain(given.iter().copied()).collect();
    reader.learn_names(wanted).await;
    name_steps(reader, &mut plan.steps, given.first().copied().filter(|_| given.len() == 1));
    let make_reply = plan.reply;
    plan.reply = Box::new(move |reader, outputs| {
        async move {
            let mut reply = make_reply(reader, outputs).await?;
            name_subject(reader, &mut reply);
            Ok(reply)
        }
        .boxed()
    });
    plan
}

/// A step may mention the call's `subject` without touching it, as a clone does its template.
fn name_steps(reader: &Reader, steps: &mut [Step], subject: Option<Vmid>) {
    for step in steps {
        let touched: BTreeSet<_> = step.touches.iter().filter_map(Target::vmid).collect();
        let mut unmentioned = Vec::new();
        for vmid in touched.iter().copied().take(MOST_NAMED_IN_A_STEP).chain(subject).unique() {
            let Some(name) = reader.seen_name(vmid) else { continue };
            let mention = format!(" {vmid} on ");
            // A second match would be in the caller's own text, which has to stay as it is.
            if step.words.matches(&mention).count() == 1 {
                step.words = step.words.replace(&mention, &format!(" {vmid} ({name}) on "));
            } else if touched.contains(&vmid) {
                unmentioned.push(format!("{vmid} is {name}"));
            }
        }
        if !unmentioned.is_empty() {
            step.words += &format!(" ({})", unmentioned.join(", "));
        }
        if let Action::Group { branches, .. } = &mut step.action {
            branches.iter_mut().for_each(|branch| name_steps(reader, branch, None));
        }
    }
}

/// The guest that a reply is about, and the position of its id among the reply's keys.
fn subject_of(reply: &Value) -> Option<(usize, Vmid)> {
    let mut entries = reply.as_object()?.iter().enumerate();
    let (position, (_, id)) = entries.find(|(_, (key, _))| *key == "vmid" || *key == "source_vmid")?;
    Some((position, id.as_i64()?.try_into().ok()?))
}

fn name_subject(reader: &Reader, reply: &mut Value) {
    if let Some((position, vmid)) = subject_of(reply)
        && let Some(name) = reader.seen_name(vmid)
        && let Some(entries) = reply.as_object_mut().filter(|entries| !entries.contains_key(GUEST))
    {
        entries.shift_insert(position + 1, GUEST.to_owned(), name.into());
    }
}
