//! Programs that report on the system, and those of its service manager.

use jiff::Timestamp;

use super::{Failure, Printed, line};
use crate::guest_os::disk::Service;
use crate::guest_os::shell::Shell;

const KERNEL: &str = "6.1.0-fake-pve";

pub(super) fn systemctl(shell: &Shell, words: &[&str]) -> Printed {
    let operands: Vec<&str> = words.iter().copied().filter(|word| !word.starts_with('-')).collect();
    let mut disk = shell.machine.disk();
    let (action, name) = match operands[..] {
        ["is-system-running"] if disk.services.values().any(|service| *service == Service::Failed) => {
            return Err(Failure::Status { status: 1, stdout: "degraded\n".into(), stderr: String::new() });
        }
        ["is-system-running"] => return line("running"),
        [] | ["list-units"] => {
            let row =
                |(name, service): (_, &Service)| format!("{name}.service loaded {}\n", states(*service).0);
            let wanted = words.iter().find_map(|word| word.strip_prefix("--state="));
            let is_wanted = |(_, service): &(&String, &Service)| {
                let (active, sub) = states(**service);
                wanted.is_none_or(|wanted| wanted.split(',').any(|state| state == active || state == sub))
            };
            return Ok(disk.services.iter().filter(is_wanted).map(row).collect::<String>().into());
        }
        [action, unit] => (action, unit.strip_suffix(".service").unwrap_or(unit)),
        _ => return Err(Failure::NotSimulated),
    };
    let service = disk.services.get_mut(name);
    let (active, sub) = states(service.as_deref().copied().unwrap_or(Service::Inactive));
    let unless_stopped = |stdout: String| match active {
        "active" => Ok(stdout.into()),
        _ => Err(Failure::Status { status: 3, stdout, stderr: String::new() }),
    };
    match (action, service) {
        ("show", service) => {
            let (load, enabled) = if service.is_some() { ("loaded", "enabled") } else { ("not-found", "") };
            line(&format!(
                "Id={name}.service\nDescription={name}\nLoadState={load}\nActiveState={active}\nSubState={sub}\n\
                 UnitFileState={enabled}"
            ))
        }
        ("is-active", _) => unless_stopped(format!("{active}\n")),
        ("status", Some(_)) => unless_stopped(format!("* {name}.service\n     Active: {active} ({sub})\n")),
        ("status" | "start" | "stop" | "restart", None) => Err(Failure::saying(
            5,
            format!("Failed to {action} {name}.service: Unit {name}.service not found."),
        )),
        ("stop", Some(Service::Failed)) => Ok(Vec::new()),
        ("start" | "restart", Some(Service::Failed)) => Err(Failure::saying(
            1,
            format!("Job for {name}.service failed because the control process exited with error code."),
        )),
        ("start" | "restart" | "stop", Some(service)) => {
            *service = if action == "stop" { Service::Inactive } else { Service::Active };
            Ok(Vec::new())
        }
        _ => Err(Failure::NotSimulated),
    }
}

/// The unit gets no name, and `systemctl` does not list it.
pub(super) fn systemd_run(shell: &Shell, words: &[&str]) -> Printed {
    let is_option = |word: &&&str| {
        ["--quiet", "--description=", "--property="].iter().any(|known| word.starts_with(known))
    };
    let command: Vec<String> = words.iter().skip_while(is_option).map(|word| word.to_string()).collect();
    if !command.first().is_some_and(|program| shell.machine.has_program(program)) {
        return Err(Failure::NotSimulated);
    }
    shell.start_unit(command);
    Ok(Vec::new())
}

pub(super) fn rc_status(shell: &Shell, words: &[&str]) -> Printed {
    if words == ["--runlevel"] {
        return line("default");
    }
    if !words.iter().all(|word| ["--all", "--nocolor"].contains(word)) {
        return Err(Failure::NotSimulated);
    }
    let mut text = String::from("Runlevel: default\n");
    for (name, service) in &shell.machine.disk().services {
        let state = match service {
            Service::Active => "started",
            Service::Inactive => "stopped",
            Service::Failed => "crashed",
        };
        text += &format!(" {name:<64} [  {state}  ]\n");
    }
    Ok(text.into())
}

fn states(service: Service) -> (&'static str, &'static str) {
    match service {
        Service::Active => ("active", "running"),
        Service::Inactive => ("inactive", "dead"),
        Service::Failed => ("failed", "failed"),
    }
}

pub(super) fn user(shell: &Shell) -> &str {
    shell.environment.get("USER").map_or("root", String::as_str)
}

pub(super) fn hostname(shell: &Shell, words: &[&str]) -> Printed {
    if matches!(words, [] | ["-s" | "-f"]) {
        line(&shell.machine.facts.hostname)
    } else {
        Err(Failure::NotSimulated)
    }
}

pub(super) fn uname(shell: &Shell, words: &[&str]) -> Printed {
    match words {
        [] | ["-s"] => line("Linux"),
        ["-n"] => line(&shell.machine.facts.hostname),
        ["-r"] => line(KERNEL),
        ["-m"] => line("x86_64"),
        ["-a"] => line(&format!("Linux {} {KERNEL} x86_64", shell.machine.facts.hostname)),
        _ => Err(Failure::NotSimulated),
    }
}

fn clock(shell: &Shell, format: &str) -> Result<String, Failure> {
    let now = Timestamp::from_second(shell.machine.facts.now).map_err(|_| Failure::NotSimulated)?;
    jiff::fmt::strtime::format(format, now).map_err(|_| Failure::NotSimulated)
}

pub(super) fn date(shell: &Shell, words: &[&str]) -> Printed {
    match words {
        [] | ["-u"] => line(&clock(shell, "%a %b %e %T UTC %Y")?),
        [format] => line(&clock(shell, format.strip_prefix('+').ok_or(Failure::NotSimulated)?)?),
        _ => Err(Failure::NotSimulated),
    }
}

pub(super) fn uptime(shell: &Shell, words: &[&str]) -> Printed {
    let minutes = shell.machine.facts.uptime / 60;
    let up = format!("up {} days, {}:{:02}", minutes / 1440, minutes / 60 % 24, minutes % 60);
    match words {
        [] => line(&format!(" {} {up},  0 users,  load average: 0.00, 0.00, 0.00", clock(shell, "%T")?)),
        _ => Err(Failure::NotSimulated),
    }
}

/// Total, used and free, as columns in the unit that the option asks for.
fn amounts(option: &[&str], total: u64, used: u64) -> Result<String, Failure> {
    let amount = |bytes: u64| match option {
        [] | ["-Pk"] => Ok((bytes >> 10).to_string()),
        ["-m"] => Ok((bytes >> 20).to_string()),
        ["-h"] if bytes < 1 << 30 => Ok(format!("{}M", bytes >> 20)),
        ["-h"] => Ok(format!("{:.1}G", bytes as f64 / f64::from(1 << 30))),
        _ => Err(Failure::NotSimulated),
    };
    Ok(format!("{:>10} {:>10} {:>10}", amount(total)?, amount(used)?, amount(total.saturating_sub(used))?))
}

pub(super) fn df(shell: &Shell, words: &[&str]) -> Printed {
    const STOCK_SYSTEM_BYTES: u64 = 900 << 20;
    let total = shell.machine.facts.disk_size.max(1);
    let files: u64 = shell.machine.disk().files.values().map(|file| file.size() as u64).sum();
    let room = shell.machine.disk().room();
    let used = room.map_or(total.min(STOCK_SYSTEM_BYTES + files), |room| total.saturating_sub(room as u64));
    let options = match words {
        [options @ .., path] if path.starts_with('/') => options,
        options => options,
    };
    let columns = amounts(options, total, used)?;
    let percent = used * 100 / total;
    line(&format!(
        "Filesystem       Size       Used      Avail Use% Mounted on\n/dev/root  {columns} {percent:>3}% /"
    ))
}

pub(super) fn free(shell: &Shell, words: &[&str]) -> Printed {
    let total = shell.machine.facts.memory;
    line(&format!("          total       used       free\nMem: {}", amounts(words, total, total / 4)?))
}

/// Lists every process, whatever the options.
pub(super) fn ps(shell: &Shell, _: &[&str]) -> Printed {
    let mut table = String::from("    PID COMMAND\n      1 /sbin/init\n");
    for (pid, command) in shell.machine.processes.list() {
        table += &format!(
            "{pid:>7} {}\n",
            command.chars().take_while(|c| *c != '\n').take(72).collect::<String>()
        );
    }
    Ok(table.into())
}
