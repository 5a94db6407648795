//! What is read of each guest. Each node goes through its guests at its own pace, so one that hangs holds up no other.

use std::{collections::BTreeMap, sync::Arc};

use futures::future::join_all;

use crate::{
    error::Cause,
    tools::{
        common::{ConfigSummary, GuestRow, counted, machine_of, prelude::*},
        health::{
            need::Need,
            survey::{NO_TIME, Survey},
        },
    },
};

/// These are always full.
const READ_ONLY_TYPES: [&str; 6] = ["squashfs", "iso9660", "udf", "erofs", "cdfs", "cramfs"];
const MOST_MOUNTS: usize = 8;
/// The seconds that a VM may take to start its agent.
const TIME_TO_BOOT: i64 = 300;

#[derive(Default)]
pub(crate) struct GuestFacts {
    pub configs: BTreeMap<Vmid, Arc<ConfigSummary>>,
    /// The oldest first.
    pub snapshots: BTreeMap<Vmid, Vec<Snapshot>>,
    pub agents: BTreeMap<Vmid, Agent>,
    /// Of the guests that run.
    pub load: BTreeMap<Vmid, GuestLoad>,
    /// How far `max_guests` let the reading get, if it cut it short.
    pub extent: Option<String>,
}

pub(crate) struct Snapshot {
    pub name: String,
    pub time: Option<i64>,
    /// Empty unless a rule needs the configs of snapshots.
    pub machine: String,
}

pub(crate) enum Agent {
    /// The fullest first.
    Mounts(Vec<Mount>),
    /// It answers, but lists no file systems, and gives this reason.
    Refuses(String),
    Silent,
}

pub(crate) struct Mount {
    pub path: String,
    pub used: f64,
    pub total: f64,
}

/// What the inventory lacks of a running guest's figures.
pub(crate) struct GuestLoad {
    /// A container's root file system.
    pub root: Option<Mount>,
    pub pressure: [Option<f64>; 3],
}

pub(super) async fn read(survey: &Survey<'_>, max_guests: Option<usize>) -> GuestFacts {
    let mut facts = GuestFacts::default();
    let mut chosen: Vec<&GuestRow> = (survey.guests.iter())
        .filter(|row| survey.wants(Need::Configs) && !row.is_template && !survey.is_offline(row.node()))
        .collect();
    if let Some(most) = max_guests.filter(|most| *most < chosen.len()) {
        let extent = format!("Read {most} of {}. `max_guests` is {most}.", chosen.len());
        survey.missed(Need::Configs, counted(chosen.len() - most, "guest"), &extent);
        facts.extent = Some(extent);
        chosen.truncate(most);
    }
    let mut by_node: BTreeMap<&str, Vec<&GuestRow>> = BTreeMap::new();
    for row in chosen {
        by_node.entry(row.node()).or_default().push(row);
    }
    let mut reads = Vec::new();
    for rows in by_node.into_values() {
        reads.push(on_node(survey, rows));
    }
    let (load, of_nodes) =
        tokio::join!(survey.on_nodes(Need::GuestLoad, |node| load_on(survey, node)), join_all(reads));
    facts.load.extend(load.into_values().flatten());
    for of_node in of_nodes {
        facts.configs.extend(of_node.configs);
        facts.snapshots.extend(of_node.snapshots);
        facts.agents.extend(of_node.agents);
    }
    facts
}

/// The agents come last and one at a time, since a dead one takes seconds to fail.
async fn on_node(survey: &Survey<'_>, rows: Vec<&GuestRow>) -> GuestFacts {
    let (pve, model) = (survey.pve, survey.pve.model());
    let read = model.each(rows.clone()).until(survey.deadline).read(|row| ConfigSummary::of(pve, &row.guest));
    let configs = answered(survey, Need::Configs, &rows, read.await);

    let (mut with_snapshots, mut with_agent) = (Vec::new(), Vec::new());
    for row in rows {
        let Some(config) = configs.get(&row.vmid()) else { continue };
        if config.may_have_snapshots && survey.wants(Need::Snapshots) {
            with_snapshots.push(row);
        }
        if config.has_agent && row.status == "running" && survey.wants(Need::Agents) && may_ask(survey, row) {
            with_agent.push(row);
        }
    }
    let read =
        model.each(with_snapshots.clone()).until(survey.deadline).read(|row| snapshots_of(survey, row));
    let snapshots = answered(survey, Need::Snapshots, &with_snapshots, read.await);
    let read =
        model.each(with_agent.clone()).until(survey.deadline).one_at_a_time().read(|row| ask_agent(pve, row));
    let agents = answered(survey, Need::Agents, &with_agent, read.await);
    GuestFacts { configs, snapshots, agents, ..GuestFacts::default() }
}

/// The replies of those guests of one node that were read. Notes the rest.
fn answered<T>(
    survey: &Survey,
    need: Need,
    asked: &[&GuestRow],
    replies: Vec<(&GuestRow, Result<T>)>,
) -> BTreeMap<Vmid, T> {
    if let Some(row) = asked.first().filter(|_| replies.len() < asked.len()) {
        survey.missed(need, format!("node {}", row.node()), NO_TIME);
    }
    let kept = replies.into_iter().filter_map(|(row, reply)| {
        Some((row.vmid(), reply.inspect_err(|error| survey.missed(need, row.label(), &error.message)).ok()?))
    });
    kept.collect()
}

fn may_ask(survey: &Survey, row: &GuestRow) -> bool {
    let privilege = if survey.is_before_pve_9 { "VM.Monitor" } else { "VM.GuestAgent.Audit" };
    let path = format!("/vms/{}", row.vmid());
    let is_held =
        [privilege, "VM.GuestAgent.Unrestricted"].iter().any(|name| survey.rights.holds(&path, name));
    if !is_held {
        survey.missed(Need::Agents, "the agents of VMs", survey.rights.lack("/vms", privilege));
    }
    is_held
}

async fn snapshots_of(survey: &Survey<'_>, row: &GuestRow) -> Result<Vec<Snapshot>> {
    let model = survey.pve.model();
    let mut snapshots = Vec::new();
    for listed in model.read_list(row.guest.at(&["snapshot"]), &["snaptime", "name"]).await? {
        let name = listed.text("name").to_owned();
        if name == "current" {
            continue;
        }
        let mut machine = String::new();
        if survey.wants(Need::SnapshotConfigs) && row.guest.kind == GuestKind::Qemu {
            machine = machine_of(
                &model.read_object(row.guest.at(&["config"]).with("snapshot", name.as_str())).await?,
            );
        }
        snapshots.push(Snapshot { name, time: listed.integer("snaptime"), machine });
    }
    Ok(snapshots)
}

async fn ask_agent(pve: &Reader, row: &GuestRow) -> Result<Agent> {
    let answer = match pve.model().read_object(row.guest.at(&["agent", "get-fsinfo"])).await {
        Err(error) if error.is(Cause::AgentNotRunning) && row.uptime >= TIME_TO_BOOT => {
            return Ok(Agent::Silent);
        }
        Err(error) if error.is(Cause::AgentFailed) => return Ok(Agent::Refuses(error.message)),
        answer => answer?,
    };
    let Some(listed) = answer["result"].as_array() else {
        return Ok(Agent::Refuses(answer["result"]["error"].text("desc").to_owned()));
    };
    let writable =
        listed.iter().filter(|mount| !READ_ONLY_TYPES.contains(&&*mount.text("type").to_lowercase()));
    let mut mounts: Vec<Mount> = writable
        .filter_map(|mount| {
            Mount::new(mount.text("mountpoint"), mount.number("used-bytes"), mount.number("total-bytes"))
        })
        .collect();
    mounts.sort_by(|a, b| b.share().total_cmp(&a.share()));
    mounts.truncate(MOST_MOUNTS);
    mounts.shrink_to_fit();
    Ok(Agent::Mounts(mounts))
}

/// A node's own lists have the figures of all of its guests.
async fn load_on(survey: &Survey<'_>, node: String) -> Result<Vec<(Vmid, GuestLoad)>> {
    let mut found = Vec::new();
    for kind in [GuestKind::Lxc, GuestKind::Qemu] {
        let runs_here =
            |row: &GuestRow| row.guest.kind == kind && row.node() == node && row.status == "running";
        // PVE 8 tells nothing there of a VM that the inventory lacks.
        if (kind == GuestKind::Qemu && survey.is_before_pve_9) || !survey.guests.iter().any(runs_here) {
            continue;
        }
        for row in survey.pve.model().read_list(api!["nodes", node, kind.api_name()], &[]).await? {
            let Some(vmid) = row.vmid().filter(|_| row["status"] == "running") else { continue };
            let root =
                Mount::new("/", row.number("disk"), row.number("maxdisk")).filter(|_| kind == GuestKind::Lxc);
            found.push((vmid, GuestLoad { root, pressure: pressure_in(&row) }));
        }
    }
    Ok(found)
}

/// What PVE 9 measures the pressure on: the percentage of time that work has to wait for it.
pub(crate) const RESOURCES: [&str; 3] = ["cpu", "io", "memory"];

/// For each of the [`RESOURCES`], from a guest's figures or a node's sample.
pub(crate) fn pressure_in(figures: &Value) -> [Option<f64>; 3] {
    RESOURCES.map(|resource| figures.number(&format!("pressure{resource}some")))
}

impl Mount {
    fn new(path: &str, used: Option<f64>, total: Option<f64>) -> Option<Self> {
        Some(Self { path: format!("{path:.80}"), used: used?, total: total.filter(|total| *total > 0.0)? })
    }

    pub(crate) fn share(&self) -> f64 {
        self.used / self.total
    }
}

impl GuestFacts {
    /// Those of a guest's file systems that were measured.
    pub(crate) fn mounts(&self, vmid: Vmid) -> &[Mount] {
        match self.agents.get(&vmid) {
            Some(Agent::Mounts(mounts)) => mounts,
            _ => self.load.get(&vmid).map(|load| load.root.as_slice()).unwrap_or_default(),
        }
    }
}
