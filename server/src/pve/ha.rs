//! What the HA manager's ids and states mean.

use serde_json::Value;

use super::Guest;
use crate::ids::Vmid;

pub(crate) fn service_id(guest: &Guest) -> String {
    format!("{}:{}", guest.kind.pick("vm", "ct"), guest.vmid)
}

/// From `vm:100`, `ct:200` or a bare VMID.
pub(crate) fn vmid_of(sid: &str) -> Option<Vmid> {
    sid.rsplit(':').next()?.parse().ok()
}

/// For a guest's `hastate` in the inventory.
pub(crate) fn is_managed(state: &str) -> bool {
    !matches!(state, "" | "ignored")
}

/// Whether the manager is still carrying something out for a resource in this state.
pub(crate) fn is_busy(state: &str) -> bool {
    matches!(state, "migrate" | "relocate" | "fence" | "recovery") || state.starts_with("request_")
}

/// Why the manager would drop a request to stop or move a resource in this state. Proxmox accepts it all the same.
pub(crate) fn drops_requests(state: &str) -> Option<String> {
    if state == "freeze" {
        return Some(
            "the HA manager has frozen it, as when HA is disarmed, and drops requests meanwhile".into(),
        );
    }
    // The manager leaves `request_start` in the round in which it enters it.
    (is_busy(state) && state != "request_start").then(|| {
        format!("the HA manager is still busy with it ({state}), and drops requests until it has finished")
    })
}

/// The guests that HA moves along with the one whose migration `preconditions` these are.
pub(crate) fn dependants(preconditions: &Value) -> Vec<Vmid> {
    let sids = preconditions["dependent-ha-resources"].as_array().into_iter().flatten();
    sids.filter_map(|sid| vmid_of(sid.as_str()?)).collect()
}
