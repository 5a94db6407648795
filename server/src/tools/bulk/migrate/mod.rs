//! Moving many guests, as when a node is drained.

mod arrival;
mod bundles;
mod obstacles;
mod placement;
mod targets;

use std::collections::BTreeMap;

use futures::FutureExt;

use super::{
    BulkAction,
    batch::{self, Batch},
    eligibility::select,
    selection::Member,
    tally::Verdict,
};
use crate::tools::common::{counted, prelude::*};
use obstacles::MigrationChecker;
use placement::Targets;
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
    let nodes = pve.nodes().await?;
    let mut targets = Targets::new(&nodes, args)?;
    let names = targets.names();
    let copies_disks = args.with_local_disks.unwrap_or(true);
    let facts = ClusterFacts::read(pve, &nodes, &members, &names).await?;
    let mut bundles =
        bundles::gather(members, &MigrationChecker { pve, facts: &facts, targets: &names, copies_disks })
            .await?;
    bundles.sort_by_key(placement::precedence);
    let mut routes: BTreeMap<_, Vec<Member>> = BTreeMap::new();
    for bundle in bundles {
        let name = format!(
            "target of {}",
            crate::tools::common::joined(bundle.members.iter().map(|member| member.guest.vmid), ",")
        );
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
    let words = format!("Migrate {}", counted(routes.values().map(Vec::len).sum(), "guest"));
    let workers: u32 = if routes.len() == 1 { 2 } else { 1 };
    let batches = routes.into_iter().map(|((node, target), mut members)| {
        members.sort_by_key(|member| member.guest.vmid);
        let batch = Batch { node, target: Some(target.clone()), members };
        let endpoint = api!["nodes", batch.node, "migrateall"]
            .with("target", &target)
            .with("vms", batch.vmid_list())
            .with("maxworkers", workers)
            .with_flag("with-local-disks", copies_disks);
        let step = Step::post(endpoint, in_words(&batch, &target));
        (batch, step)
    });
    let ending = batch::BatchWait {
        timeout: args.timeout(),
        read_results: |pve, batch, upid, deadline| arrival::read_results(pve, batch, upid, deadline).boxed(),
        more: json!({}),
    };
    Ok(batch::plan(batches.collect(), words, tally, ending))
}

fn in_words(batch: &Batch, target: &NodeName) -> String {
    let words = format!("Migrate {} from {} to {target}", counted(batch.members.len(), "guest"), batch.node);
    match batch
        .members
        .iter()
        .filter(|member| member.is_running && member.guest.kind == GuestKind::Lxc)
        .count()
    {
        0 => words,
        restarts => format!("{words}, which restarts {}", counted(restarts, "running container")),
    }
}
