//! The question that a person gets before a call that needs approval.

use super::Call;
use crate::{
    config::Tier,
    engine::{
        plan::{description::visible, undo::Undo},
        policy::approval::{Proposal, Question},
    },
    error::Result,
};

impl Call<'_> {
    /// `what` says what the call would do, in whole lines. A yes to it is a yes to `proposal`.
    pub(super) fn question(&self, what: &str, proposal: Proposal) -> Question {
        let (cluster, policy) = (&self.context.cluster, &self.context.policy);
        let kind =
            if self.arguments.need.tier == Tier::Destructive { "a DESTRUCTIVE change" } else { "a change" };
        let asker =
            policy.client.name.as_ref().map_or("The agent".to_owned(), |name| format!("Client {name}"));
        let place = cluster.name.as_ref().map(|name| format!(" on cluster {name}")).unwrap_or_default();
        let name = self.tool.name;
        let mut text =
            format!("{asker} asks for {kind}{place} ({name}):\n{what}Approve to carry it out.").into();
        cluster.hide_token_secret(&mut text);
        Question {
            text: text.as_str().unwrap_or_default().to_owned(),
            ticket: policy.tickets.issue(proposal),
        }
    }
}

/// The lines that follow a plan's steps.
pub(super) fn remarks(
    likely_failures: &[String],
    overridden: &[String],
    undo: Option<&Result<Undo, String>>,
) -> String {
    let doubts = likely_failures.iter().map(|reason| format!("It may fail: {reason}"));
    let undo = undo.map(|undo| match undo {
        Ok(Undo { omits, .. }) if omits.is_empty() => "It can be undone.".to_owned(),
        Ok(Undo { omits, .. }) => format!("It can be undone ONLY IN PART. {}", omits.join(" ")),
        Err(reason) => format!("It CANNOT be undone. {reason}"),
    });
    doubts.chain(overridden.iter().cloned()).chain(undo).map(|line| visible(&line) + "\n").collect()
}
