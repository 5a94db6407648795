//! The addresses at which one cluster answers, and which of them to try first.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use url::Url;

use super::failure::Failure;
use crate::config::Connection;

/// For this long an address that took no connection is tried last.
const REMEMBERED_DEAD: Duration = Duration::from_secs(300);

pub(super) struct Addresses {
    /// Never empty.
    urls: Vec<Url>,
    last_failures: Mutex<Vec<Option<Instant>>>,
}

impl Addresses {
    pub(super) fn new(connection: &Connection) -> Self {
        let urls: Vec<_> = connection.urls().cloned().collect();
        Self { last_failures: Mutex::new(vec![None; urls.len()]), urls }
    }

    /// The one that the next request goes to.
    pub(super) fn current(&self) -> &Url {
        &self.urls[self.next(&[]).unwrap_or(0)]
    }

    /// Moves on to another address only when no connection was made, so that no request can arrive twice.
    pub(super) async fn try_in_turn<T, F>(&self, attempt: impl Fn(&str) -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let (mut tried, mut causes) = (Vec::new(), Vec::new());
        while let Some(index) = self.next(&tried) {
            let url = &self.urls[index];
            let result = attempt(url.as_str().trim_end_matches('/')).await;
            let is_dead = matches!(result, Err(Failure::NoConnection(_)));
            self.last_failures.lock()[index] = is_dead.then(Instant::now);
            let Err(Failure::NoConnection(cause)) = result else { return result };
            tried.push(index);
            causes.push(format!("{url}: {cause}"));
        }
        Err(Failure::NoConnection(causes.join("; nor to ")))
    }

    /// The first that is not known to be dead, or else the one that failed longest ago.
    fn next(&self, tried: &[usize]) -> Option<usize> {
        let failures = self.last_failures.lock();
        let untried = (0..self.urls.len()).filter(|index| !tried.contains(index));
        untried.min_by_key(|index| failures[*index].filter(|failed| failed.elapsed() < REMEMBERED_DEAD))
    }
}
