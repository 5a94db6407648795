//! What tools of several domains share.

mod filter;
mod free_form;
mod placement;
mod size;

pub use filter::GuestFilter;
pub use free_form::FreeForm;
pub use placement::{choose_node, node_storage};
pub use size::{DiskSize, Gibibytes};

/// What nearly every file of tools needs.
pub mod prelude {
    pub use schemars::JsonSchema;
    pub use serde::Deserialize;
    pub use serde_json::{Value, json};

    pub use super::{listing, yes};
    pub(crate) use crate::engine::api;
    pub use crate::{
        engine::{Change, Gate, Plan, Query, Reader, Step, Toolset},
        error::{Error, Result},
        ids::{NodeName, PoolId, StorageId, Vmid, Volid},
        pve::{Guest, GuestKind, Row},
    };
}

/// `{"count": n, key: rows}`
pub fn listing(key: &str, rows: Vec<serde_json::Value>) -> serde_json::Value {
    let mut reply = serde_json::json!({ "count": rows.len() });
    reply[key] = rows.into();
    reply
}

/// For `#[serde(default = "yes")]`.
pub fn yes() -> bool {
    true
}
