//! Destroying what smoke tests have left behind.

use std::time::Duration;

use crate::{
    engine::{Output, Wait},
    ids::text_id,
    tools::{
        common::{a_few_at_once, counted, prelude::*},
        pools::{Pool, smoke_pool},
        provision::DestroyResource,
    },
};

/// Few guests are destroyed at once, since each destruction holds a lock on its storage for a while.
const DESTROYED_AT_ONCE: usize = 2;

text_id!(NamePrefix, about: "",
    expected: "the start of a guest's name; an empty one would match every guest",
    pattern: r"\S+");

/// Destroys a pool's guests whose name has the prefix. Only lists them unless `dry_run` is false.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct CleanupSmokeResources {
    #[serde(default = "smoke_pool")]
    pool: PoolId,
    #[serde(default = "smoke_prefix")]
    name_prefix: NamePrefix,
    /// Running ones too.
    #[serde(default)]
    force: bool,
    #[serde(default = "yes")]
    dry_run: bool,
    #[serde(default)]
    destroy_unreferenced_disks: bool,
    #[serde(default = "yes")]
    wait: bool,
    #[serde(rename = "timeoutSeconds", default = "default_timeout")]
    #[schemars(range(min = 1, max = 3600))]
    timeout_seconds: u64,
    #[serde(rename = "intervalMs", default = "default_interval")]
    #[schemars(range(min = 100, max = 10_000))]
    interval_ms: u64,
}

fn smoke_prefix() -> NamePrefix {
    "mcp-smoke-".parse().expect("the prefix is a literal")
}

fn default_timeout() -> u64 {
    180
}

fn default_interval() -> u64 {
    1000
}

/// A guest whose name has the prefix, as a row of the reply, and what becomes of it.
struct Match {
    row: Value,
    fate: Fate,
}

enum Fate {
    Destroyed(Vec<Step>),
    Running,
    Blocked(Error),
}

impl Change for CleanupSmokeResources {
    const NAME: &str = "proxmox_cleanup_smoke_resources";
    const TOOLSET: Toolset = Toolset::Smoke;
    const GATE: Gate<Self> = Gate::ReadOrDestructiveIf("`dry_run` is false", |cleanup| !cleanup.dry_run);
    const EXAMPLE: &str = r#"{"dry_run": false}"#;
    const LOGGED_RESULT: &[&str] = &["failed"];

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let members = Pool::read(pve, &self.pool).await?.members;
        let matches: Vec<_> =
            a_few_at_once(members.iter().map(|member| self.as_match(pve, member)).collect())
                .await
                .into_iter()
                .flatten()
                .collect();
        let targets: Vec<_> = matches.iter().map(|found| found.row.clone()).collect();
        let mut doomed = Vec::new();
        let mut branches = Vec::new();
        let mut running = Vec::new();
        let mut blocked = Vec::new();
        for Match { row, fate } in matches {
            match fate {
                Fate::Destroyed(steps) => {
                    doomed.push(row);
                    branches.push(steps);
                }
                Fate::Running => running.push(row),
                Fate::Blocked(error) => blocked.push(merged(row, json!({ "reason": error.message }))),
            }
        }
        let reply = json!({
            "pool": self.pool, "name_prefix": self.name_prefix, "dry_run": self.dry_run, "matched": targets.len(),
            "skipped_running": running, "skipped_blocked": blocked,
            "skipped": members.len() - doomed.len(),
        });
        if self.dry_run {
            return Ok(Plan::new([], merged(reply, json!({ "targets": targets }))));
        }
        let words = format!("Destroy {} of pool {}", counted(doomed.len(), "guest"), self.pool);
        let group = (!branches.is_empty()).then(|| Step::group(branches, DESTROYED_AT_ONCE, words));
        let wait = Wait {
            timeout: Duration::from_secs(self.timeout_seconds),
            longest_pause: Duration::from_millis(self.interval_ms),
        };
        Ok(Plan::replying(group, |outputs| report(reply, doomed, outputs)).waiting(self.wait.then_some(wait)))
    }
}

impl CleanupSmokeResources {
    async fn as_match(&self, pve: &Reader, member: &Value) -> Option<Match> {
        let listed = Guest::from_row(member)?;
        // The pool's names and states lag, and a new guest has none there yet.
        let current = pve.guest(listed.vmid).await;
        let (guest, status) = current.as_ref().map_or((&listed, member), |(guest, status)| (guest, status));
        if !status.text("name").starts_with(&*self.name_prefix) {
            return None;
        }
        let row = guest.reply(json!({ "name": status["name"], "status": status["status"] }));
        let fate = match &current {
            Err(error) => Fate::Blocked(error.clone()),
            Ok(_) if status["status"] == "running" && !self.force => Fate::Running,
            Ok(_) => self.steps_to_destroy(pve, guest.vmid).await.map_or_else(Fate::Blocked, Fate::Destroyed),
        };
        Some(Match { row, fate })
    }

    async fn steps_to_destroy(&self, pve: &Reader, vmid: Vmid) -> Result<Vec<Step>> {
        let force = self.force;
        let destroy_unreferenced_disks = self.destroy_unreferenced_disks;
        let (_, steps, blockers) =
            DestroyResource { vmid, purge: true, force, destroy_unreferenced_disks }.steps(pve).await?;
        blockers.into_iter().next().map_or(Ok(steps), Err)
    }
}

/// One failure fails the call, and the error says what became of every guest.
fn report(reply: Value, doomed: Vec<Value>, outputs: Vec<Output>) -> Result<Value> {
    let mut destroyed = Vec::new();
    let mut failed = Vec::new();
    let mut first_error = None;
    for (mut row, result) in doomed.into_iter().zip(outputs.into_iter().flat_map(|group| group.branches)) {
        match result.map(|mut outputs| outputs.pop().unwrap_or_default()) {
            Ok(Output { upid, task, .. }) => {
                row["upid"] = json!(upid);
                if let Some((task, upid)) = task.zip(upid) {
                    row["wait"] = task.in_full(&upid);
                }
                destroyed.push(row);
            }
            Err(stopped) => {
                failed.push(merged(row, stopped.error.to_json()));
                first_error.get_or_insert(stopped.error);
            }
        }
    }
    match first_error {
        None => Ok(merged(reply, json!({ "destroyed": destroyed }))),
        Some(error) => Err(error
            .adding(format!("{} destroyed, {} failed.", destroyed.len(), failed.len()))
            .with("destroyed", destroyed)
            .with("failed", failed)
            .with("skipped_running", &reply["skipped_running"])
            .with("skipped_blocked", &reply["skipped_blocked"])),
    }
}
