//! Progress notifications, for a client that has asked for them.

use std::time::Duration;

use rmcp::{RoleServer, model::ProgressNotificationParam, service::RequestContext};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::engine::Activity;

/// Even a call that has nothing new to say is heard of this often.
const LONGEST_SILENCE: Duration = Duration::from_secs(5);
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);

/// Runs `call`, and meanwhile tells the client of its `activity`.
pub(super) async fn reported<T>(
    context: &RequestContext<RoleServer>,
    activity: &Activity,
    call: impl Future<Output = T>,
) -> T {
    let Some(token) = context.meta.get_progress_token() else { return call.await };
    let (ended, mut lines) = (CancellationToken::new(), activity.lines());
    let report = async {
        for sent in 1_u32.. {
            let news = async {
                sleep(SHORTEST_PAUSE).await;
                lines.changed().await
            };
            if ended.run_until_cancelled(timeout(LONGEST_SILENCE, news)).await.is_none() {
                return;
            }
            let notification = ProgressNotificationParam::new(token.clone(), f64::from(sent))
                .with_message(activity.in_words());
            // A client that has gone away is noticed by the session.
            let _ = context.peer.notify_progress(notification).await;
        }
    };
    let call = async {
        let _tells_of_the_end = ended.clone().drop_guard();
        call.await
    };
    // The result waits for a notification that is on its way, since none may follow it.
    tokio::join!(Box::pin(call), Box::pin(report)).0
}
