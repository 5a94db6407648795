//! The releases and kernels of the nodes.

use super::{prelude::*, statuses};

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: "releases_differ",
        check: Check::Versions,
        severity: Severity::Warning,
        problem: "Node runs an older release than another",
        when: "Its release, such as 9.1, is not the newest in the cluster",
        next_step: "Bring it up to date. A guest may fail to move from a newer node to an older one.",
        needs: &[Need::Status, Need::Peers],
        run: |facts, found| behind_others(facts, found, release_of, 2),
    },
    Rule {
        id: "kernels_differ",
        check: Check::Versions,
        severity: Severity::Notice,
        problem: "Node runs an older kernel than another",
        when: "Its running kernel is not the newest in the cluster",
        next_step: "Update and reboot it, unless its kernel is pinned.",
        needs: &[Need::Status, Need::Peers],
        run: |facts, found| behind_others(facts, found, kernel_of, usize::MAX),
    },
    Rule {
        id: "kernel_awaits_reboot",
        check: Check::Versions,
        severity: Severity::Notice,
        problem: "Node has a newer kernel installed than it runs",
        when: "A newer kernel's package is installed. The API does not show whether the older one is pinned",
        next_step: "Unless the older one is pinned, proxmox_node_power reboots it into the newer one.",
        needs: &[Need::Status, Need::Kernels],
        run: awaiting_reboot,
    },
];

/// The numbers in a version, in a form that compares rightly: 6.14 comes after 6.8.
pub(super) fn numbers(version: &str) -> Vec<u64> {
    version.split(|c: char| !c.is_ascii_digit()).filter_map(|number| number.parse().ok()).collect()
}

/// From a node's status, which has it as `pve-manager/9.2.3/COMMIT`.
pub(super) fn release_of(status: &Value) -> &str {
    status.text("pveversion").split('/').nth(1).unwrap_or_default()
}

pub(super) fn kernel_of(status: &Value) -> &str {
    status["current-kernel"].text("release")
}

/// Only the first `places` numbers of each version count.
fn behind_others(facts: &Facts, found: &mut Found, version_of: fn(&Value) -> &str, places: usize) {
    let rank = |status: &Value| numbers(version_of(status)).into_iter().take(places).collect::<Vec<_>>();
    let Some((leader, newest)) = facts.of_nodes.status.iter().max_by_key(|(_, status)| rank(status)) else {
        return;
    };
    for (node, status) in statuses(facts).filter(|(_, status)| !version_of(status).is_empty()) {
        if rank(status) < rank(newest) {
            let evidence = format!("{}, and {leader} runs {}", version_of(status), version_of(newest));
            found.add(format!("node {node}"), evidence);
        }
    }
}

/// Says which kernel is installed on the node, if that is newer than the one that runs.
pub(super) fn newer_kernel(facts: &Facts, node: &str, status: &Value) -> Option<String> {
    let running = Some(kernel_of(status)).filter(|release| !release.is_empty())?;
    let newest = facts.of_nodes.kernels.get(node)?.iter().max_by_key(|release| numbers(release))?;
    (numbers(newest) > numbers(running)).then(|| format!("{newest} is installed, and {running} runs"))
}

fn awaiting_reboot(facts: &Facts, found: &mut Found) {
    for (node, status) in statuses(facts) {
        if let Some(evidence) = newer_kernel(facts, node, status) {
            found.add(format!("node {node}"), evidence);
        }
    }
}
