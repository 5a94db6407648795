//! What one client may do on one cluster. It opens no connection, and knows no tool or plan.

pub(super) mod approval;
mod audit_log;

use tokio::sync::Semaphore;

use crate::config::{ConfigError, Controls, Tier};
pub(super) use audit_log::AuditLog;

pub(super) const MOST_CALLS_IN_FLIGHT: usize = 2048;

pub(crate) struct Policy {
    pub(super) controls: Controls,
    /// The most characters in one result.
    pub(super) result_budget: usize,
    pub(super) tickets: approval::Tickets<approval::Proposal>,
    pub(super) audit_log: Option<AuditLog>,
    pub(super) calls_in_flight: Semaphore,
}

impl Policy {
    pub(super) fn needs_approval(&self, tier: Tier) -> bool {
        self.controls.approval_from.is_some_and(|lowest| tier >= lowest)
    }

    pub fn new(controls: Controls, result_budget: usize) -> Result<Self, ConfigError> {
        Ok(Self {
            audit_log: controls.audit_log.clone().map(AuditLog::open).transpose()?,
            controls,
            result_budget,
            tickets: approval::Tickets::new(),
            calls_in_flight: Semaphore::new(MOST_CALLS_IN_FLIGHT),
        })
    }
}
