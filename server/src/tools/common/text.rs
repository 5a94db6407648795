//! Text that ends up on one line of a config file, and times as people write them.

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

use crate::ids::text_id;

text_id!(Comment, about: "",
    expected: "one line of text",
    pattern: r"[^\x00-\x1f\x7f]*");
text_id!(Schedule, about: "Such as 02:00, sun 04:00 or */15.",
    expected: "a calendar event, such as 02:00, mon..fri 22:30 or */15",
    pattern: r"[\w*/:,.~ -]{1,128}");

/// A time without an offset is in UTC, and a long number is Unix time.
pub(crate) fn moment(text: &str) -> Option<Timestamp> {
    if let Some(seconds) = text.parse::<f64>().ok().filter(|seconds| *seconds >= 1e8) {
        return Timestamp::from_second(seconds as i64).ok();
    }
    text.parse().ok().or_else(|| TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok())
}
