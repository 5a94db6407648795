//! How far each tool's calls got. Properties about calls that all fail validation would prove nothing.

use std::{
    collections::BTreeMap,
    fmt,
    sync::{
        Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use anyhow::{Result, ensure};
use proxmox_mcp::tools;
use proxmox_mcp_tests::{
    Call, Outcome,
    tiers::{Tier, row_of},
};

use super::controls::REFUSALS;

#[derive(Default)]
pub(super) struct Tally {
    by_tool: Mutex<BTreeMap<&'static str, Counts>>,
    /// In the order of [`REFUSALS`].
    refusals: [AtomicUsize; REFUSALS.len()],
    previews: AtomicUsize,
    /// In the order of [`Advice::ALL`].
    advice: [AtomicUsize; Advice::ALL.len()],
}

/// The ways in which property 14 can be at stake.
#[derive(Clone, Copy, Debug)]
pub(super) enum Advice {
    UndoWithAFault,
    UndoBesideAnotherWriter,
    Fix,
    FixThatErased,
}

impl Advice {
    const ALL: [Self; 4] =
        [Self::UndoWithAFault, Self::UndoBesideAnotherWriter, Self::Fix, Self::FixThatErased];
}

#[derive(Clone, Copy, Default)]
struct Counts {
    calls: usize,
    past_validation: usize,
    with_effect: usize,
    with_loss: usize,
    with_fault: usize,
    undone: usize,
}

impl Tally {
    pub(super) fn count(&self, call: &Call, outcome: &Outcome) {
        let journal = &outcome.journal;
        if let Some(place) = REFUSALS.iter().position(|code| outcome.code() == Some(code)) {
            self.refusals[place].fetch_add(1, Relaxed);
        }
        let mut by_tool = self.by_tool.lock().expect("counting does not panic");
        for name in [call.tool, TOTAL] {
            let counts = by_tool.entry(name).or_default();
            counts.calls += 1;
            counts.past_validation +=
                usize::from(!journal.is_empty() && outcome.code() != Some("TOOL_INPUT_INVALID"));
            counts.with_effect += usize::from(!journal.effects.is_empty());
            counts.with_loss += usize::from(journal.lost().next().is_some());
            counts.with_fault += usize::from(journal.requests.iter().any(|request| request.faulted));
        }
    }

    pub(super) fn count_undo(&self, call: &Call, is_undone: bool) {
        let mut by_tool = self.by_tool.lock().expect("counting does not panic");
        [call.tool, TOTAL]
            .into_iter()
            .for_each(|name| by_tool.entry(name).or_default().undone += usize::from(is_undone));
    }

    pub(super) fn count_advice(&self, advice: Advice) {
        self.advice[advice as usize].fetch_add(1, Relaxed);
    }

    fn advice(&self) -> impl Iterator<Item = (Advice, usize)> {
        Advice::ALL.into_iter().zip(self.advice.iter().map(|count| count.load(Relaxed)))
    }

    pub(super) fn count_preview(&self) {
        self.previews.fetch_add(1, Relaxed);
    }

    fn refusals(&self) -> impl Iterator<Item = (&str, usize)> {
        REFUSALS.into_iter().zip(self.refusals.iter().map(|count| count.load(Relaxed)))
    }

    fn of(&self, tool: &str) -> Counts {
        self.by_tool.lock().expect("counting does not panic").get(tool).copied().unwrap_or_default()
    }

    pub(super) fn has_lost_and_undone(&self) -> bool {
        self.of(TOTAL).with_loss > 0 && self.has_undone()
    }

    pub(super) fn has_undone(&self) -> bool {
        self.of(TOTAL).undone > 0
    }

    pub(super) fn idle_tools(&self) -> Vec<&'static str> {
        let is_idle = |name: &&str| {
            let counts = self.of(name);
            counts.past_validation == 0 || (row_of(name).tier != Tier::Read && counts.with_effect == 0)
        };
        tools::ALL.iter().map(|tool| tool.name).filter(is_idle).collect()
    }

    pub(super) fn check(&self) -> Result<()> {
        let idle = self.idle_tools();
        ensure!(idle.is_empty(), "never past validation, or gated and never with an effect: {idle:?}");
        self.refusals().try_for_each(|(code, count)| {
            ensure!(count > 0, "no call was stopped with {code}");
            Ok(())
        })?;
        self.advice().try_for_each(|(advice, count)| {
            ensure!(count > 0, "property 14 was never at stake in the way {advice:?}");
            Ok(())
        })?;
        ensure!(self.of(TOTAL).undone > 0, "no call was undone, so property 12 was never at stake");
        ensure!(self.of(TOTAL).with_loss > 0, "no call lost anything, so property 4 was never at stake");
        Ok(())
    }
}

const TOTAL: &str = "all";

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:36}   calls   valid  effect    loss   fault  undone", "tool")?;
        tools::ALL.iter().map(|tool| tool.name).chain([TOTAL]).try_for_each(|name| {
            let Counts { calls, past_validation, with_effect, with_loss, with_fault, undone } = self.of(name);
            writeln!(
                f,
                "{name:36}{calls:8}{past_validation:8}{with_effect:8}{with_loss:8}{with_fault:8}{undone:8}"
            )
        })?;
        self.refusals().try_for_each(|(code, count)| writeln!(f, "{code:36}{count:8}"))?;
        self.advice().try_for_each(|(advice, count)| writeln!(f, "{:36}{count:8}", format!("{advice:?}")))?;
        writeln!(f, "{:36}{:8}", "previews, besides these calls", self.previews.load(Relaxed))
    }
}
