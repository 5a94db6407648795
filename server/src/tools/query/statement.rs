//! What a statement needs. It is compiled against empty tables first, so a mistake in it costs no request.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use rusqlite::{Connection, hooks::AuthAction};

use super::{
    database::{allow_only_reads, with_database},
    functions::CLOCK_FUNCTIONS,
    mistakes,
    narrowing::{self, Conditions},
    schema::Table,
    tables,
    tokens::{Token, tokens_of},
};
use crate::error::{Error, Result};

const LONGEST_STATEMENT: usize = 64 << 10;

pub(super) struct Needs {
    pub tables: Vec<&'static Table>,
    /// Each as `table.column`.
    columns: BTreeSet<String>,
    pub uses_clock: bool,
    pub conditions: Conditions,
}

impl Needs {
    pub(super) fn column(&self, table: &Table, name: &str) -> bool {
        self.columns.contains(&format!("{}.{name}", table.name))
    }
}

pub(super) async fn needs_of(sql: String, limit: Duration) -> Result<Needs> {
    if sql.len() > LONGEST_STATEMENT {
        return Err(Error::input(format!("`sql` may have {} KiB at most.", LONGEST_STATEMENT >> 10)));
    }
    let work = move |database: &mut Connection| {
        let tokens = tokens_of(&sql);
        check_one_select(&tokens)?;
        let is_mentioned = |table: &&Table| tokens.iter().any(|token| token.names(table.name));
        let mentioned: Vec<_> = tables::ALL.iter().copied().filter(is_mentioned).collect();
        let compiled = compile(database, &sql, &tokens);
        compiled.map_err(|error| mistakes::with_advice(mistakes::of_sqlite(error), &mentioned))
    };
    with_database(limit, work).await
}

/// The authorizer would refuse the others too, except for VACUUM and EXPLAIN, about which it is not asked.
fn check_one_select(tokens: &[Token]) -> Result<()> {
    let begins_well = tokens.first().is_some_and(|first| first.is(&["SELECT", "WITH", "VALUES"]));
    let mut from_the_end = tokens.iter().skip_while(|token| token.text != ";");
    if !begins_well || from_the_end.any(|token| token.text != ";") {
        return Err(mistakes::not_a_select());
    }
    if tokens.iter().any(|token| token.text.starts_with(['?', ':', '@', '$'])) {
        return Err(Error::input(
            "`sql` takes no parameters. Write each value in its place, and text in single quotes.",
        ));
    }
    Ok(())
}

fn compile(database: &mut Connection, sql: &str, tokens: &[Token]) -> rusqlite::Result<Needs> {
    let table_at_page: HashMap<i64, String> = database
        .prepare("SELECT rootpage, tbl_name FROM sqlite_schema")?
        .query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?
        .collect::<rusqlite::Result<_>>()?;
    let read_columns = Arc::new(Mutex::new(BTreeSet::new()));
    let noted = read_columns.clone();
    allow_only_reads(database, move |action| {
        if let AuthAction::Read { table_name, column_name } = action {
            noted.lock().insert(format!("{table_name}.{column_name}"));
        }
    })?;
    // The authorizer does not hear of the columns of a USING or a NATURAL JOIN, so the program tells what is opened.
    let mut opened = BTreeSet::new();
    let mut program = database.prepare(&format!("EXPLAIN {sql}"))?;
    let mut instructions = program.raw_query();
    while let Some(instruction) = instructions.next()? {
        if matches!(instruction.get::<_, String>("opcode")?.as_str(), "OpenRead" | "ReopenIdx") {
            opened.extend(table_at_page.get(&instruction.get::<_, i64>("p2")?).map(String::as_str));
        }
    }
    let tables: Vec<_> = tables::ALL.iter().copied().filter(|table| opened.contains(table.name)).collect();
    let mut columns = read_columns.lock().clone();
    let is_mentioned = |name: &str| tokens.iter().any(|token| token.names(name));
    for table in &tables {
        let joined_on = table.column_names().filter(|name| is_mentioned(name) || is_mentioned("NATURAL"));
        columns.extend(joined_on.map(|name| format!("{}.{name}", table.name)));
    }
    let is_call = |at: usize| tokens.get(at + 1).is_some_and(|next| next.text == "(");
    let uses_clock = tokens.iter().enumerate().any(|(at, token)| {
        CLOCK_FUNCTIONS
            .iter()
            .any(|(name, ..)| token.names(name) && (is_call(at) || name.starts_with("current_")))
    });
    Ok(Needs { conditions: narrowing::conditions_in(tokens, &tables), tables, columns, uses_clock })
}
