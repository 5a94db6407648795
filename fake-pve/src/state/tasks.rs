//! The record of tasks, and their ids.

use serde::{Deserialize, Serialize};

use super::Cluster;
use super::values::Time;

/// Its UPID tells the rest.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Task {
    /// `OK`, `WARNINGS: <n>` or the error. A task without one is running.
    pub exitstatus: Option<String>,
    pub endtime: Option<Time>,
    /// Without the closing `TASK ...` line, which follows from `exitstatus`.
    pub log: Vec<String>,
    /// Lines of progress output that precede `log`, to make a long log without writing it out.
    pub filler_lines: u32,
}

impl Task {
    pub fn lines(&self) -> impl Iterator<Item = String> {
        let closing = self
            .exitstatus
            .as_ref()
            .filter(|_| !self.log.last().is_some_and(|line| line.starts_with("TASK ")));
        let closing = closing.and_then(|exit| match self.outcome() {
            "unknown" => None,
            "error" => Some(format!("TASK ERROR: {exit}")),
            _ => Some(format!("TASK {exit}")),
        });
        let filler = (1..=self.filler_lines).map(|n| format!("INFO: processed chunk {n}"));
        filler.chain(self.log.iter().cloned()).chain(closing)
    }

    /// As `statusfilter` names it: `ok`, `warning`, `error` or `unknown`.
    pub fn outcome(&self) -> &'static str {
        match self.exitstatus.as_deref() {
            Some("OK") => "ok",
            Some(exit) if exit.starts_with("WARNINGS: ") => "warning",
            None | Some("unexpected status") => "unknown",
            Some(_) => "error",
        }
    }
}

/// The fields of `UPID:<node>:<pid>:<pstart>:<starttime>:<type>:<id>:<user>:`.
#[derive(Clone, Copy, Debug)]
pub struct Upid<'a> {
    pub text: &'a str,
    pub node: &'a str,
    pub pid: u64,
    pub pstart: u64,
    pub starttime: Time,
    pub kind: &'a str,
    pub id: &'a str,
    /// With the token's name, if a token started it.
    pub user: &'a str,
}

impl<'a> Upid<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let fields: Vec<&str> = text.split(':').collect();
        let ["UPID", node, pid, pstart, starttime, kind, id, user, ""] = fields[..] else { return None };
        let number = |hex: &str, longest| {
            let well_formed =
                (8..=longest).contains(&hex.len()) && hex.bytes().all(|b| b.is_ascii_hexdigit());
            u64::from_str_radix(hex, 16).ok().filter(|_| well_formed)
        };
        if [node, kind, user].contains(&"") || text.contains(|c: char| c == '/' || c.is_whitespace()) {
            return None;
        }
        let starttime = Time(number(starttime, 8)?.try_into().ok()?);
        Some(Self { text, node, pid: number(pid, 8)?, pstart: number(pstart, 9)?, starttime, kind, id, user })
    }
}

/// Finished tasks beyond this many are forgotten, oldest first, as a node's archive rotates.
const HISTORY: usize = 5000;

impl Cluster {
    /// Newest first.
    pub fn tasks_on(&self, node: &str) -> Vec<(Upid<'_>, &Task)> {
        let prefix = format!("UPID:{node}:");
        let own = self.tasks.range(prefix.clone()..).take_while(|(upid, _)| upid.starts_with(&prefix));
        let mut tasks: Vec<_> = own.filter_map(|(upid, task)| Some((Upid::parse(upid)?, task))).collect();
        tasks.sort_by_key(|(upid, _)| std::cmp::Reverse((upid.starttime, upid.pid)));
        tasks
    }

    pub fn running_tasks(&self) -> impl Iterator<Item = Upid<'_>> {
        self.tasks
            .iter()
            .filter(|(_, task)| task.exitstatus.is_none())
            .filter_map(|(upid, _)| Upid::parse(upid))
    }

    pub(super) fn rotate_tasks(&mut self) {
        if self.tasks.len() <= 2 * HISTORY {
            return;
        }
        let mut ended: Vec<_> =
            self.tasks.iter().filter_map(|(id, task)| Some((task.endtime?, id.clone()))).collect();
        ended.sort();
        for (_, upid) in ended.iter().rev().skip(HISTORY) {
            self.tasks.remove(upid);
        }
    }
}
