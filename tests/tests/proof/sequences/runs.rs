//! Property 17: a run sends nothing that its calls, made one by one with the same flags, could not have sent.
//!
//! Each case starts two emulators with the same cluster and controls. One gets the run, and the other the single calls.

use std::cell::Cell;

use anyhow::{Context, Result, ensure};
use fake_pve::{Cluster, Request, state::guest::Kind};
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

const REFUSING_CONTROLS: [&str; 4] =
    ["PROXMOX_READ_ONLY", "PROXMOX_TOOLSETS", "PROXMOX_DISABLE_TOOLS", "PROXMOX_PROTECT"];

/// The guest that a run works on, as the calls so far should have left it.
struct Subject {
    vmid: Value,
    kind: Kind,
    is_running: bool,
    has_snapshot: bool,
}

impl Subject {
    /// Many calls work only after, or only before, another. Most of those drawn suit the guest's state.
    fn next_call(&mut self, dice: &mut Dice) -> Call {
        let edit = self.kind.pick("proxmox_update_vm_config", "proxmox_update_container_config");
        let disk =
            self.kind.pick(json!({ "scsi5": "local-lvm:1" }), json!({ "mp5": "local-lvm:1,mp=/five" }));
        let snapshot = json!({ "snapname": "fresh" });
        let mut calls = vec![
            ("proxmox_start_resource", json!({}), !self.is_running),
            ("proxmox_stop_resource", json!({}), self.is_running),
            ("proxmox_snapshot_resource", snapshot.clone(), !self.has_snapshot),
            ("proxmox_delete_snapshot", snapshot.clone(), self.has_snapshot),
            ("proxmox_rollback_snapshot", snapshot, self.has_snapshot),
            (edit, json!({ "cores": 3 + dice.below(2) }), true),
            (edit, json!({ "set": disk }), true),
            (edit, json!({ "protection": false }), true),
            ("proxmox_exec", json!({ "command": dice.pick(["true", "false"]) }), self.is_running),
            ("proxmox_destroy_resource", json!({}), !self.is_running),
            ("proxmox_destroy_resource", json!({ "force": true }), false),
        ];
        if !dice.one_in(6) {
            calls.retain(|(_, _, suits)| *suits);
        }
        let (tool, args, _) = calls.swap_remove(dice.below(calls.len()));
        match tool {
            "proxmox_start_resource" => self.is_running = true,
            "proxmox_stop_resource" | "proxmox_rollback_snapshot" => self.is_running = false,
            "proxmox_snapshot_resource" => self.has_snapshot = true,
            "proxmox_delete_snapshot" => self.has_snapshot = false,
            _ => {}
        }
        Call::new(tool, json!({ "vmid": self.vmid })).with(&args)
    }
}

/// A run of up to five calls, without flags of its own.
pub(super) fn draw(cluster: &Cluster, dice: &mut Dice) -> Call {
    let (mut calls, vmid) = (Vec::new(), dice.pick(vmids(cluster)));
    let (kind, is_running) =
        cluster.find_guest(vmid).map_or((Kind::Qemu, false), |(kind, guest)| (kind, guest.is_running()));
    let mut subject = Subject { vmid: json!(vmid), kind, is_running, has_snapshot: false };
    if dice.one_in(4) {
        calls.push(Call::example("proxmox_clone_resource").with(&json!({ "new_vmid": 300 })));
        let vmid = dice.pick([json!("$1.new_vmid"), json!(300)]);
        subject = Subject { vmid, kind: Kind::Qemu, is_running: false, has_snapshot: false };
    }
    for _ in 0..=dice.below(4) {
        let call = if dice.one_in(6) {
            let tools =
                gated_examples().filter(|call| call.tool != RUN).map(|call| (call.tool, call.tool, 1));
            arguments::call_of(dice.pick_by_name(tools).expect("some tools are gated"), cluster, dice)
        } else {
            subject.next_call(dice)
        };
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
    let [completed, stopped, refused, lossy, undoable] = [(); 5].map(|()| Cell::new(0));
    let verdict = TestRunner::new(config).run(&dice(600), |dice| {
        let outcome =
            block_on(compare(dice)).map_err(|failure| TestCaseError::fail(format!("{failure:#}")))?;
        let ending = match outcome.code() {
            None => &completed,
            Some("RUN_STOPPED") => &stopped,
            Some(_) => &refused,
        };
        ending.set(ending.get() + 1);
        lossy.set(lossy.get() + u64::from(outcome.journal.lost().next().is_some()));
        undoable.set(undoable.get() + u64::from(outcome.body["undo"][0].is_object()));
        Ok(())
    });
    if let Err(
        proptest::test_runner::TestError::Abort(why) | proptest::test_runner::TestError::Fail(why, _),
    ) = verdict
    {
        anyhow::bail!("with PROOF_SEED={seed}: {why}");
    }
    let counts = [completed, stopped, refused, lossy, undoable].map(Cell::into_inner);
    println!(
        "runs that were completed, stopped and refused, that lost something, and that had an undo: {counts:?}"
    );
    ensure!(!counts.contains(&0), "some kind of run was never drawn: {counts:?}");
    let [completed, stopped, ..] = counts;
    ensure!((completed + stopped) * 5 >= cases * 2, "too few runs got as far as a write: {counts:?}");
    Ok(())
}

/// Gives the run's outcome.
async fn compare(mut dice: Dice) -> Result<Outcome> {
    let controls = Controls::draw(&mut dice)?;
    // The gate and the controls together refuse most runs, so in two cases of three they let all through.
    let may_refuse = dice.one_in(3);
    let is_enabled = ("PROXMOX_ENABLE_DESTRUCTIVE", u8::from(!(may_refuse && dice.one_in(6))).to_string());
    let mut vars: Vec<_> = controls.vars().into_iter().chain([is_enabled]).collect();
    if !may_refuse {
        vars.retain(|(name, _)| !REFUSING_CONTROLS.contains(name));
        vars.push(("PROXMOX_TOOLSETS", "all".to_owned()));
    }
    let vars: Vec<_> = vars.iter().map(|(name, value)| (*name, value.as_str())).collect();
    let (mut cluster, recipe) = world::cluster(&mut dice)?;
    // A figure that lags, or a slow task, would depend on how many reads each side has made.
    cluster.merge("settings.report_lag = 0\nsettings.tasks.'*'.requests = 0".parse()?)?;
    let mut any = || if may_refuse && dice.one_in(6) { dice.pick(flag_values()) } else { Some(true.into()) };
    let flags = flags(any(), any());
    let run = draw(&cluster, &mut dice).with(&flags);

    let together = approved(&Rig::start(cluster.clone(), &vars).await?, &run).await?;
    let alone = one_by_one(&Rig::start(cluster, &vars).await?, &run, &flags).await?;
    let report: String = alone.iter().map(|outcome| format!("alone:\n{outcome}")).collect();
    let has_worked = alone.len() == run.parts().len() && alone.iter().all(has_succeeded);
    // A run may also be left out itself, and its one approval allows less than one for each call.
    let must_work = has_worked
        && !(may_refuse && controls.leaves_out(RUN))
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
