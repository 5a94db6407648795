//! What one client may do on one cluster. It opens no connection, and knows no tool or plan.

pub(super) mod approval;
mod audit_log;
mod client;
mod requests;
mod terminal;

use std::sync::Arc;

use crate::config::{ConfigError, Controls, Tier};
pub(super) use audit_log::AuditLog;
pub(crate) use client::Client;
pub(crate) use requests::Requests;
pub(super) use terminal::Terminal;

pub(crate) struct Policy {
    pub(super) client: Arc<Client>,
    pub(super) controls: Controls,
    /// The most characters in one result.
    pub(super) result_budget: usize,
    pub(super) tickets: approval::Tickets<approval::Proposal>,
    /// Present if questions go to the operator's terminal, and not to the client.
    pub(super) terminal: Option<Terminal>,
    pub(super) audit_log: Option<AuditLog>,
}

impl Policy {
    pub(super) fn needs_approval(&self, tier: Tier) -> bool {
        self.controls.approval_from.is_some_and(|lowest| tier >= lowest)
    }

    pub(crate) fn new(
        client: Arc<Client>,
        controls: Controls,
        result_budget: usize,
    ) -> Result<Self, ConfigError> {
        let terminal = controls.terminal_approval.as_ref().map(Terminal::open).transpose()?;
        if terminal.is_some() && controls.approval_from.is_none() {
            tracing::warn!("PROXMOX_APPROVAL_VIA has no effect while PROXMOX_APPROVAL is off");
        }
        let lifetime = if terminal.is_some() { terminal::ANSWER_WITHIN } else { approval::ANSWER_WITHIN };
        Ok(Self {
            audit_log: controls.audit_log.clone().map(AuditLog::open).transpose()?,
            tickets: approval::Tickets::new(lifetime),
            client,
            controls,
            result_budget,
            terminal,
        })
    }
}
