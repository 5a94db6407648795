//! Why a backup server refused a request, and what to do about it. It answers in plain text, and mostly with 400.

use super::grant_advice;
use crate::error::Cause;

/// For each privilege, the narrowest built-in role that has it.
const ROLES: [(&str, &str); 12] = [
    ("Sys.Audit", "Audit"),
    ("Datastore.Audit", "DatastoreAudit"),
    ("Datastore.Read", "DatastoreReader"),
    ("Datastore.Verify", "DatastoreReader"),
    ("Datastore.Backup", "DatastoreBackup"),
    ("Datastore.Prune", "DatastorePowerUser"),
    ("Datastore.Modify", "DatastoreAdmin"),
    ("Remote.Audit", "RemoteAudit"),
    ("Remote.Read", "RemoteSyncOperator"),
    ("Remote.Modify", "RemoteAdmin"),
    ("Tape.Audit", "TapeAudit"),
    ("Tape.Modify", "TapeAdmin"),
];

pub(crate) fn cause_of(message: &str) -> Option<Cause> {
    let starts = |words: &str| message.starts_with(words);
    if starts("datastore '") && message.contains("' is unavailable: ") {
        Some(Cause::Maintenance)
    } else if starts("unable to open chunk store") {
        Some(Cause::StoreBroken)
    } else if starts("detected modified configuration") {
        Some(Cause::StaleDigest)
    } else if starts("ENOENT") || starts("no such ") || message.contains("No such file or directory") {
        Some(Cause::Missing)
    } else {
        None
    }
}

/// `None` where the text says enough, or where the advice is the same for both products.
pub(crate) fn advice(status: u16, cause: Option<Cause>, text: &str, token: &str) -> Option<String> {
    if let Some((path, privilege)) = missing_privilege(text) {
        let role = ROLES.iter().find(|(held, _)| *held == privilege).map_or("Admin", |(_, role)| role);
        return Some(format!(
            "The token {token} lacks {privilege} on {path}, which the role {role} has. {}",
            grant_advice(token, path, role)
        ));
    }
    let is_denied = ["permission check failed", "backup owner check failed", "task access not allowed"]
        .iter()
        .any(|words| text.starts_with(words));
    Some(match (status, cause) {
        _ if is_denied => format!(
            "The backup server does not say which privilege {token} lacks. GET /access/permissions shows what it \
             holds, and `proxmoxctl token-recipe` prints the commands for each level."
        ),
        (404, _) if text.starts_with("Path '") => {
            "This version of the backup server may lack the method; GET /version gives its version.".to_owned()
        }
        (_, Some(Cause::Maintenance)) => {
            "GET /admin/datastore shows each datastore's mode. PUT /config/datastore/{name} with `delete: \
             maintenance-mode` ends it, once the reason for it has passed."
                .to_owned()
        }
        (_, Some(Cause::StoreBroken)) => {
            "The datastore's disk is probably not mounted. Look at it on the backup server.".to_owned()
        }
        (_, Some(Cause::Missing)) => {
            "The datastore, namespace, snapshot or job is not there. A request covers one namespace: without `ns`, \
             the root."
                .to_owned()
        }
        _ => return None,
    })
}

/// From `... missing <Priv>|<Priv> on <path>`, where any one of the privileges is enough. Some handlers quote both.
fn missing_privilege(text: &str) -> Option<(&str, &str)> {
    let rest = text
        .strip_prefix("permission check failed - missing ")
        .or(text.strip_prefix("missing permissions "))?;
    let (privileges, path) = rest.split_once(" on ")?;
    let (privilege, path) =
        (privileges.split('|').next()?.trim_matches('\''), path.trim().trim_matches('\''));
    let is_privilege = privilege.chars().all(|c| c.is_ascii_alphabetic() || c == '.');
    (path.starts_with('/') && is_privilege).then_some((path, privilege))
}
