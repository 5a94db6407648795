//! The routes of the API: one file a subtree, each with a table of what it serves.

mod access;
pub(crate) mod apidoc;
mod backup_jobs;
mod call;
pub mod catalogue;
mod ceph;
mod cluster;
mod config;
mod datacenter;
mod descriptions;
mod dispatch;
mod firewall;
mod guest;
mod ha;
mod host;
mod node;
mod node_history;
mod options;
pub mod param;
pub mod pbs;
mod pools;
mod replication;
mod route;
mod section;
mod storage;
mod storage_config;
mod storage_types;
mod tasks;

pub use call::Call;
pub(crate) use dispatch::{Asked, Matched, find};
pub use route::Route;
pub(crate) use storage::upload::Upload;

const TABLES: &[&[Route]] = &[
    access::acl::ROUTES,
    access::login::ROUTES,
    access::roles::ROUTES,
    access::second_factors::ROUTES,
    access::tokens::ROUTES,
    access::users::ROUTES,
    backup_jobs::ROUTES,
    ceph::ROUTES,
    config::notifications::ROUTES,
    config::sdn_pending::ROUTES,
    datacenter::ROUTES,
    ha::groups::ROUTES,
    ha::resources::ROUTES,
    ha::rules::ROUTES,
    ha::status::ROUTES,
    host::ROUTES,
    node_history::ROUTES,
    node::journal::ROUTES,
    node::network::ROUTES,
    node::packages::ROUTES,
    node::pci::ROUTES,
    node::services::ROUTES,
    node::settings::ROUTES,
    options::ROUTES,
    pools::ROUTES,
    replication::ROUTES,
    storage::allocate::ROUTES,
    storage::appliances::ROUTES,
    storage::content::ROUTES,
    storage::download::ROUTES,
    storage::file_restore::ROUTES,
    storage::import::ROUTES,
    storage::pools::ROUTES,
    storage::history::ROUTES,
    storage::prune::ROUTES,
    storage::status::ROUTES,
    storage::upload::ROUTES,
    storage::vzdump::ROUTES,
    storage_config::ROUTES,
    cluster::ROUTES,
    guest::agent::ROUTES,
    guest::bulk::ROUTES,
    guest::clone::ROUTES,
    guest::cloud_init::ROUTES,
    guest::config::ROUTES,
    guest::console::ROUTES,
    guest::create::ROUTES,
    guest::destroy::ROUTES,
    guest::disks::ROUTES,
    guest::edit::ROUTES,
    guest::feature::ROUTES,
    guest::migrate::ROUTES,
    guest::snapshot_config::ROUTES,
    guest::restore::ROUTES,
    guest::snapshots::ROUTES,
    guest::power::ROUTES,
    guest::status::ROUTES,
    tasks::ROUTES,
];

/// Every route that the emulator serves.
pub fn routes() -> impl Iterator<Item = &'static Route> {
    TABLES.iter().chain(firewall::TABLES).copied().flatten().chain(config::ROUTES.iter())
}

/// A JSON object without its null members: Proxmox leaves out what has no value.
macro_rules! row {
    ($($members:tt)*) => { $crate::api::without_nulls(serde_json::json!({ $($members)* })) };
}
pub(crate) use row;

pub(crate) fn without_nulls(mut row: serde_json::Value) -> serde_json::Value {
    if let Some(members) = row.as_object_mut() {
        members.retain(|_, value| !value.is_null());
    }
    row
}

/// What a handler returns to have `text` sent as a file, without the JSON around it.
pub(crate) fn as_download(text: String) -> serde_json::Value {
    serde_json::json!({ "download": { "text": text } })
}

/// One object with the members of both.
pub(crate) fn joined(mut row: serde_json::Value, more: serde_json::Value) -> serde_json::Value {
    if let (Some(members), serde_json::Value::Object(more)) = (row.as_object_mut(), more) {
        members.extend(more);
    }
    row
}
