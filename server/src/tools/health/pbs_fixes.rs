//! The fixes for findings on a backup server.

use super::read::ServerFacts;
use crate::{
    pbs::{Availability, Job, JobKind, Snapshot, acl_path},
    tools::common::{Fix, prelude::*},
};

/// The most snapshots that one fix verifies by name, since each takes a call.
const MOST_SNAPSHOTS: usize = 10;

/// Verifies these snapshots, or the first of them if they are many.
pub(super) fn verify_each(
    server: &ServerFacts,
    datastore: &str,
    namespace: &str,
    snapshots: &[&Snapshot],
) -> Fix {
    let choices = snapshots.iter().take(MOST_SNAPSHOTS).map(|snapshot| {
        let (kind, id) = snapshot.type_and_id();
        // By default the server skips a snapshot that has any record of a verification, even a failed one.
        json!({ "backup-type": kind, "backup-id": id, "backup-time": snapshot.time, "ignore-verified": false })
    });
    verify(server, datastore, namespace, choices.collect())
}

/// Verifies all of these snapshots. If they are many, it takes the whole namespace in one call.
pub(super) fn verify_all(
    server: &ServerFacts,
    datastore: &str,
    namespace: &str,
    snapshots: &[&Snapshot],
) -> Fix {
    if snapshots.len() <= MOST_SNAPSHOTS {
        return verify_each(server, datastore, namespace, snapshots);
    }
    let may_skip_verified = snapshots.iter().all(|snapshot| snapshot.verification.is_none());
    verify(
        server,
        datastore,
        namespace,
        vec![json!({ "max-depth": 0, "ignore-verified": may_skip_verified })],
    )
}

/// Each of `choices` has the parameters of one call.
fn verify(server: &ServerFacts, datastore: &str, namespace: &str, choices: Vec<Value>) -> Fix {
    let mut fix = Fix::default();
    for mut params in choices {
        if !namespace.is_empty() {
            params["ns"] = namespace.into();
        }
        fix = fix.post_to(&server.server, format!("/admin/datastore/{datastore}/verify"), params);
    }
    fix.blocked_by(server.rights.lack(&acl_path(datastore, namespace), "Datastore.Verify")).or_run(
        &server.label(),
        &["proxmox-backup-manager", "verify", datastore, "--ignore-verified", "false"],
    )
}

/// `None` for a job that can erase snapshots, since a report cannot show that nobody needs those.
pub(super) fn run_job(server: &ServerFacts, job: &Job) -> Option<Fix> {
    if job.erases() {
        return None;
    }
    let (id, kind) = (job.id(), job.kind.word());
    let fix = if job.kind == JobKind::GarbageCollection {
        Fix::default()
            .post_to(&server.server, format!("/admin/datastore/{id}/gc"), Value::Null)
            .erasing("the chunks that no snapshot has used for a day")
            .or_run(&server.label(), &["proxmox-backup-manager", "garbage-collection", "start", id])
    } else {
        Fix::default()
            .post_to(&server.server, format!("/admin/{kind}/{id}/run"), Value::Null)
            .or_run(&server.label(), &["proxmox-backup-manager", &format!("{kind}-job"), "run", id])
    };
    let only_reads = job.kind == JobKind::Verify || job.is_push();
    let unready = server.datastore(job.datastore()).filter(|datastore| {
        datastore.state != Availability::Online && !(only_reads && datastore.is_readable())
    });
    let needed = privileges_to_run(server, job);
    Some(
        fix.blocked_by(
            unready.map(|datastore| format!("Datastore {} has to be online first.", datastore.name)),
        )
        .blocked_by(needed.iter().find_map(|(path, privilege)| server.rights.lack(path, privilege))),
    )
}

/// ACL paths, each with a privilege that a run takes there.
fn privileges_to_run(server: &ServerFacts, job: &Job) -> Vec<(String, &'static str)> {
    let here = acl_path(job.datastore(), job.namespace());
    let remote =
        job.row["remote"].as_str().map(|remote| format!("/remote/{remote}/{}", job.row.text("remote-store")));
    match job.kind {
        JobKind::Verify => vec![(here, "Datastore.Verify")],
        JobKind::Prune | JobKind::GarbageCollection => vec![(here, "Datastore.Modify")],
        JobKind::Sync if job.is_push() => remote
            .map(|path| (path, "Remote.DatastoreBackup"))
            .into_iter()
            .chain([(here, "Datastore.Read")])
            .collect(),
        JobKind::Sync => {
            let mut needed = vec![(here.clone(), "Datastore.Backup")];
            // The copies will belong to the job's owner.
            needed.extend((job.row["owner"] != server.server.token_id).then_some((here, "Datastore.Modify")));
            needed.extend(remote.map(|path| (path, "Remote.Read")));
            needed
        }
    }
}
