//! VMs and containers in one list, the heaviest first.

use std::time::Duration;

use tokio::time::Instant;

use super::history::{rounded, series};
use crate::{
    error::Cause,
    tools::common::{DEFAULT_MAX_GUESTS, GuestRow, Load, counted, prelude::*},
};

/// Some clients give up on a call after a minute.
const PATIENCE: Duration = Duration::from_secs(40);

#[derive(Clone, Copy, Default, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Sort {
    #[default]
    Cpu,
    Memory,
    Disk,
    Network,
    IdleMemory,
}

struct Entry<'a> {
    row: &'a GuestRow,
    load: Load,
    /// The highest CPU and memory of a history.
    peaks: Option<(f64, f64)>,
}

impl<'a> Entry<'a> {
    fn now(row: &'a GuestRow) -> Self {
        Self { row, load: row.load, peaks: None }
    }

    fn idle_memory(&self) -> f64 {
        (self.load.maxmem - self.peaks.map_or(self.load.mem, |(_, mem)| mem)).max(0.0)
    }

    fn figure(&self, sort: Sort) -> f64 {
        match sort {
            Sort::Cpu => self.load.cpu * self.load.maxcpu,
            Sort::Memory => self.load.mem,
            Sort::Disk => self.load.disk_rate,
            Sort::Network => self.load.network_rate,
            Sort::IdleMemory => self.idle_memory(),
        }
    }

    fn render(&self) -> Value {
        let row = self.row;
        let load = self.load;
        let figures = json!({
            "vmid": row.vmid(), "name": row.name, "type": row.guest.kind, "node": row.node(), "status": row.status,
            "cpu": rounded(load.cpu), "maxcpu": load.maxcpu as u64, "cores_used": rounded(self.figure(Sort::Cpu)),
            "mem": load.mem as u64, "maxmem": load.maxmem as u64, "idle_memory": self.idle_memory() as u64,
            "disk_rate": load.disk_rate as u64, "network_rate": load.network_rate as u64,
        });
        merged(
            figures,
            json!(self.peaks.map(|(cpu, mem)| json!({ "cpu_peak": rounded(cpu), "mem_peak": mem as u64 }))),
        )
    }
}

pub(super) struct Ranking<'a> {
    sort: Sort,
    timeframe: Option<&'a str>,
    entries: Vec<Entry<'a>>,
    /// Which guests were ranked, and what their figures mean.
    extent: String,
}

impl<'a> Ranking<'a> {
    /// From the inventory alone.
    pub(super) fn now(guests: &'a [GuestRow], sort: Sort) -> Self {
        let running =
            guests.iter().filter(|row| !row.is_template && !matches!(&*row.status, "stopped" | "unknown"));
        let entries = sorted(running.map(Entry::now).collect(), sort);
        let extent = format!(
            "Ranked the {} of {} that run. Rates are bytes a second, as a mean since each guest's start.",
            entries.len(),
            counted(guests.len(), "guest")
        );
        Self { sort, timeframe: None, entries, extent }
    }

    /// Each guest's history costs a request. If there are more than `most` guests, only those with the highest
    /// present load are read.
    pub(super) async fn over(
        pve: &Reader,
        guests: &'a [GuestRow],
        sort: Sort,
        timeframe: &'a str,
        most: Option<usize>,
    ) -> Self {
        let most = most.unwrap_or(DEFAULT_MAX_GUESTS);
        let mut candidates =
            sorted(guests.iter().filter(|row| !row.is_template).map(Entry::now).collect(), sort);
        // All the memory of a stopped guest looks idle.
        candidates.sort_by_key(|entry| entry.row.uptime == 0);
        let total = candidates.len();
        let rows: Vec<_> = candidates.into_iter().take(most).map(|entry| entry.row).collect();
        let each = pve.model().each(rows).until(Instant::now() + PATIENCE);
        let history = |row: &'a GuestRow| async move {
            pve.get(row.guest.at(&["rrddata"]).with("timeframe", timeframe)).await.map(mean_and_peaks)
        };
        let replies = each.read(history).await;
        let mut entries = Vec::new();
        let mut read = 0;
        let mut failures = Vec::new();
        for (row, reply) in replies {
            match reply {
                Err(error) if !error.is(Cause::NoSamples) => failures.push((row, error)),
                reply => {
                    read += 1;
                    entries.extend(reply.ok().flatten().map(|(load, peaks)| Entry {
                        row,
                        load,
                        peaks: Some(peaks),
                    }));
                }
            }
        }
        if let Some((row, error)) = failures.first() {
            let guests = counted(failures.len(), "guest");
            let first = row.label();
            pve.warn(format!("The history of {guests} could not be read. {first}: {error}"));
        }
        let bound = match (total > most, read < total) {
            (true, _) => format!(": those highest now, as `max_guests` is {most}"),
            (_, true) => "; the rest failed or came too late".to_owned(),
            _ => String::new(),
        };
        let extent = format!(
            "Read {read} of {}{bound}. Ranked the {} that ran in that time. Figures are means, rates bytes a second, \
             and idle_memory is maxmem less mem_peak. A sample is itself a mean, of a minute or more.",
            counted(total, "guest"),
            entries.len()
        );
        Self { sort, timeframe: Some(timeframe), entries: sorted(entries, sort), extent }
    }

    pub(super) fn render(&self, rows: usize) -> Value {
        let head = json!({
            "sort": self.sort, "timeframe": self.timeframe.unwrap_or("now"), "extent": self.extent,
            "total": self.entries.len(),
        });
        merged(head, listing("guests", self.entries.iter().take(rows).map(Entry::render).collect()))
    }
}

/// The sort is stable, so equals stay in the order of their ids.
fn sorted(mut entries: Vec<Entry>, sort: Sort) -> Vec<Entry> {
    entries.sort_by(|a, b| b.figure(sort).total_cmp(&a.figure(sort)));
    entries
}

/// `None` for a guest that never ran in that time.
fn mean_and_peaks(samples: Value) -> Option<(Load, (f64, f64))> {
    let series = series(samples.as_array()?);
    let of = |key: &str| series.get(key).copied().unwrap_or_default();
    let cpu = *series.get("cpu")?;
    let mem = of("mem");
    let load = Load {
        cpu: cpu.mean,
        maxcpu: of("maxcpu").latest,
        mem: mem.mean,
        maxmem: of("maxmem").latest,
        disk_rate: of("diskread").mean + of("diskwrite").mean,
        network_rate: of("netin").mean + of("netout").mean,
    };
    Some((load, (cpu.peak, mem.peak)))
}
