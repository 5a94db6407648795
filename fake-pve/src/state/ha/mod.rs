//! High availability: where its rules want guests, what its manager does, and what that reports.

mod manager;
mod placement;
pub(crate) mod rules;

use super::Cluster;
use super::guest::{GuestRef, Vmid};
use super::jobs::Disarmed;
use super::tasks::Upid;
use super::values::Version;

pub(crate) fn vmid_of(sid: &str) -> Option<Vmid> {
    sid.split_once(':')?.1.parse().ok()
}

impl Cluster {
    /// The guest of a resource, if it exists and is of that kind.
    pub(crate) fn ha_guest(&self, sid: &str) -> Option<GuestRef> {
        self.locate(vmid_of(sid)?).filter(|at| at.kind.service_id(at.vmid) == sid)
    }

    /// Only PVE 9 can be disarmed.
    pub(crate) fn ha_disarmed(&self) -> Option<Disarmed> {
        self.ha.disarmed.filter(|_| self.version == Version::V9)
    }

    /// The manager's own state of a resource, which is a guest's `hastate`.
    pub(crate) fn ha_state(&self, sid: &str) -> Option<&str> {
        let resource = self.ha.resources.get(sid)?;
        let is_running = || self.ha_guest(sid).is_some_and(|at| self.is_running(&at));
        Some(match (resource.status.as_deref(), resource.state.as_str()) {
            (_, "ignored") => "ignored",
            (Some(status), _) => status,
            _ if self.ha_disarmed() == Some(Disarmed::Freeze) => "freeze",
            (_, "stopped" | "disabled") if is_running() => "request_stop",
            (_, "stopped" | "disabled") => "stopped",
            _ => "started",
        })
    }

    /// A node's `hastate`. The manager keeps one only once it has had something to do.
    pub(crate) fn node_ha_state(&self, node: &str) -> Option<&'static str> {
        self.has_ha_manager().then(|| match (self.is_online(node), self.ha.maintenance.contains(node)) {
            (_, true) => "maintenance",
            (true, false) => "online",
            (false, false) => "unknown",
        })
    }

    /// The manager stays in office for a quarter of an hour after its last resource has gone.
    pub(crate) fn has_ha_manager(&self) -> bool {
        let is_recent_request =
            |task: Upid| task.kind.starts_with("ha") && self.now.since(task.starttime) < 900;
        !self.ha.resources.is_empty()
            || !self.ha.maintenance.is_empty()
            || self.ha_disarmed().is_some()
            || self.tasks.keys().filter_map(|id| Upid::parse(id)).any(is_recent_request)
    }

    /// Whether the manager places guests on this node.
    fn takes_ha_guests(&self, node: &str) -> bool {
        self.is_online(node) && !self.ha.maintenance.contains(node)
    }

    fn is_running(&self, at: &GuestRef) -> bool {
        self.guest(at).is_ok_and(|guest| guest.is_running())
    }
}
