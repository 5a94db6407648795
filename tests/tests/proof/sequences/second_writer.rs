//! Someone else, who changes the same guest or job as a call does: during the call, or between its reply and the
//! calls that the reply advises.

use fake_pve::{
    Cluster,
    state::{guest::Kind, volumes::Volid},
};
use proxmox_mcp_tests::Call;
use serde_json::{Value, json};

use super::dice::Dice;

/// A value under a key that no drawn call sets.
pub(super) struct Edit {
    /// Its place in the cluster's state.
    keys: Vec<String>,
    value: Value,
}

impl Edit {
    /// An edit of the job or guest that the call names, if the cluster has that.
    pub(super) fn beside(call: &Call, cluster: &Cluster, dice: &mut Dice) -> Option<Self> {
        let path = call.args["path"].as_str().unwrap_or_default();
        if let Some(id) =
            path.strip_prefix("/cluster/backup/").filter(|id| cluster.backup_jobs.contains_key(*id))
        {
            let keys = ["backup_jobs", id, "stopwait"].map(String::from).into();
            return (call.args["method"] == "PUT").then_some(Self { keys, value: 77.into() });
        }
        let named = call.args["vmid"].as_u64().or_else(|| path.split('/').nth(4)?.parse().ok());
        Self::of_guest(named?.try_into().ok()?, cluster, dice)
    }

    pub(super) fn of_guest(vmid: u32, cluster: &Cluster, dice: &mut Dice) -> Option<Self> {
        let (kind, _) = cluster.find_guest(vmid).filter(|(_, guest)| !guest.is_template())?;
        let disk = format!("local-lvm:vm-{vmid}-disk-77,size=4G{}", kind.pick("", ",mp=/theirs"));
        let (key, value) = match cluster.storage.contains_key("local-lvm") && !dice.one_in(3) {
            true => (kind.pick("virtio7", "mp77"), disk.into()),
            false => ("cpuunits", 77.into()),
        };
        Some(Self { keys: vec![kind.name().into(), vmid.to_string(), "config".into(), key.into()], value })
    }

    pub(super) fn pointer(&self) -> String {
        format!("/{}", self.keys.join("/"))
    }

    pub(super) fn overlay(&self) -> String {
        format!("'{}' = {}", self.keys.join("'.'"), self.value)
    }

    /// Faults that make the edit just before or just after the first write of each method.
    pub(super) fn at_a_write(&self, dice: &mut Dice) -> Vec<Value> {
        let state = self.keys.iter().rev().fold(self.value.clone(), |inner, key| json!({ key: inner }));
        let is_after = !dice.one_in(3);
        let fault = |on| json!({ "on": on, "do": "state", "handled": is_after, "state": state });
        ["POST /**", "PUT /**"].map(fault).into()
    }
}

/// TOML by which someone puts to use the volume that an item's fix would erase. If it was a guest's unused disk,
/// another volume takes its key.
pub(super) fn use_of_volume(item: &Value, cluster: &Cluster) -> Option<String> {
    let volid = item["volid"].as_str().filter(|volid| Volid(volid).folder().is_none())?;
    let on_its_node =
        || cluster.qemu.iter().find(|(_, guest)| item["node"] == guest.node).map(|(vmid, _)| *vmid);
    let vmid =
        Volid(volid).owner().filter(|owner| cluster.find_guest(*owner).is_some()).or_else(on_its_node)?;
    let (kind, guest) = cluster.find_guest(vmid).filter(|(_, guest)| item["node"] == guest.node)?;
    let attached = if kind == Kind::Qemu {
        format!("virtio8 = '{volid}'")
    } else {
        format!("mp78 = '{volid},mp=/theirs'")
    };
    let old_key = guest.config.iter().find(|(_, value)| *value == volid).map(|(key, _)| key);
    let replaced = old_key.map(|key| format!("{key} = 'local-lvm:vm-{vmid}-disk-78'")).unwrap_or_default();
    Some(format!("[{}.{vmid}.config]\n{attached}\n{replaced}", kind.name()))
}
