//! Taking or deleting the snapshot of one name on many guests.

use super::{
    Action, BulkAction, Verdict,
    each::{self, Stage},
    eligibility::select,
};
use crate::{
    ids::SnapshotName,
    tools::{common::prelude::*, snapshots},
};

pub(super) async fn plan(pve: &Reader, args: &BulkAction, name: &SnapshotName) -> Result<Plan> {
    let (members, mut tally) = select(pve, args, |_| None).await?;
    let deletes = args.action == Action::DeleteSnapshot;
    let mut stage =
        Stage::new(if deletes { format!("Delete snapshot {name} of") } else { "Snapshot".into() }, "");
    let listings =
        pve.model().each(&members).read(|member| snapshots::snapshot_names(pve, &member.guest)).await;
    for (member, names) in listings {
        let (guest, vmid) = (&member.guest, member.guest.vmid);
        match (names.map(|names| names.contains(&name.to_string())), deletes) {
            (Ok(false), false) => {
                stage.add(vmid, vec![snapshots::take(guest, name, None, false).needing_task()])
            }
            (Ok(true), true) => stage.add(vmid, vec![snapshots::delete(guest, name, false).needing_task()]),
            (Ok(true), false) => {
                tally.record(vmid, Verdict::Skipped(format!("Already has a snapshot {name}.")))
            }
            (Ok(false), true) => tally.record(vmid, Verdict::Skipped(format!("Has no snapshot {name}."))),
            (Err(error), _) => tally.record(vmid, Verdict::cannot(error)),
        }
    }
    Ok(each::plan(vec![stage], tally, args.wait_timeout, |pve, tally, _| tally.reply(&[], pve)))
}
