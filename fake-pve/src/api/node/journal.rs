//! A node's journal, made from its boot, its tasks, its failed services and the lines of the cluster file.

use super::NODE;
use crate::api::param::{Param, int, text};
use crate::api::{Call, Route, row};
use crate::error::ApiResult;
use crate::state::State;
use crate::state::node::Unit;
use crate::state::tasks::Upid;
use crate::state::values::Time;

const DATE: &str = r"\d{4}-\d{2}-\d{2}( \d{2}:\d{2}(:\d{2})?)?";
const fn count(name: &'static str) -> Param {
    int(name).min(0)
}

pub(crate) const ROUTES: &[Route] = &[
    Route::get("/nodes/{node}/journal", journal).needs(NODE, "Sys.Syslog").params(&[
        count("lastentries"),
        count("since"),
        count("until"),
        text("startcursor"),
        text("endcursor"),
    ]),
    Route::get("/nodes/{node}/syslog", syslog).needs(NODE, "Sys.Syslog").params(&[
        count("start"),
        count("limit"),
        text("since").pattern(DATE),
        text("until").pattern(DATE),
        text("service").max_len(128),
    ]),
];

struct Line {
    time: Time,
    text: String,
}

/// The first and the last item are cursors, from which a later request goes on.
fn journal(state: &mut State, call: &Call) -> ApiResult {
    let cursor = |name| usize::from_str_radix(call.text(name)?.strip_prefix("s=0;i=")?, 16).ok();
    let bound = |name| call.number(name).filter(|&seconds| seconds > 0).map(Time);
    let mut lines: Vec<_> = lines(state, call.node())?.into_iter().enumerate().collect();
    lines.retain(|(index, line)| {
        line.is_between(bound("since"), bound("until"))
            && cursor("startcursor").is_none_or(|start| *index > start)
            && cursor("endcursor").is_none_or(|end| *index < end)
    });
    if let Some(last) = call.number::<usize>("lastentries").filter(|&last| last > 0) {
        lines.drain(..lines.len().saturating_sub(last));
    }
    let [first, last] =
        [lines.first(), lines.last()].map(|line| line.map(|(index, _)| format!("s=0;i={index:x}")));
    Ok(first.into_iter().chain(lines.iter().map(|(_, line)| line.text.clone())).chain(last).collect())
}

fn syslog(state: &mut State, call: &Call) -> ApiResult {
    let bound = |name| {
        let time = call.text(name)?.parse::<jiff::civil::DateTime>().ok()?;
        Some(Time(jiff::tz::Offset::UTC.to_timestamp(time).ok()?.as_second()))
    };
    let mut lines = lines(state, call.node())?;
    lines.retain(|line| {
        line.is_between(bound("since"), bound("until"))
            && call.text("service").is_none_or(|service| line.is_of(service))
    });
    let mut texts: Vec<_> = lines.iter().map(|line| line.text.clone()).collect();
    if texts.is_empty() {
        texts.push("-- No entries --".into());
    }
    call.set_total(texts.len());
    let limit = call.number("limit").filter(|&limit| limit > 0).unwrap_or(50);
    let page = (1_usize..).zip(texts).skip(call.number("start").unwrap_or(0)).take(limit);
    Ok(page.map(|(number, text)| row! { "n": number, "t": text }).collect())
}

/// Oldest first.
fn lines(state: &State, name: &str) -> ApiResult<Vec<Line>> {
    let node = state.node(name)?;
    let line = |time: Time, message: &str| Line {
        time,
        text: format!("{} {name} {message}", time.format("%b %d %T")),
    };
    let mut lines =
        vec![line(node.booted.unwrap_or(state.now), "systemd[1]: Reached target multi-user.target.")];
    let tasks = state.tasks.iter().filter_map(|(id, task)| Some((Upid::parse(id)?, task)));
    for (upid, task) in tasks.filter(|(upid, _)| upid.node == name) {
        let (prefix, id) = (format!("pvedaemon[{}]: <{}>", upid.pid, upid.user), upid.text);
        lines.push(line(upid.starttime, &format!("{prefix} starting task {id}")));
        if let Some((time, exit)) = task.endtime.zip(task.exitstatus.as_ref()) {
            lines.push(line(time, &format!("{prefix} end task {id} {exit}")));
        }
    }
    lines.sort_by_key(|line| line.time);
    for (service, _) in node.services.iter().filter(|(_, condition)| *condition == "failed") {
        lines.push(line(
            state.now,
            &format!("systemd[1]: {service}.service: Failed with result 'exit-code'."),
        ));
    }
    for (unit, condition) in &node.units {
        lines.push(line(state.now, &format!("systemd[1]: Started {unit}.")));
        if *condition == Unit::Failed {
            lines.push(line(state.now, &format!("systemd[1]: {unit}: Failed with result 'exit-code'.")));
        }
    }
    lines.extend(node.journal.iter().map(|text| Line { time: state.now, text: text.clone() }));
    Ok(lines)
}

impl Line {
    fn is_between(&self, since: Option<Time>, until: Option<Time>) -> bool {
        since.is_none_or(|since| self.time >= since) && until.is_none_or(|until| self.time <= until)
    }

    /// Whether the service wrote it, or systemd did about the service.
    fn is_of(&self, service: &str) -> bool {
        self.text.contains(&format!(" {service}[")) || self.text.contains(&format!(" {service}.service"))
    }
}
