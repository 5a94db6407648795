//! A VM or container that has been found.

use std::fmt;

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Endpoint, PropertyString, Row, api};
use crate::{
    error::{Error, Result},
    ids::{GuestKind, NodeName, Vmid, Volid},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Guest {
    pub vmid: Vmid,
    pub node: NodeName,
    pub kind: GuestKind,
}

impl Guest {
    /// From a row of `/cluster/resources` or a pool's member.
    pub(crate) fn from_row(row: &Value) -> Option<Self> {
        let kind = GuestKind::deserialize(&row["type"]).ok()?;
        Some(Self { vmid: row.vmid()?, node: row.text("node").parse().ok()?, kind })
    }

    /// The endpoint at `below`, such as `["status", "start"]`, in this guest's subtree.
    pub fn at(&self, below: &[&str]) -> Endpoint {
        below.iter().fold(api!["nodes", self.node, self.kind.api_name(), self.vmid], Endpoint::join)
    }

    /// A reply about this guest: `vmid`, `node` and `type`, then the keys of `more`.
    pub fn reply(&self, more: Value) -> Value {
        let mut reply = json!({ "vmid": self.vmid, "node": self.node, "type": self.kind });
        if let (Some(reply), Value::Object(more)) = (reply.as_object_mut(), more) {
            reply.extend(more);
        }
        reply
    }

    /// Why a change cannot be made, if the guest's status or config shows a lock other than the `harmless` ones.
    pub fn lock_in(&self, status: &Value, harmless: &[&str]) -> Option<Error> {
        let lock = Some(status.text("lock")).filter(|lock| !lock.is_empty() && !harmless.contains(lock))?;
        // No operation holds this lock, so waiting does not help.
        if lock == "suspended" {
            let message = format!("{self} is hibernated. Resume it first, with proxmox_resume_resource.");
            return Some(Error::blocked(message).with("lock", lock));
        }
        let message = format!(
            "{self} is locked ({lock}). Wait for that operation to end; proxmox_recent_tasks shows whether it still \
             runs. If none does, proxmox_health says what to do."
        );
        Some(Error::blocked(message).with("lock", lock))
    }

    /// Fails on the other kind of guest, adding `advice` on what to use for that.
    pub fn require(&self, kind: GuestKind, advice: &str) -> Result<()> {
        if self.kind == kind {
            return Ok(());
        }
        Err(Error::blocked(format!(
            "{} is a {}, not a {}. {advice}",
            self.vmid,
            self.kind.noun(),
            kind.noun()
        )))
    }
}

impl fmt::Display for Guest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} on {}", self.kind.noun(), self.vmid, self.node)
    }
}

/// The number of the NIC in a guest's config that has this MAC address.
pub(crate) fn nic_with_mac(config: &Value, mac: &str) -> Option<u32> {
    config.as_object()?.iter().find_map(|(key, value)| {
        let number = key.strip_prefix("net")?.parse().ok()?;
        let nic = PropertyString::parse(value.as_str()?);
        nic.items().any(|(_, item)| item.contains(':') && item.eq_ignore_ascii_case(mac)).then_some(number)
    })
}

/// A volume that a guest's config refers to.
#[derive(Clone, Debug)]
pub struct AttachedVolume {
    pub key: String,
    pub volid: Volid,
    pub options: PropertyString,
}

impl fmt::Display for AttachedVolume {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let size = self.options.get("size").map(|size| format!(", {size}")).unwrap_or_default();
        write!(f, "volume {} ({}{size})", self.volid, self.key)
    }
}

/// The volumes in a config, by key: disks, mount points, unused disks, saved state and inserted ISO images.
pub fn attached_volumes(config: &Value) -> Vec<AttachedVolume> {
    let entries = config.as_object().into_iter().flatten();
    let mut volumes: Vec<_> = entries
        .filter(|(key, _)| super::volumes::is_volume_key(key))
        .filter_map(|(key, value)| {
            let options = PropertyString::parse(value.as_str()?);
            let volid = options.default_value(&["file", "volume"])?.parse().ok()?;
            Some(AttachedVolume { key: key.clone(), volid, options })
        })
        .collect();
    volumes.sort_by(|a, b| a.key.cmp(&b.key));
    volumes
}

/// Those that the guest needs for a start: all but its unused disks.
pub(crate) fn volumes_in_use(config: &Value) -> Vec<AttachedVolume> {
    attached_volumes(config).into_iter().filter(|volume| !volume.key.starts_with("unused")).collect()
}

/// The key and the bridge of each NIC in a config.
pub(crate) fn bridges_in(config: &Value) -> Vec<(&String, String)> {
    let nics = config.as_object().into_iter().flatten().filter(|(key, _)| key.starts_with("net"));
    nics.filter_map(|(key, nic)| Some((key, PropertyString::parse(nic.as_str()?).get("bridge")?.to_owned())))
        .collect()
}
