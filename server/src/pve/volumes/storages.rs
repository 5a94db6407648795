//! Where storages keep their volumes. Two storages can lie over one pool or folder, and then one volume has two ids.

use itertools::Itertools;
use serde_json::Value;

use super::twins::{Clusters, may_be_twins};
use crate::{
    ids::Volid,
    pve::{Row, split_list},
};

/// The rows of `/storage`. A storage that the token cannot see is missing, and is assumed to be on every node.
pub(crate) struct Storages(pub Vec<Value>);

/// A place as the segments of a path, so that `/a//b/` and `/a/c/../b` are the same.
pub(super) type Address = Vec<String>;

const FILE_STORAGES: [&str; 6] = ["dir", "btrfs", "nfs", "cifs", "cephfs", "glusterfs"];

/// Each type of content, and its folder unless `content-dirs` says otherwise.
const FOLDERS: [(&str, &str); 6] = [
    ("images", "images"),
    ("backup", "dump"),
    ("iso", "template/iso"),
    ("vztmpl", "template/cache"),
    ("snippets", "snippets"),
    ("import", "import"),
];

impl Storages {
    pub(crate) fn definition(&self, id: &str) -> Option<&Value> {
        self.0.iter().find(|row| row["storage"] == id)
    }

    /// Whether Proxmox itself takes the owner from the volume's name. Other plugins have names of their own.
    pub(crate) fn name_gives_owner(&self, volid: &Volid) -> bool {
        self.definition(&volid.storage()).is_some_and(|row| {
            is_file_storage(row) || matches!(row.text("type"), "lvm" | "lvmthin" | "zfspool" | "zfs" | "rbd")
        })
    }

    /// Whether a migration leaves the volume where it is.
    pub(crate) fn is_shared(&self, volid: &Volid) -> bool {
        self.definition(&volid.storage()).is_some_and(|row| row.flag("shared"))
    }

    /// Whether all nodes that have the storage see the same volume, or might: a folder or a volume group can be on
    /// a shared device without being marked so. That is considered only if `distrust_mark` is set.
    pub(crate) fn is_one_copy(&self, volid: &Volid, distrust_mark: bool) -> bool {
        let may_be_unmarked = distrust_mark && volid.file_content().is_none();
        self.definition(&volid.storage()).is_none()
            || self.holding(volid).any(|row| {
                row.flag("shared") || (may_be_unmarked && !matches!(row.text("type"), "zfspool" | "lvmthin"))
            })
    }

    /// Whether machines outside the cluster may reach the volume too.
    pub(crate) fn may_be_shared(&self, volid: &Volid) -> bool {
        self.definition(&volid.storage()).is_none() || self.holding(volid).any(is_on_the_network)
    }

    /// The ids that the volume may have in a cluster with `their` storages.
    pub(crate) fn ids_in_other_cluster(&self, volid: &Volid, their: &Self) -> Vec<Volid> {
        let content = volid.file_content().unwrap_or("images");
        let is_twin = |theirs: &&Value| {
            self.definition(&volid.storage()).is_none()
                || self.holding(volid).any(|own| may_be_twins(own, theirs, content, Clusters::Two))
        };
        let twins = their.0.iter().filter(|row| is_on_the_network(row)).filter(is_twin);
        twins.filter_map(|row| format!("{}:{}", row.text("storage"), volid.name()).parse().ok()).collect()
    }

    /// Whether the node has a storage through which a guest could name the volume.
    pub(crate) fn is_defined_on(&self, volid: &Volid, node: &str) -> bool {
        self.definition(&volid.storage()).is_none()
            || self.holding(volid).any(|row| row["nodes"].is_null() || row.lists("nodes", node))
    }

    /// Whether two ids lead to one volume. A linked clone's disk goes with and without its base in front.
    pub(crate) fn is_same_volume(&self, a: &Volid, b: &Volid) -> bool {
        if a == b {
            return true;
        }
        let theirs = self.addresses(b);
        self.addresses(a).iter().any(|address| theirs.contains(address))
    }

    /// As [`Self::is_same_volume`], but two storages count as one unless their definitions show that they differ.
    pub(crate) fn may_be_same_volume(&self, a: &Volid, b: &Volid) -> bool {
        if self.is_same_volume(a, b) {
            return true;
        }
        let content = a.file_content();
        let has_same_name =
            a.file_name() == b.file_name() && a.owner() == b.owner() && content == b.file_content();
        match (self.definition(&a.storage()), self.definition(&b.storage())) {
            _ if !has_same_name => false,
            (Some(one), Some(other)) => may_be_twins(one, other, content.unwrap_or("images"), Clusters::One),
            _ => true,
        }
    }

    /// Where the volume lies on the host, if it is a file or a folder there and not a block device.
    pub(crate) fn place_in_a_folder(&self, volid: &Volid) -> Option<Vec<String>> {
        let row = self.definition(&volid.storage())?;
        let is_dataset = row["type"] == "zfspool"
            && ["subvol-", "basevol-"].iter().any(|start| volid.file_name().starts_with(start));
        let mut places = addresses_in(row, volid).into_iter();
        if is_dataset { places.next_back() } else { places.next().filter(|_| is_file_storage(row)) }
    }

    /// Whether a path on the host is the volume or lies inside it. Links and mount points can lead anywhere, so the
    /// volume's name in the path is enough, unless the path is plainly that of another storage's volume.
    pub(crate) fn is_path_into(&self, path: &str, volid: &Volid) -> bool {
        let path = address(path);
        let is_under = |row: &Value| addresses_in(row, volid).iter().any(|place| path.starts_with(place));
        let name = name_on_host(volid);
        let in_device_mapper = format!("-{}", name.replace('-', "--"));
        let is_named = |segment: &String| {
            let whole = without_suffixes(segment);
            whole == name || whole.ends_with(&in_device_mapper)
        };
        self.definition(&volid.storage()).is_some_and(is_under)
            || (path.iter().any(is_named) && !self.0.iter().any(is_under))
    }

    /// Why a storage must not be defined like this: one of its folders would hold the files of guests under names
    /// that show no owner, and no check could tell whose they are.
    pub(crate) fn overlap_with(&self, new: &Value) -> Option<String> {
        for (content, folder) in folders(new) {
            let shown = format!("/{}", folder.join("/"));
            let is_in_container = overridden_folder(new, content).is_some()
                && folder.iter().any(|segment| segment.starts_with("subvol-"));
            if is_in_container || matches!(folder.as_slice(), [.., up, id] if up == "images" && is_number(id))
            {
                return Some(format!("its folder for {content}, {shown}, holds the data of a guest"));
            }
            for other in self.0.iter().filter(|row| row["storage"] != new["storage"]) {
                let collides = |(theirs, place): &(&str, Address)| {
                    (*place == folder && *theirs != content)
                        || (*theirs == "images" && is_in_guest_folder(&folder, place))
                        || (content == "images" && is_in_guest_folder(place, &folder))
                };
                if let Some((theirs, _)) = folders(other).into_iter().find(collides) {
                    let id = other.text("storage");
                    return Some(format!(
                        "its folder for {content}, {shown}, overlaps the folder of storage {id} for {theirs}"
                    ));
                }
            }
        }
        None
    }

    /// The volume's own storage, and any other that may have it under the same name.
    fn holding<'a>(&'a self, volid: &'a Volid) -> impl Iterator<Item = &'a Value> {
        let (own, content) = (self.definition(&volid.storage()), volid.file_content().unwrap_or("images"));
        self.0.iter().filter(move |row| own.is_some_and(|own| may_be_twins(own, row, content, Clusters::One)))
    }

    fn addresses(&self, volid: &Volid) -> Vec<Address> {
        match self.definition(&volid.storage()) {
            Some(row) => addresses_in(row, volid),
            None => vec![vec![volid.storage().to_string(), volid.file_name().to_owned()]],
        }
    }
}

/// Where the storage `row` would keep a volume of this name. There are several ways to write some places.
fn addresses_in(row: &Value, volid: &Volid) -> Vec<Address> {
    let (file, option) = (volid.file_name(), |key| row.text(key));
    if is_file_storage(row) {
        let content = volid.file_content().unwrap_or("images");
        let owner = volid.owner().filter(|_| content == "images").map(|vmid| vmid.to_string());
        let places = folders(row).into_iter().filter(|(held, _)| *held == content);
        let below = || owner.clone().into_iter().chain([file.to_owned()]);
        return places.map(|(_, folder)| folder.into_iter().chain(below()).collect()).collect();
    }
    let places = match option("type") {
        "lvm" | "lvmthin" => vec![format!("/dev/{}", option("vgname"))],
        "zfspool" => {
            let mountpoint = row["mountpoint"].as_str().unwrap_or(option("pool"));
            vec![format!("/dev/zvol/{}", option("pool")), mountpoint.to_owned()]
        }
        "rbd" => {
            let pool = row["pool"].as_str().unwrap_or("rbd");
            let monitors = split_list(option("monhost")).sorted().join(",");
            vec![format!("rbd:{monitors}/{pool}/{}", option("namespace"))]
        }
        "iscsi" | "iscsidirect" => vec!["/dev/disk/by-id".to_owned()],
        _ => vec![format!("{}:", option("storage"))],
    };
    places.iter().map(|place| address(&format!("{place}/{}", name_on_host(volid)))).collect()
}

/// A LUN's id has its channel, target and number in front of the device's name.
pub(super) fn name_on_host(volid: &Volid) -> &str {
    let file = volid.file_name();
    match file.splitn(4, '.').collect::<Vec<_>>()[..] {
        [a, b, c, device] if [a, b, c].into_iter().all(is_number) => device,
        _ => file,
    }
}

/// The name of a device or dataset without its snapshot or partition.
pub(super) fn without_suffixes(segment: &str) -> &str {
    let segment = segment.split('@').next().unwrap_or_default();
    let partition = segment.rsplit_once("-part").filter(|(_, number)| is_number(number));
    partition.map_or(segment, |(device, _)| device)
}

/// The folder of each type of content: on the node, and for a share also on its server.
fn folders(row: &Value) -> Vec<(&'static str, Address)> {
    if !is_file_storage(row) {
        return Vec::new();
    }
    let option = |key| row.text(key);
    let server = format!("{}:{}{}", option("type"), option("server"), option("monhost"));
    let on_server = ["export", "share", "volume", "fs-name", "subdir"].map(option).join("/");
    let roots = [Some(mount_point(row)), is_share(row).then(|| format!("{server}/{on_server}"))];
    let mut all = Vec::new();
    for (content, _) in FOLDERS {
        let folder = folder_for(row, content);
        all.extend(roots.iter().flatten().map(|root| (content, address(&format!("{root}/{folder}")))));
    }
    all
}

pub(super) fn mount_point(row: &Value) -> String {
    row["path"].as_str().map_or(format!("/mnt/pve/{}", row.text("storage")), str::to_owned)
}

/// The folder for this type of content, below the storage's own.
pub(super) fn folder_for<'a>(row: &'a Value, content: &str) -> &'a str {
    let usual = FOLDERS.iter().find(|(held, _)| *held == content).map(|(_, folder)| *folder);
    overridden_folder(row, content).or(usual).unwrap_or_default()
}

/// Of several entries for one type of content, Proxmox takes the last.
fn overridden_folder<'a>(row: &'a Value, content: &str) -> Option<&'a str> {
    split_list(row.text("content-dirs"))
        .filter_map(|entry| entry.strip_prefix(content)?.strip_prefix('='))
        .last()
}

fn is_in_guest_folder(place: &[String], images: &[String]) -> bool {
    place.strip_prefix(images).and_then(<[String]>::first).is_some_and(|next| is_number(next))
}

/// For a file storage: whether it is mounted from a server.
pub(super) fn is_share(row: &Value) -> bool {
    !matches!(row.text("type"), "dir" | "btrfs")
}

fn is_on_the_network(row: &Value) -> bool {
    const ALWAYS: [&str; 9] =
        ["nfs", "cifs", "cephfs", "glusterfs", "rbd", "pbs", "iscsi", "iscsidirect", "zfs"];
    row.flag("shared") || ALWAYS.contains(&row.text("type"))
}

pub(super) fn is_file_storage(row: &Value) -> bool {
    FILE_STORAGES.contains(&row.text("type"))
}

fn is_number(text: &str) -> bool {
    text.parse::<u64>().is_ok()
}

pub(super) fn address(path: &str) -> Address {
    let mut segments = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." => drop(segments.pop()),
            _ => segments.push(segment.to_owned()),
        }
    }
    segments
}
