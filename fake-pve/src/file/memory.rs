//! Refusing a cluster that this process lacks the memory for. A failed allocation would abort it, so each step of
//! loading first asks for as much as it can take. The sizes are upper bounds from measurement.

use std::hint::black_box;

use serde_json::Value;

use super::Mistake;
use crate::state::Cluster;
use crate::state::values::Props;
use crate::state::volumes::Volid;

/// For everything that is too small to count, and for the program around the emulator.
const SPARE: usize = 40 << 20;
/// A map with its first few entries.
const TABLE: usize = 1000;
const ENTRY: usize = 150;
const TOKEN: usize = 60;
/// A guest's row in a reply that lists all guests.
const GUEST_ROW: usize = 6000;

/// The memory is given back untouched, so asking costs nothing.
pub(super) fn check(bytes: usize) -> Result<(), Mistake> {
    let (wanted, mut trial) = (bytes.saturating_add(SPARE), Vec::<u8>::new());
    let result = trial.try_reserve_exact(wanted);
    black_box(trial);
    result.map_err(|_| {
        Mistake::new(&[], format!("the cluster needs up to {} MiB more memory than is allowed", wanted >> 20))
    })
}

/// To parse this TOML or JSON, and to hold its tables.
pub(super) fn for_text(text: &[u8]) -> usize {
    let of_byte = |byte: &u8| match byte {
        b'[' | b'{' | b'.' => TABLE,
        b'=' | b',' => ENTRY + TOKEN,
        b']' | b'}' | b'"' | b'\'' | b'#' | b' ' | b'\t' | b'\r' | b'\n' => TOKEN,
        _ => 4,
    };
    text.iter().map(of_byte).sum()
}

/// To turn each table into a struct with all its defaults.
pub(super) fn for_structs(value: &Value) -> usize {
    match value {
        Value::Object(entries) => 3 * TABLE + entries.values().map(for_structs).sum::<usize>(),
        Value::Array(items) => items.iter().map(for_structs).sum(),
        _ => ENTRY,
    }
}

/// For the disks that configs name, and the copies of a config that its snapshots and backups get.
pub(super) fn for_completing(cluster: &Cluster) -> usize {
    let copy = |config: &Props| {
        TABLE + config.iter().map(|(key, value)| ENTRY + key.len() + value.len()).sum::<usize>()
    };
    let of_guests = cluster.all_guests().map(|(_, _, guest)| {
        let disks = guest.config.values().filter(|value| value.contains(':'));
        let copies = guest.snapshots.values().filter(|snapshot| snapshot.config.is_empty()).count();
        disks.map(|disk| TABLE + 2 * disk.len()).sum::<usize>() + copies * copy(&guest.config)
    });
    let of_backups = cluster.volumes.by_place().flatten().filter_map(|(volid, volume)| {
        let (kind, vmid, _) = Volid(volid).backup().filter(|_| volume.config.is_empty())?;
        Some(copy(&cluster.guests(kind).get(&vmid)?.config))
    });
    of_guests.chain(of_backups).sum()
}

/// For the longest list that the cluster answers with.
pub(super) fn for_serving(cluster: &Cluster) -> usize {
    let volumes = cluster.volumes.by_place().map(|volumes| volumes.len()).max().unwrap_or(0);
    let rows = cluster.qemu.len() + cluster.lxc.len() + cluster.nodes.len() * (1 + cluster.storage.len());
    (rows * GUEST_ROW).max(volumes * 2 * TABLE)
}
