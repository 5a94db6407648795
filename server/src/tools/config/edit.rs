//! A config edit, parsed once for both its tier and its request.

use std::collections::BTreeMap;

use super::values;
use crate::{
    engine::{Edit, Param, Target},
    ids::{ConfigKey, Digest, TagList},
    pve::{attached_volumes, is_on},
    tools::{
        common::{FreeForm, prelude::*, with_sizes},
        storage::DeleteVolume,
    },
};

#[derive(Deserialize, JsonSchema)]
pub struct SharedArguments {
    /// CPU cores.
    #[schemars(range(min = 1))]
    cores: Option<u32>,
    /// MiB.
    #[schemars(range(min = 16))]
    memory: Option<u32>,
    /// Notes.
    description: Option<String>,
    /// Start with the node.
    onboot: Option<bool>,
    /// Replaces all; separated by ';'.
    tags: Option<TagList>,
    /// In CPUs; 0 is none.
    #[schemars(range(min = 0))]
    cpulimit: Option<f64>,
    /// CPU weight.
    #[schemars(range(min = 1))]
    cpuunits: Option<u32>,
    /// Refuse removal.
    protection: Option<bool>,
    /// Other config keys. Each value replaces the old whole; a NIC keeps its MAC.
    set: Option<FreeForm>,
    /// Config keys to remove.
    unset: Option<Vec<ConfigKey>>,
    digest: Option<Digest>,
}

pub struct ConfigEdit {
    vmid: Vmid,
    set: Vec<(String, String)>,
    unset: Vec<String>,
    digest: Option<Digest>,
}

/// Removing or replacing one of these erases its volume at once.
fn holds_last_reference(key: &str) -> bool {
    key.starts_with("unused") || key == "vmstate"
}

impl ConfigEdit {
    pub fn new(vmid: Vmid, own: &[(&str, &dyn Param)], shared: SharedArguments) -> Result<Self> {
        let typed: [(&str, &dyn Param); 8] = [
            ("cores", &shared.cores),
            ("memory", &shared.memory),
            ("description", &shared.description),
            ("onboot", &shared.onboot),
            ("tags", &shared.tags),
            ("cpulimit", &shared.cpulimit),
            ("cpuunits", &shared.cpuunits),
            ("protection", &shared.protection),
        ];
        let set = shared.set.unwrap_or_default().beside(&[own, &typed].concat())?;
        let set: Vec<_> = set
            .into_iter()
            .map(|(key, value)| (key.clone(), values::as_proxmox_takes(&key, value)))
            .collect();
        let mut unset = Vec::new();
        for key in shared.unset.unwrap_or_default() {
            FreeForm::check_key(&key)?;
            if set.iter().any(|(name, _)| *name == *key) {
                return Err(Error::input(format!("{key} is both set and unset")));
            }
            unset.push(key.to_string());
        }
        Ok(Self { vmid, set, unset, digest: shared.digest })
    }

    pub fn can_erase(&self) -> bool {
        self.unset.iter().any(|key| holds_last_reference(key) || key == "protection")
            || self
                .set
                .iter()
                .any(|(key, value)| holds_last_reference(key) || (key == "protection" && !is_on(value)))
    }

    fn keys(&self) -> impl Iterator<Item = &String> {
        self.set.iter().map(|(key, _)| key).chain(&self.unset)
    }

    pub async fn plan(mut self, pve: &Reader, kind: GuestKind, otherwise: &str) -> Result<Plan> {
        if self.keys().next().is_none() {
            return Err(Error::input("Nothing to change: give a setting, `set` or `unset`."));
        }
        let (guest, config) = pve.read_guest(self.vmid, &["config"]).await?;
        guest.require(kind, otherwise)?;
        let mut dropped = BTreeMap::new();
        for (key, value) in &mut self.set {
            values::keep_mac(kind, key, value, config.text(key));
            let options = values::dropped_options(key, config.text(key), value);
            dropped.extend((!options.is_empty()).then(|| (key.clone(), options)));
        }
        if kind == GuestKind::Qemu && values::lacks_cloud_init_drive(&self.set, &config) {
            pve.warn(
                "Cloud-init settings do nothing until the VM has the drive: set ide2 to STORAGE:cloudinit.",
            );
        }
        let changed: Vec<_> = self.set.iter().map(|(key, _)| key).collect();
        let mut reply = guest.reply(json!({ "changed": changed, "removed": self.unset, "upid": null }));
        if !dropped.is_empty() {
            reply["dropped"] = json!(dropped);
        }
        let steps = [self.step(pve, &guest, &config).await, Step::observe(guest.at(&["pending"]))];
        let plan = Plan::replying(steps, move |outputs| {
            // Left out when the read failed, since an empty list would say that all is in force.
            if let Some(rows) = outputs.last().and_then(|output| output.data.as_array()) {
                let waiting = rows.iter().filter(|row| row.get("pending").is_some() || row.flag("delete"));
                let mut keys: Vec<_> = waiting.map(|row| row.text("key")).collect();
                keys.sort_unstable();
                reply["pending"] = keys.into();
            }
            Ok(reply)
        });
        Ok(plan.blocked_by(guest.lock_in(&config, &[])))
    }

    async fn step(&self, pve: &Reader, guest: &Guest, config: &Value) -> Step {
        let endpoint =
            self.set.iter().fold(guest.at(&["config"]), |endpoint, (key, value)| endpoint.with(key, value));
        let endpoint = endpoint
            .with("delete", (!self.unset.is_empty()).then(|| self.unset.join(",")))
            .with("digest", &self.digest);
        let new_values = self
            .set
            .iter()
            .map(|(key, value)| (key, json!(value)))
            .chain(self.unset.iter().map(|key| (key, Value::Null)));
        let edits =
            new_values.map(|(key, new)| Edit { key: key.clone(), old: config[key].clone(), new }).collect();
        let mut erased = attached_volumes(config);
        erased
            .retain(|volume| holds_last_reference(&volume.key) && self.keys().any(|key| *key == volume.key));
        let keys: Vec<_> = self.keys().map(String::as_str).collect();
        let mut step = Step::put(endpoint, format!("Change {} of {guest}", keys.join(", ")))
            .editing(edits)
            .touching(erased.iter().filter_map(|volume| volume.volid.owner()).map(Target::Guest));
        if erased.iter().any(|volume| volume.key.starts_with("unused")) {
            step = step.requires_tool(DeleteVolume::NAME);
        }
        step.erasing(with_sizes(pve, guest, erased).await)
    }
}
