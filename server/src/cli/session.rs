//! The command line's one way to a cluster. The engine itself stays in here, so that commands can only read.

use clap::ArgMatches;

use crate::{
    config::ConfigError,
    engine::Inspector,
    launch::{Launched, Options},
};

pub(super) struct Session {
    inspector: Inspector,
    /// Also keeps the emulator of `--demo` serving.
    launched: Launched,
}

impl Session {
    /// To one cluster.
    pub(super) async fn open(options: &Options) -> Result<Self, ConfigError> {
        let session = Self::open_all(options).await?;
        match &session.cluster_names()[..] {
            [] => Ok(session),
            names => {
                Err(ConfigError::new("--cluster", format!("not given; name one of {}", names.join(", "))))
            }
        }
    }

    pub(super) async fn open_all(options: &Options) -> Result<Self, ConfigError> {
        let launched = options.for_reading().launch().await?;
        Ok(Self { inspector: Inspector::of_all(launched.engines.clone()), launched })
    }

    /// None, unless there are several.
    pub(super) fn cluster_names(&self) -> Vec<&str> {
        self.launched.engines.names()
    }
}

impl std::ops::Deref for Session {
    type Target = Inspector;

    fn deref(&self) -> &Inspector {
        &self.inspector
    }
}

/// The cluster that `--demo` names. A build without the emulator has no such flag.
pub(super) fn demo(given: &ArgMatches) -> Option<&String> {
    given.try_get_one("demo").ok().flatten()
}

pub(super) fn options(given: &ArgMatches) -> Options {
    let mut options = Options::with_demo(demo(given).cloned());
    [options.config, options.cluster] =
        ["config", "cluster"].map(|flag| given.get_one::<String>(flag).cloned());
    options
}
