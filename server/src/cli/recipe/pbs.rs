//! `token-recipe --pbs`: the commands that make a token on Proxmox Backup Server.

use serde_json::json;

use crate::cli::{
    output::{self, Failure, shell_line},
    privileges::Level,
};
use crate::pbs::{MONITORING, grant_commands};

/// The roles on a path replace those from above, so each path has all that it needs.
fn grants(level: Level) -> Vec<(&'static str, &'static str)> {
    let monitoring = MONITORING.map(|(path, role, _)| (path, role)).to_vec();
    match level {
        Level::Read => monitoring,
        Level::Operate => {
            let more = vec![("/datastore", "DatastoreAdmin"), ("/remote", "RemoteSyncOperator")];
            [monitoring, more].concat()
        }
        Level::Admin => vec![("/", "Admin")],
    }
}

fn abilities(level: Level) -> &'static str {
    match level {
        Level::Read => {
            "It sees every datastore, snapshot, job and task, but no backup's files, and changes nothing."
        }
        Level::Operate => {
            "It can also verify, pull, read backups, prune and forget. No narrower role runs jobs on all backups."
        }
        Level::Admin => "It can do everything, which includes destroying a datastore.",
    }
}

pub(super) fn print(level: Level, token: Option<String>, as_json: bool) -> Result<(), Failure> {
    let token = token.unwrap_or_else(|| format!("mcp-{}@pbs!mcp", level.name()));
    let (user, name) = token.rsplit_once('!').unwrap_or_default();
    let mut commands = vec![
        shell_line(&["proxmox-backup-manager", "user", "create", user, "--comment", "For proxmox-mcp"]),
        shell_line(&["proxmox-backup-manager", "user", "generate-token", user, name]),
    ];
    commands.extend(grants(level).into_iter().flat_map(|(path, role)| grant_commands(&token, path, role)));
    if as_json {
        let grants: Vec<_> =
            grants(level).iter().map(|(path, role)| json!({ "path": path, "role": role })).collect();
        let recipe =
            json!({ "level": level.name(), "token_id": token, "grants": grants, "commands": commands });
        return output::print_json(&recipe);
    }
    let lines = [
        format!("# A token of level {} for Proxmox Backup Server.", level.name()),
        format!("# {}", abilities(level)),
        "#\n# Run these as root on the backup server:\n".to_owned(),
        commands.join("\n"),
        "\n# The second command shows the secret, once. Then, where the server is to run:".to_owned(),
        "#   export PROXMOX_PBS_URL=https://HOST:8007".to_owned(),
        format!("#   export PROXMOX_PBS_TOKEN_ID={}", shell_line(&[&token])),
        "#   export PROXMOX_PBS_TOKEN_SECRET=...\n#   proxmoxctl doctor\n".to_owned(),
    ];
    output::print(&lines.join("\n"))
}
