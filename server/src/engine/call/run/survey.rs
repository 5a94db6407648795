//! Planning all calls of a run before its first write.
//!
//! Every call is planned on the cluster as it is now. That plan, and whatever blocks it, is *settled* unless an earlier
//! call changes something that it may rest on. Getting this wrong is never unsafe, since each call is planned and checked
//! again at its turn: a run would only be refused too soon, or stopped too late.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use serde_json::Value;

use crate::{
    config::Tier,
    engine::{
        call::preview,
        cluster::Redactor,
        gate::{self, Flags, Need},
        plan::{Plan, Target, hazard::DESPITE_ARGUMENT, undo::Undo},
        policy::approval::Proposal,
        reader::Reader,
        tool::{catalogue::Catalogue, listed::ListedCall},
    },
    error::{Error, Kind, Result},
    ids::Vmid,
    pve::operations::Operation,
};

const PLANNED_AT_ONCE: usize = 8;

/// What is known of one call before the run begins.
pub(super) struct Forecast<'a> {
    pub call: &'a ListedCall,
    pub reader: Reader,
    /// Has no steps if the call only reads, or could not be planned. Its blockers say why it could not.
    pub plan: Plan,
    pub is_planned: bool,
    pub undo: Option<Result<Undo, String>>,
    pub is_settled: bool,
    /// It refers to a key that the earlier call's result will not have.
    dead_reference: Option<Error>,
}

/// `approved` has what a person accepted for each call, if one was asked. The undo is only `for_a_person` to read.
pub(super) async fn survey<'a>(
    reader: &Reader,
    catalogue: Catalogue,
    calls: &'a [ListedCall],
    approved: Vec<Proposal>,
    for_a_person: bool,
) -> Result<Vec<Forecast<'a>>> {
    let choosing_ids = &tokio::sync::Mutex::new(());
    let (mut approved, mut pending) = (approved.into_iter(), Vec::new());
    for call in calls {
        let mut reader = fresh_reader(reader)?;
        reader.redactor = Redactor::of_secrets(&call.given.values);
        reader.choices.approved = approved.next();
        pending.push(async move {
            // New guests get their ids in the order of the calls.
            let _turn =
                if call.given.values.contains_key("vmid") { None } else { Some(choosing_ids.lock().await) };
            forecast(reader, catalogue, call, for_a_person).await
        });
    }
    let mut forecasts: Vec<Forecast> = stream::iter(pending).buffered(PLANNED_AT_ONCE).collect().await;
    let mut earlier = Earlier::default();
    let mut result_keys: Vec<Option<Vec<String>>> = Vec::new();
    for forecast in &mut forecasts {
        forecast.dead_reference = forecast.call.dead_reference(|number| result_keys.get(number - 1)?.clone());
        forecast.is_settled = !earlier.may_affect(forecast);
        earlier.add(forecast, calls);
        result_keys.push(forecast.result_keys());
    }
    Ok(forecasts)
}

/// A reader for the same caller that has read nothing yet.
pub(super) fn fresh_reader(reader: &Reader) -> Result<Reader> {
    let permits = gate::open("reading", Need { tier: Tier::Read, when: None }, &Flags::default(), false)?;
    Ok(Reader::new(reader.context.clone(), permits.read, reader.caller.clone(), reader.budget))
}

async fn forecast(reader: Reader, catalogue: Catalogue, call: &ListedCall, with_undo: bool) -> Forecast<'_> {
    let mut planned = Ok(None);
    if call.tier() > Tier::Read && call.sources().is_empty() {
        planned = match call.arguments(&[]) {
            Ok(arguments) => Box::pin(preview::checked_plan(&reader, catalogue, call.tool, &arguments)).await,
            Err(error) => Err(error),
        };
    }
    let (is_planned, plan) = match planned {
        Ok(Some(plan)) => (true, plan),
        other => (false, Plan::new([], Value::Null).blocked_by(other.err())),
    };
    let undo =
        if is_planned && with_undo { plan.prepare_undo(&reader, catalogue, call.tool).await } else { None };
    Forecast { call, reader, plan, is_planned, undo, is_settled: false, dead_reference: None }
}

impl Forecast<'_> {
    /// The blockers that no earlier call of the run can lift.
    pub(super) fn known_blockers(&self) -> impl Iterator<Item = &Error> {
        let lasts = |blocker: &Error| {
            matches!(blocker.kind, Kind::Protected | Kind::ToolDisabled | Kind::Unreachable | Kind::Http(401))
        };
        let of_plan = self.plan.blockers.iter().filter(move |blocker| self.is_settled || lasts(blocker));
        self.dead_reference.iter().chain(of_plan)
    }

    /// Why Proxmox will probably refuse the call, whatever the earlier ones do.
    pub(super) fn likely_failures(&self) -> &[String] {
        if self.is_settled { &self.plan.likely_failures[..] } else { &[] }
    }

    /// A call that has nothing to do now may answer otherwise at its turn.
    fn result_keys(&self) -> Option<Vec<String>> {
        let mut keys = self.plan.reply_keys.clone().filter(|_| self.is_settled || !self.plan.is_empty())?;
        keys.extend(self.call.tool.starts_task.then(|| "upid".to_owned()));
        Some(keys)
    }

    /// Whether a step reaches a whole node, a pool or no guest at all, so that its guests do not say what it is about.
    fn reaches_beyond_guests(&self) -> bool {
        let targets: Vec<&Target> =
            self.plan.all_steps().into_iter().flat_map(|step| &step.touches).collect();
        (targets.is_empty() && !self.plan.is_empty()) || targets.iter().any(|target| target.vmid().is_none())
    }

    fn names_guests(&self) -> bool {
        ["guest", "guests"].iter().any(|name| self.call.given.values.contains_key(*name))
    }
}

/// The guests that a plan's steps change or enter, as far as they name them one by one.
pub(super) fn guests_of(plan: &Plan) -> BTreeSet<Vmid> {
    plan.all_steps().into_iter().flat_map(|step| &step.touches).filter_map(Target::vmid).collect()
}

/// What the calls so far may change.
#[derive(Default)]
struct Earlier {
    has_writes: bool,
    guests: BTreeSet<Vmid>,
    /// Something that any call may rest on, such as a node, a storage or a permission.
    changes_anything: bool,
    makes_guests: bool,
    /// A call does more than add something, so it may free memory or space.
    makes_room: bool,
    /// The text arguments of the calls that add something other than a guest, such as a pool's id or a file's name.
    added: Vec<String>,
    /// The names that guests are given.
    names: Vec<String>,
}

impl Earlier {
    fn may_affect(&self, later: &Forecast) -> bool {
        let call = later.call;
        if !call.sources().is_empty() {
            return true;
        }
        if !self.has_writes || call.tier() == Tier::Read {
            return false;
        }
        let text = Value::from(call.given.values.clone()).to_string().to_lowercase();
        let mentions = |words: &[String]| words.iter().any(|word| text.contains(word.as_str()));
        if self.changes_anything || mentions(&self.added) || (later.names_guests() && mentions(&self.names)) {
            return true;
        }
        let blockers = &later.plan.blockers;
        if later.names_guests() && blockers.iter().any(|blocker| blocker.kind == Kind::VmidNotFound) {
            return self.makes_guests;
        }
        let mut guests = guests_of(&later.plan);
        guests.extend(call.given.guest_ids());
        let has_only_hazards =
            !blockers.is_empty() && blockers.iter().all(|blocker| blocker.detail(DESPITE_ARGUMENT).is_some());
        guests.is_empty()
            || later.reaches_beyond_guests()
            || !guests.is_disjoint(&self.guests)
            || (has_only_hazards && self.makes_room)
    }

    fn add(&mut self, forecast: &Forecast, calls: &[ListedCall]) {
        let (call, plan) = (forecast.call, &forecast.plan);
        if call.tier() == Tier::Read || call.tool.changes_nothing {
            return;
        }
        let (values, guests, named) = (&call.given.values, guests_of(plan), call.given.guest_ids());
        self.has_writes = true;
        self.makes_room |= !call.tool.only_adds();
        self.makes_guests |= !forecast.is_planned
            || plan.writes().iter().any(|write| matches!(write.operation, Operation::Create(_)));
        let names = ["name", "hostname"]
            .into_iter()
            .flat_map(|key| [values.get(key), values.get("set").and_then(|set| set.get(key))]);
        self.names.extend(names.flatten().filter_map(Value::as_str).map(str::to_lowercase));
        if forecast.reaches_beyond_guests() && call.tool.only_adds() && guests.is_empty() {
            self.added.extend(values.values().filter_map(Value::as_str).map(str::to_lowercase));
        } else if forecast.is_planned {
            self.changes_anything |= forecast.reaches_beyond_guests();
        } else {
            // A guest from the result of a write is counted with that write. One from a read could be any guest.
            let sources = call.sources();
            let is_read = |number: &usize| calls.get(number - 1).is_none_or(|call| call.tier() == Tier::Read);
            self.changes_anything |= sources.iter().any(is_read) || (sources.is_empty() && named.is_empty());
        }
        self.guests.extend(if guests.is_empty() { named } else { guests });
    }
}
