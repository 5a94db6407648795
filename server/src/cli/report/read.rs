//! What the page shows of one cluster. It comes from the read tools, so the controls and the masks apply to it.

use futures::{StreamExt, stream};
use itertools::Itertools;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::plot;
use crate::{
    cli::{advice::Program, session::Session, tool_named, view::items},
    engine::ReadCall,
    launch::Options,
    pve::Row,
};

/// In this order pve10 comes after pve9.
const NODES: &str = "SELECT * FROM nodes ORDER BY rtrim(node, '0123456789'), length(node), node";
const GUESTS: &str =
    "SELECT vmid, name, type, node, status, template, lock, maxcpu, maxmem FROM guests ORDER BY vmid";
const STORAGES: &str = "SELECT storage, node, type, shared, active, total, used, days_to_full FROM storages ORDER BY storage, node";
const BRIDGES: &str = "SELECT node, bridge, type, active, cidr, comments FROM bridges ORDER BY type, bridge";
const JOBS: &str = "SELECT id, enabled, schedule, storage, comment FROM backup_jobs ORDER BY id";
/// One statement for both tables, so that each guest's config is read once.
const USES: &str = "SELECT vmid, 'storages' AS list, storage AS name FROM disks \
    WHERE media = 'disk' AND storage IS NOT NULL \
    UNION SELECT vmid, 'bridges', bridge FROM nics WHERE bridge IS NOT NULL";

/// The most that the tools accept. Their default is a sample, which suits a quick answer but not a report.
const MAX_GUESTS: usize = 10_000;
/// A month of samples is large, so only a few histories are held at once.
const HISTORIES_AT_ONCE: usize = 6;

/// The cluster as the templates take it. A part that cannot be read is null or empty, and `gaps` says why.
pub(super) async fn cluster(session: &Session, options: &Options, timeout: u64) -> Result<Value, Value> {
    // A cluster that does not answer fails here, and so costs one timeout instead of one for each part.
    let reader = session.reader().map_err(|error| error.to_json())?;
    let now = reader.now().await.map_err(|error| error.to_json())?;
    let program = Program::new(options, None);
    let source = Source { session, program, timeout, now, gaps: Mutex::default(), failure: Mutex::default() };

    // The parts that read every guest take turns, so that none uses up the time of another.
    let mut nodes = source.table("Nodes", NODES).await;
    let mut guests = source.table("Guests", GUESTS).await;
    let storages = source.table("Storages", STORAGES).await;
    let bridges = source.table("Networks", BRIDGES).await;
    let jobs = source.table("Backup jobs", JOBS).await;
    let health = source.health().await;
    let coverage = source.result("Backups", "backup_coverage", json!({ "max_guests": MAX_GUESTS })).await;
    if health.is_null()
        && coverage.is_null()
        && nodes.is_empty()
        && let Some(failure) = source.failure.lock().take()
    {
        return Err(failure);
    }
    add_uses(&mut guests, &source.table("Disks and NICs", USES).await);

    let online = nodes.iter_mut().filter(|node| node["status"] == "online");
    let reads = stream::iter(online).map(|node| source.add_node_plot(node));
    reads.buffered(HISTORIES_AT_ONCE).collect::<()>().await;
    let mut capacity = distinct_storages(&storages);
    let reads = stream::iter(&mut capacity).map(|storage| source.add_storage_plot(storage));
    reads.buffered(HISTORIES_AT_ONCE).collect::<()>().await;

    let name = match &options.cluster {
        Some(name) => name.clone(),
        None => source.own_name().await,
    };
    let time = jiff::Timestamp::from_second(now).ok().map(|time| time.strftime("%F %R UTC").to_string());
    Ok(json!({
        "name": name, "time": time, "health": health, "coverage": coverage, "jobs": jobs, "nodes": nodes,
        "guests": guests, "storages": storages, "bridges": bridges, "capacity": capacity,
        "gaps": source.gaps.into_inner(),
    }))
}

/// Gives each guest the lists `storages` and `bridges`.
fn add_uses(guests: &mut [Value], uses: &[Value]) {
    let keyed = uses.iter().map(|row| ((row.integer("vmid"), row.text("list")), row.text("name")));
    let names = keyed.into_group_map();
    for guest in guests {
        for list in ["storages", "bridges"] {
            let used = names.get(&(guest.integer("vmid"), list)).cloned().unwrap_or_default();
            guest[list] = used.into();
        }
    }
}

/// The active storages, with a shared one only once. Those that will be fullest come first.
fn distinct_storages(storages: &[Value]) -> Vec<Value> {
    let place = |row: &Value| {
        (row.text("storage").to_owned(), (!row.flag("shared")).then(|| row.text("node").to_owned()))
    };
    let active = storages.iter().filter(|row| row.flag("active")).unique_by(|row| place(row));
    active.cloned().sorted_by(|a, b| plot::share_ahead(b).total_cmp(&plot::share_ahead(a))).collect()
}

/// Calls the tools, and keeps a note of all that they could not read.
struct Source<'a> {
    session: &'a Session,
    program: Program,
    timeout: u64,
    /// By Proxmox's clock, which has dated the samples.
    now: i64,
    gaps: Mutex<Vec<Value>>,
    /// The error of the first call that failed.
    failure: Mutex<Option<Value>>,
}

impl Source<'_> {
    async fn health(&self) -> Value {
        let arguments = json!({ "max_guests": MAX_GUESTS, "timeout_seconds": self.timeout });
        let mut health = self.result("Findings", "health", arguments).await;
        for gap in items(&health, "not_checked") {
            let checks = items(gap, "checks").iter().filter_map(Value::as_str).join(", ");
            self.note_gap("Findings", &format!("{} ({checks})", gap.text("subject")), gap.text("reason"));
        }
        for sample in items(&health, "sampled") {
            self.note_gap("Findings", sample.text("check"), sample.text("extent"));
        }
        for list in ["findings", "notices"] {
            for finding in health.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten() {
                let next_step = self.program.in_own_words(finding.text("next_step"));
                finding["next_step"] = next_step.into();
            }
        }
        health
    }

    /// The statement's rows, each as an object.
    async fn table(&self, part: &str, sql: &str) -> Vec<Value> {
        let result = self.result(part, "query", json!({ "sql": sql, "timeout": self.timeout })).await;
        for gap in items(&result, "not_read") {
            self.note_gap(part, gap.text("missing"), gap.text("reason"));
        }
        let columns: Vec<&str> = items(&result, "columns").iter().filter_map(Value::as_str).collect();
        let rows = items(&result, "rows").iter().filter_map(Value::as_array);
        rows.map(|cells| columns.iter().copied().zip(cells.iter().cloned()).collect::<Value>()).collect()
    }

    async fn add_node_plot(&self, node: &mut Value) {
        let arguments = json!({ "node": node.text("node"), "timeframe": "month" });
        let history = self.result("History of nodes", "resource_usage", arguments).await;
        let samples = items(&history, "samples");
        let memory = node.number("maxmem").unwrap_or_default();
        node["cpu_line"] = plot::line(samples, "cpu", 1.0, self.now).into();
        node["memory_line"] = plot::line(samples, "memused", memory, self.now).into();
    }

    async fn add_storage_plot(&self, storage: &mut Value) {
        let path = format!("/nodes/{}/storage/{}/rrddata", storage.text("node"), storage.text("storage"));
        let arguments = json!({ "path": path, "params": { "timeframe": "month" } });
        let history = self.result("History of storages", "api_read", arguments).await;
        let samples = items(&history, "data");
        let total = storage.number("total").unwrap_or_default();
        let trend = plot::trend(storage);
        storage["line"] = plot::line(samples, "used", total, self.now).into();
        storage["change"] = plot::change(samples);
        storage["trend"] = trend.into();
    }

    /// The name is only a heading, so it leaves no gap when the token may not ask for it.
    async fn own_name(&self) -> String {
        let status = self.call("cluster_status", json!({})).await.unwrap_or_default();
        status["cluster"]["name"].as_str().unwrap_or("Proxmox VE").to_owned()
    }

    /// The tool's result, or null if the call fails. A failure and each warning become gaps of `part`.
    async fn result(&self, part: &str, tool: &str, arguments: Value) -> Value {
        match self.call(tool, arguments).await {
            Ok(result) => {
                let warnings = items(&result, "warnings").iter().chain(items(&result, "not_seen"));
                for warning in warnings.chain(result.get("note")).filter_map(Value::as_str) {
                    self.note_gap(part, "", warning);
                }
                result
            }
            Err(error) => {
                self.note_gap(part, "", error.text("error"));
                self.failure.lock().get_or_insert(error);
                Value::Null
            }
        }
    }

    async fn call(&self, tool: &str, arguments: Value) -> Result<Value, Value> {
        let tool = tool_named(tool).map_err(|_| json!({ "error": format!("There is no tool {tool}.") }))?;
        let arguments = arguments.as_object().cloned().unwrap_or_default();
        let call = ReadCall::new(tool, arguments).map_err(|error| error.to_json())?;
        // A call's future is large, and each part of the page would hold a copy of it.
        Box::pin(self.session.call(call)).await
    }

    fn note_gap(&self, part: &str, subject: &str, reason: &str) {
        let gap = json!({ "part": part, "subject": subject, "reason": self.program.in_own_words(reason) });
        let mut gaps = self.gaps.lock();
        if !gaps.contains(&gap) {
            gaps.push(gap);
        }
    }
}
