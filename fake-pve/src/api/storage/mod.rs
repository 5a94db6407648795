//! `/nodes/{node}/storage` and `/nodes/{node}/vzdump`: what storages hold, and the calls that fill them.

pub(super) mod allocate;
pub(super) mod appliances;
pub(super) mod content;
pub(super) mod download;
pub(super) mod file_restore;
pub(super) mod history;
pub(super) mod import;
pub(super) mod pools;
pub(super) mod prune;
pub(super) mod status;
pub(super) mod upload;
pub(super) mod vzdump;

use super::param::{Param, storage};

const STORAGE: Param = storage("storage");
const MAY_SEE: &str = "Datastore.Audit|Datastore.AllocateSpace";
