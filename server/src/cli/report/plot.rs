//! The lines of the plots, as SVG paths. `x` is in days from now, and `y` in percent below the top edge.

use serde_json::{Value, json};

use crate::pve::Row;

const DAY: f64 = 86_400.0;
/// More points than this would add to the file and not to the picture.
const MOST_POINTS: usize = 120;
/// How far a trend is drawn, which is as far as the history reaches back.
const DAYS_AHEAD: f64 = 30.0;

/// The samples' `key` as a share of `full`. The line breaks where Proxmox has no samples, and is empty without any.
pub(super) fn line(samples: &[Value], key: &str, full: f64, now: i64) -> String {
    let mut path = String::new();
    let mut is_drawing = false;
    for group in samples.chunks(samples.len().div_ceil(MOST_POINTS).max(1)) {
        let points = points(group, key);
        if points.is_empty() || full <= 0.0 {
            is_drawing = false;
            continue;
        }
        let count = points.len() as f64;
        let time = points.iter().map(|(time, _)| time).sum::<f64>() / count;
        let value = points.iter().map(|(_, value)| value).sum::<f64>() / count;
        let point = point((time - now as f64) / DAY, value / full);
        // `h0` makes a dot of a point that has no neighbour.
        path += &if is_drawing { format!("L{point}") } else { format!("M{point}h0") };
        is_drawing = true;
    }
    path
}

/// By how many bytes a storage's use has changed, and in how many days. Null with less than a day of history.
pub(super) fn change(samples: &[Value]) -> Value {
    match points(samples, "used")[..] {
        [(start, first), .., (end, last)] if end - start >= DAY => {
            json!({ "bytes": last - first, "days": ((end - start) / DAY).round() as i64 })
        }
        _ => Value::Null,
    }
}

/// From the storage's use now towards the day on which it is full, if it grows.
pub(super) fn trend(storage: &Value) -> Option<String> {
    let days = storage.number("days_to_full")?.min(DAYS_AHEAD);
    Some(format!("M{}L{}", point(0.0, share_used(storage)), point(days, share_ahead(storage))))
}

/// The share of the storage that is in use where its trend ends.
pub(super) fn share_ahead(storage: &Value) -> f64 {
    let used = share_used(storage);
    let filled = storage.number("days_to_full").map_or(0.0, |days| DAYS_AHEAD / days.max(DAYS_AHEAD));
    used + (1.0 - used) * filled
}

fn share_used(storage: &Value) -> f64 {
    storage.number("used").unwrap_or_default() / storage.number("total").unwrap_or_default().max(1.0)
}

fn points(samples: &[Value], key: &str) -> Vec<(f64, f64)> {
    samples.iter().filter_map(|sample| sample.number("time").zip(sample.number(key))).collect()
}

fn point(days: f64, share: f64) -> String {
    format!("{days:.1} {:.1}", 100.0 - share.clamp(0.0, 1.0) * 100.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_breaks_where_samples_are_missing() {
        let samples = [
            json!({ "time": 0, "used": 10 }),
            json!({ "time": 86_400, "used": 20 }),
            json!({ "time": 172_800 }),
            json!({ "time": 259_200, "used": 300 }),
        ];
        assert_eq!(line(&samples, "used", 200.0, 259_200), "M-3.0 95.0h0L-2.0 90.0M0.0 0.0h0");
        assert_eq!(line(&samples, "used", 0.0, 259_200), "");
        assert_eq!(change(&samples), json!({ "bytes": 290.0, "days": 3 }));
        assert_eq!(change(&samples[..1]), Value::Null);
    }

    #[test]
    fn a_trend_ends_when_the_storage_is_full_or_after_a_month() {
        let filling_in = |days: Value| trend(&json!({ "used": 50, "total": 100, "days_to_full": days }));
        assert_eq!(filling_in(json!(12)).as_deref(), Some("M0.0 50.0L12.0 0.0"));
        assert_eq!(filling_in(json!(60)).as_deref(), Some("M0.0 50.0L30.0 25.0"));
        assert_eq!(filling_in(Value::Null), None);
    }
}
