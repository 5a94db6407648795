//! What all clients of one cluster share. It knows no tool, plan or policy.

mod cancellation;
pub(super) mod command;
mod echoes;
pub(super) mod hints;
pub(super) mod http;
pub(super) mod ssh;

use std::time::Duration;

use secrecy::ExposeSecret;

use crate::config::{Connection, Ssh};
pub(super) use cancellation::Cancellation;
pub(super) use echoes::Echoes;

pub(crate) struct Cluster {
    pub(super) api: http::Api,
    pub(super) ssh: ssh::Client,
    pub(super) ssh_settings: Ssh,
    pub(super) hints: hints::Hints,
    /// Held while a plan that addresses things by position is applied.
    pub(super) turn: tokio::sync::Mutex<()>,
}

impl Cluster {
    /// Opens no connection.
    pub fn new(connection: Connection, ssh: Ssh, timeout: Duration) -> Self {
        Self {
            api: http::Api::new(connection, timeout),
            ssh: ssh::Client::new(ssh.clone()),
            ssh_settings: ssh,
            hints: hints::Hints::default(),
            turn: Default::default(),
        }
    }

    pub(super) fn token_secret(&self) -> &str {
        self.api.connection().token_secret.expose_secret()
    }
}
