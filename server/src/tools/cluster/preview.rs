//! Looking at a gated call without making it.

use crate::tools::common::prelude::*;

/// What a gated call would send, erase and change, its blockers and flags. Writes nothing.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct Preview {
    tool: String,
    /// No flags needed.
    // Room for a file's content. Each of them is then held to its own limit.
    #[schemars(extend("maxLength" = 9 << 20))]
    arguments: Option<serde_json::Map<String, Value>>,
    /// Try it on a copy.
    rehearse: Option<bool>,
}

impl Query for Preview {
    const NAME: &str = "proxmox_preview";
    const TOOLSET: Toolset = Toolset::Cluster;
    const EXAMPLE: &str = r#"{"tool": "proxmox_destroy_resource", "arguments": {"vmid": 102}}"#;

    async fn answer(self, pve: &Reader) -> Result<Value> {
        let name = format!("proxmox_{}", self.tool.trim().trim_start_matches("proxmox_"));
        let arguments = self.arguments.unwrap_or_default();
        if self.rehearse == Some(true) {
            return Box::pin(rehearse(pve, &name, arguments)).await;
        }
        pve.preview(&name, arguments).await
    }
}

#[cfg(feature = "demo")]
async fn rehearse(pve: &Reader, name: &str, arguments: serde_json::Map<String, Value>) -> Result<Value> {
    crate::rehearsal::rehearse(pve, crate::tools::CATALOGUE, name, arguments).await
}

#[cfg(not(feature = "demo"))]
async fn rehearse(_: &Reader, _: &str, _: serde_json::Map<String, Value>) -> Result<Value> {
    Err(Error::input(
        "`rehearse` needs the emulator, and this server was built without it (the feature `demo`). A preview without \
         `rehearse` works.",
    ))
}
