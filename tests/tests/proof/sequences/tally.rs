//! How far each tool's calls got. Properties about calls that all fail validation would prove nothing.

use std::{collections::BTreeMap, fmt, sync::Mutex};

use anyhow::{Result, ensure};
use proxmox_mcp::tools;
use proxmox_mcp_tests::{
    Call, Outcome,
    tiers::{Tier, row_of},
};

#[derive(Default)]
pub struct Tally(Mutex<BTreeMap<&'static str, Counts>>);

#[derive(Clone, Copy, Default)]
struct Counts {
    calls: usize,
    past_validation: usize,
    with_effect: usize,
    with_loss: usize,
    with_fault: usize,
}

impl Tally {
    pub fn count(&self, call: &Call, outcome: &Outcome) {
        let journal = &outcome.journal;
        let mut by_tool = self.0.lock().expect("counting does not panic");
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

    fn of(&self, tool: &str) -> Counts {
        self.0.lock().expect("counting does not panic").get(tool).copied().unwrap_or_default()
    }

    pub fn check(&self) -> Result<()> {
        let is_idle = |name: &&str| {
            let counts = self.of(name);
            counts.past_validation == 0 || (row_of(name).tier != Tier::Read && counts.with_effect == 0)
        };
        let idle: Vec<_> = tools::ALL.iter().map(|tool| tool.name).filter(is_idle).collect();
        ensure!(idle.is_empty(), "never past validation, or gated and never with an effect: {idle:?}");
        Ok(())
    }
}

const TOTAL: &str = "all";

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:36}   calls   valid  effect    loss   fault", "tool")?;
        tools::ALL.iter().map(|tool| tool.name).chain([TOTAL]).try_for_each(|name| {
            let Counts { calls, past_validation, with_effect, with_loss, with_fault } = self.of(name);
            writeln!(f, "{name:36}{calls:8}{past_validation:8}{with_effect:8}{with_loss:8}{with_fault:8}")
        })
    }
}
