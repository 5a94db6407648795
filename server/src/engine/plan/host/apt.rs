//! Reading what apt and dpkg print.

use serde::Serialize;

/// A change in the major version of any of these is a new release of Proxmox VE or of Debian.
const MARK_A_RELEASE: [&str; 3] = ["proxmox-ve", "pve-manager", "base-files"];
/// Ceph's daemons change their major version in an order of their own, across all nodes. Its client may change alone.
const CEPH_SERVERS: [&str; 6] = ["ceph", "ceph-base", "ceph-mon", "ceph-mgr", "ceph-osd", "ceph-mds"];

#[derive(Debug, PartialEq, Serialize)]
pub(crate) struct PackageChange<'a> {
    pub package: &'a str,
    /// Null for a new package.
    pub from: Option<&'a str>,
    /// Null for one that is removed.
    pub to: Option<&'a str>,
}

impl PackageChange<'_> {
    pub(crate) fn marks_a_new_release(&self) -> bool {
        MARK_A_RELEASE.contains(&self.package) && self.changes_the_major_version()
    }

    fn changes_the_major_version(&self) -> bool {
        let major = |version: &str| version.split(['.', '-', '+', '~']).next().map(str::to_owned);
        self.from.zip(self.to).is_some_and(|(from, to)| major(from) != major(to))
    }
}

/// What `apt-get --simulate` would do.
pub(crate) fn planned(simulation: &str) -> Vec<PackageChange<'_>> {
    let mut changes: Vec<PackageChange> = Vec::new();
    for line in simulation.lines() {
        let mut words = line.split(' ');
        let (Some(verb), Some(package)) = (words.next(), words.next()) else { continue };
        let from = words.clone().next().and_then(|word| word.strip_prefix('[')?.strip_suffix(']'));
        let to = words.find_map(|word| word.strip_prefix('('));
        match verb {
            "Inst" => changes.push(PackageChange { package, from, to }),
            "Remv" | "Purg" => changes.push(PackageChange { package, from, to: None }),
            // Alone, it finishes what an earlier run left half done.
            "Conf" if changes.iter().all(|change| change.package != package) => {
                changes.push(PackageChange { package, from: to, to })
            }
            _ => {}
        }
    }
    changes
}

/// Why these changes are not a routine upgrade.
pub(super) fn objection(planned: &[PackageChange]) -> Option<String> {
    planned.iter().find_map(|change @ &PackageChange { package, from, to }| match (from, to) {
        (_, None) if package == "proxmox-ve" => Some(
            "it would remove proxmox-ve, and so Proxmox itself. Most often a Proxmox repository is missing, or is that \
             of another release"
                .to_owned(),
        ),
        (Some(from), Some(to)) if change.marks_a_new_release() => Some(format!(
            "it would take {package} from {from} to {to}, a new major release. Follow Proxmox's upgrade guide on the node"
        )),
        (Some(from), Some(to)) if CEPH_SERVERS.contains(&package) && change.changes_the_major_version() => Some(format!(
            "it would take {package} from {from} to {to}, a new major release of Ceph. Follow Proxmox's guide for that"
        )),
        _ => None,
    })
}

/// What dpkg has done so far, by its log.
pub(super) fn done(log: &str) -> Vec<PackageChange<'_>> {
    fn version(word: &str) -> Option<&str> {
        word.strip_prefix('(')?.strip_suffix(')')
    }
    let mut changes: Vec<PackageChange> = Vec::new();
    for line in log.lines() {
        let (package, from, to) = match line.split_whitespace().collect::<Vec<_>>()[..] {
            ["Unpacking", package, to, "over", from, "..."] => (package, version(from), version(to)),
            ["Unpacking", package, to, "..."] => (package, None, version(to)),
            ["Removing", package, from, "..."] => (package, version(from), None),
            // An earlier run has unpacked it.
            ["Setting", "up", package, to, "..."]
                if changes.iter().all(|change| change.package != package) =>
            {
                (package, version(to), version(to))
            }
            _ => continue,
        };
        if from.or(to).is_some() {
            changes.push(PackageChange { package, from, to });
        }
    }
    changes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_routine_upgrade_passes() {
        let objects =
            |line: &str| objection(&planned(&format!("Reading state information...\n{line}\n"))).is_some();
        assert!(objects("Remv proxmox-ve [8.4.0] [pve-manager:amd64 ]"));
        assert!(objects("Inst pve-manager [8.4.13] (9.0.3 Proxmox:stable [all]) []"));
        assert!(objects("Inst base-files [12.4+deb12u11] (13.8 Debian:13.1/stable [amd64])"));
        assert!(!objects("Inst proxmox-ve [8.3.0] (8.4.0 Proxmox:stable [all])"));
        assert!(!objects("Inst pve-qemu-kvm [9.2.0-7] (10.0.2-4 Proxmox:stable [amd64])"));
        assert!(!objects("Remv proxmox-kernel-6.5 [6.5.13-6]"));
    }

    #[test]
    fn the_plan_and_the_log_name_the_same_changes() {
        let plan = planned(
            "Remv a [1]\nInst b (2 Debian [all]) [c:amd64 ]\nInst c [3] (4 Debian [all])\nConf c (4 Debian [all])",
        );
        let log = "Removing a (1) ...\r\nRemoving 'diversion of x' ...\nUnpacking b (2) ...\nUnpacking c (4) over (3) ...\n\
                   Setting up c (4) ...";
        assert_eq!((plan.len(), &plan), (3, &done(log)));
        let plan = planned("Conf half-done (1 Debian [all])");
        assert_eq!((plan.len(), plan), (1, done("Setting up half-done (1) ...")));
    }
}
