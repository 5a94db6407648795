//! Task ids.

use std::{fmt, str::FromStr};

use serde_with::SerializeDisplay;

use super::{NodeName, Vmid};
use crate::error::{Error, Kind, Result, quoted};

/// `UPID:<node>:<pid>:<pstart>:<starttime>:<type>:<id>:<user>:`
#[derive(Clone, Debug, PartialEq, Eq, SerializeDisplay)]
pub struct Upid {
    text: String,
    /// The only node that knows the task, wherever its guest is by now.
    pub node: NodeName,
    pub task_type: String,
    /// The guest that the task is about, if it is about one.
    pub vmid: Option<Vmid>,
    began: [i64; 2],
}

impl Upid {
    fn read(text: &str) -> Option<Self> {
        // Sentences and tables often swallow the closing colon.
        let fields = text.strip_suffix(':').unwrap_or(text);
        let ["UPID", node, pid, pstart, start, task_type, id, user] =
            fields.split(':').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let is_hex =
            |field: &str| (8..=9).contains(&field.len()) && field.bytes().all(|b| b.is_ascii_hexdigit());
        let is_plain = !fields.contains(|c: char| c == '/' || c.is_whitespace() || c.is_control());
        if !is_plain
            || ![pid, pstart, start].into_iter().all(is_hex)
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
            // Volume tasks have the id `<vmid>@<storage>`.
            vmid: id.split('@').next().and_then(|vmid| vmid.parse().ok()),
        })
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
