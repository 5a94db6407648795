//! `proxmox_query`.

mod costs;
mod limits;
mod questions;

use anyhow::Result;
use proxmox_mcp_tests::{Call, Outcome, Rig};
use serde_json::json;

fn query(sql: &str) -> Call {
    Call::new("proxmox_query", json!({ "sql": sql }))
}

async fn ask(rig: &Rig, sql: &str) -> Result<Outcome> {
    let outcome = rig.call(&query(sql)).await?;
    outcome.expect_success().map_err(|error| error.context(sql.to_owned()))?;
    Ok(outcome)
}
