//! The backup server's tasks. They run in the same queue as the cluster's.

use super::jobs::Job;
use super::{BackupServer, Fields};
use crate::error::ApiResult;
use crate::state::State;
use crate::state::tasks::Task;
use crate::state::values::Time;
use crate::state::worker::Log;

/// Marks a line of a log that counts as a warning. PBS's logs do not show the mark.
const WARNING: &str = "WARN: ";

/// The fields of `UPID:<node>:<pid>:<pstart>:<serial>:<starttime>:<type>:<id>:<user>:`.
pub(crate) struct Upid<'a> {
    pub text: &'a str,
    pub node: &'a str,
    pub pid: u64,
    pub pstart: u64,
    pub serial: u64,
    pub starttime: Time,
    pub kind: &'a str,
    /// Unescaped, and empty if the task has none.
    pub id: String,
    pub user: &'a str,
}

impl<'a> Upid<'a> {
    pub(crate) fn parse(text: &'a str) -> Option<Self> {
        let fields: Vec<&str> = text.split(':').collect();
        let ["UPID", node, pid, pstart, serial, starttime, kind, id, user, ""] = fields[..] else {
            return None;
        };
        if [node, kind, user].contains(&"") || text.contains(char::is_whitespace) {
            return None;
        }
        let number = |hex: &str| u64::from_str_radix(hex, 16).ok().filter(|_| hex.len() >= 8);
        let escaped = id.replace('-', "/").replace(r"\x", "%");
        Some(Self {
            text,
            node,
            pid: number(pid)?,
            pstart: number(pstart)?,
            serial: number(serial)?,
            starttime: Time(number(starttime)?.try_into().ok()?),
            kind,
            id: percent_encoding::percent_decode_str(&escaped).decode_utf8_lossy().into_owned(),
            user,
        })
    }
}

/// As systemd escapes the name of a unit.
fn escape(id: &str) -> String {
    let escaped = id.bytes().map(|byte| match byte {
        b'/' => "-".to_owned(),
        _ if byte.is_ascii_alphanumeric() || b"._".contains(&byte) => char::from(byte).to_string(),
        _ => format!(r"\x{byte:02x}"),
    });
    escaped.collect()
}

pub(crate) fn warning(text: impl std::fmt::Display) -> String {
    format!("{WARNING}{text}")
}

/// As `statusfilter` names it. A running task has none.
pub(crate) fn outcome(task: &Task) -> Option<&'static str> {
    task.exitstatus.as_deref().map(|exit| if exit == "unknown" { "unknown" } else { task.outcome() })
}

/// The log as its file holds it, with the time before each line.
pub(crate) fn log_lines(upid: &Upid, task: &Task) -> Vec<String> {
    // A task that crashed wrote no closing line.
    let lines: Vec<_> =
        if outcome(task) == Some("unknown") { task.log.clone() } else { task.lines().collect() };
    let stamped = lines.iter().map(|line| {
        let time = task.endtime.filter(|_| line.starts_with("TASK ")).unwrap_or(upid.starttime);
        format!("{}: {}", time.format("%FT%T+00:00"), line.trim_start_matches(WARNING))
    });
    stamped.collect()
}

impl BackupServer {
    pub(crate) fn upid(&self, serial: u64, start: Time, kind: &str, id: &str, user: &str) -> String {
        format!(
            "UPID:{}:00000400:00000800:{serial:08X}:{:08X}:{kind}:{}:{user}:",
            self.node,
            start.0.max(0),
            escape(id)
        )
    }

    pub(crate) fn new_upid(&self, start: Time, kind: &str, id: &str, user: &str) -> String {
        let last = self.tasks.keys().filter_map(|upid| Upid::parse(upid)).map(|upid| upid.serial).max();
        self.upid(last.map_or(0, |serial| serial.saturating_add(1)), start, kind, id, user)
    }

    pub(crate) fn is_running(&self, upid: &str) -> bool {
        self.tasks.get(upid).is_some_and(|task| task.exitstatus.is_none())
    }

    /// Running tasks first, then the others from the one that ended last.
    pub(crate) fn task_list(&self) -> Vec<(Upid<'_>, &Task)> {
        let mut tasks: Vec<_> =
            self.tasks.iter().filter_map(|(upid, task)| Some((Upid::parse(upid)?, task))).collect();
        tasks.sort_by_key(|(upid, task)| {
            std::cmp::Reverse((task.endtime.unwrap_or(Time(i64::MAX)), upid.starttime, upid.serial))
        });
        tasks
    }

    /// Tells the job whose run this task was how it ended.
    pub(crate) fn note_end_of(&mut self, upid: &str) {
        let Some(Task { exitstatus: Some(exit), endtime: Some(end), .. }) = self.tasks.get(upid).cloned()
        else {
            return;
        };
        for job in self.jobs() {
            if let Some(record) = self.record_mut(&job).filter(|record| record.given("last-run-upid") == upid)
            {
                record.set("last-run-state", exit.as_str());
                record.set("last-run-endtime", end.0);
            }
        }
    }
}

impl State {
    /// Starts a task on the backup server, and gives its UPID. `work` gets the UPID too.
    pub(crate) fn spawn_on_pbs(
        &mut self,
        kind: &str,
        id: &str,
        user: &str,
        work: impl FnOnce(&mut State, &mut Log, &str) -> ApiResult<()> + Send + 'static,
    ) -> String {
        let upid = self.pbs.new_upid(self.now, kind, id, user);
        let own_upid = upid.clone();
        let task = self.queue_task(&upid, kind, move |state, log| work(state, log, &own_upid));
        self.pbs.tasks.insert(upid.clone(), task);
        upid
    }

    /// Records a task that began and ended within one request or another task.
    pub(crate) fn record_pbs_task(&mut self, kind: &str, id: &str, user: &str, log: Log) {
        let upid = self.pbs.new_upid(self.now, kind, id, user);
        self.pbs.tasks.insert(upid.clone(), Task::default());
        self.close_task(&upid, log, &Ok(()));
    }

    /// Starts a run of a job, which is refused while its last run goes on.
    pub(crate) fn run_job(
        &mut self,
        job: &Job,
        user: &str,
        work: impl FnOnce(&mut State, &mut Log, &str) -> ApiResult<()> + Send + 'static,
    ) -> ApiResult<String> {
        let record = self.pbs.record_mut(job).cloned().unwrap_or_default();
        if self.pbs.is_running(record.given("last-run-upid")) {
            return Err(job.already_running());
        }
        let upid = self.spawn_on_pbs(job.task_type(), &job.task_id(&record), user, work);
        if let Some(record) = self.pbs.record_mut(job) {
            record.retain(|key, _| !super::jobs::is_about_runs(key));
            record.set("last-run-upid", upid.as_str());
        }
        Ok(upid)
    }
}
