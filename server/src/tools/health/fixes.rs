//! The fix for each kind of finding that has one.

use super::subjects::Subjects;
use crate::engine::NODE_SHELL_PRIVILEGE;
use crate::tools::{
    access::DeleteToken,
    backups::RunBackup,
    common::{Fix, GuestRow, joined, prelude::*},
    config::UpdateVmConfig,
    host::{NodeMaintenance, UnlockGuest},
    power::{ForceStopResource, RUNNING_IN_HA_ERROR, ResumeResource, StartResource},
    snapshots::DeleteSnapshot,
};

/// The most snapshots that one fix deletes, since each takes a call. The next report offers a fix for the rest.
const MOST_SNAPSHOTS: usize = 10;

/// The arguments for a call on this guest. It waits for its task, so that the next call of a fix can build on it.
fn on(row: &GuestRow) -> Value {
    json!({ "vmid": row.vmid(), "wait": true })
}

fn program(row: &GuestRow) -> &'static str {
    row.guest.kind.pick("qm", "pct")
}

fn lock(row: &GuestRow) -> Option<String> {
    (!row.lock.is_empty()).then(|| format!("Its lock ({}) has to go first.", row.lock))
}

pub(super) fn start(row: &GuestRow) -> Fix {
    Fix::default()
        .call(StartResource::NAME, on(row))
        .on_guest(row, "VM.PowerMgmt")
        // A start wakes a hibernated VM.
        .blocked_by(lock(row).filter(|_| row.lock != "suspended"))
        .or_run(row.node(), &[program(row), "start", &row.vmid().to_string()])
}

pub(super) fn resume(row: &GuestRow) -> Fix {
    Fix::default()
        .call(ResumeResource::NAME, on(row))
        .on_guest(row, "VM.PowerMgmt")
        .or_run(row.node(), &["qm", "resume", &row.vmid().to_string()])
}

pub(super) fn power_cycle(row: &GuestRow) -> Fix {
    let vmid = row.vmid().to_string();
    Fix::default()
        .call(ForceStopResource::NAME, on(row))
        .call(StartResource::NAME, on(row))
        .on_guest(row, "VM.PowerMgmt")
        .erasing("what the VM holds in its memory")
        .blocked_by(lock(row))
        .or_run(row.node(), &["qm", "stop", &vmid])
        .or_run(row.node(), &["qm", "start", &vmid])
}

pub(super) fn unlock(subjects: &Subjects, row: &GuestRow) -> Fix {
    let nodes = || subjects.nodes.iter().map(|node| node.text("node"));
    let offline = nodes().find(|node| subjects.is_offline(node));
    nodes()
        .fold(Fix::default(), |fix, node| fix.needs(format!("/nodes/{node}"), "Sys.Audit"))
        .call(UnlockGuest::NAME, json!({ "vmid": row.vmid() }))
        .needs(format!("/nodes/{}", row.node()), NODE_SHELL_PRIVILEGE)
        .changing(row)
        .blocked_by(
            offline
                .map(|node| format!("Node {node} has to be online first, since a task there may hold it.")),
        )
        .or_run(row.node(), &[program(row), "unlock", &row.vmid().to_string()])
}

pub(super) fn delete_snapshots(row: &GuestRow, names: &[&str]) -> Fix {
    let names = &names[..names.len().min(MOST_SNAPSHOTS)];
    let fix = names.iter().copied().fold(Fix::default(), |fix, name| {
        fix.call(DeleteSnapshot::NAME, merged(on(row), json!({ "snapname": name })))
            .or_run(row.node(), &[program(row), "delsnapshot", &row.vmid().to_string(), name])
    });
    let erased = format!("snapshot {} of {}", joined(names, ", "), row.guest);
    fix.on_guest(row, "VM.Snapshot").erasing(erased).blocked_by(lock(row))
}

pub(super) fn back_up(subjects: &Subjects, row: &GuestRow, storage: &str) -> Fix {
    let is_writable = subjects.takes_backups(row.node(), storage);
    let vmid = row.vmid().to_string();
    Fix::default()
        .call(RunBackup::NAME, merged(on(row), json!({ "storage": storage })))
        .on_guest(row, "VM.Backup")
        .needs(format!("/storage/{storage}"), "Datastore.AllocateSpace")
        .blocked_by(lock(row))
        .blocked_by(
            (!is_writable).then(|| format!("Storage {storage} has to take backups on {} first.", row.node())),
        )
        .or_run(row.node(), &["vzdump", &vmid, "--storage", storage, "--prune-backups", "keep-all=1"])
}

/// `action` is `start` or `restart`.
pub(super) fn service(node: &str, name: &str, action: &str) -> Fix {
    Fix::default()
        .api_write("POST", format!("/nodes/{node}/services/{name}/{action}"), Value::Null)
        .needs(format!("/nodes/{node}"), "Sys.Modify")
        .or_run(node, &["systemctl", action, name])
}

pub(super) fn replicated_guest(job: &Value) -> Option<Vmid> {
    job.text("id").split('-').next()?.parse().ok()
}

/// Runs the job now, which mends a failure that has passed.
pub(super) fn replicate(subjects: &Subjects, node: &str, job: &Value) -> Option<Fix> {
    let id = job.text("id");
    let target = job.text("target");
    let row = subjects.guest(replicated_guest(job)?)?;
    let fix = Fix::default()
        .api_write("POST", format!("/nodes/{node}/replication/{id}/schedule_now"), Value::Null)
        .blocked_by(subjects.is_offline(target).then(|| format!("Node {target} has to be online first.")))
        .or_run(node, &["pvesr", "schedule-now", id]);
    // Proxmox 8 asks for the first privilege, and Proxmox 9 for the second.
    let has_old_privilege = subjects.rights.holds("/storage", "Datastore.Allocate");
    Some(if has_old_privilege { fix.changing(row) } else { fix.on_guest(row, "VM.Replicate") })
}

/// Only disabling a resource clears its error. It then gets the state back that was asked of it.
pub(super) fn clear_ha_error(subjects: &Subjects, resource: &Value) -> Fix {
    let sid = resource.text("sid");
    let node = resource.text("node");
    let wanted = resource["request_state"].as_str().unwrap_or("started");
    let fix = ["disabled", wanted].into_iter().fold(Fix::default(), |fix, state| {
        fix.api_write("PUT", format!("/cluster/ha/resources/{sid}"), json!({ "state": state }))
    });
    let fix = fix.needs("/", "Sys.Console");
    let fix = match crate::pve::ha::vmid_of(sid).and_then(|vmid| subjects.guest(vmid)) {
        Some(row) if row.guest.kind == GuestKind::Qemu && row.status == "running" => {
            return fix.changing(row).blocked_by(Some(RUNNING_IN_HA_ERROR.to_owned()));
        }
        Some(row) => fix.changing(row),
        None => fix,
    };
    // The manager acts every ten seconds, and Proxmox refuses the second command until it has.
    fix.or_run(node, &["ha-manager", "set", sid, "--state", "disabled"])
        .or_run(node, &["sleep", "30"])
        .or_run(node, &["ha-manager", "set", sid, "--state", wanted])
}

pub(super) fn arm_ha(node: &str) -> Fix {
    Fix::default()
        .api_write("POST", "/cluster/ha/status/arm-ha".into(), Value::Null)
        .needs("/", "Sys.Console")
        .or_run(node, &["ha-manager", "crm-command", "arm-ha"])
}

pub(super) fn end_maintenance(node: &str) -> Fix {
    Fix::default()
        .call(NodeMaintenance::NAME, json!({ "node": node, "enable": false, "wait": true }))
        .needs(format!("/nodes/{node}"), NODE_SHELL_PRIVILEGE)
        .or_run(node, &["ha-manager", "crm-command", "node-maintenance", "disable", node])
}

/// `None` for a certificate that the operator has to bring.
pub(super) fn renew_certificate(node: &str, file: &str, has_acme: bool) -> Option<Fix> {
    if file == "pve-ssl.pem" {
        let renew = Fix::default().or_run(node, &["pvecm", "updatecerts", "--force"]);
        return Some(renew.or_run(node, &["systemctl", "reload-or-restart", "pveproxy"]));
    }
    (file == "pveproxy-ssl.pem" && has_acme).then(|| {
        Fix::default()
            .api_write("PUT", format!("/nodes/{node}/certificates/acme/certificate"), Value::Null)
            .needs(format!("/nodes/{node}"), "Sys.Modify")
            .erasing("the old certificate, which is revoked")
            .or_run(node, &["pvenode", "acme", "cert", "renew"])
    })
}

/// `edit` has the `set` or `unset` of a VM's config.
fn edit_vm(row: &GuestRow, privilege: &'static str, edit: Value) -> Fix {
    Fix::default()
        .call(UpdateVmConfig::NAME, merged(json!({ "vmid": row.vmid() }), edit))
        .on_guest(row, privilege)
        .blocked_by(lock(row))
}

pub(super) fn eject(row: &GuestRow, drive: &str) -> Fix {
    const EMPTY: &str = "none,media=cdrom";
    edit_vm(row, "VM.Config.CDROM", json!({ "set": { drive: EMPTY } }))
        .or_run(row.node(), &["qm", "set", &row.vmid().to_string(), &format!("--{drive}"), EMPTY])
}

/// Puts one option of a VM's disk, such as `cache`, back to Proxmox's default.
pub(super) fn reset_disk_option(row: &GuestRow, disk: &str, option: &str) -> Fix {
    edit_vm(row, "VM.Config.Disk", json!({ "unset": [format!("{disk}.{option}")] }))
}

/// Keeps the MTU that the NIC has on PVE 8.
pub(super) fn pin_mtu(row: &GuestRow, nic: &str) -> Fix {
    edit_vm(row, "VM.Config.Network", json!({ "set": { format!("{nic}.mtu"): 1500 } }))
}

pub(super) fn delete_token(user: &str, token: &str) -> Fix {
    Fix::default()
        .call(DeleteToken::NAME, json!({ "userid": user, "tokenid": token }))
        .needs("/access/groups", "User.Modify")
        .erasing(format!("the token {user}!{token}"))
        .or_run("any node", &["pveum", "user", "token", "remove", user, token])
}
