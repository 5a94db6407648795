//! What the surveys of a whole cluster keep of each guest's config.

use std::sync::Arc;

use itertools::Itertools;

use super::{Demands, prelude::*};
use crate::{
    error::Kind,
    pve::{PropertyString, is_on, volumes::ConfigFile},
};

/// All but `has_agent` describe the guest as it will be once its pending changes are applied.
pub(crate) struct ConfigSummary {
    pub demands: Demands,
    /// When a VM was made.
    pub created: Option<i64>,
    pub starts_with_node: bool,
    pub has_agent: bool,
    /// The pending changes in words, or empty.
    pub pending: Box<str>,
    /// A VM's machine type, if it has chosen one.
    pub machine: Box<str>,
    /// These three are about containers.
    pub is_privileged: bool,
    pub lacks_apparmor: bool,
    pub has_cgroup_v1_keys: bool,
    /// False if the config's digest proves that the guest has no snapshot.
    pub may_have_snapshots: bool,
}

impl ConfigSummary {
    /// It is read once in a call, with one request. A container whose file holds more than that shows takes another.
    pub(crate) async fn of(pve: &Reader, guest: &Guest) -> Result<Arc<Self>> {
        pve.model().part(guest.to_string(), Self::read(pve, guest)).await
    }

    async fn read(pve: &Reader, guest: &Guest) -> Result<Self> {
        let rows = pve.model().read_list(guest.at(&["pending"]), &["key"]).await?;
        // Every config has at least its digest.
        if rows.is_empty() {
            return Err(Error::new(Kind::BadReply, format!("Proxmox gave an empty config for {guest}.")));
        }
        let current: Vec<_> = rows.iter().map(|row| (row.text("key"), &row["value"])).collect();
        let is_whole_file = ConfigFile::new(&current).is_complete();
        let mut next: Value = (rows.iter())
            .filter(|row| !row.flag("delete"))
            .map(|row| (row.text("key"), row.get("pending").unwrap_or(&row["value"]).clone()))
            .collect();
        if guest.kind == GuestKind::Lxc && !is_whole_file {
            // The list of pending changes leaves out the raw settings.
            next["lxc"] = pve.model().read_object(guest.at(&["config"])).await?["lxc"].take();
        }
        let raw = || next["lxc"].as_array().into_iter().flatten();
        Ok(Self {
            demands: Demands::of(guest.kind, &next),
            created: PropertyString::parse(next.text("meta")).get("ctime").and_then(|time| time.parse().ok()),
            starts_with_node: next.flag("onboot"),
            has_agent: rows.iter().any(|row| row["key"] == "agent" && enables_agent(row)),
            pending: rows.iter().filter_map(change_in).join("; ").into(),
            machine: machine_of(&next).into(),
            is_privileged: guest.kind == GuestKind::Lxc && !next.flag("unprivileged"),
            lacks_apparmor: raw().any(|pair| pair[0] == "lxc.apparmor.profile" && pair[1] == "unconfined"),
            has_cgroup_v1_keys: raw()
                .any(|pair| pair[0].as_str().is_some_and(|key| key.starts_with("lxc.cgroup."))),
            may_have_snapshots: !is_whole_file,
        })
    }
}

/// The machine type in a VM's config or in a snapshot's. Saved memory belongs to the type that was running.
pub(crate) fn machine_of(config: &Value) -> String {
    let chosen = config["runningmachine"].as_str().unwrap_or(config.text("machine"));
    PropertyString::parse(chosen).default_value(&["type"]).unwrap_or_default().to_owned()
}

fn enables_agent(row: &Value) -> bool {
    row.flag("value")
        || PropertyString::parse(row.text("value")).default_value(&["enabled"]).is_some_and(is_on)
}

fn change_in(row: &Value) -> Option<String> {
    let key = row.text("key");
    match &row["pending"] {
        _ if row.flag("delete") => Some(format!("{key} is removed")),
        Value::Null => None,
        Value::String(value) => Some(format!("{key} = {value:.80}")),
        value => Some(format!("{key} = {value}")),
    }
}
