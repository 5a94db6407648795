//! The server's engine, in this process, against an emulator of its own over loopback.

use std::{
    collections::BTreeMap,
    fmt,
    path::Path,
    sync::{Arc, LazyLock},
};

use anyhow::{Result, bail, ensure};
use fake_pve::{ApiSchema, Cluster, FakePve, Journal, Options, PbsSchema, Request, Version};
use proxmox_mcp::{Approval, Caller, Config, Engine, Response};
use serde_json::{Map, Value};

use crate::Call;

pub const VERSIONS: [Version; 2] = [Version::V8, Version::V9];
/// On a loaded machine, any call could otherwise be slow enough to go on as a job.
pub const NO_JOBS: (&str, &str) = ("PROXMOX_MAX_WAIT", "86400");
const TURNS_FOR_ABANDONED_READS: usize = 16;

pub struct Rig {
    pub pve: FakePve,
    pub engine: Arc<Engine>,
    cluster: Cluster,
}

/// A call's reply, and all that the emulator saw of it.
pub struct Outcome {
    pub is_error: bool,
    pub body: Value,
    pub journal: Journal,
}

impl Rig {
    pub async fn start(cluster: Cluster, vars: &[(&str, &str)]) -> Result<Self> {
        let options = options(cluster.version);
        Self::serving(cluster, options, vars).await
    }

    /// As `start`, with the cluster's backup server served too, and known to the server.
    pub async fn with_pbs(cluster: Cluster, vars: &[(&str, &str)]) -> Result<Self> {
        ensure!(!cluster.pbs.is_absent(), "the cluster has no backup server");
        let options = Options { pbs: true, ..options(cluster.version) };
        Self::serving(cluster, options, vars).await
    }

    async fn serving(cluster: Cluster, options: Options, vars: &[(&str, &str)]) -> Result<Self> {
        let pve = FakePve::start(cluster.clone(), options).await?;
        Ok(Self { engine: engine(&pve, vars)?, pve, cluster })
    }

    pub async fn homelab(vars: &[(&str, &str)]) -> Result<Self> {
        Self::start(homelab(Version::V9)?, vars).await
    }

    /// Back to the cluster that it started with.
    pub fn reset(&self) {
        self.pve.reset(self.cluster.clone());
    }

    /// A new server with these variables. It has no open connection and remembers nothing.
    pub fn restart_server(&mut self, vars: &[(&str, &str)]) -> Result<()> {
        self.engine = engine(&self.pve, vars)?;
        Ok(())
    }

    /// Makes a call from a client that cannot ask for approval, and runs its tasks to their end.
    pub async fn call(&self, call: &Call) -> Result<Outcome> {
        let response = self.respond(call, Approval::CannotAsk).await;
        self.pve.settle();
        self.outcome(response)
    }

    pub async fn respond(&self, call: &Call, approval: Approval) -> Response {
        self.respond_to(call.tool, object(&call.args), approval).await
    }

    pub async fn respond_to(&self, tool: &str, args: Map<String, Value>, approval: Approval) -> Response {
        let response = self.engine.call(tool, args, Caller { approval, ..Caller::default() }).await;
        let_abandoned_reads_arrive().await;
        response
    }

    pub fn secret(&self) -> String {
        self.pve.env().remove("PROXMOX_TOKEN_SECRET").expect("the emulator names its token's secret")
    }

    /// `None` unless the backup server is served.
    pub fn pbs_secret(&self) -> Option<String> {
        self.pve.env().remove("PROXMOX_PBS_TOKEN_SECRET")
    }

    pub fn outcome(&self, response: Response) -> Result<Outcome> {
        match response {
            Response::Reply(reply) => {
                Ok(Outcome { is_error: reply.is_error, body: reply.body, journal: self.pve.take_journal() })
            }
            Response::Question(question) => bail!("expected a reply, but was asked: {}", question.text),
        }
    }
}

/// A call that fails on one read abandons the others, and they must not arrive in the next call's journal.
/// The emulator shares this thread, so what it needs is turns and not time.
pub(crate) async fn let_abandoned_reads_arrive() {
    for _ in 0..TURNS_FOR_ABANDONED_READS {
        tokio::task::yield_now().await;
    }
}

/// With one stale lock, so that every tool's example has work to do.
pub fn homelab(version: Version) -> Result<Cluster> {
    let mut cluster = Cluster { version, ..Cluster::load("homelab")? };
    cluster.merge("lxc.206.config.lock = 'backup'".parse()?)?;
    Ok(cluster)
}

fn engine(pve: &FakePve, vars: &[(&str, &str)]) -> Result<Arc<Engine>> {
    let mut all: BTreeMap<_, _> = pve.env();
    // Every tool is tested, those that are off by default too.
    all.insert("PROXMOX_TOOLSETS".into(), "all".into());
    all.insert(NO_JOBS.0.into(), NO_JOBS.1.into());
    all.extend(vars.iter().map(|(name, value)| (name.to_string(), value.to_string())));
    Ok(Engine::new(Config::from_vars(&all)?)?)
}

/// The emulator's options for a test. It checks requests against the schemas that `PVE_SCHEMA_8`, `PVE_SCHEMA_9`
/// and `PBS_SCHEMA` name.
pub fn options(version: Version) -> Options {
    fn schema_named_by<T, E: fmt::Display>(variable: &str, load: fn(&Path) -> Result<T, E>) -> Option<T> {
        let path = std::env::var_os(variable)?;
        // Cargo runs a test in its crate's folder, and people type paths from the workspace's.
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path);
        Some(load(&path).unwrap_or_else(|cause| panic!("{variable}: {cause}")))
    }
    static SCHEMAS: [LazyLock<Option<ApiSchema>>; 2] = [
        LazyLock::new(|| schema_named_by("PVE_SCHEMA_8", ApiSchema::load)),
        LazyLock::new(|| schema_named_by("PVE_SCHEMA_9", ApiSchema::load)),
    ];
    static PBS_SCHEMA: LazyLock<Option<PbsSchema>> =
        LazyLock::new(|| schema_named_by("PBS_SCHEMA", PbsSchema::load));
    Options {
        api_schema: SCHEMAS[usize::from(version == Version::V9)].clone(),
        pbs_schema: PBS_SCHEMA.clone(),
        ..Options::default()
    }
}

impl Outcome {
    pub fn code(&self) -> Option<&str> {
        self.body["code"].as_str().filter(|_| self.is_error)
    }

    pub fn writes(&self) -> Vec<&Request> {
        self.journal.requests.iter().filter(|request| request.method != "GET").collect()
    }

    /// Whether the reply's JSON, or a string in it, holds `text`.
    pub fn says(&self, text: &str) -> bool {
        self.body.to_string().contains(text)
            || strings_in(&self.body).iter().any(|string| string.contains(text))
    }

    pub fn expect_success(&self) -> Result<()> {
        ensure!(!self.is_error, "expected success\n{self}");
        Ok(())
    }

    pub fn expect_error(&self, code: &str) -> Result<()> {
        ensure!(self.code() == Some(code), "expected the error {code}\n{self}");
        Ok(())
    }

    /// The call failed with `code`, and touched no socket.
    pub fn expect_refusal(&self, code: &str) -> Result<()> {
        self.expect_error(code)?;
        ensure!(self.journal.is_empty(), "a refused call reached the emulator\n{self}");
        Ok(())
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Journal { connections, ssh_connections, pbs_connections, requests, effects } = &self.journal;
        writeln!(f, "  {}: {:.4000}", if self.is_error { "error" } else { "reply" }, self.body.to_string())?;
        writeln!(
            f,
            "  connections: {connections} to the API, {pbs_connections} to PBS, {ssh_connections} over SSH"
        )?;
        for request in requests.iter().take(60) {
            writeln!(f, "  {} {:.600}", request.status, request.to_string())?;
        }
        effects.iter().take(60).try_for_each(|effect| writeln!(f, "  {:?}: {effect}", effect.kind))
    }
}

pub fn object(value: &Value) -> Map<String, Value> {
    value.as_object().cloned().expect("arguments are an object")
}

pub fn strings_in(value: &Value) -> Vec<&str> {
    match value {
        Value::String(text) => vec![text],
        Value::Array(items) => items.iter().flat_map(strings_in).collect(),
        Value::Object(object) => object.values().flat_map(strings_in).collect(),
        _ => Vec::new(),
    }
}

/// Runs `future` on a runtime of its own, whose end stops every listener that it started.
pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .expect("a runtime starts")
        .block_on(future)
}
