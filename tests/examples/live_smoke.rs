//! Drives the server against the cluster that the environment names. `docs/testing.md` lists its variables.

use anyhow::{Result, ensure};
use proxmox_mcp::{
    Config, Engine,
    config::{Vars, environment},
};
use proxmox_mcp_tests::smoke::{Scratch, read_everything};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let vars = environment();
    ensure!(
        Vars(&vars).restriction("PROXMOX_ENABLE_LIVE_SMOKE")?,
        "this calls the cluster at PROXMOX_URL, so it needs PROXMOX_ENABLE_LIVE_SMOKE=1"
    );
    let creates = Vars(&vars).restriction("PROXMOX_SMOKE_CREATE")?;
    let config = Config::from_vars(&vars)?;
    ensure!(
        !creates || config.is_destructive_enabled(),
        "PROXMOX_SMOKE_CREATE needs PROXMOX_ENABLE_DESTRUCTIVE=1, to remove the container again"
    );
    ensure!(
        !creates || !config.asks_for_approval(),
        "PROXMOX_SMOKE_CREATE cannot answer questions; unset PROXMOX_APPROVAL"
    );
    let engine = Engine::new(config)?;
    println!("{} read tools answered.", read_everything(&engine).await?);
    if creates {
        Scratch::choose(&engine, &vars).await?.run(tokio::signal::ctrl_c()).await?;
        println!("The scratch container was made, used and removed.");
    }
    Ok(())
}
