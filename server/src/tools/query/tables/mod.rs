//! The tables, each a function of the model. `docs/queries.md` describes their columns.

mod access;
mod backup_servers;
mod changes;
mod configs;
mod events;
mod inventory;
mod jobs;
mod network;
mod storage;

use super::schema::Table;
pub(super) use inventory::{GUESTS, NODES, guest_rows, node_rows};

pub(super) static ALL: &[&Table] = &[
    &GUESTS,
    &configs::GUEST_CONFIG,
    &configs::DISKS,
    &network::NICS,
    &network::ADDRESSES,
    &configs::SNAPSHOTS,
    &NODES,
    &storage::STORAGES,
    &storage::VOLUMES,
    &network::BRIDGES,
    &inventory::UPDATES,
    &storage::BACKUPS,
    &jobs::BACKUP_JOBS,
    &jobs::HA,
    &jobs::REPLICATION,
    &access::FIREWALL_RULES,
    &access::USERS,
    &access::TOKENS,
    &access::ACL,
    &events::EVENTS,
    &changes::CONFIG_CHANGES,
    &backup_servers::PBS_DATASTORES,
    &backup_servers::PBS_SNAPSHOTS,
    &backup_servers::PBS_JOBS,
];

/// What every file of tables needs.
mod prelude {
    pub(super) use futures::FutureExt;

    pub(super) use crate::{
        engine::model::Inventory,
        tools::{
            common::{GuestRow, prelude::*},
            query::{
                schema::{
                    Cell, Cells, Form, GUEST, NODE, Table, VMID, cells, column, flag, integer, real, text,
                    time,
                },
                source::Source,
            },
        },
    };
}
