//! Work that happens after its request was answered: tasks, and what the HA manager does later.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::State;
use super::guest::{Guest, GuestRef, Vmid};
use super::tasks::{Task, Upid};
use crate::error::{ApiError, ApiResult};

/// Describes a task to start.
#[derive(Clone, Debug)]
pub struct Worker {
    node: String,
    user: String,
    kind: &'static str,
    id: String,
    locks: Vec<(Vmid, &'static str)>,
    one_at_a_time: bool,
}

impl Worker {
    pub fn new(node: &str, user: &str, kind: &'static str, id: impl ToString) -> Self {
        Self {
            node: node.into(),
            user: user.into(),
            kind,
            id: id.to_string(),
            locks: Vec::new(),
            one_at_a_time: false,
        }
    }

    /// Makes it wait for the earlier tasks of its type on its node, as backups do.
    pub fn one_at_a_time(self) -> Self {
        Self { one_at_a_time: true, ..self }
    }

    /// Holds a config lock while the task runs. If the guest is locked already, the work finds that lock.
    pub fn locking(mut self, vmid: Vmid, lock: &'static str) -> Self {
        self.locks.push((vmid, lock));
        self
    }
}

/// How a task departs from simply doing its work before the next request.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Course {
    /// This many further requests find it running.
    pub requests: u32,
    /// It runs until someone stops it.
    pub hang: bool,
    /// It does nothing, and ends with this error.
    pub fail: Option<String>,
    /// Added to its log. A line that starts with `WARN: ` makes it end in warnings.
    pub log: Vec<String>,
}

/// A task's log.
#[derive(Debug, Default)]
pub struct Log(Vec<String>);

impl Log {
    pub fn line(&mut self, text: impl Into<String>) {
        self.0.push(text.into());
    }
}

type Work = Box<dyn FnOnce(&mut State, &mut Log) -> ApiResult<()> + Send>;

pub(super) struct Queue {
    jobs: Vec<Job>,
    requests_served: u64,
    tasks_started: u64,
    task_time: Duration,
    next_course: Option<Course>,
}

struct Job {
    /// `None` for work that shows as no task.
    upid: Option<String>,
    course: Course,
    locks: Vec<(Vmid, &'static str)>,
    /// The task that must end first.
    behind: Option<String>,
    due_request: u64,
    due_time: Instant,
    work: Work,
}

impl Queue {
    pub(super) fn new(task_time: Duration) -> Self {
        Self { jobs: Vec::new(), requests_served: 0, tasks_started: 0, task_time, next_course: None }
    }
}

impl State {
    /// Starts a task and gives its UPID. The work is done when the task ends, and only if it was not stopped.
    pub fn spawn(
        &mut self,
        worker: Worker,
        work: impl FnOnce(&mut State, &mut Log) -> ApiResult<()> + Send + 'static,
    ) -> String {
        let upid = self.new_upid(&worker);
        let course = self.take_course(worker.kind);
        let same_type = |upid: &&str| {
            Upid::parse(upid).is_some_and(|other| other.kind == worker.kind && other.node == worker.node)
        };
        let earlier = self.queue.jobs.iter().filter_map(|job| job.upid.as_deref());
        let behind = worker.one_at_a_time.then(|| earlier.rev().find(same_type)).flatten().map(String::from);
        let mut locks = worker.locks;
        locks.retain(|&(vmid, lock)| {
            let unlocked = self.find_guest_mut(vmid).filter(|guest| guest.lock().is_none());
            unlocked.map(|guest| guest.config.set("lock", lock)).is_some()
        });
        self.rotate_tasks();
        self.tasks.insert(upid.clone(), Task { log: course.log.clone(), ..Task::default() });
        self.enqueue(Some(upid.clone()), course, locks, behind, Box::new(work));
        upid
    }

    /// Queues the work of a task that holds no lock, and gives the record to keep of it.
    pub(super) fn queue_task(
        &mut self,
        upid: &str,
        kind: &str,
        work: impl FnOnce(&mut State, &mut Log) -> ApiResult<()> + Send + 'static,
    ) -> Task {
        let course = self.take_course(kind);
        let task = Task { log: course.log.clone(), ..Task::default() };
        self.enqueue(Some(upid.to_owned()), course, Vec::new(), None, Box::new(work));
        task
    }

    fn take_course(&mut self, kind: &str) -> Course {
        let by_type =
            || self.cluster.settings.tasks.get(kind).or(self.cluster.settings.tasks.get("*")).cloned();
        self.queue.next_course.take().or_else(by_type).unwrap_or_default()
    }

    /// Runs a task to its end at once, as a parent task or a manager that waits for it does.
    pub fn run_task(
        &mut self,
        worker: Worker,
        work: impl FnOnce(&mut State, &mut Log) -> ApiResult<()> + Send + 'static,
    ) -> ApiResult<()> {
        let upid = self.spawn(worker, work);
        self.await_task(&upid).unwrap_or_else(|| Err(ApiError::failed("got timeout")))
    }

    /// Ends a task now and gives its result, unless it hangs.
    pub fn await_task(&mut self, upid: &str) -> Option<ApiResult<()>> {
        let job = self.take_job(|job| job.upid.as_deref() == Some(upid) && !job.course.hang)?;
        Some(self.finish(job))
    }

    /// Does `work`, outside any task, once that many further requests have passed.
    pub fn later(&mut self, requests: u32, work: impl FnOnce(&mut State) + Send + 'static) {
        let work = Box::new(|state: &mut State, _: &mut Log| {
            work(state);
            Ok(())
        });
        self.enqueue(None, Course { requests, ..Course::default() }, Vec::new(), None, work);
    }

    /// Takes a guest's id for the task that will fill it in. If that task fails, the id is free again.
    pub fn reserve(&mut self, at: &GuestRef) {
        self.guests_mut(at.kind).insert(at.vmid, Guest { node: at.node.clone(), ..Guest::default() });
    }

    /// Interrupts a running task; its work is not done.
    pub fn stop_task(&mut self, upid: &str) {
        if self.tasks.get(upid).is_some_and(|task| task.exitstatus.is_none()) {
            self.interrupt(upid, "received interrupt");
        }
    }

    /// Ends a task that is running, on a node or on the backup server, with this error.
    pub(crate) fn interrupt(&mut self, upid: &str, interrupted: &str) {
        self.journal.effects.push(crate::journal::Effect::changed(format!("task {upid}"), None));
        match self.take_job(|job| job.upid.as_deref() == Some(upid)) {
            Some(mut job) => {
                job.course.fail = Some(interrupted.into());
                let _ = self.finish(job);
            }
            None => self.close_task(upid, Log::default(), &Err(ApiError::failed(interrupted))),
        }
    }

    /// Decides the course of the next task that starts.
    pub fn steer_next_task(&mut self, course: Option<Course>) {
        self.queue.next_course = course;
    }

    /// Runs to its end all work that will end.
    pub fn settle(&mut self) {
        while let Some(job) = self.take_free_job(|_| true) {
            let _ = self.transact(|state| state.finish(job));
        }
    }

    pub(super) fn run_due_work(&mut self) {
        self.queue.requests_served += 1;
        let (request, time) = (self.queue.requests_served, Instant::now());
        while let Some(job) = self.take_free_job(|job| job.due_request <= request && job.due_time <= time) {
            // The result is in the task's record.
            let _ = self.transact(|state| state.finish(job));
        }
    }

    fn enqueue(
        &mut self,
        upid: Option<String>,
        course: Course,
        locks: Vec<(Vmid, &'static str)>,
        behind: Option<String>,
        work: Work,
    ) {
        let due_request = self.queue.requests_served + 1 + u64::from(course.requests);
        let due_time = Instant::now() + self.queue.task_time;
        self.queue.jobs.push(Job { upid, course, locks, behind, due_request, due_time, work });
    }

    /// Takes a job that neither hangs nor waits for another.
    fn take_free_job(&mut self, wanted: impl Fn(&Job) -> bool) -> Option<Job> {
        let jobs = &self.queue.jobs;
        let waits = |job: &Job| job.behind.is_some() && jobs.iter().any(|other| other.upid == job.behind);
        let index = jobs.iter().position(|job| !job.course.hang && wanted(job) && !waits(job))?;
        Some(self.queue.jobs.remove(index))
    }

    fn take_job(&mut self, wanted: impl Fn(&Job) -> bool) -> Option<Job> {
        let index = self.queue.jobs.iter().position(wanted)?;
        Some(self.queue.jobs.remove(index))
    }

    fn finish(&mut self, job: Job) -> ApiResult<()> {
        for (vmid, lock) in &job.locks {
            if let Some(guest) = self.find_guest_mut(*vmid).filter(|guest| guest.lock() == Some(lock)) {
                guest.config.remove("lock");
            }
        }
        let mut log = Log::default();
        let result = match job.course.fail {
            Some(error) => Err(ApiError::failed(error)),
            None => (job.work)(self, &mut log),
        };
        for (vmid, _) in job.locks.iter().filter(|_| result.is_err()) {
            if let Some((kind, _)) = self.find_guest(*vmid).filter(|(_, guest)| guest.config.is_empty()) {
                self.guests_mut(kind).remove(vmid);
            }
        }
        if let Some(upid) = &job.upid {
            self.close_task(upid, log, &result);
        }
        result
    }

    pub(super) fn close_task(&mut self, upid: &str, log: Log, result: &ApiResult<()>) {
        let now = self.now;
        let Some(task) = self.cluster.tasks.get_mut(upid).or(self.cluster.pbs.tasks.get_mut(upid)) else {
            return;
        };
        task.log.extend(log.0);
        let warnings = task.log.iter().filter(|line| line.starts_with("WARN: ")).count();
        task.endtime = Some(now);
        task.exitstatus = Some(match result {
            Err(error) => error.to_string(),
            Ok(()) if warnings > 0 => format!("WARNINGS: {warnings}"),
            Ok(()) => "OK".into(),
        });
        self.pbs.note_end_of(upid);
    }

    fn new_upid(&mut self, worker: &Worker) -> String {
        self.queue.tasks_started += 1;
        let serial = self.queue.tasks_started;
        let (pid, pstart) = (0x1_0000 + serial, 0x10_0000 + serial * 16);
        let Worker { node, kind, id, user, .. } = worker;
        let id = id.replace(|c: char| matches!(c, ':' | '/') || c.is_whitespace(), "_");
        format!("UPID:{node}:{pid:08X}:{pstart:08X}:{:08X}:{kind}:{id}:{user}:", self.now.0)
    }
}
