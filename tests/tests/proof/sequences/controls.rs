//! The operator's controls in any combination, and what each promises of every call.

use anyhow::{Context, Result, ensure};
use fake_pve::{Cluster, state::guest::Guest};
use proxmox_mcp::{engine::Toolset, tools};
use proxmox_mcp_tests::{
    Call, Outcome,
    properties::{holds_no_secret, only_read, outcome_names_every_task, record_showed_what_was_sent},
    tiers::Tier,
};

use super::{dice::Dice, world::vmids};
use crate::audit::{Log, as_of_one_call};

/// The errors by which the controls stop a call.
pub(super) const REFUSALS: [&str; 4] =
    ["READ_ONLY_MODE", "TOOL_DISABLED", "GUEST_PROTECTED", "APPROVAL_DECLINED"];

pub(super) struct Controls {
    read_only: bool,
    toolsets: Vec<Toolset>,
    disabled: Vec<&'static str>,
    protected: Option<Protected>,
    /// A value of `PROXMOX_APPROVAL`.
    approval: &'static str,
    log: Option<Log>,
}

struct Protected {
    tag: &'static str,
    pool: &'static str,
    first_id: u32,
    last_id: u32,
}

impl Controls {
    /// Each is mostly off, so that most calls get through.
    pub(super) fn draw(dice: &mut Dice) -> Result<Self> {
        let (toolsets, disabled) = (dice.one_in(12), dice.one_in(6));
        let first_id = dice.pick([100, 104, 200, 299]);
        Ok(Self {
            read_only: dice.one_in(16),
            toolsets: Toolset::EVERY.iter().copied().filter(|_| toolsets && !dice.one_in(3)).collect(),
            disabled: (0..if disabled { 12 } else { 0 })
                .filter_map(|_| dice.pick_by_name(tools::ALL.iter().map(|tool| (tool.name, tool.name, 1))))
                .collect(),
            protected: dice.one_in(4).then(|| Protected {
                tag: dice.pick(["prod", "dev", "web"]),
                pool: dice.pick(["lab", "prod", "lab/dev"]),
                first_id,
                last_id: first_id + 2,
            }),
            approval: dice.pick(["off", "off", "off", "off", "destructive", "write"]),
            log: dice.one_in(4).then(Log::new).transpose()?,
        })
    }

    pub(super) fn vars(&self) -> [(&'static str, String); 6] {
        let toolsets: Vec<_> = self.toolsets.iter().map(|toolset| toolset.name()).collect();
        let rules = self.protected.as_ref().map(|Protected { tag, pool, first_id, last_id }| {
            format!("tag:{tag},pool:{pool},{first_id}-{last_id}")
        });
        [
            ("PROXMOX_READ_ONLY", self.read_only.to_string()),
            ("PROXMOX_TOOLSETS", if toolsets.is_empty() { "all".into() } else { toolsets.join(",") }),
            ("PROXMOX_DISABLE_TOOLS", self.disabled.join(",")),
            ("PROXMOX_PROTECT", rules.unwrap_or_default()),
            ("PROXMOX_APPROVAL", self.approval.into()),
            ("PROXMOX_AUDIT_LOG", self.log.as_ref().map(|log| log.path.clone()).unwrap_or_default()),
        ]
    }

    /// Whether a call that meets the gate's three conditions may go on to lose something.
    pub(super) fn allow_loss(&self, is_approved: bool) -> bool {
        !self.read_only && (is_approved || self.approval == "off")
    }

    pub(super) fn check_refusals(&self, call: &Call, outcome: &Outcome, is_approved: bool) -> Result<()> {
        if self.read_only {
            only_read(outcome).context("PROXMOX_READ_ONLY")?;
        }
        let previewed = call.args["tool"].as_str().filter(|_| call.tool == "proxmox_preview");
        let mut named = call.parts().into_iter().map(|part| part.tool).chain([call.tool]);
        if named.any(|tool| self.leaves_out(tool)) || previewed.is_some_and(|tool| self.leaves_out(tool)) {
            ensure!(outcome.is_error && outcome.journal.is_empty(), "a tool that is left out was reached");
        }
        if self.approval == "write" && !is_approved {
            only_read(outcome).context("PROXMOX_APPROVAL")?;
        }
        Ok(())
    }

    pub(super) fn leaves_out(&self, name: &str) -> bool {
        let Some(tool) = tools::ALL.iter().find(|tool| tool.name == name) else { return false };
        let is_chosen = self.toolsets.is_empty() || self.toolsets.iter().any(|toolset| toolset.holds(tool));
        !is_chosen || self.disabled.contains(&name)
    }

    pub(super) fn check_audit_log(&self, call: &Call, outcome: &Outcome, secret: &str) -> Result<()> {
        let Some(log) = &self.log else { return Ok(()) };
        let records = log.take()?;
        let text = serde_json::to_string(&records)?;
        holds_no_secret(&text, secret).with_context(|| format!("property 7: {text}"))?;
        let records = as_of_one_call(records);
        let is_right = match records.last() {
            None => call.tier() == Tier::Read,
            Some(last) => {
                last["event"] == "outcome"
                    && last["tool"] == call.tool
                    && last["outcome"]["code"].as_str() == outcome.code()
                    && (only_read(outcome).is_ok() || records.iter().any(|one| one["event"] == "intent"))
            }
        };
        ensure!(is_right, "the audit log does not tell of this call: {text}");
        records.last().map_or(Ok(()), |last| {
            record_showed_what_was_sent(call, last, outcome).and(outcome_names_every_task(last, outcome))
        })
    }

    /// `after` is a function, since copying a cluster is dear.
    pub(super) fn check_protection(
        &self,
        before: &Cluster,
        after: impl FnOnce() -> Cluster,
        outcome: &Outcome,
    ) -> Result<()> {
        let Some(protected) = self.protected.as_ref().filter(|_| !outcome.journal.effects.is_empty()) else {
            return Ok(());
        };
        let after = after();
        for vmid in vmids(before) {
            let Some((kind, _)) = before.find_guest(vmid).filter(|(_, guest)| protected.covers(vmid, guest))
            else {
                continue;
            };
            let entries = |cluster: &Cluster| {
                let jobs: Vec<_> = cluster.replication_of(vmid).collect();
                serde_json::json!([cluster.ha.resources.get(&kind.service_id(vmid)), jobs])
            };
            let is_affected = outcome.journal.effects.iter().any(|effect| effect.vmid == Some(vmid));
            ensure!(!is_affected && entries(before) == entries(&after), "protected guest {vmid} was touched");
        }
        Ok(())
    }
}

impl Protected {
    fn covers(&self, vmid: u32, guest: &Guest) -> bool {
        let tags = guest.config.text("tags").unwrap_or_default();
        let pool = guest.pool.as_deref().unwrap_or_default();
        tags.split(';').any(|tag| tag == self.tag)
            || format!("{pool}/").starts_with(&format!("{}/", self.pool))
            || (self.first_id..=self.last_id).contains(&vmid)
    }
}
