//! Where a running VM has mounted its file systems, which tells in which of them a backup holds a path.

use itertools::Itertools;

#[derive(Default)]
pub(super) struct Mounts(Vec<Mount>);

#[derive(Debug, PartialEq)]
pub(super) struct Mount {
    /// Empty for the root.
    pub point: String,
    /// The folder of the file system that is mounted, as for a bind mount or a btrfs subvolume. Empty for all of it.
    pub subtree: String,
    device: String,
    /// The disk's key in the VM's config, if the guest knows it.
    pub disk: Option<String>,
    /// What Proxmox calls the file system within its disk. `None` for one that it cannot read, such as an NFS share.
    pub place: Option<String>,
}

impl Mounts {
    /// `table` is `/proc/self/mountinfo`. `links` has a line for each link in `/dev/disk/by-id`, with its target.
    pub(super) fn parse(table: &str, links: &str) -> Self {
        Self(table.lines().filter_map(|line| Mount::parse(line, links)).collect())
    }

    /// The mount that holds the path. Of two at one mount point, the later hides the earlier.
    pub(super) fn holding(&self, path: &str) -> Option<&Mount> {
        let holds = |mount: &&Mount| {
            path.strip_prefix(&mount.point).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        self.0.iter().filter(holds).max_by_key(|mount| mount.point.len())
    }

    /// Whether another disk's data has the same place, as the first partitions of two data disks do.
    pub(super) fn has_twin(&self, mount: &Mount) -> bool {
        let holds_data = |other: &&Mount| !other.point.is_empty() && !other.point.starts_with("/boot");
        self.0
            .iter()
            .filter(holds_data)
            .any(|other| other.place == mount.place && other.device != mount.device)
    }
}

impl Mount {
    fn parse(line: &str, links: &str) -> Option<Self> {
        let (mounted, source) = line.split_once(" - ")?;
        let (subtree, point) = mounted.split(' ').skip(3).map(unescaped).next_tuple()?;
        let (kind, device) = source.split(' ').next_tuple()?;
        // Proxmox mounts all datasets of a pool at their own mount points.
        let (subtree, place) = match kind {
            "zfs" => (point.clone(), device.split('/').next().map(|pool| format!("zpool/{pool}"))),
            _ => (subtree, place_of(device)),
        };
        Some(Self { point, subtree, device: device.to_owned(), disk: disk_of(device, links), place })
    }

    /// The path within the mount's file system.
    pub(super) fn inner_path(&self, path: &str) -> String {
        format!("{}{}", self.subtree, path.strip_prefix(&self.point).unwrap_or(path))
    }
}

/// A path of the table, without a slash at its end.
fn unescaped(path: &str) -> String {
    let escapes = [(r"\040", " "), (r"\011", "\t"), (r"\012", "\n"), (r"\134", r"\")];
    escapes
        .iter()
        .fold(path.trim_end_matches('/').to_owned(), |path, (escape, plain)| path.replace(escape, plain))
}

fn place_of(device: &str) -> Option<String> {
    if let Some(name) = device.strip_prefix("/dev/mapper/") {
        // A single hyphen parts the group from the volume, and those in their names are doubled.
        let name = name.replace("--", "\0");
        let (group, volume) = name.split_once('-')?;
        return Some(format!("lvm/{group}/{volume}").replace('\0', "-"));
    }
    let name = ["/dev/sd", "/dev/vd"].iter().find_map(|prefix| device.strip_prefix(prefix))?;
    Some(match name.trim_start_matches(char::is_alphabetic) {
        "" => "raw".to_owned(),
        number => format!("part/{number}"),
    })
}

/// Proxmox tells a VM the key of each SCSI disk, which Linux puts into a name such as `...drive-scsi1-part2`.
fn disk_of(device: &str, links: &str) -> Option<String> {
    let name = device.strip_prefix("/dev/")?;
    let line = links.lines().find(|line| line.rsplit('/').next() == Some(name))?;
    Some(line.split_once("drive-")?.1.split(['-', ' ']).next()?.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_traced_to_its_file_system() {
        let table = "24 1 252:0 / / rw,relatime shared:1 - ext4 /dev/mapper/ubuntu--vg-root rw\n\
            25 24 8:2 / /boot rw - ext4 /dev/sda2 rw\n\
            26 24 8:17 /@home /home rw - btrfs /dev/sdb1 rw\n\
            27 24 254:0 / /srv/my\\040data rw - xfs /dev/vda rw\n\
            28 24 0:40 / /tank/mail rw - zfs tank/mail rw\n\
            29 24 0:41 / /mnt/nas rw - nfs4 nas:/export rw\n";
        let mounts =
            Mounts::parse(table, "/dev/disk/by-id/scsi-0QEMU_QEMU_HARDDISK_drive-scsi3-part1 ../../sdb1\n");
        let cases = [
            ("/etc/hosts", None, Some("lvm/ubuntu-vg/root"), "/etc/hosts"),
            ("/bootstrap", None, Some("lvm/ubuntu-vg/root"), "/bootstrap"),
            ("/boot/grub", None, Some("part/2"), "/grub"),
            ("/home/ann", Some("scsi3"), Some("part/1"), "/@home/ann"),
            ("/srv/my data/a", None, Some("raw"), "/a"),
            ("/tank/mail/inbox", None, Some("zpool/tank"), "/tank/mail/inbox"),
            ("/mnt/nas/a", None, None, "/a"),
        ];
        for (path, disk, place, inner) in cases {
            let mount = mounts.holding(path).unwrap();
            assert_eq!(
                (mount.disk.as_deref(), mount.place.as_deref(), &*mount.inner_path(path)),
                (disk, place, inner)
            );
        }
    }
}
