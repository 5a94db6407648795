//! One call of every read tool, with arguments found in the cluster itself.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use proxmox_mcp::{Engine, engine::Tool};
use serde_json::{Value, json};

use super::{call, has_code, rows};
use crate::tiers::row_of;

/// Prints a line a tool, and gives how many answered. A tool that the token may not use is no failure.
pub async fn read_everything(engine: &Arc<Engine>) -> Result<usize> {
    let samples = Samples::find(engine).await?;
    let (mut answered, mut failures) = (0, 0);
    for tool in engine.listed_tools().filter(|tool| !tool.is_gated()) {
        let args = match samples.arguments_for(tool) {
            Ok(args) => args,
            Err(missing) => {
                println!("skipped {}: the cluster shows nothing to use as `{missing}`", tool.name);
                continue;
            }
        };
        match call(engine, tool.name, args).await {
            Ok(_) => {
                answered += 1;
                println!("ok      {}", tool.name);
            }
            Err(error) if has_code(&error, "PROXMOX_HTTP_403") => println!("denied  {error}"),
            Err(error) => {
                failures += 1;
                println!("FAILED  {error}");
            }
        }
    }
    ensure!(failures == 0, "{failures} reads failed");
    Ok(answered)
}

/// Null where the cluster has no such thing, or the token cannot see one.
struct Samples {
    vm: Value,
    container: Value,
    /// By the name of the argument.
    others: Value,
}

impl Samples {
    async fn find(engine: &Arc<Engine>) -> Result<Self> {
        let status = call(engine, "proxmox_status", json!({})).await?;
        println!("Proxmox VE {}", status["version"]);
        let node = rows(&status, "nodes").find(|node| node["status"] == "online");
        let node = &node.context("no node is online")?["node"];
        // A listing that fails here is reported when its own turn comes.
        let first = async |tool, list, (key, wanted): (&str, Value), id: &str| {
            let reply = call(engine, tool, json!({})).await.unwrap_or_default();
            let row = rows(&reply, list).find(|row| wanted.is_null() || row[key] == wanted);
            row.map_or(Value::Null, |row| row[id].clone())
        };
        let (running, any) = (|| ("status", json!("running")), || ("", Value::Null));
        let storages =
            call(engine, "proxmox_list_storage", json!({ "node": node })).await.unwrap_or_default();
        let storage = rows(&storages["nodes"][0], "storage").find(|storage| storage["active"] == 1);
        let others = json!({
            "node": node,
            "storage": storage.map(|storage| &storage["storage"]),
            "upid": first("proxmox_recent_tasks", "tasks", ("status", json!("OK")), "upid").await,
            "pool": first("proxmox_list_pools", "pools", any(), "poolid").await,
            "userid": first("proxmox_list_users", "users", any(), "userid").await,
            "scope": "cluster",
            "path": "/version",
            "query": "list bridges",
        });
        let vm = first("proxmox_list_vms", "vms", running(), "vmid").await;
        Ok(Self {
            vm,
            container: first("proxmox_list_containers", "containers", running(), "vmid").await,
            others,
        })
    }

    /// Or the name of the argument for which there is no sample.
    fn arguments_for(&self, tool: &Tool) -> Result<Value, String> {
        let required = tool.required_arguments();
        let mut needed: Vec<_> = required.iter().map(String::as_str).collect();
        needed.extend((tool.name == "proxmox_list_pool_resources").then_some("pool"));
        needed.extend((tool.name == "proxmox_api_search").then_some("query"));
        needed.extend((tool.name == "proxmox_wait_task").then_some("upid"));
        // A container where either will do, since some reads of a VM need its agent.
        let vmid = match row_of(tool.name).serves {
            [kind] => kind.pick(&self.vm, &self.container),
            _ if self.container.is_null() && tool.name != "proxmox_guest_network" => &self.vm,
            _ => &self.container,
        };
        if tool.name == "proxmox_preview" {
            let preview = json!({ "tool": "proxmox_reboot_resource", "arguments": { "vmid": vmid } });
            return if vmid.is_null() { Err("vmid".into()) } else { Ok(preview) };
        }
        let sample = |name: &str| {
            let value = if name == "vmid" { vmid } else { &self.others[name] };
            if value.is_null() { Err(name.to_owned()) } else { Ok((name.to_owned(), value.clone())) }
        };
        needed.into_iter().map(sample).collect()
    }
}
