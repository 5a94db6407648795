//! `PROXMOX_PROTECT`: no plan changes or enters a guest that matches.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Plan, Reader, Target};
use crate::{
    config::ProtectRule,
    error::{Cause, Error, Kind, Result},
    ids::Vmid,
    pve::{Row, grant_advice},
};

pub(super) async fn check(reader: &Reader, plan: &Plan) -> Result<()> {
    let rules = &reader.engine.policy.controls.protect;
    let targets: BTreeSet<_> = plan.all_steps().into_iter().flat_map(|step| &step.touches).collect();
    if rules.is_empty() || targets.is_empty() {
        return Ok(());
    }
    // Ids alone need no look at the cluster.
    let ids_settle_it = rules.iter().all(|rule| matches!(rule, ProtectRule::Ids(_)))
        && targets.iter().all(|target| matches!(target, Target::Guest(_)));
    let rows = if ids_settle_it { Vec::new() } else { reader.guest_rows().await? };
    let rows: BTreeMap<_, _> = rows.into_iter().filter_map(|row| Some((row.vmid()?, row))).collect();
    let protected_guests = reader.protected_guests().await?;
    for target in targets {
        let is_member: &(dyn Fn(&Value) -> bool + Sync) = match target {
            Target::Guest(vmid) => {
                if let Some(rule) = rules.iter().find(|rule| covers_id(rule, *vmid)) {
                    return Err(protected(*vmid, rule));
                }
                match rows.get(vmid) {
                    Some(row) => protected_guests.check(row)?,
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
            Target::GuestsOn(node) => &|row| row["node"] == **node,
            Target::GuestsIn(pool) => {
                let path = format!("/pool/{pool}");
                if !reader.privileges(&path).await?.contains_key("Pool.Audit") {
                    return Err(protected_guests.cannot_tell(
                        &format!("a member of pool {pool}"),
                        &path,
                        "Pool.Audit",
                    ));
                }
                &|row| pool.contains(row.text("pool"))
            }
            Target::AllGuests => &|_| true,
        };
        rows.values().filter(|row| is_member(row)).try_for_each(|row| protected_guests.check(row))?;
        if reader.privileges("/vms").await?.get("VM.Audit") != Some(&true) {
            return Err(protected_guests.cannot_tell("a guest that it cannot see", "/vms", "VM.Audit"));
        }
    }
    Ok(())
}

/// The rules, and what the token can see of them. For a tool that skips protected guests instead of failing on them.
pub struct ProtectedGuests<'a> {
    reader: &'a Reader,
    /// The ACL path of a protected pool whose members the token cannot tell.
    hidden_pool: Option<String>,
}

impl Reader {
    pub async fn protected_guests(&self) -> Result<ProtectedGuests<'_>> {
        for rule in &self.engine.policy.controls.protect {
            let ProtectRule::Pool(pool) = rule else { continue };
            let path = format!("/pool/{pool}");
            // It has to propagate, or a nested pool's members would show no pool.
            if self.privileges(&path).await?.get("Pool.Audit") != Some(&true) {
                return Ok(ProtectedGuests { reader: self, hidden_pool: Some(path) });
            }
        }
        Ok(ProtectedGuests { reader: self, hidden_pool: None })
    }

    /// The tag and pool rules that match no guest. A range may well be there to keep ids free.
    pub async fn idle_protect_rules(&self) -> Result<Vec<String>> {
        let mut rules = Vec::from_iter(&self.engine.policy.controls.protect);
        rules.retain(|rule| !matches!(rule, ProtectRule::Ids(_)));
        let rows = if rules.is_empty() { Vec::new() } else { self.guest_rows().await? };
        rules.retain(|rule| !rows.iter().any(|row| covers(rule, row)));
        Ok(rules.iter().map(ToString::to_string).collect())
    }

    /// The end of a protected range that holds `vmid`.
    pub(super) fn protected_ids_end(&self, vmid: Vmid) -> Option<Vmid> {
        self.engine.policy.controls.protect.iter().find_map(|rule| match rule {
            ProtectRule::Ids(ids) if ids.contains(&vmid) => Some(*ids.end()),
            _ => None,
        })
    }
}

impl ProtectedGuests<'_> {
    /// Fails if the guest in this row of `/cluster/resources` is protected, or could be.
    pub fn check(&self, row: &Value) -> Result<()> {
        let Some(vmid) = row.vmid() else { return Ok(()) };
        match (
            self.reader.engine.policy.controls.protect.iter().find(|rule| covers(rule, row)),
            &self.hidden_pool,
        ) {
            (Some(rule), _) => Err(protected(vmid, rule)),
            (None, Some(path)) if row.text("pool").is_empty() => {
                Err(self.cannot_tell(&format!("guest {vmid}"), path, "Pool.Audit"))
            }
            (None, _) => Ok(()),
        }
    }

    fn cannot_tell(&self, subject: &str, path: &str, privilege: &str) -> Error {
        let message = format!(
            "Without {privilege} on {path} the token cannot tell whether PROXMOX_PROTECT covers {subject}, so nothing \
             was changed. {}",
            grant_advice(self.reader.token_id(), path, privilege)
        );
        Error::new(Kind::Protected, message).caused_by(Cause::ProtectionUnknown)
    }
}

fn covers(rule: &ProtectRule, row: &Value) -> bool {
    match rule {
        ProtectRule::Ids(_) => row.vmid().is_some_and(|vmid| covers_id(rule, vmid)),
        ProtectRule::Tag(tag) => row.lists("tags", tag),
        ProtectRule::Pool(pool) => pool.contains(row.text("pool")),
    }
}

fn covers_id(rule: &ProtectRule, vmid: Vmid) -> bool {
    matches!(rule, ProtectRule::Ids(ids) if ids.contains(&vmid))
}

fn protected(vmid: Vmid, rule: &ProtectRule) -> Error {
    let message =
        format!("This would touch guest {vmid}, which the operator protects (PROXMOX_PROTECT: {rule}).");
    Error::new(Kind::Protected, message).adding("Nothing was changed.").with("vmid", vmid)
}
