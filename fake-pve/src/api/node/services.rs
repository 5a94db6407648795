//! A node's system services, and the refresh of its package index.

use serde_json::Value;

use super::NODE;
use crate::api::param::{Param, choice, flag};
use crate::api::{Call, Route, row};
use crate::error::{ApiResult, ensure};
use crate::journal::Effect;
use crate::state::State;
use crate::state::access::ROOT;
use crate::state::values::Version::{V8, V9};

/// Declares the services by name and description: those of both versions, then those that 9 adds.
macro_rules! services {
    ($($name:literal $text:literal),+; $($name_9:literal $text_9:literal),+) => {
        const SERVICES: &[(&str, &str)] = &[$(($name, $text)),+];
        const ADDED_IN_9: &[(&str, &str)] = &[$(($name_9, $text_9)),+];
        const SERVICE: &[Param] = &[
            choice("service", concat!($($name, " "),+)).required().only(V8),
            choice("service", concat!($($name, " ",)+ $($name_9, " "),+)).required().only(V9),
        ];
    };
}

services! {
    "chrony" "chrony, an NTP client/server",
    "corosync" "Corosync Cluster Engine",
    "cron" "Regular background program processing daemon",
    "ksmtuned" "Kernel Samepage Merging (KSM) Tuning Daemon",
    "postfix" "Postfix Mail Transport Agent",
    "pve-cluster" "The Proxmox VE cluster filesystem",
    "pve-firewall" "Proxmox VE firewall",
    "pve-ha-crm" "PVE Cluster HA Resource Manager Daemon",
    "pve-ha-lrm" "PVE Local HA Resource Manager Daemon",
    "pvedaemon" "PVE API Daemon",
    "pvefw-logger" "Proxmox VE firewall logger",
    "pveproxy" "PVE API Proxy Server",
    "pvescheduler" "Proxmox VE scheduler",
    "pvestatd" "PVE Status Daemon",
    "spiceproxy" "PVE SPICE Proxy Server",
    "sshd" "OpenBSD Secure Shell server",
    "syslog" "syslog.service",
    "systemd-journald" "Journal Service",
    "systemd-timesyncd" "systemd-timesyncd.service";
    "lxcfs" "FUSE filesystem for LXC",
    "proxmox-firewall" "Proxmox nftables firewall",
    "pve-lxc-syscalld" "Proxmox VE LXC Syscall Daemon",
    "qmeventd" "PVE Qemu Event Daemon"
}

pub(crate) const ROUTES: &[Route] = &[
    Route::get("/nodes/{node}/services", list).needs(NODE, "Sys.Audit"),
    Route::get("/nodes/{node}/services/{service}/state", read).needs(NODE, "Sys.Audit").params(SERVICE),
    COMMAND,
    COMMAND.at("/nodes/{node}/services/{service}/stop"),
    COMMAND.at("/nodes/{node}/services/{service}/restart"),
    COMMAND.at("/nodes/{node}/services/{service}/reload"),
    Route::post("/nodes/{node}/apt/update", refresh_packages)
        .needs(NODE, "Sys.Modify")
        .params(&[flag("notify"), flag("quiet")]),
];
const COMMAND: Route =
    Route::post("/nodes/{node}/services/{service}/start", command).needs(NODE, "Sys.Modify").params(SERVICE);

fn list(state: &mut State, call: &Call) -> ApiResult {
    Ok(rows(state, call)?.into())
}

fn read(state: &mut State, call: &Call) -> ApiResult {
    Ok(rows(state, call)?.into_iter().find(|row| row["service"] == call.given("service")).unwrap_or_default())
}

/// A healthy node has dead services too: those not installed, and `corosync` outside a cluster.
fn rows(state: &State, call: &Call) -> ApiResult<Vec<Value>> {
    let node = state.node(call.node())?;
    let mut services: Vec<_> =
        SERVICES.iter().chain(ADDED_IN_9.iter().filter(|_| state.version == V9)).collect();
    services.sort();
    let rows = services.into_iter().map(|&(name, description)| {
        let installed = is_installed(name);
        let usual =
            if installed && (name != "corosync" || state.name.is_some()) { "running" } else { "dead" };
        let condition = node.services.get(name).map_or(usual, String::as_str);
        let active = match condition {
            _ if !installed => "unknown",
            "running" => "active",
            "failed" => "failed",
            _ => "inactive",
        };
        row! {
            "service": name, "name": name, "desc": description, "state": condition, "active-state": active,
            "unit-state": if installed { "enabled" } else { "not-found" },
        }
    });
    Ok(rows.collect())
}

/// A reload leaves a service alone that does not run.
fn command(state: &mut State, call: &Call) -> ApiResult {
    let (node, name) = (call.node().to_owned(), call.given("service").to_owned());
    let (verb, task) = match call.route.path.rsplit('/').next() {
        Some("start") => ("start", "srvstart"),
        Some("stop") => ("stop", "srvstop"),
        Some("restart") => ("restart", "srvrestart"),
        _ => ("try-reload-or-restart", "srvreload"),
    };
    let upid = state.spawn(call.worker(task, &name), move |state, _| {
        ensure!(
            verb != "stop" || !matches!(name.as_str(), "pveproxy" | "pvedaemon" | "pve-cluster"),
            "invalid service cmd '{name} stop': refusing to stop essential service!"
        );
        ensure!(is_installed(&name), "command 'systemctl {verb} {name}' failed: exit code 5");
        // A restart leaves no trace in the state.
        state.journal.effects.push(Effect::changed(format!("service {node}/{name}"), None));
        if matches!(verb, "stop" | "restart") {
            end_tasks_of(state, &node, &name);
        }
        let services = &mut state.node_mut(&node)?.services;
        match verb {
            "stop" => services.insert(name, "dead".into()),
            "start" | "restart" => services.remove(&name),
            _ => None,
        };
        Ok(())
    });
    Ok(upid.into())
}

/// systemd ends a service's whole control group, and with it the tasks that the service has started.
fn end_tasks_of(state: &mut State, node: &str, service: &str) {
    let running = state.running_tasks().filter(|task| task.node == node && !task.kind.starts_with("srv"));
    let own = running.filter(|task| {
        let is_scheduled = task.kind == "vzdump" && task.user == ROOT;
        service == if is_scheduled { "pvescheduler" } else { "pvedaemon" }
    });
    for upid in own.map(|task| task.text.to_owned()).collect::<Vec<_>>() {
        state.stop_task(&upid);
    }
}

/// No repository is dialled, so the updates stay those of the cluster file.
fn refresh_packages(state: &mut State, call: &Call) -> ApiResult {
    let index = format!("package index {}", call.node());
    let upid = state.spawn(call.worker("aptupdate", ""), move |state, log| {
        log.line("starting apt-get update");
        log.line("Reading package lists...");
        state.journal.effects.push(Effect::changed(index, None));
        Ok(())
    });
    Ok(upid.into())
}

fn is_installed(name: &str) -> bool {
    !matches!(name, "syslog" | "systemd-timesyncd")
}
