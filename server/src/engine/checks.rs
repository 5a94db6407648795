//! What the engine asks of every plan, whichever tool made it. A call and its preview both come through here.

use super::{Plan, Reader, dependants, protection};
use crate::error::Result;

/// Fails on a plan that may not even be shown. What the cluster's state rules out joins the plan's blockers.
pub(super) async fn run(reader: &Reader, plan: &mut Plan) -> Result<()> {
    reader.engine.check_required_tools(plan)?;
    plan.check_requests()?;
    let unknown_dependants = dependants::add_to(plan, reader).await.err();
    plan.blockers.extend(unknown_dependants);
    // First among the blockers, since mending any other would not get the call through.
    if let Err(refusal) = protection::check(reader, plan).await {
        plan.blockers.insert(0, refusal);
    }
    Ok(())
}
