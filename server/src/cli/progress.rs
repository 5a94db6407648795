//! A progress bar for a long read or a run. It is drawn only when stderr is a terminal, and leaves no trace.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::time::sleep;

use super::output::one_line;
use crate::engine::Activity;

/// A read that is faster shows no bar.
const SHOWN_AFTER: Duration = Duration::from_millis(500);
const REDRAWN_EVERY: Duration = Duration::from_millis(100);

/// Runs `read`, which must print nothing. The bar's length grows as the read finds more to ask for.
pub(super) async fn shown_during<T>(activity: &Activity, read: impl Future<Output = T>) -> T {
    let mut read = std::pin::pin!(read);
    let style = ProgressStyle::with_template("{elapsed:>3} [{bar:30}] {wide_msg}")
        .expect("the template is a literal")
        .progress_chars("=> ");
    let mut bar = None;
    let mut pause = SHOWN_AFTER;
    loop {
        tokio::select! {
            result = &mut read => return result,
            () = sleep(pause) => pause = REDRAWN_EVERY,
        }
        let bar = bar.get_or_insert_with(|| {
            ProgressBar::new(1)
                .with_style(style.clone())
                .with_finish(ProgressFinish::AndClear)
                .with_elapsed(SHOWN_AFTER)
        });
        let (ended, total) = activity.calls().unwrap_or_else(|| activity.reads());
        bar.set_length(total.max(1));
        bar.set_position(ended);
        bar.set_message(one_line(&activity.in_words()));
    }
}
