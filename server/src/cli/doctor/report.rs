//! What `doctor` found, for a person and as JSON.

use serde::Serialize;
use serde_json::json;

use super::toolsets::Allowance;
use crate::{
    cli::{advice::Program, output::one_line, view::table},
    config::ConfigError,
    error::Error,
    pbs::USUAL_NAME,
};

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Status {
    Ok,
    Warning,
    Failed,
    Skipped,
}

#[derive(Serialize)]
pub(super) struct Finding {
    status: Status,
    detail: String,
    /// Lines, of which a command has one to itself.
    fix: Vec<String>,
}

impl Finding {
    pub(super) fn new(status: Status, detail: impl Into<String>) -> Self {
        Self { status, detail: detail.into(), fix: Vec::new() }
    }

    pub(super) fn ok(detail: impl Into<String>) -> Self {
        Self::new(Status::Ok, detail)
    }

    pub(super) fn fix(mut self, line: impl Into<String>) -> Self {
        self.fix.push(line.into());
        self
    }
}

/// An error says what happened, and then what to do.
impl From<&Error> for Finding {
    fn from(error: &Error) -> Self {
        match error.message.split_once(". ") {
            Some((what, fix)) => Self::new(Status::Failed, format!("{what}.")).fix(fix),
            None => Self::new(Status::Failed, &error.message).fix(
                "Check that PROXMOX_URL leads to a working node: https://HOST:8006 opens its web interface.",
            ),
        }
    }
}

impl From<ConfigError> for Finding {
    fn from(mistake: ConfigError) -> Self {
        Self::new(Status::Failed, mistake.to_string())
    }
}

const CHECKS: [&str; 8] = ["URL", "TLS", "Token", "Settings", "Version", "Quorum", "Privileges", "SSH"];

pub(super) struct Report {
    findings: [Finding; CHECKS.len()],
    /// By name.
    pub backup_servers: Vec<(String, Finding)>,
    pub toolsets: Vec<Allowance>,
}

#[derive(Clone, Copy)]
pub(super) enum Check {
    Url,
    Tls,
    Token,
    Settings,
    Version,
    Quorum,
    Privileges,
    Ssh,
}

impl Report {
    pub(super) fn new() -> Self {
        let skipped = |_| Finding::new(Status::Skipped, "Not checked until the failures are mended.");
        Self { findings: CHECKS.map(skipped), backup_servers: Vec::new(), toolsets: Vec::new() }
    }

    pub(super) fn set(&mut self, check: Check, finding: Finding) {
        self.findings[check as usize] = finding;
    }

    /// Makes each fix work as it is printed. A cluster that has a `section` in the config file takes its connection
    /// from there, and not from variables.
    pub(super) fn address_fixes(&mut self, program: &Program, section: Option<&str>) {
        for line in self.findings.iter_mut().flat_map(|finding| &mut finding.fix) {
            let exported = line.split_once("export PROXMOX_").and_then(|(_, rest)| rest.split_once('='));
            *line = match exported.zip(section) {
                Some(((name, value), section)) => {
                    let value = value.trim_matches('\'');
                    format!("  Under [cluster.{section}], set: {} = \"{value}\"", name.to_lowercase())
                }
                None => program.in_own_words(line),
            };
        }
    }

    pub(super) fn is_fine(&self) -> bool {
        self.checks().all(|(_, finding)| finding.status != Status::Failed)
    }

    fn checks(&self) -> impl Iterator<Item = (String, &Finding)> {
        let label = |name: &str| if name == USUAL_NAME { "PBS".to_owned() } else { format!("PBS {name}") };
        let of_backups = self.backup_servers.iter().map(move |(name, finding)| (label(name), finding));
        CHECKS.into_iter().map(String::from).zip(&self.findings).chain(of_backups)
    }

    pub(super) fn to_json(&self) -> serde_json::Value {
        let checks = self.checks().map(|(name, finding)| (name.to_lowercase(), json!(finding)));
        json!({ "ok": self.is_fine(), "checks": checks.collect::<serde_json::Map<_, _>>(), "toolsets": self.toolsets })
    }

    pub(super) fn to_text(&self) -> String {
        let mut text = String::new();
        for (name, finding) in self.checks() {
            let status = match finding.status {
                Status::Ok => "ok",
                Status::Warning => "warn",
                Status::Failed => "FAIL",
                Status::Skipped => "-",
            };
            text += &format!("{status:<6}{name:<11} {}\n", one_line(&finding.detail));
            for (index, line) in finding.fix.iter().enumerate() {
                text += &format!("{:<13}{:<5}{}\n", "", if index == 0 { "Fix:" } else { "" }, one_line(line));
            }
        }
        let (whole, limited): (Vec<_>, Vec<_>) = self.toolsets.iter().partition(|toolset| toolset.is_whole());
        if !limited.is_empty() {
            let heading = ["TOOLSET", "ALLOWED", "THE TOKEN CANNOT"].map(String::from).to_vec();
            let rows = limited.iter().copied().flat_map(Allowance::rows);
            text += &format!("\n{}", table::aligned(std::iter::once(heading).chain(rows)));
        }
        if !whole.is_empty() {
            let names: Vec<_> = whole.iter().map(|allowance| allowance.toolset).collect();
            let names = if limited.is_empty() { "every toolset".to_owned() } else { names.join(", ") };
            text += &format!("\nThe token allows all of {names}.\n");
        }
        text
    }
}
