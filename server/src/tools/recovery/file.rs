//! One file back from a backup server.

use jiff::Timestamp;

use super::backup::{Backup, Backups};
use crate::{
    engine::FileRestore,
    error::quoted,
    ids::GuestPath,
    tools::{
        backups::coverage::Among,
        common::{GuestRow, moment, prelude::*},
    },
};

/// Linux takes 255 bytes in a name. This leaves room for the backup's time and a number.
const LONGEST_STEM: usize = 220;

/// Brings a file back from a Proxmox Backup Server backup into its running Linux guest, under a new name beside `path`
/// (see `restored_to`). Replaces nothing. Up to 64 GiB, or 1 GiB through the guest agent. For a folder it lists the
/// backup's entries.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct RestoreFile {
    vmid: Vmid,
    path: GuestPath,
    /// A volid from proxmox_list_backups. Default: the newest sound one.
    backup: Option<Volid>,
    /// Take the newest sound backup before this time, such as 2026-01-14 or 2026-01-14T18:00+01:00. UTC by default.
    before: Option<String>,
    /// A VM's file system, such as scsi0/part/2. Needed only when an error lists them.
    filesystem: Option<String>,
}

impl Change for RestoreFile {
    const NAME: &str = "proxmox_restore_file";
    const TOOLSET: Toolset = Toolset::Recovery;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"vmid": 200, "path": "/etc/hosts"}"#;
    const LISTS: &[&str] = &["entries"];

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let (path, among) = (plain_path(&self.path)?, self.among()?);
        let (guest, _) = pve.guest(self.vmid).await?;
        if self.filesystem.is_some() {
            guest.require(GuestKind::Qemu, "Its backup has one tree of files, so leave out `filesystem`.")?;
        }
        let Some(row) = pve.model().guests().await?.with_id(self.vmid).cloned() else {
            return Err(pve.not_found(self.vmid).await);
        };
        let backup = choose(pve, &row, among).await?;
        let route = pve.route_into(self.vmid).await;
        if let Err(obstacle) = &route {
            pve.warn(format!("Only a folder can be listed: {obstacle}"));
        }
        let new_name = new_name(&path, backup.time);
        let words = format!(
            "In {guest}, put {} from {} beside itself as {}, or list it if it is a folder",
            quoted(&self.path),
            backup.volid,
            quoted(&new_name)
        );
        let reply = guest.reply(merged(json!({ "path": self.path }), backup.keys()));
        let node = reading_node(pve, &guest, &backup.volid).await?;
        let filesystem = self.filesystem.map(|name| name.trim().to_owned());
        let restore = FileRestore { guest, route, node, backup: backup.volid, path, filesystem, new_name };
        Ok(Plan::replying([Step::restore_file(restore, words)], |mut outputs| {
            Ok(merged(reply, outputs.pop().map(|output| output.data).unwrap_or_default()))
        }))
    }
}

impl RestoreFile {
    fn among(&self) -> Result<Among> {
        if self.backup.is_some() && self.before.is_some() {
            return Err(Error::input("Give `backup` or `before`, not both."));
        }
        let before = self.before.as_deref().map(|text| {
            moment(text.trim().trim_end_matches(" UTC")).map(|time| time.as_second()).ok_or_else(|| {
                Error::input(format!(
                    "`before`: {} is not a time such as 2026-01-14 or 2026-01-14 18:00.",
                    quoted(text)
                ))
            })
        });
        let (before, volid) = (before.transpose()?, self.backup.clone());
        match &volid {
            Some(volid) if volid.backup_of().and_then(|(_, vmid)| vmid) != Some(self.vmid) => {
                Err(Error::input(format!("`backup`: {volid} is not a backup of guest {}.", self.vmid)))
            }
            Some(volid) if volid.name().starts_with("backup/vzdump-") => Err(only_an_archive(volid)),
            _ => Ok(Among { before, volid, only_snapshots: true }),
        }
    }
}

async fn choose(pve: &Reader, row: &GuestRow, among: Among) -> Result<Backup> {
    let (guests, guest) = (std::slice::from_ref(row), &row.guest);
    let snapshots = Backups::read(pve, guests, among.clone()).await?;
    if among.volid.is_some() {
        return snapshots.named(pve, row);
    }
    let newest = snapshots.newest_sound(pve, row).map_err(|error| {
        Error::blocked(format!("No backup of {guest} was chosen. {error}"))
            .adding("`backup` can name one all the same.")
    })?;
    if let Some(snapshot) = newest {
        return Ok(snapshot);
    }
    let period = if among.before.is_some() { " from before that time" } else { "" };
    let all = Backups::read(pve, guests, Among { only_snapshots: false, ..among }).await?;
    Err(match all.newest_sound(pve, row) {
        Ok(Some(archive)) => {
            Error::blocked(format!("{guest} has no backup{period} on a Proxmox Backup Server."))
                .adding(only_an_archive(&archive.volid).message)
        }
        _ => Error::blocked(format!(
            "{guest} has no backup{period} on a Proxmox Backup Server, and no sound one elsewhere."
        )),
    })
}

fn only_an_archive(archive: &Volid) -> Error {
    Error::blocked(format!(
        "{archive} is a vzdump archive, from which Proxmox cannot take single files. Restore it to a free id with \
         proxmox_restore_backup and `isolated: true`, and start that copy. Then carry the file over with \
         proxmox_read_file and proxmox_write_file, and destroy the copy."
    ))
}

/// The node that answers the API, if it has the storage. What another node sends, the first one gathers in its memory.
async fn reading_node(pve: &Reader, guest: &Guest, backup: &Volid) -> Result<NodeName> {
    let (storages, nodes) = tokio::try_join!(pve.model().storages(), pve.nodes())?;
    // This takes a privilege that the call does not otherwise need.
    let members = pve.rows(api!["cluster", "status"], &[]).await.unwrap_or_default();
    let answers =
        |name: &NodeName| members.iter().any(|row| row.flag("local") && row.text("name") == &**name);
    let able = nodes.into_iter().filter(|node| node.online && storages.is_defined_on(backup, &node.name));
    let best = able.map(|node| node.name).max_by_key(|name| (answers(name), *name == guest.node));
    best.ok_or_else(|| {
        Error::blocked(format!("No node that is online has the storage {}.", backup.storage()))
    })
}

fn plain_path(path: &str) -> Result<String> {
    let names = || path.split('/').filter(|name| !matches!(*name, "" | "."));
    if names().any(|name| name == "..") {
        return Err(Error::input(format!(
            "`path`: {} has `..` in it. Write the path without that.",
            quoted(path)
        )));
    }
    Ok(names().flat_map(|name| ["/", name]).collect())
}

fn new_name(path: &str, backup_time: i64) -> String {
    let name = path.rsplit('/').next().unwrap_or_default();
    let characters = name.char_indices().take_while(|(at, _)| *at < LONGEST_STEM);
    let stem: String = characters.map(|(_, character)| character).collect();
    let time = Timestamp::from_second(backup_time).unwrap_or_default();
    format!("{stem}.restored-{}", time.strftime("%Y%m%dT%H%M%SZ"))
}
