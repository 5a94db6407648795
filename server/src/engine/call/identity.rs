//! What tells a guest from one that was made later under the same id and name. A step reads the same for both, but an
//! approval is only for the guest that existed when the person was asked.

use std::collections::{BTreeSet, HashMap};

use futures::{StreamExt, stream};
use serde_json::{Value, json};

use crate::{
    config::Tier,
    engine::{
        plan::{Plan, Target, description::Audience},
        policy::approval::Fingerprint,
        reader::{Reader, choices::fingerprint},
    },
    error::Result,
    ids::Vmid,
    pve::{Guest, PropertyString, Row, api},
};

const READS_AT_ONCE: usize = 16;
/// The keys that Proxmox fills in when it makes a VM. A container has only its MAC addresses.
const GENERATED_KEYS: [&str; 3] = ["meta", "smbios1", "vmgenid"];
/// The types of task after which an id can stand for another guest.
const REPLACING_TASKS: [&str; 6] =
    ["qmcreate", "qmrestore", "qmdestroy", "vzcreate", "vzrestore", "vzdestroy"];

/// For each guest that the plan touches. A guest that cannot be read has its error as its identity.
pub(super) async fn of_guests(reader: &Reader, plan: &Plan, tier: Tier) -> HashMap<Vmid, Fingerprint> {
    let new = plan.free_vmid.as_ref().map(|free| free.vmid);
    let mut vmids: BTreeSet<_> =
        plan.all_steps().into_iter().flat_map(|step| &step.touches).filter_map(Target::vmid).collect();
    vmids.retain(|vmid| Some(*vmid) != new);
    let snapshots = &snapshots_named_in(plan);
    let reads = vmids.into_iter().map(|vmid| async move {
        let marks = marks_of(reader, vmid, tier, snapshots).await;
        (vmid, fingerprint(marks.map_err(|error| error.kind.code())))
    });
    let reads: Vec<_> = reads.collect();
    stream::iter(reads).buffer_unordered(READS_AT_ONCE).collect().await
}

async fn marks_of(reader: &Reader, vmid: Vmid, tier: Tier, snapshots: &[String]) -> Result<Value> {
    let (guest, config) = reader.read_guest(vmid, &["config"]).await?;
    let nics = config.as_object().into_iter().flatten().filter(|(key, _)| key.starts_with("net"));
    let addresses: BTreeSet<_> = nics
        .filter_map(|(_, nic)| PropertyString::parse(nic.as_str()?).get("hwaddr").map(str::to_owned))
        .collect();
    let mut marks =
        json!({ "generated": GENERATED_KEYS.map(|key| config.text(key)), "addresses": addresses });
    if tier == Tier::Destructive {
        // A restore brings back the whole config, so only its task shows it.
        marks["replaced"] = json!(last_replacement(reader, &guest).await.ok());
        if !snapshots.is_empty() {
            let listed = reader.rows(guest.at(&["snapshot"]), &["name"]).await?;
            let named = listed.iter().filter(|row| snapshots.iter().any(|name| name == row.text("name")));
            marks["snapshots"] = named.map(|row| json!(row.integer("snaptime"))).collect();
        }
    }
    Ok(marks)
}

async fn last_replacement(reader: &Reader, guest: &Guest) -> Result<Option<String>> {
    let listing = api!["nodes", guest.node, "tasks"].with("vmid", guest.vmid).with("source", "all");
    let tasks = reader.rows(listing, &["starttime", "pstart"]).await?;
    let last = tasks.iter().rfind(|task| REPLACING_TASKS.contains(&task.text("type")));
    Ok(last.map(|task| task.text("upid").to_owned()))
}

/// A snapshot too can be deleted and made anew under its name.
fn snapshots_named_in(plan: &Plan) -> Vec<String> {
    let requests = plan.describe(Audience::Caller).into_iter().filter_map(|step| step.request);
    requests
        .filter_map(|request| Some(request.path.split_once("/snapshot/")?.1.split('/').next()?.to_owned()))
        .collect()
}
