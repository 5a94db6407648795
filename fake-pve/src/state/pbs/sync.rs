//! What a sync copies and removes. Nothing is dialled: a remote is either this server or out of reach.

use std::collections::BTreeSet;

use regex_lite::Regex;

use super::access::{SEES_NAMESPACE, owns};
use super::jobs::local_namespace;
use super::names::{Group, MAX_DEPTH, Namespace, Snapshot};
use super::snapshots::Removed;
use super::tasks::warning;
use super::{Access, ENOENT, Fields, NO_FILE, Table, demand, refusal};
use crate::error::ApiResult;
use crate::state::access::ROOT;
use crate::state::volumes::Volume;
use crate::state::worker::Log;
use crate::state::{Cluster, State};

pub(crate) fn is_push(job: &Table) -> bool {
    job.given("sync-direction") == "push"
}

pub(crate) fn is_onto_itself(job: &Table) -> bool {
    !job.contains_key("remote") && job.given("store") == job.given("remote-store")
}

/// Whether one item of `group-filter` excludes, and whether it matches the group `vm/100`.
pub(crate) fn apply_filter(filter: &str, group: &str) -> Result<(bool, bool), String> {
    let excluded = filter.strip_prefix("exclude:");
    let matches = match excluded.or(filter.strip_prefix("include:")).unwrap_or(filter).split_once(':') {
        Some(("group", name)) if Group::parse("", name).is_some() => name == group,
        Some(("group", _)) => return Err("value does not match the regex pattern".into()),
        Some(("type", kind @ ("vm" | "ct" | "host"))) => group.split('/').next() == Some(kind),
        Some(("type", kind)) => return Err(format!("invalid backup type {kind:?}")),
        Some(("regex", pattern)) => Regex::new(pattern).map_err(|cause| cause.to_string())?.is_match(group),
        Some((other, _)) => return Err(format!("expected 'group', 'type' or 'regex' prefix, got '{other}'")),
        None => {
            return Err(
                "input doesn't match expected format '<group:GROUP||type:<vm|ct|host>|regex:REGEX>'".into()
            );
        }
    };
    Ok((excluded.is_some(), matches))
}

impl Cluster {
    /// Logs in to a remote, and gives the id that it has there. A remote without a `password` has the right one.
    pub(crate) fn log_in_to_remote(&self, name: &str) -> ApiResult<String> {
        let remote =
            self.pbs.entry("remote", name).ok_or_else(|| refusal(format!("no such remote '{name}'")))?;
        let host = remote.given("host");
        demand!(
            [self.pbs.server.as_str(), "localhost", "127.0.0.1", "::1"].contains(&host),
            "client error (Connect)"
        );
        let id = remote.given("auth-id");
        let password = remote.text("password").map_or_else(|| self.pbs.token_secret(id), String::from);
        let login = self.pbs.log_in(id, &password, self.now);
        login.map_err(|reason| crate::ApiError::new(401, format!("authentication failed - {reason}")))?;
        Ok(id.to_owned())
    }
}

/// Runs a pull or a push. `job` holds the settings of a sync job.
pub(crate) fn sync(state: &mut State, log: &mut Log, job: &Table) -> ApiResult<()> {
    let local = local_namespace(job);
    let remote = Namespace::new(job.given("remote-store"), job.given("remote-ns"));
    state.pbs.open(&local.store, if is_push(job) { Access::Read } else { Access::Write })?;
    let remote_user =
        job.text("remote").map(|name| state.log_in_to_remote(name)).transpose().map_err(|error| {
            let step = if error.status == 401 {
                "Querying namespaces failed - HTTP error 401 Unauthorized - "
            } else {
                ""
            };
            error.prefixed(step)
        })?;
    state.pbs.open(&remote.store, if is_push(job) { Access::Write } else { Access::Read })?;
    let local_user = job.text("owner").unwrap_or(ROOT).to_owned();
    let remote_user = remote_user.unwrap_or_else(|| local_user.clone());
    let (source, reader, target, writer) = if is_push(job) {
        (local, local_user, remote, remote_user)
    } else {
        (remote, remote_user, local, local_user)
    };
    let mut run = Run { state, log, job, reader, writer, removed: Removed::default(), has_failed: false };
    run.all(&source, &target)?;
    demand!(!run.has_failed, "sync failed with some errors.");
    Ok(())
}

struct Run<'a> {
    state: &'a mut State,
    log: &'a mut Log,
    job: &'a Table,
    /// Who reads the source.
    reader: String,
    /// Who owns the copies.
    writer: String,
    removed: Removed,
    has_failed: bool,
}

impl Run<'_> {
    fn all(&mut self, source: &Namespace, target: &Namespace) -> ApiResult<()> {
        let depth = self.job.number("max-depth");
        demand!(self.state.has_namespace(source), "{ENOENT}");
        let mut synced = BTreeSet::new();
        for from in self.state.namespaces_from(source, depth)? {
            if !self.state.pbs.allows(&self.reader, &from.acl_path(), SEES_NAMESPACE) {
                continue;
            }
            let to = target.join(from.levels().skip(source.depth()));
            demand!(to.depth() <= MAX_DEPTH, "Syncing would exceed max allowed namespace depth.");
            self.log.line("----");
            self.log.line(format!("Syncing {from} into {to}"));
            if let Err(error) = self.namespace(&from, &to) {
                self.fail(format!("Cannot sync {from} into {to} - {error}"));
            }
            synced.insert(to);
        }
        if !self.job.flag("remove-vanished") {
            return Ok(());
        }
        let mut namespaces = 0;
        for ns in self.state.namespaces_from(target, depth)?.into_iter().skip(1).rev() {
            if synced.contains(&ns) {
                continue;
            }
            match self.may_change(&ns).and_then(|()| self.state.remove_namespace(&ns, true)) {
                Err(error) => self.fail(format!("Failed to remove namespace {} - {error}", ns.name)),
                Ok(_) if self.state.has_namespace(&ns) => {
                    self.log
                        .line(format!("Did not remove namespace {} - protected snapshots remain", ns.name));
                }
                Ok(_) => {
                    namespaces += 1;
                    self.log.line(format!("Removed namespace {}", ns.name));
                }
            }
        }
        let Removed { removed_groups: groups, removed_snapshots: snapshots, .. } = self.removed;
        self.log.line(format!(
            "Summary: removed vanished: snapshots: {snapshots}, groups: {groups}, namespaces: {namespaces}"
        ));
        Ok(())
    }

    fn may_change(&self, ns: &Namespace) -> ApiResult<()> {
        self.state.pbs.limits_to_owner(&self.writer, &ns.parent(), "Datastore.Modify", "").map(drop)
    }

    fn namespace(&mut self, from: &Namespace, to: &Namespace) -> ApiResult<()> {
        if !self.state.has_namespace(to) {
            self.may_change(to)?;
            self.state.create_namespace(to)?;
            self.log.line(format!("Created namespace {}", to.name));
        }
        self.state.pbs.limits_to_owner(&self.writer, to, "Datastore.Backup", "")?;
        let all =
            self.state.groups_open_to(&self.reader, from, Some(0), "Datastore.Read", "Datastore.Backup")?;
        let chosen: Vec<_> = all.iter().filter(|group| self.passes_filters(group)).collect();
        self.log.line(format!("found {} groups to sync (out of {} total)", chosen.len(), all.len()));
        for group in &chosen {
            if let Err(error) = self.group(group, &to.group(&group.kind, &group.id)) {
                self.fail(format!("sync group {group} failed - {error}"));
            }
        }
        for copy in self.state.groups_in(to) {
            let has_vanished = !all.contains(&from.group(&copy.kind, &copy.id)) && self.passes_filters(&copy);
            if self.job.flag("remove-vanished")
                && has_vanished
                && owns(&self.writer, self.state.owner_of(&copy))
            {
                self.log.line(format!("delete vanished group '{copy}'"));
                self.state.forget_group(&copy, &mut self.removed)?;
            }
        }
        Ok(())
    }

    fn passes_filters(&self, group: &Group) -> bool {
        let filters = self.job.texts("group-filter");
        let verdicts = filters.iter().filter_map(|filter| apply_filter(filter, &group.to_string()).ok());
        let (excluding, including): (Vec<_>, Vec<_>) = verdicts.partition(|(excludes, _)| *excludes);
        let any_matches = |verdicts: &[(bool, bool)]| verdicts.iter().any(|(_, matches)| *matches);
        (including.is_empty() || any_matches(&including)) && !any_matches(&excluding)
    }

    fn group(&mut self, from: &Group, to: &Group) -> ApiResult<()> {
        if !self.state.has_group(to) {
            let store = self.state.pbs.datastore_mut(&to.ns.store)?;
            store.groups.entry(to.path()).or_default().owner = Some(self.writer.clone());
        }
        let owner = self.state.owner_of(to);
        demand!(owner == self.writer, "owner check failed ({} != {owner})", self.writer);

        // Only a remote source leaves its unfinished snapshots out.
        let is_source_local = is_push(self.job) || !self.job.contains_key("remote");
        let is_wanted = |volume: &Volume| {
            (!volume.unfinished || is_source_local)
                && (!self.job.flag("verified-only") || volume.verification.as_deref() == Some("ok"))
                && (!self.job.flag("encrypted-only") || volume.encrypted.is_some())
        };
        let sources = self.state.snapshots_of(from).into_iter().map(|(snapshot, volume)| {
            let encrypted = self.state.key_of(&snapshot, volume).map(String::from);
            (snapshot.time, Volume { encrypted, ..volume.clone() })
        });
        let sources: Vec<_> = sources.filter(|(_, volume)| is_wanted(volume)).collect();
        let copies = self.state.snapshots_of(to);
        let newest =
            copies.iter().filter(|(_, copy)| !copy.unfinished).map(|(snapshot, _)| snapshot.time).max();
        let last = self.job.number("transfer-last").and_then(|count| usize::try_from(count).ok());
        let first = last.map_or(0, |count| sources.len().saturating_sub(count));
        for (index, (time, volume)) in sources.iter().enumerate() {
            let snapshot = to.at(*time);
            let has_failed = self
                .state
                .pbs_snapshot(&snapshot)
                .is_some_and(|copy| copy.verification.as_deref() == Some("failed"));
            if (Some(*time) > newest && index >= first) || (has_failed && self.job.flag("resync-corrupt")) {
                self.copy(&snapshot, volume)?;
            }
        }

        let copies =
            self.state.snapshots_of(to).into_iter().map(|(snapshot, copy)| (snapshot, copy.protected));
        let vanished: Vec<_> =
            copies.filter(|(snapshot, _)| sources.iter().all(|(time, _)| *time != snapshot.time)).collect();
        for (snapshot, is_protected) in vanished.into_iter().filter(|_| self.job.flag("remove-vanished")) {
            if is_protected {
                self.log.line(format!("don't delete vanished snapshot {snapshot} (protected)"));
            } else {
                self.log.line(format!("delete vanished snapshot {snapshot}"));
                self.state.forget_snapshot(&snapshot)?;
                self.removed.removed_snapshots += 1;
            }
        }
        Ok(())
    }

    /// The copy takes over the source's verification, and so looks verified without having been read.
    fn copy(&mut self, snapshot: &Snapshot, source: &Volume) -> ApiResult<()> {
        self.log.line(format!("sync snapshot {snapshot}"));
        if source.unfinished && is_push(self.job) {
            self.log.line(warning(format!("Failed to load manifest for '{snapshot}'!")));
            return Ok(());
        }
        demand!(!source.is_damaged() && !source.unfinished, "{NO_FILE}");
        let copy = Volume { protected: false, undeletable: false, ..source.clone() };
        if self.state.pbs_snapshot(snapshot).is_some() {
            self.state.update_snapshot(snapshot, |old| *old = Volume { protected: old.protected, ..copy });
        } else {
            self.state.add_snapshot(snapshot, copy);
        }
        if is_push(self.job) {
            let id = format!("{}:{}", snapshot.store(), snapshot.group);
            self.state.record_pbs_task("backup", &id, &self.writer, Log::default());
        }
        self.log.line(format!("sync snapshot {snapshot} done"));
        Ok(())
    }

    fn fail(&mut self, line: String) {
        self.log.line(line);
        self.has_failed = true;
    }
}
