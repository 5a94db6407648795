//! What the database knows beyond SQLite's own: how times, MACs and settings compare, `has`, and Proxmox's clock.

use std::{cmp::Ordering, sync::Arc};

use jiff::Timestamp;
use parking_lot::Mutex;
use rusqlite::{
    Connection, Result,
    functions::{Context, FunctionFlags},
    params_from_iter,
    types::{Value, ValueRef},
};

use crate::{pve::split_list, tools::common::moment};

const PURE: FunctionFlags = FunctionFlags::SQLITE_UTF8.union(FunctionFlags::SQLITE_DETERMINISTIC);

/// The functions that know the present: each one's name, the function that does its work, and how many arguments come
/// before the time. When the time is left out, it is the present.
pub(super) const CLOCK_FUNCTIONS: [(&str, &str, usize); 10] = [
    ("date", "date", 0),
    ("time", "time", 0),
    ("datetime", "datetime", 0),
    ("julianday", "julianday", 0),
    ("unixepoch", "unixepoch", 0),
    ("timediff", "timediff", 0),
    ("strftime", "strftime", 1),
    ("current_date", "date", 0),
    ("current_time", "time", 0),
    ("current_timestamp", "datetime", 0),
];

pub(super) fn add_to(database: &Connection) -> Result<()> {
    database.create_collation("TIME", compare_times)?;
    database.create_collation("MAC", |a: &str, b: &str| mac_digits(a).cmp(mac_digits(b)))?;
    database.create_collation("SETTING", compare_settings)?;
    database.create_scalar_function("has", 2, PURE, |call: &mut Context<'_>| {
        let (list, item) = (text_of(call.get_raw(0)), text_of(call.get_raw(1)));
        Ok(split_list(&list).any(|listed| listed.eq_ignore_ascii_case(item.trim())))
    })
}

fn text_of(value: ValueRef<'_>) -> String {
    match value {
        ValueRef::Text(text) => String::from_utf8_lossy(text).into_owned(),
        ValueRef::Integer(number) => number.to_string(),
        _ => String::new(),
    }
}

/// SQLite writes a time with a space, and the tables write it with a `T`. As texts the two would compare wrongly.
fn compare_times(a: &str, b: &str) -> Ordering {
    let is_as_stored = |text: &str| text.len() == "2026-01-15T12:00:00Z".len() && text.ends_with('Z');
    if is_as_stored(a) && is_as_stored(b) {
        return a.cmp(b);
    }
    match (moment(a), moment(b)) {
        (Some(a), Some(b)) => a.cmp(&b),
        _ => a.cmp(b),
    }
}

/// Switches and Windows write a MAC with dots or hyphens.
fn mac_digits(mac: &str) -> impl Iterator<Item = u8> {
    mac.bytes().filter(|byte| !b":-. ".contains(byte)).map(|byte| byte.to_ascii_lowercase())
}

/// Numbers come in their own order, and before all other texts.
fn compare_settings(a: &str, b: &str) -> Ordering {
    let number = |text: &str| text.parse::<f64>().ok().filter(|number| number.is_finite());
    match (number(a), number(b)) {
        (Some(a), Some(b)) => a.total_cmp(&b),
        (Some(_), None) => Ordering::Less,
        (None, Some(_)) => Ordering::Greater,
        (None, None) => a.cmp(b),
    }
}

/// Makes `'now'` this Unix time. SQLite's clock cannot be set, so each of its date functions is replaced by one that
/// fills the time in, and has a second database do the work.
pub(super) fn set_clock(database: &Connection, now: i64) -> Result<()> {
    let Ok(now) = Timestamp::from_second(now).map(|now| Value::Text(now.to_string())) else { return Ok(()) };
    let calculator = Arc::new(Mutex::new(Connection::open_in_memory()?));
    for (name, built_in, time_at) in CLOCK_FUNCTIONS {
        let (calculator, now) = (calculator.clone(), now.clone());
        database.create_scalar_function(name, -1, PURE, move |call: &mut Context<'_>| {
            let mut arguments =
                (0..call.len()).map(|index| call.get(index)).collect::<Result<Vec<Value>>>()?;
            if arguments.len() == time_at {
                arguments.push(now.clone());
            }
            for argument in arguments.iter_mut().skip(time_at) {
                if matches!(argument, Value::Text(word) if word.eq_ignore_ascii_case("now")) {
                    *argument = now.clone();
                }
            }
            let sql = format!("SELECT {built_in}({})", vec!["?"; arguments.len()].join(", "));
            calculator.lock().query_row(&sql, params_from_iter(arguments), |row| row.get::<_, Value>(0))
        })?;
    }
    Ok(())
}
