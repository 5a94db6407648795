//! Advice that was written for a model, in the words of this program.

use std::sync::LazyLock;

use heck::ToKebabCase;
use regex_lite::{Captures, Regex};

use super::{short_name, shortcuts, tool_named};
use crate::{
    engine::{Tier, Tool},
    launch::Options,
};

/// This program as it was started. A command that it prints must lead to the same settings and cluster.
#[derive(Default)]
pub(super) struct Program {
    flags: Vec<String>,
}

impl Program {
    /// `cluster` is the one that the advice is about, where a command covers several.
    pub(super) fn new(options: &Options, cluster: Option<&str>) -> Self {
        let mut flags = Vec::new();
        #[cfg(feature = "demo")]
        flags.extend(options.demo.iter().flat_map(|demo| ["--demo".to_owned(), demo.clone()]));
        for (flag, value) in
            [("--config", options.config.as_deref()), ("--cluster", cluster.or(options.cluster.as_deref()))]
        {
            if let Some(value) = value {
                flags.extend([flag.to_owned(), value.to_owned()]);
            }
        }
        Self { flags }
    }

    /// The command with these words after the program's name.
    pub(super) fn command(&self, words: &[&str]) -> String {
        let flags = self.flags.iter().map(String::as_str);
        crate::system::command_line(
            &["proxmoxctl"].into_iter().chain(words.iter().copied()).chain(flags).collect::<Vec<_>>(),
        )
    }

    /// Advice with each tool that reads as a command, and each command complete.
    pub(super) fn in_own_words(&self, advice: &str) -> String {
        static COMMAND: LazyLock<Regex> =
            LazyLock::new(|| Regex::new("`(proxmoxctl [^`]+)`").expect("a valid literal"));
        let advice = in_commands(advice);
        if self.flags.is_empty() {
            return advice;
        }
        let flags = crate::system::arguments(&self.flags.iter().map(String::as_str).collect::<Vec<_>>());
        COMMAND.replace_all(&advice, |found: &Captures| format!("`{} {flags}`", &found[1])).into_owned()
    }
}

/// Each tool that reads becomes its command, and the arguments named after it become flags. A gated tool has no
/// command here, and keeps its name.
fn in_commands(advice: &str) -> String {
    static NAMES: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\b(proxmox_\w+)|`(\w+)(?:: ([^`]+))?`").expect("a valid literal"));
    let mut last: Option<&Tool> = None;
    let replaced = NAMES.replace_all(advice, |found: &Captures| {
        let text = |index| found.get(index).map(|part| part.as_str());
        if let Some(name) = text(1) {
            last = tool_named(name).ok().filter(|tool| tool.highest_tier() == Tier::Read);
            return match last.map(short_name) {
                Some(tool) => format!(
                    "`proxmoxctl {}`",
                    shortcuts::words_for(tool).map_or(format!("call {tool}"), Into::into)
                ),
                None => name.to_owned(),
            };
        }
        match text(2)
            .filter(|name| last.is_some_and(|tool| tool.input_schema()["properties"].get(name).is_some()))
        {
            Some(name) => {
                let value = text(3).filter(|value| *value != "true").map(|value| format!(" {value}"));
                format!("`--{}{}`", name.to_kebab_case(), value.unwrap_or_default())
            }
            None => found[0].to_owned(),
        }
    });
    replaced.into_owned()
}

#[cfg(test)]
mod tests {
    #[test]
    fn reads_become_commands_and_their_arguments_flags() {
        for (advice, expected) in [
            (
                "proxmox_recent_tasks with `failed: true` or `limit: 5`.",
                "`proxmoxctl recent-tasks` with `--failed` or `--limit 5`.",
            ),
            ("proxmox_ha_status has `state`", "`proxmoxctl call ha_status` has `state`"),
            (
                "proxmox_health, then proxmox_start_resource with `vmid`",
                "`proxmoxctl health`, then proxmox_start_resource with `vmid`",
            ),
        ] {
            assert_eq!(super::in_commands(advice), expected);
        }
    }
}
