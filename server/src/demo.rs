//! The emulator of `--demo`, and what a recording must know of it. Only a rehearsal uses the emulator besides.

use std::{collections::BTreeMap, path::Path};

use fake_pve::{Cluster, FakePve, Options};

use crate::{config::ConfigError, error::quoted};

/// Serves until it is dropped.
pub(crate) struct Demo(FakePve);

impl Demo {
    pub(crate) async fn start(cluster: &str) -> Result<Self, ConfigError> {
        let failed = |cause: &dyn std::fmt::Display| ConfigError::new("--demo", cause.to_string());
        let cluster = Cluster::load(cluster).map_err(|cause| failed(&cause))?;
        FakePve::start(cluster, Options { journal: false, pbs: true, ..Options::default() })
            .await
            .map(Self)
            .map_err(|cause| failed(&cause))
    }

    pub(crate) fn vars(&self) -> BTreeMap<String, String> {
        self.0.env()
    }
}

/// The clusters of `--demo`, each after its name: that of a built-in one, or a file's without its extension.
pub(crate) fn clusters_in(list: &str) -> Result<Vec<(String, &str)>, ConfigError> {
    let sources =
        if Path::new(list).exists() { vec![list] } else { list.split(',').map(str::trim).collect() };
    let mut named: Vec<(String, _)> = Vec::new();
    for source in sources {
        let name = Path::new(source).file_stem().unwrap_or_default().to_string_lossy().into_owned();
        if named.iter().any(|(other, _)| *other == name) {
            return Err(ConfigError::new("--demo", format!("two clusters are called {}", quoted(&name))));
        }
        named.push((name, source));
    }
    Ok(named)
}

/// Whether `--demo` could load this text.
pub(crate) fn check_file(text: &str) -> Result<(), impl std::fmt::Display> {
    Cluster::parse(text, "the recording").map(drop)
}

/// Whether the emulator has this role without a cluster file's defining it.
pub(crate) fn has_role(name: &str) -> bool {
    fake_pve::state::roles::BUILT_IN_ROLES.contains(&name)
}

/// The token that the emulator hands out unless a cluster file names another.
pub(crate) fn usual_token() -> String {
    Cluster::default().login.token
}
