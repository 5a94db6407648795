//! A hazard blocks a plan, unless the call names its risk in `despite`.

use itertools::Itertools;
use serde_json::json;

use crate::{
    engine::{
        plan::{
            Plan,
            hazard::{DESPITE_ARGUMENT, Hazard, Risk},
        },
        reader::Reader,
        tool::{Tool, catalogue::Catalogue},
    },
    error::Error,
};

/// A bulk action can have the same hazard for thousands of guests.
const MOST_NAMED_OF_A_RISK: usize = 10;

pub(super) async fn check(
    reader: &Reader,
    catalogue: Catalogue,
    plan: &mut Plan,
    tool: &Tool,
    despite: &[Risk],
) {
    let Some(foresee) = catalogue.foresee else { return };
    let hazards = foresee(reader, plan.acts()).await;
    let risks: Vec<Risk> = hazards.iter().map(|hazard| hazard.risk).sorted().dedup().collect();
    let (accepted, refused): (Vec<Risk>, Vec<Risk>) =
        risks.iter().copied().partition(|risk| despite.contains(risk));
    for risk in &accepted {
        let reasons = reasons_for(*risk, &hazards);
        reader.warn(format!("Despite {risk}: {reasons}"));
        plan.overridden.push(format!("DESPITE {risk}: {reasons}"));
    }
    // The audit log keeps a step's words, and an approval holds only while they stay the same. The reasons are left out
    // of them, since their figures change from minute to minute.
    if let Some(step) = plan.steps.first_mut().filter(|_| !accepted.is_empty()) {
        step.words = format!("{}, despite {}", step.words, accepted.iter().join(", "));
    }
    if refused.is_empty() {
        return;
    }
    let mut blocker = Error::blocked(refused.iter().map(|risk| reasons_for(*risk, &hazards)).join(" "));
    if tool.takes_despite {
        let ids = json!(risks.iter().map(Risk::to_string).collect::<Vec<_>>());
        let advice = format!("If the person accepts that, call again with `{DESPITE_ARGUMENT}: {ids}`.");
        blocker = blocker.adding(advice).with(DESPITE_ARGUMENT, ids);
    }
    plan.blockers.push(blocker);
}

fn reasons_for(risk: Risk, hazards: &[Hazard]) -> String {
    let of_risk = hazards.iter().filter(|hazard| hazard.risk == risk);
    let mut reasons: Vec<_> = of_risk.map(|hazard| hazard.reason.clone()).unique().collect();
    if reasons.len() > MOST_NAMED_OF_A_RISK {
        let more = reasons.split_off(MOST_NAMED_OF_A_RISK).len();
        reasons.push(format!("There are {more} more like these."));
    }
    reasons.join(" ")
}
