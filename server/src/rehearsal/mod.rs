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

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use serde_json::{Map, Value, json};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::{
    engine::{Catalogue, Reader},
    error::Result,
    ids::Vmid,
    pve::{Rights, Row},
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
    // The preview also sees what no copy has, such as hidden guests and other clusters. It is polled first, so a call
    // that it refuses at once opens no connection.
    let previewer = pve.without_backup_servers()?;
    let (preview, FirstCopy { turn, source, mut excerpt, rights }) = tokio::try_join!(
        biased;
        previewer.preview(tool, arguments.clone()),
        Box::pin(FirstCopy::read(pve, &arguments)),
    )?;
    let mut rounds = 0;
    let mut report = loop {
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
            Ending::Needs(more) => excerpt.deepen(&source, &more).await?,
            Ending::Done(report) => break report,
        }
    };
    report.not_rehearsed.extend(source.gaps().iter().map(|gap| format!("The copy lacks {gap}.")));
    Ok(reply(pve, &preview, *report))
}

struct FirstCopy<'a> {
    /// A round that was given up keeps it too, until its thread has ended.
    turn: Arc<Option<SemaphorePermit<'static>>>,
    source: Source<'a>,
    excerpt: Excerpt,
    rights: Rights,
}

impl<'a> FirstCopy<'a> {
    async fn read(pve: &'a Reader, arguments: &Map<String, Value>) -> Result<Self> {
        pve.report_progress("Waiting for other rehearsals to end".to_owned());
        let turn = Arc::new(TURNS.acquire().await.ok());
        pve.report_progress("Copying the cluster".to_owned());
        let source = Source::new(pve).await?;
        let (mut excerpt, rights) = tokio::try_join!(Box::pin(Excerpt::read(&source)), pve.rights())?;
        let wanted = first_wanted(&excerpt, arguments);
        excerpt.deepen(&source, &wanted).await?;
        Ok(Self { turn, source, excerpt, rights })
    }
}

/// The guests that the arguments seem to name, which usually saves a round. Those under HA are always read, since
/// whether one can fail over depends on the others.
fn first_wanted(excerpt: &Excerpt, arguments: &Map<String, Value>) -> BTreeMap<Vmid, Depth> {
    let text = json!(arguments).to_string();
    let numbers: HashSet<_> = text.split(|c: char| !c.is_ascii_digit()).collect();
    let texts: HashSet<_> = text.split('"').collect();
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
            "Nothing failed on the copy, but the `blockers` are from the real cluster, and they count."
                .into(),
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
    let erases = erased_by(&preview["steps"]);
    let lists = [
        ("erases", Some(erases)),
        ("changes", Some(changes)),
        ("new_findings", new),
        ("cleared_findings", cleared),
    ];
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

/// What these steps of a preview erase. The copy has no data on its disks, so its changes cannot show all of that.
fn erased_by(steps: &Value) -> Vec<Value> {
    let mut erased = Vec::new();
    for step in steps.as_array().into_iter().flatten() {
        erased.extend(step["erases"].as_array().into_iter().flatten().cloned());
        erased.extend(step["branches"].as_array().into_iter().flatten().flat_map(erased_by));
    }
    erased
}
