//! What the engine and the catalogue tell each other about the harm that a plan would probably do.

use std::{fmt, sync::Arc};

use futures::future::BoxFuture;

use super::{Action, Plan, Step, host::NodeJob};
use crate::{engine::reader::Reader, ids::NodeName, pve::operations::Write};

/// The argument that lists the risks which the caller accepts.
pub(crate) const DESPITE_ARGUMENT: &str = "despite";

/// Gives the hazards of a plan's acts, which come in the order of its steps.
pub(crate) type Foresee = for<'a> fn(&'a Reader, Vec<Act>) -> BoxFuture<'a, Vec<Hazard>>;

/// What one step does.
pub(crate) enum Act {
    Write(Arc<Write>),
    Maintenance { node: NodeName, enable: bool },
    Upgrade,
}

/// A reason not to carry out a plan, of which the operator may know better.
pub(crate) struct Hazard {
    pub risk: Risk,
    /// Whole sentences.
    pub reason: String,
}

/// The kinds of hazard. Protection and the rules on volumes are not among them, so nothing overrides those.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Risk {
    GuestCannotStart,
    StorageFull,
    HaCannotFailOver,
    HaNoMemory,
    HaDisarmed,
    HaManagerStalled,
    QuorumLost,
    OsdDown,
    CephMonitorDown,
    CephNotAnswering,
    NetworkChangeStaged,
    UpgradeRunning,
    TargetDrained,
}

impl Risk {
    /// Where a rule of the health check finds the same trouble, the id is that rule's.
    pub(in crate::engine) const IDS: [(Self, &str); 13] = [
        (Self::GuestCannotStart, "guest_cannot_start"),
        (Self::StorageFull, "storage_full"),
        (Self::HaCannotFailOver, "ha_cannot_fail_over"),
        (Self::HaNoMemory, "ha_no_memory"),
        (Self::HaDisarmed, "ha_disarmed"),
        (Self::HaManagerStalled, "ha_manager_stalled"),
        (Self::QuorumLost, "quorum_lost"),
        (Self::OsdDown, "osd_down"),
        (Self::CephMonitorDown, "ceph_monitor_down"),
        (Self::CephNotAnswering, "ceph_not_answering"),
        (Self::NetworkChangeStaged, "network_change_staged"),
        (Self::UpgradeRunning, "upgrade_running"),
        (Self::TargetDrained, "target_drained"),
    ];

    pub(in crate::engine) fn with_id(id: &str) -> Option<Self> {
        Self::IDS.iter().find(|(_, known)| known.eq_ignore_ascii_case(id)).map(|(risk, _)| *risk)
    }

    pub(crate) fn because(self, reason: impl Into<String>) -> Hazard {
        Hazard { risk: self, reason: reason.into() }
    }
}

impl fmt::Display for Risk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(Self::IDS.iter().find(|(risk, _)| risk == self).map_or("", |(_, id)| id))
    }
}

impl Plan {
    pub(in crate::engine) fn acts(&self) -> Vec<Act> {
        let act_of = |step: &Step| match &step.action {
            Action::OnNode(work) => match work.job {
                NodeJob::Maintenance { enable } => Some(Act::Maintenance { node: work.node.clone(), enable }),
                NodeJob::Upgrade { .. } => Some(Act::Upgrade),
                NodeJob::Survey | NodeJob::Unlock(_) | NodeJob::Unset { .. } => None,
            },
            _ => step.write.clone().map(Act::Write),
        };
        self.all_steps().into_iter().filter_map(act_of).collect()
    }
}
