//! A full upgrade of a node's packages.
//!
//! It runs as a unit of the node's systemd, which outlives this server and its connection, and which systemd never
//! starts twice. The unit and its log are all the state there is.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Argv, Cancellation, Shell, apt, command};
use crate::error::{Error, Kind, Result};

pub(crate) const UNIT: &str = "proxmox-mcp-upgrade.service";
const LOG: &str = "/var/log/proxmox-mcp-upgrade.log";
const REBOOT_MARK: &str = "/run/reboot-required";
/// Where `proxmox-boot-tool` notes the kernel for the next boot, and that for all later ones.
const KERNEL_PINS: [&str; 2] = ["/etc/kernel/next-boot-pin", "/etc/kernel/proxmox-boot-pin"];
const LOG_LINES_SHOWN: usize = 20;
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
const CALL_AGAIN: &str = "The same call reports on that run, and starts no second one.";

#[derive(PartialEq)]
enum Unit {
    Running,
    Failed,
    /// systemd forgets a unit that has ended well.
    Absent,
}

pub(super) fn commands() -> Vec<Argv> {
    vec![refresh(), start()]
}

pub(super) fn refresh() -> Argv {
    command(&["apt-get", "update"])
}

fn start() -> Argv {
    command(&[
        "systemd-run",
        &format!("--unit={UNIT}"),
        &format!("--property=StandardOutput=truncate:{LOG}"),
        // A package may start a daemon of its own.
        "--property=KillMode=process",
        "--setenv=LC_ALL=C",
        "--setenv=DEBIAN_FRONTEND=noninteractive",
        "--setenv=APT_LISTCHANGES_FRONTEND=none",
        "--setenv=UCF_FORCE_CONFFOLD=1",
        "apt-get",
        "--yes",
        "--option=Dpkg::Use-Pty=0",
        "--option=DPkg::Lock::Timeout=120",
        "--option=Dpkg::Options::=--force-confdef",
        "--option=Dpkg::Options::=--force-confold",
        "dist-upgrade",
    ])
}

pub(super) async fn run(shell: &Shell<'_>, wait: Duration) -> Result<Value> {
    let turn = shell.cancellation.queue(shell.reader.context.cluster.upgrade_turn.lock()).await?;
    let was_idle = shell.unit().await? == Unit::Absent;
    let is_new = was_idle && shell.start_if_needed().await?;
    drop(turn);
    // From here on there is a run to report on, whatever becomes of the call.
    let shell = Shell { cancellation: &Cancellation::default(), ..*shell };
    let unit = if was_idle && !is_new { Unit::Absent } else { shell.follow(wait).await };
    shell.report(unit, is_new, was_idle && !is_new).await.map_err(|error| match error.kind {
        Kind::TaskFailed => error,
        _ => Error::new(Kind::OutcomeUnknown, format!("The upgrade's result could not be read: {error}"))
            .adding(CALL_AGAIN),
    })
}

/// How many packages an upgrade would change, and whether a reboot is due already.
pub(super) async fn survey(shell: &Shell<'_>) -> Result<Value> {
    if shell.unit().await? != Unit::Absent {
        return Err(Error::blocked(format!(
            "An earlier upgrade of {} is running, or has failed. A call with `node` reports on it.",
            shell.work.node
        )));
    }
    let pending = shell.count_pending().await?;
    Ok(json!({ "pending": pending, "reboot_due": shell.reason_to_reboot().await?.is_some() }))
}

impl Shell<'_> {
    async fn unit(&self) -> Result<Unit> {
        let shown = self.run(command(&["systemctl", "show", "--property=ActiveState", UNIT])).await?.stdout;
        match shown.lines().find_map(|line| line.strip_prefix("ActiveState=")) {
            Some("inactive") => Ok(Unit::Absent),
            Some("failed") => Ok(Unit::Failed),
            Some(_) => Ok(Unit::Running),
            None => Err(Error::new(Kind::BadReply, format!("systemctl did not give the state of {UNIT}."))),
        }
    }

    async fn simulation(&self) -> Result<String> {
        Ok(self.run(command(&["apt-get", "--simulate", "dist-upgrade"])).await?.stdout)
    }

    /// The packages that an upgrade would change, by fresh lists. Fails unless it is a routine upgrade.
    async fn count_pending(&self) -> Result<usize> {
        let unchanged = |error: Error| error.adding("No package was changed.");
        let refreshed = self.run(refresh()).await.map_err(unchanged)?;
        // A repository that cannot be reached is only a warning to apt.
        refreshed
            .stderr
            .lines()
            .filter(|line| line.starts_with("W: "))
            .take(5)
            .for_each(|line| self.reader.warn(line));
        let simulation = self.simulation().await.map_err(unchanged)?;
        let planned = apt::planned(&simulation);
        if let Some(objection) = apt::objection(&planned) {
            return Err(unchanged(Error::blocked(format!(
                "The upgrade of {} is refused: {objection}.",
                self.work.node
            ))));
        }
        Ok(planned.len())
    }

    /// False if there is nothing to upgrade.
    async fn start_if_needed(&self) -> Result<bool> {
        let is_needed = self.count_pending().await? > 0;
        if is_needed {
            self.run(start())
                .await
                .map_err(|error| error.adding(format!("If it has begun, it goes on. {CALL_AGAIN}")))?;
        }
        Ok(is_needed)
    }

    /// An upgrade can restart sshd or the network, so a failed look is no reason to stop looking.
    async fn follow(&self, wait: Duration) -> Unit {
        let poll = async {
            let mut polls = self.reader.polls(LONGEST_PAUSE);
            while polls.next().await {
                match self.unit().await {
                    Ok(Unit::Running) | Err(_) => {
                        self.reader.report_progress(format!("Upgrading {}", self.work.node))
                    }
                    Ok(ended) => return ended,
                }
            }
            Unit::Running
        };
        self.reader.within(Instant::now() + wait, poll).await.unwrap_or(Unit::Running)
    }

    async fn report(&self, unit: Unit, is_new: bool, had_nothing_to_do: bool) -> Result<Value> {
        // There is no log before a node's first run.
        let log = self.attempt(command(&["cat", LOG])).await?.stdout;
        let (node, packages, lines) = (&self.work.node, apt::done(&log), log.lines().collect::<Vec<_>>());
        let end = &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..];
        let failure = |what: &str| {
            Error::new(
                Kind::TaskFailed,
                format!("The upgrade of {node} {what}; {LOG} on the node has its whole log."),
            )
            .adding("Mend the cause there. The same call then starts a new run.")
            .with("packages", &packages)
            .with("log", end)
        };
        let mut report =
            json!({ "started": is_new, "done": unit != Unit::Running, "packages": packages, "log": end });
        match unit {
            Unit::Running => {
                report["note"] = format!("The wait ended first; the upgrade goes on. {CALL_AGAIN}").into()
            }
            Unit::Failed => {
                self.run(command(&["systemctl", "reset-failed", UNIT])).await?;
                return Err(failure("failed"));
            }
            Unit::Absent => {
                if had_nothing_to_do {
                    report["note"] =
                        "Nothing is left to upgrade. `packages` and `log` are those of the last run.".into();
                } else if !apt::planned(&self.simulation().await?).is_empty() {
                    return Err(failure(
                        "ended with packages left to upgrade, as when the node goes down meanwhile",
                    ));
                }
                let reason = self.reason_to_reboot().await?;
                report["reboot_due"] = reason.is_some().into();
                reason.into_iter().for_each(|reason| report["reboot_reason"] = reason.into());
            }
        }
        Ok(report)
    }

    async fn pinned_kernel(&self) -> Result<Option<String>> {
        for path in KERNEL_PINS {
            // It fails where there is no pin.
            let text = self.attempt(command(&["cat", path])).await?.stdout;
            if let Some(release) =
                text.lines().next_back().map(str::trim).filter(|line| line.ends_with("-pve"))
            {
                return Ok(Some(release.to_owned()));
            }
        }
        Ok(None)
    }

    /// Proxmox's kernels leave no mark, so the newest one is compared with the one that runs.
    async fn reason_to_reboot(&self) -> Result<Option<String>> {
        let uname = self.run(command(&["uname", "-r"])).await?.stdout;
        let running = uname.lines().last().unwrap_or_default();
        // It fails for lack of the mark, and lists the folder all the same.
        let files = self.attempt(command(&["ls", "--sort=version", "/boot", REBOOT_MARK])).await?.stdout;
        let newest = files.lines().filter_map(|file| file.strip_prefix("vmlinuz-")).next_back();
        let kernel = match newest.filter(|newest| *newest != running) {
            None => None,
            Some(newest) => match self.pinned_kernel().await? {
                Some(pinned) if pinned == running => None,
                Some(pinned) => Some(format!("Kernel {pinned} is pinned, and {running} runs.")),
                None => Some(format!("Kernel {newest} is installed, and {running} runs.")),
            },
        };
        Ok(kernel.or_else(|| {
            files
                .lines()
                .any(|file| file == REBOOT_MARK)
                .then(|| format!("A package has made {REBOOT_MARK}."))
        }))
    }
}
