//! Whether two storages may be one. A server has many names and addresses, so only a difference in what is stored
//! on it, such as the pool or the export, tells two definitions apart.

use serde_json::Value;

use super::storages::{Address, address, folder_for, is_file_storage, is_share, mount_point};
use crate::pve::Row;

/// Whether two definitions are of one cluster, or of two.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Clusters {
    One,
    Two,
}

/// Whether the storages may keep their volumes of this type of content in one place.
pub(super) fn may_be_twins(a: &Value, b: &Value, content: &str, clusters: Clusters) -> bool {
    let agree = |key: &str, default: &str| {
        a[key].as_str().unwrap_or(default).trim_matches('/')
            == b[key].as_str().unwrap_or(default).trim_matches('/')
    };
    // Without `monhost` a storage uses the Ceph that its own cluster runs.
    let may_share_ceph = clusters == Clusters::One || !a["monhost"].is_null() || !b["monhost"].is_null();
    match (a.text("type"), b.text("type")) {
        ("lvm" | "lvmthin", "lvm" | "lvmthin") => agree("vgname", ""),
        ("zfspool" | "zfs", "zfspool" | "zfs") => agree("pool", ""),
        ("iscsi" | "iscsidirect", "iscsi" | "iscsidirect") => true,
        ("pbs", "pbs") => agree("datastore", "") && agree("namespace", ""),
        ("rbd", "rbd") => may_share_ceph && agree("pool", "rbd") && agree("namespace", ""),
        ("cephfs", "cephfs") => {
            let may_share_file_system =
                a["fs-name"].is_null() || b["fs-name"].is_null() || agree("fs-name", "");
            may_share_ceph && may_share_file_system && at_source(a, content) == at_source(b, content)
        }
        _ if is_file_storage(a) && is_file_storage(b) => may_share_folder(a, b, content, clusters),
        // Nothing is known about the options of other plugins.
        (one, other) => one == other,
    }
}

fn may_share_folder(a: &Value, b: &Value, content: &str, clusters: Clusters) -> bool {
    let on_node = |row: &Value| address(&format!("{}/{}", mount_point(row), folder_for(row, content)));
    // Two clusters often mount different shares under one name.
    let is_mount_point_telling = clusters == Clusters::One || !is_share(a) || !is_share(b);
    if is_mount_point_telling && on_node(a) == on_node(b) {
        return true;
    }
    if !(is_share(a) || is_share(b)) || a["type"] == "cephfs" || b["type"] == "cephfs" {
        return false;
    }
    // One folder is /srv/pve on its server, /pve over NFS 4, and the share "pve" over SMB.
    let (one, other) = (at_source(a, content), at_source(b, content));
    one.ends_with(&other) || other.ends_with(&one)
}

/// The folder for this content, as the machine that holds it names it.
fn at_source(row: &Value, content: &str) -> Address {
    let root = match is_share(row) {
        true => ["export", "share", "volume", "subdir"].map(|key| row.text(key)).join("/"),
        false => mount_point(row),
    };
    address(&format!("{root}/{}", folder_for(row, content)).to_lowercase())
}
