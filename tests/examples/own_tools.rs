//! An engine with two tools of its own, run against the emulator: `cargo run --example own_tools`.

use fake_pve::{Cluster, FakePve, Options};
use proxmox_mcp::{
    Approval, Caller, Config, Engine, Response,
    engine::{Change, Endpoint, Gate, Plan, Query, Reader, Step, Tool, Toolset},
    error::{Error, Result},
    ids::Vmid,
    pve::{GuestKind, Row},
};
use serde_json::{Value, json};

/// The names of the guests that are not protected.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Names {}

impl Query for Names {
    const NAME: &str = "names";
    const TOOLSET: Toolset = Toolset::Inventory;
    const EXAMPLE: &str = "{}";

    async fn answer(self, pve: &Reader) -> Result<Value> {
        let protected_guests = pve.protected_guests().await?;
        let rows = pve.guest_rows().await?;
        let open = rows.iter().filter(|row| protected_guests.check(row).is_ok());
        let names: Vec<_> = open.map(|row| row.text("name")).collect();
        Ok(pve.fit(|cap| json!({ "names": names[..names.len().min(cap)] })))
    }
}

/// Writes a VM's note.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Note {
    vmid: Vmid,
    text: String,
}

impl Change for Note {
    const NAME: &str = "note";
    const TOOLSET: Toolset = Toolset::Config;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"vmid": 102, "text": "a"}"#;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let (guest, status) = pve.guest(self.vmid).await?;
        guest.require(GuestKind::Qemu, "").map_err(|error| Error::blocked(error.message))?;
        let endpoint: Endpoint = guest.at(&["config"]).with("description", &self.text);
        let step = Step::put(endpoint, "Write the note");
        Ok(Plan::new([step], guest.reply(json!({}))).blocked_by(guest.lock_in(&status, &[])))
    }
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    static TOOLS: [Tool; 2] = [Tool::query::<Names>(), Tool::change::<Note>()];
    let pve =
        FakePve::start(Cluster::load("homelab")?, Options { journal: true, ..Options::default() }).await?;
    let mut vars = pve.env();
    vars.insert("PROXMOX_PROTECT".into(), "100".into());
    let engine = Engine::with_tools(Config::from_vars(&vars)?, &TOOLS)?;
    let call = async |name, arguments: Value| {
        let caller = Caller { approval: Approval::CannotAsk, ..Caller::default() };
        match engine.call(name, arguments.as_object().cloned().unwrap_or_default(), caller).await {
            Response::Reply(reply) => reply.body,
            Response::Question(question) => question.text.into(),
        }
    };
    assert_eq!(engine.listed_tools().count(), 2);
    assert_eq!(call("names", json!({})).await["names"].as_array().map(Vec::len), Some(19));
    assert_eq!(
        call("note", json!({ "vmid": 102, "text": "a" })).await["code"],
        "WRITE_CONFIRMATION_REQUIRED"
    );
    assert_eq!(
        call("note", json!({ "vmid": 100, "text": "a", "confirm": true })).await["code"],
        "GUEST_PROTECTED"
    );
    assert_eq!(
        call("note", json!({ "vmid": 102, "text": "a", "confirm": true })).await,
        json!({ "vmid": 102, "guest": "dev-box", "node": "pve1", "type": "qemu" })
    );
    assert_eq!(pve.state()["qemu"]["102"]["config"]["description"], "a");
    engine.shut_down().await;
    Ok(())
}

#[test]
fn the_example_runs() -> anyhow::Result<()> {
    main()
}
