//! The addresses at which one cluster answers, and which of them to try first.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use url::Url;

use super::failure::Failure;
use crate::config::Connection;

/// For this long an address that failed is tried after the others.
const REMEMBERED: Duration = Duration::from_secs(300);

pub(super) struct Addresses {
    /// Never empty.
    urls: Vec<Url>,
    last_faults: Mutex<Vec<Option<(Fault, Instant)>>>,
}

/// What was wrong with an address. The worse one sorts last.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    /// It took a read, and did not bring Proxmox's answer. The node that had to answer may be the sick one.
    NoAnswer,
    /// It took no connection, or its certificate is not trusted, so nothing was sent.
    NoConnection,
}

/// Whether a request may go to a second address once the first has taken it.
#[derive(Clone, Copy)]
pub(super) enum Resend {
    /// A write, which must not arrive twice.
    Never,
    /// A read, for as long as its caller still has time.
    Until(Instant),
}

impl Addresses {
    pub(super) fn new(connection: &Connection) -> Self {
        let urls: Vec<_> = connection.urls().cloned().collect();
        Self { last_faults: Mutex::new(vec![None; urls.len()]), urls }
    }

    /// The one that the next request goes to.
    pub(super) fn current(&self) -> &Url {
        &self.urls[self.next(&[]).unwrap_or(0)]
    }

    /// Tries one address after another. An address that fails goes last, so later writes follow the reads.
    pub(super) async fn try_in_turn<T, F>(
        &self,
        resend: Resend,
        attempt: impl Fn(&str) -> F,
    ) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let mut tried = Vec::new();
        let mut failures = Vec::new();
        while let Some(index) = self.next(&tried) {
            let url = &self.urls[index];
            let began = Instant::now();
            let result = attempt(url.as_str().trim_end_matches('/')).await.map_err(|failure| failure.at(url));
            let (fault, failure) = match (result, resend) {
                (Err(failure), _) if failure.made_no_connection() => (Fault::NoConnection, failure),
                (Err(failure), Resend::Until(_)) if failure.brought_no_answer() => (Fault::NoAnswer, failure),
                (result, _) => {
                    // A fault that another request has met meanwhile is the newer fact.
                    self.last_faults.lock()[index].take_if(|(_, when)| *when < began);
                    return result;
                }
            };
            self.last_faults.lock()[index] = Some((fault, Instant::now()));
            tried.push(index);
            failures.push(failure);
            if fault == Fault::NoAnswer && matches!(resend, Resend::Until(end) if Instant::now() >= end) {
                break;
            }
        }
        Err(Failure::most_telling(failures))
    }

    /// The first that has no recent fault, or else the one whose fault is the mildest and oldest.
    fn next(&self, tried: &[usize]) -> Option<usize> {
        let faults = self.last_faults.lock();
        let untried = (0..self.urls.len()).filter(|index| !tried.contains(index));
        untried.min_by_key(|index| faults[*index].filter(|(_, when)| when.elapsed() < REMEMBERED))
    }
}
