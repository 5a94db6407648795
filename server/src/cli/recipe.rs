//! `token-recipe`: the `pveum` commands that make a token with no more privileges than a level needs.

mod pbs;

use clap::Args;
use serde_json::json;

use super::{
    output::{self, Failure},
    privileges::{Level, Major},
    session::Session,
};
use crate::{
    config::{IgnoredFinding, connection::is_token_id},
    engine::api,
    launch::Options,
};

/// Print the commands that make a least-privilege token
#[derive(Args)]
pub(super) struct Recipe {
    /// How much the token may do
    #[arg(ignore_case = true)]
    level: Level,
    /// The major version of Proxmox VE [default: the configured cluster's, or else 9]
    #[arg(long, value_name = "VERSION")]
    pve: Option<Major>,
    /// Make it on Proxmox Backup Server
    #[arg(long, conflicts_with = "pve")]
    pbs: bool,
    /// The token to make [default: mcp-LEVEL@pve!mcp, or mcp-LEVEL@pbs!mcp]
    #[arg(long, value_name = "USER@REALM!NAME", value_parser = token_id)]
    token_id: Option<String>,
}

fn token_id(text: &str) -> Result<String, &'static str> {
    // pveum would take these for an option, or for a list of several users.
    let is_one_operand = !text.starts_with('-') && !text.contains([',', ';', ':', '/']);
    let is_valid = is_token_id(text) && is_one_operand;
    is_valid.then(|| text.to_owned()).ok_or("expected user@realm!name, such as mcp@pve!laptop")
}

impl Recipe {
    pub(super) async fn print(self, options: &Options, as_json: bool) -> Result<(), Failure> {
        if self.pbs {
            return pbs::print(self.level, self.token_id, as_json);
        }
        let major = match self.pve {
            Some(major) => major,
            None => configured_major(options).await.unwrap_or_else(|| {
                output::note("note: no cluster answered, so this is for Proxmox VE 9. For 8, add --pve 8.");
                Major::V9
            }),
        };
        let level = self.level;
        let token = self.token_id.unwrap_or_else(|| format!("mcp-{}@pve!mcp", level.name()));
        let commands = commands(level, major, &token);
        if as_json {
            return output::print_json(&json!({
                "level": level.name(), "pve": major as u8, "token_id": token,
                "privileges": level.privileges(major), "commands": commands,
            }));
        }
        let lines = [introduction(level, major), commands, closing(level, &token)];
        output::print(&lines.map(|part| part.join("\n") + "\n").join("\n"))
    }
}

async fn configured_major(options: &Options) -> Option<Major> {
    let reader = Session::open(options).await.ok()?.reader().ok()?;
    Some(Major::nearest(&reader.get(api!["version"]).await.ok()?).0)
}

/// The token has privilege separation, so it gets the role beside its user and never more than that role.
fn commands(level: Level, major: Major, token: &str) -> Vec<String> {
    let (user, name) = token.rsplit_once('!').unwrap_or_default();
    let role = format!("Mcp{level:?}");
    let privileges = Vec::from_iter(level.privileges(major)).join(",");
    let commands: [&[&str]; 4] = [
        &["pveum", "role", "add", &role, "--privs", &privileges],
        &["pveum", "user", "add", user, "--comment", "For proxmox-mcp"],
        &["pveum", "user", "token", "add", user, name, "--privsep", "1"],
        &["pveum", "acl", "modify", "/", "--roles", &role, "--users", user, "--tokens", token],
    ];
    commands.iter().map(|words| output::shell_line(words)).collect()
}

fn introduction(level: Level, major: Major) -> Vec<String> {
    let list = |title: &str, wanted: &dyn Fn(Level) -> bool| {
        let abilities = major.abilities().filter(|ability| wanted(ability.level));
        let lines: Vec<_> = abilities.map(|ability| format!("#   {}", ability.words)).collect();
        if lines.is_empty() { lines } else { [vec![format!("# {title}")], lines].concat() }
    };
    let (can, caution) = match level {
        Level::Read => (
            list("It can read, but it cannot:", &|needed| needed == Level::Operate),
            "Proxmox shows backups only to a token that may also delete them, so this one sees none.",
        ),
        Level::Operate => (
            list("It can read, and:", &|needed| needed == Level::Operate),
            "Proxmox has no narrower privileges: a rollback, a restore or a disk edit can erase data.",
        ),
        Level::Admin => (
            list("It can read, and:", &|needed| needed > Level::Read),
            "A token that may change ACLs can grant itself anything.",
        ),
    };
    let title = format!("# A token of level {} for Proxmox VE {}.", level.name(), major as u8);
    let cannot = match level {
        Level::Read => list("Nor can it:", &|needed| needed == Level::Admin),
        _ => list("It cannot:", &|needed| needed > level),
    };
    let ending = vec![format!("# {caution}"), "#".into(), "# Run these as root on any node:".into()];
    [vec![title], can, cannot, ending].concat()
}

fn closing(level: Level, token: &str) -> Vec<String> {
    let mut lines = vec![
        "# The third command shows the secret, once. Then, where the server is to run:".to_owned(),
        format!("#   export PROXMOX_TOKEN_ID={}", output::shell_line(&[token])),
        "#   export PROXMOX_TOKEN_SECRET=...".to_owned(),
        "#   proxmoxctl doctor".to_owned(),
        "# A Proxmox Backup Server takes a token of its own: add --pbs for those commands.".to_owned(),
    ];
    if level == Level::Read {
        lines.extend([
            "# This token cannot list guests' disks, so health stays `incomplete`. To do without the check that they exist:".to_owned(),
            format!("#   export PROXMOX_HEALTH_IGNORE='{}'", IgnoredFinding::UNLISTED_DISKS),
        ]);
    } else {
        lines.push(
            "# With an SSH key, VM.Console lets the toolset `guest` run commands inside guests.".to_owned(),
        );
    }
    lines
}
