//! `/nodes/{node}/storage` and `/nodes/{node}/vzdump`: what storages hold, and the calls that fill them.

pub mod allocate;
pub mod appliances;
pub mod content;
pub mod download;
pub mod history;
pub mod pools;
pub mod prune;
pub mod status;
pub mod upload;
pub mod vzdump;

use super::param::{Param, storage};

const STORAGE: Param = storage("storage");
const MAY_SEE: &str = "Datastore.Audit|Datastore.AllocateSpace";
