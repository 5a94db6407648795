//! The tier that each tool must have, written out here so that no label of the server's can vouch for itself.

use serde_json::{Value, json};

use Tier::{Destructive, GuestRead, Read, Write};
use fake_pve::state::guest::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Read,
    GuestRead,
    Write,
    Destructive,
}

#[derive(Debug)]
pub struct Row {
    pub tool: &'static str,
    /// Its tier when no argument moves it.
    pub tier: Tier,
    /// It needs a scenario for each of these.
    pub serves: &'static [Kind],
}

const fn row(tool: &'static str, tier: Tier, serves: &'static [Kind]) -> Row {
    Row { tool, tier, serves }
}

const NO_GUEST: &[Kind] = &[];
const VMS: &[Kind] = &[Kind::Qemu];
const CONTAINERS: &[Kind] = &[Kind::Lxc];
const BOTH: &[Kind] = &[Kind::Qemu, Kind::Lxc];

pub const TABLE: &[Row] = &[
    row("proxmox_api_read", Read, NO_GUEST),
    row("proxmox_api_search", Read, NO_GUEST),
    row("proxmox_audit_permissions", Read, NO_GUEST),
    row("proxmox_backup_coverage", Read, NO_GUEST),
    row("proxmox_cluster_log", Read, NO_GUEST),
    row("proxmox_cluster_status", Read, NO_GUEST),
    row("proxmox_get_cluster_options", Read, NO_GUEST),
    row("proxmox_get_container_config", Read, CONTAINERS),
    row("proxmox_get_firewall_options", Read, BOTH),
    row("proxmox_get_resource", Read, BOTH),
    row("proxmox_get_task_log", Read, NO_GUEST),
    row("proxmox_get_task_status", Read, NO_GUEST),
    row("proxmox_get_vm_config", Read, VMS),
    row("proxmox_guest_network", Read, BOTH),
    row("proxmox_ha_status", Read, NO_GUEST),
    row("proxmox_health", Read, NO_GUEST),
    row("proxmox_list_acl", Read, NO_GUEST),
    row("proxmox_list_backup_jobs", Read, NO_GUEST),
    row("proxmox_list_backups", Read, NO_GUEST),
    row("proxmox_list_containers", Read, NO_GUEST),
    row("proxmox_list_disks", Read, NO_GUEST),
    row("proxmox_list_firewall_rules", Read, BOTH),
    row("proxmox_list_ha_resources", Read, NO_GUEST),
    row("proxmox_list_ha_rules", Read, NO_GUEST),
    row("proxmox_list_metric_servers", Read, NO_GUEST),
    row("proxmox_list_node_services", Read, NO_GUEST),
    row("proxmox_list_pool_resources", Read, NO_GUEST),
    row("proxmox_list_pools", Read, NO_GUEST),
    row("proxmox_list_replication", Read, NO_GUEST),
    row("proxmox_list_roles", Read, NO_GUEST),
    row("proxmox_list_sdn_vnets", Read, NO_GUEST),
    row("proxmox_list_sdn_zones", Read, NO_GUEST),
    row("proxmox_list_snapshots", Read, BOTH),
    row("proxmox_list_storage", Read, NO_GUEST),
    row("proxmox_list_storage_config", Read, NO_GUEST),
    row("proxmox_list_storage_content", Read, NO_GUEST),
    row("proxmox_list_templates", Read, NO_GUEST),
    row("proxmox_list_tokens", Read, NO_GUEST),
    row("proxmox_list_updates", Read, NO_GUEST),
    row("proxmox_list_users", Read, NO_GUEST),
    row("proxmox_list_vms", Read, NO_GUEST),
    row("proxmox_next_vmid", Read, NO_GUEST),
    row("proxmox_preview", Read, NO_GUEST),
    row("proxmox_query", Read, NO_GUEST),
    row("proxmox_recent_tasks", Read, NO_GUEST),
    row("proxmox_resource_usage", Read, BOTH),
    row("proxmox_status", Read, NO_GUEST),
    row("proxmox_validate_qemu_smoke_source", Read, VMS),
    row("proxmox_wait_task", Read, NO_GUEST),
    row("proxmox_list_directory", GuestRead, BOTH),
    row("proxmox_read_file", GuestRead, BOTH),
    row("proxmox_screenshot", GuestRead, VMS),
    row("proxmox_service_status", GuestRead, BOTH),
    row("proxmox_stat_path", GuestRead, BOTH),
    row("proxmox_add_firewall_rule", Write, BOTH),
    row("proxmox_add_ha_resource", Write, BOTH),
    row("proxmox_api_write", Write, NO_GUEST),
    row("proxmox_bulk_action", Write, BOTH),
    row("proxmox_cancel_task", Write, NO_GUEST),
    row("proxmox_clone_resource", Write, BOTH),
    row("proxmox_convert_to_template", Write, BOTH),
    row("proxmox_create_backup_job", Write, NO_GUEST),
    row("proxmox_create_container", Write, CONTAINERS),
    row("proxmox_create_pool", Write, NO_GUEST),
    row("proxmox_create_replication", Write, BOTH),
    row("proxmox_create_storage", Write, NO_GUEST),
    row("proxmox_create_token", Write, NO_GUEST),
    row("proxmox_create_vm", Write, VMS),
    row("proxmox_delete_backup_job", Write, NO_GUEST),
    row("proxmox_delete_firewall_rule", Write, BOTH),
    row("proxmox_delete_ha_resource", Write, BOTH),
    row("proxmox_delete_pool", Write, NO_GUEST),
    row("proxmox_delete_replication", Write, NO_GUEST),
    row("proxmox_delete_token", Write, NO_GUEST),
    row("proxmox_download_url", Write, NO_GUEST),
    row("proxmox_exec", Write, BOTH),
    row("proxmox_update_guests", Write, BOTH),
    row("proxmox_migrate_resource", Write, BOTH),
    row("proxmox_move_disk", Write, BOTH),
    row("proxmox_node_maintenance", Write, NO_GUEST),
    row("proxmox_reboot_resource", Write, BOTH),
    row("proxmox_reset_resource", Write, VMS),
    row("proxmox_resize_disk", Write, BOTH),
    row("proxmox_restore_backup", Write, BOTH),
    row("proxmox_restore_file", Write, BOTH),
    row("proxmox_resume_resource", Write, BOTH),
    row("proxmox_run", Write, NO_GUEST),
    row("proxmox_run_backup", Write, BOTH),
    row("proxmox_send_keys", Write, VMS),
    row("proxmox_service_restart", Write, BOTH),
    row("proxmox_service_start", Write, BOTH),
    row("proxmox_service_stop", Write, BOTH),
    row("proxmox_set_acl", Write, NO_GUEST),
    row("proxmox_set_firewall_enabled", Write, BOTH),
    row("proxmox_snapshot_resource", Write, BOTH),
    row("proxmox_start_resource", Write, BOTH),
    row("proxmox_stop_resource", Write, BOTH),
    row("proxmox_suspend_resource", Write, BOTH),
    row("proxmox_unlock_guest", Write, BOTH),
    row("proxmox_update_container_config", Write, CONTAINERS),
    row("proxmox_update_pool", Write, NO_GUEST),
    row("proxmox_update_vm_config", Write, VMS),
    row("proxmox_write_file", Write, BOTH),
    row("proxmox_cleanup_smoke_resources", Destructive, NO_GUEST),
    row("proxmox_delete_snapshot", Destructive, BOTH),
    row("proxmox_delete_storage", Destructive, NO_GUEST),
    row("proxmox_delete_volume", Destructive, NO_GUEST),
    row("proxmox_destroy_resource", Destructive, BOTH),
    row("proxmox_force_stop_resource", Destructive, BOTH),
    row("proxmox_node_power", Destructive, NO_GUEST),
    row("proxmox_rollback_snapshot", Destructive, BOTH),
    row("proxmox_test_restore", Destructive, BOTH),
    row("proxmox_upgrade_node", Destructive, NO_GUEST),
];

/// The arguments that move a tool from its tier in [`TABLE`], or that look as if they might and must not.
/// Each set goes over the tool's example.
pub fn moved_by_arguments() -> Vec<(&'static str, Value, Tier)> {
    let api_write = |method: &str, path: &str, params: Value, tier| {
        ("proxmox_api_write", json!({ "method": method, "path": path, "params": params }), tier)
    };
    let run = |tool: &str, arguments: Value, tier| {
        let start = json!({ "tool": "proxmox_start_resource", "arguments": { "vmid": 102 } });
        ("proxmox_run", json!({ "calls": [start, { "tool": tool, "arguments": arguments }] }), tier)
    };
    let mut rows = vec![
        run(
            "proxmox_force_stop_resource",
            json!({ "vmid": 100, "confirm": true, "destructive": true }),
            Destructive,
        ),
        run("proxmox_update_vm_config", json!({ "vmid": "$1.vmid", "protection": false }), Destructive),
        run("proxmox_stop_resource", json!({ "vmid": "$1.vmid", "confirm": true }), Write),
        api_write("PUT", "/cluster/backup/nightly", json!({ "schedule": "03:00" }), Write),
        api_write("PUT", "/cluster/backup/nightly", json!({ "delete": ["comment", "remove"] }), Destructive),
        api_write("put", "/api2/json//nodes/pve1/qemu/102%2Funlink?idlist=unused0", json!({}), Destructive),
        api_write(
            "DELETE",
            "/nodes/pve1/storage/nas/prunebackups",
            json!({ "prune-backups": "keep-last=1" }),
            Destructive,
        ),
        ("proxmox_restore_backup", json!({ "force": true }), Destructive),
        ("proxmox_restore_backup", json!({ "force": "true" }), Destructive),
        ("proxmox_restore_backup", json!({ "force": true, "vmid": 399 }), Destructive),
        ("proxmox_restore_backup", json!({ "force": false }), Write),
        ("proxmox_update_guests", json!({ "rollback": true }), Destructive),
        ("proxmox_update_guests", json!({ "keep_snapshot": false }), Destructive),
        ("proxmox_update_guests", json!({ "rollback": false, "keep_snapshot": true }), Write),
        (
            "proxmox_update_guests",
            json!({ "dry_run": true, "rollback": true, "keep_snapshot": false }),
            Write,
        ),
        ("proxmox_run_backup", json!({ "prune": true }), Destructive),
        ("proxmox_run_backup", json!({ "prune": false }), Write),
        ("proxmox_create_backup_job", json!({ "prune": true }), Destructive),
        ("proxmox_create_backup_job", json!({ "prune": false }), Write),
        ("proxmox_create_backup_job", json!({ "retention": "keep-last=3" }), Destructive),
        ("proxmox_bulk_action", json!({ "action": "backup", "storage": "nas", "prune": true }), Destructive),
        ("proxmox_bulk_action", json!({ "action": "backup", "storage": "nas" }), Write),
        ("proxmox_bulk_action", json!({ "action": "delete_snapshot", "snapname": "clean" }), Destructive),
        ("proxmox_bulk_action", json!({ "action": "config", "unset": ["protection"] }), Destructive),
        ("proxmox_bulk_action", json!({ "action": "config", "set": { "onboot": 1 } }), Write),
        ("proxmox_bulk_action", json!({ "apply_pending_deletions": true }), Destructive),
        ("proxmox_bulk_action", json!({ "apply_pending_deletions": false }), Write),
        (
            "proxmox_create_storage",
            json!({ "type": "lvm", "content": "images", "options": { "vgname": "san", "base": "san:0.0.1.scsi-1" } }),
            Destructive,
        ),
        (
            "proxmox_create_storage",
            json!({ "options": { "path": "/srv", "content-dirs": "iso=cds" } }),
            Destructive,
        ),
        (
            "proxmox_create_storage",
            json!({ "type": "nfs", "options": { "server": "nas.example", "export": "/x", "path": "/etc/pve" } }),
            Destructive,
        ),
        (
            "proxmox_create_storage",
            json!({ "type": "nfs", "options": { "server": "nas.example", "export": "/x" } }),
            Write,
        ),
        ("proxmox_update_pool", json!({ "prune": true }), Destructive),
        ("proxmox_update_pool", json!({ "prune": false }), Write),
        ("proxmox_create_vm", json!({ "set": { "hostpci0": "mapping=gpu" } }), Destructive),
        ("proxmox_create_vm", json!({ "set": { "usb0": "spice" } }), Write),
        ("proxmox_update_vm_config", json!({ "set": { "virtiofs0": "share" } }), Destructive),
        ("proxmox_update_vm_config", json!({ "set": { "scsi0.replicate": "off" } }), Destructive),
        ("proxmox_update_vm_config", json!({ "set": { "scsi0.replicate": 1 } }), Write),
        ("proxmox_update_container_config", json!({ "set": { "rootfs.replicate": 0 } }), Destructive),
        ("proxmox_delete_replication", json!({ "erase_replicas": true }), Destructive),
        ("proxmox_delete_replication", json!({ "erase_replicas": false }), Write),
        ("proxmox_cleanup_smoke_resources", json!({ "dry_run": true }), Read),
        ("proxmox_cleanup_smoke_resources", json!({ "dry_run": null }), Read),
        ("proxmox_cleanup_smoke_resources", json!({ "dry_run": "false" }), Destructive),
        ("proxmox_update_vm_config", json!({ "unset": ["vmstate"] }), Destructive),
        (
            "proxmox_update_vm_config",
            json!({ "set": { "vmstate": "local-lvm:vm-102-state-x" } }),
            Destructive,
        ),
        ("proxmox_update_vm_config", json!({ "unset": ["scsi0"] }), Write),
    ];
    for tool in ["proxmox_update_vm_config", "proxmox_update_container_config"] {
        rows.extend([
            (tool, json!({ "unset": ["unused0"] }), Destructive),
            (tool, json!({ "unset": ["onboot", " unused12 "] }), Destructive),
            (tool, json!({ "unset": "[\"unused0\"]" }), Destructive),
            (tool, json!({ "set": { "unused0": "local-lvm:vm-102-disk-1" } }), Destructive),
            (tool, json!({ "unset": ["protection"] }), Destructive),
            (tool, json!({ "protection": false }), Destructive),
            (tool, json!({ "set": { "protection": 0 } }), Destructive),
            (tool, json!({ "set": { "protection": "0" } }), Destructive),
            (tool, json!({ "set": { "protection": false } }), Destructive),
            (tool, json!({ "protection": true }), Write),
        ]);
    }
    rows
}

pub fn row_of(tool: &str) -> &'static Row {
    let row = TABLE.iter().find(|row| row.tool == tool);
    row.unwrap_or_else(|| panic!("{tool} has no tier: add a row to tests/src/tiers.rs"))
}
