//! Which snapshots a prune keeps on the backup server. It does not look at how their verification went.

use super::jobs::local_namespace;
use super::names::{Group, Snapshot};
use super::tasks::warning;
use super::{ENOENT, Fields, Table, demand};
use crate::error::ApiResult;
use crate::state::retention::{RULES, Retention};
use crate::state::worker::Log;
use crate::state::{Cluster, State};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Mark {
    Protected,
    Keep,
    /// The newest snapshot, which may still be running.
    KeepPartial,
    Remove,
}

impl Mark {
    fn words(self) -> &'static str {
        match self {
            Self::Protected => "keep protected",
            Self::Keep => "keep",
            Self::KeepPartial => "keep partial",
            Self::Remove => "remove",
        }
    }
}

/// The `keep-*` options that are set, each written by `spell`.
fn keep_options(options: &Table, spell: impl Fn(&str, i64) -> String) -> Vec<String> {
    RULES.into_iter().filter_map(|(rule, _)| Some(spell(rule, options.number(rule)?))).collect()
}

fn describe(options: &Table) -> String {
    let rules = keep_options(options, |rule, count| format!("--{rule} {count}"));
    if rules.is_empty() {
        return "No prune selection - keeping all files.".to_owned();
    }
    let ns = options.text("ns").filter(|ns| !ns.is_empty()).map(|ns| format!("--ns {ns}"));
    let depth = options.number("max-depth").map(|depth| format!("--max-depth {depth}"));
    format!("retention options: {}", ns.into_iter().chain(depth).chain(rules).collect::<Vec<_>>().join(" "))
}

impl Cluster {
    /// Marks a group's snapshots, oldest first. Without any `keep-*` option all stay.
    pub(crate) fn mark_snapshots(&self, group: &Group, options: &Table) -> ApiResult<Vec<(Snapshot, Mark)>> {
        demand!(self.has_group(group), "{ENOENT}");
        let snapshots = self.snapshots_of(group);
        let retention =
            Retention::parse(&keep_options(options, |rule, count| format!("{rule}={count}")).join(","));
        let candidates = snapshots.iter().filter(|(_, volume)| !volume.protected && !volume.unfinished);
        let candidates: Vec<_> =
            candidates.map(|(snapshot, _)| (snapshot.time, snapshot.to_string())).collect();
        let surplus = retention.map(|retention| retention.surplus(candidates));
        let newest = snapshots.last().map(|(snapshot, _)| snapshot.time);
        let marked = snapshots.into_iter().map(|(snapshot, volume)| {
            let mark = match &surplus {
                _ if volume.protected => Mark::Protected,
                _ if volume.unfinished && Some(snapshot.time) == newest => Mark::KeepPartial,
                Some(surplus) if volume.unfinished || surplus.contains(&snapshot.to_string()) => Mark::Remove,
                _ => Mark::Keep,
            };
            (snapshot, mark)
        });
        Ok(marked.collect())
    }
}

impl State {
    /// Prunes one group as marked.
    pub(crate) fn prune_group(
        &mut self,
        log: &mut Log,
        group: &Group,
        marked: &[(Snapshot, Mark)],
        options: &Table,
    ) {
        log.line(describe(options));
        log.line(format!("Starting prune on {} group \"{group}\"", group.ns));
        for (snapshot, mark) in marked {
            log.line(format!(
                "{snapshot} {}",
                mark.words().replace("keep protected", "protected").replace(' ', "-")
            ));
            if *mark == Mark::Remove {
                self.prune_snapshot(log, snapshot);
            }
        }
    }

    /// Prunes every group that `who` may prune in and below the namespace that `options` name.
    pub(crate) fn prune_namespace(&mut self, log: &mut Log, who: &str, options: &Table) -> ApiResult<()> {
        let ns = local_namespace(options);
        let depth = options.number("max-depth");
        let reach = match depth {
            None | Some(7) => "down to full depth".to_owned(),
            Some(0) => "non-recursive".to_owned(),
            Some(depth) => format!("to depth {depth}"),
        };
        log.line(format!("Starting datastore prune on {ns}, {reach}"));
        let is_dry = options.flag("dry-run");
        if is_dry {
            log.line("(dry test run)");
        }
        log.line(describe(options));
        for group in self.groups_open_to(who, &ns, depth, "Datastore.Modify", "Datastore.Prune")? {
            log.line(format!("Pruning group {}:\"{group}\"", group.ns.name));
            for (snapshot, mark) in self.mark_snapshots(&group, options)? {
                log.line(format!("{}{} {snapshot}", if is_dry { "would " } else { "" }, mark.words()));
                if mark == Mark::Remove && !is_dry {
                    self.prune_snapshot(log, &snapshot);
                }
            }
        }
        Ok(())
    }

    /// A removal that fails is only a warning.
    fn prune_snapshot(&mut self, log: &mut Log, snapshot: &Snapshot) {
        log.line(format!("removing backup snapshot {:?}", self.folder_of(snapshot)));
        if let Err(error) = self.forget_snapshot(snapshot) {
            log.line(warning(format!("failed to remove dir {:?}: {error}", snapshot.path())));
        }
    }
}
