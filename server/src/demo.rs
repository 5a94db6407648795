//! `--demo`: the one place where the server calls the emulator.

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
