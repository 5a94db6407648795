//! Reading what the scripts print about a guest's packages and services.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use crate::engine::{
    Output,
    guest::apt::{self, PackageChange},
};

const PART: &str = "proxmox-mcp:part ";
/// Every process has these loaded, or they cannot be restarted in a running system.
const NEED_A_REBOOT: [&str; 7] = ["libc6", "glibc", "musl", "systemd", "dbus", "dbus-broker", "dbus-1"];

/// The parts that a script printed, by name.
pub(super) struct Report(BTreeMap<String, String>);

impl Report {
    /// `None` unless the script ran to a good end, and all that it printed was kept.
    pub(super) fn of(output: &Output) -> Option<Self> {
        let finished = output.finished.as_ref().filter(|finished| finished.exit_code == 0)?;
        Some(Self::parse(&String::from_utf8_lossy(&finished.stdout.whole()?)))
    }

    fn parse(text: &str) -> Self {
        let parts = text.split(PART).skip(1).filter_map(|part| part.split_once('\n'));
        Self(parts.map(|(name, text)| (name.to_owned(), text.to_owned())).collect())
    }

    pub(super) fn part(&self, name: &str) -> &str {
        self.0.get(name).map_or("", |text| text.trim())
    }

    /// `None` in a guest that has none of the five.
    pub(super) fn manager(&self) -> Option<&str> {
        Some(self.part("manager")).filter(|name| !["", "none"].contains(name))
    }

    /// As names with versions. rpm can have several versions of one package.
    fn installed(&self) -> BTreeSet<(&str, &str)> {
        let is_apk = self.manager() == Some("apk");
        let lines = self.part("installed").lines();
        let packages = lines.filter_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
            // NAME-VERSION-rRELEASE, where the name may have dashes too.
            [word] if is_apk => {
                let (at, _) = word.rmatch_indices('-').nth(1)?;
                Some((&word[..at], &word[at + 1..]))
            }
            // dpkg also lists packages that are not installed, or of which only the config files are left.
            [_, _, status] if matches!(status.chars().nth(1), Some('n' | 'c')) => None,
            [name, version] | [name, version, _] => Some((name, version)),
            _ => None,
        });
        packages.collect()
    }

    pub(super) fn pending(&self) -> Vec<PackageChange<'_>> {
        let (text, installed) = (self.part("pending"), self.installed());
        let upgrade = |package, to| {
            let from = installed.iter().rfind(|(name, _)| *name == package).map(|(_, version)| *version);
            PackageChange { package, from, to: Some(to) }
        };
        match self.manager() {
            Some("apt") => apt::planned(text),
            Some("apk") => text.lines().filter_map(planned_by_apk).collect(),
            Some("zypper") => {
                let rows = text.lines().map(|line| line.split('|').map(str::trim).collect::<Vec<_>>());
                let changes = rows.filter_map(|row| match row[..] {
                    ["v", .., package, _, to, _] => Some(upgrade(package, to)),
                    _ => None,
                });
                changes.collect()
            }
            _ => {
                let pairs = text.lines().filter_map(|line| line.split(' ').collect_tuple::<(_, _)>());
                pairs.unique().map(|(package, to)| upgrade(package, to)).collect()
            }
        }
    }

    pub(super) fn changes_since<'a>(&'a self, before: &'a Self) -> Vec<PackageChange<'a>> {
        let (old, new) = (before.installed(), self.installed());
        let mut gone: BTreeMap<_, _> = old.difference(&new).copied().collect();
        let mut changes = Vec::new();
        for &(package, to) in new.difference(&old) {
            changes.push(PackageChange { package, from: gone.remove(package), to: Some(to) });
        }
        changes.extend(gone.into_iter().map(|(package, from)| PackageChange {
            package,
            from: Some(from),
            to: None,
        }));
        changes.sort_by_key(|change| change.package);
        changes
    }

    /// Whether even dpkg's states are as they were, such as that of a package that is only half configured.
    pub(super) fn has_packages_of(&self, before: &Self) -> bool {
        self.part("installed").lines().sorted().eq(before.part("installed").lines().sorted())
    }

    pub(super) fn knows_services(&self) -> bool {
        self.0.contains_key("systemd") || self.0.contains_key("openrc")
    }

    fn failed_services(&self) -> BTreeSet<&str> {
        let of_systemd = self.part("systemd").lines().filter_map(|line| {
            // Some versions put a mark before the name, even with --plain.
            line.split_whitespace().find(|word| word.ends_with(".service"))
        });
        let of_openrc = self.part("openrc").lines().filter_map(|line| {
            let (name, state) = line.split_once('[')?;
            // OpenRC calls a service that could not be restarted merely stopped.
            ["crashed", "failed", "stopped"].contains(&state.split_whitespace().next()?).then(|| name.trim())
        });
        of_systemd.chain(of_openrc).collect()
    }

    pub(super) fn services_failed_since(&self, before: &Self) -> Vec<&str> {
        let earlier = before.failed_services();
        self.failed_services().into_iter().filter(|name| !earlier.contains(*name)).collect()
    }

    pub(super) fn reason_to_reboot(&self, changes: &[PackageChange]) -> Option<String> {
        if let Some(reason) = self.newer_kernel() {
            return Some(reason);
        }
        if let Some(mark) = self.part("reboot-marks").lines().next() {
            return Some(format!("A package has made {mark}."));
        }
        // dpkg may add the architecture to a name.
        let mut names = changes.iter().filter_map(|change| change.package.split(':').next());
        names.find(|name| NEED_A_REBOOT.contains(name)).map(|name| format!("{name} was upgraded."))
    }

    fn newer_kernel(&self) -> Option<String> {
        let mut lines = self.part("kernel").lines();
        let running = lines.next()?;
        let images = lines.clone().filter_map(|path| path.strip_prefix("/boot/vmlinuz-"));
        // Fedora's rescue image has a machine's id for its version.
        let newest = images.filter(|name| !name.contains("rescue")).max_by_key(|name| numbers_in(name));
        if let Some(newest) = newest.filter(|newest| numbers_in(newest) > numbers_in(running)) {
            return Some(format!("Kernel {newest} is installed, and {running} runs."));
        }
        // Arch and Alpine replace the kernel in place, and its file has no version in its name.
        let modules: Vec<_> = lines.filter_map(|path| path.strip_prefix("/lib/modules/")).collect();
        (!modules.is_empty() && !modules.contains(&running))
            .then(|| format!("Kernel {running} runs, and is no longer installed."))
    }
}

/// From a line such as `(1/2) Upgrading musl (1.2.5-r0 -> 1.2.5-r1)`.
fn planned_by_apk(line: &str) -> Option<PackageChange<'_>> {
    let (_, rest) = line.strip_prefix('(')?.split_once(") ")?;
    let (verb, package, versions) = rest.splitn(3, ' ').collect_tuple()?;
    let versions = versions.strip_prefix('(')?.strip_suffix(')')?;
    let (from, to) = match (verb, versions.split_once(" -> ")) {
        (_, Some((from, to))) => (Some(from), Some(to)),
        ("Purging", None) => (Some(versions), None),
        (_, None) => (None, Some(versions)),
    };
    Some(PackageChange { package, from, to })
}

/// The numbers at the start of a kernel's release, before its flavour: 6, 1, 0 and 28 in `6.1.0-28-amd64`.
fn numbers_in(release: &str) -> Vec<u64> {
    release.split(['.', '-', '+']).map_while(|word| word.parse().ok()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn report(parts: &[(&str, &str)]) -> Report {
        Report::parse(&parts.iter().map(|(name, text)| format!("{PART}{name}\n{text}\n")).join(""))
    }

    #[test]
    fn each_manager_gives_the_same_pending_upgrade() {
        let zypper = "S | Repository | Name | Current Version | Available Version | Arch\n--+---+---+---+---+---\n\
                      v | Main | my-app | 1-r1 | 2-r1 | noarch";
        let printed = [
            (
                "apt",
                "my-app 1-r1 ii ",
                "Inst my-app [1-r1] (2-r1 Debian:12 [all])\nConf my-app (2-r1 Debian:12 [all])",
            ),
            ("dnf", "my-app 1-r1", "my-app 2-r1\n\nmy-app 2-r1\n"),
            ("zypper", "my-app 1-r1", zypper),
            ("pacman", "my-app 1-r1", ":: Starting full system upgrade...\nmy-app 2-r1"),
            ("apk", "my-app-1-r1", "( 1/10) Upgrading my-app (1-r1 -> 2-r1)\nOK: 9 MiB in 20 packages"),
        ];
        for (manager, installed, pending) in printed {
            let before = report(&[("manager", manager), ("installed", installed), ("pending", pending)]);
            let after = report(&[("manager", manager), ("installed", &installed.replace("1-r1", "2-r1"))]);
            let expected = json!([{ "package": "my-app", "from": "1-r1", "to": "2-r1" }]);
            assert_eq!(json!(before.pending()), expected, "{manager}");
            assert_eq!(json!(after.changes_since(&before)), expected, "{manager}");
        }
    }

    #[test]
    fn only_a_service_that_was_well_before_counts_as_failed() {
        let before = report(&[("systemd", "old.service loaded failed failed Old")]);
        let after = "* old.service loaded failed failed Old\nweb.service loaded activating auto-restart Web";
        assert_eq!(report(&[("systemd", after)]).services_failed_since(&before), ["web.service"]);

        let before = "Runlevel: default\n a [  started  ]\n b [  started  ]\n c [  stopped  ]\n d [  started 00:10:01 (0) ]";
        let after = before.replacen("started", "crashed", 1).replacen("started", "stopped", 1);
        assert_eq!(
            report(&[("openrc", &after)]).services_failed_since(&report(&[("openrc", before)])),
            ["a", "b"]
        );
    }

    #[test]
    fn a_reboot_is_needed_for_a_newer_kernel_or_one_that_is_gone() {
        let needs = |kernel: &str| report(&[("kernel", kernel)]).reason_to_reboot(&[]).is_some();
        assert!(needs("6.1.0-9-amd64\n/boot/vmlinuz-6.1.0-10-amd64\n/boot/vmlinuz-6.1.0-9-amd64"));
        assert!(!needs("6.1.0-10-amd64\n/boot/vmlinuz-6.1.0-10-cloud-amd64\n/boot/vmlinuz-6.1.0-9-amd64"));
        assert!(needs("6.12.1-arch1-1\n/boot/vmlinuz-linux\n/lib/modules/6.12.4-arch1-1"));
        assert!(!needs("6.12.4-arch1-1\n/boot/vmlinuz-linux\n/lib/modules/6.12.4-arch1-1"));
    }
}
