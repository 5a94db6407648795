//! The guest tools, where a scenario cannot say it. Every key, host list and agent is made by the test.

mod connections;
mod host_keys;
mod login;
mod quoting;
mod transfer;

use anyhow::{Result, ensure};
use proxmox_mcp_tests::{Call, Outcome, Rig};
use russh::keys::{PrivateKey, ssh_key::private::Ed25519Keypair};
use serde_json::{Value, json};

/// A container on the SSH host, one on another node, and a VM.
const NEAR: u32 = 200;
const FAR: u32 = 201;
const VM: u32 = 100;

fn inside(vmid: u32, tool: &'static str, args: Value) -> Call {
    Call::new(tool, args).with(&json!({ "vmid": vmid, "confirm": true }))
}

fn exec(vmid: u32, command: &str) -> Call {
    inside(vmid, "proxmox_exec", json!({ "command": command, "timeout": 600 }))
}

async fn expect_entry(rig: &Rig, vmid: u32) -> Result<Outcome> {
    let outcome = rig.call(&exec(vmid, "echo in")).await?;
    ensure!(outcome.body["stdout"] == "in\n", "guest {vmid} was not entered\n{outcome}");
    Ok(outcome)
}

/// SSH fails before anything runs, with a message that holds each of `texts`.
async fn expect_no_entry(rig: &Rig, vmid: u32, texts: &[&str]) -> Result<Outcome> {
    let outcome = rig.call(&exec(vmid, "echo in")).await?;
    outcome.expect_error("SSH_CONNECT_FAILED")?;
    ensure!(outcome.journal.effects.is_empty(), "something ran\n{outcome}");
    ensure!(texts.iter().all(|text| outcome.says(text)), "expected {texts:?}\n{outcome}");
    Ok(outcome)
}

fn change(rig: &Rig, overlay: &str) -> Result<()> {
    Ok(rig.pve.merge(overlay.parse()?)?)
}

/// A key that the emulator does not know.
fn strange_key(seed: u8) -> PrivateKey {
    Ed25519Keypair::from_seed(&[seed; 32]).into()
}
