//! What the engine asks of every plan, whichever tool made it. A call and its preview both come through here.

mod dependants;
mod hazards;
mod masks;
mod methods;
mod nodes;
mod protection;
mod rehearsal;
pub(super) mod shells;
mod volumes;

use crate::{
    engine::{
        plan::Plan,
        reader::Reader,
        tool::{Tool, arguments::Arguments, catalogue::Catalogue},
    },
    error::Result,
};

/// Fails on a plan that may not even be shown. What the cluster's state rules out joins the plan's blockers.
pub(super) async fn run(
    reader: &Reader,
    catalogue: Catalogue,
    plan: &mut Plan,
    tool: &Tool,
    arguments: &Arguments,
) -> Result<()> {
    let tier = arguments.need.tier;
    let controls = &reader.context.policy.controls;
    // A tool that is left out cannot be reached through another one's plan.
    for name in plan.all_steps().into_iter().flat_map(|step| &step.required_tools) {
        catalogue.check_stand_in(controls, name)?;
    }
    plan.check_requests()?;
    methods::check(controls, catalogue, plan, tool, tier)?;
    nodes::check(reader, plan).await?;
    let unknown_dependants = dependants::add_to(plan, reader).await.err();
    plan.blockers.extend(unknown_dependants);
    plan.blockers.extend(masks::blockers(plan));
    volumes::check(reader, plan, tier).await;
    if let Err(refusal) = shells::check(reader, plan).await {
        plan.blockers.insert(0, refusal);
    }
    // First among the blockers, since mending any other would not get the call through.
    let protection = async {
        methods::check_reach_is_known(controls, plan, tool)?;
        protection::check(reader, plan).await
    };
    match protection.await {
        Ok(()) => hazards::check(reader, catalogue, plan, tool, &arguments.despite).await,
        Err(refusal) => plan.blockers.insert(0, refusal),
    }
    if controls.is_rehearsal {
        rehearsal::skip_what_no_copy_can_do(plan);
    }
    Ok(())
}
