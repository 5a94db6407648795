//! apt and dpkg on a Debian system, and apk on a BusyBox one: only listing and upgrading every package.

use super::{Failure, Printed, line};
use crate::guest_os::disk::{Disk, File, Kind, Package, Service};
use crate::guest_os::shell::Shell;

pub(super) fn apt_get(shell: &Shell, words: &[&str]) -> Printed {
    let words: Vec<&str> = words.iter().copied().filter(|word| !word.starts_with("--option=")).collect();
    let mut disk = shell.machine.disk();
    let mut text = String::from("Reading package lists...\n");
    match words[..] {
        ["update"] if disk.repository_down => {
            let message = "E: Failed to fetch http://deb.example/debian/dists/bookworm/InRelease";
            return Err(Failure::saying(100, message.into()));
        }
        ["update"] => {}
        ["--simulate", "dist-upgrade"] => {
            for (name, from, to) in pending(&disk) {
                text += &format!("Inst {name} [{from}] ({to} Debian:12/stable [amd64])\n");
            }
            for (name, _, to) in pending(&disk) {
                text += &format!("Conf {name} ({to} Debian:12/stable [amd64])\n");
            }
        }
        ["--yes", "dist-upgrade"] => {
            for (name, from, to) in pending(&disk) {
                if !upgrade(&mut disk, &name, shell.machine.facts.now) {
                    let stderr =
                        format!("E: Failed to fetch http://deb.example/debian/pool/{name}_{to}_amd64.deb");
                    return Err(Failure::Status { status: 100, stdout: text, stderr });
                }
                text += &format!("Unpacking {name} ({to}) over ({from}) ...\nSetting up {name} ({to}) ...\n");
            }
        }
        _ => return Err(Failure::NotSimulated),
    }
    Ok(text.into())
}

pub(super) fn dpkg_query(shell: &Shell, words: &[&str]) -> Printed {
    let ["--show", option] = words else { return Err(Failure::NotSimulated) };
    let format = option.strip_prefix("--showformat=").ok_or(Failure::NotSimulated)?.replace("\\n", "\n");
    let row = |(name, package): (&String, &Package)| {
        let row = format.replace("${binary:Package}", name).replace("${Version}", &package.version);
        row.replace("${db:Status-Abbrev}", "ii ")
    };
    let text: String = shell.machine.disk().packages.iter().map(row).collect();
    if text.contains("${") { Err(Failure::NotSimulated) } else { Ok(text.into()) }
}

pub(super) fn apk(shell: &Shell, words: &[&str]) -> Printed {
    let mut disk = shell.machine.disk();
    let is_simulation = match words {
        ["update"] if disk.repository_down => {
            let message =
                "WARNING: updating and opening http://apk.example/main: temporary error (try again later)";
            return Err(Failure::saying(1, message.into()));
        }
        ["update"] => return line(&format!("OK: {} distinct packages available", disk.packages.len())),
        ["info", "-v"] => {
            let rows = disk.packages.iter().map(|(name, package)| format!("{name}-{}\n", package.version));
            return Ok(rows.collect::<String>().into());
        }
        ["upgrade", "--simulate"] => true,
        ["upgrade"] | ["upgrade", "--wait", _] => false,
        _ => return Err(Failure::NotSimulated),
    };
    let (pending, mut text) = (pending(&disk), String::new());
    for (index, (name, from, to)) in pending.iter().enumerate() {
        text += &format!("({}/{}) Upgrading {name} ({from} -> {to})\n", index + 1, pending.len());
        if !is_simulation && !upgrade(&mut disk, name, shell.machine.facts.now) {
            let stderr = format!("ERROR: {name}-{to}: temporary error (try again later)");
            return Err(Failure::Status { status: 1, stdout: text, stderr });
        }
    }
    line(&format!("{text}OK: 9 MiB in {} packages", disk.packages.len()))
}

/// Each name with the version that is installed, and the one that is offered.
fn pending(disk: &Disk) -> Vec<(String, String, String)> {
    let change = |(name, package): (&String, &Package)| {
        let offered = package.offered.clone().filter(|offered| *offered != package.version)?;
        Some((name.clone(), package.version.clone(), offered))
    };
    disk.packages.iter().filter_map(change).collect()
}

/// False if the new version cannot be downloaded.
fn upgrade(disk: &mut Disk, name: &str, now: i64) -> bool {
    let Some(package) = disk.packages.get_mut(name).filter(|package| !package.download_fails) else {
        return false;
    };
    package.version = package.offered.take().unwrap_or_default();
    if let Some(service) = package.breaks.clone() {
        disk.services.insert(service, Service::Failed);
    }
    if let Some(path) = package.makes.clone() {
        let _ = disk.create(&path, File::new(Kind::File, "", now));
    }
    true
}
