//! "Which guests have no recent backup?"

mod archive;
mod jobs;

use std::time::Duration;

use tokio::time::Instant;

use super::common::{GuestFilter, counted, prelude::*};
pub use archive::{Archive, Cover};

/// Some clients give up on a call after a minute.
const PATIENCE: Duration = Duration::from_secs(50);
const MOST_BLIND_SPOTS: usize = 10;

/// The guests whose newest backup anywhere is missing or too old, and whether a job covers them. `unknown`: a
/// storage is down or hidden.
#[derive(Deserialize, JsonSchema)]
pub struct BackupCoverage {
    #[serde(default = "a_week")]
    #[schemars(range(min = 0, max = 36_500))]
    max_age_days: f64,
    #[serde(flatten)]
    filter: GuestFilter,
}

pub fn a_week() -> f64 {
    7.0
}

impl Query for BackupCoverage {
    const NAME: &str = "proxmox_backup_coverage";
    const TOOLSET: Toolset = Toolset::Backups;
    const EXAMPLE: &str = r#"{"max_age_days": 2}"#;
    const LISTS: &[&str] = &["guests"];

    async fn answer(self, pve: &Reader) -> Result<Value> {
        let deadline = Instant::now() + PATIENCE;
        let (rows, rights, now) = tokio::try_join!(self.filter.rows(pve), pve.rights(), pve.now())?;
        let (archive, jobs) =
            tokio::join!(Archive::read(pve, &rights, deadline), jobs::enabled(pve, &rights));
        let jobs = pve.or_warn("The backup jobs", jobs);
        if !rows.is_empty() && !rights.holds_below("/vms", "VM.Audit") {
            pve.warn(format!("Guests may be hidden. {}", rights.lack("/vms", "VM.Audit")));
        }
        let guests = rows.iter().filter(|row| !row.flag("template"));
        let mut judged: Vec<_> = guests
            .map(|row| (archive.cover(row, now, self.max_age_days), archive.newest(row), row))
            .collect();
        judged.sort_by_key(|(cover, newest, _)| (*cover, newest.map(|backup| backup.time)));
        if judged.is_empty() {
            pve.warn("No guest matches, so no backup was checked.");
        }
        let having = |wanted| {
            judged.iter().filter(|(cover, ..)| *cover == wanted).map(|(.., row)| *row).collect::<Vec<_>>()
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
            "not_seen": abridged(archive.blind_spots(&unknown)),
        });
        let listed = judged.iter().filter(|(cover, ..)| *cover != Cover::Recent).map(|(cover, newest, row)| {
            json!({
                "vmid": row["vmid"], "name": row["name"], "type": row["type"], "node": row["node"], "backup": cover,
                "age_days": newest.map(|backup| (now.saturating_sub(backup.time) as f64 / archive::DAY * 10.0).round() / 10.0),
                "newest": newest.map(|backup| &backup.volid),
                "covered_by_job": jobs.as_ref().and_then(|jobs| jobs::cover(jobs, row)),
            })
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
