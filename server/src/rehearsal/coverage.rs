//! Whether the copy held all that a call came to rest on. The emulator's journal tells what that was.

use std::collections::{BTreeMap, BTreeSet};

use fake_pve::{Journal, Request};

use super::changes::{Change, How};
use crate::{ids::Vmid, record::Depth};

/// What the recorder does not copy, each after the segments of the routes that serve it.
const NOT_COPIED: [(&str, &str); 9] = [
    ("mapping hardware", "hardware and its mappings"),
    ("notifications", "notifications"),
    ("domains realm-sync tfa", "realms and second factors"),
    ("acme", "ACME"),
    ("aliases ipset refs", "the firewall's aliases and IP sets"),
    ("subnets controllers ipams fabrics", "SDN beyond its zones and VNets"),
    ("dns hosts time repositories", "the nodes' DNS, hosts, time zones and package sources"),
    ("osd mon mgr mds flags", "Ceph beyond its health"),
    ("extractconfig", BACKUP_CONTENT),
];
const BACKUP_CONTENT: &str = "what is inside a backup, for which the guest's present config stands in";

/// A change to one of these alters no finding that rests on the config of some other guest.
const SELF_CONTAINED: [&str; 13] = [
    "snapshot",
    "backup",
    "pool",
    "user",
    "group",
    "role",
    "ACL of",
    "HA resource",
    "HA rule",
    "HA group",
    "replication job",
    "metric server",
    "firewall",
];

/// The guests of which the call, or health after it, needs more than the copy has.
pub(super) fn lacking_guests(
    copied: &BTreeMap<Vmid, Depth>,
    journal: &Journal,
    changes: &[Change],
) -> BTreeMap<Vmid, Depth> {
    let for_health = if changes.iter().any(bears_on_other_guests) { Depth::Config } else { Depth::Outline };
    let mut needed: BTreeMap<Vmid, Depth> = copied.keys().map(|vmid| (*vmid, for_health)).collect();
    let changed = journal.effects.iter().filter_map(|effect| Vmid::try_from(i64::from(effect.vmid?)).ok());
    let asked_for = journal.requests.iter().filter_map(guest_of);
    for (vmid, depth) in asked_for.chain(changed.map(|vmid| (vmid, Depth::Whole))) {
        needed.entry(vmid).and_modify(|known| *known = depth.max(*known));
    }
    needed.retain(|vmid, depth| copied.get(vmid).is_some_and(|has| *has < *depth));
    needed
}

/// The guest in a request's path, and how much of it the emulator needs for a true answer.
fn guest_of(request: &Request) -> Option<(Vmid, Depth)> {
    let segments: Vec<_> = request.path.split('/').collect();
    let ["", "nodes", _, "qemu" | "lxc", vmid, below @ ..] = &segments[..] else { return None };
    let is_about_config =
        request.method == "GET" && matches!(below, ["config" | "pending" | "snapshot" | "status", ..]);
    Some((vmid.parse().ok()?, if is_about_config { Depth::Config } else { Depth::Whole }))
}

/// Health compares the addresses of guests, looks for disks that no config names, and holds each config against the
/// storages, bridges and jobs. After a change to any of those it is right only with every guest's config.
fn bears_on_other_guests(change: &Change) -> bool {
    let is_about_addresses = |path: &String| {
        let key = path.rsplit('.').next().unwrap_or_default();
        ["status", "template"].contains(&key) || key.starts_with("net") || key.starts_with("ipconfig")
    };
    match change.kind.as_str() {
        "guest" => change.how != How::Changed || change.settings.keys().any(is_about_addresses),
        "volume" => matches!(change.how, How::Removed | How::Replaced | How::Moved),
        kind => !SELF_CONTAINED.contains(&kind),
    }
}

/// A sentence for each way in which the emulator's answers were not those of a copy.
pub(super) fn notes(journal: &Journal, lacking: &BTreeMap<Vmid, Depth>) -> BTreeSet<String> {
    let mut notes = BTreeSet::new();
    for request in &journal.requests {
        let Some(route) = request.route.filter(|_| request.status != 501) else {
            notes.insert(format!("The emulator lacks {} {}.", request.method, request.path));
            continue;
        };
        if let Some(what) = not_copied(request, route) {
            notes.insert(format!("The call rests on something that the copy does not hold: {what}."));
        }
    }
    if !lacking.is_empty() {
        let count = lacking.len();
        notes.insert(format!(
            "The call kept reaching further guests, and the copy has only a part of {count} of them."
        ));
    }
    notes
}

fn not_copied(request: &Request, route: &str) -> Option<&'static str> {
    let serves =
        |segments: &str| segments.split(' ').any(|wanted| route.split('/').any(|segment| segment == wanted));
    let is_write = request.method != "GET";
    if is_write && (request.param("archive").is_some() || request.param("restore").is_some()) {
        Some(BACKUP_CONTENT)
    } else if is_write && serves("network") {
        Some("the nodes' networks, beyond the names of their bridges")
    } else if is_write && serves("download-url aplinfo") {
        Some("the file to download, which was not fetched")
    } else if route.starts_with("/cluster/firewall/groups") {
        Some("the firewall's security groups")
    } else {
        NOT_COPIED.iter().find(|(segments, _)| serves(segments)).map(|(_, what)| *what)
    }
}
