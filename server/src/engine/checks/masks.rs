//! A caller who edits a text that a read has masked would store the stars, and so lose the secret behind them.

use crate::{
    engine::plan::{Action, Plan},
    error::Error,
    pve::methods,
};

/// A blocker for each parameter that has the mask in the place of a secret.
pub(super) fn blockers(plan: &Plan) -> Vec<Error> {
    let mut blockers = Vec::new();
    for step in plan.all_steps() {
        let Action::Write { method, endpoint, .. } = &step.action else { continue };
        for (name, value) in endpoint.params() {
            if methods::would_store_mask(method.as_str(), endpoint, name, value) {
                blockers.push(Error::blocked(format!(
                    "`{name}` has *** where a read masks a secret, so this call would overwrite that secret with \
                     stars. Give the real value, or make the change in Proxmox's web interface."
                )));
            }
        }
    }
    blockers
}
