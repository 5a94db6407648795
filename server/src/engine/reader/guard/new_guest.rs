//! Whether a new guest has been used. Its config does not show that, and its disks may hold someone's work by now.

use std::fmt;

use itertools::Itertools;
use serde_json::{Value, json};

use super::{Condition, Guard};
use crate::{
    engine::reader::Reader,
    error::Result,
    ids::Upid,
    pve::{Guest, Row, api},
};

/// How long a new guest may run before it counts as used.
const GRACE_SECONDS: i64 = 15 * 60;

/// Written as `unused:NODE:TYPE:VMID:STARTTIME:PSTART:STARTED`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Unused {
    pub(super) guest: Guest,
    /// When the last task of the call that made the guest began.
    made: [i64; 2],
    /// That call also started it.
    was_started: bool,
}

impl Unused {
    /// Holds until the guest has a task after `last_task`, or has run for a while.
    pub(crate) fn guard(guest: &Guest, last_task: &Upid, was_started: bool) -> Guard {
        Guard(vec![Condition::Unused(Self { guest: guest.clone(), made: last_task.began(), was_started })])
    }

    /// The same, from the guest's newest task on, for a guest whose tasks so far are known to be the caller's own.
    pub(crate) async fn from_now_on(reader: &Reader, guest: &Guest, was_started: bool) -> Result<Guard> {
        let listing = api!["nodes", guest.node, "tasks"].with("vmid", guest.vmid).with("source", "all");
        let tasks = reader.rows(listing, &[]).await?;
        let newest =
            tasks.iter().filter_map(|task| Some([task.integer("starttime")?, task.integer("pstart")?])).max();
        let made = match newest {
            Some(began) => began,
            // A guest that was moved while it was stopped has had no task on its new node.
            None => [reader.now().await?, 0],
        };
        Ok(Guard(vec![Condition::Unused(Self { guest: guest.clone(), made, was_started })]))
    }

    pub(super) async fn sign_of_use(&self, reader: &Reader) -> Result<Option<String>> {
        let (guest, [start, _]) = (&self.guest, self.made);
        let listing = api!["nodes", guest.node, "tasks"]
            .with("vmid", guest.vmid)
            .with("source", "all")
            .with("since", start);
        let node_path = format!("/nodes/{}", guest.node);
        let (tasks, status, held, now) = tokio::try_join!(
            reader.get(listing),
            reader.get(guest.at(&["status", "current"])),
            reader.privileges(&node_path),
            reader.now()
        )?;
        let Some(tasks) = tasks.as_array().filter(|_| status["status"].is_string()) else {
            return Ok(Some(format!("Proxmox does not say whether {guest} has been used")));
        };
        let began = |task: &Value| ["starttime", "pstart"].map(|key| task.integer(key).unwrap_or(i64::MAX));
        if let Some(task) = tasks.iter().find(|task| began(task) > self.made) {
            return Ok(Some(format!("{guest} has had a {} task since it was made", task.text("type"))));
        }
        if status["status"] != "stopped" && !self.was_started {
            return Ok(Some(format!("{guest} has been started since it was made")));
        }
        let finished = tasks.iter().filter_map(|task| task.integer("endtime")).max().unwrap_or(start);
        let age = now.saturating_sub(finished).max(status.integer("uptime").unwrap_or_default());
        Ok(match age >= GRACE_SECONDS {
            true if self.was_started => Some(format!("{guest} was started more than 15 minutes ago")),
            // Without this privilege a token sees only its own tasks.
            true if !held.contains_key("Sys.Audit") => Some(format!(
                "{guest} is more than 15 minutes old, and without Sys.Audit on {node_path} its use by others is hidden"
            )),
            _ => None,
        })
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let (node, kind, vmid, start, pstart, started) =
            text.strip_prefix("unused:")?.split(':').collect_tuple()?;
        Some(Self {
            guest: Guest::from_row(&json!({ "node": node, "type": kind, "vmid": vmid }))?,
            made: [start.parse().ok()?, pstart.parse().ok()?],
            was_started: started != "0",
        })
    }
}

impl fmt::Display for Unused {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Guest { vmid, node, kind }, [start, pstart]) = (&self.guest, self.made);
        write!(f, "unused:{node}:{}:{vmid}:{start}:{pstart}:{}", kind.api_name(), u8::from(self.was_started))
    }
}
