//! The one list of tools.

mod access;
mod api;
mod backups;
mod bulk;
mod cluster;
mod common;
mod config;
mod console;
mod firewall;
mod foresight;
mod guest;
mod ha;
mod health;
mod host;
mod inventory;
#[cfg(must_not_compile)]
mod must_not_compile;
mod nodes;
mod patch_night;
mod pools;
mod power;
mod provision;
mod query;
mod recovery;
mod replication;
mod run;
mod sdn;
mod smoke;
mod snapshots;
mod storage;
mod tasks;
mod undo;
mod updates;

use crate::engine::{Catalogue, Tool};
pub use health::{RuleSummary, health_rules};

pub(crate) static CATALOGUE: Catalogue = Catalogue {
    tools: ALL,
    prepare_undo: Some(undo::prepare),
    join_undos: Some(undo::join_undos),
    foresee: Some(foresight::hazards),
};

pub static ALL: &[Tool] = &[
    // cluster
    Tool::query::<cluster::Status>().on_all_clusters().core(),
    Tool::query::<health::Health>().on_all_clusters().core(),
    Tool::query::<cluster::preview::Preview>().core(),
    Tool::query::<cluster::ClusterStatus>(),
    Tool::query::<cluster::ClusterLog>(),
    Tool::query::<cluster::GetClusterOptions>(),
    Tool::query::<cluster::ListMetricServers>(),
    // inventory
    Tool::query::<query::SqlQuery>().joining_all_clusters().core(),
    Tool::query::<inventory::ListVms>().on_all_clusters().core(),
    Tool::query::<inventory::ListContainers>().on_all_clusters().core(),
    Tool::query::<inventory::GetResource>().core(),
    Tool::query::<inventory::GetVmConfig>().core(),
    Tool::query::<inventory::GetContainerConfig>().core(),
    Tool::query::<inventory::usage::ResourceUsage>().core(),
    Tool::query::<inventory::network::GuestNetwork>().core(),
    // tasks
    Tool::query::<tasks::RecentTasks>().core(),
    Tool::query::<tasks::GetTaskStatus>(),
    Tool::query::<tasks::GetTaskLog>().core(),
    Tool::query::<tasks::WaitTask>().core(),
    Tool::change::<tasks::CancelTask>(),
    // power
    Tool::change::<power::StartResource>().additive().core(),
    Tool::change::<power::StopResource>().core(),
    Tool::change::<power::RebootResource>().overridable().core(),
    Tool::change::<power::ForceStopResource>().core(),
    Tool::change::<power::ResetResource>(),
    Tool::change::<power::SuspendResource>(),
    Tool::change::<power::ResumeResource>().additive(),
    Tool::change::<bulk::BulkAction>().overridable().guarded().core(),
    // provision
    Tool::query::<provision::NextVmid>(),
    Tool::change::<provision::CreateVm>().overridable().additive().core(),
    Tool::change::<provision::CreateContainer>().overridable().additive().core(),
    Tool::change::<provision::CloneResource>().additive().core(),
    Tool::change::<provision::ConvertToTemplate>(),
    Tool::change::<provision::DestroyResource>().guarded(),
    Tool::change::<provision::migrate::MigrateResource>().overridable().guarded().core(),
    // config
    Tool::change::<config::UpdateVmConfig>().overridable().guarded().core(),
    Tool::change::<config::UpdateContainerConfig>().overridable().guarded().core(),
    Tool::change::<config::disks::ResizeDisk>().core(),
    Tool::change::<config::disks::MoveDisk>(),
    // guest
    Tool::change::<guest::Exec>().core(),
    Tool::change::<guest::ReadFile>().changing_nothing(),
    Tool::change::<guest::WriteFile>(),
    Tool::change::<guest::StatPath>().changing_nothing(),
    Tool::change::<guest::ListDirectory>().changing_nothing(),
    Tool::change::<guest::ServiceStatus>().changing_nothing(),
    Tool::change::<guest::ServiceStart>().additive(),
    Tool::change::<guest::ServiceStop>(),
    Tool::change::<guest::ServiceRestart>(),
    // snapshots
    Tool::query::<snapshots::ListSnapshots>().core(),
    Tool::change::<snapshots::SnapshotResource>().additive().core(),
    Tool::change::<snapshots::RollbackSnapshot>().guarded().core(),
    Tool::change::<snapshots::DeleteSnapshot>().guarded().core(),
    // backups
    Tool::query::<backups::ListBackups>().core(),
    Tool::query::<backups::coverage::BackupCoverage>().on_all_clusters().core(),
    Tool::change::<backups::RunBackup>().overridable().core(),
    Tool::query::<backups::ListBackupJobs>(),
    Tool::change::<backups::CreateBackupJob>(),
    Tool::change::<backups::DeleteBackupJob>().guarded(),
    Tool::change::<provision::RestoreBackup>().overridable(),
    // storage
    Tool::query::<storage::ListStorage>().core(),
    Tool::query::<storage::ListStorageContent>(),
    Tool::query::<storage::ListTemplates>(),
    Tool::change::<storage::DownloadUrl>().additive(),
    Tool::change::<storage::DeleteVolume>(),
    Tool::query::<storage::ListStorageConfig>(),
    Tool::change::<storage::CreateStorage>(),
    Tool::change::<storage::DeleteStorage>().guarded(),
    // nodes
    Tool::query::<nodes::ListNodeServices>(),
    Tool::query::<nodes::ListDisks>(),
    Tool::query::<nodes::ListUpdates>(),
    Tool::change::<nodes::NodePower>().overridable(),
    // firewall
    Tool::query::<firewall::ListFirewallRules>(),
    Tool::query::<firewall::GetFirewallOptions>(),
    Tool::change::<firewall::AddFirewallRule>().guarded(),
    Tool::change::<firewall::DeleteFirewallRule>().guarded(),
    Tool::change::<firewall::SetFirewallEnabled>().guarded(),
    // access
    Tool::query::<access::ListUsers>(),
    Tool::query::<access::ListRoles>(),
    Tool::query::<access::ListAcl>(),
    Tool::change::<access::SetAcl>().guarded(),
    Tool::query::<access::ListTokens>(),
    Tool::change::<access::CreateToken>().additive(),
    Tool::change::<access::DeleteToken>().guarded(),
    Tool::query::<access::AuditPermissions>(),
    // pools
    Tool::query::<pools::ListPools>(),
    Tool::query::<pools::ListPoolResources>(),
    Tool::change::<pools::CreatePool>().additive(),
    Tool::change::<pools::UpdatePool>().guarded(),
    Tool::change::<pools::DeletePool>().guarded(),
    // ha
    Tool::query::<ha::HaStatus>(),
    Tool::query::<ha::ListHaResources>(),
    Tool::query::<ha::ListHaRules>(),
    Tool::change::<ha::AddHaResource>().overridable(),
    Tool::change::<ha::DeleteHaResource>().guarded(),
    // replication
    Tool::query::<replication::ListReplication>(),
    Tool::change::<replication::CreateReplication>().additive(),
    Tool::change::<replication::DeleteReplication>().guarded(),
    // sdn
    Tool::query::<sdn::ListSdnZones>(),
    Tool::query::<sdn::ListSdnVnets>(),
    // smoke
    Tool::query::<smoke::ValidateQemuSmokeSource>(),
    Tool::change::<smoke::CleanupSmokeResources>(),
    // api
    Tool::query::<api::ApiSearch>(),
    Tool::query::<api::ApiRead>(),
    // api_write
    Tool::change::<api::ApiWrite>().overridable().guarded(),
    // console
    Tool::change::<console::Screenshot>().changing_nothing(),
    Tool::change::<console::SendKeys>(),
    // host
    Tool::change::<host::UnlockGuest>(),
    Tool::change::<host::NodeMaintenance>().overridable(),
    Tool::change::<patch_night::UpgradeNode>().overridable(),
    // jobs
    run::tool(|| ALL),
    Tool::change::<updates::UpdateGuests>(),
    // recovery
    Tool::change::<recovery::TestRestore>(),
    Tool::change::<recovery::RestoreFile>().additive(),
];
