//! Whether HA could keep its guests running if their node failed.

use itertools::Itertools;

use super::prelude::*;
use crate::{
    pve::ha,
    tools::{
        common::{ConfigSummary, GuestRow, Moved, Site, Stranded},
        health::fixes,
    },
};

const NEEDS: &[Need] = &[
    Need::Configs,
    Need::Storages,
    Need::Figures,
    Need::Status,
    Need::Bridges,
    Need::Peers,
    Need::HaRules,
    Need::ReplicationJobs,
];

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: "ha_cannot_fail_over",
        check: Check::Ha,
        severity: Severity::Warning,
        problem: "HA guest could start on no other node",
        when: "Each other node is ruled out: by a local disk without a replica there, a device or path of its own node, a missing storage, bridge, mapped device or snippet, too few CPUs, or an HA rule or group",
        next_step: "HA cannot recover it when its node fails. Put its disks on shared storage or replicate them, or mend what the evidence names.",
        needs: NEEDS,
        run: cannot_start_elsewhere,
    },
    Rule {
        id: "ha_no_memory",
        check: Check::Ha,
        severity: Severity::Warning,
        problem: "HA guest would not fit on the other nodes",
        when: "With the larger HA guests of its node placed first, no node on which it could start has enough free memory",
        next_step: "Keep enough memory free on the other nodes for all HA guests of one node.",
        needs: NEEDS,
        run: no_room,
    },
    Rule {
        id: "ha_host_cpu",
        check: Check::Ha,
        severity: Severity::Warning,
        problem: "HA guest has its host's CPU, and another node has a different one",
        when: "It has `cpu: host` or `max`, and a node that HA may choose has another CPU model",
        next_step: "Moving it there while it runs, as maintenance does, can crash it. Give it a type that all nodes have, such as x86-64-v3.",
        needs: NEEDS,
        run: host_cpu,
    },
    Rule {
        id: "ha_local_iso",
        check: Check::Ha,
        severity: Severity::Warning,
        problem: "HA guest has an ISO image from a local storage in its drive",
        when: "The image is on a storage that is not shared",
        next_step: "It cannot be moved, and starts only on nodes that have the same file. Eject the image.",
        needs: NEEDS,
        run: local_iso,
    },
];

/// The guests that HA would recover.
fn managed(facts: &Facts) -> impl Iterator<Item = (&GuestRow, &ConfigSummary)> {
    let is_recovered = |row: &GuestRow| ha::is_managed(&row.hastate) && row.hastate != "disabled";
    facts.configs().filter(move |(row, _)| is_recovered(row) && facts.is_reporting(row.node()))
}

/// `None` if the replication jobs could not be read, without which every replicated disk would seem to be lost.
fn site(facts: &Facts) -> Option<Site> {
    let jobs = facts.of_cluster.replication_jobs.as_ref()?;
    let mut site = Site::new(&facts.inventory.nodes, &facts.inventory.storage_states, jobs);
    for (node, host) in &mut site.hosts {
        let status = facts.of_nodes.status.get(node);
        host.bridges = facts.of_nodes.bridges.get(node).cloned();
        host.cpu_model = status.and_then(|status| status["cpuinfo"]["model"].as_str()).map(String::from);
        host.free_memory = host.free_memory.map(|free| free + facts.zfs_cache(node));
    }
    Some(site)
}

/// Why HA's rules or groups keep the guest off this node, if they do. `others` are all nodes but its own.
fn forbidden(facts: &Facts, vmid: Vmid, node: &str, others: &[&str], moved: &Moved) -> Option<String> {
    let rules = facts.of_cluster.ha_rules.as_ref()?;
    if rules.priority_of_group(vmid, node).is_none() {
        return Some("its HA rule or group does not allow it there".to_owned());
    }
    rules.affinities.objection(vmid, node, &facts.inventory.guests, others, moved)
}

fn other_nodes<'a>(site: &'a Site, node: &str) -> Vec<&'a str> {
    site.hosts.keys().map(String::as_str).filter(|other| *other != node).collect()
}

/// The guests that would have nowhere to go if their own node failed. An error says why that is not known of one.
fn stranded(facts: &Facts) -> Vec<(&GuestRow, Result<Stranded>)> {
    let Some(site) = site(facts) else { return Vec::new() };
    let lack = |row: &GuestRow, target: &str| match facts.of_guests.configs.get(&row.vmid()) {
        Some(config) => facts.equipment.lack(&site, &row.guest, &config.demands, target),
        None => Ok(None),
    };
    let mut stranded = Vec::new();
    for node in facts.nodes.iter().map(|node| node.text("node")) {
        let guests: Vec<_> = managed(facts).map(|(row, _)| row).filter(|row| row.node() == node).collect();
        let others = other_nodes(&site, node);
        // The rules of votes and of offline nodes speak of a node that is alone.
        if others.is_empty() {
            continue;
        }
        let obstacle = |row: &GuestRow, target: &str, moved: &Moved| {
            let demands = &facts.of_guests.configs.get(&row.vmid())?.demands;
            site.obstacle_to_recovery(&row.guest, demands, target)
                .or_else(|| lack(row, target).ok().flatten())
                .or_else(|| forbidden(facts, row.vmid(), target, &others, moved))
        };
        for (row, outcome) in site.place_all(&guests, &others, obstacle) {
            match outcome.map(|target| lack(row, &target)) {
                Ok(Ok(_)) => {}
                Ok(Err(doubt)) => stranded.push((row, Err(doubt))),
                Err(why) => stranded.push((row, Ok(why))),
            }
        }
    }
    stranded
}

fn cannot_start_elsewhere(facts: &Facts, found: &mut Found) {
    for (row, why) in stranded(facts) {
        match why {
            Ok(Stranded::CannotStart(obstacles)) => found.add(row.label(), obstacles),
            Ok(Stranded::NoRoom(_)) => {}
            Err(doubt) => found.cannot_tell(row.label(), doubt.message),
        }
    }
}

fn no_room(facts: &Facts, found: &mut Found) {
    for (row, why) in stranded(facts) {
        if let Ok(Stranded::NoRoom(figures)) = why {
            found.add(row.label(), figures);
        }
    }
}

fn host_cpu(facts: &Facts, found: &mut Found) {
    let Some(site) = site(facts) else { return };
    for (row, config) in managed(facts) {
        let others = other_nodes(&site, row.node());
        let is_unlike = |node: &&String| {
            site.has_other_cpu(&row.guest, &config.demands, node)
                && forbidden(facts, row.vmid(), node, &others, &Moved::new()).is_none()
        };
        let unlike = site.hosts.keys().filter(is_unlike).join(", ");
        if !unlike.is_empty() {
            found.add(row.label(), format!("another CPU model on {unlike}"));
        }
    }
}

fn local_iso(facts: &Facts, found: &mut Found) {
    let Some(site) = site(facts).filter(|_| !facts.is_standalone()) else { return };
    for (row, config) in managed(facts) {
        for image in config.demands.volumes.iter().filter(|volume| volume.content == "iso") {
            if site.is_local(&row.guest, image) {
                let subject = format!("{} of {}", image.key, row.label());
                found.add_with_fix(subject, image.volid.to_string(), fixes::eject(row, &image.key));
            }
        }
    }
}
