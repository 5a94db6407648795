//! The README's transcripts are what the demo answers.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use proxmox_mcp_tests::scenario::mismatch;
use serde_json::{Value, json};

use crate::client::{Client, Generation, body, server};

#[tokio::test]
async fn each_transcript_replays() -> Result<()> {
    let mut demo = server(&BTreeMap::new());
    let mut client = Client::connect(
        demo.args(["--demo", "degraded", "--toolsets", "default,jobs,api"]),
        Generation::Handshake,
    )
    .await?;
    let blocks =
        include_str!("../../../README.md").split("```").filter_map(|block| block.strip_prefix("text"));
    let exchanges: Vec<_> = blocks.flat_map(|block| block.split("\n> ").skip(1)).collect();
    assert!(exchanges.len() >= 3);
    for exchange in exchanges {
        let (call, shown) = exchange.split_at(exchange.find("\n{").context("a call without its reply")?);
        let (tool, arguments) = call.split_once(' ').context("a call without arguments")?;
        let params = json!({ "name": tool, "arguments": serde_json::from_str::<Value>(arguments)? });
        let reply = body(&client.request("tools/call", params).await?)?;
        assert_eq!(mismatch(&serde_json::from_str(shown)?, Some(&reply), tool), None);
    }
    Ok(())
}
