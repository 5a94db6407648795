//! No call outlasts its client: one that has not ended in time goes on as a job, and the reply names that job.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures::FutureExt;
use serde_json::{Map, Value};
use tokio::time::{Instant, sleep_until};

use super::Engine;
use crate::{
    engine::{
        call::{Call, Done},
        jobs::JobResult,
        reader::{Caller, Context},
        tool::Tool,
    },
    error::{Error, Kind, Result},
};

/// Many clients and proxies give up after 60 seconds.
const USUAL_LIMIT: Duration = Duration::from_secs(50);
/// A call that waits as long as it asked to also needs time for the reads before and after its wait.
const TIME_AROUND_A_WAIT: Duration = Duration::from_secs(5);
/// A call gets this long even when a person has used up its time over a question.
const LEAST_TIME: Duration = Duration::from_secs(2);

/// The arguments that give a call's length in seconds. Only the first that a tool has counts: beside `wait_timeout`,
/// the others are limits for a guest.
const LENGTH_ARGUMENTS: [&str; 4] = ["wait_timeout", "timeoutSeconds", "timeout_seconds", "timeout"];

impl Engine {
    /// How long a call may take before it has to answer.
    pub(super) fn time_limit(&self, tool: &Tool, arguments: &Map<String, Value>) -> Duration {
        self.context.policy.controls.max_wait.unwrap_or_else(|| match asked_length(tool, arguments) {
            Some(asked) if asked > USUAL_LIMIT => asked + TIME_AROUND_A_WAIT,
            _ => USUAL_LIMIT,
        })
    }

    pub(super) async fn run_in_time(
        self: &Arc<Self>,
        tool: &'static Tool,
        arguments: Map<String, Value>,
        mut caller: Caller,
        budget: usize,
    ) -> Result<Done> {
        if caller.complete {
            caller.activity = caller.activity.of_call(None);
            return Box::pin(self.clone().run(tool, arguments, caller, budget)).await;
        }
        let began = caller.began.unwrap_or_else(Instant::now);
        // A hundredth of the time is left for the reply's way to the client.
        let limit = self.time_limit(tool, &arguments).mul_f64(0.99);
        let answer_by = (began + limit).max(Instant::now() + limit.min(LEAST_TIME));
        caller.activity = caller.activity.of_call(Some(answer_by));
        // The MCP library cancels a request's token once it is answered, so the work gets a token of its own.
        let request = std::mem::take(&mut caller.cancel);
        let (cancel, activity) = (caller.cancel.clone(), caller.activity.clone());
        let mut call = Box::pin(self.clone().run(tool, arguments, caller, budget));
        tokio::select! {
            biased;
            () = request.cancelled() => {
                cancel.cancel();
                return call.await;
            }
            result = &mut call => return result,
            () = sleep_until(answer_by) => {}
        }
        let job = self.context.jobs.add(tool.name, began, cancel, activity);
        let reply = self.context.unfinished_reply(&job);
        let context = self.context.clone();
        tokio::spawn(async move {
            let result = result_to_keep(&context, call.await, budget);
            let code = result.as_ref().err().map(|error| error.kind.code());
            tracing::info!(tool = job.tool, job = job.id, code, "job ended");
            context.jobs.finish(&job, result);
        });
        Ok(Done::Answered(reply))
    }

    async fn run(
        self: Arc<Self>,
        tool: &'static Tool,
        arguments: Map<String, Value>,
        caller: Caller,
        budget: usize,
    ) -> Result<Done> {
        // A call that a shutdown cancels still has its audit record to write.
        let _tracked = self.context.work_in_flight.token();
        let call =
            async { Call::new(&self.context, self.catalogue, tool, arguments, caller, budget).run().await };
        AssertUnwindSafe(call).catch_unwind().await.unwrap_or_else(|_| {
            let message = format!("{} hit a bug in this server before it sent any write.", tool.name);
            Err(Error::new(Kind::Internal, message))
        })
    }
}

/// Only what the caller really gave counts, and never a default of the schema.
fn asked_length(tool: &Tool, arguments: &Map<String, Value>) -> Option<Duration> {
    const LONGEST: f64 = 86_400.0;
    let schema = tool.input_schema();
    let name = LENGTH_ARGUMENTS.into_iter().find(|name| schema["properties"].get(name).is_some())?;
    let given = arguments.get(name)?;
    let seconds = given.as_f64().or_else(|| given.as_str()?.trim().parse().ok())?;
    Duration::try_from_secs_f64(seconds.min(LONGEST)).ok()
}

fn result_to_keep(context: &Context, result: Result<Done>, room: usize) -> JobResult {
    let (mut body, image) = match result? {
        Done::Answered(body) => (body, None),
        Done::Shows(body, png) => (body, Some(png)),
        Done::Asks(_) => {
            return Err(Error::new(
                Kind::ApprovalUnavailable,
                "A person must approve this call, but its checks took so long that the client could no longer be \
                 asked. Nothing was written. Make the call again. If that ends the same way, the operator can raise \
                 PROXMOX_MAX_WAIT or set PROXMOX_APPROVAL_VIA=terminal.",
            ));
        }
    };
    context.fit_reply(&mut body, room);
    Ok((body, image))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{Config, tools};

    fn limit(max_wait: &str, name: &str, arguments: Value) -> u64 {
        let vars = [
            ("PROXMOX_URL", "127.0.0.1"),
            ("PROXMOX_TOKEN_ID", "a@pam!b"),
            ("PROXMOX_TOKEN_SECRET", "secret"),
            ("PROXMOX_MAX_WAIT", max_wait),
        ];
        let vars = vars.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        let engine = Engine::new(Config::from_vars(&vars).unwrap()).unwrap();
        let tool = tools::ALL.iter().find(|tool| tool.name == format!("proxmox_{name}")).unwrap();
        engine.time_limit(tool, arguments.as_object().unwrap()).as_secs()
    }

    #[test]
    fn only_an_argument_that_was_given_asks_for_longer_and_the_operator_caps_it() {
        for (max_wait, tool, arguments, expected) in [
            ("", "clone_resource", json!({ "wait": true }), 50),
            ("", "clone_resource", json!({ "wait_timeout": 10 }), 50),
            ("", "clone_resource", json!({ "wait_timeout": " 120" }), 125),
            ("", "clone_resource", json!({ "wait_timeout": -1 }), 50),
            ("", "stop_resource", json!({ "timeoutSeconds": 300 }), 50),
            ("", "wait_task", json!({}), 50),
            ("", "wait_task", json!({ "timeoutSeconds": 300 }), 305),
            ("", "health", json!({ "timeout_seconds": 90 }), 95),
            ("", "exec", json!({ "timeout": 600 }), 605),
            ("20", "exec", json!({ "timeout": 600 }), 20),
            ("900", "clone_resource", json!({}), 900),
        ] {
            assert_eq!(limit(max_wait, tool, arguments.clone()), expected, "{max_wait} {tool} {arguments}");
        }
    }
}
