//! How a VM's files are spread over its disks.

use std::collections::BTreeMap;
use std::fmt::Write as _;

use super::disk::Disk;

impl Disk {
    /// Its `partitions`, or else those of a cloud image: the root, and one for the boot loader.
    pub(crate) fn layout(&self, system_disk: &str) -> BTreeMap<String, String> {
        if !self.partitions.is_empty() {
            return self.partitions.clone();
        }
        [(format!("{system_disk}/part/1"), "/".into()), (format!("{system_disk}/part/14"), String::new())]
            .into()
    }

    /// The text of `/proc/self/mountinfo`.
    pub(super) fn mount_table(&self) -> String {
        let mut table = String::new();
        let layout = self.layout("scsi0");
        let mounted = layout.iter().filter(|(_, mount_point)| mount_point.starts_with('/'));
        for (index, (place, mount_point)) in mounted.enumerate() {
            let parts: Vec<_> = place.split('/').collect();
            let slot = parts[0].trim_start_matches(char::is_alphabetic).parse().unwrap_or(0);
            let letter = ('a'..='z').nth(slot).unwrap_or('z');
            let device = match parts[1..] {
                ["lvm", group, volume] => {
                    format!("mapper/{}-{}", group.replace('-', "--"), volume.replace('-', "--"))
                }
                ["part", number] => format!("sd{letter}{number}"),
                _ => format!("sd{letter}"),
            };
            let (id, mount_point) = (index + 20, mount_point.replace(' ', r"\040"));
            let _ = writeln!(table, "{id} 1 8:{index} / {mount_point} rw shared:1 - ext4 /dev/{device} rw");
        }
        table
    }
}
