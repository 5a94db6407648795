//! Before and after a smoke test on a real cluster.

mod cleanup;

use super::{
    common::{DiskSize, prelude::*},
    inventory::network::agent_is_enabled,
};
use crate::pve::attached_volumes;
pub(super) use cleanup::CleanupSmokeResources;

/// Checks that a VM is safe to clone for a smoke test: stopped, small, with an agent and no passthrough.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ValidateQemuSmokeSource {
    vmid: Vmid,
    /// All disks together.
    #[serde(default = "default_max_disk_gb")]
    #[schemars(range(min = 1))]
    max_disk_gb: u32,
    #[serde(default)]
    allow_running: bool,
}

fn default_max_disk_gb() -> u32 {
    64
}

impl Query for ValidateQemuSmokeSource {
    const NAME: &str = "proxmox_validate_qemu_smoke_source";
    const TOOLSET: Toolset = Toolset::Smoke;
    const EXAMPLE: &str = r#"{"vmid": 9000}"#;

    async fn answer(self, pve: &Reader) -> Result<Value> {
        let (guest, status) = pve.guest(self.vmid).await?;
        guest.require(GuestKind::Qemu, "Only a VM can be a source.")?;
        let (config, guests) = tokio::try_join!(pve.get(guest.at(&["config"])), pve.model().guests())?;
        let pool = guests.with_id(guest.vmid).map(|row| &row.pool).filter(|pool| !pool.is_empty());
        let keys = config.as_object().into_iter().flatten().map(|(key, _)| key.as_str());
        let mut unsafe_keys: Vec<_> =
            keys.filter(|key| key.starts_with("hostpci") || key.starts_with("usb")).collect();
        unsafe_keys.sort_unstable();
        let has_raw_args = !config.text("args").is_empty();
        let has_agent = agent_is_enabled(&config);
        let disk_gb = disk_bytes(&config, &status) / f64::from(1 << 30);
        let most = self.max_disk_gb;
        let is_running = status["status"] == "running";

        let blockers = [
            (!unsafe_keys.is_empty())
                .then(|| format!("It passes host devices through: {}.", unsafe_keys.join(", "))),
            has_raw_args.then(|| "It has raw QEMU `args`.".to_owned()),
            (!has_agent).then(|| "Its guest agent is not enabled.".to_owned()),
            (disk_gb > f64::from(most))
                .then(|| format!("Its disks have {disk_gb:.1} GiB, over the limit of {most}.")),
            (is_running && !self.allow_running)
                .then(|| "It is running; stop it, or pass `allow_running`.".to_owned()),
        ];
        let blockers: Vec<_> = blockers.into_iter().flatten().collect();
        let warnings = Vec::from_iter(guest.lock_in(&status, &[]).map(|lock| lock.message));
        Ok(guest.reply(json!({
            "ok": blockers.is_empty(), "blockers": blockers, "warnings": warnings,
            "resource": {
                "name": config["name"], "status": status["status"], "template": config.flag("template"),
                "pool": pool, "tags": config["tags"], "disk_gb": (disk_gb * 10.0).round() / 10.0,
            },
            "config_summary": { "agent": config["agent"], "unsafe_keys": unsafe_keys, "has_raw_args": has_raw_args },
        })))
    }
}

/// A full clone copies every data disk, but Proxmox's `maxdisk` is the boot disk's size alone.
fn disk_bytes(config: &Value, status: &Value) -> f64 {
    let is_data = |key: &str| !key.starts_with("efidisk") && !key.starts_with("tpmstate");
    let disks = attached_volumes(config)
        .into_iter()
        .filter(|disk| is_data(&disk.key) && disk.options.get("media") != Some("cdrom"));
    let sum: f64 = disks.filter_map(|disk| DiskSize::bytes_in_config(disk.options.get("size")?)).sum();
    sum.max(status.number("maxdisk").unwrap_or_default())
}
