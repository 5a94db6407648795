//! `PROXMOX_APPROVAL`: an answer is good for one call of one plan, and only to a question that we asked.

use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use ring::digest::{Digest, SHA256, digest};
use serde_json::Value;

use crate::error::{Error, Kind, Result};

pub const ANSWER_WITHIN: Duration = Duration::from_secs(300);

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
}

#[derive(Clone, Debug)]
pub struct Question {
    pub text: String,
    pub ticket: String,
}

/// Open questions: what each was about, and when it was asked.
#[derive(Default)]
pub(in crate::engine) struct Tickets(Mutex<HashMap<String, (Digest, Instant)>>);

impl Tickets {
    /// `None` if `subject` has just been approved, or else the ticket of a new question about it.
    pub fn settle(&self, approval: &Approval, subject: &Value) -> Result<Option<String>> {
        let subject = digest(&SHA256, subject.to_string().as_bytes());
        let mut open = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        open.retain(|_, (_, asked)| asked.elapsed() < ANSWER_WITHIN);
        let (kind, why) = match approval {
            Approval::CanAsk => {
                let ticket = uuid::Uuid::new_v4().to_string();
                open.insert(ticket.clone(), (subject, Instant::now()));
                return Ok(Some(ticket));
            }
            Approval::CannotAsk => (
                Kind::ApprovalUnavailable,
                "A person must approve this call (PROXMOX_APPROVAL), but this client does not offer MCP elicitation.",
            ),
            Approval::Answered { ticket, accepted } => match open.remove(ticket) {
                _ if !accepted => {
                    (Kind::ApprovalDeclined, "The person declined, or did not answer. Do not retry unasked.")
                }
                Some((asked_about, _)) if asked_about.as_ref() == subject.as_ref() => return Ok(None),
                Some(_) => (
                    Kind::ApprovalStale,
                    "The plan is no longer the one that was approved. Call again to ask anew.",
                ),
                None => (
                    Kind::ApprovalStale,
                    "That approval is used up, expired or unknown. Call again to ask anew.",
                ),
            },
        };
        Err(Error::new(kind, why).adding("Nothing was written."))
    }
}
