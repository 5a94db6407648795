//! The command line's one way to a cluster. The engine itself stays in here, so that commands can only read.

use clap::ArgMatches;

use crate::{
    config::ConfigError,
    engine::Inspector,
    launch::{Launched, Options},
};

pub struct Session {
    inspector: Inspector,
    /// Keeps the emulator of `--demo` serving.
    _launched: Launched,
}

impl Session {
    pub async fn open(options: &Options) -> Result<Self, ConfigError> {
        let launched = options.for_reading().launch().await?;
        Ok(Self { inspector: Inspector::new(launched.engine.clone()), _launched: launched })
    }
}

impl std::ops::Deref for Session {
    type Target = Inspector;

    fn deref(&self) -> &Inspector {
        &self.inspector
    }
}

/// The cluster that `--demo` names. A build without the emulator has no such flag.
pub fn demo(given: &ArgMatches) -> Option<&String> {
    given.try_get_one("demo").ok().flatten()
}

pub fn options(given: &ArgMatches) -> Options {
    Options::with_demo(demo(given).cloned())
}
