//! Replies that are streams of events, where the MCP library has none: for a slow call, and for a batch.

use std::{convert::Infallible, time::Duration};

use futures::stream;
use http_body_util::{BodyExt, StreamBody};
use hyper::{
    body::{Bytes, Frame},
    header::{self, HeaderValue},
};
use tokio::{sync::mpsc, time::timeout};

use super::routes::Response;

const EVENT_STREAM: &str = "text/event-stream";
/// A call that is faster gets a plain JSON reply, with its own status.
const OPEN_AFTER: Duration = Duration::from_secs(2);
const KEEP_ALIVE: Duration = Duration::from_secs(10);
/// In an event stream, a line that starts with a colon is a comment.
const COMMENT: Bytes = Bytes::from_static(b":\n\n");

pub(super) type Events = mpsc::Sender<Bytes>;

/// Under revision 2026-07-28 the library sends no byte before a call's first message, and a proxy takes that for a
/// dead server. So a slow call's reply begins without it.
pub(super) async fn opened_early(response: impl Future<Output = Response> + Send + 'static) -> Response {
    let mut response = Box::pin(response);
    if let Ok(response) = timeout(OPEN_AFTER, &mut response).await {
        return response;
    }
    event_stream(|events| async move {
        while events.send(COMMENT).await.is_ok() {
            if let Ok(response) = timeout(KEEP_ALIVE, &mut response).await {
                return pass_on(response, &events).await;
            }
        }
    })
}

/// A reply with the events that `produce` sends. Its future is dropped when the client disconnects, which is how a
/// stateless call is cancelled.
pub(super) fn event_stream<F>(produce: impl FnOnce(Events) -> F) -> Response
where
    F: Future<Output = ()> + Send + 'static,
{
    let (events, mut queue) = mpsc::channel(1);
    let producing = produce(events.clone());
    tokio::spawn(async move {
        tokio::select! {
            () = events.closed() => {}
            () = producing => {}
        }
    });
    let frames = stream::poll_fn(move |context| {
        queue.poll_recv(context).map(|bytes| bytes.map(|bytes| Ok::<_, Infallible>(Frame::data(bytes))))
    });
    let mut response = Response::new(StreamBody::new(frames).boxed());
    let headers = response.headers_mut();
    headers.insert(header::CONTENT_TYPE, HeaderValue::from_static(EVENT_STREAM));
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    // Without this, nginx holds events back until its buffer is full.
    headers.insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}

/// Sends the messages of one of the library's replies. Each frame of its streams is a whole event.
pub(super) async fn pass_on(response: Response, events: &Events) {
    let is_stream = response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == EVENT_STREAM);
    let mut body = response.into_body();
    if !is_stream {
        let Ok(whole) = body.collect().await;
        return send_message(&whole.to_bytes(), events).await;
    }
    while let Some(Ok(frame)) = body.frame().await {
        // The stream's own task ends this one when the client has gone.
        let _ = events.send(frame.into_data().unwrap_or_default()).await;
    }
}

/// `json` is on one line. Anything that is no JSON-RPC message, such as the empty reply to a notification, is left out.
pub(super) async fn send_message(json: &[u8], events: &Events) {
    if json.starts_with(b"{") {
        let _ = events.send([&b"data: "[..], json, &b"\n\n"[..]].concat().into()).await;
    }
}
