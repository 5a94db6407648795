//! What a call is doing and what it has done so far, for whoever watches it.

use std::{
    collections::VecDeque,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{sync::watch, time::Instant};

use crate::ids::Upid;

/// Of each list in a report, the newest entries that are kept. The counts are always whole.
const MOST_LISTED: usize = 25;

/// A view of a call that runs. Clones show the same call.
#[derive(Clone, Default)]
pub struct Activity(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// It gets every line and every count of requests too.
    watcher: Option<Activity>,
    answer_by: Option<Instant>,
    /// For one call of a run, the words that say which.
    label: Option<String>,
    /// How many calls of a run have ended, and how many it has.
    calls: Mutex<Option<(u64, u64)>>,
    line: watch::Sender<String>,
    requests: AtomicU64,
    replies: AtomicU64,
    steps: Mutex<Steps>,
}

#[derive(Default)]
struct Steps {
    total: usize,
    under_way: Vec<String>,
    completed: Newest,
    failed: Newest,
    tasks: Newest,
}

#[derive(Default)]
struct Newest {
    count: usize,
    entries: VecDeque<String>,
}

/// What became of a step that was under way.
pub(in crate::engine) enum StepEnd {
    Completed,
    Failed,
    NotBegun,
}

impl Activity {
    /// One line for a person.
    pub fn in_words(&self) -> String {
        let line = self.0.line.borrow().clone();
        if !line.is_empty() {
            return line;
        }
        let (replies, requests) = self.reads();
        format!("Proxmox has answered {replies} of {requests} reads")
    }

    /// How many reads Proxmox has answered, and how many the call has made so far.
    pub fn reads(&self) -> (u64, u64) {
        (self.0.replies.load(Ordering::Relaxed), self.0.requests.load(Ordering::Relaxed))
    }

    /// A receiver that wakes whenever the call reports a new line.
    pub(crate) fn lines(&self) -> watch::Receiver<String> {
        self.0.line.subscribe()
    }

    /// A fresh record for one call, which reports to this one.
    pub(in crate::engine) fn of_call(&self, answer_by: Option<Instant>) -> Self {
        Self(Arc::new(Shared { watcher: Some(self.clone()), answer_by, ..Shared::default() }))
    }

    /// A fresh record for one call of a run. Its lines begin with `label`.
    pub(in crate::engine) fn of_part(&self, label: String) -> Self {
        Self(Arc::new(Shared { watcher: Some(self.clone()), label: Some(label), ..Shared::default() }))
    }

    /// How many calls have ended and how many there are, once a run has begun to make them.
    pub fn calls(&self) -> Option<(u64, u64)> {
        *self.0.calls.lock()
    }

    pub(in crate::engine) fn note_calls(&self, ended: usize, total: usize) {
        for record in self.with_watchers() {
            *record.calls.lock() = Some((ended as u64, total as u64));
        }
    }

    /// When the call becomes a job, unless it has ended.
    pub(in crate::engine) fn answer_by(&self) -> Option<Instant> {
        self.0.answer_by
    }

    pub(in crate::engine) fn report(&self, line: String) {
        let line = match &*self.0.steps.lock() {
            Steps { total: total @ 2.., completed, failed, .. } => {
                format!("{} of {total} steps have ended. {line}", completed.count + failed.count)
            }
            _ => line,
        };
        let line = match &self.0.label {
            Some(label) => format!("{label}: {line}"),
            None => line,
        };
        for record in self.with_watchers() {
            record.line.send_replace(line.clone());
        }
    }

    pub(in crate::engine) fn note_request(&self) {
        for record in self.with_watchers() {
            record.requests.fetch_add(1, Ordering::Relaxed);
        }
    }

    pub(in crate::engine) fn note_reply(&self) {
        for record in self.with_watchers() {
            record.replies.fetch_add(1, Ordering::Relaxed);
        }
    }

    pub(in crate::engine) fn begin_plan(&self, total: usize) {
        *self.0.steps.lock() = Steps { total, ..Steps::default() };
    }

    /// For a step that turned out not to be needed.
    pub(in crate::engine) fn skip_step(&self) {
        let mut steps = self.0.steps.lock();
        steps.total = steps.total.saturating_sub(1);
    }

    pub(in crate::engine) fn begin_step(&self, words: &str) {
        self.0.steps.lock().under_way.push(words.to_owned());
        self.report(words.to_owned());
    }

    pub(in crate::engine) fn end_step(&self, words: &str, end: StepEnd) {
        let mut steps = self.0.steps.lock();
        let Some(index) = steps.under_way.iter().position(|other| other == words) else { return };
        let words = steps.under_way.remove(index);
        match end {
            StepEnd::Completed => steps.completed.add(words),
            StepEnd::Failed => steps.failed.add(words),
            StepEnd::NotBegun => {}
        }
    }

    pub(in crate::engine) fn note_task(&self, upid: &Upid) {
        for record in self.with_watchers() {
            record.steps.lock().tasks.add(upid.to_string());
        }
    }

    /// The keys of a reply that say how far the call has got.
    pub(in crate::engine) fn so_far(&self) -> Value {
        let mut keys = json!({ "progress": self.in_words() });
        let Steps { total, under_way, completed, failed, tasks } = &*self.0.steps.lock();
        if *total == 0 {
            return keys;
        }
        keys["steps"] = json!({ "total": total, "completed": completed.count, "failed": failed.count });
        keys["running_steps"] = json!(under_way[..under_way.len().min(MOST_LISTED)]);
        keys["completed_steps"] = json!(completed.entries);
        if failed.count > 0 {
            keys["failed_steps"] = json!(failed.entries);
        }
        if let Some(newest) = tasks.entries.back() {
            keys["upid"] = json!(newest);
        }
        if tasks.count > 1 {
            keys["upids"] = json!(tasks.entries);
        }
        keys
    }

    fn with_watchers(&self) -> impl Iterator<Item = &Shared> {
        std::iter::successors(Some(&*self.0), |record| record.watcher.as_ref().map(|watcher| &*watcher.0))
    }
}

impl Newest {
    fn add(&mut self, entry: String) {
        self.count += 1;
        self.entries.push_back(entry);
        if self.entries.len() > MOST_LISTED {
            self.entries.pop_front();
        }
    }
}
