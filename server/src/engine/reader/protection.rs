//! Which guests the rules of `PROXMOX_PROTECT` cover, as far as the token can tell.

use serde_json::Value;

use super::Reader;
use crate::{
    config::ProtectRule,
    error::{Cause, Error, Kind, Result},
    ids::Vmid,
    pve::{Row, grant_advice},
};

/// The rules, and what the token can see of them. For a tool that skips protected guests instead of failing on them.
pub struct ProtectedGuests<'a> {
    reader: &'a Reader,
    /// The ACL path of a protected pool whose members the token cannot tell.
    hidden_pool: Option<String>,
}

impl Reader {
    pub async fn protected_guests(&self) -> Result<ProtectedGuests<'_>> {
        for rule in &self.context.policy.controls.protect {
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
    pub(crate) async fn idle_protect_rules(&self) -> Result<Vec<String>> {
        let mut rules = Vec::from_iter(&self.context.policy.controls.protect);
        rules.retain(|rule| !matches!(rule, ProtectRule::Ids(_)));
        if !rules.is_empty() {
            let guests = self.model().guests().await?;
            rules.retain(|rule| !guests.iter().any(|row| covers(rule, &row.protection_keys())));
        }
        Ok(rules.iter().map(ToString::to_string).collect())
    }

    /// The end of a protected range that holds `vmid`.
    pub(in crate::engine) fn protected_ids_end(&self, vmid: Vmid) -> Option<Vmid> {
        self.context.policy.controls.protect.iter().find_map(|rule| match rule {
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
            self.reader.context.policy.controls.protect.iter().find(|rule| covers(rule, row)),
            &self.hidden_pool,
        ) {
            (Some(rule), _) => Err(protected(vmid, rule)),
            (None, Some(path)) if row.text("pool").is_empty() => {
                Err(self.cannot_tell(&format!("guest {vmid}"), path, "Pool.Audit"))
            }
            (None, _) => Ok(()),
        }
    }

    pub(in crate::engine) fn cannot_tell(&self, subject: &str, path: &str, privilege: &str) -> Error {
        let message = format!(
            "Without {privilege} on {path} the token cannot tell whether PROXMOX_PROTECT covers {subject}, so nothing \
             was changed. {}",
            grant_advice(self.reader.token_id(), path, privilege)
        );
        Error::new(Kind::Protected, message).caused_by(Cause::ProtectionUnknown)
    }
}

pub(in crate::engine) fn covers(rule: &ProtectRule, row: &Value) -> bool {
    match rule {
        ProtectRule::Ids(_) => row.vmid().is_some_and(|vmid| covers_id(rule, vmid)),
        ProtectRule::Tag(tag) => row.lists("tags", tag),
        ProtectRule::Pool(pool) => pool.contains(row.text("pool")),
    }
}

pub(in crate::engine) fn covers_id(rule: &ProtectRule, vmid: Vmid) -> bool {
    matches!(rule, ProtectRule::Ids(ids) if ids.contains(&vmid))
}

pub(in crate::engine) fn protected(vmid: Vmid, rule: &ProtectRule) -> Error {
    let message =
        format!("This would touch guest {vmid}, which the operator protects (PROXMOX_PROTECT: {rule}).");
    Error::new(Kind::Protected, message).adding("Nothing was changed.").with("vmid", vmid)
}
