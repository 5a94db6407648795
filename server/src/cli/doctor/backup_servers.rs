//! Whether each backup server answers, takes its token, and shows that token enough.

use super::report::{Finding, Status};
use crate::{
    config::{BackupServerSettings, Trust},
    engine::{Reader, api},
    error::Error,
    pbs::{BackupServer, MONITORING},
    pve::Row,
};

/// By the server's name.
pub(super) async fn check(pve: &Reader, all: &[BackupServerSettings]) -> Vec<(String, Finding)> {
    let mut findings = Vec::new();
    for server in pve.backup_servers() {
        let settings = all.iter().find(|settings| *settings.name == *server.name);
        let connection = settings.and_then(|settings| settings.connection().ok());
        let is_exposed = server.urls.iter().any(|url| url.scheme() == "http")
            || connection.is_some_and(|connection| matches!(connection.trust, Trust::Anything));
        let finding =
            examine(pve, &server, is_exposed).await.unwrap_or_else(|error| failure(&error, settings));
        findings.push((server.name.to_string(), finding));
    }
    findings
}

async fn examine(pve: &Reader, server: &BackupServer, is_exposed: bool) -> Result<Finding, Error> {
    let version = pve.get(server.at(api!["version"])).await?;
    let accepts = format!("Proxmox Backup Server {} accepts {}", version.text("version"), server.token_id);
    let (mut faults, mut fixes) = (Vec::new(), Vec::new());
    for (path, role, privileges) in MONITORING {
        let held = pve.get(server.at(api!["access", "permissions"]).with("path", path)).await?;
        if !privileges.iter().all(|privilege| held[path].flag(privilege)) {
            faults.push(format!("without {role} on {path} it hides things, and gives no error"));
            fixes.push(server.grant_advice(path, role));
        }
    }
    if is_exposed {
        faults.push("anyone on the path can take the token".to_owned());
        fixes.push(
            "Use https, and pin the certificate's fingerprint in place of turning its check off.".to_owned(),
        );
    }
    if faults.is_empty() {
        return Ok(Finding::ok(format!("{accepts}, which sees everything.")));
    }
    let finding = Finding::new(Status::Warning, format!("{accepts}, but {}.", faults.join("; and ")));
    Ok(fixes.into_iter().fold(finding, Finding::fix))
}

fn failure(error: &Error, settings: Option<&BackupServerSettings>) -> Finding {
    let (what, advice) = error.message.split_once(". ").unwrap_or((&error.message, ""));
    let finding = Finding::new(Status::Failed, format!("{}.", what.trim_end_matches('.')));
    let section = settings.filter(|settings| settings.has_section()).map(|settings| &settings.name);
    let Some(fingerprint) = error.detail("fingerprint").and_then(|value| value.as_str()) else {
        let advice =
            if advice.is_empty() { "Check that PROXMOX_PBS_URL leads to its web interface." } else { advice };
        let place = section.map(|name| format!("Its settings are under [pbs.{name}], without PROXMOX_PBS_."));
        return place.into_iter().fold(finding.fix(advice), Finding::fix);
    };
    finding
        .fix("Compare this with Dashboard > Show Fingerprint in its web interface. If they are the same:")
        .fix(match section {
            Some(name) => format!("  Under [pbs.{name}], set: tls_fingerprint = \"{fingerprint}\""),
            None => format!("  export PROXMOX_PBS_TLS_FINGERPRINT={fingerprint}"),
        })
}
