//! A node's services and certificates.

use super::{prelude::*, rows_of};
use crate::tools::{common::span, health::fixes};

const SERVICE_STEP: &str =
    "On the node, `journalctl -u NAME` says why, and `systemctl restart NAME` starts it.";
const CORE_SERVICES: [&str; 5] = ["corosync", "pve-cluster", "pvedaemon", "pveproxy", "pvestatd"];
/// Enabled, yet idle on many a healthy node.
const OFTEN_IDLE: [&str; 4] = ["ksmtuned", "proxmox-firewall", "syslog", "systemd-timesyncd"];

const CERTIFICATE_STEP: &str = "On the node, `pvecm updatecerts --force` renews Proxmox's own and `pvenode acme cert renew` one from ACME; replace any other.";
/// Proxmox renews its own certificate at 14 days and one from ACME at 30, so any earlier warning would be noise.
const CERTIFICATE_NOTICE: i64 = 14 * 86_400;

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: "core_service_down",
        check: Check::Services,
        severity: Severity::Critical,
        problem: "Core Proxmox service is not running",
        when: "It is `corosync`, `pve-cluster`, `pvedaemon`, `pveproxy` or `pvestatd`",
        next_step: SERVICE_STEP,
        needs: &[Need::Services],
        run: |facts, found| services(facts, found, true),
    },
    Rule {
        id: "service_down",
        check: Check::Services,
        severity: Severity::Warning,
        problem: "Host service is not running",
        when: "Any other service has failed, or is enabled but does not run",
        next_step: SERVICE_STEP,
        needs: &[Need::Services],
        run: |facts, found| services(facts, found, false),
    },
    Rule {
        id: "certificate_expired",
        check: Check::Certificates,
        severity: Severity::Critical,
        problem: "Certificate has expired",
        when: "Its last day has passed",
        next_step: CERTIFICATE_STEP,
        needs: &[Need::Certificates],
        run: |facts, found| certificates(facts, found, true),
    },
    Rule {
        id: "certificate_expiring",
        check: Check::Certificates,
        severity: Severity::Warning,
        problem: "Certificate expires soon",
        when: "Less than 14 days are left, and less than a quarter of its life",
        next_step: CERTIFICATE_STEP,
        needs: &[Need::Certificates],
        run: |facts, found| certificates(facts, found, false),
    },
];

fn services(facts: &Facts, found: &mut Found, core: bool) {
    for (node, service) in rows_of(&facts.of_nodes.services) {
        let name = service.text("name");
        let activity = service.text("active-state");
        let is_core = CORE_SERVICES.contains(&name);
        let may_idle = (service["unit-state"] != "enabled" && !is_core)
            || OFTEN_IDLE.contains(&name)
            || (name == "corosync" && facts.is_standalone());
        let is_down = activity == "failed" || !(may_idle || ["active", "reloading"].contains(&activity));
        if is_down && is_core == core {
            let evidence = format!("{}: {}", service.text("desc"), service.text("state"));
            found.add_with_fix(format!("{name} on {node}"), evidence, fixes::service(node, name, "start"));
        }
    }
}

fn certificates(facts: &Facts, found: &mut Found, expired: bool) {
    for (node, certificates) in &facts.of_nodes.certificates {
        for certificate in &certificates.rows {
            let file = certificate.text("filename");
            let subject = format!("{file} on {node}");
            let Some(end) = certificate.integer("notafter") else {
                found.cannot_tell(subject, "Proxmox gives no expiry for it.");
                continue;
            };
            // Some authorities issue certificates for a day, and renew them after two thirds of it.
            let life = certificate.integer("notbefore").map_or(i64::MAX, |start| end - start);
            let evidence = match end - facts.now {
                left @ ..0 if expired => format!("expired {} ago", span(-left)),
                left @ 0.. if !expired && left < CERTIFICATE_NOTICE.min(life / 4) => {
                    format!("expires in {}", span(left))
                }
                _ => continue,
            };
            found.add_with_fix(
                subject,
                evidence,
                fixes::renew_certificate(node, file, certificates.has_acme),
            );
        }
    }
}
