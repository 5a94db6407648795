//! Whether each guest of a migration arrived. Proxmox's task over them ends OK as long as one of them set off.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use tokio::time::Instant;

use super::{Batch, Member, Verdict, batch};
use crate::{
    engine::model::Guests,
    ids::Upid,
    pve::{ha, task_log},
    tools::{bulk::selection::Live, common::prelude::*},
};

/// Each takes a request for its log.
const MOST_EXPLAINED: usize = 25;

pub(super) async fn read_results(
    pve: &Reader,
    batch: &Batch,
    upid: &Upid,
    deadline: Instant,
) -> Result<Vec<Verdict>> {
    let status = batch::status_by(pve, upid, deadline).await?;
    let has_ended = status["status"] == "stopped";
    let mut polls = pve.polls(Duration::from_secs(5)).first_pause(Duration::from_millis(100)).until(deadline);
    // The HA manager moves its guests only after that task has ended.
    let cluster = loop {
        let is_last_look = !polls.next().await || Instant::now() >= deadline;
        let cluster = MigrationStatus::read(pve, batch, &status).await?;
        let is_settled = |member| !matches!(cluster.verdict(member, has_ended), Some(Verdict::Running));
        if is_last_look || batch.members.iter().all(is_settled) {
            break cluster;
        }
        pve.report_progress(format!("Waiting for the HA manager to move guests off {}", batch.node));
    };
    let mut refusals = None;
    let mut explained = 0;
    let mut verdicts = Vec::new();
    for member in &batch.members {
        let vmid = member.guest.vmid;
        verdicts.push(match (cluster.verdict(member, has_ended), cluster.failed_tasks.get(&vmid)) {
            (Some(Verdict::Failed(reason)), Some(task)) if explained < MOST_EXPLAINED => {
                explained += 1;
                Verdict::Failed(reason + &cause(pve, task).await.unwrap_or_default())
            }
            (Some(verdict), _) => verdict,
            (None, _) => {
                if refusals.is_none() {
                    refusals = Some(by_guest(&pve.task_log_text(upid).await?));
                }
                let logged = refusals.as_mut().and_then(|refusals| refusals.remove(&vmid));
                let reason =
                    logged.unwrap_or_else(|| format!("its task ended with: {}", status.text("exitstatus")));
                Verdict::Failed(format!("Still on {}: {reason}", batch.node))
            }
        });
    }
    Ok(verdicts)
}

/// The cluster at one moment.
struct MigrationStatus<'a> {
    batch: &'a Batch,
    rows: Arc<Guests>,
    on_target: Live,
    /// The guests' own migration tasks.
    failed_tasks: BTreeMap<Vmid, Value>,
    /// The guests whose request the HA manager has had time to take up.
    seen_by_ha: BTreeSet<Vmid>,
}

impl<'a> MigrationStatus<'a> {
    async fn read(pve: &Reader, batch: &'a Batch, status: &Value) -> Result<Self> {
        let history = api!["nodes", batch.node, "tasks"]
            .with("source", "all")
            .with("since", status.integer("starttime"))
            .with("limit", 4 * batch.members.len() + 1000);
        let tasks = pve.rows(history, &["starttime", "pid"]).await?;
        // This is read before the guests are. Otherwise a request that HA takes up between the two reads would look
        // dropped.
        let is_request = |task: &&Value| task["type"] == "hamigrate";
        let has_requests = tasks.iter().any(|task| is_request(&task));
        let read_until = if has_requests { pve.ha_requests_read_until().await } else { None };
        let seen = tasks.iter().filter(is_request).filter(|task| task.integer("starttime") < read_until);
        let seen_by_ha = seen.filter_map(|task| task.text("id").parse().ok()).collect();
        let migrations = tasks
            .into_iter()
            .filter(|task| ["qmigrate", "vzmigrate", "hamigrate"].contains(&task.text("type")));
        let mut failed_tasks: BTreeMap<Vmid, Value> =
            migrations.filter_map(|task| Some((task.text("id").parse().ok()?, task))).collect();
        failed_tasks.retain(|_, newest| task_log::has_failed(newest));
        let rows = pve.model().fresh().guests().await?;
        let arrivals: Vec<_> = batch.members.iter().map(|member| as_arrived(batch, member)).collect();
        Ok(Self { batch, rows, on_target: Live::read(pve, arrivals.iter()).await, failed_tasks, seen_by_ha })
    }

    /// `None` for a guest that Proxmox passed over.
    fn verdict(&self, member: &Member, has_ended: bool) -> Option<Verdict> {
        let Some(row) = self.rows.with_id(member.guest.vmid) else {
            return Some(Verdict::Failed("The guest is no longer in the inventory.".to_owned()));
        };
        let node = row.node();
        let arrived = as_arrived(self.batch, member);
        let failure = |what: String| Some(Verdict::Failed(format!("On {node}: {what}.")));
        if let Some(task) = self.failed_tasks.get(&member.guest.vmid) {
            return failure(task.text("status").to_owned());
        }
        let status = self.on_target.status_of(&arrived).ok().filter(|status| status["lock"] != "migrate");
        match status {
            _ if ha::is_busy(&row.hastate) => Some(Verdict::Running),
            Some(status) if !member.is_running || status["status"] == "running" => Some(Verdict::Done),
            _ if row.hastate == "error" => failure("the HA manager has given up on it".to_owned()),
            None if *arrived.node != *node && self.seen_by_ha.contains(&member.guest.vmid) => {
                failure("the HA manager dropped the request, or moved the guest back".to_owned())
            }
            _ if !has_ended || member.is_under_ha() => Some(Verdict::Running),
            Some(_) => failure("it ran before the move, and is stopped now".to_owned()),
            None if *member.guest.node != *node => {
                failure("its state there could not be confirmed".to_owned())
            }
            None => None,
        }
    }
}

fn as_arrived(batch: &Batch, member: &Member) -> Guest {
    Guest { node: batch.target.as_ref().unwrap_or(&batch.node).clone(), ..member.guest.clone() }
}

async fn cause(pve: &Reader, task: &Value) -> Option<String> {
    let log = pve.task_log_text(&task.text("upid").parse().ok()?).await.ok()?;
    let line = task_log::causes(&log).into_iter().next()?;
    // Its time stamp would make like failures differ.
    Some(format!(" Its log says: {}", line.split_once("ERROR: ").map_or(&*line, |(_, error)| error)))
}

/// The lines of the task's log, by guest. The log announces each guest, and the lines that follow are about that
/// guest.
fn by_guest(log: &[String]) -> BTreeMap<Vmid, String> {
    let mut said: BTreeMap<Vmid, Vec<&str>> = BTreeMap::new();
    let mut current = None;
    for line in
        log.iter().take_while(|line| !line.starts_with("TASK ") && !line.starts_with("All jobs finished"))
    {
        let announced =
            ["Check VM ", "Migrating VM ", "Migrating CT "].iter().find_map(|start| line.strip_prefix(start));
        match announced {
            Some(rest) => current = rest.split(':').next().and_then(|vmid| vmid.parse().ok()),
            None => {
                if let Some(vmid) = current {
                    said.entry(vmid).or_default().push(line.trim());
                }
            }
        }
    }
    said.into_iter().map(|(vmid, lines)| (vmid, lines.join(" "))).collect()
}
