//! A snapshot, which is a backup server's word for one backup.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::{
    ids::Vmid,
    pve::{GuestKind, Row},
};

/// What is kept of a row of a namespace's listing, which can have a hundred thousand.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
pub(crate) struct Snapshot {
    /// `vm`, `ct` or `host`, a slash, and an id.
    pub group: Box<str>,
    pub time: i64,
    /// Before deduplication. A snapshot that is being written, or was cut off, has none.
    pub size: Option<i64>,
    pub verification: Option<Verification>,
    pub is_protected: bool,
    /// The fingerprint of its key, or `1` if that is not known. Empty if it is not encrypted.
    pub key: Box<str>,
    pub owner: Box<str>,
    /// The first line of its notes.
    pub comment: Box<str>,
}

pub(crate) struct Verification {
    pub is_ok: bool,
    /// `None` if the task's id cannot be read.
    pub task: Option<TaskOrigin>,
}

/// Where and when a task began, as its id tells.
#[derive(PartialEq)]
pub(crate) struct TaskOrigin {
    /// Tells apart the tasks of one second.
    counter: u64,
    pub node: Box<str>,
    /// For a verification, the datastore that it read.
    pub datastore: Box<str>,
    pub time: i64,
}

impl TaskOrigin {
    /// From `UPID:node:pid:pstart:task:start:type:id:user:`, whose `id` begins with the datastore.
    pub(crate) fn of(upid: &str) -> Option<Self> {
        let fields: Vec<&str> = upid.split(':').collect();
        let ["UPID", node, _, _, counter, start, _, id, ..] = fields[..] else { return None };
        let datastore = id.split("\\x3a").next()?.replace("\\x2d", "-").replace("\\x2e", ".");
        let time = u32::from_str_radix(start, 16).ok()?.into();
        Some(Self {
            counter: u64::from_str_radix(counter, 16).ok()?,
            node: node.into(),
            datastore: datastore.into(),
            time,
        })
    }
}

impl TryFrom<Value> for Snapshot {
    type Error = &'static str;

    fn try_from(row: Value) -> Result<Self, Self::Error> {
        let time = row.integer("backup-time").ok_or("a snapshot has no backup-time")?;
        let is_encrypted =
            row["files"].as_array().into_iter().flatten().any(|file| file["crypt-mode"] == "encrypt");
        let verification = row.get("verification").filter(|found| !found.is_null());
        Ok(Self {
            group: format!("{}/{}", row.text("backup-type"), row.text("backup-id")).into(),
            time,
            size: row.integer("size"),
            verification: verification.map(|found| Verification {
                is_ok: found["state"] == "ok",
                task: TaskOrigin::of(found.text("upid")),
            }),
            is_protected: row.flag("protected"),
            key: if is_encrypted { row["fingerprint"].as_str().unwrap_or("1") } else { "" }.into(),
            owner: row.text("owner").into(),
            comment: row.text("comment").into(),
        })
    }
}

impl Snapshot {
    /// Its `backup-type` and `backup-id`.
    pub(crate) fn type_and_id(&self) -> (&str, &str) {
        self.group.split_once('/').unwrap_or_default()
    }

    /// The kind and id of its guest, unless it is a backup of a host.
    pub(crate) fn guest(&self) -> Option<(GuestKind, Vmid)> {
        match self.type_and_id() {
            ("vm", id) => Some((GuestKind::Qemu, id.parse().ok()?)),
            ("ct", id) => Some((GuestKind::Lxc, id.parse().ok()?)),
            _ => None,
        }
    }

    /// Such as `vm/100/2026-01-14T03:00:00Z`.
    pub(crate) fn name(&self) -> String {
        format!("{}/{}", self.group, jiff::Timestamp::from_second(self.time).unwrap_or_default())
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.size.is_some()
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.verification.as_ref().is_some_and(|verification| !verification.is_ok)
    }

    /// `ok` or `failed`.
    pub(crate) fn verification_state(&self) -> Option<&'static str> {
        self.verification.as_ref().map(|verification| if verification.is_ok { "ok" } else { "failed" })
    }

    /// The task that verified the original, if this is a copy that has not been read itself. A sync copies the
    /// result along with the snapshot. `node` is the name of the server that holds `datastore`, if it is known.
    pub(crate) fn verified_elsewhere(&self, node: Option<&str>, datastore: &str) -> Option<&TaskOrigin> {
        let task = self.verification.as_ref()?.task.as_ref()?;
        (*task.datastore != *datastore || node.is_some_and(|node| *task.node != *node)).then_some(task)
    }

    /// The row that Proxmox VE lists for it on `storage`, so that one piece of code judges both.
    pub(crate) fn as_volume(&self, storage: &str) -> Option<Value> {
        let (kind, vmid) = self.guest()?;
        let mut row = json!({
            "volid": format!("{storage}:backup/{}", self.name()), "content": "backup", "vmid": vmid,
            "format": kind.pick("pbs-vm", "pbs-ct"), "subtype": kind.api_name(), "ctime": self.time,
            "size": self.size.unwrap_or(1), "notes": self.comment, "protected": self.is_protected,
        });
        if let Some(state) = self.verification_state() {
            row["verification"] = json!({ "state": state });
        }
        if !self.key.is_empty() {
            row["encrypted"] = json!(self.key);
        }
        Some(row)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verification_of_another_datastore_or_server_is_not_the_copys_own() {
        let upid = r"UPID:pbs1:00000410:0005321B:00000006:6B35DCCC:verificationjob:off\x2dsite\x3av\x2dmain:root@pam:";
        let row = json!({ "backup-time": 1, "verification": { "state": "ok", "upid": upid } });
        let snapshot = Snapshot::try_from(row).unwrap();
        let is_copied = |node, datastore| snapshot.verified_elsewhere(node, datastore).is_some();
        assert!(!is_copied(Some("pbs1"), "off-site") && !is_copied(None, "off-site"));
        assert!(is_copied(Some("pbs2"), "off-site") && is_copied(None, "off"));
    }
}
