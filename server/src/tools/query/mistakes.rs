//! What a statement that cannot be run is told.

use std::time::Duration;

use itertools::Itertools;
use rusqlite::ErrorCode;

use super::{
    database::{LONGEST_VALUE, MOST_MEMORY},
    schema::Table,
    tables,
};
use crate::{error::Error, ids::nearest};

/// SQLite's message may quote a whole statement.
const LONGEST_MESSAGE: usize = 300;

pub(super) fn not_a_select() -> Error {
    Error::input("`sql` must be one SELECT statement. Nothing can be changed with SQL.")
}

pub(super) fn too_slow(limit: Duration) -> Error {
    Error::input(format!(
        "`sql`: the statement was stopped after its limit of {} s. Check that each JOIN has a condition, and that \
         each recursion ends.",
        limit.as_secs()
    ))
}

pub(super) fn of_sqlite(error: rusqlite::Error) -> Error {
    let (code, message) = match error {
        rusqlite::Error::SqlInputError { error, msg, .. } => (Some(error.code), msg),
        other => (other.sqlite_error_code(), other.to_string()),
    };
    match code {
        Some(ErrorCode::AuthorizationForStatementDenied) => not_a_select(),
        Some(ErrorCode::OutOfMemory) => Error::input(format!(
            "`sql`: the statement needs more than the {} MiB that all running statements share. Ask for fewer rows.",
            MOST_MEMORY >> 20
        )),
        Some(ErrorCode::TooBig) => {
            Error::input(format!("`sql`: a value is longer than the limit of {} KiB.", LONGEST_VALUE >> 10))
        }
        _ => Error::input(format!("`sql`: {}", message.chars().take(LONGEST_MESSAGE).collect::<String>())),
    }
}

/// Adds the names that may have been meant. `mentioned` are the tables whose names are in the statement.
pub(super) fn with_advice(error: Error, mentioned: &[&'static Table]) -> Error {
    let name_after = |words: &str| {
        let name = error.message.split_once(words)?.1.split(" - ").next()?.rsplit('.').next()?;
        Some(name.trim_matches('"').to_owned())
    };
    let advice = if let Some(name) = name_after("no such table: ") {
        let all = || tables::ALL.iter().map(|table| table.name);
        format!("{}The tables are: {}.", suggestion(&name, all()), all().join(", "))
    } else if let Some(name) = name_after("no such column: ") {
        about_column(&name, mentioned)
    } else if let Some(word) = name_after("near ").as_deref().and_then(|rest| rest.split('"').next())
        && mentioned.iter().any(|table| table.column(word).is_some())
    {
        format!("If the column is meant, write it in double quotes, as \"{word}\".")
    } else {
        return error;
    };
    error.adding(advice)
}

fn about_column(name: &str, mentioned: &[&'static Table]) -> String {
    let mut advice = suggestion(name, mentioned.iter().flat_map(|table| table.column_names()));
    let owners =
        tables::ALL.iter().filter(|table| table.column(name).is_some()).map(|table| table.name).join(", ");
    if !owners.is_empty() {
        advice += &format!("That column is in: {owners}. ");
    }
    let lists =
        mentioned.iter().map(|table| format!("{} has: {}.", table.name, table.column_names().join(", ")));
    advice + &lists.collect::<Vec<_>>().join(" ")
}

fn suggestion(typed: &str, known: impl Iterator<Item = &'static str>) -> String {
    match &nearest(typed, known)[..] {
        [] => String::new(),
        near => format!("Nearest: {}. ", near.join(", ")),
    }
}
