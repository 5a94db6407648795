//! What a table is: its columns, the tools whose data it shows, and the function that reads its rows.

use futures::future::BoxFuture;
use itertools::Itertools;
use rusqlite::types::ValueRef;

use super::{SqlQuery, source::Source};
use crate::tools::common::prelude::*;

/// The column that every table ends with.
pub(super) const CLUSTER: &str = "cluster";
/// A longer text is cut when it is loaded, so that its row stays within SQLite's limit.
const LONGEST_TEXT: usize = 32 << 10;

pub(super) struct Table {
    pub name: &'static str,
    pub about: &'static str,
    pub columns: &'static [Column],
    /// The table is closed when the operator has left out all of these. Where a table has one tool for each kind of
    /// guest, the one for VMs comes first.
    pub tools: &'static [&'static str],
    pub read: for<'a> fn(&'a Source<'a>) -> BoxFuture<'a, Result<Vec<Cells>>>,
}

#[derive(Clone, Copy)]
pub(super) struct Column {
    pub name: &'static str,
    pub form: Form,
    /// Its key in Proxmox's reply.
    key: &'static str,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    Text,
    /// Text that compares without regard to case.
    Name,
    Integer,
    Real,
    /// 0 or 1, with the value that Proxmox assumes when the key is absent.
    Flag(bool),
    /// ISO 8601 in UTC.
    Time,
    Mac,
    /// The value of a config key. It stays text, and compares as a number where it is one.
    Setting,
    /// The name of the guest in the row's `vmid`, which is filled in when the row is loaded.
    GuestName,
}

pub(super) const VMID: Column = column("vmid", Form::Integer);
pub(super) const GUEST: Column = column("guest", Form::GuestName);
pub(super) const NODE: Column = column("node", Form::Name);

pub(super) const fn column(name: &'static str, form: Form) -> Column {
    Column { name, form, key: name }
}

pub(super) const fn text(name: &'static str) -> Column {
    column(name, Form::Text)
}

pub(super) const fn integer(name: &'static str) -> Column {
    column(name, Form::Integer)
}

pub(super) const fn real(name: &'static str) -> Column {
    column(name, Form::Real)
}

pub(super) const fn flag(name: &'static str) -> Column {
    column(name, Form::Flag(false))
}

pub(super) const fn time(name: &'static str) -> Column {
    column(name, Form::Time)
}

impl Column {
    pub(super) const fn keyed(self, key: &'static str) -> Self {
        Self { key, ..self }
    }

    fn definition(&self) -> String {
        let declared = match self.form {
            Form::Text => "TEXT",
            Form::Name | Form::GuestName => "TEXT COLLATE NOCASE",
            Form::Integer | Form::Flag(_) => "INTEGER",
            Form::Real => "REAL",
            Form::Time => "TEXT COLLATE TIME",
            Form::Mac => "TEXT COLLATE MAC",
            Form::Setting => "TEXT COLLATE SETTING",
        };
        format!("\"{}\" {declared}", self.name)
    }

    fn cell_in(&self, row: &Value) -> Cell {
        match (self.form, &row[self.key]) {
            (Form::Flag(default), Value::Null) => default.into(),
            (Form::Flag(_), _) => row.flag(self.key).into(),
            (Form::Integer, _) => row.integer(self.key).into(),
            (Form::Real, _) => row.number(self.key).into(),
            (Form::Time, _) => Cell::time(row.integer(self.key)),
            (_, Value::Null) => Cell::Null,
            (_, Value::String(text)) => text.trim_end().into(),
            (_, other) => other.to_string().as_str().into(),
        }
    }
}

impl Table {
    pub(super) fn column_names(&self) -> impl Iterator<Item = &'static str> + use<> {
        let columns: &'static [Column] = self.columns;
        columns.iter().map(|column| column.name).chain([CLUSTER])
    }

    pub(super) fn column(&self, name: &str) -> Option<Column> {
        self.columns.iter().find(|column| column.name.eq_ignore_ascii_case(name)).copied()
    }

    /// The columns for which a row has cells.
    pub(super) fn stored_columns(&self) -> impl Iterator<Item = &Column> {
        self.columns.iter().filter(|column| column.form != Form::GuestName)
    }

    pub(super) fn definition(&self) -> String {
        let (name, columns) = (self.name, self.columns.iter().map(Column::definition).join(", "));
        let table = format!("CREATE TABLE {name} ({columns}, {CLUSTER} TEXT);");
        match self.column(VMID.name) {
            // Without it, a subquery for each guest would take quadratic time.
            Some(_) => format!("{table} CREATE INDEX {name}_by_vmid ON {name} (vmid);"),
            None => table,
        }
    }

    /// The cells of a row that has the columns under Proxmox's own keys.
    pub(super) fn cells_in(&self, row: &Value) -> Cells {
        self.stored_columns().map(|column| column.cell_in(row)).collect()
    }

    /// Fails if the operator's controls keep this table's data from the client.
    pub(super) fn check_open(&self, pve: &Reader) -> Result<()> {
        pve.check_chosen(SqlQuery::NAME)?;
        if self.tools.iter().any(|tool| pve.check_chosen(tool).is_ok()) {
            return Ok(());
        }
        let refusal = self.tools.iter().try_for_each(|tool| pve.check_chosen(tool));
        refusal.map_err(|error| {
            error.adding("A table that shows the same data is closed too.").with("table", self.name)
        })
    }
}

/// One row, in the order of its table's stored columns.
pub(super) type Cells = Box<[Cell]>;

/// Makes [`Cells`] of values of any type that a [`Cell`] can hold.
macro_rules! cells {
    ($($value:expr),* $(,)?) => {
        $crate::tools::query::schema::Cells::from([$($crate::tools::query::schema::Cell::from($value)),*])
    };
}
pub(super) use cells;

pub(super) enum Cell {
    Null,
    Integer(i64),
    Real(f64),
    Text(Box<str>),
}

impl Cell {
    pub(super) fn as_sql(&self) -> ValueRef<'_> {
        match self {
            Self::Null => ValueRef::Null,
            Self::Integer(number) => ValueRef::Integer(*number),
            Self::Real(number) => ValueRef::Real(*number),
            Self::Text(text) => ValueRef::Text(text.as_bytes()),
        }
    }

    /// From Unix time. Proxmox writes 0 for "never".
    pub(super) fn time(seconds: Option<i64>) -> Self {
        let time = seconds
            .filter(|seconds| *seconds > 0)
            .and_then(|seconds| jiff::Timestamp::from_second(seconds).ok());
        time.map_or(Self::Null, |time| Self::Text(time.to_string().into()))
    }
}

impl From<&str> for Cell {
    fn from(text: &str) -> Self {
        match text {
            "" => Self::Null,
            _ if text.len() > LONGEST_TEXT => {
                Self::Text(format!("{}…", &text[..text.floor_char_boundary(LONGEST_TEXT)]).into())
            }
            _ => Self::Text(text.into()),
        }
    }
}

impl From<i64> for Cell {
    fn from(number: i64) -> Self {
        Self::Integer(number)
    }
}

impl From<f64> for Cell {
    fn from(number: f64) -> Self {
        Self::Real(number)
    }
}

impl From<bool> for Cell {
    fn from(is_on: bool) -> Self {
        Self::Integer(is_on.into())
    }
}

impl From<Vmid> for Cell {
    fn from(vmid: Vmid) -> Self {
        Self::Integer(vmid.number().into())
    }
}

impl<T: Into<Cell>> From<Option<T>> for Cell {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}
