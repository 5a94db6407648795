//! The database of one statement, and its limits. SQLite runs on a thread of its own, so it holds up no other call.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use itertools::Itertools;
use rusqlite::{
    Connection,
    config::DbConfig,
    hooks::{AuthAction, AuthContext, Authorization},
    limits::Limit,
    types::ValueRef,
};
use tokio_util::sync::CancellationToken;

use super::{
    functions, mistakes,
    schema::{CLUSTER, Cell, Cells, GUEST, Table, VMID},
    tables,
};
use crate::{engine::model::Inventory, error::Kind, tools::common::prelude::*};

/// SQLite has one limit for the whole process, so the statements that run at one time share it.
pub(super) const MOST_MEMORY: usize = 128 << 20;
/// Of one value or row. A function cannot be interrupted, and some take time in the square of this.
pub(super) const LONGEST_VALUE: usize = 256 << 10;
const LONGEST_PATTERN: i32 = 1000;
const MOST_COLUMNS: i32 = 200;
const MOST_ROWS: usize = 1_000_000;
/// For the command line, which takes all rows at once.
const LARGEST_RESULT: usize = 256 << 20;
const STEPS_BETWEEN_CHECKS: i32 = 100;

/// One cluster's rows for one table.
pub(super) struct Filling {
    pub table: &'static Table,
    pub cluster: String,
    pub rows: Vec<Cells>,
    /// For the column `guest`.
    pub inventory: Option<Arc<Inventory>>,
}

/// The rows of a result that are kept. The others are only counted.
#[derive(Clone, Copy)]
pub(super) struct Window {
    pub offset: usize,
    pub limit: usize,
    pub characters: usize,
}

pub(super) struct Found {
    pub columns: Vec<String>,
    pub rows: Vec<Value>,
    pub total: usize,
}

/// Runs `work` on a database that has all tables, empty. It is stopped after `limit`, or when the call is abandoned.
pub(super) async fn with_database<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce(&mut Connection) -> Result<T> + Send + 'static,
) -> Result<T> {
    let abandoned = CancellationToken::new();
    let _stop_when_dropped = abandoned.clone().drop_guard();
    let end = Instant::now() + limit;
    let thread = tokio::task::spawn_blocking(move || {
        work(
            &mut open(move || abandoned.is_cancelled() || Instant::now() >= end)
                .map_err(mistakes::of_sqlite)?,
        )
    });
    match tokio::time::timeout(limit, thread).await {
        Ok(Ok(Err(_))) if Instant::now() >= end => Err(mistakes::too_slow(limit)),
        Ok(Ok(result)) => result,
        Ok(Err(_)) => Err(Error::new(Kind::Internal, "The statement hit a bug in this server.")),
        Err(_) => Err(mistakes::too_slow(limit)),
    }
}

fn open(must_stop: impl FnMut() -> bool + Send + 'static) -> rusqlite::Result<Connection> {
    let mut database = Connection::open_in_memory()?;
    database.pragma_update(None, "hard_heap_limit", MOST_MEMORY as i64)?;
    // A large sort would otherwise go to a file.
    database.pragma_update(None, "temp_store", "MEMORY")?;
    // A mistyped column in double quotes would otherwise pass for a text.
    database.set_db_config(DbConfig::SQLITE_DBCONFIG_DQS_DML, false)?;
    functions::add_to(&database)?;
    database.execute_batch(&tables::ALL.iter().map(|table| table.definition()).join("\n"))?;
    database.set_limit(Limit::SQLITE_LIMIT_LENGTH, LONGEST_VALUE as i32)?;
    database.set_limit(Limit::SQLITE_LIMIT_LIKE_PATTERN_LENGTH, LONGEST_PATTERN)?;
    database.set_limit(Limit::SQLITE_LIMIT_COLUMN, MOST_COLUMNS)?;
    database.set_limit(Limit::SQLITE_LIMIT_ATTACHED, 0)?;
    database.progress_handler(STEPS_BETWEEN_CHECKS, Some(must_stop))?;
    Ok(database)
}

/// From now on the database only reads. `observe` sees each action that a statement is about to be allowed.
pub(super) fn allow_only_reads(
    database: &mut Connection,
    mut observe: impl FnMut(AuthAction<'_>) + Send + 'static,
) -> rusqlite::Result<()> {
    database.authorizer(Some(move |asked: AuthContext<'_>| match asked.action {
        AuthAction::Function { function_name: "load_extension" | "fts3_tokenizer" } => Authorization::Deny,
        AuthAction::Select
        | AuthAction::Read { .. }
        | AuthAction::Function { .. }
        | AuthAction::Recursive => {
            observe(asked.action);
            Authorization::Allow
        }
        _ => Authorization::Deny,
    }))
}

pub(super) fn fill(database: &mut Connection, fillings: Vec<Filling>) -> rusqlite::Result<()> {
    let transaction = database.transaction()?;
    for Filling { table, cluster, rows, inventory } in fillings {
        let named = table.column(GUEST.name).map(|_| GUEST.name);
        let columns: Vec<_> =
            table.stored_columns().map(|column| column.name).chain([CLUSTER]).chain(named).collect();
        let mut insert = transaction.prepare(&format!(
            "INSERT INTO {} (\"{}\") VALUES ({})",
            table.name,
            columns.join("\", \""),
            vec!["?"; columns.len()].join(", ")
        ))?;
        let vmid_at = columns.iter().position(|column| *column == VMID.name);
        let name_of = |row: &Cells| match row.get(vmid_at?)? {
            Cell::Integer(vmid) => {
                inventory.as_ref()?.guests.with_id((*vmid).try_into().ok()?)?.name.as_deref()
            }
            _ => None,
        };
        for row in rows {
            for (index, cell) in row.iter().enumerate() {
                insert.raw_bind_parameter(index + 1, cell.as_sql())?;
            }
            insert.raw_bind_parameter(row.len() + 1, cluster.as_str())?;
            if named.is_some() {
                insert.raw_bind_parameter(row.len() + 2, name_of(&row))?;
            }
            insert.raw_execute()?;
        }
    }
    transaction.commit()
}

/// `now` is the Unix time that the statement takes for the present, if that is not this machine's.
pub(super) async fn run(
    sql: String,
    fillings: Vec<Filling>,
    now: Option<i64>,
    window: Window,
    limit: Duration,
) -> Result<Found> {
    let work = move |database: &mut Connection| {
        fill(database, fillings).map_err(mistakes::of_sqlite)?;
        if let Some(now) = now {
            functions::set_clock(database, now).map_err(mistakes::of_sqlite)?;
        }
        allow_only_reads(database, |_| {}).map_err(mistakes::of_sqlite)?;
        select(database, &sql, window)
    };
    with_database(limit, work).await
}

fn select(database: &Connection, sql: &str, window: Window) -> Result<Found> {
    let mut statement = database.prepare(sql).map_err(mistakes::of_sqlite)?;
    let columns: Vec<String> = statement.column_names().map(str::to_owned).collect();
    let mut found = Found { columns, rows: Vec::new(), total: 0 };
    let (mut characters, mut bytes) = (0, 0);
    let mut rows = statement.raw_query();
    while let Some(row) = rows.next().map_err(mistakes::of_sqlite)? {
        found.total += 1;
        if found.total > window.offset && found.rows.len() < window.limit && characters <= window.characters {
            let values = (0..found.columns.len()).map(|index| row.get_ref(index).map(as_json));
            let kept: Value = values.collect::<rusqlite::Result<_>>().map_err(mistakes::of_sqlite)?;
            let length = kept.to_string().chars().count();
            characters += length;
            bytes += length + found.columns.len() * size_of::<Value>();
            found.rows.push(kept);
        }
        if found.total > MOST_ROWS || bytes > LARGEST_RESULT {
            return Err(Error::input(format!(
                "`sql`: the result has more than {MOST_ROWS} rows or {} MiB. Check that each JOIN has a condition, \
                 or add a LIMIT.",
                LARGEST_RESULT >> 20
            )));
        }
    }
    Ok(found)
}

fn as_json(value: ValueRef<'_>) -> Value {
    match value {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(number) => number.into(),
        ValueRef::Real(number) => number.into(),
        ValueRef::Text(text) => String::from_utf8_lossy(text).into(),
        ValueRef::Blob(bytes) => hex::encode(bytes).into(),
    }
}
