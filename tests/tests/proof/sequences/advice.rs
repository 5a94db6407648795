//! Doing as a reply advises: its `undo`, or some of its fixes. Often a fault or another writer gets in the way.

use anyhow::Result;
use fake_pve::Cluster;
use proxmox_mcp_tests::{
    Call, Outcome,
    advice::{Kept, Mishap, items_with_a_fix},
    no_undo, undo,
};
use serde_json::{Value, json};

use super::{
    dice::Dice,
    second_writer::{Edit, use_of_volume},
    sequence::Sequence,
    tally::{Advice, Tally},
    world::{self, Target},
};

/// Each fix costs a search of the whole cluster.
const MOST_FIXES: usize = 3;

/// A call that has been made.
pub(super) struct Made<'a> {
    pub call: &'a Call,
    pub before: &'a Cluster,
    pub outcome: &'a Outcome,
    /// What someone else was to change during it.
    pub other_edit: Option<Edit>,
}

impl Sequence {
    pub(super) async fn take_advice(&mut self, made: Made<'_>, dice: &mut Dice, tally: &Tally) -> Result<()> {
        let outcome = made.outcome;
        let is_smooth = !outcome.is_error && !outcome.journal.requests.iter().any(|request| request.faulted);
        // Nobody can undo rightly after a write that was said to succeed and never reached Proxmox.
        let was_lied_to = outcome.writes().iter().any(|write| write.status == 200 && !write.handled);
        match outcome.body.get("undo") {
            Some(Value::Null) if is_smooth => no_undo::check(&made.before.to_value(), outcome),
            Some(Value::Array(calls)) if is_smooth && (calls.is_empty() || !dice.one_in(3)) => {
                // The others stay in force, so that later calls meet what earlier ones have made.
                if dice.one_in(3) {
                    return Ok(());
                }
                self.history.push("    and its undo".to_owned());
                undo::restores(&self.follower, &self.rig, &made.before.to_value(), outcome).await?;
                tally.count_undo(made.call, !calls.is_empty());
                Ok(())
            }
            Some(Value::Array(calls)) if !calls.is_empty() && !was_lied_to => {
                self.undo_with_trouble(made, is_smooth, dice, tally).await
            }
            _ => self.make_fixes(&outcome.body, dice, tally).await,
        }
    }

    /// Property 14 alone: the undo may be refused or fail, but must lose nothing. Trouble that the call has not
    /// had comes now.
    async fn undo_with_trouble(
        &mut self,
        made: Made<'_>,
        is_smooth: bool,
        dice: &mut Dice,
        tally: &Tally,
    ) -> Result<()> {
        let Made { call, before, outcome, mut other_edit } = made;
        let mut kept = Kept::across(&before.to_value(), &self.rig.pve.state());
        let (mut mishap, mut is_used) = (None, false);
        if is_smooth {
            let cluster = self.rig.pve.cluster();
            let new_guest =
                world::vmids(&cluster).into_iter().find(|vmid| before.find_guest(*vmid).is_none());
            other_edit = match (new_guest, dice.below(3)) {
                (_, 0) => None,
                (Some(vmid), 1) => {
                    is_used = self.start_as_someone_else(vmid).await?;
                    if is_used {
                        kept.add_guest(vmid);
                    }
                    None
                }
                (Some(vmid), _) => Edit::of_guest(vmid, &cluster, dice),
                (None, _) => Edit::beside(call, &cluster, dice),
            };
            match &other_edit {
                Some(edit) => self.change(&edit.overlay())?,
                None if !is_used => mishap = self.any_mishap(&outcome.body["undo"], dice),
                None => {}
            }
        }
        if let Some(edit) = &other_edit {
            kept.add_edit(&self.rig.pve.state(), &edit.pointer());
        }
        self.history.push("    and its undo".to_owned());
        self.follower.undo(&self.rig, &outcome.body["undo"], &kept, mishap).await?;
        let has_company = is_used || other_edit.is_some();
        tally.count_advice(if has_company {
            Advice::UndoBesideAnotherWriter
        } else {
            Advice::UndoWithAFault
        });
        Ok(())
    }

    /// Whether the guest was stopped, and runs now.
    async fn start_as_someone_else(&mut self, vmid: u32) -> Result<bool> {
        self.history.push(format!("    someone starts {vmid}"));
        let start = json!({ "tool": "proxmox_start_resource", "arguments": { "vmid": vmid } });
        Ok(!self.follower.make(&self.rig, &start).await?.journal.effects.is_empty())
    }

    /// Mostly those that erase something, since property 14 is about them.
    async fn make_fixes(&mut self, reply: &Value, dice: &mut Dice, tally: &Tally) -> Result<()> {
        let mut items = items_with_a_fix(reply);
        let start = dice.below(items.len());
        items.rotate_left(start);
        // Every cluster has an ISO image and a template that nothing uses.
        items.sort_by_key(|item| (item.get("fix_erases").is_none(), item.get("vmid").is_none()));
        for item in items.into_iter().take(MOST_FIXES) {
            let mut mishap = None;
            match dice.below(4) {
                0 => mishap = self.any_mishap(&item["fix"], dice),
                1 => {
                    if let Some(overlay) = use_of_volume(item, &self.rig.pve.cluster()) {
                        self.change(&overlay)?;
                    }
                }
                _ => {}
            }
            self.history.push(format!("    and the fix {}", item["fix"]));
            if self.follower.fix(&self.rig, item, mishap).await? > 0 {
                tally.count_advice(Advice::FixThatErased);
            }
            tally.count_advice(Advice::Fix);
        }
        Ok(())
    }

    /// A fault at a read or a write of any one of these calls.
    fn any_mishap(&mut self, calls: &Value, dice: &mut Dice) -> Mishap {
        let place = dice.below(calls.as_array()?.len());
        let target = if dice.one_in(2) { Target::a_read(dice) } else { Target::a_write(dice) };
        let faults = world::any_faults(target, dice, "refused");
        self.history.push(format!("    advised call {place} will meet {}", faults.first()?));
        Some((place, faults.into_iter().map(crate::fault).collect()))
    }
}
