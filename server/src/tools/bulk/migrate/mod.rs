//! Moving many guests, as when a node is drained.

mod arrival;
mod bundles;
mod obstacles;
mod placement;
mod round_trip;
mod targets;

use std::collections::BTreeMap;

use futures::FutureExt;

use super::{
    BulkAction,
    batch::{self, Batch},
    eligibility::select,
    selection::Member,
    tally::{Tally, Verdict},
};
use crate::{
    engine::Drain,
    tools::common::{counted, joined, nodes_being_emptied, prelude::*},
};
use obstacles::MigrationChecker;
use placement::Targets;
pub(crate) use round_trip::round_trips;
use targets::ClusterFacts;

pub(super) async fn plan(pve: &Reader, args: &BulkAction) -> Result<Plan> {
    match (&args.selectors.node, &args.target) {
        (None, None) => {
            return Err(Error::input("A migration needs `target`, or `node` to drain that node."));
        }
        (node, target) if node == target => return Err(Error::input("`target` is the node to be drained.")),
        _ => {}
    }
    let is_there = |member: &Member| {
        (Some(&member.guest.node) == args.target.as_ref()).then(|| Verdict::skipped("Already on the target."))
    };
    let (members, mut tally) = select(pve, args, is_there).await?;
    let routes = routes(pve, args, members, &mut tally).await?;
    let targets = routes.keys().map(|(_, target)| target.clone()).collect();
    let drain =
        args.selectors.node.clone().filter(|_| !routes.is_empty()).map(|node| Drain::new(node, targets));
    let conflict = match &drain {
        Some(drain) => pve.check_drain(drain).await.err(),
        None => None,
    };
    let words = format!("Migrate {}", counted(routes.values().map(Vec::len).sum(), "guest"));
    let workers = if routes.len() == 1 { 2 } else { 1 };
    let batches = routes.into_iter().map(|((node, target), members)| {
        let step = migration(&node, &target, &members, workers, args.with_local_disks.unwrap_or(true));
        (Batch { node, target: Some(target), members }, step)
    });
    let ending = batch::BatchWait {
        timeout: args.timeout(),
        read_results: |pve, batch, upid, deadline| arrival::read_results(pve, batch, upid, deadline).boxed(),
        more: json!({}),
        drain,
    };
    Ok(batch::plan(batches.collect(), words, tally, ending).blocked_by(conflict))
}

/// The guests that can move, by their node and their target. The others go into the tally.
async fn routes(
    pve: &Reader,
    args: &BulkAction,
    members: Vec<Member>,
    tally: &mut Tally,
) -> Result<BTreeMap<(NodeName, NodeName), Vec<Member>>> {
    let nodes = pve.nodes().await?;
    let mut targets = Targets::new(&nodes, &nodes_being_emptied(pve).await?, args)?;
    let names = targets.names();
    let copies_disks = args.with_local_disks.unwrap_or(true);
    let facts = ClusterFacts::read(pve, &nodes, &members, &names).await?;
    let mut bundles =
        bundles::gather(members, &MigrationChecker { pve, facts: &facts, targets: &names, copies_disks })
            .await?;
    bundles.sort_by_key(placement::precedence);
    let mut routes: BTreeMap<_, Vec<Member>> = BTreeMap::new();
    for bundle in bundles {
        let name =
            format!("target of {}", joined(bundle.members.iter().map(|member| member.guest.vmid), ","));
        let target = pve.choose(&name, |approved: Option<NodeName>| {
            let open = bundle.open_nodes.clone()?;
            let kept = approved
                .filter(|node| open.contains(node))
                .and_then(|node| targets.place(&bundle, &[node]).ok());
            kept.map_or_else(|| targets.place(&bundle, &open), Ok)
        });
        for member in bundle.members {
            match &target {
                Ok(target) => {
                    routes.entry((member.guest.node.clone(), target.clone())).or_default().push(member)
                }
                Err(reason) => tally.record(member.guest.vmid, Verdict::cannot(reason)),
            }
        }
    }
    for warning in targets.overbooked() {
        pve.warn(warning);
    }
    for members in routes.values_mut() {
        members.sort_by_key(|member| member.guest.vmid);
    }
    Ok(routes)
}

/// `members` is never empty, which Proxmox would take for every guest.
fn migration(from: &NodeName, to: &NodeName, members: &[Member], workers: u32, copies_disks: bool) -> Step {
    let endpoint = api!["nodes", from, "migrateall"]
        .with("target", to)
        .with("vms", joined(members.iter().map(|member| member.guest.vmid), ","))
        .with("maxworkers", workers)
        .with_flag("with-local-disks", copies_disks);
    let mut words = format!("Migrate {} from {from} to {to}", counted(members.len(), "guest"));
    let restarts =
        members.iter().filter(|member| member.is_running && member.guest.kind == GuestKind::Lxc).count();
    if restarts > 0 {
        words = format!("{words}, which restarts {}", counted(restarts, "running container"));
    }
    Step::post(endpoint, words)
}
