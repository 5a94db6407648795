//! What a client gets besides text: a screenshot, and the prompts.

use std::{collections::BTreeMap, io::Cursor};

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value, json};

use crate::client::{Client, GENERATIONS, server};

/// Three bytes a pixel.
async fn pixels(client: &mut Client, tool: &str, arguments: Value) -> Result<Vec<u8>> {
    let result = client.request("tools/call", json!({ "name": tool, "arguments": arguments })).await?;
    let image = &result["content"][1];
    assert!(image["type"] == "image" && image["mimeType"] == "image/png", "{result}");
    let png = BASE64_STANDARD.decode(image["data"].as_str().unwrap_or_default())?;
    let mut reader = png::Decoder::new(Cursor::new(png)).read_info()?;
    let mut pixels = vec![0; reader.output_buffer_size().context("too large")?];
    assert_eq!(reader.next_frame(&mut pixels)?.width, 640);
    Ok(pixels)
}

#[tokio::test]
async fn a_screenshot_is_an_image_of_that_vm_that_no_budget_cuts_and_keys_change() -> Result<()> {
    let vars = BTreeMap::from([("PROXMOX_MAX_RESULT_CHARS".to_owned(), "4000".to_owned())]);
    for generation in GENERATIONS {
        let mut client =
            Client::connect(server(&vars).args(["--demo", "--toolsets", "console"]), generation).await?;
        let of = |vmid| json!({ "vmid": vmid, "confirm": true });
        let first = pixels(&mut client, "proxmox_screenshot", of(100)).await?;
        assert!(first == pixels(&mut client, "proxmox_screenshot", of(100)).await?);
        assert!(first != pixels(&mut client, "proxmox_screenshot", of(104)).await?);
        let typing = json!({ "vmid": 100, "text": "root", "screenshot": true, "confirm": true });
        let after = pixels(&mut client, "proxmox_send_keys", typing).await?;
        let ink = |pixels: &[u8]| pixels.iter().filter(|byte| **byte > 0).count();
        assert!(0 < ink(&first) && ink(&first) < ink(&after));
    }
    Ok(())
}

#[tokio::test]
async fn a_prompt_names_the_tools_that_it_needs_and_the_server_lacks() -> Result<()> {
    for (generation, toolsets) in GENERATIONS.into_iter().zip(["default", "all"]) {
        let mut client =
            Client::connect(server(&BTreeMap::new()).args(["--demo", "--toolsets", toolsets]), generation)
                .await?;
        let listed = client.request("prompts/list", json!({})).await?;
        let names: Vec<_> =
            listed["prompts"].as_array().into_iter().flatten().map(|prompt| &prompt["name"]).collect();
        assert_eq!(names, ["morning_check", "patch_night", "free_space"]);
        let text =
            client.request("prompts/get", json!({ "name": "patch_night" })).await?["messages"][0].to_string();
        assert!(!text.contains("does not offer") && !text.contains('#'), "{text}");
        assert_eq!(text.contains("proxmox_node_power"), toolsets == "default", "{text}");
        for tool in ["proxmox_upgrade_node", "proxmox_update_guests"] {
            assert_eq!(text.contains(tool), toolsets == "all", "{text}");
        }
        let text = client.request("prompts/get", json!({ "name": "free_space" })).await?.to_string();
        assert_eq!(text.contains("proxmox_run"), toolsets == "all", "{text}");
    }
    Ok(())
}
