//! The guest's side: what is at the path now, and putting the file beside it.
//!
//! The file goes in pieces, each as one command, so that memory stays bounded on every way into a guest. It grows in a
//! private folder, and gets its name only when it is whole.

use std::time::Duration;

use itertools::Itertools;
use serde_json::{Value, json};

use super::{
    archive::{Archive, Entry},
    mounts::Mounts,
};
use crate::{
    engine::{
        cluster::Cancellation,
        gate::WritePermit,
        plan::guest::{Argv, GuestCommand, Input, LONGEST_AGENT_INPUT, Route},
        reader::Reader,
    },
    error::{Error, Kind, Result, quoted},
    pve::size_in_units,
};

const PIECE_OVER_SSH: usize = 16 << 20;
const LARGEST_OVER_SSH: u64 = 64 << 30;
/// Every 64 KiB take two requests or more, so this much can take an hour.
const LARGEST_THROUGH_AGENT: u64 = 1 << 30;
/// As much again as the file has must stay free in the guest, up to this.
const MOST_SPARE_ROOM: u64 = 256 << 20;
const COMMAND_TIME_LIMIT: Duration = Duration::from_secs(600);
/// A host of many containers has a long table of mounts.
const LONGEST_OUTPUT: usize = 4 << 20;

/// A running guest, and what it has at the path.
pub(super) struct Inside<'a> {
    shell: Shell<'a>,
    /// The path with its links followed.
    pub real_path: String,
    pub mounts: Mounts,
    /// The owner, as `uid:gid`, and the mode of the file that is there now.
    present: Option<(String, u32)>,
    free_bytes: Option<u64>,
}

struct Shell<'a> {
    reader: &'a Reader,
    permit: &'a WritePermit,
    route: &'a Route,
}

impl<'a> Inside<'a> {
    pub(super) async fn examine(
        reader: &'a Reader,
        permit: &'a WritePermit,
        route: &'a Route,
        path: &str,
        cancellation: &Cancellation,
    ) -> Result<Self> {
        let shell = Shell { reader, permit, route };
        let argv = Argv::script(include_str!("scripts/examine.sh"), [path.to_owned()]);
        let printed = shell.run(argv, Vec::new(), cancellation).await?;
        let (real_path, stat, df, links, table) =
            printed.split('\0').collect_tuple().ok_or_else(|| shell.unreadable(&printed))?;
        let present = stat.trim().rsplit_once(':').and_then(|(owner, mode)| {
            // An old program must not come back with the right to run as its owner.
            Some((owner.to_owned(), u32::from_str_radix(mode, 8).ok()? & 0o777))
        });
        Ok(Self {
            shell,
            real_path: real_path
                .split('/')
                .filter(|name| !name.is_empty())
                .flat_map(|name| ["/", name])
                .collect(),
            mounts: Mounts::parse(table, links),
            present,
            free_bytes: free_bytes_in(df),
        })
    }

    pub(super) async fn receive(&self, archive: &Archive<'_>, file: &Entry) -> Result<Value> {
        let size =
            file.size.ok_or_else(|| Error::new(Kind::BadReply, "Proxmox gives no size for the file."))?;
        self.check_size(size)?;
        let (folder, _) = archive.restore.path.rsplit_once('/').unwrap_or_default();
        let made = self.shell.receive(&["begin", folder], Vec::new()).await?;
        let private = format!("{folder}/{}", made.rsplit('/').next().unwrap_or_default().trim_end());
        if !private.rsplit('/').next().is_some_and(|name| name.starts_with(".proxmox-mcp.")) {
            return Err(self.shell.unreadable(&made));
        }
        let placed = match self.send(archive, file, size, &private).await {
            Ok(()) => self.finish(archive, file, &private).await,
            Err(error) => Err(error.adding("No file was restored.")),
        };
        let printed = match placed {
            Ok(printed) => printed,
            Err(error) if self.shell.receive(&["discard", &private], Vec::new()).await.is_ok() => {
                return Err(error);
            }
            Err(error) => return Err(error.adding(format!("A part may remain in {}.", quoted(&private)))),
        };
        let (name, owner, mode) =
            printed.split('\0').collect_tuple().ok_or_else(|| self.shell.unreadable(&printed))?;
        let mut reply = json!({
            "restored_to": format!("{folder}/{name}"), "bytes": size, "mtime": file.mtime,
            "owner": owner.trim(), "mode": mode.trim(), "entries": null,
        });
        if self.present.is_none() {
            reply["note"] =
                "No file is at `path` now, and Proxmox does not tell the old owner and mode. Set them \
                before you move the file into place."
                    .into();
        }
        Ok(reply)
    }

    fn check_size(&self, size: u64) -> Result<()> {
        let (route, shown) = (self.shell.route, |bytes: u64| size_in_units(bytes as f64, false));
        let limit = if route.uses_ssh() { LARGEST_OVER_SSH } else { LARGEST_THROUGH_AGENT };
        if size > limit {
            return Err(Error::blocked(format!(
                "The file has {}, and the limit through {route} is {}. Download it in Proxmox's own interface, or \
                 restore the guest with proxmox_restore_backup.",
                shown(size),
                shown(limit)
            )));
        }
        match self.free_bytes {
            Some(free) if free < size + size.min(MOST_SPARE_ROOM) => Err(Error::blocked(format!(
                "The file has {}, and {} has only {} free in that folder, which would leave it too little. Nothing was \
                 changed.",
                shown(size),
                route.guest,
                shown(free)
            ))),
            _ => Ok(()),
        }
    }

    /// Proxmox has answered 200 before it reads the backup, so only the size shows that the whole file came.
    async fn send(&self, archive: &Archive<'_>, file: &Entry, size: u64, private: &str) -> Result<()> {
        let reader = self.shell.reader;
        let length = if self.shell.route.uses_ssh() { PIECE_OVER_SSH } else { LONGEST_AGENT_INPUT };
        let (mut download, mut sent) = (archive.download(file).await?, 0);
        loop {
            let piece = tokio::select! {
                biased;
                () = reader.abandoned() => return Err(Error::new(Kind::Cancelled, "The call was cancelled.")),
                piece = download.piece(length) => piece?,
            };
            let is_last = piece.len() < length;
            sent += piece.len() as u64;
            if sent > size || (is_last && sent < size) {
                let message = format!(
                    "Proxmox sent {sent} bytes of a file that has {size}, so the backup may be damaged. \
                     proxmox_recent_tasks shows why its task of type pbs-download failed. Try an older backup with `before`."
                );
                return Err(Error::new(Kind::BadReply, message));
            }
            self.shell.receive(&["append", private, &sent.to_string()], piece).await?;
            if is_last {
                return Ok(());
            }
            reader.report_progress(format!("Restored {} of {} MiB", sent >> 20, size >> 20));
        }
    }

    async fn finish(&self, archive: &Archive<'_>, file: &Entry, private: &str) -> Result<String> {
        let (owner, mode) = self.present.clone().unwrap_or_default();
        let (mode, mtime) = (format!("{mode:o}"), file.mtime.unwrap_or_default().to_string());
        let restore = archive.restore;
        self.shell
            .receive(
                &["finish", private, &restore.new_name, &mtime, &owner, &mode, &restore.path],
                Vec::new(),
            )
            .await
    }
}

impl Shell<'_> {
    /// No cancel ends these commands, so that the private folder is always removed.
    async fn receive(&self, arguments: &[&str], input: Vec<u8>) -> Result<String> {
        let argv =
            Argv::script(include_str!("scripts/receive.sh"), arguments.iter().map(|word| word.to_string()));
        self.run(argv, input, &Cancellation::default()).await
    }

    async fn run(&self, argv: Argv, input: Vec<u8>, cancellation: &Cancellation) -> Result<String> {
        let command = GuestCommand {
            route: self.route.clone(),
            argv,
            input: Input::Content(input),
            timeout: COMMAND_TIME_LIMIT,
            keep: Some(LONGEST_OUTPUT),
        };
        let finished = command.run(self.reader, self.permit, cancellation).await?;
        if finished.exit_code != 0 {
            let cause = finished.stderr.excerpt(2000).text;
            return Err(Error::blocked(format!(
                "Could not write the file in {}: {}",
                self.route.guest,
                cause.trim()
            )));
        }
        Ok(String::from_utf8_lossy(&finished.stdout.into_whole().unwrap_or_default()).into_owned())
    }

    fn unreadable(&self, printed: &str) -> Error {
        let message =
            format!("{} printed what neither GNU nor BusyBox would: {}", self.route.guest, quoted(printed));
        Error::new(Kind::BadReply, message)
    }
}

/// From what `df -Pk` prints. A device's name can hold spaces, so the figure is found by the percentage after it.
fn free_bytes_in(df: &str) -> Option<u64> {
    let mut pairs = df.lines().nth(1)?.split_whitespace().tuple_windows();
    let (free, _) = pairs.find(|(_, next): &(&str, &str)| next.ends_with('%'))?;
    free.parse::<u64>().ok()?.checked_mul(1024)
}
