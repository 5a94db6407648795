//! What a client's engines have in common, whichever cluster each is for: its name, and the bounds on its calls.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::error::{Error, Kind, Result};

const MINUTE: Duration = Duration::from_secs(60);

pub(crate) struct Client {
    /// `None` on stdio.
    pub(in crate::engine) name: Option<String>,
    pub(in crate::engine) has_several_clusters: bool,
    most_calls: usize,
    /// A job keeps its call's place.
    calls: Semaphore,
    /// Counted apart, so that a client whose jobs take every place can still follow and cancel them.
    calls_about_jobs: Semaphore,
    most_writes: Option<usize>,
    /// When those of the last minute began, oldest first.
    writes: Mutex<VecDeque<Instant>>,
}

impl Client {
    pub(crate) fn on_stdio(clusters: usize) -> Self {
        Self::new(None, clusters, 2048, None)
    }

    pub(crate) fn new(
        name: Option<String>,
        clusters: usize,
        most_calls: usize,
        most_writes: Option<usize>,
    ) -> Self {
        Self {
            name,
            has_several_clusters: clusters > 1,
            most_calls,
            calls: Semaphore::new(most_calls),
            calls_about_jobs: Semaphore::new(most_calls),
            most_writes,
            writes: Mutex::default(),
        }
    }

    pub(in crate::engine) fn begin_call(&self, is_about_a_job: bool) -> Result<SemaphorePermit<'_>> {
        let places = if is_about_a_job { &self.calls_about_jobs } else { &self.calls };
        places.try_acquire().map_err(|_| {
            let most = self.most_calls;
            Error::new(Kind::Busy, format!("{most} calls or jobs are in flight already; try again."))
        })
    }

    /// Counts one call that writes, however many requests it sends.
    pub(in crate::engine) fn begin_write(&self) -> Result<()> {
        self.count_write().map_err(|pause| {
            let (most, seconds) = (self.most_writes.unwrap_or_default(), pause.as_secs() + 1);
            let message = format!(
                "This client may make {most} writes a minute. Nothing was written; try again in {seconds} s."
            );
            Error::new(Kind::Busy, message)
        })
    }

    /// The same, but the error is the time until the limit allows another.
    pub(in crate::engine) fn count_write(&self) -> Result<(), Duration> {
        let Some(most) = self.most_writes else { return Ok(()) };
        let mut writes = self.writes.lock();
        while writes.pop_front_if(|began| began.elapsed() >= MINUTE).is_some() {}
        if let Some(oldest) = writes.front().filter(|_| writes.len() >= most) {
            return Err(MINUTE.saturating_sub(oldest.elapsed()));
        }
        writes.push_back(Instant::now());
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_counts_for_one_minute() {
        let client = Client::new(None, 1, 1, Some(2));
        let three = || [(); 3].map(|()| client.begin_write().is_ok());
        assert_eq!(three(), [true, true, false]);
        client.writes.lock()[0] -= MINUTE;
        assert_eq!(three(), [true, false, false]);
    }
}
