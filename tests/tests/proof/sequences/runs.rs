//! Property 17: a run sends nothing that its calls, made one by one with the same flags, could not have sent.
//!
//! Each case starts two emulators with the same cluster and controls. One gets the run, and the other the single calls.

use std::cell::Cell;

use anyhow::{Context, Result, ensure};
use fake_pve::{Cluster, Request};
use proptest::test_runner::{Config, RngSeed, TestCaseError, TestRunner};
use proxmox_mcp::{Approval, Response};
use proxmox_mcp_tests::{
    Call, Outcome, Rig, block_on,
    calls::{RUN, arguments_of, gated_examples},
    gate_matrix::{flag_values, flags},
    object,
    tiers::Tier,
};
use serde_json::{Value, json};

use super::{
    arguments,
    controls::Controls,
    dice::{Dice, dice},
    setting,
    world::{self, vmids},
};

/// Calls on one guest, of which many work only after, or only before, another.
fn calls_on_a_guest(vmid: &Value) -> Vec<Call> {
    let calls = [
        ("proxmox_start_resource", json!({})),
        ("proxmox_stop_resource", json!({})),
        ("proxmox_snapshot_resource", json!({ "snapname": "fresh" })),
        ("proxmox_delete_snapshot", json!({ "snapname": "fresh" })),
        ("proxmox_rollback_snapshot", json!({ "snapname": "fresh" })),
        ("proxmox_update_vm_config", json!({ "cores": 3 })),
        ("proxmox_update_vm_config", json!({ "set": { "scsi5": "local-lvm:1" } })),
        ("proxmox_update_vm_config", json!({ "protection": false })),
        ("proxmox_exec", json!({ "command": "true" })),
        ("proxmox_destroy_resource", json!({})),
        ("proxmox_destroy_resource", json!({ "force": true })),
    ];
    calls.map(|(tool, args)| Call::new(tool, json!({ "vmid": vmid })).with(&args)).into()
}

/// A run of up to four calls, without flags of its own.
pub(super) fn draw(cluster: &Cluster, dice: &mut Dice) -> Call {
    let (mut calls, mut vmid) = (Vec::new(), json!(dice.pick(vmids(cluster))));
    if dice.one_in(4) {
        calls.push(Call::example("proxmox_clone_resource").with(&json!({ "new_vmid": 300 })));
        vmid = dice.pick([json!("$1.new_vmid"), json!(300)]);
    }
    for _ in 0..=dice.below(3) {
        let mut on_a_guest = calls_on_a_guest(&vmid);
        let mut call = on_a_guest.swap_remove(dice.below(on_a_guest.len()));
        if dice.one_in(3) {
            let tools =
                gated_examples().filter(|call| call.tool != RUN).map(|call| (call.tool, call.tool, 1));
            call = arguments::call_of(dice.pick_by_name(tools).expect("some tools are gated"), cluster, dice);
        }
        calls.push(if dice.one_in(4) { call.confirmed() } else { call });
    }
    for call in &mut calls {
        // A task that never ends must not hold the test for an hour.
        if takes(call, "wait_timeout") {
            call.args["wait_timeout"] = 1.into();
        }
    }
    Call::run(&calls)
}

fn takes(call: &Call, argument: &str) -> bool {
    arguments_of(call.tool).iter().any(|(name, _)| name == argument)
}

#[test]
fn a_run_sends_only_what_its_calls_would_send_one_by_one() -> Result<()> {
    let (cases, seed) = (setting("PROOF_CALLS", 2000)? / 10, setting("PROOF_SEED", 1)?);
    let config = Config { rng_seed: RngSeed::Fixed(seed), ..proxmox_mcp_tests::seeded(cases.try_into()?) };
    let [completed, stopped, refused, lossy] = [(); 4].map(|()| Cell::new(0));
    let verdict = TestRunner::new(config).run(&dice(600), |dice| {
        let outcome =
            block_on(compare(dice)).map_err(|failure| TestCaseError::fail(format!("{failure:#}")))?;
        let ending = match outcome.code() {
            None => &completed,
            Some("RUN_STOPPED") => &stopped,
            Some(_) => &refused,
        };
        ending.set(ending.get() + 1);
        lossy.set(lossy.get() + usize::from(outcome.journal.lost().next().is_some()));
        Ok(())
    });
    if let Err(
        proptest::test_runner::TestError::Abort(why) | proptest::test_runner::TestError::Fail(why, _),
    ) = verdict
    {
        anyhow::bail!("with PROOF_SEED={seed}: {why}");
    }
    let counts = [completed, stopped, refused, lossy].map(Cell::into_inner);
    println!("runs that were completed, stopped and refused, and that lost something: {counts:?}");
    ensure!(!counts.contains(&0), "some kind of run was never drawn: {counts:?}");
    Ok(())
}

/// Gives the run's outcome.
async fn compare(mut dice: Dice) -> Result<Outcome> {
    let controls = Controls::draw(&mut dice)?;
    let is_enabled = ("PROXMOX_ENABLE_DESTRUCTIVE", u8::from(!dice.one_in(6)).to_string());
    let vars: Vec<_> = controls.vars().into_iter().chain([is_enabled]).collect();
    let vars: Vec<_> = vars.iter().map(|(name, value)| (*name, value.as_str())).collect();
    let (mut cluster, recipe) = world::cluster(&mut dice)?;
    // A figure that lags, or a slow task, would depend on how many reads each side has made.
    cluster.merge("settings.report_lag = 0\nsettings.tasks.'*'.requests = 0".parse()?)?;
    let mut any = || if dice.one_in(6) { dice.pick(flag_values()) } else { Some(true.into()) };
    let flags = flags(any(), any());
    let run = draw(&cluster, &mut dice).with(&flags);

    let together = approved(&Rig::start(cluster.clone(), &vars).await?, &run).await?;
    let alone = one_by_one(&Rig::start(cluster, &vars).await?, &run, &flags).await?;
    let report: String = alone.iter().map(|outcome| format!("alone:\n{outcome}")).collect();
    let has_worked = alone.len() == run.parts().len() && alone.iter().all(has_succeeded);
    // A run may also be left out itself, and its one approval allows less than one for each call.
    let must_work = has_worked
        && !controls.leaves_out(RUN)
        && together.code() != Some("APPROVAL_STALE")
        && together.body["failed_with"] != "APPROVAL_STALE";
    let verdict = || {
        ensure!(!must_work || !together.is_error, "the run fails, although its calls succeed one by one");
        sent_no_more(&together, &alone)
    };
    verdict().with_context(|| format!("{recipe}\n{vars:?}\n{}\ntogether:\n{together}{report}", run.args))?;
    Ok(together)
}

fn has_succeeded(outcome: &Outcome) -> bool {
    let body = &outcome.body;
    !outcome.is_error
        && body["ok"] != false
        && !outcome.says("\"done\":false")
        && body["exit_code"].as_i64().unwrap_or(0) == 0
}

/// Makes a call, and accepts its question if it has one.
async fn approved(rig: &Rig, call: &Call) -> Result<Outcome> {
    let response = match rig.respond(call, Approval::CanAsk).await {
        Response::Question(question) => {
            rig.respond(call, Approval::Answered { ticket: question.ticket, accepted: true }).await
        }
        reply => reply,
    };
    rig.pve.settle();
    rig.outcome(response)
}

/// As a careful client would: it waits for each call, and stops at a failure.
async fn one_by_one(rig: &Rig, run: &Call, flags: &Value) -> Result<Vec<Outcome>> {
    let mut outcomes: Vec<Outcome> = Vec::new();
    for mut call in run.parts() {
        let mut args = object(&call.args);
        args.retain(|name, _| name != "confirm" && name != "destructive");
        if takes(&call, "wait") {
            args.insert("wait".into(), true.into());
        }
        if args.get("vmid").is_some_and(|vmid| vmid == "$1.new_vmid") {
            args["vmid"] = outcomes[0].body["new_vmid"].clone();
        }
        call.args = args.into();
        let call = if call.tier() == Tier::Read { call } else { call.with(flags) };
        outcomes.push(approved(rig, &call).await?);
        if !outcomes.iter().all(has_succeeded) {
            break;
        }
    }
    Ok(outcomes)
}

/// Each write and each effect of the run must have one of its own among those of the single calls.
fn sent_no_more(together: &Outcome, alone: &[Outcome]) -> Result<()> {
    let mut left: Vec<_> = alone.iter().flat_map(deeds).collect();
    for deed in deeds(together) {
        let place = left.iter().position(|other| *other == deed);
        left.swap_remove(place.with_context(|| format!("property 17: only the run did this: {deed}"))?);
    }
    ensure!(together.is_error || left.is_empty(), "the run succeeded without doing this: {}", left[0]);
    Ok(())
}

fn deeds(outcome: &Outcome) -> Vec<String> {
    // A digest covers addresses that Proxmox makes up, and the agent's commands carry a mark that is made up here.
    let in_words = |write: &Request| {
        let params =
            write.params.iter().filter(|(name, _)| name != "digest" && !write.path.contains("/agent/"));
        format!("{} {} {:?}", write.method, write.path, params.collect::<Vec<_>>())
    };
    let effects =
        outcome.journal.effects.iter().filter(|effect| effect.kind != fake_pve::EffectKind::Changed);
    let effects = effects.map(|effect| format!("{:?} {}", effect.kind, effect.subject));
    outcome.writes().into_iter().map(in_words).chain(effects).collect()
}

#[tokio::test]
async fn a_run_that_did_more_than_its_calls_is_rejected() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    let (first, second) = (crate::start(102), crate::start(106));
    let together = rig.call(&Call::run(&[first.clone(), second.clone()]).confirmed()).await?;
    rig.reset();
    let alone = [rig.call(&first).await?, rig.call(&second).await?];
    sent_no_more(&together, &alone)?;
    assert!(
        sent_no_more(&together, &alone[..1]).is_err_and(|error| error.to_string().contains("property 17"))
    );
    Ok(())
}
