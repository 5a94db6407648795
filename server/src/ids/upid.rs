//! Task ids.

use std::{fmt, str::FromStr, sync::Arc};

use serde_with::SerializeDisplay;

use super::{NodeName, Vmid};
use crate::error::{Error, Kind, Result, quoted};

/// `UPID:<node>:<pid>:<pstart>:<starttime>:<type>:<id>:<user>:`. A backup server's has a counter before `<starttime>`,
/// and writes some characters of `<id>` as `\xNN`.
#[derive(Clone, Debug, PartialEq, Eq, SerializeDisplay)]
pub struct Upid {
    text: String,
    /// The only node that knows the task, wherever its guest is by now.
    pub node: NodeName,
    pub task_type: String,
    /// The guest that the task is about, if it is about one.
    pub vmid: Option<Vmid>,
    /// The name of the backup server that runs it, once that is known.
    pub(crate) backup_server: Option<Arc<str>>,
    is_of_backup_server: bool,
    began: [i64; 2],
}

impl Upid {
    fn read(text: &str) -> Option<Self> {
        // Sentences and tables often swallow the closing colon.
        let fields = text.strip_suffix(':').unwrap_or(text);
        let mut parts: Vec<_> = fields.split(':').collect();
        let counter = (parts.len() == 9).then(|| parts.remove(4));
        let ["UPID", node, pid, pstart, start, task_type, id, user] = parts[..] else { return None };
        let is_hex =
            |field: &str| (8..=9).contains(&field.len()) && field.bytes().all(|b| b.is_ascii_hexdigit());
        let is_plain = !fields.contains(|c: char| c == '/' || c.is_whitespace() || c.is_control());
        if !is_plain
            || ![pid, pstart, start].into_iter().chain(counter).all(is_hex)
            || task_type.is_empty()
            || user.is_empty()
        {
            return None;
        }
        Some(Self {
            text: format!("{fields}:"),
            node: node.parse().ok()?,
            began: [i64::from_str_radix(start, 16).ok()?, i64::from_str_radix(pstart, 16).ok()?],
            task_type: task_type.to_owned(),
            vmid: match counter {
                Some(_) => guest_of_transfer(task_type, id),
                // Volume tasks have the id `<vmid>@<storage>`.
                None => id.split('@').next().and_then(|vmid| vmid.parse().ok()),
            },
            backup_server: None,
            is_of_backup_server: counter.is_some(),
        })
    }

    /// Notes which backup server runs it, so that none has to be asked.
    pub(crate) fn on(self, backup_server: Option<&Arc<str>>) -> Self {
        Self { backup_server: backup_server.cloned(), ..self }
    }

    pub(crate) fn is_of_backup_server(&self) -> bool {
        self.is_of_backup_server
    }

    /// Its `starttime` and `pstart`, by which the tasks of one node are ordered.
    pub(crate) fn began(&self) -> [i64; 2] {
        self.began
    }

    /// Such a task only hands a request to the HA manager, which acts on it later.
    pub(crate) fn is_ha_request(&self) -> bool {
        matches!(self.task_type.as_str(), "hastart" | "hastop" | "hashutdown" | "hamigrate")
    }
}

/// A backup server gives a backup or a restore the id `<store>:<type>/<id>`, and writes the slashes as hyphens.
fn guest_of_transfer(task_type: &str, id: &str) -> Option<Vmid> {
    let group = id.split_once(r"\x3a").filter(|_| matches!(task_type, "backup" | "reader"))?.1;
    let parts: Vec<_> = group.split('-').collect();
    parts.windows(2).rfind(|pair| matches!(pair[0], "vm" | "ct"))?[1].parse().ok()
}

impl FromStr for Upid {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::read(text.trim()).ok_or_else(|| {
            let form = "UPID:node:pid:pstart:starttime:type:id:user:";
            let message = format!("upid: {} is not a task id of the form {form}", quoted(text));
            Error::new(Kind::UpidInvalid, message).adding("proxmox_recent_tasks lists task ids.")
        })
    }
}

impl fmt::Display for Upid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
