//! A scratch container, from its creation to its removal.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, UNIX_EPOCH},
};

use anyhow::{Context, Result, bail, ensure};
use proxmox_mcp::{Engine, config::Vars};
use serde_json::{Value, json};

use super::{call, has_code, rows};
use crate::Call;

const POOL: &str = "mcp-smoke";
/// With the pause, about two minutes for a task that still holds the container's lock.
const REMOVAL_ATTEMPTS: usize = 60;
const REMOVAL_PAUSE: Duration = Duration::from_secs(2);

pub struct Scratch {
    engine: Arc<Engine>,
    vmid: Value,
    name: String,
    /// The arguments that say where it goes, and from which template.
    placement: Value,
    is_pool_ours: bool,
}

impl Scratch {
    /// Only reads. The id is chosen here, so that a creation whose reply is lost can still be cleaned up.
    pub async fn choose(engine: &Arc<Engine>, vars: &BTreeMap<String, String>) -> Result<Self> {
        let vars = Vars(vars);
        let mut node = json!(vars.get("PROXMOX_SMOKE_NODE"));
        let template = match vars.get("PROXMOX_SMOKE_TEMPLATE") {
            Some(template) => json!(template),
            None => {
                let listing = call(engine, "proxmox_list_templates", json!({ "node": node })).await?;
                let first = rows(&listing, "container_templates").next();
                node = listing["node"].clone();
                first.context("`local` holds no container template; set PROXMOX_SMOKE_TEMPLATE")?["volid"]
                    .clone()
            }
        };
        let pools = call(engine, "proxmox_list_pools", json!({})).await?;
        let is_pool_ours = rows(&pools, "pools").all(|pool| pool["poolid"] != POOL);
        Ok(Self {
            engine: engine.clone(),
            vmid: call(engine, "proxmox_next_vmid", json!({})).await?["vmid"].take(),
            name: format!("mcp-smoke-{}-{}", UNIX_EPOCH.elapsed()?.as_secs(), std::process::id()),
            placement: json!({ "node": node, "ostemplate": template, "storage": vars.get("PROXMOX_SMOKE_STORAGE") }),
            is_pool_ours,
        })
    }

    /// Whether it ends well, fails or meets `interruption`, what it made is then removed.
    pub async fn run(&self, interruption: impl Future) -> Result<()> {
        let lived = tokio::select! {
            lived = self.live() => lived,
            _ = interruption => Err(anyhow::anyhow!("interrupted")),
        };
        match (lived, self.clean_up().await) {
            (Err(failure), Err(leftover)) => bail!("{failure:#}\nand then: {leftover:#}"),
            (lived, cleaned) => lived.and(cleaned),
        }
    }

    async fn live(&self) -> Result<()> {
        if self.is_pool_ours {
            self.change(Call::new("proxmox_create_pool", json!({ "poolid": POOL }))).await?;
        }
        let small = json!({ "hostname": self.name, "pool": POOL, "memory": 256, "rootfs_size": 2 });
        self.change(self.task("proxmox_create_container").with(&self.placement).with(&small)).await?;
        self.change(self.task("proxmox_start_resource")).await?;
        self.expect("proxmox_get_resource", "/status/status", json!("running")).await?;
        self.change(self.task("proxmox_stop_resource")).await?;
        self.expect("proxmox_get_resource", "/status/status", json!("stopped")).await?;

        let snapshot = json!({ "snapname": "smoke" });
        self.change(self.task("proxmox_snapshot_resource").with(&snapshot)).await?;
        self.change(Call::new(
            "proxmox_update_container_config",
            json!({ "vmid": self.vmid, "memory": 384 }),
        ))
        .await?;
        self.expect("proxmox_get_container_config", "/config/memory", json!(384)).await?;
        self.change(self.task("proxmox_rollback_snapshot").with(&snapshot)).await?;
        self.expect("proxmox_get_container_config", "/config/memory", json!(256)).await?;
        self.change(self.task("proxmox_delete_snapshot").with(&snapshot)).await
    }

    async fn clean_up(&self) -> Result<()> {
        let mut removed = self.remove().await;
        for _ in 1..REMOVAL_ATTEMPTS {
            let Err(obstacle) = &removed else { break };
            println!("waiting {obstacle}");
            tokio::time::sleep(REMOVAL_PAUSE).await;
            removed = self.remove().await;
        }
        removed.with_context(|| format!("container {} ({}) may be left over", self.vmid, self.name))?;
        if self.is_pool_ours {
            let deleted = self.change(Call::new("proxmox_delete_pool", json!({ "poolid": POOL }))).await;
            deleted.with_context(|| format!("the pool {POOL} may be left over"))?;
        }
        Ok(())
    }

    async fn remove(&self) -> Result<()> {
        let resource = match self.read("proxmox_get_resource").await {
            Err(error) if has_code(&error, "VMID_NOT_FOUND") => return Ok(()),
            other => other?,
        };
        // Someone else may have taken the id first, and their guest must stay.
        if resource["type"] != "lxc" {
            return Ok(());
        }
        let config = self.read("proxmox_get_container_config").await?["config"].take();
        ensure!(config["lock"].is_null(), "container {} is locked: {}", self.vmid, config["lock"]);
        if config["hostname"] != self.name {
            return Ok(());
        }
        self.change(self.task("proxmox_destroy_resource").with(&json!({ "force": true }))).await
    }

    fn task(&self, tool: &'static str) -> Call {
        Call::new(tool, json!({ "vmid": self.vmid, "wait": true, "wait_timeout": 600 }))
    }

    async fn change(&self, change: Call) -> Result<()> {
        let reply = call(&self.engine, change.tool, change.clone().confirmed().args).await?;
        ensure!(reply["task"]["done"] != false, "{change}: the task has not ended");
        println!("ok      {change}");
        Ok(())
    }

    async fn read(&self, tool: &str) -> Result<Value> {
        call(&self.engine, tool, json!({ "vmid": self.vmid })).await
    }

    async fn expect(&self, tool: &str, pointer: &str, wanted: Value) -> Result<()> {
        let reply = self.read(tool).await?;
        ensure!(reply.pointer(pointer) == Some(&wanted), "{tool}: expected {wanted} at {pointer} in {reply}");
        Ok(())
    }
}
