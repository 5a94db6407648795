//! No input within the stated limits aborts a server that is capped at 256 MiB. The inputs come from the schemas.

use anyhow::{Result, ensure};
use proxmox_mcp::{engine::Limit, tools};
use proxmox_mcp_tests::{
    Call, Rig,
    calls::{DESTRUCTIVE_ENABLED, arguments_of},
};
use serde_json::{Value, json};

use super::limits::capped_server;
use crate::for_each;

/// The largest whole number that an argument without bounds of its own takes.
const LARGEST_NUMBER: i64 = 1 << 53;

/// Values at the edge of what the argument takes, in the shapes that cost most to take apart.
fn extremes(schema: &Value, limit: Limit) -> Vec<Value> {
    let text = |unit: &str, bytes: usize| unit.repeat(bytes / unit.len());
    let bytes_of_item = limit.bytes / limit.items;
    match schema["type"].as_str() {
        _ if schema["enum"].is_array() => Vec::new(),
        Some("integer" | "number") => vec![schema.get("maximum").cloned().unwrap_or(LARGEST_NUMBER.into())],
        // One word; and as many parts as fit, whichever separator the tool splits at.
        Some("string") if limit.bytes > 1 << 20 => vec![text("a\n", limit.bytes).into()],
        Some("string") => vec![text("a", limit.bytes).into(), text("/a,b=1 \n", limit.bytes).into()],
        Some("array") if schema["items"]["type"] == "integer" => vec![(100..100 + limit.items).collect()],
        Some("array") if schema["items"]["type"] == "object" => vec![vec![json!({}); limit.items].into()],
        Some("array") => vec![
            (0..limit.items).map(|number| format!("k{number}")).collect(),
            json!([text("a,", limit.bytes)]),
        ],
        Some("object") => vec![
            (0..limit.items)
                .map(|number| (format!("k{number}"), text("a,", bytes_of_item.min(200) - 8)))
                .collect(),
            json!({ "net0": text("a,", limit.bytes - "net0".len()) }),
        ],
        _ => Vec::new(),
    }
}

#[tokio::test]
async fn no_argument_at_its_limit_aborts_the_server() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    let folder = tempfile::tempdir()?;
    let mut vars = rig.pve.env();
    let audit_log = folder.path().join("audit.jsonl").display().to_string();
    for (name, value) in [
        DESTRUCTIVE_ENABLED,
        ("PROXMOX_TOOLSETS", "all"),
        ("PROXMOX_MAX_WAIT", "600"),
        ("PROXMOX_AUDIT_LOG", &audit_log),
    ] {
        vars.insert(name.to_owned(), value.to_owned());
    }
    let mut client = capped_server(&vars).await?;
    let calls = tools::ALL.iter().flat_map(|tool| {
        arguments_of(tool.name).into_iter().flat_map(move |(name, schema)| {
            let limit = tool.limit_of(&name).expect("every argument has a limit");
            // An update would really pause for ten minutes, except in a dry run.
            let more = if name == "settle" { json!({ "dry_run": true }) } else { json!({}) };
            let call =
                move |value| Call::example(tool.name).with(&json!({ &name: value })).with(&more).confirmed();
            extremes(&schema, limit).into_iter().map(call)
        })
    });
    for_each(calls, async |call| {
        let reply = match client.call(call).await {
            Ok(reply) => reply,
            Err(abort) => {
                client = capped_server(&vars).await?;
                return Err(abort);
            }
        };
        if !rig.pve.take_journal().effects.is_empty() {
            rig.reset();
        }
        let error = reply["error"].as_str().unwrap_or_default();
        ensure!(!error.contains("must be a string of up to"), "it was not within the limit: {error:.300}");
        ensure!(!super::tells_of_a_panic(&reply), "{error:.300}");
        Ok(())
    })
    .await
}
