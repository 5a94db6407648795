//! Whether a guest has reached the state that a request asked for.
//!
//! Some tasks end before that: one that hands a request to the HA manager, and one after which a VM's or container's
//! start is a task of its own.

use serde_json::Value;

use crate::{
    engine::reader::Reader,
    error::{Error, Kind, Result},
    ids::{NodeName, Upid, Vmid},
    pve::{Guest, Row, api, ha, operations::Goal, task_log},
};

/// The types of task that leave a guest's start to a later task.
const STARTED_LATER: [&str; 7] =
    ["qmreboot", "qmrollback", "vzrollback", "qmcreate", "vzcreate", "qmrestore", "vzrestore"];
const STARTS: [&str; 2] = ["qmstart", "vzstart"];
const MIGRATIONS: [&str; 2] = ["qmigrate", "vzmigrate"];
/// The HA manager reads its requests every 10 seconds. One that has had no effect after this many was dropped.
const SECONDS_TO_TAKE_UP: i64 = 45;

/// Watches a guest from the moment that a request's own task has ended.
pub(super) struct Watch<'a> {
    reader: &'a Reader,
    vmid: Vmid,
    goal: &'a Goal,
    /// Where the guest was when the request was made.
    origin: Option<NodeName>,
    is_for_ha: bool,
    was_running: bool,
    was_on_target: bool,
}

impl<'a> Watch<'a> {
    /// `None` if the task does all of the work itself. A request without a task is one to the HA manager.
    pub(super) fn after(
        reader: &'a Reader,
        task: Option<&Upid>,
        (vmid, goal): &'a (Vmid, Goal),
    ) -> Option<Self> {
        let is_for_ha = task.is_none_or(Upid::is_ha_request);
        let origin = task.map(|upid| upid.node.clone());
        (is_for_ha || task.is_some_and(|upid| STARTED_LATER.contains(&&*upid.task_type))).then_some(Self {
            reader,
            vmid: *vmid,
            goal,
            origin,
            is_for_ha,
            was_running: false,
            was_on_target: false,
        })
    }

    pub(super) fn not_yet(&self) -> String {
        let state = match self.goal {
            Goal::Running => "running".to_owned(),
            Goal::Stopped => "stopped".to_owned(),
            Goal::Disabled => "disabled in HA".to_owned(),
            Goal::OnNode(node) => format!("settled on {node}"),
        };
        format!("Proxmox took the request, but the guest was not {state} when the wait ended.")
    }

    /// Fails when it is known that the guest will not get there. `request` has the request's `starttime` and `pstart`.
    pub(super) async fn has_reached_goal(&mut self, request: &Value) -> Result<bool> {
        let (guest, status) = self.reader.guest(self.vmid).await?;
        let origin = self.origin.get_or_insert_with(|| guest.node.clone()).clone();
        let (is_managed, is_running) = (status["ha"].flag("managed"), status["status"] == "running");
        if !is_managed && !self.is_for_ha {
            return self.has_started(&guest, is_running, request).await;
        }
        let state = status["ha"].text("state");
        let is_on_target = matches!(self.goal, Goal::OnNode(node) if *node == guest.node);
        self.was_on_target |= is_on_target;
        if ha::is_busy(state) {
            return Ok(false);
        }
        let has_reached = match self.goal {
            Goal::Running => is_running && !self.is_starting(&guest, request).await?,
            Goal::Stopped => status["status"] == "stopped" && state != "started",
            Goal::Disabled => status["status"] == "stopped" && !matches!(state, "started" | "error"),
            Goal::OnNode(_) if !is_on_target || status["lock"] == "migrate" || state == "error" => false,
            // A container arrives stopped, and the manager starts it afterwards.
            Goal::OnNode(_) => {
                state != "started" || (is_running && !self.is_starting(&guest, request).await?)
            }
        };
        if has_reached {
            return Ok(true);
        }
        let failure = match (state, self.goal) {
            _ if !is_managed => format!("HA does not manage {guest} now, so nothing acts on the request."),
            ("freeze", _) => format!(
                "The HA manager has frozen {guest}, as when HA is disarmed, and does not act on the request."
            ),
            // The manager clears the error in its next round.
            ("error", Goal::Disabled) => return Ok(false),
            ("error", _) => {
                let message =
                    format!("The HA manager has given up on {guest}. proxmox_ha_status has its state.");
                let tasks = self.later_tasks(&guest.node, request).await.unwrap_or_default();
                let cause = match tasks.iter().rfind(|task| task_log::has_failed(task)) {
                    Some(task) => format!(" {}", self.failure_of(task).await.message),
                    None => String::new(),
                };
                message + &cause
            }
            (_, Goal::OnNode(_)) if is_on_target => return Ok(false),
            (_, Goal::OnNode(target)) if self.was_on_target => {
                format!(
                    "The HA manager moved the guest to {target}, and then by its rules to {}.",
                    guest.node
                )
            }
            (_, Goal::OnNode(_)) => {
                let tasks = self.later_tasks(&origin, request).await?;
                if let Some(task) =
                    tasks.iter().find(|task| is_one_of(task, MIGRATIONS) && task_log::has_failed(task))
                {
                    return Err(self.failure_of(task).await.adding(format!("It is still {guest}.")));
                }
                return self.fail_if_dropped(&guest, request).await;
            }
            ("started", Goal::Stopped | Goal::Disabled) => {
                return self.fail_if_dropped(&guest, request).await;
            }
            _ => return Ok(false),
        };
        Err(Error::new(Kind::TaskFailed, failure))
    }

    async fn has_started(&mut self, guest: &Guest, is_running: bool, request: &Value) -> Result<bool> {
        let tasks = self.later_tasks(&guest.node, request).await?;
        match tasks.iter().find(|task| is_one_of(task, STARTS)) {
            Some(start) if task_log::has_failed(start) => {
                Err(self.failure_of(start).await.adding(format!("So {guest} is not running.")))
            }
            Some(start) => Ok(task_log::is_success(start.text("status"))),
            // Without Sys.Audit a token does not see root's tasks. A start that fails can show as running for a moment.
            None => Ok(std::mem::replace(&mut self.was_running, is_running) && is_running),
        }
    }

    /// A guest shows as running before its start has succeeded.
    async fn is_starting(&self, guest: &Guest, request: &Value) -> Result<bool> {
        let has_ended =
            |task: &Value| task_log::has_failed(task) || task_log::is_success(task.text("status"));
        let tasks = self.later_tasks(&guest.node, request).await?;
        Ok(tasks.iter().any(|task| is_one_of(task, STARTS) && !has_ended(task)))
    }

    async fn fail_if_dropped(&self, guest: &Guest, request: &Value) -> Result<bool> {
        if self.reader.ha_requests_read_until().await <= request.integer("starttime") {
            return Ok(false);
        }
        let message = format!(
            "The HA manager dropped the request for {guest}. It does that while it is busy with the guest, and for a \
             target that is offline or in maintenance. proxmox_ha_status has its state."
        );
        Err(Error::new(Kind::TaskFailed, message))
    }

    /// The guest's tasks on `node` that began after the request, oldest first.
    async fn later_tasks(&self, node: &NodeName, request: &Value) -> Result<Vec<Value>> {
        let listing = api!["nodes", node, "tasks"].with("vmid", self.vmid).with("source", "all");
        let order = ["starttime", "pstart"];
        let mut tasks = self.reader.rows(listing.with("since", request.integer("starttime")), &order).await?;
        tasks.retain(|task| order.map(|key| task.integer(key)) > order.map(|key| request.integer(key)));
        Ok(tasks)
    }

    /// For a row of a task list.
    async fn failure_of(&self, task: &Value) -> Error {
        match task.text("upid").parse::<Upid>() {
            Ok(upid) => self.reader.task_failure(&upid, task.text("status")).await.with("failed_upid", upid),
            Err(_) => Error::new(Kind::TaskFailed, format!("A later task failed: {}", task.text("status"))),
        }
    }
}

fn is_one_of(task: &Value, types: [&str; 2]) -> bool {
    types.contains(&task.text("type"))
}

impl Reader {
    /// The HA manager has taken up or dropped every request made before this time. `None` if that is not known.
    pub(crate) async fn ha_requests_read_until(&self) -> Option<i64> {
        let entries = self.rows(api!["cluster", "ha", "status", "current"], &[]).await.ok()?;
        let last_round = entries.iter().find(|entry| entry["type"] == "master")?.integer("timestamp")?;
        Some(last_round.saturating_sub(SECONDS_TO_TAKE_UP))
    }
}
