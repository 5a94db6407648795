//! The routes of the API: one file a subtree, each with a table of what it serves.

mod call;
mod cluster;
mod dispatch;
mod guest;
pub mod param;
mod route;
mod tasks;

pub use call::Call;
pub(crate) use dispatch::{Asked, Matched, find};
pub use route::Route;

const TABLES: &[&[Route]] =
    &[cluster::ROUTES, guest::config::ROUTES, guest::power::ROUTES, guest::status::ROUTES, tasks::ROUTES];

/// Every route that the emulator serves.
pub fn routes() -> impl Iterator<Item = &'static Route> {
    TABLES.iter().copied().flatten()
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

/// One object with the members of both.
pub(crate) fn joined(mut row: serde_json::Value, more: serde_json::Value) -> serde_json::Value {
    if let (Some(members), serde_json::Value::Object(more)) = (row.as_object_mut(), more) {
        members.extend(more);
    }
    row
}
