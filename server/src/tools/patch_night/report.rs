//! What the outputs of a patch night say: whose turn is due, and how things stand at the end.

use std::ops::Range;

use crate::{
    engine::{Output, ToolCall},
    tools::common::prelude::*,
};

/// Where the steps that matter to the reply stand among those of a node's turn.
pub(super) struct Layout {
    node: NodeName,
    pub upgrade: usize,
    pub reboot: Option<usize>,
    ways_back: Vec<(Range<usize>, ToolCall)>,
}

impl Layout {
    pub(super) fn of(node: NodeName) -> Self {
        Self { node, upgrade: 0, reboot: None, ways_back: Vec::new() }
    }

    /// If the turn stops at one of these `steps`, this call is still needed to put the node's guests back.
    pub(super) fn note_way_back(&mut self, steps: Range<usize>, tool: &'static str, arguments: Value) {
        self.ways_back.push((steps, ToolCall { tool, arguments }));
    }
}

/// `earlier` has the output of the survey, and then those of the turns before the node at `index`.
pub(super) fn is_due(earlier: &[Output], index: usize, reboots: bool) -> bool {
    let has_failed = earlier.iter().flat_map(|group| &group.branches).any(|branch| branch.is_err());
    let survey = earlier.first().and_then(|group| group.branches.get(index)?.as_ref().ok()?.first());
    let has_work =
        |survey: &Output| survey.data["pending"] != 0 || (reboots && survey.data.flag("reboot_due"));
    !has_failed && survey.is_some_and(has_work)
}

/// After a failure it is an error, which holds the same report.
pub(super) fn reply(pve: &Reader, layouts: Vec<Layout>, outputs: Vec<Output>) -> Result<Value> {
    let mut groups = outputs.into_iter();
    let surveys: Vec<_> = groups.next().into_iter().flat_map(Output::into_branches).collect();
    let mut nodes = Vec::new();
    let mut failure = None;
    let mut to_finish = Vec::new();
    for ((layout, (survey, survey_error)), turn) in layouts.into_iter().zip(surveys).zip(groups) {
        let survey = survey.first().map_or(&Value::Null, |output| &output.data);
        let (steps, turn_error) = turn.into_branches().next().unwrap_or_default();
        let error = survey_error.or(turn_error);
        let has_passed = |index: usize| steps.get(index).is_some_and(Output::succeeded);
        let upgrade = steps.get(layout.upgrade).map_or(&Value::Null, |output| &output.data);
        let is_rebooted = layout.reboot.is_some_and(has_passed);
        let latest = if upgrade.get("reboot_due").is_some() { upgrade } else { survey };
        let outcome = match &error {
            Some(_) => "failed",
            None if !steps.is_empty() => "done",
            None if survey["pending"] == 0 && (layout.reboot.is_none() || !survey.flag("reboot_due")) => {
                "nothing_to_do"
            }
            None => "not_begun",
        };
        // Without a new run, the upgrade's `packages` are those of an earlier one.
        let packages = upgrade["packages"].as_array().filter(|_| upgrade.flag("started")).map_or(0, Vec::len);
        nodes.push(json!({
            "node": layout.node, "outcome": outcome, "packages": packages, "rebooted": is_rebooted,
            "reboot_due": latest["reboot_due"].as_bool().map(|is_due| is_due && !is_rebooted),
        }));
        if let Some(stopped_at) = steps.iter().position(|output| output.error.is_some()) {
            let open = layout.ways_back.into_iter().filter(|(steps, _)| steps.contains(&stopped_at));
            to_finish.extend(open.map(|(_, call)| call));
        }
        failure = failure.or(error.map(|error| (layout.node, error)));
    }
    let Some((node, mut error)) = failure else { return Ok(json!({ "nodes": nodes })) };
    error.message.insert_str(0, &format!("The patch night has stopped at {node}. "));
    if !to_finish.is_empty() {
        error = error.adding("Once the node is well, the calls under `to_finish` give it its guests back.");
        error = error.with("to_finish", pve.addressed(to_finish));
    }
    Err(error.with("nodes", nodes))
}
