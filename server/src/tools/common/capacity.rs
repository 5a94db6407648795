//! Warnings about what a node lacks for a change. Proxmox accepts it all the same, and the guest fails later.

use std::collections::BTreeMap;

use super::{in_units, prelude::*};
use crate::pve::{PropertyString, key_stem};

/// From here on, the health check warns too.
const NEARLY_FULL: f64 = 0.85;

/// The storage and bytes of a disk setting such as `local-lvm:32`, which asks for a new volume.
pub(crate) fn new_disk(key: &str, value: &str) -> Option<(StorageId, f64)> {
    const DISKS: [&str; 8] = ["ide", "sata", "scsi", "virtio", "efidisk", "tpmstate", "rootfs", "mp"];
    let options = PropertyString::parse(value);
    let (storage, size) = options.default_value(&["file", "volume"])?.split_once(':')?;
    let is_size = size.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let gibibytes: f64 = size.parse().ok().filter(|_| is_size && DISKS.contains(&key_stem(key)))?;
    // Proxmox chooses the size of these two, which is a few MiB.
    let is_tiny = matches!(key_stem(key), "efidisk" | "tpmstate");
    Some((storage.parse().ok()?, if is_tiny { 0.0 } else { gibibytes * f64::from(1 << 30) }))
}

/// The bytes that the settings ask of each storage.
pub(crate) fn space_needed(settings: &[(String, String)]) -> BTreeMap<StorageId, f64> {
    let mut needed = BTreeMap::new();
    for (storage, bytes) in settings.iter().filter_map(|(key, value)| new_disk(key, value)) {
        *needed.entry(storage).or_default() += bytes;
    }
    needed
}

/// Warns of each storage that is nearly full, or has less room than is `needed` of it.
pub(crate) async fn warn_if_short_of_space(pve: &Reader, node: &NodeName, needed: BTreeMap<StorageId, f64>) {
    if needed.is_empty() {
        return;
    }
    let rows = pve.rows(api!["nodes", node, "storage"], &["storage"]).await;
    for row in pve.or_warn(&format!("The free space on {node}"), rows).unwrap_or_default() {
        let Some((storage, bytes)) = needed.iter().find(|(id, _)| row["storage"] == ***id) else { continue };
        let [total, used, free] = ["total", "used", "avail"].map(|key| row.number(key).unwrap_or_default());
        if total <= 0.0 || (used / total < NEARLY_FULL && *bytes <= free) {
            continue;
        }
        let asked =
            if *bytes > 0.0 { format!(", and this adds {}", in_units(*bytes)) } else { String::new() };
        let risk = match row.text("type") {
            "lvm" => "",
            _ => {
                " A thin storage can promise more than it has; once it is full, writes fail in every guest on it."
            }
        };
        pve.warn(format!(
            "Storage {storage} on {node} is {:.0}% full, with {} free{asked}.{risk}",
            used / total * 100.0,
            in_units(free)
        ));
    }
}

/// The bytes by which a storage grows in a day: the slope of the straight line that fits the samples of its history
/// best. `None` for less than a day of them.
pub(crate) fn daily_growth(samples: &[Value]) -> Option<f64> {
    const DAY: f64 = 86_400.0;
    let points: Vec<_> = samples
        .iter()
        .filter_map(|sample| Some((sample.number("time")? / DAY, sample.number("used")?)))
        .collect();
    let (first, last) = (points.first()?, points.last()?);
    let mean_day = points.iter().map(|(day, _)| day).sum::<f64>() / points.len() as f64;
    let spread: f64 = points.iter().map(|(day, _)| (day - mean_day).powi(2)).sum();
    let rise: f64 = points.iter().map(|(day, used)| (day - mean_day) * (used - first.1)).sum();
    (last.0 - first.0 >= 1.0).then(|| rise / spread)
}
