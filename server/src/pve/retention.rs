//! Whether a backup job erases older backups after each run.

use serde_json::Value;

use super::{PropertyString, Row};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Retention {
    KeepsAll,
    /// By this rule, such as `keep-daily=7,keep-last=2`.
    Prunes(String),
}

impl Retention {
    /// The job's own retention goes before its storage's, and `remove=0` switches both off. `None` when neither
    /// states one, so that `/etc/vzdump.conf` on each node decides.
    pub(crate) fn of(job: &Value, storage: &Value) -> Option<Self> {
        if job.get("remove").is_some() && !job.flag("remove") {
            return Some(Self::KeepsAll);
        }
        Self::stated_in(job).or_else(|| Self::stated_in(storage))
    }

    /// For a job, a storage or a node's defaults. Proxmox gives a job's rule parsed, and the others' as text.
    pub(crate) fn stated_in(settings: &Value) -> Option<Self> {
        let mut counts: Vec<(String, Option<i64>)> = match &settings["prune-backups"] {
            parsed @ Value::Object(entries) => {
                entries.keys().map(|key| (key.clone(), parsed.integer(key))).collect()
            }
            Value::String(text) => PropertyString::parse(text)
                .items()
                .map(|(key, count)| (key.unwrap_or_default().to_owned(), count.parse().ok()))
                .collect(),
            // PVE 8 still takes this older form.
            _ => vec![("keep-last".to_owned(), Some(settings.integer("maxfiles")?))],
        };
        counts.sort();
        // A rule without any count above zero keeps everything.
        let limits: Vec<_> = counts
            .into_iter()
            .filter(|(key, _)| key != "keep-all")
            .filter_map(|(key, count)| Some(format!("{key}={}", count.filter(|count| *count > 0)?)))
            .collect();
        Some(if limits.is_empty() { Self::KeepsAll } else { Self::Prunes(limits.join(",")) })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_job_decides_before_its_storage() {
        let storage = json!({ "prune-backups": "keep-last=2,keep-daily=7" });
        let prunes = |rule: &str| Retention::Prunes(rule.to_owned());
        for (job, expected) in [
            (json!({}), prunes("keep-daily=7,keep-last=2")),
            (json!({ "remove": "0", "prune-backups": { "keep-last": 1 } }), Retention::KeepsAll),
            (json!({ "remove": 1, "prune-backups": { "keep-last": "1" } }), prunes("keep-last=1")),
            (json!({ "prune-backups": { "keep-all": 1 } }), Retention::KeepsAll),
            (json!({ "prune-backups": "keep-last=0" }), Retention::KeepsAll),
            (json!({ "maxfiles": 3 }), prunes("keep-last=3")),
        ] {
            assert_eq!(Retention::of(&job, &storage), Some(expected), "{job}");
        }
        assert_eq!(Retention::of(&json!({ "remove": 1 }), &json!({})), None);
    }
}
