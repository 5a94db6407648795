//! "Which guests have no recent backup?"

mod archive;
mod creation;
mod jobs;
mod verdict;

use std::time::Duration;

use tokio::time::Instant;

use crate::tools::common::{GuestFilter, counted, prelude::*};
pub(crate) use archive::{Among, Flaw};
pub(crate) use jobs::{Job, all as all_jobs, enabled as enabled_jobs};
pub(crate) use verdict::{Bounds, Cover, Coverage, Verdict};

/// Some clients give up on a call after a minute.
const PATIENCE: Duration = Duration::from_secs(50);
const MOST_BLIND_SPOTS: usize = 10;

/// The guests whose newest sound backup anywhere is missing or too old, and whether a job covers them. `unknown`: a
/// storage is down or hidden.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct BackupCoverage {
    #[serde(default = "default_max_age_days")]
    #[schemars(range(min = 0, max = 36_500))]
    max_age_days: f64,
    /// VM configs to read, to spot a reused id. Default all.
    #[schemars(range(max = 10_000))]
    max_guests: Option<usize>,
    #[serde(flatten)]
    filter: GuestFilter,
}

pub(crate) fn default_max_age_days() -> f64 {
    7.0
}

impl Query for BackupCoverage {
    const NAME: &str = "proxmox_backup_coverage";
    const TOOLSET: Toolset = Toolset::Backups;
    const EXAMPLE: &str = r#"{"max_age_days": 2}"#;
    const LISTS: &[&str] = &["guests"];

    async fn answer(self, pve: &Reader) -> Result<Value> {
        let deadline = Instant::now() + PATIENCE;
        let (rows, rights, now) = tokio::try_join!(self.filter.guests(pve), pve.rights(), pve.now())?;
        let most_configs = self.max_guests.unwrap_or(usize::MAX);
        let bounds = Bounds { now, max_age_days: self.max_age_days, most_configs, deadline };
        let (coverage, jobs, hidden) = tokio::join!(
            Coverage::read(pve, &rights, &rows, bounds),
            jobs::enabled(pve, &rights),
            pve.model().hidden_guests()
        );
        let jobs = pve.or_warn("The backup jobs", jobs);
        let hidden = pve.or_warn("Whether guests are hidden", hidden);
        if let Some(reason) = hidden.and_then(|hidden| hidden.reason()) {
            pve.warn(format!("Guests may be hidden. {reason}"));
        }
        let guests = rows.iter().filter(|row| !row.is_template);
        let mut judged: Vec<_> = guests.map(|row| (coverage.of(row), row)).collect();
        judged.sort_by_key(|(verdict, _)| (verdict.cover, verdict.newest.map(|backup| backup.time)));
        if judged.is_empty() {
            pve.warn("No guest matches, so no backup was checked.");
        }
        let having = |wanted| {
            judged
                .iter()
                .filter(|(verdict, _)| verdict.cover == wanted)
                .map(|(.., row)| *row)
                .collect::<Vec<_>>()
        };
        let [ok, missing, too_old, unknown] =
            [Cover::Recent, Cover::Missing, Cover::TooOld, Cover::Unknown].map(having);
        let reply = json!({
            "summary": format!(
                "Of {}, {} backed up within {} d, {} missing, {} too old, {} unknown.",
                counted(judged.len(), "guest"), ok.len(), self.max_age_days, missing.len(), too_old.len(), unknown.len(),
            ),
            "max_age_days": self.max_age_days,
            "counts": { "ok": ok.len(), "missing": missing.len(), "too_old": too_old.len(), "unknown": unknown.len() },
            "not_seen": abridged(coverage.blind_spots(&unknown)),
        });
        let age_days = |time: i64| (now.saturating_sub(time) as f64 / verdict::DAY * 10.0).round() / 10.0;
        let listed =
            judged.iter().filter(|(verdict, _)| verdict.cover != Cover::Recent).map(|(verdict, row)| {
                let mut listed = json!({
                    "vmid": row.vmid(), "name": row.name, "type": row.guest.kind, "node": row.node(),
                    "backup": verdict.cover, "age_days": verdict.newest.map(|backup| age_days(backup.time)),
                    "newest": verdict.newest.map(|backup| &backup.volid),
                    "covered_by_job": jobs.as_ref().and_then(|jobs| jobs::cover(jobs, row)),
                });
                if let Some(reason) = verdict.reason(now) {
                    listed["reason"] = reason.into();
                }
                listed
            });
        Ok(merged(reply, listing("guests", listed.collect())))
    }
}

fn abridged(mut lines: Vec<String>) -> Vec<String> {
    if lines.len() > MOST_BLIND_SPOTS {
        let rest = lines.split_off(MOST_BLIND_SPOTS);
        lines.push(format!("And {} more.", rest.len()));
    }
    lines
}
