//! `generated:GUESTS[:NODES]`: a healthy cluster of any size, the same on every run.

use std::ops::RangeInclusive;

use crate::error::Error;
use crate::state::Cluster;
use crate::state::backup::archive_size;
use crate::state::guest::{Guest, Kind, Power, Snapshot, Vmid};
use crate::state::node::Node;
use crate::state::tasks::Task;
use crate::state::values::{Props, Size, Time};
use crate::state::volumes::{SHARED, Volume};

const GUESTS: RangeInclusive<u32> = 0..=10_000;
const NODES: RangeInclusive<u32> = 1..=64;
const HOUR: i64 = 3600;
const LAST_BACKUP: Time = Time(Time::START.0 - 10 * HOUR);

/// All that does not depend on the size.
const SKELETON: &str = include_str!("../../clusters/generated.toml");

struct Role {
    name: &'static str,
    kind: Kind,
    pool: Option<&'static str>,
    tags: &'static str,
    running: bool,
    memory_gib: u64,
    disk_gib: u64,
    storage: &'static str,
}

const fn role(name: &'static str, kind: Kind, tags: &'static str, memory_gib: u64, disk_gib: u64) -> Role {
    Role { name, kind, pool: None, tags, running: true, memory_gib, disk_gib, storage: "local-lvm" }
}

/// The last digit of a guest's id picks its role.
const ROLES: [Role; 10] = [
    Role { pool: Some("prod"), storage: "nas", ..role("web", Kind::Qemu, "prod;web", 4, 32) },
    Role { pool: Some("prod"), ..role("db", Kind::Qemu, "db;prod", 8, 128) },
    Role { pool: Some("dev"), storage: "nas", ..role("ci", Kind::Qemu, "dev", 4, 48) },
    Role { pool: Some("prod"), ..role("proxy", Kind::Lxc, "prod;web", 1, 8) },
    Role { pool: Some("dev"), ..role("preview", Kind::Lxc, "dev;web", 1, 8) },
    Role { pool: Some("prod"), storage: "nas", ..role("app", Kind::Qemu, "prod", 4, 40) },
    role("dns", Kind::Lxc, "infra", 1, 4),
    Role { pool: Some("dev"), ..role("staging", Kind::Qemu, "dev", 2, 32) },
    Role { pool: Some("dev"), running: false, ..role("sandbox", Kind::Lxc, "dev", 2, 16) },
    Role { running: false, ..role("spare", Kind::Qemu, "", 2, 16) },
];

/// `size` is what follows `generated:`.
pub(super) fn generate(size: &str) -> Result<Cluster, Error> {
    let (guests, nodes) = size.split_once(':').map_or((size, None), |(guests, nodes)| (guests, Some(nodes)));
    let guests = count(guests, "guests", GUESTS)?;
    let usual = guests.div_ceil(100).clamp(3, 32);
    let nodes = nodes.map_or(Ok(usual), |nodes| count(nodes, "nodes", NODES))?;
    let mut cluster = Cluster::parse(SKELETON, "generated")?;
    for index in 0..nodes {
        let first_id = |index: u32| 100 + (index * guests).div_ceil(nodes);
        add_node(&mut cluster, &format!("pve{}", index + 1), first_id(index)..first_id(index + 1));
    }
    if nodes == 1 {
        cluster.name = None;
    }
    cluster.complete(&Cluster::default()).map_err(|mistake| Error::Cluster(mistake.to_string()))?;
    size_storages(&mut cluster);
    Ok(cluster)
}

fn count(text: &str, what: &str, allowed: RangeInclusive<u32>) -> Result<u32, Error> {
    text.trim().replace([',', '_'], "").parse().ok().filter(|count| allowed.contains(count)).ok_or_else(|| {
        Error::Cluster(format!(
            "a generated cluster has {} to {} {what}, not `{text}`; write generated:GUESTS or generated:GUESTS:NODES",
            allowed.start(),
            allowed.end()
        ))
    })
}

/// Each node has room for its guests twice over, so that another can be drained onto it.
fn add_node(cluster: &mut Cluster, name: &str, ids: std::ops::Range<Vmid>) {
    let mut log = vec!["INFO: starting new backup job: vzdump --all 1 --storage nas --compress zstd".into()];
    let mut memory_gib = 4;
    for (vmid, role) in ids.clone().zip(ROLES.iter().cycle().skip(ids.start as usize % ROLES.len())) {
        let guest = guest(vmid, role, name);
        memory_gib += if role.running { role.memory_gib } else { 0 };
        if !guest.is_template() {
            add_backups(cluster, vmid, role);
            log.push(format!("INFO: Starting Backup of VM {vmid} ({})", role.kind.name()));
            log.push(format!("INFO: Finished Backup of VM {vmid} (00:00:20)"));
        }
        cluster.guests_mut(role.kind).untracked().insert(vmid, guest);
    }
    log.push("INFO: Backup job finished successfully".into());
    let endtime = Some(LAST_BACKUP.plus(HOUR));
    let upid = format!("UPID:{name}:00001000:00010000:{:08X}:vzdump::root@pam:", LAST_BACKUP.0);
    cluster.tasks.insert(upid, Task { exitstatus: Some("OK".into()), endtime, log, ..Task::default() });

    let node = Node {
        maxcpu: (ids.len() as u32).next_power_of_two().clamp(16, 256),
        maxmem: Size::gib((memory_gib * 3).next_multiple_of(64)),
        mem: Size::gib(memory_gib),
        cpu: f64::from(8 + ids.start % 23) / 100.0,
        ..Node::default()
    };
    cluster.nodes.insert(name.into(), node);
    let places = cluster.volumes.untracked();
    let files = places.get("pve1").into_iter().flatten().filter(|(volid, _)| volid.starts_with("local:"));
    let files = files.map(|(volid, file)| (volid.clone(), file.clone())).collect();
    places.insert(name.into(), files);
}

fn guest(vmid: Vmid, role: &Role, node: &str) -> Guest {
    let template = vmid % 100 == 99;
    let (stem, name) = if template { ("base", "template") } else { ("vm", role.name) };
    let disk = match role.storage {
        "nas" => format!("nas:{vmid}/{stem}-{vmid}-disk-0.qcow2,size={}G", role.disk_gib),
        storage => format!("{storage}:{stem}-{vmid}-disk-0,size={}G", role.disk_gib),
    };
    let mac = format!("BC:24:11:00:{:02X}:{:02X}", vmid >> 8, vmid & 0xFF);
    let mut config = match role.kind {
        Kind::Qemu => Props::parse("ostype=l26,scsihw=virtio-scsi-single,boot=order=scsi0,agent=1", ""),
        Kind::Lxc => Props::parse("ostype=debian,arch=amd64,unprivileged=1,swap=512", ""),
    };
    let nic = match role.kind {
        Kind::Qemu => format!("virtio={mac},bridge=vmbr0"),
        Kind::Lxc => format!("name=eth0,bridge=vmbr0,hwaddr={mac},ip=dhcp,type=veth"),
    };
    config.set("net0", nic);
    config.set(role.kind.pick("scsi0", "rootfs"), disk);
    config.set(role.kind.name_key(), format!("{name}-{vmid}"));
    config.set("memory", role.memory_gib * 1024);
    config.set("cores", role.memory_gib.div_ceil(2));
    if !role.tags.is_empty() {
        config.set("tags", role.tags);
    }
    let flags = [("template", template), ("onboot", role.running && role.pool != Some("dev"))];
    flags.into_iter().filter(|(_, set)| *set).for_each(|(key, _)| config.set(key, 1));
    let mut guest = Guest {
        node: node.into(),
        status: if role.running { Power::Running } else { Power::Stopped },
        pool: role.pool.map(String::from),
        config,
        ..Guest::default()
    };
    if matches!(role.name, "staging" | "sandbox") {
        let time = Time::START.plus(-HOUR * i64::from(24 + vmid % 120));
        let snapshot = Snapshot { time, description: "Fresh install".into(), ..Snapshot::default() };
        guest.snapshots.insert("clean".into(), snapshot);
        guest.config.set("parent", "clean");
    }
    guest
}

/// One from last night on the NAS, and an older one on the backup server.
fn add_backups(cluster: &mut Cluster, vmid: Vmid, role: &Role) {
    let disk = Size::gib(role.disk_gib);
    for (id, time, size) in
        [("nas", LAST_BACKUP, archive_size(disk)), ("pbs", LAST_BACKUP.plus(-96 * HOUR), disk)]
    {
        let Some(storage) = cluster.storage.get(id) else { continue };
        let volid = storage.backup_id(id, role.kind, vmid, time, "zstd");
        let backup = Volume { size, notes: Some(format!("{}-{vmid}", role.name)), ..Volume::default() };
        cluster.volumes.untracked().entry(SHARED.into()).or_default().insert(volid, backup);
    }
}

/// A third full at most. Shared storages state their `used`, which spares each request a sum over all guests.
fn size_storages(cluster: &mut Cluster) {
    for id in ["local-lvm", "nas", "pbs"] {
        let sum = |place| cluster.volumes.on(place, id).map(|(_, volume)| volume.size.0).sum::<u64>();
        let used = cluster.nodes.keys().map(String::as_str).chain([SHARED]).map(sum).max().unwrap_or(0);
        if let Some(storage) = cluster.storage.get_mut(id) {
            storage.total = Some(Size((used * 3 + 1).next_multiple_of(Size::gib(1024).0)));
            storage.used = storage.shared.then_some(Size(used));
        }
    }
}
