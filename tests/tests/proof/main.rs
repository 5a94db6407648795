//! The tests that are not scenario files, in one binary because each binary costs a link.

mod api;
mod approval;
mod audit;
mod cancel;
mod client;
mod connection;
mod console;
mod controls;
mod every_tool;
mod gate;
mod guests;
mod health;
mod jobs;
mod json_rpc;
mod layers;
mod listing;
mod load;
mod long_calls;
mod method_table;
mod mutants;
mod parsers;
mod plan_flow;
mod query;
mod readme;
mod recovery;
mod reference;
mod runner;
mod runs;
mod secrets;
mod sequences;
mod site;
mod smoke;
mod stdio;
mod undo;
mod unknowns;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use fake_pve::{FakePve, Fault, Request};
use proxmox_mcp_tests::Call;
use serde_json::{Value, json};

fn status() -> Call {
    Call::new("proxmox_status", json!({}))
}

fn start(vmid: u32) -> Call {
    Call::new("proxmox_start_resource", json!({ "vmid": vmid, "confirm": true }))
}

fn fault(keys: Value) -> Fault {
    serde_json::from_value(keys).expect("the fault is well formed")
}

/// Waits until the emulator has seen a request that `is_awaited`.
async fn arrival(pve: &FakePve, is_awaited: impl Fn(&Request) -> bool) -> Result<()> {
    let watch = async {
        while !pve.take_journal().requests.iter().any(&is_awaited) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(client::PATIENCE, watch).await.context("the request never came")
}

/// Tries every call and reports all that fail, since one fault often breaks several tools.
async fn for_each(
    calls: impl IntoIterator<Item = Call>,
    mut check: impl AsyncFnMut(&Call) -> Result<()>,
) -> Result<()> {
    let (mut tried, mut failures) = (0, Vec::new());
    for call in calls {
        tried += 1;
        failures.extend(check(&call).await.err().map(|failure| format!("{call}\n{failure:#}")));
    }
    ensure!(tried > 0, "there was no call to try");
    ensure!(failures.is_empty(), "{} of {tried} calls fail:\n\n{}", failures.len(), failures.join("\n"));
    Ok(())
}
