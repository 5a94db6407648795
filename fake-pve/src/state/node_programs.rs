//! The programs of a node that do what the API cannot: `qm unlock`, `ha-manager`, apt and systemd's transient units.
//!
//! Each takes only the arguments that are listed here.

use std::fmt::Write as _;

use super::State;
use super::guest::{GuestRef, Kind, is_disk_key};
use super::node::{Node, Unit};
use super::values::Version;

/// Requests, or commands, for which a unit runs.
const UNIT_TIME: u32 = 7;

#[derive(Default)]
pub(crate) struct Printed {
    pub status: u8,
    pub stdout: String,
    pub stderr: String,
}

fn success(stdout: impl Into<String>) -> Printed {
    Printed { stdout: stdout.into(), ..Printed::default() }
}

fn failure(status: u8, stderr: impl std::fmt::Display) -> Printed {
    Printed { status, stderr: format!("{stderr}\n"), ..Printed::default() }
}

impl State {
    /// Runs the command as root.
    pub(crate) fn run_on_node(&mut self, name: &str, words: &[&str]) -> Printed {
        self.tick();
        self.transact(|state| match words {
            ["qm", "unlock", vmid] => state.unlock(Kind::Qemu, name, vmid),
            ["pct", "unlock", vmid] => state.unlock(Kind::Lxc, name, vmid),
            ["qm", "set", vmid, "--delete", keys] => state.delete_settings(Kind::Qemu, name, vmid, keys),
            ["pct", "set", vmid, "--delete", keys] => state.delete_settings(Kind::Lxc, name, vmid, keys),
            ["ha-manager", "crm-command", "node-maintenance", mode @ ("enable" | "disable"), node] => {
                state.set_maintenance(node, *mode == "enable")
            }
            ["systemd-run", options @ .., "dist-upgrade"] if options.contains(&"apt-get") => {
                state.start_upgrade(name, options)
            }
            _ => {
                let version = state.version;
                state.node_mut(name).map_or_else(|cause| failure(255, cause), |node| node.run(version, words))
            }
        })
    }

    fn unlock(&mut self, kind: Kind, node: &str, vmid: &str) -> Printed {
        let at = GuestRef { kind, vmid: vmid.parse().unwrap_or_default(), node: node.into() };
        match self.check_quorum().and_then(|()| self.guest_mut(&at)).map(|guest| guest.config.remove("lock"))
        {
            Ok(None) if kind == Kind::Lxc => failure(255, "no lock found trying to remove any lock"),
            Ok(_) => success(""),
            Err(cause) => failure(2, cause),
        }
    }

    /// Only for a stopped guest, and for keys that name no disk.
    fn delete_settings(&mut self, kind: Kind, node: &str, vmid: &str, keys: &str) -> Printed {
        let at = GuestRef { kind, vmid: vmid.parse().unwrap_or_default(), node: node.into() };
        let guest = match self.check_quorum().and_then(|()| self.guest_mut(&at)) {
            Ok(guest) => guest,
            Err(cause) => return failure(2, cause),
        };
        if let Err(locked) = guest.check_unlocked(kind) {
            return failure(255, locked);
        }
        if guest.is_running() || keys.split(',').any(is_disk_key) {
            return failure(
                127,
                "fake-pve simulates `set --delete` only for a stopped guest, and not for disks",
            );
        }
        guest.config.retain(|key, _| !keys.split(',').any(|deleted| deleted == key));
        success("")
    }

    /// The command only queues a request for the manager.
    fn set_maintenance(&mut self, node: &str, enable: bool) -> Printed {
        if !self.nodes.contains_key(node) {
            return failure(255, format!("no such cluster node '{node}'"));
        }
        if let Err(cause) = self.check_quorum() {
            return failure(255, cause);
        }
        let node = node.to_owned();
        self.later(self.settings.ha_delay, move |state| {
            state.reviewing_ha(|state| {
                if enable { state.ha.maintenance.insert(node) } else { state.ha.maintenance.remove(&node) }
            });
        });
        success("")
    }

    fn start_upgrade(&mut self, name: &str, options: &[&str]) -> Printed {
        let option =
            |prefix| options.iter().find_map(|word| word.strip_prefix(prefix)).unwrap_or_default().to_owned();
        let (unit, log) = (option("--unit="), option("--property=StandardOutput=truncate:"));
        let says_yes = options.contains(&"--yes");
        let Some(node) = self.nodes.get_mut(name).filter(|node| !node.units.contains_key(&unit)) else {
            return failure(
                1,
                format!("Failed to start transient service unit: Unit {unit} was already loaded"),
            );
        };
        node.units.insert(unit.clone(), Unit::Active);
        node.files.insert(log.clone(), "Reading package lists...\n".into());
        let name = name.to_owned();
        self.later(UNIT_TIME, move |state| {
            // A reboot has ended the unit.
            let Some(node) = state.nodes.get_mut(&name).filter(|node| node.units.contains_key(&unit)) else {
                return;
            };
            let error = node.apt.upgrade_error.clone().or((!says_yes).then(|| "Abort.".to_owned()));
            let printed = error.clone().unwrap_or_else(|| node.upgrade());
            *node.files.entry(log).or_default() += &printed;
            let _ = if error.is_some() {
                node.units.insert(unit, Unit::Failed)
            } else {
                node.units.remove(&unit)
            };
        });
        success("")
    }
}

impl Node {
    pub(crate) fn running_kernel(&self, version: Version) -> &str {
        self.kernel.as_deref().unwrap_or(if version == Version::V8 {
            "6.8.12-13-pve"
        } else {
            "6.17.13-2-pve"
        })
    }

    fn run(&mut self, version: Version, words: &[&str]) -> Printed {
        match words {
            ["apt-get", "update"] => match &self.apt.update_error {
                Some(error) => failure(100, error),
                None => success("Reading package lists...\n"),
            },
            ["apt-get", "--simulate", "dist-upgrade"] => success(self.simulation()),
            ["systemctl", "show", "--property=ActiveState", unit] => success(match self.units.get(*unit) {
                Some(Unit::Active) => "ActiveState=active\n",
                Some(Unit::Failed) => "ActiveState=failed\n",
                None => "ActiveState=inactive\n",
            }),
            ["systemctl", "reset-failed", unit] => {
                self.units.retain(|name, state| name != unit || *state != Unit::Failed);
                success("")
            }
            ["cat", path] => self
                .files
                .get(*path)
                .map_or_else(|| failure(1, format!("cat: {path}: No such file or directory")), success),
            ["uname", "-r"] => success(format!("{}\n", self.running_kernel(version))),
            ["ls", "--sort=version", "/boot", other] => {
                let kernels = [self.running_kernel(version)].into_iter().chain(self.next_kernel.as_deref());
                let boot: String = kernels.map(|kernel| format!("vmlinuz-{kernel}\n")).collect();
                match self.files.contains_key(*other) {
                    true => success(format!("{other}\n\n/boot:\n{boot}")),
                    false => Printed {
                        stdout: format!("/boot:\n{boot}"),
                        ..failure(2, format!("ls: cannot access '{other}'"))
                    },
                }
            }
            _ => failure(127, format!("fake-pve does not simulate `{}`", words.join(" "))),
        }
    }

    fn simulation(&self) -> String {
        let mut text: String = self
            .apt
            .removes
            .iter()
            .map(|(package, version)| format!("Remv {package} [{version}]\n"))
            .collect();
        for (package, update) in &self.updates {
            let old = update.text("OldVersion").map(|old| format!(" [{old}]")).unwrap_or_default();
            let _ = writeln!(
                text,
                "Inst {package}{old} ({} Debian [amd64])",
                update.text("Version").unwrap_or("1")
            );
        }
        text
    }

    /// Gives what dpkg prints.
    fn upgrade(&mut self) -> String {
        let removed = std::mem::take(&mut self.apt.removes).into_iter();
        let mut log: String =
            removed.map(|(package, version)| format!("Removing {package} ({version}) ...\n")).collect();
        for (package, update) in std::mem::take(&mut self.updates) {
            let new = update.text("Version").unwrap_or("1");
            let over = update.text("OldVersion").map(|old| format!(" over ({old})")).unwrap_or_default();
            let _ = writeln!(log, "Unpacking {package} ({new}){over} ...\nSetting up {package} ({new}) ...");
            if package.starts_with("proxmox-kernel-") {
                self.next_kernel = Some(format!("{new}-pve"));
            }
        }
        log
    }
}
