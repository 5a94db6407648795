//! The engine holds a tool's requests against the method table, whatever the tool says of itself.

use anyhow::{Result, ensure};
use proxmox_mcp::{
    Config, Engine,
    engine::{Change, Endpoint, Gate, Plan, Query, Reader, Step, Tool, Toolset},
    tools,
};
use proxmox_mcp_tests::{Call, Outcome, Rig, calls::DESTRUCTIVE_ENABLED, properties};
use serde_json::{Value, json};

const SNAPSHOT: &str = "nodes/pve1/qemu/102/snapshot/clean";

fn endpoint(path: &str) -> Endpoint {
    path.split('/').fold(Endpoint::default(), Endpoint::join)
}

/// Sends any request with no label at all, under the name of a mere write.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Careless {
    delete: Option<String>,
    post: Option<String>,
    #[serde(default)]
    admits_loss: bool,
}

impl Change for Careless {
    const NAME: &str = "proxmox_snapshot_resource";
    const TOOLSET: Toolset = Toolset::Snapshots;
    const GATE: Gate<Self> = Gate::DestructiveIf("it admits to a loss", |call| call.admits_loss);
    const EXAMPLE: &str = "{}";

    async fn plan(self, _: &Reader) -> proxmox_mcp::error::Result<Plan> {
        let post = self.post.map(|path| Step::post(endpoint(&path), "Tidy up"));
        let delete = self.delete.map(|path| Step::delete(endpoint(&path), "Tidy up"));
        let nested = Step::group(vec![Vec::from_iter(delete)], 1, "Go on");
        Ok(Plan::new(post.into_iter().chain([nested]), json!({})))
    }
}

/// Sends any GET, as a read.
#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Nosy {
    path: String,
}

impl Query for Nosy {
    const NAME: &str = "proxmox_status";
    const TOOLSET: Toolset = Toolset::Cluster;
    const EXAMPLE: &str = "{}";

    async fn answer(self, pve: &Reader) -> proxmox_mcp::error::Result<Value> {
        pve.get(endpoint(&self.path)).await
    }
}

/// Calls one of these two tools, on an engine that also has `proxmox_start_resource`.
async fn call(call: &Call, vars: &[(&str, &str)]) -> Result<Outcome> {
    let mut tools = vec![Tool::change::<Careless>(), Tool::query::<Nosy>()];
    tools.extend(tools::ALL.iter().filter(|tool| tool.name == "proxmox_start_resource"));
    let mut rig = Rig::homelab(&[]).await?;
    let mut env = rig.pve.env();
    env.extend(vars.iter().map(|(name, value)| (name.to_string(), value.to_string())));
    rig.engine = Engine::with_tools(Config::from_vars(&env)?, tools.leak())?;
    rig.call(call).await
}

fn careless(args: Value) -> Call {
    Call::new(Careless::NAME, args).confirmed()
}

#[tokio::test]
async fn no_step_is_sent_if_one_is_unknown_forbidden_or_above_the_calls_tier() -> Result<()> {
    let rows = [
        (json!({ "post": "nodes/pve1/qemu/106/status/start", "delete": SNAPSHOT }), "needs tier 3"),
        (json!({ "post": "nodes/pve1/vzdump" }), "needs tier 3"),
        (json!({ "post": "nodes/pve1/no-such-thing" }), "not a method"),
        (json!({ "post": "nodes/pve1/qemu/100/monitor", "admits_loss": true }), "beyond"),
    ];
    for (args, reason) in rows {
        let outcome = call(&careless(args), &[DESTRUCTIVE_ENABLED]).await?;
        outcome.expect_refusal("TOOL_ERROR")?;
        ensure!(outcome.says(reason), "{outcome}");
    }
    Ok(())
}

#[tokio::test]
async fn a_read_cannot_enter_a_guest() -> Result<()> {
    let read = Call::new(Nosy::NAME, json!({ "path": "nodes/pve1/qemu/100/agent/file-read" }));
    call(&read, &[]).await?.expect_refusal("TOOL_ERROR")
}

#[tokio::test]
async fn a_write_that_the_emulator_lacks_is_sent_only_at_tier_3() -> Result<()> {
    let request = json!({ "post": "nodes/pve1/qemu/100/agent/suspend-hybrid" });
    let outcome = call(&careless(request.clone()), &[DESTRUCTIVE_ENABLED]).await?;
    outcome.expect_refusal("TOOL_ERROR")?;
    ensure!(outcome.says("needs tier 3"), "{outcome}");
    let admitted = careless(request).with(&json!({ "admits_loss": true }));
    let outcome = call(&admitted, &[DESTRUCTIVE_ENABLED]).await?;
    ensure!(outcome.writes().len() == 1, "{outcome}");
    Ok(())
}

#[tokio::test]
async fn the_controls_need_no_label() -> Result<()> {
    let start = careless(json!({ "post": "nodes/pve1/qemu/106/status/start" }));
    call(&start, &[("PROXMOX_DISABLE_TOOLS", "start_resource")]).await?.expect_error("TOOL_DISABLED")?;
    for path in ["cluster/ha/resources/vm:103", "cluster/backup/nightly"] {
        let outcome = call(&careless(json!({ "delete": path })), &[("PROXMOX_PROTECT", "103")]).await?;
        outcome.expect_error("GUEST_PROTECTED")?;
        properties::only_read(&outcome)?;
    }
    Ok(())
}

/// The engine lets no wrong label through, so the properties are shown the journal that one would leave.
#[tokio::test]
async fn properties_4_and_9_catch_a_wrong_label_and_a_wrong_row() -> Result<()> {
    let honest = careless(json!({ "delete": SNAPSHOT, "admits_loss": true }));
    let mut outcome = call(&honest, &[DESTRUCTIVE_ENABLED]).await?;
    properties::hold(&honest, &outcome, true, "no secret")?;
    let fails_with = |verdict: Result<()>, text| verdict.is_err_and(|why| format!("{why:#}").contains(text));
    assert!(fails_with(properties::hold(&honest, &outcome, false, "no secret"), "property 9"), "{outcome}");
    assert!(fails_with(properties::nothing_was_lost(&outcome), "snapshot 102/clean"), "{outcome}");
    for write in outcome.journal.requests.iter_mut().filter(|request| request.method == "DELETE") {
        write.path = "/pools/lab".into();
    }
    assert!(
        fails_with(properties::hold(&honest, &outcome, true, "no secret"), "calls no request"),
        "{outcome}"
    );
    Ok(())
}

#[test]
fn a_method_is_a_write_only_if_the_emulator_serves_it() {
    let table = include_str!("../../../server/src/pve/methods/table.txt");
    let served = fake_pve::api::catalogue::page();
    let unserved = table.lines().filter(|line| match line.split(' ').collect::<Vec<_>>()[..] {
        [verb, path, "write", ..] => !served.contains(&format!("| {verb} | `{path}` |")),
        _ => false,
    });
    assert_eq!(
        unserved.collect::<Vec<_>>(),
        [""; 0],
        "model these in the emulator, or class them as `unmodelled`"
    );
}
