//! A config edit, parsed once for both its tier and its request.

use std::collections::BTreeMap;

use futures::FutureExt;

use super::{
    displaced, holds_last_reference,
    members::{Members, SettingKey},
    needs_root, pending,
    result::EditResult,
    unused, values,
};
use crate::{
    engine::{Edit, Param, Target},
    ids::{ConfigKey, Digest, TagList},
    pve::{PropertyString, attached_volumes, methods},
    tools::{
        common::DELETE_VOLUME,
        common::{FreeForm, new_disk, prelude::*, space_needed, warn_if_short_of_space, with_sizes},
    },
};

#[derive(Default, Deserialize, JsonSchema)]
pub(super) struct SharedArguments {
    #[schemars(range(min = 1))]
    cores: Option<u32>,
    /// MiB.
    #[schemars(range(min = 16))]
    memory: Option<u32>,
    description: Option<String>,
    /// Start with the node.
    onboot: Option<bool>,
    /// Replaces all; separated by ';'.
    tags: Option<TagList>,
    /// In CPUs; 0 is none.
    #[schemars(range(min = 0))]
    cpulimit: Option<f64>,
    #[schemars(range(min = 1))]
    cpuunits: Option<u32>,
    /// Refuse removal.
    protection: Option<bool>,
    /// Other keys, replaced whole, or members: {"net0.tag": 30}. A NIC keeps its MAC.
    #[schemars(with = "Option<FreeForm>")]
    pub set: Option<BTreeMap<SettingKey, Value>>,
    /// Keys or members to remove.
    pub unset: Option<Vec<SettingKey>>,
    /// Keys whose pending change to drop.
    revert: Option<Vec<ConfigKey>>,
    /// Volume ids of unused disks.
    erase: Option<Vec<Volid>>,
    digest: Option<Digest>,
}

pub(super) struct ConfigEdit {
    vmid: Vmid,
    set: Vec<(String, String)>,
    unset: Vec<String>,
    revert: Vec<String>,
    /// Their keys join `unset` once the config has been read.
    erase: Vec<Volid>,
    /// They join `set` and `unset` once the config has been read.
    members: Members,
    digest: Option<Digest>,
}

impl ConfigEdit {
    pub(super) fn new(vmid: Vmid, own: &[(&str, &dyn Param)], shared: SharedArguments) -> Result<Self> {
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
        let (members, set, whole_unset) =
            Members::split(shared.set.unwrap_or_default(), shared.unset.unwrap_or_default())?;
        let set = set.beside(&[own, &typed].concat())?;
        let set: Vec<_> = set
            .into_iter()
            .map(|(key, value)| (key.clone(), values::as_proxmox_takes(&key, value)))
            .collect();
        if set.iter().any(|(key, value)| key == "rootfs" && new_disk(key, value).is_some()) {
            return Err(values::rootfs_refusal());
        }
        let mut unset = Vec::new();
        for key in whole_unset {
            FreeForm::check_key(&key)?;
            if set.iter().any(|(name, _)| *name == *key) {
                return Err(Error::input(format!("{key} is both set and unset")));
            }
            unset.push(key.to_string());
        }
        if let Some(key) =
            members.keys().find(|key| unset.contains(key) || set.iter().any(|(name, _)| name == *key))
        {
            return Err(Error::input(format!("{key} is changed both whole and in a member")));
        }
        let erase = shared.erase.unwrap_or_default();
        let mut edit = Self { vmid, set, unset, revert: Vec::new(), erase, members, digest: shared.digest };
        for key in shared.revert.unwrap_or_default() {
            FreeForm::check_key(&key)?;
            if edit.keys().any(|changed| *changed == *key) {
                return Err(Error::input(format!("{key} is both changed and reverted")));
            }
            edit.revert.push(key.to_string());
        }
        Ok(edit)
    }

    /// Whether the method table puts the edit at tier 3, as far as its arguments tell.
    pub(super) fn is_destructive(&self, kind: GuestKind) -> bool {
        // The tier is the same on every node.
        let config = api!["nodes", "any", kind.api_name(), self.vmid, "config"];
        let settings = self.set.iter().cloned().chain(self.members.clone().applied_to(&Value::Null));
        let request = settings.fold(config, |request, (key, value)| request.with(&key, value));
        let request = self.unset.iter().fold(request, |request, key| request.with("delete", key));
        !self.erase.is_empty()
            || self.keys().any(|key| holds_last_reference(key))
            || methods::is_destructive("PUT", &request)
    }

    fn keys(&self) -> impl Iterator<Item = &String> {
        self.set.iter().map(|(key, _)| key).chain(&self.unset).chain(self.members.keys())
    }

    pub(super) fn check_not_empty(&self) -> Result<()> {
        if self.keys().next().is_none() && self.revert.is_empty() && self.erase.is_empty() {
            return Err(Error::input("Nothing to change: give a setting, `set` or `unset`."));
        }
        Ok(())
    }

    pub(super) async fn plan(mut self, pve: &Reader, kind: GuestKind, otherwise: &str) -> Result<Plan> {
        self.check_not_empty()?;
        let (guest, config) = pve.read_guest(self.vmid, &["config"]).await?;
        guest.require(kind, otherwise)?;
        let (write, result) = self.prepare(pve, &guest, &config).await?;
        let likely_failure = result.likely_failure.clone();
        let reply = guest.reply(json!({ "upid": null }));
        let steps = [write, result.observation()];
        let plan = Plan::replying(steps, move |outputs| Ok(merged(reply, result.details(&outputs))));
        let is_stale = self.digest.as_deref().is_some_and(|digest| config["digest"] != digest);
        let keys: Vec<_> = self.keys().cloned().collect();
        Ok(plan
            .blocked_by(guest.lock_in(&config, &[]))
            .likely_failure(likely_failure)
            .likely_failure(is_stale.then(|| "The config has changed since `digest` was read.".to_owned()))
            .explaining_failure(move |pve, error| {
                async move { pending::add_applied_keys(pve, error, &guest, &keys, &config).await }.boxed()
            }))
    }

    /// Completes the edit from the guest's `config`, and gives its write.
    pub(super) async fn prepare(
        &mut self,
        pve: &Reader,
        guest: &Guest,
        config: &Value,
    ) -> Result<(Step, EditResult)> {
        let kind = guest.kind;
        let was_destructive = self.is_destructive(kind);
        for (key, value) in std::mem::take(&mut self.members).applied_to(config) {
            if value.is_empty() { self.unset.push(key) } else { self.set.push((key, value)) }
        }
        if self.is_destructive(kind) && !was_destructive {
            return Err(Error::blocked(
                "The members that stay would be sent again, and one of them is destructive to set: `replicate=0` or a \
                 `mapping`. Name that member in `set` too, and make the call as a destructive one.",
            ));
        }
        for volid in &self.erase {
            let key = unused::key_of(guest, config, volid)?;
            self.unset.extend((!self.unset.contains(&key)).then_some(key));
        }
        let dropped = self.complete_values(pve, guest, config).await?;
        self.warn(pve, guest, config).await;
        let changed: Vec<_> = self.set.iter().map(|(key, _)| key).collect();
        let mut details = json!({ "changed": changed, "removed": self.unset });
        let old_values = displaced::old_values(&self.set, config);
        for (key, detail) in [("dropped", json!(dropped)), ("displaced", old_values.into())] {
            if detail != json!({}) {
                details[key] = detail;
            }
        }
        if !self.revert.is_empty() {
            details["reverted"] = json!(self.revert);
        }
        self.revert_what_is_only_pending(pve, guest, config).await?;
        let likely_failure = needs_root(kind, &self.set, config);
        Ok((
            self.step(pve, guest, config).await,
            EditResult { guest: guest.clone(), details, likely_failure },
        ))
    }

    /// Whether a prepared edit would leave the config as it is.
    pub(super) fn is_met_by(&self, config: &Value) -> bool {
        self.revert.is_empty()
            && self.unset.iter().all(|key| config.get(key).is_none())
            && self.set.iter().all(|(key, value)| pending::as_text(&config[key]).as_ref() == Some(value))
    }

    /// Proxmox accepts unsetting a container's key that is only pending, and leaves it pending all the same.
    async fn revert_what_is_only_pending(
        &mut self,
        pve: &Reader,
        guest: &Guest,
        config: &Value,
    ) -> Result<()> {
        let may_be_pending = |key: &String| config.get(key).is_some() && !holds_last_reference(key);
        if guest.kind == GuestKind::Lxc && self.unset.iter().any(may_be_pending) {
            let in_force = pve.model().read_object(guest.at(&["config"]).with("current", true)).await?;
            self.revert.extend(
                self.unset.extract_if(.., |key| may_be_pending(key) && in_force.get(&*key).is_none()),
            );
        }
        Ok(())
    }

    /// Adds to the new values what they must keep of the old. Gives the options that they drop, by key.
    async fn complete_values(
        &mut self,
        pve: &Reader,
        guest: &Guest,
        config: &Value,
    ) -> Result<BTreeMap<String, Vec<String>>> {
        let mut dropped = BTreeMap::new();
        for (key, value) in &mut self.set {
            if key == "rootfs" && guest.kind == GuestKind::Lxc {
                let in_force = pve.get(guest.at(&["config"]).with("current", true)).await?;
                values::keep_rootfs(value, in_force.text("rootfs"))?;
            }
            values::keep_mac(guest.kind, key, value, config.text(key));
            let options = values::dropped_options(key, config.text(key), value);
            dropped.extend((!options.is_empty()).then(|| (key.clone(), options)));
        }
        Ok(dropped)
    }

    async fn warn(&self, pve: &Reader, guest: &Guest, config: &Value) {
        if guest.kind == GuestKind::Qemu && values::lacks_cloud_init_drive(&self.set, config) {
            pve.warn(
                "Cloud-init settings do nothing until the VM has the drive: set ide2 to STORAGE:cloudinit.",
            );
        }
        displaced::warn_of_losses(pve, &self.set, config);
        warn_if_short_of_space(pve, &guest.node, space_needed(&self.set)).await;
    }

    /// An import copies a whole disk, which outlasts the 30 seconds that Proxmox gives a request.
    fn imports_disk(&self) -> bool {
        self.set.iter().any(|(key, value)| {
            new_disk(key, value).is_some() && PropertyString::parse(value).get("import-from").is_some()
        })
    }

    async fn step(&self, pve: &Reader, guest: &Guest, config: &Value) -> Step {
        let endpoint =
            self.set.iter().fold(guest.at(&["config"]), |endpoint, (key, value)| endpoint.with(key, value));
        let endpoint = endpoint
            .with("delete", (!self.unset.is_empty()).then(|| self.unset.join(",")))
            .with("revert", (!self.revert.is_empty()).then(|| self.revert.join(",")))
            // What this plan erases or keeps was read from that state of the config.
            .with("digest", self.digest.as_deref().or(config["digest"].as_str()));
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
        let keys: Vec<_> = self.keys().chain(&self.revert).map(String::as_str).collect();
        let words = format!("Change {} of {guest}", keys.join(", "));
        let is_task = guest.kind == GuestKind::Qemu && self.imports_disk();
        let step =
            if is_task { Step::post(endpoint, words).needing_task() } else { Step::put(endpoint, words) };
        let mut step = step
            .editing(edits)
            .touching(erased.iter().filter_map(|volume| volume.volid.owner()).map(Target::Guest));
        if erased.iter().any(|volume| volume.key.starts_with("unused")) {
            step = step.requires_tool(DELETE_VOLUME);
        }
        step.erasing(with_sizes(pve, guest, erased).await)
    }
}
