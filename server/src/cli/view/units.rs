//! One value as text. Proxmox uses the same key for the same measure everywhere, so the key gives the unit.

use jiff::{RoundMode, Span, SpanRound, Unit};
use serde_json::Value;

use crate::{
    cli::output::one_line,
    pve::{Row, size_in_units},
};

const ABSENT: &str = "-";

/// The value as it is, on one line.
pub(super) fn plain(value: &Value) -> String {
    match value {
        Value::Null => ABSENT.to_owned(),
        Value::Bool(on) => if *on { "yes" } else { "no" }.to_owned(),
        Value::Number(number) => number.to_string().trim_end_matches(".0").to_owned(),
        Value::String(text) if text.is_empty() => ABSENT.to_owned(),
        Value::String(text) => one_line(text.trim_end()),
        Value::Array(items) if items.is_empty() => ABSENT.to_owned(),
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(", "),
        Value::Object(entries) => {
            let entry = |(key, value): (&String, &Value)| match value {
                Value::Object(_) => format!("{}=({})", one_line(key), plain(value)),
                _ => format!("{}={}", one_line(key), plain(value)),
            };
            entries.iter().map(entry).collect::<Vec<_>>().join(" ")
        }
    }
}

/// The value in the unit that its key implies.
pub(super) fn human(key: &str, value: &Value) -> String {
    let Some(number) = value.as_f64().or_else(|| value.as_str()?.parse().ok()) else { return plain(value) };
    match key {
        "mem" | "maxmem" | "memhost" | "freemem" | "balloon" | "swap" | "maxswap" | "disk" | "maxdisk"
        | "size" | "total" | "used" | "avail" | "netin" | "netout" | "diskread" | "diskwrite" => {
            size_in_units(number.round(), true)
        }
        "cpu" | "used_fraction" => format!("{:.1}%", number * 100.0),
        "uptime" => duration(number as u64),
        "time" | "ctime" | "snaptime" | "starttime" | "endtime" | "expire" | "timestamp" | "next-run"
        | "last_sync" | "last_try" | "next_sync" => moment(number as i64),
        "active" | "enable" | "enabled" | "disable" | "shared" | "protected" | "template" | "vmstate"
        | "online" | "local" | "quorate" | "privsep" | "propagate" | "special" | "all" => {
            plain(&(number != 0.0).into())
        }
        _ => plain(value),
    }
}

pub(super) fn in_row(row: &Value, key: &str) -> String {
    match key {
        // Otherwise a template looks like any stopped guest.
        "status" if row.flag("template") => "template".to_owned(),
        // A sample's traffic is a rate.
        "netin" | "netout" | "diskread" | "diskwrite" if !row["time"].is_null() && !row[key].is_null() => {
            human(key, &row[key]) + "/s"
        }
        _ => human(key, &row[key]),
    }
}

pub(super) fn heading(key: &str) -> String {
    one_line(match key {
        "maxcpu" => "cpus",
        "used_fraction" => "use",
        "ctime" | "snaptime" => "created",
        "starttime" => "started",
        "vmstate" => "ram",
        "OldVersion" => "installed",
        other => other,
    })
    .to_uppercase()
}

/// In its two largest units.
fn duration(seconds: u64) -> String {
    let smallest = match seconds {
        0 => return ABSENT.to_owned(),
        1..60 => Unit::Second,
        60..86_400 => Unit::Minute,
        _ => Unit::Hour,
    };
    let rounding =
        SpanRound::new().largest(Unit::Day).smallest(smallest).mode(RoundMode::Trunc).days_are_24_hours();
    let span = Span::new()
        .try_seconds(i64::try_from(seconds).unwrap_or(i64::MAX))
        .and_then(|span| span.round(rounding));
    span.map_or_else(|_| format!("{seconds}s"), |span| format!("{span:#}"))
}

/// Proxmox writes 0 for never.
fn moment(unix: i64) -> String {
    match jiff::Timestamp::from_second(unix) {
        _ if unix == 0 => ABSENT.to_owned(),
        Ok(time) => time.strftime("%F %R UTC").to_string(),
        Err(_) => unix.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_key_gives_its_value_a_unit() {
        for (key, value, shown) in [
            ("size", json!(1023), "1023 B"),
            ("size", json!(1_048_576), "1.0 MiB"),
            ("maxdisk", json!("34359738368"), "32.0 GiB"),
            ("total", json!(500u64 << 30), "500.0 GiB"),
            ("size", json!(1e308), "1e308 B"),
            ("used", json!("LVM"), "LVM"),
            ("cpu", json!(0.0421), "4.2%"),
            ("uptime", json!(0), "-"),
            ("uptime", json!(3725), "1h 2m"),
            ("uptime", json!(529_200), "6d 3h"),
            ("ctime", json!(1_768_478_400), "2026-01-15 12:00 UTC"),
            ("ctime", json!(i64::MAX), "9223372036854775807"),
            ("enable", json!(0), "no"),
            ("name", json!("007"), "007"),
            ("name", json!("a\n\u{1b}[2J"), r"a\n\u{1b}[2J"),
        ] {
            assert_eq!(human(key, &value), shown, "{key} {value}");
        }
    }
}
