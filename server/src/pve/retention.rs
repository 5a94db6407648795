//! Whether a backup job erases older backups after each run.

use std::{
    collections::{BTreeMap, BTreeSet},
    str::FromStr,
};

use serde_json::{Value, json};

use super::{PropertyString, Row};
use crate::error::{Error, Result, quoted};

/// The options of a rule in the order in which Proxmox applies them, each with the format that names its periods.
const OPTIONS: [(&str, &str); 6] = [
    ("keep-last", "%s"),
    ("keep-hourly", "%Y-%j %H"),
    ("keep-daily", "%Y-%j"),
    ("keep-weekly", "%G-%V"),
    ("keep-monthly", "%Y-%m"),
    ("keep-yearly", "%Y"),
];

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

    /// Of the times of one guest's unprotected backups, those that are pruned. A day begins at midnight in a zone
    /// that is `utc_offset` seconds ahead of UTC.
    pub(crate) fn pruned_among(&self, mut times: BTreeSet<i64>, utc_offset: i64) -> BTreeSet<i64> {
        let Self::Prunes(rule) = self else { return BTreeSet::new() };
        let rule = PropertyString::parse(rule);
        let (mut kept, mut pruned) = (Vec::new(), BTreeSet::new());
        for (option, format) in OPTIONS {
            let count: usize = rule.get(option).and_then(|count| count.parse().ok()).unwrap_or(0);
            let period_of = |time: i64| {
                let local = jiff::Timestamp::from_second(time + utc_offset).unwrap_or_default();
                local.strftime(format).to_string()
            };
            // An option passes over the periods in which an earlier one has kept a backup.
            let served: BTreeSet<String> = kept.iter().copied().map(period_of).collect();
            let open = times.iter().rev().map(|time| (period_of(*time), *time));
            let open: Vec<_> = open.filter(|(period, _)| !served.contains(period)).collect();
            for period in open.chunk_by(|a, b| a.0 == b.0).take(count) {
                kept.push(period[0].1);
                pruned.extend(period[1..].iter().map(|(_, time)| *time));
            }
            times.retain(|time| !kept.contains(time) && !pruned.contains(time));
        }
        pruned.extend(times);
        pruned
    }
}

/// Reads a rule as a person types it. A misspelt option is an error, since leaving it out would keep fewer backups.
impl FromStr for Retention {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut counts = BTreeMap::new();
        for item in text.split([',', ';']).map(str::trim).filter(|item| !item.is_empty()) {
            let (option, count) = item.split_once('=').unwrap_or((item, ""));
            let option = option.trim().to_ascii_lowercase().replace('_', "-");
            let is_known = OPTIONS.iter().any(|(known, _)| *known == option);
            let Some(count) = count.trim().parse::<u32>().ok().filter(|_| is_known) else {
                return Err(Error::input(format!(
                    "{} is no part of a retention. Give a count to any of {}, as in keep-daily=7,keep-weekly=4.",
                    quoted(item),
                    OPTIONS.map(|(option, _)| option).join(", ")
                )));
            };
            if counts.insert(option.clone(), count).is_some() {
                return Err(Error::input(format!("The retention has {option} twice.")));
            }
        }
        Ok(Self::stated_in(&json!({ "prune-backups": counts })).unwrap_or(Self::KeepsAll))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_option_keeps_the_newest_of_the_periods_that_are_left() {
        let time = |text: &str| format!("2026-{text}:00:00Z").parse::<jiff::Timestamp>().unwrap().as_second();
        // The 12th is a Monday.
        let all = ["01-13T23", "01-13T02", "01-12T02", "01-11T02", "01-10T02", "01-03T02"];
        for (rule, hours_ahead, pruned) in [
            ("keep-last=4", 0, &["01-10T02", "01-03T02"][..]),
            ("keep-daily=4", 0, &["01-13T02", "01-03T02"]),
            ("keep-daily=4", 2, &["01-10T02", "01-03T02"]),
            ("keep-last=1,keep-weekly=2", 0, &["01-13T02", "01-12T02", "01-10T02"]),
            ("keep-last=0", 0, &[]),
        ] {
            let found =
                rule.parse::<Retention>().unwrap().pruned_among(all.map(time).into(), hours_ahead * 3600);
            assert_eq!(found, pruned.iter().copied().map(time).collect(), "{rule}");
        }
    }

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
