//! Where storages keep their volumes. Two storages can lie over one pool or folder, and then one volume has two ids.

use serde_json::Value;

use crate::{
    ids::Volid,
    pve::{Row, split_list},
};

/// The rows of `/storage`. A storage that the token cannot see is missing, and is assumed to be on every node.
pub(crate) struct Storages(pub Vec<Value>);

/// A place as the segments of a path, so that `/a//b/` and `/a/c/../b` are the same.
type Address = Vec<String>;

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

    /// Whether the node has a storage through which a guest could name the volume.
    pub(crate) fn is_defined_on(&self, volid: &Volid, node: &str) -> bool {
        self.definition(&volid.storage()).is_none()
            || self.holding(volid).any(|row| row["nodes"].is_null() || row.lists("nodes", node))
    }

    /// Whether two ids lead to one volume. A linked clone's disk goes with and without its base in front.
    pub(crate) fn is_same_volume(&self, a: &Volid, b: &Volid) -> bool {
        let theirs = self.addresses(b);
        self.addresses(a).iter().any(|address| theirs.contains(address))
    }

    /// Whether a path on the host is the volume or lies inside it. Links and mount points can lead anywhere, so the
    /// volume's name in the path is enough, unless the path is plainly that of another storage's volume.
    pub(crate) fn is_path_into(&self, path: &str, volid: &Volid) -> bool {
        let path = address(path);
        let is_under = |row: &Value| addresses_in(row, volid).iter().any(|place| path.starts_with(place));
        let name = name_on_host(volid);
        let in_device_mapper = format!("-{}", name.replace('-', "--"));
        let is_named = |segment: &String| {
            let segment = segment.split('@').next().unwrap_or_default();
            let partition = segment.rsplit_once("-part").filter(|(_, number)| is_number(number));
            let whole = partition.map_or(segment, |(device, _)| device);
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

    /// The volume's own storage, and any other that has it under the same name.
    fn holding<'a>(&'a self, volid: &'a Volid) -> impl Iterator<Item = &'a Value> {
        let own = self.addresses(volid);
        self.0.iter().filter(move |row| addresses_in(row, volid).iter().any(|place| own.contains(place)))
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
            vec![format!("rbd:{}/{pool}/{}", option("monhost"), option("namespace"))]
        }
        "iscsi" | "iscsidirect" => vec!["/dev/disk/by-id".to_owned()],
        _ => vec![format!("{}:", option("storage"))],
    };
    places.iter().map(|place| address(&format!("{place}/{}", name_on_host(volid)))).collect()
}

/// A LUN's id has its channel, target and number in front of the device's name.
fn name_on_host(volid: &Volid) -> &str {
    let file = volid.file_name();
    match file.splitn(4, '.').collect::<Vec<_>>()[..] {
        [a, b, c, device] if [a, b, c].into_iter().all(is_number) => device,
        _ => file,
    }
}

/// The folder of each type of content: on the node, and for a share also on its server.
fn folders(row: &Value) -> Vec<(&'static str, Address)> {
    if !is_file_storage(row) {
        return Vec::new();
    }
    let option = |key| row.text(key);
    let on_node = row["path"].as_str().map_or(format!("/mnt/pve/{}", option("storage")), str::to_owned);
    let server = format!("{}:{}{}", option("type"), option("server"), option("monhost"));
    let on_server = ["export", "share", "volume", "fs-name", "subdir"].map(option).join("/");
    let is_share = !matches!(option("type"), "dir" | "btrfs");
    let roots = [Some(on_node), is_share.then(|| format!("{server}/{on_server}"))];
    let mut all = Vec::new();
    for (content, usual) in FOLDERS {
        let folder = overridden_folder(row, content).unwrap_or(usual);
        all.extend(roots.iter().flatten().map(|root| (content, address(&format!("{root}/{folder}")))));
    }
    all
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

fn is_file_storage(row: &Value) -> bool {
    FILE_STORAGES.contains(&row.text("type"))
}

fn is_number(text: &str) -> bool {
    text.parse::<u64>().is_ok()
}

fn address(path: &str) -> Address {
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
