//! Each guest's config against the one in its newest backup. Proxmox keeps no other record of an earlier config.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use itertools::Itertools;
use percent_encoding::percent_decode_str;

use super::{
    configs::{CONFIG_TOOLS, Settings},
    prelude::*,
    storage::{Listing, Volume, Wanted, listings},
};
use crate::{pve::secrets::is_secret_name, tools::common::key_stem};

pub(super) static CONFIG_CHANGES: Table = Table {
    name: "config_changes",
    about: "The keys that differ from those in the guest's newest backup, which was made at since. NULL is not set.",
    columns: &[
        VMID,
        GUEST,
        text("key"),
        column("old", Form::Setting),
        column("new", Form::Setting),
        time("since"),
    ],
    tools: CONFIG_TOOLS,
    read: |source| config_changes(source).boxed(),
};

async fn config_changes(source: &Source<'_>) -> Result<Vec<Cells>> {
    source.pve.check_chosen("proxmox_list_backups")?;
    let inventory = source.inventory().await?;
    let guests = source.guests(&inventory).await;
    if guests.is_empty() {
        return Ok(Vec::new());
    }
    let only = guests.iter().exactly_one().ok().map(|row| row.vmid());
    let listings = listings(source, Wanted::Backups(only)).await?;
    let mut newest: HashMap<Vmid, (&Listing, &Volume)> = HashMap::new();
    for listing in &listings {
        for backup in &listing.volumes {
            let Some(row) = backup.vmid.and_then(|vmid| inventory.guests.with_id(vmid)) else { continue };
            // A backup of a container says nothing of the VM that now has its id.
            let is_its_kind = backup.subtype.is_empty() || &*backup.subtype == row.guest.kind.api_name();
            if is_its_kind && newest.get(&row.vmid()).is_none_or(|(_, known)| known.ctime < backup.ctime) {
                newest.insert(row.vmid(), (listing, backup));
            }
        }
    }
    let newest = &newest;
    let changes = source
        .each_guest(guests, move |row| changes_of(source, &row.guest, newest.get(&row.vmid()).copied()))
        .await;
    Ok(changes.into_iter().flat_map(|(_, rows)| rows).collect())
}

async fn changes_of(
    source: &Source<'_>,
    guest: &Guest,
    backup: Option<(&Listing, &Volume)>,
) -> Result<Vec<Cells>> {
    let (listing, backup) =
        backup.ok_or_else(|| Error::blocked("No backup of it was found to compare with."))?;
    let config = Settings::of(source.model(), guest).await?;
    // Where the guest's own node has the storage, asking that spreads the reads over the cluster.
    let definitions = source.model().storages().await?;
    let is_everywhere =
        definitions.definition(&listing.storage).is_some_and(|definition| definition["nodes"].is_null());
    let node = if listing.is_shared && is_everywhere { &guest.node } else { &listing.node };
    let file =
        source.pve.get(api!["nodes", node, "vzdump", "extractconfig"].with("volume", &*backup.volid)).await?;
    let old = settings_in_file(file.as_str().unwrap_or_default());
    if old.is_empty() {
        return Err(Error::blocked("Proxmox shows no config in its newest backup."));
    }
    let new = by_key(config.iter());
    let keys: BTreeSet<&String> = old.keys().chain(new.keys()).collect();
    let mut rows = Vec::new();
    for key in keys.into_iter().filter(|key| is_comparable(key)) {
        let (old, new) = (old.get(key).map(String::as_str), new.get(key).map(String::as_str));
        // Two masks tell nothing.
        if old != new && !(is_secret_name(key) && old.is_some() && new.is_some()) {
            rows.push(cells![guest.vmid, key.as_str(), old, new, Cell::time(backup.ctime)]);
        }
    }
    Ok(rows)
}

/// A backup leaves out unused disks and the state of snapshots, and writes a container's variables in another form.
fn is_comparable(key: &str) -> bool {
    !matches!(key_stem(key), "unused" | "parent" | "lock" | "snaptime" | "digest" | "env")
        && !key.starts_with("lxc.environment")
}

/// The values of a key that occurs several times become lines of one.
fn by_key<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> BTreeMap<String, String> {
    pairs.into_group_map().into_iter().map(|(key, values)| (key.to_owned(), values.join("\n"))).collect()
}

/// A config file up to its first section. Its comments are the guest's notes, apart from those that vzdump adds.
fn settings_in_file(file: &str) -> BTreeMap<String, String> {
    let lines = file.lines().take_while(|line| !line.starts_with('['));
    let (comments, settings): (Vec<_>, Vec<_>) = lines.partition(|line| line.starts_with('#'));
    let pairs = settings.into_iter().filter_map(|line| line.split_once([':', '=']));
    let mut settings = by_key(pairs.map(|(key, value)| (key.trim(), value.trim())));
    let notes =
        comments.into_iter().filter(|line| !line.starts_with("#qmdump#") && !line.starts_with("#vzdump"));
    let notes = notes.map(|line| percent_decode_str(&line[1..]).decode_utf8_lossy()).join("\n");
    if !notes.trim_end().is_empty() {
        settings.insert("description".to_owned(), notes.trim_end().to_owned());
    }
    settings
}
