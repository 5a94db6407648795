//! Reading what the rules need. Nothing here judges it.

mod access;
mod backup_servers;
mod cluster;
mod guests;
mod hidden;
mod journal;
mod locks;
mod nodes;
mod storage;
mod tasks;
mod test_copies;

use std::ops::Deref;

use futures::{FutureExt, future::BoxFuture};

use super::{
    need::Need,
    subjects::Subjects,
    survey::{Gap, Survey},
};
use crate::pve::ha;
use crate::tools::{
    backups::coverage::{Bounds, Coverage},
    common::{ConfigSummary, Equipment, GuestRow, prelude::*},
};
pub(crate) use backup_servers::ServerFacts;
pub(crate) use cluster::Votes;
pub(crate) use guests::{Agent, RESOURCES, pressure_in};
pub(crate) use tasks::Failure;
pub(crate) use test_copies::TestCopy;

/// The caller's bounds.
#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub backup_max_age_days: f64,
    pub max_guests: Option<usize>,
}

/// All that was read. A part that no rule needs, or that could not be read, is empty.
pub(crate) struct Facts {
    subjects: Subjects,
    pub of_cluster: cluster::ClusterFacts,
    pub of_nodes: nodes::NodeFacts,
    pub of_storage: storage::StorageFacts,
    pub of_guests: guests::GuestFacts,
    /// For the guests that HA manages.
    pub equipment: Equipment,
    pub access: access::Access,
    pub coverage: Option<Coverage>,
    pub backup_servers: backup_servers::BackupServers,
    /// The newest first.
    pub failures: Vec<Failure>,
    /// The guests whose lock no running task accounts for.
    pub stuck: Vec<Vmid>,
    pub test_copies: Vec<TestCopy>,
    pub journal: Option<Vec<String>>,
}

impl Deref for Facts {
    type Target = Subjects;

    fn deref(&self) -> &Subjects {
        &self.subjects
    }
}

impl Facts {
    pub(crate) fn read(survey: Survey<'_>, limits: Limits) -> BoxFuture<'_, (Self, Vec<Gap>)> {
        Box::pin(async move {
            let (
                (),
                of_cluster,
                of_nodes,
                failures,
                stuck,
                coverage,
                of_storage,
                access,
                journal,
                of_guests,
                backup_servers,
            ) = tokio::join!(
                hidden::note(&survey).boxed(),
                cluster::read(&survey).boxed(),
                nodes::read(&survey).boxed(),
                tasks::read(&survey).boxed(),
                locks::read(&survey).boxed(),
                read_coverage(&survey, limits).boxed(),
                storage::read(&survey).boxed(),
                access::read(&survey).boxed(),
                journal::read(&survey).boxed(),
                guests::read(&survey, limits.max_guests).boxed(),
                backup_servers::read(&survey, limits.backup_max_age_days).boxed(),
            );
            let test_copies = test_copies::read(&survey).boxed().await;
            let equipment = read_equipment(&survey, &of_guests).boxed().await;
            let (subjects, gaps) = survey.finish();
            let facts = Self {
                subjects,
                of_cluster,
                of_nodes,
                of_storage,
                of_guests,
                equipment,
                access,
                coverage,
                backup_servers,
                failures,
                stuck,
                test_copies,
                journal,
            };
            (facts, gaps)
        })
    }

    /// Each guest whose config was read, with that config. Templates are left out, since they never run.
    pub(crate) fn configs(&self) -> impl Iterator<Item = (&GuestRow, &ConfigSummary)> {
        self.guests.iter().filter_map(|row| Some((row, &**self.of_guests.configs.get(&row.vmid())?)))
    }

    /// What ZFS holds of a node's memory as its cache, and gives back when it is needed. PVE 8 does not tell.
    pub(crate) fn zfs_cache(&self, node: &str) -> f64 {
        self.of_nodes.samples.get(node).and_then(|sample| sample.number("arcsize")).unwrap_or(0.0)
    }
}

/// What has not answered in time is left out, and so is unknown to the rule that asks for it.
async fn read_equipment(survey: &Survey<'_>, of_guests: &guests::GuestFacts) -> Equipment {
    if !survey.wants(Need::HaRules) || survey.is_standalone() {
        return Equipment::default();
    }
    let mut demands = Vec::new();
    for row in survey.guests.iter() {
        if let Some(config) = of_guests.configs.get(&row.vmid()).filter(|_| ha::is_managed(&row.hastate)) {
            demands.push(&config.demands);
        }
    }
    let read = Equipment::read(survey.pve, &survey.inventory.storage_states, demands);
    survey.pve.within(survey.deadline, read).await.unwrap_or_default()
}

async fn read_coverage(survey: &Survey<'_>, limits: Limits) -> Option<Coverage> {
    if !survey.wants(Need::Backups) {
        return None;
    }
    let bounds = Bounds {
        now: survey.now,
        max_age_days: limits.backup_max_age_days,
        most_configs: limits.max_guests.unwrap_or(usize::MAX),
        deadline: survey.deadline,
    };
    Some(Coverage::read(survey.pve, &survey.rights, &survey.guests, bounds).await)
}
