//! `proxmoxctl history`: the audit log as a table.

use std::{
    collections::HashMap,
    fs::File,
    io::{BufRead, BufReader},
    path::PathBuf,
};

use jiff::{Span, Timestamp, ZonedDateTime, civil::DateTime, tz::TimeZone};
use serde_json::{Value, json};

use super::{
    guest_names,
    output::{self, Failure, json_text, one_line},
    session::Session,
    view::table,
};
use crate::{
    config::{ConfigError, Vars},
    ids::Vmid,
    launch::Options,
    pve::Row,
};

/// What was changed, how it ended, and how to undo it
#[derive(clap::Args)]
pub(super) struct History {
    /// Only from then on: a span such as 2h or 7d, or a time in UTC such as 2026-01-15 or "2026-01-15 14:00"
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    since: Option<Timestamp>,
    /// Only calls on this guest, by id or name
    #[arg(long, value_name = "VMID")]
    vmid: Option<String>,
    /// The log to read [PROXMOX_AUDIT_LOG]
    #[arg(long, value_name = "FILE")]
    audit_log: Option<PathBuf>,
}

fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let (text, now) = (text.trim(), ZonedDateTime::new(Timestamp::now(), TimeZone::UTC));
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
        let text = encoding_rs_io::DecodeReaderBytesBuilder::new()
            .strip_bom(true)
            .build(File::open(&path).map_err(unreadable)?);
        // Each call's last record, in the place of its first.
        let (mut calls, mut places) = (Vec::new(), HashMap::new());
        for (number, line) in (1..).zip(BufReader::new(text).split(b'\n')) {
            let line = line.map_err(unreadable)?;
            let record = match serde_json::from_slice::<Value>(&line) {
                Ok(record) if record["format"] == 1 => record,
                _ if line.trim_ascii().is_empty() => continue,
                _ => {
                    output::note(&format!(
                        "warning: line {number} is not a record of format 1, and is left out"
                    ));
                    continue;
                }
            };
            let is_recent = self
                .since
                .is_none_or(|since| record.text("time").parse().is_ok_and(|time: Timestamp| time >= since));
            if matches!(record.text("event"), "intent" | "outcome")
                && is_recent
                && options.cluster.as_ref().is_none_or(|cluster| record["cluster"] == **cluster)
                && vmid.is_none_or(|vmid| concerns(&record, vmid))
            {
                let place = *places.entry(record.text("call").to_owned()).or_insert(calls.len());
                calls.resize(calls.len().max(place + 1), Value::Null);
                calls[place] = summary(&record);
            }
        }
        if as_json { output::print_json(&json!({ "calls": calls })) } else { output::print(&rows(&calls)) }
    }
}

/// Its steps, with those of each branch.
fn steps_in(steps: &Value) -> Vec<&Value> {
    let steps = steps.as_array().into_iter().flatten();
    steps
        .flat_map(|step| {
            std::iter::once(step).chain(step["branches"].as_array().into_iter().flatten().flat_map(steps_in))
        })
        .collect()
}

fn concerns(record: &Value, vmid: Vmid) -> bool {
    let lists = |list: &Value| list.as_array().is_some_and(|ids| ids.contains(&json!(vmid)));
    record["arguments"].vmid() == Some(vmid)
        || lists(&record["arguments"]["vmids"])
        || steps_in(&record["steps"]).iter().any(|step| lists(&step["guests"]))
}

fn summary(record: &Value) -> Value {
    let steps = record["steps"].as_array().into_iter().flatten().map(|step| step.text("summary"));
    let what = match steps.collect::<Vec<_>>().join("; ") {
        words if words.is_empty() => format!("{} {}", record.text("tool"), record["arguments"]),
        words => words,
    };
    let outcome = match (&record["outcome"]["ok"], record["outcome"]["code"].as_str()) {
        (_, Some(code)) => code,
        (Value::Bool(true), _) => "ok",
        (Value::Bool(false), _) => "in part",
        // It still runs, or its server was killed.
        _ => "unknown",
    };
    let mut summary = json!({
        "time": record["time"], "tool": record["tool"], "what": what, "outcome": outcome,
        "undo": record["undo"], "undo_reason": record["undo_reason"],
    });
    for key in ["cluster", "client"] {
        record.get(key).into_iter().for_each(|name| summary[key] = name.clone());
    }
    summary
}

/// A row for each call, and a further one for each further call of its undo.
fn rows(calls: &[Value]) -> String {
    if calls.is_empty() {
        return "No calls.".to_owned();
    }
    let mut rows = vec![["WHEN", "WHAT", "OUTCOME", "UNDO"].map(str::to_owned).to_vec()];
    for call in calls {
        let when = call.text("time").parse::<Timestamp>().map(|time| time.strftime("%F %T UTC").to_string());
        let undo = call["undo"].as_array().into_iter().flatten();
        let mut undo =
            undo.map(|step| format!("{} {}", one_line(step.text("tool")), json_text(&step["arguments"])));
        let none = call["undo_reason"]
            .as_str()
            .map_or("-".to_owned(), |reason| format!("none: {}", one_line(reason)));
        let place: String = [("cluster", "on"), ("client", "by")]
            .into_iter()
            .filter_map(|(key, word)| Some(format!("{word} {}: ", call[key].as_str()?)))
            .collect();
        rows.push(vec![
            when.unwrap_or_default(),
            one_line(&(place + call.text("what"))),
            one_line(call.text("outcome")),
            undo.next().unwrap_or(none),
        ]);
        rows.extend(undo.map(|step| vec![String::new(), String::new(), String::new(), step]));
    }
    table::aligned(rows)
}
