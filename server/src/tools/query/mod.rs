//! SQL over the cluster. Each call fills a database in memory with what its statement needs, and then drops it.
//!
//! ```text
//! statement → needs (tables, columns, conditions) → scopes (guests, nodes) → reads → database → rows
//! ```

mod database;
mod functions;
mod gaps;
mod mistakes;
mod narrowing;
mod schema;
mod source;
mod statement;
mod tables;
mod tokens;

use std::{collections::HashMap, time::Duration};

use futures::future::join_all;
use itertools::Itertools;
use tokio::time::Instant;

use super::common::prelude::*;
use crate::error::Kind;
use database::{Filling, Window};
use gaps::Gaps;
use narrowing::Scope;
use source::Source;
use statement::Needs;

/// One read-only SQLite SELECT over the cluster, for questions across guests. Without `sql` it lists all columns.
/// Tables: guests(vmid,name,type,node,status,pool,tags,template,cpu,mem,maxmem). With vmid and guest (its name):
/// guest_config(key,value), disks(key,volid,storage,size,backup), nics(mac,bridge,vlan), addresses(ip),
/// snapshots(name,time), backups(volid,ctime), config_changes(key,old,new,since) since the last backup,
/// events(time,who,what,outcome), ha, replication, firewall_rules. Others: nodes(node,mem_free),
/// storages(storage,node,free,days_to_full), volumes, bridges, updates, backup_jobs, users, tokens, acl,
/// pbs_datastores, pbs_snapshots, pbs_jobs.
/// `not_read` says what the answer may lack. Examples: SELECT vmid,guest FROM nics WHERE vlan=30; SELECT name,ip FROM
/// guests JOIN addresses USING(cluster,vmid) WHERE has(tags,'prod'); SELECT * FROM events WHERE
/// time>datetime('now','-1 day')
#[derive(Deserialize, JsonSchema)]
pub(super) struct SqlQuery {
    /// Times are UTC, sizes bytes, flags 0 or 1.
    sql: Option<String>,
    /// Seconds for reading, default 35.
    #[schemars(range(min = 1, max = 3600))]
    timeout: Option<u64>,
    #[schemars(range(min = 1))]
    limit: Option<usize>,
    offset: Option<usize>,
}

/// With the statement's own time, this stays below the minute after which some clients give up.
const DEFAULT_SECONDS_FOR_READING: u64 = 35;
const MOST_SECONDS_FOR_SQL: u64 = 10;

impl Query for SqlQuery {
    const NAME: &str = "proxmox_query";
    const TOOLSET: Toolset = Toolset::Inventory;
    const EXAMPLE: &str =
        r#"{"sql": "SELECT name, mac FROM guests JOIN nics USING (cluster, vmid) WHERE node = 'pve3'"}"#;
    const LISTS: &[&str] = &["rows"];

    async fn answer(self, pve: &Reader) -> Result<Value> {
        let further = pve.further_clusters()?;
        let clusters: Vec<&Reader> = std::iter::once(pve).chain(&further).collect();
        let sql = self.sql.as_deref().unwrap_or_default().trim_start_matches('\u{feff}').trim().to_owned();
        if sql.is_empty() {
            return Ok(list_tables(&clusters));
        }
        let seconds = self.timeout.unwrap_or(DEFAULT_SECONDS_FOR_READING);
        let time_for_sql = Duration::from_secs(seconds.min(MOST_SECONDS_FOR_SQL));
        let needs = statement::needs_of(sql.clone(), Duration::from_secs(MOST_SECONDS_FOR_SQL)).await?;
        for table in &needs.tables {
            let refusals: Vec<_> = clusters.iter().map(|pve| table.check_open(pve)).collect();
            if refusals.iter().all(Result::is_err) {
                refusals.into_iter().collect::<Result<()>>()?;
            }
        }
        if clusters.len() > 1 && needs.tables.len() > 1 && !sql.to_lowercase().contains("cluster") {
            pve.warn("Each cluster has ids and nodes of its own, so join tables with USING (cluster, vmid).");
        }
        let gaps = Gaps::default();
        let deadline = Instant::now() + Duration::from_secs(seconds);
        let is_several = clusters.len() > 1;
        let patience = Duration::from_secs((seconds / 5).max(2));
        let clusters =
            if is_several { answering(clusters, &needs, &gaps, patience).await? } else { clusters };
        let scopes = narrowing::scopes(&clusters, &needs.conditions, deadline, time_for_sql).await;
        let (fillings, now) = tokio::join!(
            read_tables(&clusters, &needs, &scopes, &gaps, deadline),
            clock(&clusters, &needs, deadline)
        );
        let window = Window {
            offset: self.offset.unwrap_or(0),
            limit: self.limit.unwrap_or(usize::MAX),
            characters: pve.budget,
        };
        let mut found = database::run(sql, fillings?, now, window, time_for_sql).await?;
        // Only the rows of the window were kept, and the page asks for no others.
        let rows = (0..found.total).map(|number| {
            let kept = number.checked_sub(window.offset).and_then(|index| found.rows.get_mut(index));
            kept.map(Value::take).unwrap_or_default()
        });
        let rows = pve.page_of(rows);
        let mut reply = json!({ "columns": found.columns, "rows": [], "not_read": gaps.listed(is_several) });
        reply["rows"] = rows.into();
        Ok(reply)
    }
}

fn list_tables(clusters: &[&Reader]) -> Value {
    let gaps = Gaps::default();
    let mut rows = Vec::new();
    for table in tables::ALL {
        rows.push(json!([table.name, table.column_names().join(", "), table.about]));
        for pve in clusters {
            if let Err(refusal) = table.check_open(pve) {
                gaps.note(pve, table, gaps::ALL_ROWS.into(), &refusal.message);
            }
        }
    }
    json!({ "columns": ["table", "columns", "about"], "rows": rows, "not_read": gaps.listed(clusters.len() > 1) })
}

/// The clusters that give a first answer in good time. One that hangs must not use up the time of the others.
async fn answering<'a>(
    clusters: Vec<&'a Reader>,
    needs: &Needs,
    gaps: &Gaps,
    patience: Duration,
) -> Result<Vec<&'a Reader>> {
    let mut greetings = Vec::new();
    for pve in clusters.iter().copied() {
        greetings.push(greet(pve, patience));
    }
    let (mut answering, mut failure) = (Vec::new(), None);
    let greetings = join_all(greetings).await;
    for (pve, greeting) in clusters.into_iter().zip(greetings) {
        match greeting {
            Ok(()) => answering.push(pve),
            Err(error) => {
                for table in &needs.tables {
                    gaps.note(pve, table, gaps::ALL_ROWS.into(), &error.message);
                }
                failure = Some(error);
            }
        }
    }
    failure.filter(|_| answering.is_empty()).map_or(Ok(answering), Err)
}

async fn greet(pve: &Reader, patience: Duration) -> Result<()> {
    pve.check_chosen(SqlQuery::NAME)?;
    let silent = format!(
        "It has answered nothing in {} s. A call that names it as its `cluster` waits longer.",
        patience.as_secs()
    );
    let answer = pve.within(Instant::now() + patience, pve.now()).await;
    answer.unwrap_or_else(|| Err(Error::new(Kind::Unreachable, silent))).map(drop)
}

/// A table that cannot be read stays empty and leaves a gap. If none can be read, there is no answer to give.
async fn read_tables(
    clusters: &[&Reader],
    needs: &Needs,
    scopes: &HashMap<&'static str, Scope>,
    gaps: &Gaps,
    deadline: Instant,
) -> Result<Vec<Filling>> {
    let everything = Scope::default();
    let mut reads = Vec::new();
    for pve in clusters.iter().copied() {
        for table in needs.tables.iter().copied() {
            let scope = scopes.get(table.name).unwrap_or(&everything);
            reads.push(Source { pve, clusters, table, needs, scope, gaps, deadline }.read());
        }
    }
    let (fillings, failures): (Vec<_>, Vec<_>) = join_all(reads).await.into_iter().partition_result();
    match failures.into_iter().next() {
        Some(error) if fillings.is_empty() => Err(error),
        _ => Ok(fillings),
    }
}

/// What `'now'` means: the time on Proxmox's clock, which has dated the tasks, backups and snapshots.
async fn clock(clusters: &[&Reader], needs: &Needs, deadline: Instant) -> Option<i64> {
    let pve = clusters.first().filter(|_| needs.uses_clock)?;
    pve.within(deadline, pve.now()).await?.ok()
}
