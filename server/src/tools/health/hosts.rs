//! The checks that take one list from each node: disks, services, certificates and replication.

use super::{
    fixes,
    report::{Check, Finding},
    survey::Survey,
};
use crate::tools::common::{counted, prelude::*, span};

const DISK_STEP: &str =
    "Make sure of your backups, then replace it; `smartctl -a` on the node has the details.";
const FAILING_DISK: Finding = Check::Disks.critical("Disk is failing", DISK_STEP);
const WORN_DISK: Finding = Check::Disks.warning("SSD is nearly worn out", DISK_STEP);
/// Proxmox's `wearout` is the percentage of life that is left.
const LEAST_LIFE_LEFT: f64 = 10.0;

const SERVICE_STEP: &str =
    "On the node, `journalctl -u NAME` says why, and `systemctl restart NAME` starts it.";
const CORE_SERVICE: Finding = Check::Services.critical("Core Proxmox service is not running", SERVICE_STEP);
const SERVICE: Finding = Check::Services.warning("Host service is not running", SERVICE_STEP);
const CORE_SERVICES: [&str; 5] = ["corosync", "pve-cluster", "pvedaemon", "pveproxy", "pvestatd"];
/// Enabled, yet idle on many a healthy node.
const OFTEN_IDLE: [&str; 4] = ["ksmtuned", "proxmox-firewall", "syslog", "systemd-timesyncd"];

const CERTIFICATE_STEP: &str = "On the node, `pvecm updatecerts --force` renews Proxmox's own and `pvenode acme cert renew` one from ACME; replace any other.";
const EXPIRED: Finding = Check::Certificates.critical("Certificate has expired", CERTIFICATE_STEP);
const EXPIRING: Finding = Check::Certificates.warning("Certificate expires soon", CERTIFICATE_STEP);
/// Proxmox renews its own certificate at 14 days and one from ACME at 30, so any earlier warning would be noise.
const CERTIFICATE_NOTICE: i64 = 14 * 86_400;

const REPLICATION: Finding = Check::Replication.warning(
    "Replication is failing",
    "Check the target node and its storage; proxmox_list_replication shows the job.",
);
const NO_REPLICA_YET: Finding = Check::Replication.notice(
    "Replication has not run yet",
    "The scheduler starts a new job within a minute. If this stays, check pvescheduler on the node.",
);

/// The scheduler starts a job within a minute of its time, unless a long run of another holds it up.
const REPLICATION_DELAY: i64 = 3600;

pub(super) async fn disks(survey: &Survey<'_>) {
    for (node, disks) in survey.on_nodes(Check::Disks, |node| api!["nodes", node, "disks", "list"]).await {
        for disk in disks {
            let subject = format!("{} on {node}", disk.text("devpath"));
            let label = format!("model {}, serial {}", disk.text("model"), disk.text("serial"));
            let life_left = disk.number("wearout").filter(|left| *left <= LEAST_LIFE_LEFT);
            match (disk.text("health"), life_left) {
                ("PASSED" | "OK", None) => {}
                ("PASSED" | "OK", Some(left)) => {
                    survey.found(WORN_DISK, subject, format!("{left}% of its life left; {label}"))
                }
                ("" | "UNKNOWN" | "N/A" | "SMART Disabled", _) => {
                    survey.missed(Check::Disks, subject, "The disk gives no SMART status.")
                }
                (health, _) => survey.found(FAILING_DISK, subject, format!("SMART says {health}; {label}")),
            }
        }
    }
}

pub(super) async fn services(survey: &Survey<'_>) {
    for (node, services) in survey.on_nodes(Check::Services, |node| api!["nodes", node, "services"]).await {
        for service in services {
            let name = service.text("name");
            let activity = service.text("active-state");
            let is_core = CORE_SERVICES.contains(&name);
            let may_idle = (service["unit-state"] != "enabled" && !is_core)
                || OFTEN_IDLE.contains(&name)
                || (name == "corosync" && survey.is_standalone());
            if activity == "failed" || !(may_idle || ["active", "reloading"].contains(&activity)) {
                let finding = if is_core { CORE_SERVICE } else { SERVICE };
                survey.found_with_fix(
                    finding,
                    format!("{name} on {node}"),
                    format!("{}: {}", service.text("desc"), service.text("state")),
                    fixes::service(node, name, "start"),
                );
            }
        }
    }
}

pub(super) async fn certificates(survey: &Survey<'_>) {
    let list = |node: &str| api!["nodes", node, "certificates", "info"];
    for (node, certificates) in survey.on_nodes(Check::Certificates, list).await {
        for certificate in certificates {
            let subject = format!("{} on {node}", certificate.text("filename"));
            let (finding, evidence) =
                match certificate.integer("notafter").map(|end| end.saturating_sub(survey.now)) {
                    Some(left @ ..0) => (EXPIRED, format!("expired {} ago", span(left.saturating_neg()))),
                    Some(left @ ..CERTIFICATE_NOTICE) => (EXPIRING, format!("expires in {}", span(left))),
                    Some(_) => continue,
                    None => {
                        survey.missed(Check::Certificates, subject, "Proxmox gives no expiry for it.");
                        continue;
                    }
                };
            let fix = fixes::renew_certificate(survey, node, certificate.text("filename")).await;
            survey.found_with_fix(finding, subject, evidence, fix);
        }
    }
}

pub(super) async fn replication(survey: &Survey<'_>) {
    for (node, jobs) in survey.on_nodes(Check::Replication, |node| api!["nodes", node, "replication"]).await {
        for job in
            jobs.iter().filter(|job| !job.flag("disable") && survey.concerns(fixes::replicated_guest(job)))
        {
            let due = job.integer("next_sync").filter(|due| *due > 1 && !job.flag("pid"));
            let late = due.map(|due| survey.now - due).filter(|late| *late > REPLICATION_DELAY);
            let synced = match job.integer("last_sync") {
                Some(time @ 1..) => format!("last synced {} ago", span(survey.now - time)),
                _ => "never synced".to_owned(),
            };
            let subject = format!("job {} from {node} to {}", job.text("id"), job.text("target"));
            let evidence = match (job.integer("fail_count"), late) {
                (Some(count @ 1..), _) => {
                    format!("{}, {synced}: {}", counted(count as usize, "failure"), job.text("error").trim())
                }
                // Proxmox counts `next_sync` from the last try, so a job without one has been due since 1970.
                (_, Some(_)) if job.integer("last_try") == Some(0) => {
                    survey.found(NO_REPLICA_YET, subject, synced);
                    continue;
                }
                (_, Some(late)) => format!("due {} ago and not started, {synced}", span(late)),
                _ => continue,
            };
            survey.found_with_fix(REPLICATION, subject, evidence, fixes::replicate(survey, node, job));
        }
    }
}
