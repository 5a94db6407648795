//! One config edit on many guests.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap},
};

use super::{
    BulkAction, Verdict,
    each::{self, Stage},
    eligibility::select,
};
use crate::{engine::Tier, tools::common::prelude::*};

pub(super) async fn plan(pve: &Reader, args: &BulkAction) -> Result<Plan> {
    args.edit.check()?;
    let (members, mut tally) = select(pve, args, |_| None).await?;
    let mut writes = Vec::new();
    let mut planned = Vec::new();
    for (member, edit) in
        pve.model().each(&members).read(|member| args.edit.plan_for(pve, &member.guest)).await
    {
        match edit {
            Ok(Some((write, result))) => {
                writes.push(write);
                planned.push((member.guest.vmid, result));
            }
            Ok(None) => tally.record(member.guest.vmid, Verdict::skipped("Already has these settings.")),
            Err(error) => tally.record(member.guest.vmid, Verdict::cannot(error)),
        }
    }
    // The engine would refuse the whole call for one guest's volume.
    let tier = if args.is_destructive() { Tier::Destructive } else { Tier::Write };
    let refusals = pve.volume_refusals(&writes, tier).await;
    let mut stage = Stage::new("Change the config of", "");
    let mut results = HashMap::new();
    for ((write, (vmid, result)), refusal) in writes.into_iter().zip(planned).zip(refusals) {
        match refusal {
            Some(error) => tally.record(vmid, Verdict::cannot(error)),
            None => {
                stage.add(vmid, vec![write, result.observation()]);
                results.insert(vmid, result);
            }
        }
    }
    let doubts: BTreeSet<_> = results.values().filter_map(|result| result.likely_failure.clone()).collect();
    let plan = each::plan(vec![stage], tally, args.wait_timeout, move |pve, tally, done| {
        let mut alike: HashMap<String, (Value, Vec<Vmid>)> = HashMap::new();
        for (vmid, outputs) in done {
            let Some(details) = results.remove(&vmid).map(|result| result.details(&outputs)) else {
                continue;
            };
            alike.entry(details.to_string()).or_insert((details, Vec::new())).1.push(vmid);
        }
        let mut groups: Vec<_> = alike.into_values().collect();
        groups.sort_by_key(|(_, vmids)| (Reverse(vmids.len()), vmids[0]));
        tally.reply_with(pve, "edits", &groups, |(details, vmids), cap| {
            merged(json!({ "count": vmids.len(), "vmids": &vmids[..cap.min(vmids.len())] }), details.clone())
        })
    });
    Ok(doubts.into_iter().fold(plan, |plan, doubt| plan.likely_failure(Some(doubt))))
}
