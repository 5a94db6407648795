//! A node's journal, made from its boot, its tasks, its failed services and the lines of the cluster file.

use super::NODE;
use crate::api::param::{Param, int, text};
use crate::api::{Call, Route, row};
use crate::error::ApiResult;
use crate::state::State;
use crate::state::tasks::Upid;
use crate::state::values::Time;

const DATE: &str = r"\d{4}-\d{2}-\d{2}( \d{2}:\d{2}(:\d{2})?)?";
const fn count(name: &'static str) -> Param {
    int(name).min(0)
}

pub const ROUTES: &[Route] = &[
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
    /// As `program[pid]: text`.
    message: String,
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
    Ok(first.into_iter().chain(lines.iter().map(|(_, line)| line.print(call.node()))).chain(last).collect())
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
    let mut texts: Vec<_> = lines.iter().map(|line| line.print(call.node())).collect();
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
    let booted = node.booted.unwrap_or(state.now);
    let mut lines =
        vec![Line { time: booted, message: "systemd[1]: Reached target multi-user.target.".into() }];
    for (upid, task) in state.tasks.iter().filter_map(|(id, task)| Some((Upid::parse(id)?, task))) {
        if upid.node != name {
            continue;
        }
        let (prefix, id) = (format!("pvedaemon[{}]: <{}>", upid.pid, upid.user), upid.text);
        lines.push(Line { time: upid.starttime, message: format!("{prefix} starting task {id}") });
        if let Some((time, exit)) = task.endtime.zip(task.exitstatus.as_ref()) {
            lines.push(Line { time, message: format!("{prefix} end task {id} {exit}") });
        }
    }
    lines.sort_by_key(|line| line.time);
    let failed = node.services.iter().filter(|(_, condition)| *condition == "failed");
    let failures =
        failed.map(|(service, _)| format!("systemd[1]: {service}.service: Failed with result 'exit-code'."));
    lines.extend(
        failures.chain(node.journal.iter().cloned()).map(|message| Line { time: state.now, message }),
    );
    Ok(lines)
}

impl Line {
    fn is_between(&self, since: Option<Time>, until: Option<Time>) -> bool {
        since.is_none_or(|since| self.time >= since) && until.is_none_or(|until| self.time <= until)
    }

    /// Whether the service wrote it, or systemd did about the service.
    fn is_of(&self, service: &str) -> bool {
        self.message.split(['[', ':']).next() == Some(service)
            || self.message.contains(&format!(" {service}.service"))
    }

    fn print(&self, node: &str) -> String {
        format!("{} {node} {}", self.time.format("%b %d %T"), self.message)
    }
}
