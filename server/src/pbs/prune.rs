//! Which snapshots a prune removes. The server's own dry run is a write, which no preview may send.

use std::collections::HashSet;

use jiff::{Timestamp, tz::TimeZone};
use serde_json::Value;

use super::Snapshot;
use crate::pve::Row;

/// The options in the order in which they choose, each with a format that is the same within one of its periods.
const PERIODS: [(&str, &str); 6] = [
    ("keep-last", "%s"),
    ("keep-hourly", "%F %H"),
    ("keep-daily", "%F"),
    ("keep-weekly", "%G %V"),
    ("keep-monthly", "%Y %m"),
    ("keep-yearly", "%Y"),
];

/// How many periods of each kind keep a snapshot.
pub(crate) struct Retention(Vec<(&'static str, usize)>);

impl Retention {
    /// From the parameters of a prune, or the settings of a job.
    pub(crate) fn of(settings: &Value) -> Self {
        let count = |name| usize::try_from(settings.integer(name)?).ok().filter(|count| *count > 0);
        Self(PERIODS.iter().filter_map(|(name, format)| Some((*format, count(*name)?))).collect())
    }

    pub(crate) fn depends_on_time_zone(&self) -> bool {
        self.0.iter().any(|(format, _)| *format != PERIODS[0].1)
    }

    /// Whether it removes each snapshot of one group, which is ordered from the oldest to the newest.
    pub(crate) fn removes(&self, group: &[Snapshot], zone: &TimeZone) -> Vec<bool> {
        if self.0.is_empty() {
            return vec![false; group.len()];
        }
        let mut undecided: Vec<usize> = (0..group.len())
            .rev()
            .filter(|index| group[*index].is_finished() && !group[*index].is_protected)
            .collect();
        let mut kept: HashSet<usize> = HashSet::new();
        for (format, count) in &self.0 {
            let period_of = |index: &usize| {
                let time = Timestamp::from_second(group[*index].time).unwrap_or_default();
                time.to_zoned_datetime(zone.clone()).strftime(format).to_string()
            };
            let covered: HashSet<String> = kept.iter().map(period_of).collect();
            let mut filled = HashSet::new();
            // The newest snapshot of a period stands for it, and no later option can save the others in it.
            undecided.retain(|index| {
                let period = period_of(index);
                let is_chosen =
                    !covered.contains(&period) && (filled.contains(&period) || filled.len() < *count);
                if is_chosen && filled.insert(period) {
                    kept.insert(*index);
                }
                !is_chosen
            });
        }
        let removes = |(index, snapshot): (usize, &Snapshot)| {
            // The newest may still be being written.
            let may_be_running = !snapshot.is_finished() && index + 1 == group.len();
            !(snapshot.is_protected || may_be_running || kept.contains(&index))
        };
        group.iter().enumerate().map(removes).collect()
    }
}

#[cfg(test)]
mod tests {
    use jiff::tz::offset;
    use serde_json::json;

    use super::*;

    /// Each word is a snapshot's hour, counted from a Thursday's midnight. `p` is protected, and `u` unfinished.
    fn kept(snapshots: &str, settings: Value, zone: &TimeZone) -> String {
        let snapshot = |word: &str| {
            let hour: i64 = word.trim_end_matches(['p', 'u']).parse().unwrap();
            let size = (!word.ends_with('u')).then_some(1);
            Snapshot::try_from(
                json!({ "backup-time": hour * 3600, "size": size, "protected": word.ends_with('p') }),
            )
        };
        let group: Vec<_> = snapshots.split(' ').map(|word| snapshot(word).unwrap()).collect();
        let verdicts = snapshots.split(' ').zip(Retention::of(&settings).removes(&group, zone));
        verdicts.filter(|(_, goes)| !goes).map(|(word, _)| word).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn each_option_chooses_among_what_the_earlier_ones_left() {
        for (snapshots, settings, expected) in [
            ("1u 2 3", json!({}), "1u 2 3"),
            ("1 2u 3 4p 5u", json!({ "keep-last": "1" }), "3 4p 5u"),
            ("1 2 25 26 49 50", json!({ "keep-last": 1, "keep-daily": 1 }), "26 50"),
            ("1 50 100 101 300", json!({ "keep-weekly": 2, "keep-yearly": 1 }), "101 300"),
        ] {
            assert_eq!(kept(snapshots, settings, &TimeZone::UTC), expected, "{snapshots}");
        }
    }

    #[test]
    fn a_day_is_one_of_the_servers_zone() {
        let daily = |zone: &TimeZone| kept("21 23 25", json!({ "keep-daily": 2 }), zone);
        assert_eq!([daily(&TimeZone::UTC), daily(&TimeZone::fixed(offset(2)))], ["23 25", "21 25"]);
    }
}
