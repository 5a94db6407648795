//! Which backups a `prune-backups` setting keeps.

use std::collections::BTreeSet;

use super::values::{Props, Time};

/// Each rule in the order that Proxmox applies them, with the `strftime` pattern that names its periods.
pub(super) const RULES: [(&str, &str); 6] = [
    ("keep-last", "%s"),
    ("keep-hourly", "%F %H"),
    ("keep-daily", "%F"),
    ("keep-weekly", "%G %V"),
    ("keep-monthly", "%Y %m"),
    ("keep-yearly", "%Y"),
];

pub(super) struct Retention(Props);

impl Retention {
    /// `None` if the setting keeps everything.
    pub(super) fn parse(setting: &str) -> Option<Self> {
        let rules = Self(Props::parse(setting, ""));
        (!rules.0.flag("keep-all") && rules.limit() > 0).then_some(rules)
    }

    /// The most backups that it can keep.
    pub(super) fn limit(&self) -> usize {
        RULES.iter().map(|(rule, _)| self.count(rule)).fold(0, usize::saturating_add)
    }

    /// Of one guest's backups, those that go. A rule passes over the periods that an earlier rule has covered.
    pub(super) fn surplus(&self, mut backups: Vec<(Time, String)>) -> Vec<String> {
        backups.sort_by(|a, b| b.cmp(a));
        let (mut kept, mut superseded) = (BTreeSet::new(), BTreeSet::new());
        for (rule, pattern) in RULES {
            let covered: BTreeSet<_> =
                kept.iter().map(|(time, _): &(Time, _)| time.format(pattern)).collect();
            let mut periods = BTreeSet::new();
            for backup in &backups {
                let period = backup.0.format(pattern);
                if covered.contains(&period) || superseded.contains(backup) {
                    continue;
                }
                if periods.contains(&period) {
                    superseded.insert(backup);
                } else if periods.len() < self.count(rule) {
                    periods.insert(period);
                    kept.insert(backup.clone());
                } else {
                    break;
                }
            }
        }
        backups.into_iter().filter(|backup| !kept.contains(backup)).map(|(_, volid)| volid).collect()
    }

    fn count(&self, rule: &str) -> usize {
        self.0.number(rule).unwrap_or(0)
    }
}

impl std::fmt::Display for Retention {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.print("").replace(',', ", "))
    }
}
