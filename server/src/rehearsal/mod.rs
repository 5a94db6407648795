//! A rehearsal: a call is made on a copy of the cluster in the embedded emulator, and the real one is only read.
//!
//! The first copy has little of most guests. When a call turns out to need more of some, those are read, and the call
//! is made again on a fresh copy. So nothing here has to know what a tool will look at.

mod changes;
mod coverage;
mod findings;
mod outcome;
mod rights;
mod round;

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Map, Value, json};
use tokio::sync::Semaphore;

use crate::{
    engine::{Catalogue, Reader},
    error::Result,
    pve::Row,
    record::{Depth, Excerpt, Source},
};
use round::{Ending, Report, Round};

/// Of the whole server. A further rehearsal waits for its turn, and holds no copy until then.
static TURNS: Semaphore = Semaphore::const_new(2);
/// Two rounds are usual. Each further one is for a call that reached other guests once it had got further.
const MOST_ROUNDS: usize = 8;

const NOTE: &str = "This was a rehearsal on a copy, which is gone now. The real cluster is unchanged, and no guest, \
volume or id that the rehearsal made exists there.";

/// The facts of the real cluster's preview that a rehearsal's reply repeats.
const FROM_THE_PREVIEW: [&str; 7] =
    ["tool", "tier", "needs", "blockers", "undoable", "undo_omits", "undo_reason"];

pub(crate) async fn rehearse(
    pve: &Reader,
    catalogue: Catalogue,
    tool: &str,
    arguments: Map<String, Value>,
) -> Result<Value> {
    // It also sees what no copy has, such as hidden guests and other clusters.
    let preview = pve.without_backup_servers()?.preview(tool, arguments.clone()).await?;
    pve.report_progress("Waiting for other rehearsals to end".to_owned());
    let turn = Arc::new(TURNS.acquire().await.ok());

    pve.report_progress("Copying the cluster".to_owned());
    let source = Source::new(pve).await?;
    let (mut excerpt, rights) = tokio::try_join!(Box::pin(Excerpt::read(&source)), pve.rights())?;
    let mut wanted = first_wanted(&excerpt, &arguments);
    let mut rounds = 0;
    let mut report = loop {
        excerpt.deepen(&source, &wanted).await?;
        rounds += 1;
        pve.report_progress("Making the call on the copy".to_owned());
        let round = Round {
            file: excerpt.text()?,
            depths: excerpt.depths(),
            is_last: rounds == MOST_ROUNDS,
            token_id: pve.token_id().to_owned(),
            rights: rights.clone(),
            settings: pve.settings_for_copy(),
            catalogue,
            tool: tool.to_owned(),
            arguments: arguments.clone(),
        };
        match round.play(turn.clone()).await? {
            Ending::Needs(more) => wanted = more,
            Ending::Done(report) => break report,
        }
    };
    report.not_rehearsed.extend(source.gaps().iter().map(|gap| format!("The copy lacks {gap}.")));
    Ok(reply(pve, &preview, *report))
}

/// The guests that the arguments seem to name, which usually saves a round. Those under HA are always read, since
/// whether one can fail over depends on the others.
fn first_wanted(excerpt: &Excerpt, arguments: &Map<String, Value>) -> BTreeMap<crate::ids::Vmid, Depth> {
    let text = json!(arguments).to_string();
    let numbers: std::collections::HashSet<_> = text.split(|c: char| !c.is_ascii_digit()).collect();
    let texts: std::collections::HashSet<_> = text.split('"').collect();
    let is_named = |row: &Value| {
        numbers.contains(row["vmid"].to_string().as_str())
            || row["name"].as_str().is_some_and(|name| texts.contains(name))
    };
    let under_ha = excerpt.guests_where(|row| !row.text("hastate").is_empty());
    let mut wanted: BTreeMap<_, _> = under_ha.into_iter().map(|vmid| (vmid, Depth::Config)).collect();
    wanted.extend(excerpt.guests_where(is_named).into_iter().map(|vmid| (vmid, Depth::Whole)));
    wanted
}

fn reply(pve: &Reader, preview: &Value, report: Report) -> Value {
    let Report { calls, changes, findings, mut not_rehearsed } = report;
    let has_failed = calls.iter().any(|call| call["outcome"] == outcome::FAILED);
    let is_blocked = preview["blockers"].as_array().is_some_and(|blockers| !blockers.is_empty());
    if is_blocked && !has_failed {
        not_rehearsed.insert(
            0,
            "The copy does not show what blocks the call. The `blockers` are the real cluster's.".into(),
        );
    }
    let outcome = if has_failed || is_blocked {
        outcome::FAILED
    } else if calls.iter().all(|call| call["outcome"] == outcome::DONE) {
        outcome::DONE
    } else {
        "incomplete"
    };
    let mut reply = json!({ "rehearsal": true, "note": NOTE, "outcome": outcome });
    for key in FROM_THE_PREVIEW {
        if let Some(fact) = preview.get(key) {
            reply[key] = fact.clone();
        }
    }
    // Null says that health could not be compared, which is not the same as no finding.
    let (new, cleared) = findings.unzip();
    let lists = [("changes", Some(changes)), ("new_findings", new), ("cleared_findings", cleared)];
    pve.fit(|cap| {
        let mut reply = reply.clone();
        reply["calls"] =
            calls.iter().enumerate().map(|(index, call)| outcome::abridged(call, index < cap)).collect();
        for (key, items) in &lists {
            let shown = items.as_ref().map(|items| &items[..items.len().min(cap)]);
            reply[*key] = json!(shown);
            let omitted = items.as_ref().map_or(0, |items| items.len().saturating_sub(cap));
            if omitted > 0 {
                reply["omitted"][*key] = omitted.into();
            }
        }
        reply["not_rehearsed"] = json!(not_rehearsed);
        reply
    })
}
