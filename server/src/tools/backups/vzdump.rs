//! The request that makes a backup. Left to its defaults, it would also erase older ones.

use crate::{
    engine::Endpoint,
    ids::text_id,
    pve::retention::Retention,
    tools::common::{definition_of, lack, prelude::*},
};

text_id!(NotesTemplate, about: "Notes for each backup, such as {{guestname}}.",
    expected: "one line of up to 1024 characters, in which \\n stands for a line break",
    pattern: r"[^\x00-\x1f\x7f]{1,1024}");

#[derive(Clone, Copy, Default, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Mode {
    #[default]
    Snapshot,
    Suspend,
    Stop,
}

/// A storage to back up to, and what becomes of the older backups there.
pub(crate) struct Destination {
    pub storage: StorageId,
    prune: bool,
    /// The retention that applies in place of the storage's.
    own_rule: Option<String>,
    /// Proxmox takes `prune-backups` only from a token with `Datastore.Allocate`.
    may_override_retention: bool,
    /// What the token lacks to write backups there.
    lack: Option<String>,
    definition: Value,
}

impl Destination {
    pub(crate) async fn read(pve: &Reader, storage: StorageId, prune: bool) -> Result<Self> {
        const NEEDED: &str = "Datastore.AllocateSpace";
        let path = format!("/storage/{storage}");
        let (held, definition) = tokio::try_join!(pve.privileges(&path), definition_of(pve, &storage))?;
        Ok(Self {
            storage,
            prune,
            own_rule: None,
            may_override_retention: held.contains_key("Datastore.Allocate"),
            lack: (!held.contains_key(NEEDED)).then(|| lack(pve, &path, NEEDED)),
            definition,
        })
    }

    pub(super) fn with_own_rule(self, own_rule: Option<String>) -> Self {
        Self { own_rule, ..self }
    }

    /// Adds the storage and the retention to a request for a backup or a backup job.
    pub(crate) fn add_to(&self, endpoint: Endpoint) -> Endpoint {
        // With `remove=0` alone, a backup fails once the storage's retention is full.
        let keep_all = (!self.prune && self.may_override_retention).then_some("keep-all=1");
        let rule = self.own_rule.as_deref().or(keep_all);
        endpoint.with("storage", &self.storage).with("remove", self.prune).with("prune-backups", rule)
    }

    pub(super) fn back_up(&self, guest: &Guest, mode: Mode, notes: Option<NotesTemplate>) -> Step {
        let endpoint = api!["nodes", guest.node, "vzdump"].with("vmid", guest.vmid);
        let endpoint = self.add_to(endpoint).with("mode", word(mode)).with("compress", "zstd");
        let endpoint = endpoint.with("notes-template", notes);
        Step::post(endpoint, format!("Back up {guest} to {} in {} mode", self.storage, word(mode)))
            .needing_task()
            .erasing(self.pruned(guest))
    }

    /// What pruning erases of the backups of `whom`.
    pub(crate) fn pruned(&self, whom: impl std::fmt::Display) -> Option<String> {
        self.prune.then(|| format!("the backups of {whom} on {} beyond {}", self.storage, self.retention()))
    }

    /// For the reply: what becomes of older backups.
    pub(crate) fn outcome(&self) -> String {
        match Retention::stated_in(&self.definition) {
            Some(Retention::KeepsAll) if self.own_rule.is_none() => "All older backups are kept.".to_owned(),
            _ if self.prune => format!("Older backups beyond {} are erased.", self.retention()),
            Some(_) if !self.may_override_retention => format!(
                "All older backups are kept. Without Datastore.Allocate on the storage, the backup fails if they \
                 already fill {}.",
                self.retention()
            ),
            _ => "All older backups are kept.".to_owned(),
        }
    }

    /// Why Proxmox will probably refuse to back up there.
    pub(crate) fn obstacle(&self) -> Option<String> {
        let problem = match &self.definition {
            Value::Null if self.lack.is_some() => return self.lack.clone(),
            Value::Null => "does not exist",
            row if !row.lists("content", "backup") => "does not hold backups",
            row if row.flag("disable") => "is disabled",
            _ => return None,
        };
        Some(format!("Storage {} {problem}. proxmox_list_storage shows which take `backup`.", self.storage))
    }

    /// Why the backup of this guest will probably fail in its task, after the request was accepted.
    pub(crate) fn obstacle_for(&self, guest: &Guest, status: &Value, mode: Mode) -> Option<String> {
        if !self.definition["nodes"].is_null() && !self.definition.lists("nodes", &guest.node) {
            return Some(format!("Storage {} is not available on {}.", self.storage, guest.node));
        }
        let is_kept_running = status["ha"].flag("managed") && status["ha"]["state"] == "started";
        (matches!(mode, Mode::Stop) && is_kept_running)
            .then(|| format!("HA keeps {guest} running, so it cannot be backed up in stop mode."))
    }

    fn retention(&self) -> String {
        if let Some(rule) = &self.own_rule {
            return format!("the job's retention ({rule})");
        }
        match Retention::stated_in(&self.definition) {
            Some(Retention::Prunes(rule)) => format!("the storage's retention ({rule})"),
            Some(Retention::KeepsAll) => "the storage's retention, which now keeps all".to_owned(),
            None => "the node's default retention".to_owned(),
        }
    }
}
