//! A read that covers every cluster of a client. A cluster that fails or hangs costs a warning.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use serde_json::{Map, Value};
use tokio::time::{Instant, sleep};

use super::{Engine, Reply, Response, inspector::read_permit};
use crate::{
    engine::{
        reader::{CLUSTER, Caller, Reader},
        tool::Tool,
    },
    error::{Error, Kind},
    pve::{Row, api},
};

/// How long a call waits for the first reply of a cluster that was silent the last time.
const SHORT_DELAY: Duration = Duration::from_secs(2);
/// After this long, a silent cluster gets the full time once more, in case it is only slow.
const REMEMBERED_SILENT: Duration = Duration::from_secs(300);

/// Each cluster's result under `clusters`. It is an error only if all fail.
pub(super) async fn call(
    engines: &[Arc<Engine>],
    tool: &'static Tool,
    arguments: Map<String, Value>,
    caller: Caller,
) -> Reply {
    let calls = engines
        .iter()
        .map(|engine| engine.call_unless_silent(engines.len(), tool, arguments.clone(), &caller));
    let replies = join_all(calls).await.into_iter().filter_map(|response| match response {
        Response::Reply(reply) => Some(reply),
        Response::Question(_) => None,
    });
    let (failed, answered): (Vec<_>, Vec<_>) = replies.partition(|reply| reply.is_error);
    let has_job = answered.iter().any(|reply| reply.body["finished"] == false);
    let mut reply = match failed.first() {
        Some(first) if answered.is_empty() => first.clone(),
        _ => {
            let results: Vec<_> = answered.into_iter().map(|reply| reply.body).collect();
            Reply { is_error: false, body: Value::from_iter([("clusters", results)]), image: None }
        }
    };
    if has_job {
        reply.body["finished"] = false.into();
    }
    if !failed.is_empty() {
        let warning = |reply: &Reply| {
            format!("Cluster {} could not be read: {}", reply.body.text(CLUSTER), reply.body.text("error"))
        };
        reply.body["warnings"] = failed.iter().map(warning).collect();
    }
    reply
}

impl Engine {
    /// Gives up on a cluster that answers nothing at all. One that has answered any read gets all the time it needs.
    async fn call_unless_silent(
        self: &Arc<Self>,
        clusters: usize,
        tool: &'static Tool,
        arguments: Map<String, Value>,
        caller: &Caller,
    ) -> Response {
        let was_silent = self.found_silent.lock().is_some_and(|at| at.elapsed() < REMEMBERED_SILENT);
        let patience =
            if was_silent { SHORT_DELAY } else { SHORT_DELAY.max(self.time_limit(tool, &arguments) / 5) };
        let (engine, activity) = (self.clone(), caller.activity.of_call(None));
        let caller = Caller { activity: activity.clone(), ..caller.clone() };
        let has_answered = move || activity.reads().0 > 0;
        let mut call = Box::pin({
            let has_answered = has_answered.clone();
            async move {
                let began = Instant::now();
                let response = engine.call_as_one_of(clusters, tool.name, arguments, caller).await;
                if has_answered() {
                    *engine.found_silent.lock() = None;
                } else if began.elapsed() >= SHORT_DELAY {
                    *engine.found_silent.lock() = Some(Instant::now());
                }
                response
            }
        });
        tokio::select! {
            biased;
            response = &mut call => return response,
            () = sleep(patience) => {}
        }
        if has_answered() {
            return call.await;
        }
        // The call is dropped here, so that calls do not pile up on a cluster that hangs.
        if !was_silent {
            *self.found_silent.lock() = Some(Instant::now());
            tokio::spawn(self.clone().listen_for_an_answer());
        }
        let message = format!(
            "It has answered nothing in {} s. A call that names it as its `cluster` waits longer.",
            patience.as_secs()
        );
        let mut body = Error::new(Kind::Unreachable, message).to_json();
        self.name_cluster_in(&mut body);
        Response::Reply(Reply { is_error: true, body, image: None })
    }

    /// Gives one read its whole time, which also lets the connection move on to another of the cluster's addresses.
    async fn listen_for_an_answer(self: Arc<Self>) {
        let Ok(permit) = read_permit() else { return };
        let reader = Reader::new(self.context.clone(), permit, Caller::default(), usize::MAX);
        if reader.get(api!["version"]).await.is_ok() {
            *self.found_silent.lock() = None;
        }
    }
}
