//! What a rehearsal does with a plan that a copy of the cluster cannot carry out.

use serde_json::json;

use crate::engine::plan::{Action, Plan};

/// Puts a plan without steps in the place of such a plan. None of its steps is made, since the later ones rest on what
/// a guest or a node would have answered. A plan that is blocked stays as it is, so that the call fails as it would.
pub(super) fn skip_what_no_copy_can_do(plan: &mut Plan) {
    let what = plan.all_steps().into_iter().find_map(|step| match &step.action {
        Action::Write { endpoint, .. } => {
            (endpoint.to_string().split('/').nth(5) == Some("agent")).then_some("uses a guest's agent")
        }
        Action::Observe { .. } | Action::Check { .. } | Action::Group { .. } => None,
        Action::Console(_) => Some("uses a guest's screen"),
        Action::OnNode(_) => Some("runs a command on a node"),
        _ => Some("runs a command in a guest"),
    });
    if let Some(what) = what.filter(|_| plan.blockers.is_empty()) {
        let reason =
            format!("It {what}, which a copy cannot do. It passed its checks, and none of it was made.");
        *plan = Plan::new([], json!({ "not_rehearsed": reason }));
    }
}
