//! Taking a scenario's steps on one Proxmox version.

use anyhow::{Context, Result, anyhow, ensure};
use fake_pve::{Cluster, Version, state::guest::Kind};
use proxmox_mcp::{Approval, Response};
use serde_json::{Map, Value};
use toml::{Table, toml};

use super::{
    check::{Observed, Unmet, check},
    file::{Answer, Scenario, Step},
};
use crate::{Outcome, Rig, object, options, strings_in};

/// A step that passed.
pub struct Proven {
    pub tool: String,
    pub version: Version,
    pub succeeded: bool,
    /// The kinds of guest that its requests or effects concerned.
    pub kinds: Vec<Kind>,
}

pub(super) async fn run(scenario: &Scenario, version: Version) -> Result<Vec<Proven>> {
    // A scenario gets the server as users do, without the toolsets that a rig would switch on.
    let mut vars = vec![("PROXMOX_TOOLSETS", "")];
    vars.extend(scenario.env.iter().map(|(name, value)| (name.as_str(), value.as_str())));
    let cluster = cluster(scenario, version)?;
    let rig = if scenario.pbs || scenario.pbs_token.is_some() {
        Rig::with_pbs(cluster, &vars).await.context("`pbs` or `env`")?
    } else {
        Rig::start(cluster, &vars).await.context("`env`")?
    };
    let schemas = options(version);
    let (mut task, mut proven) = (None::<String>, Vec::new());
    let mut replies = Map::new();
    for (index, spanned) in scenario.steps.iter().enumerate() {
        let step = spanned.get_ref();
        if step.only.is_some_and(|only| only != version) {
            continue;
        }
        let fails =
            |Unmet { key, problem }| anyhow!("{}: `{key}`: {problem}", scenario.place_of_key(spanned, key));
        if let Some(overlay) = &step.given {
            rig.pve.merge(overlay.clone()).map_err(|cause| fails(Unmet::new("given", cause)))?;
        }
        let before = rig.pve.state();
        step.faults.iter().for_each(|fault| rig.pve.inject(fault.clone()));
        let mut args =
            offered_arguments(step, &replies).map_err(|cause| fails(Unmet::new("offered", cause)))?;
        args.extend(step.args.clone());
        let args = with_task(Value::Object(args), task.as_deref())
            .map_err(|cause| fails(Unmet::new("args", cause)))?;
        let response =
            call(&rig, step, object(&args)).await.map_err(|cause| fails(Unmet::new("approval", cause)))?;
        if step.settle != Some(false) {
            rig.pve.settle();
        }
        let outcome = rig.outcome(response).map_err(|cause| fails(Unmet::new("approval", cause)))?;
        if std::env::var_os("SHOW_REPLIES").is_some() {
            println!("{}, on PVE {}: {}\n{outcome}", scenario.place(spanned), version.release(), step.call);
        }
        let after = rig.pve.state();
        task = newest_task(&outcome, &before, &after).or(task);
        let observed = Observed {
            outcome: &outcome,
            state: &after,
            unfired: rig.pve.clear_faults(),
            task: task.as_deref().unwrap_or_default(),
            secrets: rig.pbs_secret().into_iter().chain([rig.secret()]).collect(),
            has_schema: if outcome.journal.requests.iter().any(|request| request.pbs) {
                schemas.pbs_schema.is_some()
            } else {
                schemas.api_schema.is_some()
            },
        };
        check(step, &observed).map_err(|unmet| anyhow!("{}\n{outcome}", fails(unmet)))?;
        replies.insert((index + 1).to_string(), outcome.body.clone());
        let kinds =
            Kind::BOTH.into_iter().filter(|kind| concerns(*kind, &outcome, [&before, &after])).collect();
        proven.push(Proven { tool: step.call.clone(), version, succeeded: !outcome.is_error, kinds });
    }
    Ok(proven)
}

fn cluster(scenario: &Scenario, version: Version) -> Result<Cluster> {
    let mut cluster = Cluster::load(scenario.cluster.as_deref().unwrap_or("homelab")).context("`cluster`")?;
    cluster.version = version;
    if let Some(state) = &scenario.state {
        cluster
            .merge(state.get_ref().clone())
            .with_context(|| format!("{}: `state`", scenario.place(state)))?;
    }
    if let Some(grants) = scenario.token.clone() {
        let overlay: Table = toml! { login = { grants = grants } };
        cluster.merge(overlay).context("`token`")?;
    }
    if let Some(grants) = scenario.pbs_token.clone() {
        let overlay: Table = toml! { pbs = { login = { grants = grants } } };
        cluster.merge(overlay).context("`pbs_token`")?;
    }
    Ok(cluster)
}

async fn call(rig: &Rig, step: &Step, args: Map<String, Value>) -> Result<Response> {
    let with = |approval| rig.respond_to(&step.call, args.clone(), approval);
    let Some(answer) = step.approval else { return Ok(with(Approval::CannotAsk).await) };
    let question = match with(Approval::CanAsk).await {
        Response::Question(question) => question,
        Response::Reply(reply) => return Err(anyhow!("nothing was asked; the reply is {}", reply.body)),
    };
    for text in &step.asks {
        ensure!(question.text.contains(text), "the question lacks {text:?}:\n{}", question.text);
    }
    if let Some(overlay) = &step.while_asked {
        rig.pve.merge(overlay.clone()).context("`while_asked`")?;
    }
    Ok(with(Approval::Answered { ticket: question.ticket, accepted: answer == Answer::Accept }).await)
}

/// The arguments of the call that an earlier reply offered, with both of the gate's flags.
fn offered_arguments(step: &Step, replies: &Map<String, Value>) -> Result<Map<String, Value>> {
    let Some(place) = &step.offered else { return Ok(Map::new()) };
    let (number, pointer) =
        place.split_once('/').context("it must be a step's number and a pointer, as in 1/undo/0")?;
    let reply = replies.get(number).with_context(|| format!("no step {number} has run"))?;
    let call =
        reply.pointer(&format!("/{pointer}")).with_context(|| format!("there is no such call in {reply}"))?;
    let mut arguments = if call.is_array() && step.call == crate::calls::RUN {
        Map::from_iter([("calls".to_owned(), call.clone())])
    } else {
        ensure!(call["tool"] == step.call, "the call is {call}");
        object(&call["arguments"])
    };
    arguments.extend(["confirm", "destructive"].map(|flag| (flag.to_owned(), true.into())));
    Ok(arguments)
}

fn with_task(value: Value, task: Option<&str>) -> Result<Value> {
    Ok(match value {
        Value::String(text) if text == "$task" => task.context("no earlier step started a task")?.into(),
        Value::Object(object) => object
            .into_iter()
            .map(|(key, value)| Ok((key, with_task(value, task)?)))
            .collect::<Result<_>>()?,
        other => other,
    })
}

/// The new task that the reply names last, or else the last that the emulator started.
fn newest_task(outcome: &Outcome, before: &Value, after: &Value) -> Option<String> {
    let new_in = |place: &'static str| {
        let upids = after.pointer(place).and_then(Value::as_object).into_iter().flat_map(Map::keys);
        upids.filter(move |upid| before.pointer(place).and_then(|tasks| tasks.get(upid)).is_none())
    };
    let new = new_in("/tasks").chain(new_in("/pbs/tasks"));
    let named = strings_in(&outcome.body);
    // A backup server's id has a serial number before its start time, so the start is counted from the end.
    let start_and_pid = |upid: &str| {
        [upid.rsplit(':').nth(4), upid.split(':').nth(2), upid.split(':').nth(4)]
            .map(|field| field.map(str::to_owned))
    };
    new.max_by_key(|upid| (named.contains(&upid.as_str()), start_and_pid(upid))).cloned()
}

fn concerns(kind: Kind, outcome: &Outcome, states: [&Value; 2]) -> bool {
    let is_of_kind = |vmid: &str| states.iter().any(|state| state[kind.name()].get(vmid).is_some());
    let by_effect =
        outcome.journal.effects.iter().filter_map(|effect| effect.vmid).any(|id| is_of_kind(&id.to_string()));
    by_effect
        || outcome.journal.requests.iter().any(|request| {
            // Guests are named as `100`, `vm:100` and `100-0`.
            let ids = ["vmid", "sid", "id"].into_iter().filter_map(|name| request.param(name));
            ids.chain([request.path.as_str()])
                .flat_map(|text| text.split(['/', ':', '-', ',']))
                .any(is_of_kind)
        })
}
