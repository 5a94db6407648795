//! What became of each guest, and the reply that says so.

use std::{cmp::Reverse, collections::BTreeMap};

use itertools::Itertools;

use crate::{error::Cause, tools::common::prelude::*};

/// Further reasons share one entry, so that the guests' ids keep their room.
const MOST_REASONS: usize = 25;
/// Nobody checks a longer list by eye.
const MOST_NAMED: usize = 100;
const LONGEST_REASON: usize = 500;
const LEAST_OF_AN_ITEM: usize = 200;
const NOT_ATTEMPTED: &str = "Not attempted: ";

#[derive(Clone)]
pub(crate) enum Verdict {
    Done,
    /// It needs nothing done, or may not be touched.
    Skipped(String),
    /// It is not as wanted, whether or not a request was sent.
    Failed(String),
    /// Its task has not ended.
    Running,
    /// Its turn never came.
    NotBegun(String),
}

impl Verdict {
    pub(crate) fn skipped(reason: &str) -> Self {
        Self::Skipped(reason.to_owned())
    }

    pub(crate) fn of_error(error: &Error) -> Self {
        let message = error.message.clone();
        if error.is(Cause::NotBegun) { Self::NotBegun(message) } else { Self::Failed(message) }
    }

    /// Known beforehand.
    pub(crate) fn cannot(reason: impl std::fmt::Display) -> Self {
        Self::Failed(format!("{NOT_ATTEMPTED}{reason}"))
    }
}

pub(crate) struct Tally {
    action: String,
    verdicts: BTreeMap<Vmid, Verdict>,
}

impl Tally {
    pub(crate) fn new(action: &str) -> Self {
        Self { action: action.to_owned(), verdicts: BTreeMap::new() }
    }

    pub(crate) fn record(&mut self, vmid: Vmid, verdict: Verdict) {
        self.verdicts.insert(vmid, verdict);
    }

    /// Before the first write, these are the guests that the plan leaves out.
    pub(crate) fn left_out(&self) -> Vec<Value> {
        let groups = self.failed().into_iter().chain(self.skipped());
        groups
            .map(|(reason, vmids)| json!({ "reason": reason, "count": vmids.len(), "vmids": vmids }))
            .collect()
    }

    /// A sentence for each reason of a failure, with its guests.
    pub(super) fn failures_in_words(&self) -> Vec<String> {
        let in_words = |(reason, vmids): (String, Vec<Vmid>)| {
            format!("{}: {}", vmids.iter().join(", "), reason.trim_start_matches(NOT_ATTEMPTED))
        };
        self.failed().into_iter().map(in_words).collect()
    }

    /// `tasks` are those that work on many guests.
    pub(crate) fn reply(&self, tasks: &[Value], pve: &Reader) -> Value {
        self.render(tasks, pve, |_| Value::Null)
    }

    /// With a list under `key`. `shown` cuts the long parts of one of its `items` to a cap.
    pub(super) fn reply_with<T>(
        &self,
        pve: &Reader,
        key: &str,
        items: &[T],
        shown: impl Fn(&T, usize) -> Value,
    ) -> Value {
        self.render(&[], pve, |cap| {
            // It is better to show fewer items than to cut each one to nothing.
            let listed: Vec<_> =
                items.iter().take(cap).map(|item| shown(item, cap.max(LEAST_OF_AN_ITEM))).collect();
            let mut more = json!({ key: listed });
            if items.len() > cap {
                more[format!("{key}_omitted")] = (items.len() - cap).into();
            }
            more
        })
    }

    /// When room is short, the failures' ids are the last to go. `more` gives further keys, cut to a cap.
    fn render(&self, tasks: &[Value], pve: &Reader, more: impl Fn(usize) -> Value) -> Value {
        let (failed, skipped) = (self.failed(), self.skipped());
        let done = self.having(|verdict| matches!(verdict, Verdict::Done));
        let running = self.having(|verdict| matches!(verdict, Verdict::Running));
        let size = |groups: &Groups| groups.iter().map(|(_, vmids)| vmids.len()).sum::<usize>();
        let not_begun = self.having(|verdict| matches!(verdict, Verdict::NotBegun(_)));
        let mut counts = json!({ "done": done.len(), "failed": size(&failed), "running": running.len(), "skipped": size(&skipped) });
        if !not_begun.is_empty() {
            counts["not_begun"] = not_begun.len().into();
        }
        let render = |failures_cap: usize, cap: usize| {
            let mut reply = json!({
                "action": self.action, "ok": failed.is_empty() && not_begun.is_empty(), "matched": self.verdicts.len(), "counts": counts,
                "failed": listed(&failed, failures_cap), "skipped": listed(&skipped, cap),
                "running": first(&running, cap), "done": first(&done, cap),
            });
            if let Some(Verdict::NotBegun(reason)) = not_begun.first().map(|vmid| &self.verdicts[vmid]) {
                reply["not_begun"] = json!(first(&not_begun, failures_cap));
                reply["not_begun_reason"] = json!(reason);
            }
            let named = self.verdicts.keys().take(cap.min(MOST_NAMED));
            reply["names"] =
                named.filter_map(|vmid| Some((vmid.to_string(), pve.seen_name(*vmid)?))).collect();
            if !tasks.is_empty() {
                let shown = tasks.iter().map(|task| {
                    let mut task = task.clone();
                    task["vmids"].as_array_mut().into_iter().for_each(|vmids| vmids.truncate(cap));
                    task
                });
                reply["tasks"] = shown.take(cap).collect();
            }
            if cap != usize::MAX {
                reply["truncated"] = "Lists are cut to fit; the counts are whole.".into();
            }
            if self.verdicts.is_empty() {
                reply["note"] = "No guest matches.".into();
            } else if !running.is_empty() {
                reply["note"] =
                    "Tasks still run and can fail. proxmox_wait_task and proxmox_recent_tasks follow them."
                        .into();
            }
            merged(reply, more(cap))
        };
        // The other lists grow only once the cap has made room for every failure.
        let most_failures = failed.iter().map(|(_, vmids)| vmids.len()).fold(not_begun.len(), usize::max);
        pve.fit(|cap| render(cap, if cap == usize::MAX { cap } else { cap.saturating_sub(most_failures) }))
    }

    fn having(&self, test: impl Fn(&Verdict) -> bool) -> Vec<Vmid> {
        self.verdicts.iter().filter(|(_, verdict)| test(verdict)).map(|(vmid, _)| *vmid).collect()
    }

    fn failed(&self) -> Groups {
        self.by_reason(|verdict| if let Verdict::Failed(reason) = verdict { Some(reason) } else { None })
    }

    fn skipped(&self) -> Groups {
        self.by_reason(|verdict| if let Verdict::Skipped(reason) = verdict { Some(reason) } else { None })
    }

    /// Reasons that differ only in the guest's id are one reason. The commonest comes first.
    fn by_reason(&self, reason_of: impl Fn(&Verdict) -> Option<&String>) -> Groups {
        let mut alike: BTreeMap<String, (&String, Vec<Vmid>)> = BTreeMap::new();
        let occurrences = self.verdicts.values().filter_map(&reason_of).counts();
        for (vmid, verdict) in &self.verdicts {
            let Some(reason) = reason_of(verdict) else { continue };
            // The words of one step on several guests name them all.
            let general = if occurrences[reason] > 1 { reason.clone() } else { without_guest(reason, *vmid) };
            alike.entry(general).or_insert((reason, Vec::new())).1.push(*vmid);
        }
        let worded = alike.into_iter().map(|(general, (first, vmids))| {
            let reason = if vmids.len() == 1 { first } else { &general };
            (reason.chars().take(LONGEST_REASON).collect(), vmids)
        });
        let mut groups: Groups = worded.collect();
        groups.sort_by_key(|(_, vmids)| (Reverse(vmids.len()), vmids[0]));
        if groups.len() > MOST_REASONS {
            let rest = groups.split_off(MOST_REASONS).into_iter().flat_map(|(_, vmids)| vmids).collect();
            groups.push((
                "Other reasons. A call on fewer guests, or proxmox_recent_tasks, gives each.".to_owned(),
                rest,
            ));
        }
        groups
    }
}

type Groups = Vec<(String, Vec<Vmid>)>;

/// Without the guest's id, and without the name that follows it in the words of a step.
fn without_guest(reason: &str, vmid: Vmid) -> String {
    let general = without_id(reason, vmid);
    let named =
        general.split_once("<vmid> (").and_then(|(before, rest)| Some((before, rest.split_once(") on ")?)));
    match named {
        Some((before, (name, after))) if !name.contains(' ') => format!("{before}<vmid> on {after}"),
        _ => general,
    }
}

fn without_id(reason: &str, vmid: Vmid) -> String {
    let id = vmid.to_string();
    let pieces = reason.split_inclusive(|c: char| !c.is_ascii_digit());
    let general = pieces.map(|piece| match piece.strip_prefix(&id) {
        Some(rest) if !rest.starts_with(|c: char| c.is_ascii_digit()) => format!("<vmid>{rest}"),
        _ => piece.to_owned(),
    });
    general.collect()
}

fn first(vmids: &[Vmid], cap: usize) -> &[Vmid] {
    &vmids[..cap.min(vmids.len())]
}

fn listed(groups: &Groups, cap: usize) -> Value {
    let entry = |(reason, vmids): &(String, Vec<Vmid>)| json!({ "reason": reason, "count": vmids.len(), "vmids": first(vmids, cap) });
    groups.iter().map(entry).collect()
}
