//! The choices that a tool made while planning, kept for when a person has approved the plan.
//!
//! After the answer the tool runs once more, so that every check is made on the cluster as it is now. It gets back the
//! choices that it made the first time (guests, targets, a new id), and the call goes on only with approved steps.

use std::{collections::HashMap, fmt::Display, str::FromStr};

use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use serde::Serialize;
use serde_json::json;

use super::Reader;
use crate::{
    engine::{
        cluster::hints::FreeVmid,
        policy::approval::{Fingerprint, Proposal},
    },
    ids::Vmid,
};

#[derive(Default)]
pub(in crate::engine) struct Choices {
    pub approved: Option<Proposal>,
    made: Mutex<HashMap<String, String>>,
}

impl Choices {
    pub(crate) fn take_approved_vmid(&self) -> Option<FreeVmid> {
        self.approved.as_ref()?.free_vmid.lock().take()
    }

    pub(crate) fn made(&self) -> HashMap<String, String> {
        self.made.lock().clone()
    }
}

pub(in crate::engine) fn fingerprint(value: impl Serialize) -> Fingerprint {
    digest(&SHA256, json!(value).to_string().as_bytes()).as_ref().to_vec()
}

impl Reader {
    /// Makes a choice that could come out otherwise a moment later, such as the emptiest node. After an approval,
    /// `pick` gets what it chose under this `name` before, and should keep to that if it still can.
    pub(crate) fn choose<T: Display + FromStr, E>(
        &self,
        name: &str,
        pick: impl FnOnce(Option<T>) -> Result<T, E>,
    ) -> Result<T, E> {
        let approved =
            self.choices.approved.as_ref().and_then(|approved| approved.choices.get(name)?.parse().ok());
        let choice = pick(approved)?;
        self.choices.made.lock().insert(name.to_owned(), choice.to_string());
        Ok(choice)
    }

    /// Whether the call follows an approval that did not include this guest.
    pub(crate) fn approval_omits(&self, vmid: Vmid) -> bool {
        self.choices.approved.as_ref().is_some_and(|approved| !approved.guests.contains(&vmid))
    }
}
