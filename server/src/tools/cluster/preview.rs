//! Looking at a gated call without making it.

use crate::tools::common::prelude::*;

/// What a gated call would send, erase and change, what blocks it, and the flags it needs. Writes nothing.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Preview {
    /// The gated tool's name.
    tool: String,
    /// Its arguments; no flags needed.
    // Room for a file's content. Each of them is then held to its own limit.
    #[schemars(extend("maxLength" = 9 << 20))]
    arguments: Option<serde_json::Map<String, Value>>,
}

impl Query for Preview {
    const NAME: &str = "proxmox_preview";
    const TOOLSET: Toolset = Toolset::Cluster;
    const EXAMPLE: &str = r#"{"tool": "proxmox_destroy_resource", "arguments": {"vmid": 102}}"#;

    async fn answer(self, pve: &Reader) -> Result<Value> {
        let name = format!("proxmox_{}", self.tool.trim().trim_start_matches("proxmox_"));
        pve.preview(&name, self.arguments.unwrap_or_default()).await
    }
}
