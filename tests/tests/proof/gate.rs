//! The gate, against the tier table: property 1.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use proxmox_mcp::tools;
use proxmox_mcp_tests::{
    Call, Rig,
    calls::{DESTRUCTIVE_ENABLED, arguments_of, examples, gated_examples},
    gate_matrix,
    tiers::{self, Tier},
};
use serde_json::json;

use crate::{for_each, start};

#[test]
fn the_tier_table_names_exactly_the_listed_tools() {
    let listed: BTreeSet<_> = tools::ALL.iter().map(|tool| tool.name).collect();
    let tabled: BTreeSet<_> = tiers::TABLE.iter().map(|row| row.tool).collect();
    let on_one_side: Vec<_> = listed.symmetric_difference(&tabled).collect();
    assert!(on_one_side.is_empty(), "only in tests/src/tiers.rs, or only in the tool list: {on_one_side:?}");
    assert_eq!((listed.len(), tabled.len()), (tools::ALL.len(), tiers::TABLE.len()), "a tool is named twice");
}

#[test]
fn the_table_knows_which_tools_an_argument_can_move() {
    let tabled: BTreeSet<_> = tiers::moved_by_arguments().into_iter().map(|(tool, ..)| tool).collect();
    let movable = tools::ALL.iter().filter(|tool| tool.destructive_when().is_some());
    assert_eq!(tabled, movable.map(|tool| tool.name).collect());
}

#[tokio::test]
async fn every_cell_of_the_matrix() -> Result<()> {
    let mut rig = Rig::homelab(&[]).await?;
    for_each(gated_examples(), async |call| {
        let refusals = gate_matrix::check(&mut rig, call.tool).await?;
        ensure!(refusals > 0, "it was never refused");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_missing_flag_is_reported_before_other_mistakes() -> Result<()> {
    let rig = Rig::homelab(&[DESTRUCTIVE_ENABLED]).await?;
    for_each(gated_examples(), async |call| {
        let call = call.clone().with(&json!({ "confirm": false, "vmid": "x", "no_such_argument": 1 }));
        let is_destructive = call.tier() == Tier::Destructive;
        let code =
            if is_destructive { "DESTRUCTIVE_CONFIRMATION_REQUIRED" } else { "WRITE_CONFIRMATION_REQUIRED" };
        rig.call(&call).await?.expect_refusal(code)
    })
    .await
}

#[tokio::test]
async fn a_flag_of_the_wrong_type_is_explained() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    for (flag, is_explained) in [(json!("true"), true), (json!(1), true), (json!(false), false)] {
        let outcome = rig.call(&start(102).with(&json!({ "confirm": flag }))).await?;
        assert_eq!(outcome.says("JSON boolean"), is_explained, "{outcome}");
    }
    Ok(())
}

#[tokio::test]
async fn an_unknown_or_mistyped_argument_is_named_and_touches_no_socket() -> Result<()> {
    let rig = Rig::homelab(&[DESTRUCTIVE_ENABLED]).await?;
    for_each(examples(), async |call| {
        for name in
            arguments_of(call.tool).into_iter().map(|(name, _)| name).chain(["no_such_argument".into()])
        {
            let outcome = rig.call(&call.clone().with(&json!({ &name: [[{}]] }))).await?;
            outcome.expect_refusal("TOOL_INPUT_INVALID")?;
            ensure!(outcome.says(&name), "the error does not name `{name}`\n{outcome}");
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn an_unknown_tool_touches_no_socket() -> Result<()> {
    let rig = Rig::homelab(&[DESTRUCTIVE_ENABLED]).await?;
    rig.call(&Call::new("proxmox_format_disk", json!({ "confirm": true })))
        .await?
        .expect_refusal("UNKNOWN_TOOL")
}
