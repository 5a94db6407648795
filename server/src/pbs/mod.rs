//! What the values of Proxmox Backup Server mean. Nothing here reaches the network.

mod datastore;
mod job;
mod operations;
mod prune;
mod refusal;
mod rights;
mod snapshot;
#[cfg(test)]
mod tests;

use std::sync::{Arc, LazyLock};

use url::Url;

use crate::pve::{
    Endpoint,
    methods::{Method, parse_table},
};
pub(crate) use datastore::{Availability, Datastore};
pub(crate) use job::{Job, JobKind, node_name};
pub(crate) use operations::{Action, BackupOperation, mark_of};
pub(crate) use prune::Retention;
pub(crate) use refusal::{advice, cause_of};
pub(crate) use rights::{DATASTORE_AUDIT, Rights, acl_path};
pub(crate) use snapshot::{Snapshot, TaskOrigin};

/// The name of the backup server that variables describe. As a `target`, it also stands for a client's only one.
pub(crate) const USUAL_NAME: &str = "pbs";

/// What a token needs to see everything: paths, each with a role and the privileges that tell whether it is held.
pub(crate) const MONITORING: [(&str, &str, &[&str]); 2] =
    [("/", "Audit", &["Sys.Audit", "Datastore.Audit"]), ("/remote", "RemoteAudit", &["Remote.Audit"])];

/// A backup server that a client may use.
#[derive(Clone, Debug)]
pub(crate) struct BackupServer {
    pub name: Arc<str>,
    /// Never empty.
    pub urls: Vec<Url>,
    /// The fingerprints that its certificate is pinned to, as `AB:CD:...`.
    pub pins: Vec<String>,
    pub token_id: String,
}

impl BackupServer {
    pub(crate) fn label(&self) -> String {
        format!("backup server {}", self.name)
    }

    /// The same path and parameters, on this server.
    pub(crate) fn at(&self, endpoint: Endpoint) -> Endpoint {
        endpoint.on_backup_server(self.name.clone())
    }

    /// The commands that give its token a role.
    pub(crate) fn grant_advice(&self, path: &str, role: &str) -> String {
        grant_advice(&self.token_id, path, role)
    }
}

/// A token never holds more than its user, so each of the two gets the role.
pub(crate) fn grant_commands(token_id: &str, path: &str, role: &str) -> [String; 2] {
    let quote = |word| shlex::try_quote(word).unwrap_or_default();
    let user = token_id.split('!').next().unwrap_or_default();
    [user, token_id].map(|holder| {
        format!("proxmox-backup-manager acl update {} {role} --auth-id {}", quote(path), quote(holder))
    })
}

fn grant_advice(token_id: &str, path: &str, role: &str) -> String {
    // The roles on a path replace those from above, so the commands alone could take rights away.
    let caution = if path == "/" { "" } else { " (also grant there any role that either inherits)" };
    format!(
        "To grant it, run on the backup server{caution}: {}",
        grant_commands(token_id, path, role).join("; ")
    )
}

/// Every row of `table.txt`, in the order of the file.
pub(crate) fn methods() -> &'static [Method] {
    static ROWS: LazyLock<Vec<Method>> = LazyLock::new(|| parse_table(include_str!("table.txt")));
    &ROWS
}
