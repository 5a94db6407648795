//! Large and awkward content, by each way into a guest.

use anyhow::{Context, Result, ensure};
use base64::{Engine as _, prelude::BASE64_STANDARD};
use proxmox_mcp_tests::Rig;
use serde_json::{Value, json};

use super::{FAR, NEAR, VM, exec, inside};
use crate::fault;

const AGENT: (&str, &str) = ("PROXMOX_EXEC_BACKEND", "guest-agent");
const WAYS: [(u32, &[(&str, &str)]); 3] = [(FAR, &[]), (VM, &[]), (VM, &[AGENT])];
const BUDGET: usize = 30_000;
const PATH: &str = "/srv/né 日本";

async fn succeed(rig: &Rig, vmid: u32, tool: &'static str, args: Value) -> Result<Value> {
    let outcome = rig.call(&inside(vmid, tool, args)).await?;
    outcome.expect_success()?;
    ensure!(outcome.body.to_string().chars().count() <= BUDGET && outcome.body["truncated"].is_null());
    Ok(outcome.body)
}

/// Every page of the file, each of which must have this `encoding`.
async fn pages(rig: &Rig, vmid: u32, encoding: &str) -> Result<Vec<String>> {
    let (mut pages, mut offset) = (Vec::new(), json!(0));
    while !offset.is_null() {
        let mut page =
            succeed(rig, vmid, "proxmox_read_file", json!({ "path": PATH, "offset": offset })).await?;
        ensure!(page["encoding"] == encoding, "the page at {offset} is {}", page["encoding"]);
        pages.push(page["content"].as_str().context("no content")?.to_owned());
        offset = page["next_offset"].take();
    }
    Ok(pages)
}

#[tokio::test]
async fn two_hundred_kilobytes_of_unicode_come_back_the_same() -> Result<()> {
    let content: String = (0..10_000).map(|line| format!("{line} né 日本 🙂\r\n")).collect();
    assert!(content.len() > 200_000);
    for (vmid, vars) in WAYS {
        let rig = Rig::homelab(vars).await?;
        let written =
            succeed(&rig, vmid, "proxmox_write_file", json!({ "path": PATH, "content": content })).await?;
        assert_eq!(written["bytes_written"], content.len());
        assert!(pages(&rig, vmid, "text").await?.concat() == content, "guest {vmid} with {vars:?}");
        let left = succeed(&rig, vmid, "proxmox_list_directory", json!({ "path": "/tmp" })).await?;
        assert_eq!(left["entries"], json!([]));
    }
    Ok(())
}

#[tokio::test]
async fn binary_content_comes_back_the_same_in_pages_of_base64() -> Result<()> {
    let bytes: Vec<u8> = (0..=255).cycle().take(70_000).collect();
    let write = json!({ "path": PATH, "content": BASE64_STANDARD.encode(&bytes), "encoding": "base64" });
    for (vmid, vars) in WAYS {
        let rig = Rig::homelab(vars).await?;
        succeed(&rig, vmid, "proxmox_write_file", write.clone()).await?;
        let mut read = Vec::new();
        for page in pages(&rig, vmid, "base64").await? {
            BASE64_STANDARD.decode_vec(page, &mut read)?;
        }
        assert!(read == bytes, "guest {vmid} with {vars:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_long_write_that_the_agent_breaks_off_changes_nothing() -> Result<()> {
    let rig = Rig::homelab(&[AGENT]).await?;
    succeed(&rig, VM, "proxmox_write_file", json!({ "path": PATH, "content": "old" })).await?;
    rig.pve.inject(fault(json!({ "on": "POST /nodes/pve1/qemu/100/agent/exec", "do": "drop", "after": 1 })));
    let write = inside(VM, "proxmox_write_file", json!({ "path": PATH, "content": "x".repeat(200_000) }));
    let outcome = rig.call(&write).await?;
    assert!(outcome.is_error && outcome.says("nothing was changed"), "{outcome}");
    assert_eq!(pages(&rig, VM, "text").await?, ["old"]);
    assert_eq!(succeed(&rig, VM, "proxmox_list_directory", json!({ "path": "/tmp" })).await?["count"], 0);
    Ok(())
}

#[tokio::test]
async fn three_megabytes_on_each_stream_fit_the_budget_and_every_byte_is_counted() -> Result<()> {
    let command = "yes é | head -c 3000000; yes '\"' | head -c 3000000 >&2; exit 7";
    for (vmid, vars) in WAYS {
        let reply =
            succeed(&Rig::homelab(vars).await?, vmid, "proxmox_exec", exec(vmid, command).args).await?;
        assert_eq!(reply["exit_code"], 7);
        for stream in ["stdout", "stderr"] {
            let cut = reply[format!("{stream}_cut_bytes")].as_u64().context("no count")?;
            let text = reply[stream].as_str().context("no text")?;
            let (head, tail) =
                text.split_once(&format!("\n[... {cut} bytes cut ...]\n")).context("no mark")?;
            assert!(head.len() > 1000 && tail.len() > 1000);
            assert_eq!((head.len() + tail.len()) as u64 + cut, 3_000_000);
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_operators_cap_on_output_holds() -> Result<()> {
    let rig = Rig::homelab(&[("PROXMOX_SSH_MAX_OUTPUT_BYTES", "4")]).await?;
    let outcome = rig.call(&exec(NEAR, "echo 123456789")).await?;
    assert_eq!(outcome.body["stdout"], "12\n[... 6 bytes cut ...]\n9\n");
    Ok(())
}

#[tokio::test]
async fn a_long_command_arrives_whole_or_is_not_run() -> Result<()> {
    let text = "日'".repeat(30_000);
    let command = format!("printf %s \"{text}\" >'{PATH}'");
    for (vmid, vars) in WAYS {
        let rig = Rig::homelab(vars).await?;
        succeed(&rig, vmid, "proxmox_exec", exec(vmid, &command).args).await?;
        assert!(pages(&rig, vmid, "text").await?.concat() == text, "guest {vmid} with {vars:?}");
    }
    let rig = Rig::homelab(&[]).await?;
    rig.pve.inject(fault(json!({ "on": "SSH /pve1/exec", "do": "cut-body" })));
    rig.call(&exec(NEAR, &format!("echo >/tmp/ran; # {text}"))).await?.expect_error("OUTCOME_UNKNOWN")?;
    assert_eq!(succeed(&rig, NEAR, "proxmox_list_directory", json!({ "path": "/tmp" })).await?["count"], 0);
    Ok(())
}
