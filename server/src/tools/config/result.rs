//! What a reply says of a config edit.

use super::pending;
use crate::{engine::Output, tools::common::prelude::*};

pub(crate) struct EditResult {
    pub(super) guest: Guest,
    /// What is known before the write.
    pub(super) details: Value,
    /// Why Proxmox will probably refuse the write.
    pub likely_failure: Option<String>,
}

impl EditResult {
    /// The step that must follow the write.
    pub(crate) fn observation(&self) -> Step {
        Step::observe(self.guest.at(&["pending"]))
    }

    /// `outputs` are those of the write and of the observation.
    pub(crate) fn details(mut self, outputs: &[Output]) -> Value {
        let is_done = outputs
            .iter()
            .all(|output| output.upid.is_none() || output.task.as_ref().is_some_and(|task| task.done));
        // Left out when it is not known, since an empty list would say that all is in force.
        if let Some(rows) = outputs.last().and_then(|output| output.data.as_array()).filter(|_| is_done) {
            self.details["pending"] = pending::pending_keys(rows).into();
        }
        self.details
    }
}
