//! Jobs: calls that go on after their client has had its reply, and their results. They live only in memory.

mod activity;
mod long_undos;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;
use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Result, quoted};
pub use activity::Activity;
pub(super) use activity::StepEnd;
pub(super) use long_undos::LongUndos;

/// The argument that names a job, and the result key that gives its id.
pub(super) const JOB: &str = "job";

const RESULT_KEPT_FOR: Duration = Duration::from_secs(3600);
/// Jobs that still run need no limit here, since each counts as one of its client's calls in flight.
const MOST_RESULTS: usize = 128;

/// The jobs of one client on one cluster, oldest first.
#[derive(Default)]
pub(super) struct Jobs(Mutex<Vec<Arc<Job>>>);

pub(super) struct Job {
    pub id: String,
    pub tool: &'static str,
    pub began: Instant,
    pub cancel: CancellationToken,
    pub activity: Activity,
    ending: watch::Sender<Option<Ending>>,
    is_collected: AtomicBool,
}

/// A result's body, and a PNG to show beside it.
pub(super) type JobResult = Result<(Value, Option<Vec<u8>>)>;

struct Ending {
    result: JobResult,
    at: Instant,
}

impl Jobs {
    pub(super) fn add(
        &self,
        tool: &'static str,
        began: Instant,
        cancel: CancellationToken,
        activity: Activity,
    ) -> Arc<Job> {
        let job = Arc::new(Job {
            id: format!("job-{}", hex::encode(&uuid::Uuid::new_v4().as_bytes()[..6])),
            tool,
            began,
            cancel,
            activity,
            ending: watch::Sender::new(None),
            is_collected: AtomicBool::new(false),
        });
        self.unexpired().push(job.clone());
        job
    }

    /// Keeps the job's result. To make room, a result that the client has had goes before one that it has not.
    pub(super) fn finish(&self, job: &Job, result: JobResult) {
        job.ending.send_replace(Some(Ending { result, at: Instant::now() }));
        let mut jobs = self.unexpired();
        let finished = jobs.iter().enumerate().filter_map(|(index, job)| {
            Some((!job.is_collected.load(Ordering::Relaxed), job.ended_at()?, index))
        });
        let finished: Vec<_> = finished.collect();
        if finished.len() > MOST_RESULTS
            && let Some((_, _, index)) = finished.into_iter().min()
        {
            jobs.remove(index);
        }
    }

    pub(super) fn find(&self, id: &str) -> Result<Arc<Job>> {
        let found = self.unexpired().iter().find(|job| job.id.eq_ignore_ascii_case(id.trim())).cloned();
        found.ok_or_else(|| {
            Error::input(format!(
                "There is no job {}. A result is kept for {} minutes, and no job outlives the server. \
                 proxmox_recent_tasks shows what Proxmox did; look there before you repeat a write.",
                quoted(id),
                RESULT_KEPT_FOR.as_secs() / 60
            ))
        })
    }

    fn unexpired(&self) -> MutexGuard<'_, Vec<Arc<Job>>> {
        let mut jobs = self.0.lock();
        jobs.retain(|job| job.ended_at().is_none_or(|at| at.elapsed() < RESULT_KEPT_FOR));
        jobs
    }
}

impl Job {
    pub(super) fn is_finished(&self) -> bool {
        self.ended_at().is_some()
    }

    pub(super) async fn finished(&self) {
        // The job holds the sender, so the channel cannot close.
        let _ = self.ending.subscribe().wait_for(Option::is_some).await;
    }

    /// The result, for the client. It stays, since the reply that carries it can get lost.
    pub(super) fn collect(&self) -> Option<JobResult> {
        let result = self.ending.borrow().as_ref()?.result.clone();
        self.is_collected.store(true, Ordering::Relaxed);
        Some(result)
    }

    fn ended_at(&self) -> Option<Instant> {
        self.ending.borrow().as_ref().map(|ending| ending.at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_are_bounded_in_number_and_age_but_a_running_job_stays() {
        let jobs = Jobs::default();
        let add = || jobs.add("tool", Instant::now(), CancellationToken::new(), Activity::default());
        let finished = || {
            let job = add();
            jobs.finish(&job, Ok((Value::Null, None)));
            job
        };
        let (running, oldest, collected) = (add(), finished(), finished());
        assert!(running.collect().is_none() && collected.collect().is_some());
        let others: Vec<_> = (1..MOST_RESULTS).map(|_| finished()).collect();
        let are_kept = || [&running, &oldest, &collected, &others[0]].map(|job| jobs.find(&job.id).is_ok());
        assert_eq!(are_kept(), [true, true, false, true]);
        finished();
        assert_eq!(are_kept(), [true, false, false, true]);
        others[0].ending.send_modify(|ending| ending.as_mut().unwrap().at -= RESULT_KEPT_FOR);
        assert_eq!(are_kept(), [true, false, false, false]);
    }
}
