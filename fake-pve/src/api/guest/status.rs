//! What guests are doing: the lists of a node, `status/current`, metrics and container interfaces.

use serde_json::Value;

use super::vm_status;
use crate::api::param::{Param, choice, flag};
use crate::api::{Call, Route, joined, row};
use crate::error::{ApiError, ApiResult};
use crate::state::State;
use crate::state::figures::{REPORT_INTERVAL, spread};
use crate::state::guest::{Guest, Kind, Power, Vmid};
use crate::state::values::{Props, Size, Version, key_index};

const CURRENT: Route =
    Route::get("/nodes/{node}/qemu/{vmid}/status/current", current).needs_on_guest("VM.Audit");
const METRICS: Route = Route::get("/nodes/{node}/qemu/{vmid}/rrddata", metrics)
    .needs_on_guest("VM.Audit")
    .unproxied()
    .params(RRD_PARAMS);
pub(crate) const RRD_PARAMS: &[Param] =
    &[choice("timeframe", "hour day week month year").required(), choice("cf", "AVERAGE MAX")];

pub(crate) const ROUTES: &[Route] = &[
    Route::get("/nodes/{node}/qemu", list).params(&[flag("full")]),
    Route::get("/nodes/{node}/lxc", list),
    CURRENT,
    CURRENT.at("/nodes/{node}/lxc/{vmid}/status/current"),
    METRICS,
    METRICS.at("/nodes/{node}/lxc/{vmid}/rrddata"),
    Route::get("/nodes/{node}/lxc/{vmid}/interfaces", interfaces).needs_on_guest("VM.Audit"),
];

fn list(state: &mut State, call: &Call) -> ApiResult {
    let kind = call.kind();
    // Proxmox lists them in no order.
    let guests = state.guests(kind).iter().rev().filter(|(vmid, guest)| {
        guest.node == call.node() && state.allows(&call.who, &format!("/vms/{vmid}"), "VM.Audit")
    });
    Ok(guests.map(|(vmid, guest)| summary(state, kind, *vmid, guest, call.flag("full"))).collect())
}

fn current(state: &mut State, call: &Call) -> ApiResult {
    let at = call.guest();
    let guest = state.guest(&at)?;
    let ha = match state.managed_by_ha(at.kind, at.vmid) {
        Some(resource) => {
            let group = resource.options.text("group").filter(|_| state.version == crate::Version::V8);
            row! { "managed": 1, "state": state.ha_state(&at.kind.service_id(at.vmid)), "group": group }
        }
        None => row! { "managed": 0 },
    };
    let extras = row! { "ha": ha, "agent": guest.agent_enabled().then_some(1) };
    let extras = joined(extras, at.kind.pick(vm_status::display(guest), Value::Null));
    Ok(joined(summary(state, at.kind, at.vmid, guest, true), extras))
}

/// `full` adds what only QEMU itself can tell.
fn summary(state: &State, kind: Kind, vmid: Vmid, guest: &Guest, full: bool) -> Value {
    let running = guest.is_running();
    let common = row! {
        "vmid": vmid, "name": guest.name(kind, vmid), "status": if running { "running" } else { "stopped" },
        "cpus": guest.cpus(), "pid": running.then_some(vmid % 100_000 + 2000), "tags": guest.config.text("tags"),
        "lock": guest.lock(), "template": guest.is_template().then_some(1),
    };
    let mut row = joined(common, Figures::of(state, kind, vmid, guest).row());
    if running && state.version == Version::V9 {
        for (key, percent) in pressures(guest) {
            row[key] = kind.pick(perl_number(percent), format!("{percent:.2}").into());
        }
    }
    let particular = match kind {
        Kind::Lxc => {
            row! { "type": "lxc", "swap": 0, "maxswap": Size::mib(guest.config.number("swap").unwrap_or(0)) }
        }
        Kind::Qemu if !full => vm_status::configured(guest),
        Kind::Qemu if !running => joined(vm_status::configured(guest), row! { "qmpstatus": "stopped" }),
        Kind::Qemu => {
            joined(vm_status::configured(guest), vm_status::devices(state.version, vmid, guest, &row))
        }
    };
    // These are in the cluster's inventory for every guest, but not here.
    let absent: &[_] = match kind {
        Kind::Lxc => &["memhost"],
        Kind::Qemu if state.version == Version::V9 && !(full && running) => &["diskread", "diskwrite"],
        Kind::Qemu => &[],
    };
    if let Some(members) = row.as_object_mut() {
        members.retain(|key, _| !absent.contains(&key.as_str()));
    }
    joined(row, particular)
}

fn pressures(guest: &Guest) -> impl Iterator<Item = (String, f64)> {
    let kinds = ["cpufull", "cpusome", "iofull", "iosome", "memoryfull", "memorysome"];
    kinds
        .into_iter()
        .map(|kind| (format!("pressure{kind}"), guest.pressure.get(kind).copied().unwrap_or(0.0)))
}

/// Perl writes a zero without a decimal point.
fn perl_number(number: f64) -> Value {
    if number == 0.0 { 0.into() } else { number.into() }
}

/// A guest's measurements. Those that the cluster file leaves out follow from its id, so that runs repeat.
pub(crate) struct Figures {
    cpu: f64,
    mem: u64,
    memhost: Option<u64>,
    maxmem: Size,
    disk: u64,
    maxdisk: Size,
    uptime: u64,
    /// Bytes a second, from which all traffic is scaled.
    rate: u64,
}

impl Figures {
    pub(crate) fn of(state: &State, kind: Kind, vmid: Vmid, guest: &Guest) -> Self {
        let (maxmem, maxdisk, spread) = (guest.max_memory(), guest.boot_disk_size(), spread(vmid));
        let if_running = |figure: u64| if guest.is_running() { figure } else { 0 };
        let mem = guest.memory_in_use(vmid);
        Self {
            cpu: if guest.status == Power::Running {
                guest.cpu.unwrap_or((4 + spread) as f64 / 1024.0)
            } else {
                0.0
            },
            mem,
            memhost: (state.version == Version::V9).then_some(kind.pick(mem, 0)),
            maxmem,
            disk: kind.pick(0, if_running(maxdisk.0 / 100 * (15 + spread))),
            maxdisk,
            uptime: guest.uptime(state.now).unsigned_abs(),
            rate: if_running(300 + 50 * spread),
        }
    }

    pub(crate) fn row(&self) -> Value {
        let traffic = self.rate * self.uptime;
        row! {
            "cpu": perl_number(self.cpu), "mem": self.mem, "memhost": self.memhost, "maxmem": self.maxmem, "disk": self.disk,
            "maxdisk": self.maxdisk, "uptime": self.uptime, "netin": traffic * 2, "netout": traffic,
            "diskread": traffic * 3, "diskwrite": traffic * 8,
        }
    }
}

/// The times of an RRD's rows, oldest first.
pub(crate) fn sample_times(state: &State, timeframe: &str) -> impl Iterator<Item = i64> + use<> {
    let (step, count) = match (state.version, timeframe) {
        (Version::V9, "hour") => (60, 60),
        (Version::V9, "day") => (60, 1440),
        (Version::V9, "week") => (1800, 336),
        (Version::V9, "month") => (1800, 1440),
        (Version::V9, "decade") => (604_800, 570),
        (Version::V9, _) => (21_600, 1440),
        (Version::V8, "hour") => (60, 70),
        (Version::V8, "day") => (1800, 70),
        (Version::V8, "week") => (10_800, 70),
        (Version::V8, "month") => (43_200, 70),
        (Version::V8, _) => (604_800, 70),
    };
    let newest = state.now.0 / step * step;
    (0..count).rev().map(move |age| newest - age * step)
}

/// The factor by which a sample of an RRD differs from the present load.
pub(crate) fn swing(call: &Call, time: i64) -> f64 {
    if call.text("cf") == Some("MAX") { 1.5 } else { 0.75 + (time / 60 % 11) as f64 / 20.0 }
}

/// The RRD file is made by the node's first report of the guest.
fn metrics(state: &mut State, call: &Call) -> ApiResult {
    let (kind, vmid) = (call.kind(), call.vmid());
    let guest = state.guests(kind).get(&vmid).filter(|guest| !guest.is_placeholder());
    let created = state.created.get(&vmid).copied().or_else(|| guest?.meta_ctime());
    let is_reported = created.is_none_or(|created| state.now.since(created) >= REPORT_INTERVAL);
    let guest = guest.filter(|_| is_reported).ok_or_else(|| {
        let folder = if state.version == Version::V8 { "pve2-vm" } else { "pve-vm-9.0" };
        ApiError::failed(format!(
            "RRD error: rrdcached@unix:/var/run/rrdcached.sock: rrd_fetch_r failed: \
             opening '/var/lib/rrdcached/db/{folder}/{vmid}': No such file or directory"
        ))
    })?;
    let figures = Figures::of(state, kind, vmid, guest);
    let rows = sample_times(state, call.given("timeframe")).map(|time| {
        if created.is_some_and(|created| time < created.0) {
            return row! { "time": time };
        }
        let limits = row! { "time": time, "maxcpu": guest.cpus(), "maxmem": figures.maxmem, "maxdisk": figures.maxdisk, "disk": figures.disk };
        // There are no samples from while it was off.
        if guest.started.is_none_or(|started| time < started.0) {
            return limits;
        }
        let swing = swing(call, time);
        let (mem, rate) = (figures.mem as f64 * (0.9 + swing / 15.0), figures.rate as f64 * swing);
        let mut row = joined(limits, row! {
            "cpu": figures.cpu * swing, "mem": mem, "memhost": figures.memhost.filter(|_| kind == Kind::Qemu),
            "netin": rate * 2.0, "netout": rate, "diskread": rate * 3.0, "diskwrite": rate * 8.0,
        });
        for (key, percent) in pressures(guest).filter(|_| state.version == Version::V9) {
            row[key] = perl_number(percent);
        }
        row
    });
    Ok(rows.collect())
}

fn interfaces(state: &mut State, call: &Call) -> ApiResult {
    let guest = state.guest(&call.guest())?;
    if !guest.is_running() {
        return Ok(Value::Null);
    }
    let mut rows = vec![interface("lo", "00:00:00:00:00:00", Some("127.0.0.1/8"), "::1/128")];
    let mut leased = Some(format!("{}/24", guest.address(call.vmid())));
    for (_, nic) in guest.config.iter().filter(|(key, _)| key_index(key, "net").is_some()) {
        let (nic, lease) = (Props::parse(nic, "name"), leased.take());
        let ipv4 = nic.text("ip").and_then(|ip| if ip.contains('/') { Some(ip) } else { lease.as_deref() });
        let mac = nic.text("hwaddr").unwrap_or_default().to_lowercase();
        let link_local = format!("fe80::be24:11ff:fe00:{:x}/64", call.vmid() % 0x1_0000);
        rows.push(interface(nic.text("name").unwrap_or("eth0"), &mac, ipv4, &link_local));
    }
    Ok(rows.into())
}

fn interface(name: &str, mac: &str, ipv4: Option<&str>, ipv6: &str) -> Value {
    let addresses = [("inet", ipv4), ("inet6", Some(ipv6))].into_iter().filter_map(|(family, network)| {
        let (address, prefix) = network?.split_once('/')?;
        Some(row! { "ip-address": address, "ip-address-type": family, "prefix": prefix })
    });
    row! {
        "name": name, "hwaddr": mac, "hardware-address": mac, "inet": ipv4, "inet6": ipv6,
        "ip-addresses": addresses.collect::<Vec<_>>(),
    }
}
