//! What calls cost, and how the server holds up under many, large or faulty ones.

mod arguments;
mod costs;
mod limits;
mod odd_replies;
mod shutdown;
#[cfg(target_os = "linux")]
mod stress;
mod volumes;

use std::time::Duration;

use anyhow::{Context, Result};
use fake_pve::{FakePve, Request};
use proxmox_mcp_tests::Call;
use serde_json::json;

use crate::client::PATIENCE;

/// Longer than a test's patience, so that a call held up by a hung request fails the test.
const NO_TIMEOUT: (&str, &str) = ("PROXMOX_TIMEOUT", "600");

fn get_resource(vmid: impl serde::Serialize) -> Call {
    Call::new("proxmox_get_resource", json!({ "vmid": vmid }))
}

/// The engine turns a panic into an error reply with these words.
fn tells_of_a_panic(reply: &serde_json::Value) -> bool {
    reply.to_string().contains("hit a bug")
}

/// The requests that have arrived once `least` have, and any more have had a moment to follow.
async fn arrivals(pve: &FakePve, least: usize) -> Result<Vec<Request>> {
    let mut requests = Vec::new();
    let watch = async {
        while requests.len() < least {
            tokio::time::sleep(Duration::from_millis(10)).await;
            requests.extend(pve.take_journal().requests);
        }
    };
    tokio::time::timeout(PATIENCE, watch)
        .await
        .with_context(|| format!("fewer than {least} requests came"))?;
    tokio::time::sleep(Duration::from_millis(300)).await;
    requests.extend(pve.take_journal().requests);
    Ok(requests)
}
