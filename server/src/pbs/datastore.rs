//! A datastore of a backup server: whether it can be used, and how full it is.

use serde_json::Value;

use crate::pve::{PropertyString, Row};

pub(crate) struct Datastore {
    pub name: String,
    pub comment: String,
    /// Its maintenance mode, with any message. Empty if it has none.
    #[cfg_attr(not(feature = "demo"), expect(dead_code, reason = "only the recorder reads it"))]
    pub maintenance: String,
    pub state: Availability,
    /// In bytes. The figures are absent if it cannot be read, or if the token may see only a namespace of it.
    pub total: Option<f64>,
    pub used: Option<f64>,
    pub free: Option<f64>,
    /// When it will be full by the trend of the last month, if its use is growing.
    pub full_at: Option<i64>,
    /// The time of the first sample of its use. The server reports a month of them.
    pub watched_since: Option<i64>,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Availability {
    Online,
    ReadOnly,
    /// It lies on a removable disk that is not there now.
    Unmounted,
    /// With the reason.
    Offline(String),
}

impl Datastore {
    /// From its rows in `/admin/datastore` and in `/status/datastore-usage`. `now` is by the server's clock.
    pub(crate) fn new(listed: &Value, usage: &Value, now: i64) -> Self {
        let maintenance = PropertyString::parse(listed.text("maintenance"));
        let state = match (maintenance.default_value(&["type"]), usage["error"].as_str()) {
            _ if listed["mount-status"] == "notmounted" => Availability::Unmounted,
            (_, Some(error)) => Availability::Offline(error.trim_end_matches([' ', ':']).to_owned()),
            (None, None) => Availability::Online,
            (Some("read-only"), None) => Availability::ReadOnly,
            (Some(mode), None) => Availability::Offline(format!("its maintenance mode is {mode}")),
        };
        let first_sample =
            usage["history"].as_array().and_then(|samples| samples.iter().position(Value::is_number));
        let time_of = |index: usize| {
            let since_start = usage.integer("history-delta")?.checked_mul(index as i64)?;
            usage.integer("history-start")?.checked_add(since_start)
        };
        Self {
            name: listed.text("store").to_owned(),
            comment: listed.text("comment").to_owned(),
            maintenance: listed.text("maintenance").to_owned(),
            state,
            total: usage.number("total"),
            used: usage.number("used"),
            free: usage.number("avail"),
            // The server gives 0 for a flat trend, and a time in the past for a falling one.
            full_at: usage.integer("estimated-full-date").filter(|time| *time > now),
            watched_since: first_sample.and_then(time_of),
        }
    }

    pub(crate) fn is_readable(&self) -> bool {
        matches!(self.state, Availability::Online | Availability::ReadOnly)
    }
}

impl Availability {
    pub(crate) fn word(&self) -> &'static str {
        match self {
            Self::Online => "online",
            Self::ReadOnly => "read-only",
            Self::Unmounted => "unmounted",
            Self::Offline(_) => "offline",
        }
    }
}
