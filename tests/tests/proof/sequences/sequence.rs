//! One sequence: its cluster and server, and the properties that each of its calls is held to.

use anyhow::{Context, Result, ensure};
use fake_pve::Cluster;
use proxmox_mcp::{Approval, Response};
use proxmox_mcp_tests::{
    Call, Outcome, Rig,
    advice::Follower,
    gate_matrix::{flag_values, flags},
    properties,
    tiers::Tier,
};
use serde_json::Value;
use tokio::time::timeout;

use super::{
    Tools,
    advice::Made,
    arguments,
    controls::Controls,
    dice::Dice,
    leftovers,
    second_writer::Edit,
    tally::Tally,
    ties,
    world::{self, Target},
};
use crate::client::PATIENCE;

pub(super) async fn run(mut dice: Dice, draws: Vec<Dice>, tools: &Tools, tally: &Tally) -> Result<()> {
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
    let (mut cluster, recipe) = world::cluster(&mut dice)?;
    let history = vec![recipe, format!("{vars:?}")];
    let has_backup_server =
        tools.iter().any(|(name, _)| *name == super::api::BACKUP_SERVER) && !cluster.pbs.is_absent();
    let rig = if has_backup_server {
        cluster.merge(crate::api::backup_server::OLD_SNAPSHOTS.parse()?)?;
        Rig::with_pbs(cluster, &vars).await?
    } else {
        Rig::start(cluster, &vars).await?
    };
    let mut sequence = Sequence {
        secret: rig.pbs_secret().unwrap_or_else(|| rig.secret()),
        follower: Follower::of(&rig)?,
        rig,
        controls,
        is_enabled,
        may_pass_both_flags,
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

pub(super) struct Sequence {
    pub rig: Rig,
    /// Makes the calls that replies advise.
    pub follower: Follower,
    secret: String,
    controls: Controls,
    is_enabled: bool,
    may_pass_both_flags: bool,
    /// What a failure shows.
    pub history: Vec<String>,
}

impl Sequence {
    async fn step(&mut self, mut dice: Dice, tools: &Tools, tally: &Tally) -> Result<()> {
        let (has_fault, accepts) = (dice.one_in(4), !dice.one_in(3));
        let (before, call) = self.draw_call(tools, &mut dice)?;
        self.history.push(call.to_string());
        let is_gated = call.tier() != Tier::Read;
        let has_company = is_gated && !has_fault && dice.one_in(5);
        let other_edit = has_company.then(|| Edit::beside(&call, &before, &mut dice)).flatten();

        let mut preview = None;
        if is_gated && other_edit.is_none() && !self.controls.leaves_out("proxmox_preview") {
            preview = Some(self.call(&call.preview(), false).await.context("its preview")?);
            tally.count_preview();
        }
        if has_fault {
            let target = match preview.take() {
                Some(preview) => Target::any_step(&preview, &mut dice),
                None if is_gated => Target::a_write(&mut dice),
                None => Target::a_read(&mut dice),
            };
            self.inject(world::any_faults(target, &mut dice, &arguments::secrets_of(&call, &self.secret)));
        }
        if let Some(edit) = &other_edit {
            self.inject(edit.at_a_write(&mut dice));
        }
        let mut outcome = self.call(&call, accepts).await?;
        self.overlook_lock_of_cloned_template(&call, &before, &mut outcome);
        crate::api::backup_server::overlook_results_of_verification(&mut outcome);
        self.rig.pve.clear_faults();

        // A cached figure that lags can catch up between the preview and the call.
        // So can the steps of a run's calls that are planned at their turn, as its preview says.
        let is_exact = |preview: &Outcome| preview.body["planned_at_their_turn"][0].is_null();
        if let Some(preview) = preview.filter(|preview| before.settings.report_lag == 0 && is_exact(preview))
        {
            properties::preview_told_the_truth(&preview, &outcome, &before)
                .with_context(|| format!("{preview}{outcome}"))?;
        }
        self.controls
            .check_protection(&before, || self.rig.pve.cluster(), &outcome)
            .with_context(|| outcome.to_string())?;
        properties::no_disk_in_use_was_deleted(&outcome, || self.rig.pve.cluster())
            .with_context(|| outcome.to_string())?;
        tally.count(&call, &outcome);
        let made = Made { call: &call, before: &before, outcome: &outcome, other_edit };
        self.take_advice(made, &mut dice, tally).await.with_context(|| outcome.to_string())
    }

    /// Gives the cluster that the call will meet, too.
    fn draw_call(&mut self, tools: &Tools, dice: &mut Dice) -> Result<(Cluster, Call)> {
        let mut cluster = self.rig.pve.cluster();
        // A round for a few idle tools spends no call on the others.
        let kind = if tools.len() < proxmox_mcp::tools::ALL.len() { usize::MAX } else { dice.below(64) };
        let episode = (kind < 8).then(|| leftovers::episode(&cluster, dice)).flatten();
        let mut call = match (episode, kind) {
            (Some((left, call)), _) => {
                self.change(&left)?;
                cluster = self.rig.pve.cluster();
                call
            }
            (None, 8) => leftovers::report(dice),
            (None, 9..16) => ties::call_on_a_volume(&cluster, dice),
            (None, _) => {
                let tool = dice.pick_by_name(tools.iter().map(|&(name, weight)| (name, name, weight)));
                arguments::call_of(tool.context("there is no tool to draw")?, &cluster, dice)
            }
        };
        if dice.one_in(10) {
            arguments::respell_node(&mut call, &cluster, dice);
        }
        Ok((cluster, with_flags(call, self.may_pass_both_flags, dice)))
    }

    /// Changes the cluster as someone else would.
    pub(super) fn change(&mut self, overlay: &str) -> Result<()> {
        if !overlay.is_empty() {
            self.history.push(format!("given {}", overlay.replace('\n', "; ")));
        }
        Ok(self.rig.pve.merge(overlay.parse()?)?)
    }

    /// A sequence that has a backup server makes all its calls to that, so the faults go there too.
    fn inject(&mut self, mut faults: Vec<Value>) {
        for keys in faults.iter_mut().filter(|_| self.rig.pbs_secret().is_some()) {
            if let Some(place) = keys["on"].as_str().filter(|place| !place.starts_with("SSH")) {
                keys["on"] = format!("PBS {place}").into();
            }
        }
        self.history.extend(faults.first().map(|fault| format!("    with {fault}")));
        for keys in faults {
            self.rig.pve.inject(crate::fault(keys));
        }
    }

    /// A clone locks a container's template while it runs. By design that counts as no change to the template, so
    /// that a protected one can be cloned; but it must end up just as it was.
    fn overlook_lock_of_cloned_template(&self, call: &Call, before: &Cluster, outcome: &mut Outcome) {
        let source = outcome
            .writes()
            .iter()
            .find_map(|write| write.path.strip_suffix("/clone")?.rsplit('/').next()?.parse().ok());
        let Some(vmid) =
            source.filter(|_| call.parts().iter().any(|part| part.tool == "proxmox_clone_resource"))
        else {
            return;
        };
        if before
            .lxc
            .get(&vmid)
            .is_some_and(|old| old.is_template() && self.rig.pve.cluster().lxc.get(&vmid) == Some(old))
        {
            outcome.journal.effects.retain(|effect| effect.subject != format!("guest {vmid}"));
        }
    }

    /// Makes a call, answers its question if it has one, and checks what holds of any call.
    async fn call(&self, call: &Call, accepts: bool) -> Result<Outcome> {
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
        let may_lose = properties::meets_all_three_conditions(call, self.is_enabled)
            && self.controls.allow_loss(is_approved);
        let check = || {
            if !may_lose {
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
