//! What a verification does, and what it passes over.

use super::names::{Group, Namespace, Snapshot};
use super::tasks::Upid;
use super::{ENOENT, Fields, Table, demand};
use crate::error::ApiResult;
use crate::state::access::ROOT;
use crate::state::volumes::Volume;
use crate::state::worker::Log;
use crate::state::{Cluster, State};

pub(crate) enum Scope {
    Snapshot(Snapshot),
    Group(Group),
    /// With the user to whose own groups it is limited.
    Namespace(Namespace, Option<String>),
}

impl Cluster {
    /// The task that last verified a snapshot. Unless the cluster file names it, it ran when the backup was made.
    pub(crate) fn verifier_of(&self, snapshot: &Snapshot, volume: &Volume) -> String {
        let made_up = || self.pbs.upid(1, snapshot.time, "verify", snapshot.store(), ROOT);
        volume.verified_by.clone().unwrap_or_else(made_up)
    }
}

/// `options` are those of the request or the job.
pub(crate) fn verify(
    state: &mut State,
    log: &mut Log,
    upid: &str,
    scope: &Scope,
    options: &Table,
) -> ApiResult<()> {
    let mut run = Run { state, log, upid, options, failed: Vec::new() };
    match scope {
        Scope::Snapshot(snapshot) => run.snapshot(snapshot),
        Scope::Group(group) => run.group(group),
        Scope::Namespace(ns, owner) => run.namespace(ns, owner.as_deref()),
    }
    if !run.failed.is_empty() {
        run.log.line("Failed to verify the following snapshots/groups:");
    }
    for path in &run.failed {
        run.log.line(format!("\t{path}"));
    }
    demand!(run.failed.is_empty(), "verification failed - please check the log for details");
    Ok(())
}

struct Run<'a> {
    state: &'a mut State,
    log: &'a mut Log,
    upid: &'a str,
    options: &'a Table,
    failed: Vec<String>,
}

impl Run<'_> {
    fn namespace(&mut self, ns: &Namespace, owner: Option<&str>) {
        self.log.line(format!("verify datastore {}", ns.store));
        if let Some(owner) = owner {
            self.log.line(format!("limiting to backups owned by {owner}"));
        }
        let depth = self.options.number("max-depth");
        match self.state.groups_open_to(
            owner.unwrap_or(ROOT),
            ns,
            depth,
            "Datastore.Verify",
            "Datastore.Backup",
        ) {
            Ok(groups) => {
                self.log.line(format!("found {} groups", groups.len()));
                groups.iter().for_each(|group| self.group(group));
            }
            Err(error) => {
                self.log.line(format!("error on iterating groups in ns '{}' - {error}", ns.name));
                self.failed.extend(owner.is_none().then_some(error.message));
            }
        }
    }

    fn group(&mut self, group: &Group) {
        if !self.state.has_group(group) {
            return self
                .log
                .line(format!("verify {}, group {group} - unable to list backups: {ENOENT}", group.ns));
        }
        let snapshots: Vec<_> =
            self.state.snapshots_of(group).into_iter().map(|(snapshot, _)| snapshot).collect();
        let count = snapshots.len();
        self.log.line(format!("verify group {}:{group} ({count} snapshots)", group.ns.store));
        for (done, snapshot) in (1_u32..).zip(snapshots.iter().rev()) {
            self.snapshot(snapshot);
            let share = 100.0 * f64::from(done) / count as f64;
            self.log.line(format!("percentage done: {share:.2}% ({done}/{count} snapshots)"));
        }
    }

    fn snapshot(&mut self, snapshot: &Snapshot) {
        let name = format!("verify {}:{snapshot}", snapshot.store());
        if self.state.pbs_snapshot(snapshot).is_none() {
            return self.log.line(format!("SKIPPED: {name} - snapshot does not exist (anymore)."));
        }
        if self.state.is_locked(snapshot) && self.state.finished_snapshot(snapshot).is_err() {
            return self.log.line(format!("SKIPPED: {name} - could not acquire snapshot lock"));
        }
        let volume = match self.state.finished_snapshot(snapshot) {
            Ok(volume) => volume,
            Err(error) => {
                self.failed.push(snapshot.path());
                return self.log.line(format!("{name} - manifest load error: {error}"));
            }
        };
        if !self.is_due(snapshot, volume) {
            return self.log.line(format!("SKIPPED: {name} (recently verified)"));
        }
        self.log.line(name.as_str());
        let archives = volume.archives_of(&snapshot.group.kind);
        for archive in
            archives.keys().filter(|name| !matches!(name.as_str(), "index.json.blob" | "client.log.blob"))
        {
            self.log.line(format!("  check {archive}"));
        }
        let is_damaged = volume.is_damaged();
        let mebibytes = volume.size.0 as f64 / f64::from(1 << 20);
        self.log
            .line(format!("  verified {mebibytes:.2}/{mebibytes:.2} MiB ({} errors)", u8::from(is_damaged)));
        if is_damaged {
            let archive =
                archives.keys().rfind(|name| name.ends_with("idx")).map_or("index.json.blob", String::as_str);
            self.log.line(format!("{name}/{archive} failed: chunks could not be verified"));
            self.failed.push(snapshot.path());
        }
        let upid = self.upid.to_owned();
        self.state.update_snapshot(snapshot, |volume| {
            volume.verification = Some(if is_damaged { "failed" } else { "ok" }.to_owned());
            volume.verified_by = Some(upid);
        });
    }

    /// A verification that failed counts as one too, so that the next run passes over the snapshot and ends well.
    fn is_due(&self, snapshot: &Snapshot, volume: &Volume) -> bool {
        if volume.verification.is_none() || !self.options.flag_or("ignore-verified", true) {
            return true;
        }
        let verifier = self.state.verifier_of(snapshot, volume);
        let last = Upid::parse(&verifier).map_or(snapshot.time, |upid| upid.starttime);
        self.options.number("outdated-after").is_some_and(|days| self.state.now.since(last) / 86_400 > days)
    }
}
