//! The pace of every wait: it looks at once, and then ever less often.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::engine::reader::Reader;

const FIRST_PAUSE: Duration = Duration::from_millis(20);

/// Drives a loop of the form `while polls.next().await { ... }`.
pub(crate) struct Polls<'a> {
    reader: &'a Reader,
    pause: Duration,
    longest_pause: Duration,
    deadline: Option<Instant>,
    has_looked: bool,
}

impl Reader {
    pub(crate) fn polls(&self, longest_pause: Duration) -> Polls<'_> {
        Polls { reader: self, pause: FIRST_PAUSE, longest_pause, deadline: None, has_looked: false }
    }
}

impl Polls<'_> {
    /// The last look is taken at the deadline. Without one, the caller ends the loop.
    pub(crate) fn until(self, deadline: Instant) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    pub(crate) fn first_pause(self, pause: Duration) -> Self {
        Self { pause, ..self }
    }

    /// Waits for the time of the next look, and makes the model forget what it has read. False once the time is up.
    pub(crate) async fn next(&mut self) -> bool {
        if self.has_looked {
            let left = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            if left == Some(Duration::ZERO) {
                return false;
            }
            sleep(self.pause.min(left.unwrap_or(Duration::MAX))).await;
            self.pause = (self.pause * 3 / 2).min(self.longest_pause);
        }
        self.has_looked = true;
        self.reader.memory.forget();
        true
    }
}
