//! What the engine asks of every plan, whichever tool made it. A call and its preview both come through here.

use super::{Plan, Reader, Tier, Tool, dependants, protection, volumes};
use crate::error::Result;

/// Fails on a plan that may not even be shown. What the cluster's state rules out joins the plan's blockers.
pub(super) async fn run(reader: &Reader, plan: &mut Plan, tool: &Tool, tier: Tier) -> Result<()> {
    reader.engine.check_required_tools(plan)?;
    plan.check_requests()?;
    reader.engine.check_methods(plan, tool, tier)?;
    let unknown_dependants = dependants::add_to(plan, reader).await.err();
    plan.blockers.extend(unknown_dependants);
    volumes::check(reader, plan, tier).await;
    // First among the blockers, since mending any other would not get the call through.
    let protection = async {
        reader.engine.check_reach_is_known(plan, tool)?;
        protection::check(reader, plan).await
    };
    if let Err(refusal) = protection.await {
        plan.blockers.insert(0, refusal);
    }
    Ok(())
}
