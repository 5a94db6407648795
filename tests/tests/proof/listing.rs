//! What `tools/list` gives a client.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use proxmox_mcp_tests::tiers::{Tier, moved_by_arguments, row_of};
use serde_json::Value;

use crate::client::{Client, Generation, server};

const EVERY_TOOL: &[&str] = &["--toolsets", "all"];

async fn listing(flags: &[&str]) -> Result<Vec<Value>> {
    Client::connect(server(&BTreeMap::new()).arg("--demo").args(flags), Generation::Stateless)
        .await?
        .tools()
        .await
}

fn name_of(tool: &Value) -> &str {
    tool["name"].as_str().unwrap_or_default()
}

#[tokio::test]
async fn no_schema_has_a_form_that_a_client_rejects() -> Result<()> {
    assert!(listing(&[]).await?.len() <= 101, "a new tool belongs in a toolset that is off by default");
    let for_small_clients = listing(&["--disable-tools", "proxmox_validate_qemu_smoke_source"]).await?;
    assert!(for_small_clients.len() <= 100, "some clients take no more than 100 tools");
    let tools = listing(EVERY_TOOL).await?;
    tools.iter().try_for_each(|tool| lint(tool).with_context(|| name_of(tool).to_owned()))
}

/// Descriptions are left to docs/tools.md, so that a snapshot changes only when a caller could be affected.
#[tokio::test]
async fn each_schema_matches_its_snapshot() -> Result<()> {
    let tools = listing(EVERY_TOOL).await?;
    for tool in &tools {
        let mut schema = tool["inputSchema"].clone();
        schema["properties"].as_object_mut().into_iter().flatten().for_each(|(_, one)| undescribe(one));
        insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_json_snapshot!(name_of(tool), schema);
        });
    }
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/proof/snapshots");
    assert_eq!(std::fs::read_dir(folder)?.count(), tools.len(), "{folder} holds a file of no listed tool");
    Ok(())
}

fn undescribe(property: &mut Value) {
    if let Some(keywords) = property.as_object_mut() {
        keywords.shift_remove("description");
        keywords.get_mut("items").into_iter().for_each(undescribe);
    }
}

fn lint(tool: &Value) -> Result<()> {
    let (name, schema) = (name_of(tool), &tool["inputSchema"]);
    ensure!(
        name.len() <= 64 && name.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_'),
        "an odd name"
    );
    ensure!(
        tool["description"].as_str().is_some_and(|text| (10..=1024).contains(&text.len())),
        "description length"
    );
    ensure!(schema.to_string().len() < 4096, "the schema is over 4 KB");
    ensure!(schema["type"] == "object" && schema["additionalProperties"] == false, "not a closed object");
    has_only(schema, &["type", "properties", "required", "additionalProperties"])?;
    let properties = schema["properties"].as_object().context("no properties")?;
    for required in schema["required"].as_array().into_iter().flatten() {
        ensure!(
            required.as_str().is_some_and(|name| properties.contains_key(name)),
            "{required} is not declared"
        );
    }
    properties
        .iter()
        .try_for_each(|(name, property)| lint_property(property).with_context(|| format!("`{name}`")))
}

fn lint_property(property: &Value) -> Result<()> {
    has_only(property, &["type", "description", "enum", "items", "minimum", "maximum", "default"])?;
    let is_of_type: fn(&Value) -> bool = match property["type"].as_str() {
        Some("string") => Value::is_string,
        Some("integer") => Value::is_i64,
        Some("number") => Value::is_number,
        Some("boolean") => Value::is_boolean,
        Some("array") => Value::is_array,
        Some("object") => Value::is_object,
        _ => anyhow::bail!("not one plain type: {property}"),
    };
    let mut values =
        property.get("default").into_iter().chain(property["enum"].as_array().into_iter().flatten());
    ensure!(values.all(is_of_type), "a default or a choice has another type: {property}");
    if property["type"] == "array" { lint_property(&property["items"]).context("its items") } else { Ok(()) }
}

fn has_only(object: &Value, keys: &[&str]) -> Result<()> {
    let other = object.as_object().context("not an object")?.keys().find(|key| !keys.contains(&key.as_str()));
    ensure!(other.is_none(), "some client rejects the keyword {other:?}");
    Ok(())
}

#[tokio::test]
async fn annotations_and_flags_follow_the_tier_table() -> Result<()> {
    for tool in listing(EVERY_TOOL).await? {
        let name = name_of(&tool);
        let moved =
            moved_by_arguments().into_iter().filter(|(moved, ..)| *moved == name).map(|(.., tier)| tier);
        let highest = moved.fold(row_of(name).tier, Tier::max);
        let (is_gated, is_destructive) = (highest > Tier::Read, highest == Tier::Destructive);
        let declares = |flag: &str| tool["inputSchema"]["properties"][flag]["type"] == "boolean";
        assert_eq!((declares("confirm"), declares("destructive")), (is_gated, is_destructive), "{name}");
        assert_eq!(tool["annotations"]["readOnlyHint"], !is_gated, "{name}");
        let only_adds = ADDITIVE.iter().any(|short| name == format!("proxmox_{short}"))
            || row_of(name).tier == Tier::GuestRead;
        assert_eq!(
            tool["annotations"]["destructiveHint"] == true,
            is_destructive || (is_gated && !only_adds),
            "{name}"
        );
        // Tier 3 is off here, so a tool that also has harmless calls is not worth a question.
        let has_one_tier = moved_by_arguments().into_iter().all(|(moved, ..)| moved != name);
        assert_eq!(always_asks(&tool), is_destructive && has_one_tier, "{name}");
    }
    Ok(())
}

/// The writes that at tier 2 alter, stop and remove nothing. Every other one is destructive in MCP's sense of the word.
const ADDITIVE: [&str; 12] = [
    "start_resource",
    "resume_resource",
    "create_vm",
    "create_container",
    "clone_resource",
    "service_start",
    "snapshot_resource",
    "download_url",
    "create_token",
    "create_pool",
    "create_replication",
    "restore_file",
];

fn always_asks(tool: &Value) -> bool {
    tool["_meta"]["anthropic/requiresUserInteraction"] == true
}

#[tokio::test]
async fn each_tool_has_a_title_and_claude_code_asks_before_any_that_can_reach_tier_3() -> Result<()> {
    let mut command = server(&BTreeMap::new());
    command.arg("--demo").args(EVERY_TOOL).env("PROXMOX_ENABLE_DESTRUCTIVE", "1");
    let tools = Client::connect(&mut command, Generation::Handshake).await?.tools().await?;
    for tool in &tools {
        assert_eq!(always_asks(tool), tool["inputSchema"]["properties"]["destructive"].is_object(), "{tool}");
        assert!(tool["title"].as_str().is_some_and(|title| title.starts_with(char::is_uppercase)), "{tool}");
    }
    assert!(
        ["List VMs", "HA status", "Exec"]
            .iter()
            .all(|title| tools.iter().any(|tool| tool["title"] == *title))
    );
    Ok(())
}

#[tokio::test]
async fn the_core_toolset_fits_a_small_client() -> Result<()> {
    let tools = listing(&["--toolsets", "core"]).await?;
    let (count, bytes) = (tools.len(), serde_json::json!({ "tools": tools }).to_string().len());
    assert!((20..=40).contains(&count) && bytes <= 33_500, "{count} tools in {bytes} bytes");
    Ok(())
}
