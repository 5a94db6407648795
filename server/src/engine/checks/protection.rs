//! `PROXMOX_PROTECT`: no plan changes or enters a guest that matches.

mod other_clusters;

use std::{collections::BTreeSet, sync::Arc};

use crate::{
    config::ProtectRule,
    engine::{
        plan::{Plan, Target},
        reader::{
            Reader,
            model::{GuestRow, Guests},
            protection::{covers_id, protected},
        },
    },
    error::{Cause, Error, Kind, Result},
};

pub(super) async fn check(reader: &Reader, plan: &Plan) -> Result<()> {
    other_clusters::check(reader, plan).await?;
    let rules = &reader.context.policy.controls.protect;
    let targets: BTreeSet<_> = plan.all_steps().into_iter().flat_map(|step| &step.touches).collect();
    if rules.is_empty() || targets.is_empty() {
        return Ok(());
    }
    // Ids alone need no look at the cluster.
    let ids_settle_it = rules.iter().all(|rule| matches!(rule, ProtectRule::Ids(_)))
        && targets.iter().all(|target| matches!(target, Target::Guest(_)));
    let rows =
        if ids_settle_it { Arc::new(Guests::new(Vec::new())) } else { reader.model().guests().await? };
    let protected_guests = reader.protected_guests().await?;
    for target in targets {
        let is_member: &(dyn Fn(&GuestRow) -> bool + Sync) = match target {
            Target::Guest(vmid) => {
                if let Some(rule) = rules.iter().find(|rule| covers_id(rule, *vmid)) {
                    return Err(protected(*vmid, rule));
                }
                match rows.with_id(*vmid) {
                    Some(row) => protected_guests.check(&row.protection_keys())?,
                    None if ids_settle_it || reader.is_vmid_free(*vmid).await? => {}
                    None => {
                        return Err(protected_guests.cannot_tell(
                            &format!("guest {vmid}"),
                            &format!("/vms/{vmid}"),
                            "VM.Audit",
                        ));
                    }
                }
                continue;
            }
            Target::GuestsOn(node) => &|row| row.guest.node == *node,
            Target::GuestsIn(pool) => {
                let path = format!("/pool/{pool}");
                if !reader.privileges(&path).await?.contains_key("Pool.Audit") {
                    return Err(protected_guests.cannot_tell(
                        &format!("a member of pool {pool}"),
                        &path,
                        "Pool.Audit",
                    ));
                }
                &|row| pool.contains(&row.pool)
            }
            Target::AllGuests => &|_| true,
        };
        rows.iter()
            .filter(|row| is_member(row))
            .try_for_each(|row| protected_guests.check(&row.protection_keys()))?;
        if reader.privileges("/vms").await?.get("VM.Audit") != Some(&true) {
            return Err(protected_guests.cannot_tell("a guest that it cannot see", "/vms", "VM.Audit"));
        }
        for hideout in reader.model().hideouts(false).await? {
            let is_elsewhere =
                matches!((target, &hideout.node), (Target::GuestsOn(node), Some(its)) if node != its);
            if !is_elsewhere {
                let message = format!(
                    "PROXMOX_PROTECT may cover a hidden guest, so nothing was changed. {}",
                    hideout.reason
                );
                return Err(Error::new(Kind::Protected, message).caused_by(Cause::ProtectionUnknown));
            }
        }
    }
    Ok(())
}
