//! `PROXMOX_APPROVAL`: an answer is good for one call of one plan, and only to a question that we asked.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    time::{Duration, Instant},
};

use parking_lot::{Mutex, MutexGuard};

use crate::{
    engine::cluster::hints::FreeVmid,
    error::{Error, Kind, Result},
    ids::Vmid,
};

pub(crate) const ANSWER_WITHIN: Duration = Duration::from_secs(300);

/// Whether the caller can put a question to its person, and what they said.
#[derive(Clone, Debug, Default)]
pub enum Approval {
    #[default]
    CannotAsk,
    CanAsk,
    Answered {
        ticket: String,
        accepted: bool,
    },
    /// The client cancelled the call while the question was open.
    Withdrawn {
        ticket: String,
    },
}

#[derive(Clone, Debug)]
pub struct Question {
    pub text: String,
    pub ticket: String,
}

/// The questions that await an answer, each with what it was about and when it was asked.
pub(in crate::engine) struct Tickets<Subject> {
    issued: Mutex<HashMap<String, (Subject, Instant)>>,
    lifetime: Duration,
}

impl<Subject> Tickets<Subject> {
    pub(crate) fn new(lifetime: Duration) -> Self {
        Self { issued: Mutex::default(), lifetime }
    }

    pub(crate) fn issue(&self, subject: Subject) -> String {
        let ticket = uuid::Uuid::new_v4().to_string();
        self.open().insert(ticket.clone(), (subject, Instant::now()));
        ticket
    }

    /// Uses the ticket up, and gives its subject if the person accepted.
    pub(crate) fn redeem(&self, ticket: &str, accepted: bool) -> Result<Subject> {
        match self.open().remove(ticket) {
            _ if !accepted => Err(declined()),
            Some((subject, _)) => Ok(subject),
            None => Err(stale("That approval is used up, expired or unknown.")),
        }
    }

    /// Closes a question that will get no answer.
    pub(crate) fn withdraw(&self, ticket: &str) {
        self.open().remove(ticket);
    }

    /// Drops the subjects of expired questions, and so whatever they hold.
    pub(crate) fn forget_expired(&self) {
        drop(self.open());
    }

    fn open(&self) -> MutexGuard<'_, HashMap<String, (Subject, Instant)>> {
        let mut open = self.issued.lock();
        open.retain(|_, (_, asked)| asked.elapsed() < self.lifetime);
        open
    }
}

pub(in crate::engine) fn declined() -> Error {
    refusal(Kind::ApprovalDeclined, "The person declined, or did not answer. Do not retry unasked.")
}

pub(in crate::engine) fn withdrawn() -> Error {
    refusal(Kind::Cancelled, "The call was cancelled while its question was open.")
}

pub(in crate::engine) fn stale(why: &str) -> Error {
    refusal(Kind::ApprovalStale, &format!("{why} Call again to ask anew."))
}

pub(in crate::engine) fn unavailable() -> Error {
    refusal(
        Kind::ApprovalUnavailable,
        "A person must approve this call (PROXMOX_APPROVAL), but this client does not offer MCP elicitation. \
         With PROXMOX_APPROVAL_VIA=terminal the operator could answer outside it.",
    )
}

fn refusal(kind: Kind, why: &str) -> Error {
    Error::new(kind, why).adding("Nothing was written.")
}

/// What a question was about, as plain data.
#[derive(Default)]
pub(in crate::engine) struct Proposal {
    /// Of the tool's name and its arguments.
    pub call: Fingerprint,
    /// Of the plan's steps, without the branches of its groups.
    pub outline: Fingerprint,
    pub branches: HashSet<Fingerprint>,
    pub guests: HashSet<Vmid>,
    /// What tells each of these guests from a later one with the same id.
    pub identities: HashMap<Vmid, Fingerprint>,
    pub choices: HashMap<String, String>,
    /// Held while the question is open, so that no other call of this server takes the id.
    pub free_vmid: Mutex<Option<FreeVmid>>,
    /// For a run, one for each of its calls.
    pub calls: Mutex<Vec<Proposal>>,
    /// Present for a call of a run that was approved for its arguments, since its steps rest on an earlier call.
    pub may_erase: Option<BTreeSet<String>>,
}

pub(in crate::engine) type Fingerprint = Vec<u8>;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_serves_once_and_expires_with_what_it_holds() {
        let (tickets, held) = (Tickets::new(ANSWER_WITHIN), std::sync::Arc::new(()));
        let redeem =
            |ticket: &str, accepted| tickets.redeem(ticket, accepted).map(drop).map_err(|error| error.kind);
        let [first, second, third, _unanswered] = [(); 4].map(|()| tickets.issue(held.clone()));
        let age = |by| tickets.issued.lock().values_mut().for_each(|(_, asked)| *asked -= by);
        age(ANSWER_WITHIN / 2);
        assert_eq!([redeem(&first, true), redeem(&first, true)], [Ok(()), Err(Kind::ApprovalStale)]);
        assert_eq!(redeem(&second, false), Err(Kind::ApprovalDeclined));
        assert_eq!(redeem(&second, true), Err(Kind::ApprovalStale));
        age(ANSWER_WITHIN / 2);
        tickets.forget_expired();
        assert_eq!(std::sync::Arc::strong_count(&held), 1);
        assert_eq!(redeem(&third, true), Err(Kind::ApprovalStale));
    }
}
