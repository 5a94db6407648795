//! The one place where the server calls the emulator: for `--demo`, and for what a recording must know of it.

use std::collections::BTreeMap;

use fake_pve::{Cluster, FakePve, Options};

use crate::config::ConfigError;

/// Serves until it is dropped.
pub struct Demo(FakePve);

impl Demo {
    pub async fn start(cluster: &str) -> Result<Self, ConfigError> {
        let failed = |cause: &dyn std::fmt::Display| ConfigError::new("--demo", cause.to_string());
        let cluster = Cluster::load(cluster).map_err(|cause| failed(&cause))?;
        FakePve::start(cluster, Options { journal: false, ..Options::default() })
            .await
            .map(Self)
            .map_err(|cause| failed(&cause))
    }

    pub fn vars(&self) -> BTreeMap<String, String> {
        self.0.env()
    }
}

/// Whether `--demo` could load this text.
pub fn check_file(text: &str) -> Result<(), impl std::fmt::Display> {
    Cluster::parse(text, "the recording").map(drop)
}

/// Whether the emulator has this role without a cluster file's defining it.
pub fn has_role(name: &str) -> bool {
    fake_pve::state::roles::BUILT_IN_ROLES.contains(&name)
}

/// The token that the emulator hands out unless a cluster file names another.
pub fn usual_token() -> String {
    Cluster::default().login.token
}
