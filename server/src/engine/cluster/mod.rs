//! What all clients of one cluster share. It knows no tool, plan or policy.

mod cancellation;
pub(super) mod command;
pub(super) mod drains;
pub(super) mod hints;
pub(super) mod http;
mod picture;
mod redactor;
pub(super) mod ssh;
pub(super) mod vnc;

use std::{sync::Arc, time::Duration};

use secrecy::{ExposeSecret, SecretString};

use crate::config::{Connection, ProtectRule, Ssh, SshLogin};
pub(super) use cancellation::Cancellation;
pub(super) use redactor::Redactor;

pub(crate) struct Cluster {
    /// As the config file calls it.
    pub(super) name: Option<String>,
    pub(super) api: http::Api,
    /// By name. Each has connections and a token of its own.
    pub(super) backup_servers: Vec<(Arc<str>, http::Api)>,
    /// What is protected from every client. It also binds the calls of other clusters to a backup server.
    pub(super) protect: Vec<ProtectRule>,
    pub(super) ssh: ssh::Client,
    pub(super) ssh_settings: Ssh,
    pub(super) hints: hints::Hints,
    pub(super) drains: drains::Drains,
    /// Held while a plan that addresses things by position is applied.
    pub(super) turn: tokio::sync::Mutex<()>,
    /// Held during a console session. Each sets its VM's VNC password, and holds a whole screen in memory.
    pub(super) console_turn: tokio::sync::Mutex<()>,
    /// Held until a node's upgrade has begun, so that a second call finds the first one's run.
    pub(super) upgrade_turn: tokio::sync::Mutex<()>,
}

impl Cluster {
    /// Opens no connection.
    pub(crate) fn new(
        name: Option<String>,
        connection: Connection,
        backup_servers: Vec<(String, Connection)>,
        ssh: Ssh,
        timeout: Duration,
    ) -> Self {
        let connections = backup_servers.iter().map(|(_, connection)| connection).chain([&connection]);
        let secrets: Arc<[SecretString]> =
            connections.map(|connection| connection.token_secret.clone()).collect();
        let api_of = |connection| http::Api::new(connection, timeout, secrets.clone());
        Self {
            name,
            api: api_of(connection),
            backup_servers: backup_servers
                .into_iter()
                .map(|(name, server)| (name.into(), api_of(server)))
                .collect(),
            protect: Vec::new(),
            ssh: ssh::Client::new(ssh.clone()),
            ssh_settings: ssh,
            hints: hints::Hints::default(),
            drains: drains::Drains::default(),
            turn: Default::default(),
            console_turn: Default::default(),
            upgrade_turn: Default::default(),
        }
    }

    pub(crate) fn protecting(self, protect: Vec<ProtectRule>) -> Self {
        Self { protect, ..self }
    }

    /// The node that SSH dials first.
    pub(super) fn ssh_entry(&self) -> SshLogin {
        self.ssh_settings.entry_at(self.api.url())
    }

    /// The last look at a reply, a question or an audit record. Reads are masked as they arrive, but a caller's own
    /// arguments and a guest's output can still hold an API token's secret.
    pub(super) fn hide_token_secret(&self, value: &mut serde_json::Value) {
        for secret in self.api.token_secrets() {
            crate::pve::secrets::hide_everywhere(value, secret.expose_secret());
        }
    }
}
