//! The server's settings. This module is the only reader of the environment.

mod backup_servers;
pub(crate) mod connection;
mod controls;
mod file;
pub(crate) mod http;
mod ignored;
mod keys;
mod layers;
mod ssh;
mod toolset;
mod vars;

use std::{collections::BTreeMap, time::Duration};

use crate::product::Product;
pub(crate) use backup_servers::BackupServerSettings;
pub(crate) use connection::{Connection, Fingerprint, Trust};
pub use controls::Tier;
pub(crate) use controls::{Controls, KnownNames, ProtectRule, TerminalApproval, check_names};
pub(crate) use file::{NAME_RULE, Section, is_name};
pub(crate) use ignored::IgnoredFinding;
pub(crate) use layers::Settings;
pub(crate) use ssh::{HostKeyFiles, SSH_PORT, Ssh, SshAddress, SshLogin};
pub use toolset::Toolset;
pub use vars::{ConfigError, Vars};
pub(crate) use vars::{read_text, shown_path};

#[derive(Debug)]
pub struct Config {
    pub(crate) connection: Connection,
    /// All of them, by name. The controls may leave a client fewer.
    pub(crate) backup_servers: Vec<(String, Connection)>,
    pub(crate) controls: Controls,
    pub(crate) ssh: Ssh,
    /// The deadline of one request.
    pub(crate) timeout: Duration,
    /// The most characters in one result.
    pub(crate) result_budget: usize,
}

impl Config {
    /// Whether some calls need a person's approval.
    pub fn asks_for_approval(&self) -> bool {
        self.controls.approval_from.is_some()
    }

    /// Whether the operator has allowed tier 3.
    pub fn is_destructive_enabled(&self) -> bool {
        self.controls.destructive_enabled
    }

    pub(crate) fn read(vars: Vars, names: &KnownNames) -> Result<Self, ConfigError> {
        Self::with_controls(vars, Controls::read(&[vars], names)?, &BackupServerSettings::all(vars, &[]))
    }

    fn with_controls(
        vars: Vars,
        controls: Controls,
        backup_servers: &[BackupServerSettings],
    ) -> Result<Self, ConfigError> {
        let connection = Connection::read(vars, Product::Pve)?;
        let backup_servers =
            backup_servers.iter().map(|server| Ok((server.name.clone(), server.connection()?)));
        Ok(Self {
            controls,
            backup_servers: backup_servers.collect::<Result<_, ConfigError>>()?,
            ssh: Ssh::read(vars, &connection.url)?,
            connection,
            timeout: timeout(vars)?,
            result_budget: vars.number(
                "PROXMOX_MAX_RESULT_CHARS",
                "characters",
                4_000..=100_000_000,
                30_000,
            )?,
        })
    }
}

pub(crate) const USUAL_TIMEOUT: Duration = Duration::from_secs(35);

pub(crate) fn timeout(vars: Vars) -> Result<Duration, ConfigError> {
    let seconds = vars.number("PROXMOX_TIMEOUT", "seconds", 0.1..=3600.0, USUAL_TIMEOUT.as_secs_f64())?;
    Ok(Duration::from_secs_f64(seconds))
}

/// The process's variables. Bytes that are not UTF-8 are replaced, so that such a value is refused and not ignored.
#[expect(clippy::disallowed_methods, reason = "the one reader of the environment")]
pub fn environment() -> BTreeMap<String, String> {
    let variables = std::env::vars_os()
        .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
    crate::system::with_usual_variables(variables.collect())
}

/// The variables that cannot lead to a real host, which are all that the demo keeps.
#[cfg(feature = "demo")]
pub(crate) fn without_connection(vars: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    const ALSO_KEPT: [&str; 3] = ["timeout", "exec_backend", "ssh_max_output_bytes"];
    let names = keys::all().filter(|(key, scope)| *scope == keys::Scope::Anywhere || ALSO_KEPT.contains(key));
    let kept = names
        .map(|(key, _)| keys::variable_of(key))
        .filter_map(|name| Some((name.clone(), vars.get(&name)?.clone())));
    // HOME goes too, so a `~` in this path is resolved first.
    let audit_log = Vars(vars).path("PROXMOX_AUDIT_LOG");
    kept.chain(audit_log.map(|path| ("PROXMOX_AUDIT_LOG".to_owned(), path.display().to_string()))).collect()
}

/// This program's own variables, with paths that hold in any folder.
pub(crate) fn portable(vars: Vars) -> BTreeMap<String, String> {
    let is_other_path = |name: &str| ["PROXMOX_CONFIG", connection::EXTRA_ROOTS].contains(&name);
    let entries =
        vars.0.keys().filter(|name| keys::is_variable(name) || is_other_path(name)).filter_map(|name| {
            let value = match is_other_path(name) || keys::is_path(&keys::key_of(name)) {
                true => std::path::absolute(vars.path(name)?).ok()?.display().to_string(),
                false => vars.get(name)?.to_owned(),
            };
            Some((name.clone(), value))
        });
    entries.collect()
}

/// How much goes to stderr.
pub(crate) fn log_level(vars: &BTreeMap<String, String>) -> Result<tracing::Level, ConfigError> {
    use tracing::Level;
    let levels =
        [("error", Level::ERROR), ("warn", Level::WARN), ("info", Level::INFO), ("debug", Level::DEBUG)];
    Ok(Vars(vars).choice("PROXMOX_LOG", &levels)?.unwrap_or(Level::WARN))
}
