//! Guests that move because another does: HA keeps the members of a positive affinity rule on one node.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    engine::{
        plan::{Action, Plan, Step, Target, host::NodeJob},
        reader::Reader,
    },
    error::{Error, Kind, Result},
    ids::Vmid,
    pve::{Guest, ha, operations::Meaning, volumes::Guests},
};

/// The guests that a step moves to another node, or gives HA a reason to move.
fn movers_of(step: &Step) -> Option<Guests> {
    match &step.action {
        Action::OnNode(work) if matches!(work.job, NodeJob::Maintenance { .. }) => {
            Some(Guests::with_ids(step.touches.iter().filter_map(Target::vmid)))
        }
        _ => step.write.as_ref()?.operation.movers(),
    }
}

/// Adds to each step that moves guests those that HA moves with them, for protection and the preview to see.
pub(in crate::engine) async fn add_to(plan: &mut Plan, reader: &Reader) -> Result<()> {
    let movers: Vec<_> = plan.all_steps().into_iter().filter_map(movers_of).collect();
    if movers.is_empty() {
        return Ok(());
    }
    let subject = "Which guests HA moves along";
    match read(reader, &movers).await {
        Ok(dependants) => add_to_steps(&mut plan.steps, &dependants, reader),
        Err(error) if reader.context.policy.controls.protect.is_empty() => {
            reader.warn(format!("{subject} could not be read: {error}"))
        }
        Err(error) => {
            let message = format!("{subject} could not be read, and PROXMOX_PROTECT may cover one: {error}");
            return Err(Error::new(Kind::Protected, message).adding("Nothing was changed."));
        }
    }
    Ok(())
}

/// Each of the `movers` that HA manages, with its dependants.
async fn read(reader: &Reader, movers: &[Guests]) -> Result<Vec<(Guest, Vec<Vmid>)>> {
    let model = reader.model();
    let rows = model.guests().await?;
    let managed = rows.iter().filter(|row| ha::is_managed(&row.hastate)).map(|row| &row.guest);
    let managed: Vec<_> = managed.filter(|guest| movers.iter().any(|movers| movers.include(guest))).collect();
    // PVE 8 has no such rules, and no preconditions for a container.
    if managed.is_empty() || reader.is_before_pve_9().await? {
        return Ok(Vec::new());
    }
    let replies = model.each(managed).read(|guest| model.read_object(guest.at(&["migrate"]))).await;
    replies.into_iter().map(|(guest, reply)| Ok((guest.clone(), ha::dependants(&reply?)))).collect()
}

fn add_to_steps(steps: &mut [Step], dependants: &[(Guest, Vec<Vmid>)], reader: &Reader) {
    for step in steps {
        if let Action::Group { branches, .. } = &mut step.action {
            branches.iter_mut().for_each(|branch| add_to_steps(branch, dependants, reader));
        }
        let Some(movers) = movers_of(step) else { continue };
        let own: BTreeMap<_, _> = dependants
            .iter()
            .filter(|(guest, _)| movers.include(guest))
            .map(|(guest, others)| (guest.vmid, others))
            .collect();
        let added: BTreeSet<_> =
            own.values().copied().flatten().filter(|vmid| !own.contains_key(vmid)).collect();
        if added.is_empty() {
            continue;
        }
        let ids = added.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        step.words = format!("{}; by its affinity rules HA also moves {ids}", step.words);
        reader.warn(format!("By its affinity rules HA also moves {ids}."));
        step.touches.extend(added.into_iter().copied().map(Target::Guest));
    }
}
