//! A tool as `tools/list` shows it, with the hints by which clients decide whether to ask before a call.

use rmcp::model::{MetaObject, ToolAnnotations};

use crate::engine::{Engines, Tier, Tool};

/// Claude Code asks before each call of a tool with this key, in every permission mode.
const ALWAYS_ASK: &str = "anthropic/requiresUserInteraction";

/// The words of tools' names that a title does not spell in small letters.
const ABBREVIATIONS: [&str; 9] = ["ACL", "API", "HA", "QEMU", "SDN", "URL", "VM", "VMID", "VMs"];

pub(super) fn of(engines: &Engines, tool: &Tool) -> rmcp::model::Tool {
    // `openWorldHint` keeps its default, true. Codex would run a write unasked if both hints were false.
    let mut annotations = ToolAnnotations::new().read_only(!tool.is_gated());
    if tool.is_gated() {
        // To MCP, every change is destructive that does more than add something.
        annotations = annotations.destructive(!tool.only_adds());
    }
    let listed = rmcp::model::Tool::new(tool.name, tool.description(), engines.input_schema(tool))
        .with_title(title(tool))
        .with_annotations(annotations);
    if tool.least_tier() == Tier::Destructive || engines.allows_destructive_call(tool) {
        return listed.with_meta(MetaObject([(ALWAYS_ASK.to_owned(), true.into())].into_iter().collect()));
    }
    listed
}

/// "List VMs" for `proxmox_list_vms`.
fn title(tool: &Tool) -> String {
    let words = tool.name.trim_start_matches("proxmox_").split('_');
    let spelled = words
        .map(|word| ABBREVIATIONS.into_iter().find(|short| short.eq_ignore_ascii_case(word)).unwrap_or(word));
    let mut title = spelled.collect::<Vec<_>>().join(" ");
    if let Some(first) = title.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    title
}
