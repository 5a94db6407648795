//! Showing a plan without applying it.

use serde_json::{Map, Value, json};

use super::run;
use crate::{
    config::Tier,
    engine::tool::catalogue::Catalogue,
    engine::{
        checks, gate,
        plan::{
            Plan,
            description::{Audience, StepDescription},
        },
        reader::Reader,
        tool::{Prepared, Tool, arguments::Arguments},
    },
    error::{Error, Kind, Result},
};

/// In characters.
const SHORTEST_BRANCH: usize = 100;

/// What a call of the gated tool `name` would do. The tool gets only this reader, as in a real call.
pub(super) async fn of_call(
    reader: &Reader,
    catalogue: Catalogue,
    name: &str,
    raw: Map<String, Value>,
) -> Result<Value> {
    let policy = &reader.context.policy;
    let tool = catalogue.tool(name)?;
    policy.controls.check_chosen(tool)?;
    if !tool.is_gated() {
        return Err(Error::input(format!("`tool`: {name} only reads, so call it directly.")));
    }
    let arguments = Arguments::read(tool, raw);
    let tier = arguments.need.tier;
    let mut blockers = Vec::from_iter(policy.controls.check_writable(tool).err());
    if tier == Tier::Destructive && !policy.controls.destructive_enabled {
        blockers.push(gate::destructive_disabled("The call is destructive"));
    }
    let mut preview = json!({
        "tool": name,
        "tier": tier as u8,
        "needs": {
            "confirm": tier >= Tier::Write,
            "destructive": tier == Tier::Destructive,
            "PROXMOX_ENABLE_DESTRUCTIVE": tier == Tier::Destructive,
            "approval": policy.needs_approval(tier),
        },
    });
    let (mut steps, mut left_out, mut undo) = (Vec::new(), Vec::new(), None);
    match arguments.prepare(reader).await {
        Ok(Prepared::Plan(mut plan)) => {
            checks::run(reader, catalogue, &mut plan, tool, &arguments).await?;
            undo = plan.prepare_undo(reader, catalogue, tool).await.map(|undo| undo.map(|undo| undo.omits));
            // Over thousands of guests each of these stages is long, so other calls get a turn between them.
            tokio::task::yield_now().await;
            steps = plan.describe(Audience::Caller);
            left_out = plan.left_out;
            blockers.extend(plan.blockers);
            blockers.extend(plan.likely_failures.into_iter().map(Error::blocked));
        }
        Ok(Prepared::Run) => {
            run::check_chosen(&policy.controls, &arguments.calls)?;
            return Box::pin(run::add_to_preview(reader, catalogue, &arguments.calls, preview, blockers))
                .await;
        }
        Ok(Prepared::Answer(_)) => {}
        Err(error) if matches!(error.kind, Kind::Blocked | Kind::Protected) => blockers.push(error),
        Err(error) => return Err(error),
    }
    preview["blockers"] = blockers.iter().map(blocker_in_json).collect();
    Ok(with_steps(reader, preview, steps, &left_out, undo))
}

/// A call's plan with all that the checks add to it, or `None` for a call that has no plan.
pub(super) async fn checked_plan(
    reader: &Reader,
    catalogue: Catalogue,
    tool: &Tool,
    arguments: &Arguments,
) -> Result<Option<Plan>> {
    let Prepared::Plan(mut plan) = arguments.prepare(reader).await? else { return Ok(None) };
    checks::run(reader, catalogue, &mut plan, tool, arguments).await?;
    Ok(Some(plan))
}

pub(super) fn blocker_in_json(error: &Error) -> Value {
    json!({ "code": error.kind.code(), "error": error.message })
}

/// Completes a preview. `undo` has what the undo would omit, or the reason why there is none.
pub(super) fn with_steps(
    reader: &Reader,
    mut preview: Value,
    mut steps: Vec<StepDescription>,
    left_out: &[Value],
    undo: Option<Result<Vec<String>, String>>,
) -> Value {
    if let Some(undo) = undo {
        preview["undoable"] = undo.is_ok().into();
        match undo {
            Ok(omits) if omits.is_empty() => {}
            Ok(omits) => preview["undo_omits"] = omits.into(),
            Err(reason) => preview["undo_reason"] = reason.into(),
        }
    }
    // Each try at a size copies only the branches that it shows, so they are kept apart from their steps.
    let branches: Vec<_> = steps.iter_mut().map(|step| step.branches.take()).collect();
    reader.fit(|cap| abridged(preview.clone(), &steps, &branches, left_out, cap))
}

/// Over thousands of guests, which they are says more than each one's request: ids are cut to `cap`, branches far sooner.
fn abridged(
    mut preview: Value,
    steps: &[StepDescription],
    branches: &[Option<Vec<Vec<StepDescription>>>],
    left_out: &[Value],
    cap: usize,
) -> Value {
    let (mut steps, mut left_out, mut is_cut) = (steps.to_vec(), left_out.to_vec(), false);
    for (step, branches) in steps.iter_mut().zip(branches) {
        let Some(branches) = branches else { continue };
        let shown = branches.len().min(cap / SHORTEST_BRANCH);
        step.branches = Some(branches[..shown].to_vec());
        if shown < branches.len() {
            step.guests =
                branches.iter().flatten().flat_map(|step| &step.guests).take(cap).cloned().collect();
            step.omitted = Some(branches.len() - shown);
            is_cut = true;
        }
    }
    for vmids in left_out.iter_mut().filter_map(|group| group["vmids"].as_array_mut()) {
        is_cut |= vmids.len() > cap;
        vmids.truncate(cap);
    }
    preview["steps"] = json!(steps);
    if !left_out.is_empty() {
        preview["left_out"] = left_out.into();
    }
    if is_cut {
        preview["truncated"] =
            format!("Cut to fit: `omitted` counts the branches not shown, and a list has {cap} ids at most.")
                .into();
    }
    preview
}
