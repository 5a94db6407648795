//! The engine's check of what a plan does to volumes. It follows from each step's request, so no tool can forget it.
//!
//! ```text
//! request → its effects (pve::operations) → the volumes (affected) → who uses them (users) → a finding
//! ```

mod affected;
mod finding;

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    config::Tier,
    engine::{
        plan::{Action as StepAction, Plan, Step, Target},
        reader::Reader,
    },
    error::Error,
    ids::{NodeName, Vmid, Volid},
    pve::{
        Guest,
        operations::{Meaning, Operation},
        volumes::{Action, Disks, Effect, Guests},
    },
};
use affected::{Affected, Resolver};
use finding::Finding;

/// Adds to each step the guests that it reaches through volumes and the volumes that it erases, and to the plan a
/// blocker for each loss that the call did not ask for. Protection is checked afterwards, and so covers them.
pub(in crate::engine) async fn check(reader: &Reader, plan: &mut Plan, tier: Tier) {
    let findings = Box::pin(examine(reader, plan.all_steps(), tier)).await;
    record(reader, &mut plan.steps, &mut findings.into_iter(), &mut plan.blockers);
}

impl Reader {
    /// Why the engine would refuse to erase these disks of guest `vmid` on `node`. They need not exist yet.
    pub(crate) async fn refusal_to_erase(
        &self,
        disks: Vec<Volid>,
        node: &NodeName,
        vmid: Vmid,
    ) -> Option<Error> {
        let erasing = |volid| Affected::new(Action::Erase, volid, Some(node.clone()), Some(vmid));
        let affected: Vec<_> = disks.into_iter().map(erasing).collect();
        let volumes: Vec<_> = affected.iter().map(|one| one.volume.clone()).collect();
        let usages = Box::pin(self.model().users_of(&volumes)).await;
        let mut finding = Finding::new(true, false);
        for (one, usage) in affected.iter().zip(usages) {
            finding.add(one, usage);
        }
        finding.refusals.into_iter().next()
    }

    /// Why the engine would refuse each of these steps, for a tool that leaves such guests out and goes on.
    pub(crate) async fn volume_refusals(&self, steps: &[Step], tier: Tier) -> Vec<Option<Error>> {
        let findings = Box::pin(examine(self, steps.iter().collect(), tier)).await;
        findings.into_iter().map(|finding| finding.refusals.into_iter().next()).collect()
    }
}

/// In the order of [`Plan::all_steps`].
fn record(
    reader: &Reader,
    steps: &mut [Step],
    findings: &mut dyn Iterator<Item = Finding>,
    blockers: &mut Vec<Error>,
) {
    for step in steps {
        let finding = findings.next().unwrap_or_default();
        step.touches.extend(finding.guests.into_iter().map(Target::Guest));
        // A tool's own words say more, such as sizes.
        if step.erases.is_empty() {
            step.erases = finding.erased;
        }
        step.erases.extend(finding.erased_in_passing);
        blockers.extend(finding.refusals);
        finding.warnings.into_iter().for_each(|warning| reader.warn(warning));
        if let StepAction::Group { branches, .. } = &mut step.action {
            branches.iter_mut().for_each(|branch| record(reader, branch, findings, blockers));
        }
    }
}

/// One finding a step.
async fn examine(pve: &Reader, steps: Vec<&Step>, tier: Tier) -> Vec<Finding> {
    let has_protection = !pve.context.policy.controls.protect.is_empty();
    let mut findings: Vec<_> =
        steps.iter().map(|step| Finding::new(may_apply_queued(step, tier), has_protection)).collect();
    let mut effects = Vec::new();
    for (index, step) in steps.iter().enumerate() {
        let Some(write) = &step.write else { continue };
        match write.operation.effects() {
            Ok(found) => {
                effects.extend(found.into_iter().map(|effect| (index, with_dependants(effect, step))))
            }
            Err(error) => findings[index].refusals.push(error),
        }
    }
    let resolver = Resolver {
        model: pve.model(),
        new_guests: steps.iter().filter_map(|step| guest_made_by(step)).collect(),
    };
    read_ahead(&resolver, &effects).await;

    let mut to_search = Vec::new();
    for (index, effect) in &effects {
        match resolver.resolve(effect).await {
            Ok(affected) => {
                for one in affected.into_iter().filter(may_concern_others) {
                    to_search.extend(findings[*index].admit(&one).then_some((*index, one)));
                }
            }
            Err(error) => findings[*index].add_failure(effect, error),
        }
    }
    let volumes: Vec<_> = to_search.iter().map(|(_, affected)| affected.volume.clone()).collect();
    let usages = pve.model().users_of(&volumes).await;
    for ((index, affected), usage) in to_search.iter().zip(usages) {
        findings[*index].add(affected, usage);
    }

    let disks = to_search
        .iter()
        .filter(|(_, one)| one.volume.is_erased)
        .map(|(index, one)| (*index, &one.volume.volid));
    let backups = effects.iter().filter_map(|(index, effect)| Some((*index, backup_erased_by(effect)?)));
    let (indices, erased): (Vec<usize>, Vec<&Volid>) =
        disks.chain(backups).filter(|(index, _)| findings[*index].refusals.is_empty()).unzip();
    let objections = Box::pin(pve.objections_of_other_clusters(&erased)).await;
    for (index, objection) in indices.into_iter().zip(objections) {
        findings[index].refusals.extend(objection);
    }
    findings
}

/// A config edit is destructive for the disks that it names. A fix or an undo that erases one must not take another along.
fn may_apply_queued(step: &Step, tier: Tier) -> bool {
    let edits_config =
        step.write.as_ref().is_some_and(|write| matches!(write.operation, Operation::Config(_)));
    tier == Tier::Destructive && !edits_config
}

fn backup_erased_by(effect: &Effect) -> Option<&Volid> {
    match effect {
        Effect::OnVolume(Action::Erase, volid, _) if volid.file_content() == Some("backup") => Some(volid),
        _ => None,
    }
}

/// A migration also moves the guests that HA keeps together with those in its request. The step names them by now.
fn with_dependants(effect: Effect, step: &Step) -> Effect {
    let named =
        step.touches.iter().map(|target| if let Target::Guest(vmid) = target { Some(*vmid) } else { None });
    match (effect, named.collect::<Option<Vec<_>>>().filter(|vmids| vmids.len() > 1)) {
        (Effect::OnDisks(Action::Move, Disks::NotShared, _), vmids @ Some(_)) => {
            Effect::OnDisks(Action::Move, Disks::NotShared, Guests::Matching { node: None, vmids })
        }
        (effect, _) => effect,
    }
}

/// Reads the configs of all steps at once, so that they can then be resolved one by one without waiting.
async fn read_ahead(resolver: &Resolver<'_>, effects: &[(usize, Effect)]) {
    let mut guests: BTreeMap<Vmid, Guest> = BTreeMap::new();
    let mut moved = BTreeSet::new();
    for (_, effect) in effects {
        for guest in resolver.guests_of(effect).await.unwrap_or_default() {
            if matches!(effect, Effect::OnDisks(Action::Move, ..)) {
                moved.insert(guest.vmid);
            }
            guests.insert(guest.vmid, guest);
        }
    }
    let each = resolver.model.each(guests.values());
    each.read(|guest| resolver.references(guest, moved.contains(&guest.vmid))).await;
}

/// Growing or copying a guest's own disk takes nothing from anyone, and is not worth a request a guest.
fn may_concern_others(affected: &Affected) -> bool {
    let volume = &affected.volume;
    affected.action != Action::Read || volume.through.is_none() || volume.volid.owner() != volume.through
}

fn guest_made_by(step: &Step) -> Option<Vmid> {
    match &step.write.as_ref()?.operation {
        Operation::Create(new) if !new.replaces => Some(new.guest.vmid),
        _ => None,
    }
}
