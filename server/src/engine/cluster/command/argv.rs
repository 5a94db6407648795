//! The arguments that start a script in a guest. Scripts are constants: outside text is only ever an argument.

use std::time::Duration;

use crate::error::{Error, Result};

/// Printed on both streams just before the script starts.
pub(in crate::engine) const STARTED: &str = "proxmox-mcp:started";

/// What `pct exec` and the guest agent would pass on is the host's or a daemon's. The last folder is NixOS's.
const CLEAN_ENVIRONMENT: [&str; 7] = [
    "/usr/bin/env",
    "-i",
    "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/run/current-system/sw/bin",
    "HOME=/root",
    "USER=root",
    "LOGNAME=root",
    "LANG=C.UTF-8",
];

/// A program and its arguments.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Argv(pub Vec<String>);

impl Argv {
    /// Runs `script` with `arguments` as `$1`, `$2` and so on.
    pub fn script(script: &'static str, arguments: impl IntoIterator<Item = String>) -> Self {
        // The guest's `ps` shows it, and `pgrep -f` would match words in its comments.
        let lines: Vec<_> =
            script.lines().map(str::trim_start).filter(|line| !line.starts_with('#')).collect();
        Self(arguments.into_iter().collect()).after(&["/bin/sh", "-c", &lines.join("\n"), "sh"])
    }

    /// What was given to [`Self::script`].
    pub(in crate::engine) fn script_arguments(&self) -> &[String] {
        self.0.get(4..).unwrap_or_default()
    }

    /// Has the guest itself stop it after `limit`, which so holds even if the connection or this server goes.
    pub(in crate::engine) fn supervised(self, limit: Duration) -> Self {
        let limited = self.after(&[&limit.as_secs().to_string(), STARTED]);
        Self::script(
            include_str!("scripts/detach.sh"),
            Self::script(include_str!("scripts/supervise.sh"), limited.0).0,
        )
    }

    pub(in crate::engine) fn in_clean_environment(self) -> Self {
        self.after(&CLEAN_ENVIRONMENT)
    }

    /// The same command in ASCII alone. `pct` decodes its arguments by the node's locale, which may be C, and
    /// Proxmox does not say how it encodes them for the agent.
    pub fn in_ascii(self) -> Self {
        let escape = |byte: u8| match byte {
            b'\\' | 0x80.. => format!("\\0{byte:03o}"),
            _ => char::from(byte).to_string(),
        };
        if self.0.iter().all(|word| word.is_ascii()) {
            return self;
        }
        Self::script(
            include_str!("scripts/unescape.sh"),
            self.0.iter().map(|word| word.bytes().map(escape).collect()),
        )
    }

    pub(in crate::engine) fn after(self, words: &[&str]) -> Self {
        Self(words.iter().map(|word| word.to_string()).chain(self.0).collect())
    }

    /// As one line for a shell, which is all that SSH carries.
    pub fn line(&self) -> Result<String> {
        shlex::try_join(self.0.iter().map(String::as_str))
            .map_err(|_| Error::input("A command or path cannot hold a NUL character."))
    }
}
