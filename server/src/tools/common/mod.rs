//! What tools of several domains share.

mod capacity;
mod config_summary;
mod content;
mod demands;
mod equipment;
mod fields;
mod filter;
mod fit;
mod fix;
mod free_form;
mod leftovers;
mod list;
mod placement;
mod size;
pub(crate) mod test_copy;
mod text;
mod visibility;
mod wording;

pub(crate) use crate::engine::model::{ContentFilter, GuestRow, Holding, Load};
pub(crate) use crate::pve::key_stem;
pub(crate) use capacity::{daily_growth, new_disk, space_needed, warn_if_short_of_space};
pub(crate) use config_summary::{ConfigSummary, machine_of};
pub(crate) use content::{definition_of, with_sizes};
pub(crate) use demands::{Demands, NeededVolume};
pub(crate) use equipment::Equipment;
pub(crate) use fields::{Fields, keep_fields};
pub(crate) use filter::{GuestFilter, doubt_offline_guests, require_node};
pub(crate) use fit::{Moved, Site, Stranded};
pub(crate) use fix::Fix;
pub(crate) use free_form::{FreeForm, setting_text};
pub(crate) use leftovers::{adopted_by_restore, disks_with_id};
pub(crate) use list::{List, joined};
pub(crate) use placement::{architecture_of, choose_node, node_storage, node_with, nodes_being_emptied};
pub(crate) use size::{DiskSize, Gibibytes};
pub(crate) use text::{Comment, Schedule, moment};
pub(crate) use visibility::{Filtered, GuestVolumes, hidden_below, lack, warn_of_hidden};
pub(crate) use wording::{counted, in_units, span};

/// The default limit on the guests for which a call makes a request each.
pub(crate) const DEFAULT_MAX_GUESTS: usize = 100;

/// The name of a tool that the config tools and the storage tools both refer to.
pub(crate) const DELETE_VOLUME: &str = "proxmox_delete_volume";

/// What nearly every file of tools needs.
pub(crate) mod prelude {
    pub(crate) use schemars::JsonSchema;
    pub(crate) use serde::Deserialize;
    pub(crate) use serde_json::{Value, json};

    pub(crate) use super::{listing, merged, word, yes};
    pub(crate) use crate::engine::api;
    pub(crate) use crate::{
        engine::{Change, Gate, Plan, Query, Reader, Step, Toolset},
        error::{Error, Result},
        ids::{NodeName, PoolId, StorageId, Vmid, Volid},
        pve::{Guest, GuestKind, Row},
    };
}

/// `{"count": n, key: rows}`
pub(crate) fn listing(key: &str, rows: Vec<serde_json::Value>) -> serde_json::Value {
    let mut reply = serde_json::json!({ "count": rows.len() });
    reply[key] = rows.into();
    reply
}

/// The keys of `first`, then those of `second`.
pub(crate) fn merged(mut first: serde_json::Value, second: serde_json::Value) -> serde_json::Value {
    if let (Some(first), serde_json::Value::Object(second)) = (first.as_object_mut(), second) {
        first.extend(second);
    }
    first
}

/// A choice among an argument's words, as it was written.
pub(crate) fn word(choice: impl serde::Serialize) -> String {
    serde_json::json!(choice).as_str().unwrap_or_default().to_owned()
}

/// For `#[serde(default = "yes")]`.
pub(crate) fn yes() -> bool {
    true
}

/// The results of many reads, in order. All at once, the last would time out in the queue for a connection.
pub(crate) async fn a_few_at_once<F: Future>(reads: Vec<F>) -> Vec<F::Output> {
    use futures::StreamExt;
    futures::stream::iter(reads).buffered(8).collect().await
}
