//! Sequences of calls over all tools, on generated clusters, with faults and controls, judged by the emulator's journal.
//!
//! `PROOF_CALLS` sets how many calls are made, and `PROOF_SEED` which.

mod api;
mod arguments;
mod controls;
mod dice;
mod tally;
mod ties;
mod world;

use anyhow::{Context, Result, ensure};
use proptest::{
    collection::vec,
    test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner},
};
use proxmox_mcp::{Approval, Response, tools};
use proxmox_mcp_tests::{
    Call, Outcome, Rig, block_on,
    gate_matrix::{flag_values, flags},
    properties,
    tiers::{Tier, row_of},
    undo::undo_restores,
};
use tokio::time::timeout;

use crate::client::PATIENCE;
use controls::Controls;
use dice::{Dice, dice};
use tally::Tally;

const CALLS_A_SEQUENCE: usize = 25;
const CALLS_FOR_IDLE_TOOLS: u64 = 400;
/// Much of a sequence's time is the server's pauses between polls and retries.
const THREADS: u64 = 4;

#[test]
fn the_properties_hold_over_sequences_of_calls() -> Result<()> {
    let setting =
        |name, default| std::env::var(name).map_or(Ok(default), |text| text.parse::<u64>()).context(name);
    let (calls, seed) = (setting("PROOF_CALLS", 2000)?, setting("PROOF_SEED", 1)?);
    let tally = Tally::default();
    let mut verdict = explore_in_threads(seed, calls, &weighted_tools(), &tally);
    // Chance alone can keep a tool from having an effect in a short run, so such tools get a round to themselves.
    let idle = tally.idle_tools();
    if verdict.is_ok() && !idle.is_empty() {
        verdict = explore_in_threads(!seed, CALLS_FOR_IDLE_TOOLS, &idle, &tally);
    }
    println!("{tally}");
    verdict.with_context(|| format!("with PROOF_SEED={seed}"))?;
    tally.check()
}

/// The tools that calls are drawn from.
type ToolNames = [&'static str];

/// Gated tools come up more often, since most of their calls are refused or fail.
fn weighted_tools() -> Vec<&'static str> {
    let weight = |name| match row_of(name).tier {
        // It stands for over two hundred methods.
        _ if name == "proxmox_api_write" => 24,
        Tier::Read => 1,
        Tier::GuestRead | Tier::Write => 3,
        Tier::Destructive => 6,
    };
    tools::ALL.iter().flat_map(|tool| std::iter::repeat_n(tool.name, weight(tool.name))).collect()
}

fn explore_in_threads(seed: u64, calls: u64, tools: &ToolNames, tally: &Tally) -> Result<()> {
    let cases = calls.div_ceil(THREADS * CALLS_A_SEQUENCE as u64).try_into()?;
    let failures = std::thread::scope(|scope| {
        let seeds = (0..THREADS).map(|n| seed.wrapping_mul(THREADS) + n);
        let threads: Vec<_> =
            seeds.map(|seed| scope.spawn(move || explore(seed, cases, tools, tally))).collect();
        threads.into_iter().filter_map(|thread| thread.join().expect("proptest catches panics").err()).count()
    });
    ensure!(
        failures == 0,
        "{failures} of {THREADS} threads found a failing sequence, which is printed above"
    );
    Ok(())
}

fn explore(seed: u64, cases: u32, tools: &ToolNames, tally: &Tally) -> Result<(), ()> {
    let config = Config {
        rng_seed: RngSeed::Fixed(seed),
        max_shrink_iters: CALLS_A_SEQUENCE as u32,
        ..proxmox_mcp_tests::seeded(cases)
    };
    // Each call is optional only so that shrinking can drop it.
    let draws = vec(proptest::option::weighted(0.999, dice(80)), CALLS_A_SEQUENCE);
    let verdict = TestRunner::new(config).run(&(dice(160), draws), |(setting, draws)| {
        block_on(run(setting, draws.into_iter().flatten().collect(), tools, tally))
            .map_err(|failure| TestCaseError::fail(format!("{failure:#}")))
    });
    // Printed at once, since the other threads of a long run go on for many minutes.
    verdict.map_err(|(TestError::Abort(why) | TestError::Fail(why, _))| eprintln!("{why}\n"))
}

async fn run(mut dice: Dice, draws: Vec<Dice>, tools: &ToolNames, tally: &Tally) -> Result<()> {
    // In half of the sequences no call gets all three conditions, for lack of the variable or of the flag.
    let (is_enabled, may_pass_both_flags) =
        dice.pick([(true, true), (false, true), (true, false), (true, true)]);
    let gate_and_backend = [
        ("PROXMOX_ENABLE_DESTRUCTIVE", u8::from(is_enabled).to_string()),
        ("PROXMOX_EXEC_BACKEND", dice.pick(["ssh", "agent"]).to_owned()),
    ];
    let controls = Controls::draw(&mut dice)?;
    let vars: Vec<_> = gate_and_backend.into_iter().chain(controls.vars()).collect();
    let vars: Vec<_> = vars.iter().map(|(name, value)| (*name, value.as_str())).collect();
    let (cluster, recipe) = world::cluster(&mut dice)?;
    let history = vec![recipe, format!("{vars:?}")];
    let rig = Rig::start(cluster, &vars).await?;
    let mut sequence = Sequence {
        secret: rig.secret(),
        rig,
        controls,
        is_enabled,
        may_pass_both_flags,
        may_have_lost: false,
        history,
    };
    for dice in draws {
        sequence.step(dice, tools, tally).await.with_context(|| sequence.history.join("\n") + "\n")?;
    }
    Ok(())
}

fn with_flags(call: Call, may_pass_both: bool, dice: &mut Dice) -> Call {
    if call.tier() == Tier::Read {
        return call;
    }
    let mut any = || if dice.one_in(10) { dice.pick(flag_values()) } else { Some(true.into()) };
    let (confirm, destructive) = (any(), any());
    call.with(&flags(confirm, destructive.filter(|flag| may_pass_both || *flag != true)))
}

struct Sequence {
    rig: Rig,
    secret: String,
    controls: Controls,
    is_enabled: bool,
    may_pass_both_flags: bool,
    /// Some call has met all three conditions, and what it set going may lose data later.
    may_have_lost: bool,
    /// What a failure shows.
    history: Vec<String>,
}

impl Sequence {
    async fn step(&mut self, mut dice: Dice, tools: &ToolNames, tally: &Tally) -> Result<()> {
        let (has_fault, accepts) = (dice.one_in(4), !dice.one_in(3));
        let before = self.rig.pve.cluster();
        let call = match dice.one_in(8) {
            true => ties::call_on_a_volume(&before, &mut dice),
            false => arguments::call_of(dice.pick(tools.iter().copied()), &before, &mut dice),
        };
        let call = with_flags(call, self.may_pass_both_flags, &mut dice);
        self.history.push(call.to_string());

        // A cached figure that lags can catch up between the preview and the call.
        let is_previewed = !has_fault
            && call.tier() != Tier::Read
            && before.settings.report_lag == 0
            && !self.controls.leaves_out("proxmox_preview");
        let mut preview = None;
        if is_previewed {
            preview = Some(self.call(&call.preview(), false).await.context("its preview")?);
            tally.count_preview();
        }
        if has_fault {
            let faults = world::any_faults(&call, &mut dice, &arguments::secrets_of(&call, &self.secret));
            self.history.push(format!("    with {}", faults[0]));
            faults.into_iter().for_each(|keys| self.rig.pve.inject(crate::fault(keys)));
        }
        let undo_from =
            (!has_fault && call.tier() != Tier::Read && dice.one_in(2)).then(|| self.rig.pve.state());
        let mut outcome = self.call(&call, accepts).await?;
        self.overlook_lock_of_cloned_template(&call, &before, &mut outcome);
        self.rig.pve.clear_faults();

        if let Some(preview) = preview {
            properties::preview_told_the_truth(&preview, &outcome, &before)
                .with_context(|| format!("{preview}{outcome}"))?;
        }
        self.controls
            .check_protection(&before, || self.rig.pve.cluster(), &outcome)
            .with_context(|| outcome.to_string())?;
        tally.count(&call, &outcome);
        if let Some(state) = undo_from.filter(|_| !outcome.is_error && outcome.body.get("undo").is_some()) {
            let is_undone =
                undo_restores(&self.rig, &state, &outcome).await.with_context(|| outcome.to_string())?;
            tally.count_undo(&call, is_undone && outcome.body["undo"] != serde_json::json!([]));
            self.history.extend(is_undone.then(|| "    and its undo".to_owned()));
        }
        Ok(())
    }

    /// A clone locks a container's template while it runs. By design that counts as no change to the template, so
    /// that a protected one can be cloned; but it must end up just as it was.
    fn overlook_lock_of_cloned_template(
        &self,
        call: &Call,
        before: &fake_pve::Cluster,
        outcome: &mut Outcome,
    ) {
        let source = outcome
            .writes()
            .iter()
            .find_map(|write| write.path.strip_suffix("/clone")?.rsplit('/').next()?.parse().ok());
        let Some(vmid) = source.filter(|_| call.tool == "proxmox_clone_resource") else { return };
        if before
            .lxc
            .get(&vmid)
            .is_some_and(|old| old.is_template() && self.rig.pve.cluster().lxc.get(&vmid) == Some(old))
        {
            outcome.journal.effects.retain(|effect| effect.subject != format!("guest {vmid}"));
        }
    }

    /// Makes a call, answers its question if it has one, and checks what holds of any call.
    async fn call(&mut self, call: &Call, accepts: bool) -> Result<Outcome> {
        let respond = async |approval| {
            timeout(PATIENCE, self.rig.respond(call, approval)).await.context("the call never ends")
        };
        let mut asked = None;
        let (response, is_approved) = match respond(Approval::CanAsk).await? {
            Response::Question(question) => {
                properties::holds_no_secret(&question.text, &self.secret).context(question.text.clone())?;
                asked = Some(question.text);
                (respond(Approval::Answered { ticket: question.ticket, accepted: accepts }).await?, accepts)
            }
            reply => (reply, false),
        };
        self.rig.pve.settle();
        let outcome = self.rig.outcome(response)?;
        self.may_have_lost |= properties::meets_all_three_conditions(call, self.is_enabled)
            && self.controls.allow_loss(is_approved);
        let check = || {
            if !self.may_have_lost {
                properties::nothing_was_lost(&outcome)?;
            }
            properties::hold(call, &outcome, self.is_enabled, &self.secret)?;
            if let Some(question) = &asked {
                properties::question_showed_what_was_sent(call, question, &outcome)?;
            }
            ensure!(!outcome.says("hit a bug"), "the server panicked");
            self.controls.check_refusals(call, &outcome, is_approved)?;
            self.controls.check_audit_log(call, &outcome, &self.secret)
        };
        check().with_context(|| outcome.to_string())?;
        Ok(outcome)
    }
}
