//! What a token holds on a backup server. The server leaves out of its lists whatever the token may not audit.

use std::collections::BTreeMap;

use serde_json::Value;

use super::BackupServer;
use crate::pve::Row;

pub(crate) const DATASTORE_AUDIT: &str = "Datastore.Audit";

pub(crate) struct Rights {
    server: BackupServer,
    /// The privileges on each path that has an ACL, each with whether it propagates. Other paths inherit.
    by_path: BTreeMap<String, Value>,
}

/// The ACL path of a namespace. The root namespace, whose name is empty, has the path of its datastore.
pub(crate) fn acl_path(datastore: &str, namespace: &str) -> String {
    format!("/datastore/{datastore}/{namespace}").trim_end_matches('/').to_owned()
}

impl Rights {
    /// From the replies of `/access/permissions` and `/access/acl`.
    pub(crate) fn new(server: BackupServer, mut by_path: BTreeMap<String, Value>, acl: &[Value]) -> Self {
        // The server leaves out a path on which the token holds nothing, which would then seem to inherit.
        for entry in acl {
            by_path.entry(entry.text("path").to_owned()).or_default();
        }
        Self { server, by_path }
    }

    pub(crate) fn holds(&self, path: &str, privilege: &str) -> bool {
        match self.by_path.get(path) {
            Some(held) => held.get(privilege).is_some(),
            None => path.rsplit_once('/').is_some_and(|(parent, _)| self.holds_below(parent, privilege)),
        }
    }

    fn holds_below(&self, path: &str, privilege: &str) -> bool {
        match self.by_path.get(path) {
            Some(held) => held.flag(privilege),
            None => path.rsplit_once('/').is_some_and(|(parent, _)| self.holds_below(parent, privilege)),
        }
    }

    /// Says that the token lacks the privilege and which role gives it, unless the token holds it.
    pub(crate) fn lack(&self, path: &str, privilege: &str) -> Option<String> {
        (!self.holds(path, privilege)).then(|| self.advice(path, privilege))
    }

    fn advice(&self, path: &str, privilege: &str) -> String {
        let role = match privilege {
            DATASTORE_AUDIT => "DatastoreAudit",
            "Sys.Audit" => "Audit",
            "Remote.Audit" => "RemoteAudit",
            "Remote.Read" => "RemoteSyncOperator",
            "Remote.DatastoreBackup" => "RemoteSyncPushOperator",
            _ => "DatastoreAdmin",
        };
        let token = &self.server.token_id;
        format!("The token {token} lacks {privilege} on {path}. {}", self.server.grant_advice(path, role))
    }

    /// Why datastores, namespaces or their jobs may be missing from the server's lists.
    pub(crate) fn hides_datastores(&self) -> Option<String> {
        // Without the whole ACL, an entry that takes all rights on one datastore would go unnoticed.
        let acl_is_partial = || self.lack("/access/acl", "Sys.Audit").map(|_| self.advice("/", "Sys.Audit"));
        self.hides_below("/datastore", DATASTORE_AUDIT).or_else(acl_is_partial)
    }

    /// Why sync jobs with other servers may be missing from the server's list.
    pub(crate) fn hides_remotes(&self) -> Option<String> {
        self.hides_below("/remote", "Remote.Audit")
    }

    fn hides_below(&self, top: &str, privilege: &str) -> Option<String> {
        let below = self.by_path.keys().map(String::as_str).filter(|path| path.starts_with(top));
        let closed = std::iter::once(top).chain(below).find(|path| !self.holds_below(path, privilege))?;
        Some(self.advice(closed, privilege))
    }
}
