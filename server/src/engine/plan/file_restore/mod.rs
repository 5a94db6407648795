//! Bringing one file from a backup server's snapshot into its guest, through Proxmox's `file-restore` API.
//!
//! Even a listing shows what is inside a guest, and for a VM it starts a small VM on the node. So the search for the
//! file is part of the step, and no preview makes it.

mod archive;
mod mounts;
mod search;
mod transfer;

use serde_json::{Value, json};

use super::{Action, Step, Target, description::StepDescription, guest::Route};
use crate::{
    engine::{cluster::Cancellation, gate::WritePermit, reader::Reader},
    error::{Error, Result, quoted},
    ids::{NodeName, Volid},
    pve::Guest,
};
use archive::{Archive, Entry};
use transfer::Inside;

pub(crate) struct FileRestore {
    pub guest: Guest,
    /// Without a way in, a folder can still be listed.
    pub route: Result<Route>,
    /// The node that reads the backup.
    pub node: NodeName,
    pub backup: Volid,
    /// Absolute, without `.`, `..` or a slash at its end. The root is empty.
    pub path: String,
    /// The file system of a VM that the caller has chosen, such as `scsi0/part/2`.
    pub filesystem: Option<String>,
    /// The name for the restored file, in the folder of `path`. It gets a number if it is taken.
    pub new_name: String,
}

impl Step {
    pub(crate) fn restore_file(restore: FileRestore, words: impl Into<String>) -> Self {
        let entered = Target::Guest(restore.guest.vmid);
        Self::new(Action::FileRestore(Box::new(restore)), words).touching([entered])
    }
}

impl FileRestore {
    /// Gives what there is to say of the restored file, or a folder's `entries`.
    pub(in crate::engine) async fn run(
        &self,
        reader: &Reader,
        permit: &WritePermit,
        cancellation: &Cancellation,
    ) -> Result<Value> {
        let inside = match &self.route {
            Ok(route) => Ok(Inside::examine(reader, permit, route, &self.path, cancellation).await?),
            Err(error) => Err(error.clone()),
        };
        let archive = Archive { reader, permit, restore: self };
        let search = Box::pin(search::find(&archive, inside.as_ref().ok()));
        let found = reader.unless_cancelled(search).await?;
        let mut reply = match found.entry.kind.as_str() {
            "f" => inside?.receive(&archive, &found.entry).await?,
            _ if found.entry.is_folder() => listing(archive.list(&found.entry.filepath).await?),
            kind => return Err(self.not_a_plain_file(kind)),
        };
        if let Some(filesystem) = found.filesystem {
            reply["filesystem"] = filesystem.into();
        }
        if found.path != self.path {
            reply["path_in_backup"] = found.path.into();
        }
        Ok(reply)
    }

    /// Proxmox gives these only as a zip archive, which holds no data for them.
    fn not_a_plain_file(&self, kind: &str) -> Error {
        let (path, backup) = (quoted(&self.path), &self.backup);
        Error::blocked(match kind {
            "l" => format!(
                "In {backup}, {path} is or leads through a symbolic link, and Proxmox does not tell where that points. \
                 Pass the path of the file itself."
            ),
            "h" => format!(
                "In {backup}, {path} is a further name (a hard link) of another file, and Proxmox restores the data only \
                 under the first name. Pass that name."
            ),
            _ => format!(
                "In {backup}, {path} is a device, a pipe or a socket, and so has no content to restore."
            ),
        })
    }

    pub(in crate::engine) fn describe(&self, step: &mut StepDescription) {
        step.via = self.route.as_ref().ok().map(Route::to_string);
        let arguments = [self.backup.to_string(), self.path.clone(), self.new_name.clone()];
        step.arguments = Some(arguments.into_iter().chain(self.filesystem.clone()).collect());
    }
}

fn listing(mut entries: Vec<Entry>) -> Value {
    entries.sort_by_cached_key(Entry::name);
    let rows = entries.iter().map(
        |entry| json!({ "name": entry.name(), "kind": entry.kind, "size": entry.size, "mtime": entry.mtime }),
    );
    json!({ "count": entries.len(), "entries": rows.collect::<Vec<_>>() })
}
