//! The profile `upgrade`, from PVE 8 to 9: the nodes, corosync and Ceph.

use std::{collections::BTreeSet, net::IpAddr};

use itertools::Itertools;

use super::{
    prelude::*,
    security::enabled_sources,
    statuses,
    versions::{kernel_of, newer_kernel, numbers, release_of},
};
use crate::tools::{
    common::{counted, in_units},
    health::read::Votes,
};

const LEAST_ROOM: f64 = 10e9;
const OLDEST_CEPH: u64 = 19;
const DEBIAN_SUITES: [&str; 5] = ["buster", "bullseye", "bookworm", "trixie", "forky"];

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: "upgrade_checklist",
        check: Check::Versions,
        severity: Severity::Notice,
        problem: "The API shows only a part of Proxmox's checklist",
        when: "A node still runs PVE 8",
        next_step: "Run `pve8to9 --full` on each of these nodes for the rest, such as the boot loader, DKMS modules and the systems in containers.",
        needs: &[Need::Status],
        run: checklist,
    },
    Rule {
        id: "upgrade_updates_pending",
        check: Check::Versions,
        severity: Severity::Warning,
        problem: "Node is not on the latest PVE 8",
        when: "It has updates waiting, or runs a release before 8.4. It takes `Sys.Modify` on the node",
        next_step: "Install them first, as proxmox_upgrade_node does.",
        needs: &[Need::Status, Need::Updates],
        run: updates,
    },
    Rule {
        id: "upgrade_kernel",
        check: Check::Versions,
        severity: Severity::Warning,
        problem: "Node does not run the newest kernel of PVE 8",
        when: "Its kernel is older than 6.2, or than one that is installed",
        next_step: "Take away any pin, and reboot it before the upgrade.",
        needs: &[Need::Status, Need::Kernels],
        run: kernels,
    },
    Rule {
        id: "upgrade_mixed_suites",
        check: Check::Versions,
        severity: Severity::Critical,
        problem: "Node's package sources are for different Debian releases",
        when: "Its enabled sources name more than one, such as bookworm and trixie",
        next_step: "Give all of them the same one.",
        needs: &[Need::Repositories],
        run: mixed_suites,
    },
    Rule {
        id: "upgrade_votes",
        check: Check::Quorum,
        severity: Severity::Warning,
        problem: "The cluster would have no quorum while a node reboots",
        when: "The online nodes and a QDevice, less that node, have no more than half of the votes",
        next_step: "Bring the other nodes online, or add a QDevice. HA must not be active without quorum.",
        needs: &[Need::Votes],
        run: votes,
    },
    Rule {
        id: "upgrade_corosync_list",
        check: Check::Quorum,
        severity: Severity::Warning,
        problem: "Corosync's entry for a node is incomplete",
        when: "It lacks a name or `ring0_addr`, or a link has a host name in place of an address",
        next_step: "Mend /etc/pve/corosync.conf as Proxmox's manual describes.",
        needs: &[Need::Votes],
        run: corosync_list,
    },
    Rule {
        id: "upgrade_ceph_release",
        check: Check::Ceph,
        severity: Severity::Critical,
        problem: "Ceph is too old for PVE 9",
        when: "A node or daemon has a release before 19 (Squid)",
        next_step: "Upgrade Ceph to Squid first.",
        needs: &[Need::CephVersions],
        run: old_ceph,
    },
    Rule {
        id: "upgrade_ceph_mixed",
        check: Check::Ceph,
        severity: Severity::Warning,
        problem: "Ceph runs in several versions",
        when: "Its nodes and daemons do not all have the same version",
        next_step: "Update each node, and restart the daemons that still run an older version.",
        needs: &[Need::CephVersions],
        run: mixed_ceph,
    },
    Rule {
        id: "upgrade_root_disk",
        check: Check::RootDisk,
        severity: Severity::Warning,
        problem: "Node's root disk may be too full for the upgrade",
        when: "Less than 10 GB is free",
        next_step: "Remove old backups, ISO images, logs or kernels.",
        needs: &[Need::Status],
        run: root_disk,
    },
    Rule {
        id: "upgrade_certificate_key",
        check: Check::Certificates,
        severity: Severity::Critical,
        problem: "Certificate's key is too small for PVE 9",
        when: "An RSA key has fewer than 2,048 bits, or an elliptic one fewer than 224",
        next_step: "Replace the certificate, or the web interface will not start.",
        needs: &[Need::Certificates],
        run: small_keys,
    },
];

/// The status of each node that is still to be upgraded.
pub(super) fn on_pve_8(facts: &Facts) -> impl Iterator<Item = (&str, &Value)> {
    statuses(facts).filter(|(_, status)| numbers(release_of(status)) < vec![9])
}

fn checklist(facts: &Facts, found: &mut Found) {
    for (node, status) in on_pve_8(facts) {
        found.add(format!("node {node}"), format!("it runs {}", release_of(status)));
    }
}

fn updates(facts: &Facts, found: &mut Found) {
    for (node, status) in on_pve_8(facts) {
        let release = release_of(status);
        let waiting = facts.of_nodes.updates.get(node).map_or(0, Vec::len);
        if waiting > 0 || numbers(release) < vec![8, 4] {
            found.add(
                format!("node {node}"),
                format!("{release}, with {} waiting", counted(waiting, "update")),
            );
        }
    }
}

fn kernels(facts: &Facts, found: &mut Found) {
    for (node, status) in on_pve_8(facts) {
        let running = kernel_of(status);
        let too_old = (numbers(running) < vec![6, 2]).then(|| format!("{running} runs"));
        if let Some(evidence) = newer_kernel(facts, node, status).or(too_old) {
            found.add(format!("node {node}"), evidence);
        }
    }
}

fn mixed_suites(facts: &Facts, found: &mut Found) {
    for (node, repositories) in &facts.of_nodes.repositories {
        let mut suites = BTreeSet::new();
        for (path, source) in enabled_sources(repositories) {
            let named = source["Suites"].as_array().into_iter().flatten().filter_map(Value::as_str);
            // A suite such as `bookworm-security` belongs to the release before its dash.
            let releases = named.filter_map(|suite| suite.split('-').next());
            suites.extend(
                releases.filter(|release| DEBIAN_SUITES.contains(release)).map(|release| (release, path)),
            );
        }
        if !suites.iter().map(|(release, _)| release).all_equal() {
            found.add(
                format!("node {node}"),
                suites.iter().map(|(release, path)| format!("{release} in {path}")).join(", "),
            );
        }
    }
}

fn votes(facts: &Facts, found: &mut Found) {
    let Some(votes) = facts.of_cluster.votes.as_ref().filter(|votes| votes.nodes.len() > 1) else { return };
    let is_offline = |node: &&Value| facts.is_offline(node.text("node"));
    let total = votes.total();
    let present = total - votes.nodes.iter().filter(is_offline).map(Votes::of).sum::<i64>();
    for node in votes.nodes.iter().filter(|node| !is_offline(node) && facts.has_node(node.text("node"))) {
        let left = present - Votes::of(node);
        if left * 2 <= total {
            found
                .add(format!("node {}", node.text("node")), format!("{left} of {total} votes would be left"));
        }
    }
}

fn corosync_list(facts: &Facts, found: &mut Found) {
    for node in facts.of_cluster.votes.iter().flat_map(|votes| &votes.nodes) {
        let absent = ["name", "ring0_addr"].into_iter().filter(|key| node.text(key).is_empty());
        let links = (0..8).map(|number| format!("ring{number}_addr"));
        let by_name =
            links.filter(|key| node.get(key).is_some() && node.text(key).parse::<IpAddr>().is_err());
        let flaws = absent
            .map(|key| format!("it has no {key}"))
            .chain(by_name.map(|key| format!("{key} is {}", node.text(&key))))
            .join(", ");
        if !flaws.is_empty() {
            found.add(format!("node {}", node.text("node")), flaws);
        }
    }
}

/// The versions that the nodes have installed, and those that the daemons run.
fn ceph_versions(facts: &Facts) -> BTreeSet<&str> {
    let metadata = &facts.of_cluster.ceph.metadata;
    let entries = |key: &str| metadata[key].as_object().into_iter().flatten().map(|(_, entry)| entry);
    let installed = entries("node").map(|node| node["version"].text("str"));
    let daemons = ["mon", "mgr", "mds"]
        .into_iter()
        .flat_map(entries)
        .chain(metadata["osd"].as_array().into_iter().flatten());
    let running = daemons.map(|daemon| daemon.text("ceph_version_short"));
    // A package's version may end in its revision, as in `19.2.3-pve1`.
    let plain = installed.chain(running).filter_map(|version| version.split('-').next());
    plain.filter(|version| !version.is_empty()).collect()
}

fn old_ceph(facts: &Facts, found: &mut Found) {
    let old =
        ceph_versions(facts).into_iter().filter(|version| numbers(version) < vec![OLDEST_CEPH]).join(", ");
    if !old.is_empty() {
        found.add("Ceph", old);
    }
}

fn mixed_ceph(facts: &Facts, found: &mut Found) {
    let versions = ceph_versions(facts);
    if versions.len() > 1 {
        found.add("Ceph", versions.iter().join(", "));
    }
}

fn root_disk(facts: &Facts, found: &mut Found) {
    for (node, status) in on_pve_8(facts) {
        if let Some(free) = status["rootfs"].number("avail").filter(|free| *free < LEAST_ROOM) {
            found.add(format!("node {node}"), format!("{} free", in_units(free)));
        }
    }
}

fn small_keys(facts: &Facts, found: &mut Found) {
    for (node, certificates) in &facts.of_nodes.certificates {
        for certificate in &certificates.rows {
            let kind = certificate.text("public-key-type");
            let least = match kind {
                "rsaEncryption" => 2048,
                "id-ecPublicKey" => 224,
                _ => continue,
            };
            if let Some(bits) = certificate.integer("public-key-bits").filter(|bits| *bits < least) {
                found.add(
                    format!("{} on {node}", certificate.text("filename")),
                    format!("{kind} with {bits} bits"),
                );
            }
        }
    }
}
