//! `PROXMOX_APPROVAL_VIA=terminal`: the operator answers with `proxmoxctl approve`.
//!
//! The files carry only a question's words and the answer. Which call, plan and client an answer is good for stays in
//! this process.

use std::{collections::HashMap, fs::File, time::Duration};

use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep};

use super::{
    approval::{self, Approval, Fingerprint, Question},
    requests::{Request, Requests},
};
use crate::{
    config::{ConfigError, TerminalApproval},
    error::{Error, Kind, Result},
};

/// The operator has to get to a terminal, and the agent to call again.
pub(super) const ANSWER_WITHIN: Duration = Duration::from_secs(900);
const MOST_OPEN: usize = 100;
const POLL: Duration = Duration::from_millis(100);

pub(in crate::engine) struct Terminal {
    requests: Requests,
    wait: Duration,
    /// By the fingerprint of the call.
    open: Mutex<HashMap<Fingerprint, Open>>,
}

/// Its file goes when it is dropped.
struct Open {
    requests: Requests,
    code: String,
    ticket: String,
    asked: Instant,
    _lock: File,
}

impl Terminal {
    pub(super) fn open(settings: &TerminalApproval) -> Result<Self, ConfigError> {
        let requests = Requests(settings.folder.clone());
        requests.prepare().map_err(|cause| {
            ConfigError::new(
                "PROXMOX_STATE_DIR",
                format!("cannot make {} private: {cause}", settings.folder.display()),
            )
        })?;
        Ok(Self { requests, wait: settings.wait, open: Mutex::default() })
    }

    pub(crate) fn has_asked(&self, call: &Fingerprint) -> bool {
        self.unexpired().contains_key(call)
    }

    pub(crate) fn ask(&self, call: &Fingerprint, question: &Question) -> Result<()> {
        let mut open = self.unexpired();
        if open.contains_key(call) {
            return Ok(());
        }
        if open.len() >= MOST_OPEN {
            return Err(Error::new(
                Kind::Busy,
                format!("{MOST_OPEN} calls await approval already. Nothing was written."),
            ));
        }
        let code = hex::encode(&uuid::Uuid::new_v4().as_bytes()[..4]);
        let expires = jiff::Timestamp::now().as_second() + ANSWER_WITHIN.as_secs() as i64;
        let lock = self
            .requests
            .add(&Request { code: code.clone(), question: question.text.clone(), expires })
            .map_err(|cause| {
                let folder = self.requests.0.display();
                Error::new(
                    Kind::ApprovalUnavailable,
                    format!("Cannot ask in {folder}: {cause}. Nothing was written."),
                )
            })?;
        let (requests, ticket) = (self.requests.clone(), question.ticket.clone());
        open.insert(call.clone(), Open { requests, code, ticket, asked: Instant::now(), _lock: lock });
        Ok(())
    }

    /// Waits for the operator's answer, and uses it up.
    pub(crate) async fn answer(&self, call: &Fingerprint) -> Result<Approval> {
        let wait = async {
            loop {
                if let Some(answer) = self.take_answer(call)? {
                    return Ok(answer);
                }
                sleep(POLL).await;
            }
        };
        tokio::time::timeout(self.wait, wait).await.unwrap_or_else(|_| {
            let code = self.code_of(call).unwrap_or_default();
            let command = TerminalApproval::command(&code);
            let message = format!(
                "The operator has not answered yet. Ask them to run `{command}`, which you must never \
                 do yourself. Then make the same call again, within {} minutes of the first. Nothing was written.",
                ANSWER_WITHIN.as_secs() / 60
            );
            Err(Error::new(Kind::ApprovalPending, message).with("approval_code", code))
        })
    }

    /// What the operator gives `proxmoxctl approve` to answer the call's question.
    pub(crate) fn code_of(&self, call: &Fingerprint) -> Option<String> {
        self.unexpired().get(call).map(|open| open.code.clone())
    }

    /// Waits until the question with this code is answered or closed, and leaves the answer for a call to use.
    pub(crate) async fn is_declined(&self, call: &Fingerprint, code: &str) -> bool {
        while self.code_of(call).is_some_and(|open| open == code) {
            if let Some(accepted) = self.requests.answer_to(code) {
                return !accepted;
            }
            sleep(POLL).await;
        }
        false
    }

    /// Takes the call's question away from the operator, and gives its ticket.
    pub(crate) fn withdraw(&self, call: &Fingerprint) -> Option<String> {
        self.unexpired().remove(call).map(|open| open.ticket.clone())
    }

    /// No answer can be used once the server has gone.
    pub(crate) fn withdraw_all(&self) {
        self.unexpired().clear();
    }

    fn take_answer(&self, call: &Fingerprint) -> Result<Option<Approval>> {
        let mut open = self.unexpired();
        let ours = open
            .get(call)
            .ok_or_else(|| approval::stale("That request has expired, or a like call has used it."))?;
        let Some(accepted) = self.requests.answer_to(&ours.code) else { return Ok(None) };
        Ok(open.remove(call).map(|ours| Approval::Answered { ticket: ours.ticket.clone(), accepted }))
    }

    fn unexpired(&self) -> MutexGuard<'_, HashMap<Fingerprint, Open>> {
        let mut open = self.open.lock();
        open.retain(|_, open| open.asked.elapsed() < ANSWER_WITHIN);
        open
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        self.requests.remove(&self.code);
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[tokio::test]
    async fn a_request_expires_on_both_sides_and_only_so_many_are_open() {
        let folder = std::env::temp_dir().join(uuid::Uuid::new_v4().to_string());
        let terminal =
            Terminal::open(&TerminalApproval { folder: folder.clone(), wait: Duration::ZERO }).unwrap();
        let question = Question { text: "Well?".into(), ticket: "ticket".into() };
        let asked: Vec<_> =
            (0..=MOST_OPEN as u8).map(|call| terminal.ask(&vec![call], &question).is_ok()).collect();
        assert_eq!(asked.iter().position(|is_ok| !is_ok), Some(MOST_OPEN));

        let waiting = terminal.requests.waiting().unwrap();
        let left = waiting[0].expires - jiff::Timestamp::now().as_second();
        assert!(waiting.len() == MOST_OPEN && (800..=900).contains(&left), "{left}");
        waiting.iter().for_each(|request| terminal.requests.answer(&request.code, true).unwrap());
        terminal.open.lock().values_mut().for_each(|open| open.asked -= ANSWER_WITHIN);
        assert_eq!(terminal.answer(&vec![0]).await.unwrap_err().kind, Kind::ApprovalStale);

        terminal.requests.add(&Request { code: "left".into(), question: String::new(), expires: 1 }).unwrap();
        assert!(terminal.requests.waiting().unwrap().is_empty());
        fs::remove_dir(&folder).expect("no file is left");
        assert!(terminal.requests.waiting().unwrap().is_empty());
        assert!(Requests("/dev/null".into()).waiting().is_err());
    }
}
