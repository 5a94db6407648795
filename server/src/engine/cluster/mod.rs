//! What all clients of one cluster share. It knows no tool, plan or policy.

mod cancellation;
pub(super) mod command;
pub(super) mod hints;
pub(super) mod http;
mod picture;
mod redactor;
pub(super) mod ssh;
pub(super) mod vnc;

use std::time::Duration;

use secrecy::ExposeSecret;

use crate::config::{Connection, Ssh, SshLogin};
pub(super) use cancellation::Cancellation;
pub(super) use redactor::Redactor;

pub(crate) struct Cluster {
    /// As the config file calls it.
    pub(super) name: Option<String>,
    pub(super) api: http::Api,
    pub(super) ssh: ssh::Client,
    pub(super) ssh_settings: Ssh,
    pub(super) hints: hints::Hints,
    /// Held while a plan that addresses things by position is applied.
    pub(super) turn: tokio::sync::Mutex<()>,
    /// Held during a console session. Each sets its VM's VNC password, and holds a whole screen in memory.
    pub(super) console_turn: tokio::sync::Mutex<()>,
    /// Held until a node's upgrade has begun, so that a second call finds the first one's run.
    pub(super) upgrade_turn: tokio::sync::Mutex<()>,
}

impl Cluster {
    /// Opens no connection.
    pub(crate) fn new(name: Option<String>, connection: Connection, ssh: Ssh, timeout: Duration) -> Self {
        Self {
            name,
            api: http::Api::new(connection, timeout),
            ssh: ssh::Client::new(ssh.clone()),
            ssh_settings: ssh,
            hints: hints::Hints::default(),
            turn: Default::default(),
            console_turn: Default::default(),
            upgrade_turn: Default::default(),
        }
    }

    /// The node that SSH dials first.
    pub(super) fn ssh_entry(&self) -> SshLogin {
        self.ssh_settings.entry_at(self.api.url())
    }

    /// The last look at a reply, a question or an audit record. Reads are masked as they arrive, but a caller's own
    /// arguments and a guest's output can still hold the API token's secret.
    pub(super) fn hide_token_secret(&self, value: &mut serde_json::Value) {
        crate::pve::secrets::hide_everywhere(value, self.api.connection().token_secret.expose_secret());
    }
}
