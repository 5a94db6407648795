//! What the configs of guests say about volumes and the start order. The rest of a config is not kept, as there may be thousands.

use std::sync::Arc;

use serde_json::Value;

use super::{Model, odd_reply};
use crate::{
    error::Result,
    pve::{
        Guest, GuestKind, Row, Startup,
        volumes::{ConfigFile, Reference, references_in},
    },
};

/// A guest's config with its pending changes.
pub(crate) struct Config {
    pub references: Vec<Reference>,
    /// The keys whose volumes are erased when the pending changes are applied.
    pub forced_deletions: Vec<String>,
    /// Proxmox's own `protection` flag.
    pub has_protection: bool,
    pub startup: Startup,
    file: ConfigFile,
}

#[derive(Default)]
pub(crate) struct Snapshots {
    /// The name and time of each.
    pub taken: Vec<(String, Option<i64>)>,
    references: Vec<Reference>,
    /// The guest's file holds more than its config and these snapshots, or it might.
    may_hold_more: bool,
}

/// The references in a container's raw `lxc.*` settings.
struct RawSettings(Vec<Reference>);

impl Model<'_> {
    pub(crate) async fn config(self, guest: &Guest) -> Result<Arc<Config>> {
        self.part(guest.to_string(), self.ask_node(&guest.node, self.read_config(guest))).await
    }

    /// It takes no further request where the config's digest shows that the guest has none.
    pub(crate) async fn snapshots(self, guest: &Guest) -> Result<Arc<Snapshots>> {
        let config = self.config(guest).await?;
        if config.file.is_complete() {
            return Ok(Arc::default());
        }
        let read = self.read_snapshots(guest, config.file.clone());
        self.part(guest.to_string(), self.ask_node(&guest.node, read)).await
    }

    /// All that the guest's file names: in its config, pending changes, snapshots and raw settings.
    pub(crate) async fn references(self, guest: &Guest) -> Result<Vec<Reference>> {
        let mut references = self.config(guest).await?.references.clone();
        let snapshots = self.snapshots(guest).await?;
        references.extend_from_slice(&snapshots.references);
        if snapshots.may_hold_more && guest.kind == GuestKind::Lxc {
            let raw = self
                .part(guest.to_string(), self.ask_node(&guest.node, self.read_raw_settings(guest)))
                .await?;
            references.extend_from_slice(&raw.0);
        }
        Ok(references)
    }

    async fn read_config(self, guest: &Guest) -> Result<Config> {
        let rows = self.read_list(guest.at(&["pending"]), &[]).await?;
        // Every config has at least its digest.
        if rows.is_empty() {
            return Err(odd_reply(&guest.at(&["pending"])));
        }
        let column = |name: &str| rows.iter().map(|row| (row.text("key"), &row[name])).collect::<Vec<_>>();
        let (current, pending) = (column("value"), column("pending"));
        let forced = rows.iter().filter(|row| row.integer("delete") == Some(2));
        let startup = rows.iter().find(|row| row["key"] == "startup").map(|row| match &row["value"] {
            // A bare order can arrive as a number.
            Value::Number(order) => Startup::parse(&order.to_string()),
            _ => Startup::parse(row.text("value")),
        });
        Ok(Config {
            startup: startup.unwrap_or_default(),
            file: ConfigFile::new(&current),
            references: references_in(current.into_iter().chain(pending), None),
            forced_deletions: forced.map(|row| row.text("key").to_owned()).collect(),
            has_protection: rows.iter().any(|row| row["key"] == "protection" && row.flag("value")),
        })
    }

    async fn read_snapshots(self, guest: &Guest, mut file: ConfigFile) -> Result<Snapshots> {
        let mut rows = self.read_list(guest.at(&["snapshot"]), &["name"]).await?;
        // The list always has an entry for the present.
        if rows.is_empty() {
            return Err(odd_reply(&guest.at(&["snapshot"])));
        }
        rows.retain(|row| row["name"] != "current");
        let mut snapshots = Snapshots::default();
        for row in &rows {
            let name = row.text("name");
            let config = self.read_object(guest.at(&["config"]).with("snapshot", name)).await?;
            let settings = entries_of(&config);
            file.add_snapshot(name, &settings);
            snapshots.references.extend(references_in(settings, Some(name)));
            snapshots.taken.push((name.to_owned(), row.integer("snaptime")));
        }
        Ok(Snapshots { may_hold_more: !file.is_complete(), ..snapshots })
    }

    /// The list of pending changes leaves them out.
    async fn read_raw_settings(self, guest: &Guest) -> Result<RawSettings> {
        let config = self.read_object(guest.at(&["config"])).await?;
        Ok(RawSettings(references_in([("lxc", &config["lxc"])], None)))
    }
}

fn entries_of(config: &Value) -> Vec<(&str, &Value)> {
    config.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value)).collect()
}
