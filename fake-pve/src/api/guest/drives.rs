//! What Proxmox checks of a VM's drive beyond the format of each member.

use crate::error::{ApiError, ApiResult, ensure};
use crate::state::State;
use crate::state::guest::{Disk, GuestRef};
use crate::state::values::key_stem;
use crate::state::volumes::Volid;

/// Each limit, and the one that it means nothing without.
const NEEDS: [(&str, &str); 9] = [
    ("mbps_max", "mbps"),
    ("mbps_rd_max", "mbps_rd"),
    ("mbps_wr_max", "mbps_wr"),
    ("bps_max_length", "mbps_max"),
    ("bps_rd_max_length", "mbps_rd_max"),
    ("bps_wr_max_length", "mbps_wr_max"),
    ("iops_max_length", "iops_max"),
    ("iops_rd_max_length", "iops_rd_max"),
    ("iops_wr_max_length", "iops_wr_max"),
];
const CONFLICTS: [(&str, &str); 4] =
    [("mbps", "mbps_rd"), ("mbps", "mbps_wr"), ("iops", "iops_rd"), ("iops", "iops_wr")];

/// Gives the drive as it is stored.
pub(super) fn checked(state: &State, at: &GuestRef, key: &str, value: &str) -> ApiResult<String> {
    let refusal = |problem: &str| Err(ApiError::parameter(key, problem));
    let mut disk = Disk::parse(value);
    if !convert_byte_rates(&mut disk) || !is_consistent(key, &disk) {
        return refusal("unable to parse drive options");
    }
    let described_by: &[_] = match key {
        "efidisk0" => &["efitype", "pre-enrolled-keys"],
        "tpmstate0" => &["version"],
        _ => &[],
    };
    if disk.options.contains_key("import-from")
        && let Some(missing) = described_by.iter().find(|name| !disk.options.contains_key(**name))
    {
        return refusal(&format!("need to specify '{missing}' when using 'import-from'"));
    }
    if disk.is_cloud_init() || matches!(disk.volume.as_str(), "none" | "cdrom") {
        disk.options.set("media", "cdrom");
    }
    match disk.storage().and(Volid(&disk.volume).folder()) {
        Some("iso") if !disk.is_cdrom() => {
            return refusal("explicit 'media=cdrom' is required for iso images");
        }
        Some("iso") | None => {}
        Some(_) => return refusal("content type needs to be 'images' or 'iso'"),
    }
    check_replication(state, at, &disk)?;
    let old = state.guest(at).ok().and_then(|guest| guest.config.text(key)).map(Disk::parse);
    if let Some(old) = old.filter(|old| key == "tpmstate0" && old.volume == disk.volume) {
        let [before, after] = [&old, &disk].map(|tpm| tpm.options.text("version").unwrap_or("v1.2"));
        ensure!(before == after, "cannot change TPM state version after creation");
    }
    Ok(disk.to_string())
}

/// Limits in bytes are stored in megabytes. False if one is given in both.
fn convert_byte_rates(disk: &mut Disk) -> bool {
    ["bps", "bps_rd", "bps_wr"].into_iter().all(|key| {
        let Some(bytes) = disk.options.number::<f64>(key) else { return true };
        disk.options.remove(key);
        disk.options.insert(format!("m{key}"), format!("{:.3}", bytes / 1_048_576.0)).is_none()
    })
}

fn is_consistent(key: &str, disk: &Disk) -> bool {
    let is_set = |limit: &str| disk.options.number::<f64>(limit).is_some_and(|limit| limit != 0.0);
    let suits_cdrom =
        key_stem(key) != "virtio" && !disk.options.flag("snapshot") && !disk.options.contains_key("format");
    NEEDS.iter().all(|(limit, base)| !is_set(limit) || is_set(base))
        && !CONFLICTS.iter().any(|(total, part)| is_set(total) && is_set(part))
        && (suits_cdrom || disk.options.text("media") != Some("cdrom") || disk.is_cloud_init())
}

/// Also for a container's mount point.
pub(super) fn check_replication(state: &State, at: &GuestRef, disk: &Disk) -> ApiResult<()> {
    let is_left_out = disk.options.contains_key("replicate") && !disk.options.flag("replicate");
    if is_left_out
        || disk.options.text("media") == Some("cdrom")
        || state.replication_of(at.vmid).next().is_none()
    {
        return Ok(());
    }
    let unmanaged = || ApiError::failed("cannot add non-managed/pass-through volume to a replicated VM");
    let storage = state.storage_config(disk.storage().ok_or_else(unmanaged)?)?;
    if disk.new_size().is_none() {
        storage.check_name(Volid(&disk.volume))?;
    }
    ensure!(
        storage.shared || storage.plugin == "zfspool",
        "cannot add non-replicatable volume to a replicated VM"
    );
    Ok(())
}
