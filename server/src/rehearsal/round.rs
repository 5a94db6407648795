//! One try of a call on a fresh copy, on a thread of its own.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fake_pve::{Cluster, FakePve, Options};
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;

use super::{changes, coverage, findings, outcome, rights};
use crate::{
    config::{Config, Controls, KnownNames, Ssh, Vars},
    engine::{Caller, Catalogue, Engine, Reply, Response},
    error::{Error, Kind, Result},
    ids::Vmid,
    pve::Rights,
    record::Depth,
};

/// The emulator's tasks take no time, so only a wait for something that never happens in it gets near this.
const TIME_LIMIT: Duration = Duration::from_secs(300);

pub(super) struct Round {
    /// The copy, as a cluster file.
    pub file: String,
    /// How much that file has of each guest.
    pub depths: BTreeMap<Vmid, Depth>,
    /// No more will be copied, so what is lacking goes into the report.
    pub is_last: bool,
    pub token_id: String,
    pub rights: Rights,
    pub settings: (Controls, Ssh),
    pub catalogue: Catalogue,
    pub tool: String,
    pub arguments: Map<String, Value>,
}

pub(super) enum Ending {
    /// The result cannot be trusted until the copy has this much of these guests.
    Needs(BTreeMap<Vmid, Depth>),
    Done(Box<Report>),
}

pub(super) struct Report {
    pub calls: Vec<Value>,
    pub changes: Vec<Value>,
    /// The new ones and the cleared ones, if health could be compared.
    pub findings: Option<(Vec<Value>, Vec<Value>)>,
    pub not_rehearsed: Vec<String>,
}

impl Round {
    /// The round has a runtime of its own. So the emulator's work holds up no other call, and every task and listener
    /// of the round ends with it, also when the caller gives up. `turn` is held until then.
    pub(super) async fn play(self, turn: impl Send + 'static) -> Result<Ending> {
        let abandoned = CancellationToken::new();
        let _abandon_when_dropped = abandoned.clone().drop_guard();
        let thread = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            let runtime =
                tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(failed)?;
            let in_time = async { tokio::time::timeout(TIME_LIMIT, Box::pin(self.on_a_copy())).await };
            match runtime.block_on(abandoned.run_until_cancelled(in_time)) {
                Some(Ok(ending)) => ending,
                _ => Err(failed(format!(
                    "the call had not ended on the copy after {} s",
                    TIME_LIMIT.as_secs()
                ))),
            }
        });
        thread.await.map_err(failed)?
    }

    async fn on_a_copy(self) -> Result<Ending> {
        let mut cluster = Cluster::parse(&self.file, "the copy").map_err(failed)?;
        drop(self.file);
        let secret = rights::give_token(&mut cluster, &self.token_id, &self.rights);
        let emulator = FakePve::start(cluster, Options::default()).await.map_err(failed)?;
        let connection = [
            ("PROXMOX_URL", emulator.url()),
            ("PROXMOX_TLS_FINGERPRINT", emulator.fingerprint().to_owned()),
            ("PROXMOX_TOKEN_ID", self.token_id),
            ("PROXMOX_TOKEN_SECRET", secret),
        ];
        let connection = BTreeMap::from(connection.map(|(name, value)| (name.to_owned(), value)));
        // The engine knows no other address, cluster or backup server than this.
        let names = KnownNames { tools: Vec::new(), health_rules: Vec::new() };
        let mut config = Config::read(Vars(&connection), &names).map_err(failed)?;
        (config.controls, config.ssh) = self.settings;
        let engine = Engine::with_catalogue(config, self.catalogue).map_err(failed)?;

        // What the emulator's HA manager does by itself is not the call's doing.
        emulator.settle();
        emulator.take_journal();
        let mut before = emulator.cluster();
        let arguments = awaited_and_confirmed(self.catalogue, &self.tool, self.arguments.clone());
        let reply = call(&engine, &self.tool, arguments).await?;
        emulator.settle();
        let (journal, mut after) = (emulator.take_journal(), emulator.cluster());

        let changes = changes::between(&before, &after, &journal);
        let lacking = coverage::lacking_guests(&self.depths, &journal, &changes);
        if !lacking.is_empty() && !self.is_last {
            return Ok(Ending::Needs(lacking));
        }
        let mut not_rehearsed = Vec::new();
        let calls = outcome::of_calls(&self.tool, &self.arguments, reply, &mut not_rehearsed);
        not_rehearsed.extend(coverage::notes(&journal, &lacking));
        drop(journal);

        // The emulator's clock moves with each request. It is stopped, so that no finding comes of age in between.
        before.now = after.now;
        before.settings.tick = 0;
        after.settings.tick = 0;
        let findings = if changes.is_empty() {
            Some(Default::default())
        } else {
            emulator.reset(before);
            let health_before = findings::health(&engine).await?;
            emulator.reset(after);
            findings::compare(&health_before, &findings::health(&engine).await?, &mut not_rehearsed)
        };
        let changes = changes.iter().map(changes::Change::to_json).collect();
        Ok(Ending::Done(Box::new(Report { calls, changes, findings, not_rehearsed })))
    }
}

/// A rehearsal needs no flags, as a preview needs none, and it always waits for a task's result.
fn awaited_and_confirmed(
    catalogue: Catalogue,
    name: &str,
    mut arguments: Map<String, Value>,
) -> Map<String, Value> {
    arguments.insert("confirm".into(), true.into());
    arguments.insert("destructive".into(), true.into());
    if catalogue
        .tools
        .iter()
        .any(|tool| tool.name == name && tool.input_schema()["properties"].get("wait").is_some())
    {
        arguments.insert("wait".into(), true.into());
    }
    arguments
}

/// The call's whole result. It never becomes a job.
pub(super) async fn call(engine: &Arc<Engine>, tool: &str, arguments: Map<String, Value>) -> Result<Reply> {
    match Box::pin(engine.call(tool, arguments, Caller { complete: true, ..Caller::default() })).await {
        Response::Reply(reply) => Ok(reply),
        Response::Question(_) => Err(failed("the copy asked for approval")),
    }
}

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::new(
        Kind::Internal,
        format!("The rehearsal could not be made: {cause}. The real cluster is unchanged."),
    )
}
