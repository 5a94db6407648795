//! `proxmoxctl history`: the audit log as a table.

use std::{mem, ops::ControlFlow, path::PathBuf};

use jiff::{Span, Timestamp, ZonedDateTime, civil::DateTime, tz::TimeZone};
use serde_json::{Value, json};

use super::{
    guest_names,
    output::{self, Failure, json_text, one_line},
    session::Session,
    view::table,
};
use crate::{
    audit_reader::{AuditReader, LoggedCall},
    config::{ConfigError, Vars},
    ids::Vmid,
    launch::Options,
    pve::Row,
};

/// The table is printed in blocks of about this size, each aligned by itself, so that a log of any length fits in memory.
const BLOCK_BYTES: usize = 256 << 10;

/// What was changed, how it ended, and how to undo it
#[derive(clap::Args)]
pub(super) struct History {
    /// Only from then on: a span such as 2h or 7d, or a time in UTC such as 2026-01-15 or "2026-01-15 14:00"
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    since: Option<Timestamp>,
    /// Only calls on this guest, by id or name
    #[arg(long, value_name = "VMID")]
    vmid: Option<String>,
    /// The log to read, with its rotated files [PROXMOX_AUDIT_LOG]
    #[arg(long, value_name = "FILE")]
    audit_log: Option<PathBuf>,
}

fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let text = text.trim();
    let now = ZonedDateTime::new(Timestamp::now(), TimeZone::UTC);
    let ago = text.parse::<Span>().and_then(|span| now.checked_sub(span.abs()));
    let in_utc =
        ago.or_else(|_| text.trim_end_matches(" UTC").parse::<DateTime>()?.to_zoned_datetime(TimeZone::UTC));
    let moment = text.parse::<Timestamp>().or(in_utc.map(|time| time.timestamp()));
    moment
        .map_err(|_| "expected a span such as 2h or 7d, or a time such as 2026-01-15 or \"2026-01-15 14:00\"")
}

impl History {
    pub(super) async fn print(self, options: &Options, as_json: bool) -> Result<(), Failure> {
        const VARIABLE: &str = "PROXMOX_AUDIT_LOG";
        let settings = options.settings()?;
        let cluster =
            settings.clusters().iter().find(|section| Some(&section.name) == options.cluster.as_ref());
        let path = self.audit_log.or_else(|| Vars(&settings.vars(cluster)).path(VARIABLE));
        let path =
            path.ok_or_else(|| Failure::usage(&format!("name the log with --audit-log or {VARIABLE}")))?;
        let vmid = match self.vmid.as_deref().map(|text| (text, text.parse::<Vmid>())) {
            None => None,
            Some((_, Ok(vmid))) => Some(vmid),
            Some((name, Err(_))) => Some(guest_names::vmid_of(&Session::open(options).await?, name).await?),
        };
        let unreadable =
            |cause| ConfigError::new(VARIABLE, format!("cannot read {}: {cause}", path.display()));
        let log = AuditReader::open(&path).map_err(unreadable)?;
        for warning in &log.warnings {
            output::note(&format!("warning: {}", one_line(warning)));
        }
        let is_wanted = |call: &LoggedCall| {
            self.since.is_none_or(|since| call.time().is_some_and(|time| time >= since))
                && options.cluster.as_ref().is_none_or(|cluster| call.0["cluster"] == **cluster)
                && vmid.is_none_or(|vmid| call.guests().contains(&vmid))
        };
        let mut printer = Printer { as_json, ..Printer::default() };
        let mut printed = Ok(());
        log.for_each_call(|call| {
            if is_wanted(&call) {
                printed = printer.add(&call);
            }
            if printed.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })
        .map_err(unreadable)?;
        printed?;
        printer.finish()
    }
}

#[derive(Default)]
struct Printer {
    as_json: bool,
    has_calls: bool,
    /// The rows of the table that are not printed yet.
    block: Vec<Vec<String>>,
    block_bytes: usize,
}

impl Printer {
    fn add(&mut self, call: &LoggedCall) -> Result<(), Failure> {
        let is_first = !mem::replace(&mut self.has_calls, true);
        if self.as_json {
            let before = if is_first { r#"{"calls":["# } else { "," };
            return output::print_json_part(&format!("{before}{}", summary(call)));
        }
        if is_first {
            self.block.push(["WHEN", "WHAT", "OUTCOME", "UNDO"].map(str::to_owned).to_vec());
        }
        for row in rows(call) {
            self.block_bytes += row.iter().map(String::len).sum::<usize>();
            self.block.push(row);
            if self.block_bytes >= BLOCK_BYTES {
                self.print_block()?;
            }
        }
        Ok(())
    }

    fn print_block(&mut self) -> Result<(), Failure> {
        self.block_bytes = 0;
        output::print(&table::aligned(mem::take(&mut self.block)))
    }

    fn finish(mut self) -> Result<(), Failure> {
        match (self.as_json, self.has_calls) {
            (true, true) => output::print("]}"),
            (true, false) => output::print_json(&json!({ "calls": [] })),
            (false, true) if self.block.is_empty() => Ok(()),
            (false, true) => self.print_block(),
            (false, false) => output::print("No calls."),
        }
    }
}

fn summary(call: &LoggedCall) -> Value {
    let record = &call.0;
    let mut summary = json!({
        "time": record["time"], "tool": record["tool"], "what": call.what(), "outcome": call.outcome(),
        "undo": record["undo"], "undo_reason": record["undo_reason"],
    });
    for key in ["cluster", "client", "run", "run_call"] {
        if let Some(name) = record.get(key) {
            summary[key] = name.clone();
        }
    }
    summary
}

/// A row for the call, and a further one for each further call of its undo.
fn rows(call: &LoggedCall) -> Vec<Vec<String>> {
    let record = &call.0;
    let when = call.time().map(|time| time.strftime("%F %T UTC").to_string());
    let undo = record["undo"].as_array().into_iter().flatten();
    let mut undo =
        undo.map(|step| format!("{} {}", one_line(step.text("tool")), json_text(&step["arguments"])));
    let no_undo =
        record["undo_reason"].as_str().map_or("-".to_owned(), |reason| format!("none: {}", one_line(reason)));
    let place: String = [("cluster", "on"), ("client", "by")]
        .into_iter()
        .filter_map(|(key, word)| Some(format!("{word} {}: ", record[key].as_str()?)))
        .collect();
    let mut rows = vec![vec![
        when.unwrap_or_default(),
        one_line(&(place + &call.what())),
        one_line(call.outcome()),
        undo.next().unwrap_or(no_undo),
    ]];
    rows.extend(undo.map(|step| vec![String::new(), String::new(), String::new(), step]));
    rows
}
