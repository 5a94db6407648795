//! Many calls as one. The engine makes them, so this file only declares the tool.

use super::common::prelude::*;
use crate::engine::Tool;

/// Makes up to 200 calls in order, awaiting each, with one approval and one `undo`. Takes a `fix` or an `undo` as it is.
/// Stops at the first failure, and rolls nothing back. An id argument such as `vmid` may refer to an earlier result, as
/// in "$1.new_vmid". Flags inside a call count for nothing. proxmox_preview shows the whole run.
#[derive(JsonSchema)]
struct Run {
    /// Each is {"tool": name, "arguments": {...}}.
    // Room for a file's content. Each argument is then held to its own limit.
    #[schemars(extend("maxItems" = 200, "maxLength" = 9 << 20))]
    #[allow(dead_code, reason = "the engine reads it")]
    calls: Vec<serde_json::Map<String, Value>>,
}

const EXAMPLE: &str = r#"{"calls": [
    {"tool": "proxmox_snapshot_resource", "arguments": {"vmid": 100, "snapname": "before-work"}},
    {"tool": "proxmox_start_resource", "arguments": {"vmid": 102}}
]}"#;

/// `tools` gives those that a run may call.
pub(super) const fn tool(tools: fn() -> &'static [Tool]) -> Tool {
    Tool::run::<Run>("proxmox_run", Toolset::Jobs, EXAMPLE, tools)
}
