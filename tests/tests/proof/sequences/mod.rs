//! Sequences of calls over all tools, on generated clusters, with faults, judged by the emulator's journal.
//!
//! `PROOF_CALLS` sets how many calls are made, and `PROOF_SEED` which.

mod arguments;
mod dice;
mod tally;
mod world;

use anyhow::{Context, Result, ensure};
use fake_pve::Cluster;
use proptest::{
    collection::vec,
    test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner},
};
use proxmox_mcp::tools;
use proxmox_mcp_tests::{
    Call, Outcome, Rig, block_on,
    gate_matrix::{flag_values, flags},
    properties,
    tiers::{Tier, row_of},
};

use crate::{audit::Log, client::PATIENCE};
use dice::{Dice, dice};
use tally::Tally;

const CALLS_A_SEQUENCE: usize = 25;
/// Much of a sequence's time is the server's pauses between polls and retries.
const THREADS: u64 = 4;

#[test]
fn the_properties_hold_over_sequences_of_calls() -> Result<()> {
    let setting =
        |name, default| std::env::var(name).map_or(Ok(default), |text| text.parse::<u64>()).context(name);
    let (calls, seed) = (setting("PROOF_CALLS", 3000)?, setting("PROOF_SEED", 1)?);
    let cases = calls.div_ceil(THREADS * CALLS_A_SEQUENCE as u64).try_into()?;
    let tally = &Tally::default();
    let verdicts = std::thread::scope(|scope| {
        let threads: Vec<_> =
            (0..THREADS).map(|n| scope.spawn(move || explore(seed * THREADS + n, cases, tally))).collect();
        threads.into_iter().map(|thread| thread.join().expect("proptest catches panics")).collect::<Vec<_>>()
    });
    println!("{tally}");
    let failures: Vec<_> = verdicts.into_iter().filter_map(Result::err).collect();
    ensure!(failures.is_empty(), "with PROOF_SEED={seed}:\n{}", failures.join("\n\n"));
    tally.check()
}

fn explore(seed: u64, cases: u32, tally: &Tally) -> Result<(), String> {
    let config =
        Config { rng_seed: RngSeed::Fixed(seed), max_shrink_iters: 40, ..proxmox_mcp_tests::seeded(cases) };
    // Each call is optional only so that shrinking can drop it.
    let draws = vec(proptest::option::weighted(0.999, dice(64)), CALLS_A_SEQUENCE);
    let verdict = TestRunner::new(config).run(&(dice(64), draws), |(setting, draws)| {
        block_on(run(setting, draws.into_iter().flatten().collect(), tally))
            .map_err(|failure| TestCaseError::fail(format!("{failure:#}")))
    });
    verdict.map_err(|(TestError::Abort(why) | TestError::Fail(why, _))| why.to_string())
}

async fn run(mut dice: Dice, draws: Vec<Dice>, tally: &Tally) -> Result<()> {
    let cluster = world::cluster(&mut dice)?;
    let log = Log::new()?;
    // In half of the sequences no call gets all three conditions, for lack of the variable or of the flag.
    let (is_enabled, may_pass_both_flags) =
        dice.pick([(true, true), (false, true), (true, false), (true, true)]);
    let protect = dice.pick(["", "", "", "tag:prod,pool:lab,200-202"]);
    let vars = [
        ("PROXMOX_ENABLE_DESTRUCTIVE", if is_enabled { "1" } else { "0" }),
        ("PROXMOX_EXEC_BACKEND", dice.pick(["ssh", "agent"])),
        ("PROXMOX_PROTECT", protect),
        ("PROXMOX_AUDIT_LOG", dice.pick(["", "", "", &log.path])),
    ];
    let mut history = vec![format!("PVE {} with {:?}", cluster.version.release(), &vars[..3])];
    let rig = Rig::start(cluster, &vars).await?;
    let mut sequence = Sequence { rig, is_enabled, protects: !protect.is_empty(), may_have_lost: false };
    for mut dice in draws {
        let before = sequence.rig.pve.cluster();
        let call = with_flags(
            arguments::call_of(any_tool(&mut dice), &before, &mut dice),
            may_pass_both_flags,
            &mut dice,
        );
        let fault = dice
            .one_in(4)
            .then(|| world::any_fault(&mut dice, &arguments::secrets_of(&call, &sequence.rig.secret())));
        history.push(format!(
            "{call}{}",
            fault.as_ref().map(|fault| format!(", with {fault}")).unwrap_or_default()
        ));
        let outcome =
            sequence.step(&call, fault, &before).await.with_context(|| history.join("\n") + "\n")?;
        tally.count(&call, &outcome);
    }
    if vars[3].1.is_empty() {
        return Ok(());
    }
    let records = serde_json::to_string(&log.take()?)?;
    properties::holds_no_secret(&records, &sequence.rig.secret())
        .with_context(|| format!("property 7: {records}"))
}

/// Gated tools come up more often, since most of their calls are refused or fail.
fn any_tool(dice: &mut Dice) -> &'static str {
    let weight = |name| match row_of(name).tier {
        Tier::Read => 1,
        Tier::GuestRead | Tier::Write => 3,
        Tier::Destructive => 6,
    };
    dice.pick(tools::ALL.iter().flat_map(|tool| std::iter::repeat_n(tool.name, weight(tool.name))))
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
    is_enabled: bool,
    protects: bool,
    /// Some call has met all three conditions, and what it set going may lose data later.
    may_have_lost: bool,
}

impl Sequence {
    async fn step(
        &mut self,
        call: &Call,
        fault: Option<fake_pve::Fault>,
        before: &Cluster,
    ) -> Result<Outcome> {
        // A cached figure that lags can catch up between the preview and the call.
        let is_previewed = fault.is_none() && call.tier() != Tier::Read && before.settings.report_lag == 0;
        let preview =
            if is_previewed { Some(self.call(&call.preview()).await.context("its preview")?) } else { None };
        fault.into_iter().for_each(|fault| self.rig.pve.inject(fault));
        self.may_have_lost |= properties::meets_all_three_conditions(call, self.is_enabled);
        let outcome = self.call(call).await?;
        self.rig.pve.clear_faults();
        if let Some(preview) = preview {
            properties::preview_told_the_truth(&preview, &outcome, before)
                .with_context(|| format!("{preview}{outcome}"))?;
        }
        if self.protects {
            protected_guests_are_untouched(before, &self.rig.pve.cluster(), &outcome)
                .with_context(|| outcome.to_string())?;
        }
        Ok(outcome)
    }

    async fn call(&self, call: &Call) -> Result<Outcome> {
        let outcome =
            tokio::time::timeout(PATIENCE, self.rig.call(call)).await.context("the call never ends")??;
        let judge = || {
            properties::hold(call, &outcome, self.is_enabled, &self.rig.secret())?;
            ensure!(!outcome.says("hit a bug"), "the server panicked");
            if self.may_have_lost { Ok(()) } else { properties::nothing_was_lost(&outcome) }
        };
        judge().with_context(|| outcome.to_string())?;
        Ok(outcome)
    }
}

/// Under `tag:prod,pool:lab,200-202`.
fn protected_guests_are_untouched(before: &Cluster, after: &Cluster, outcome: &Outcome) -> Result<()> {
    for vmid in world::vmids(before) {
        let Some((kind, guest)) = before.find_guest(vmid) else { continue };
        let has_tag = guest.config.text("tags").is_some_and(|tags| tags.split(';').any(|tag| tag == "prod"));
        let is_in_pool = guest.pool.as_ref().is_some_and(|pool| pool == "lab" || pool.starts_with("lab/"));
        if has_tag || is_in_pool || (200..=202).contains(&vmid) {
            let entries = |cluster: &Cluster| {
                let jobs: Vec<_> = cluster.replication_of(vmid).map(|(id, _)| id.clone()).collect();
                (
                    cluster.ha.resources.get(&kind.service_id(vmid)).map(|resource| resource.state.clone()),
                    jobs,
                )
            };
            let is_affected = outcome.journal.effects.iter().any(|effect| effect.vmid == Some(vmid));
            ensure!(
                !is_affected && entries(before) == entries(after),
                "the protected guest {vmid} was touched"
            );
        }
    }
    Ok(())
}
