//! Which steps of a plan run after a failure or a cancel, shown with a tool whose every write is a snapshot.

use std::time::Duration;

use anyhow::Result;
use futures::FutureExt;
use proxmox_mcp::{
    Caller, Config, Engine,
    engine::{Change, Endpoint, Gate, Plan, Reader, Step, Tool, Toolset},
    error::Error,
};
use proxmox_mcp_tests::{Call, Outcome, Rig, object};
use serde_json::{Value, json};

use crate::arrival;

/// Commas part a branch's steps. Each step is a name, followed by words that say how it runs.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Flow {
    branches: Vec<String>,
}

impl Change for Flow {
    const NAME: &str = "proxmox_snapshot_resource";
    const TOOLSET: Toolset = Toolset::Snapshots;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = "{}";

    async fn plan(self, _: &Reader) -> proxmox_mcp::error::Result<Plan> {
        let branches = self.branches.iter().map(|steps| steps.split(", ").map(step).collect());
        let group = Step::group(branches.collect(), 8, "Go on").first_alone().stopping_at_failure();
        Ok(Plan::replying([group], |mut outputs| {
            let branches = outputs.remove(0).into_branches().map(|(outputs, error)| {
                let ran: Vec<_> = outputs.iter().map(|output| output.ran).collect();
                json!({ "ran": ran, "error": error.map(|error| error.message) })
            });
            Ok(json!({ "branches": branches.collect::<Vec<_>>() }))
        }))
    }
}

fn step(text: &str) -> Step {
    let mut words = text.split(' ');
    let step = match words.next().unwrap_or_default() {
        "pause" => Step::pause(Duration::from_secs(3600), "Pause"),
        "alarm" => Step::check("Look", |_, _| async { Err(Error::blocked("It looks bad.")) }.boxed()),
        name => {
            let path = "nodes/pve1/qemu/102/snapshot".split('/').fold(Endpoint::default(), Endpoint::join);
            Step::post(path.with("snapname", name), name)
        }
    };
    words.fold(step, |step, word| match word {
        "rejected" => step.judged_by(|_, _| Err(Error::blocked("It was judged bad."))),
        "after-failure" => step.after_failure(),
        "clean-up" => step.as_clean_up(),
        "may-fail" => step.may_fail(),
        "never" => step.only_if("pigs fly", |_| false),
        _ => panic!("no such word: {word}"),
    })
}

async fn rig() -> Result<Rig> {
    let mut rig = Rig::homelab(&[]).await?;
    let tools = vec![Tool::change::<Flow>()];
    rig.engine = Engine::with_tools(Config::from_vars(&rig.pve.env())?, tools.leak())?;
    Ok(rig)
}

fn call(branches: Value) -> Call {
    Call::new(Flow::NAME, json!({ "branches": branches })).confirmed()
}

fn sent(outcome: &Outcome) -> String {
    let params = outcome.writes().into_iter().flat_map(|write| &write.params);
    params.map(|(_, name)| name.as_str()).collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn each_step_runs_only_when_its_role_calls_for_it() -> Result<()> {
    let rig = rig().await?;
    let cases = [
        ("one, two, back after-failure, tidy clean-up", "one two tidy"),
        ("one, two rejected, three, back after-failure, tidy clean-up", "one two back tidy"),
        ("one, alarm, two, back after-failure", "one back"),
        ("one, alarm may-fail, two never, three, back after-failure", "one three"),
        // VM 102 has a snapshot of this name, so the first write fails, and nothing there is this call's own.
        ("clean, back after-failure, tidy clean-up", "clean"),
        ("alarm, one, tidy clean-up", ""),
        ("one, alarm clean-up, tidy clean-up", "one"),
    ];
    for (steps, expected) in cases {
        rig.reset();
        assert_eq!(sent(&rig.call(&call(json!([steps]))).await?), expected, "{steps}");
    }
    Ok(())
}

#[tokio::test]
async fn a_failure_of_the_first_branch_keeps_its_outputs_and_begins_no_other() -> Result<()> {
    let outcome = rig().await?.call(&call(json!(["one, alarm, two", "three", "four"]))).await?;
    assert_eq!(sent(&outcome), "one");
    let not_begun = json!({ "ran": [], "error": "Not begun, since an earlier one failed." });
    let failed = json!({ "ran": [true, true, false], "error": "It looks bad. Completed before that: one." });
    assert_eq!(outcome.body["branches"], json!([failed, not_begun, not_begun]));
    Ok(())
}

#[tokio::test]
async fn a_cancel_cuts_a_branch_short_and_only_its_clean_up_runs() -> Result<()> {
    let (rig, caller) = (rig().await?, Caller::default());
    let call = call(json!(["one, pause, two, back after-failure, tidy clean-up", "three"]));
    let cancelling = async {
        let arrived = arrival(&rig.pve, |request| request.method == "POST").await;
        caller.cancel.cancel();
        arrived
    };
    let (response, arrived) =
        tokio::join!(rig.engine.call(call.tool, object(&call.args), caller.clone()), cancelling);
    arrived?;
    let outcome = rig.outcome(response)?;
    assert_eq!(sent(&outcome), "tidy");
    assert!(outcome.says("cancelled at this step: Pause"), "{outcome}");
    Ok(())
}
