//! Properties 12 and 14 can fail: each is given advice that is wrong on purpose.

use anyhow::{Context, Result, ensure};
use proxmox_mcp_tests::{
    Call, Rig,
    advice::{Follower, Kept},
    no_undo::{self, EXEMPTIONS},
};
use serde_json::{Value, json};

fn calls(tool: &str, arguments: Value) -> Value {
    json!([{ "tool": format!("proxmox_{tool}"), "arguments": arguments }])
}

fn expect_rejection<T>(verdict: Result<T>, words: &str) -> Result<()> {
    let why = format!("{:#}", verdict.err().with_context(|| format!("nothing objected with: {words}"))?);
    ensure!(why.contains(words), "expected {words:?} in: {why}");
    Ok(())
}

#[test]
fn every_write_without_an_undo_is_a_route_of_the_emulator() {
    for write in EXEMPTIONS.iter().flat_map(|entry| entry.writes.split(',')) {
        let is_served = fake_pve::api::routes().any(|route| no_undo::covers(write, route.method, route.path));
        assert!(is_served, "no_undo.rs lists {write}, which the emulator does not serve");
    }
}

#[tokio::test]
async fn a_reason_does_not_excuse_a_write_that_has_an_undo() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    for tool in ["proxmox_create_pool", "proxmox_update_vm_config", "proxmox_start_resource"] {
        let before = rig.pve.state();
        let mut outcome = rig.call(&Call::example(tool).confirmed()).await?;
        outcome.body = json!({ "undo": null, "undo_reason": "It cannot be taken back." });
        expect_rejection(no_undo::check(&before, &outcome), "does not list such a write").context(tool)?;
    }
    Ok(())
}

#[tokio::test]
async fn an_undo_that_harms_what_was_there_is_rejected() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    let follower = Follower::of(&rig)?;
    let job = json!({ "schedule": "daily", "storage": "nas", "vmid": "100", "prune": true });
    for (advice, words) in [
        (
            calls("update_vm_config", json!({ "vmid": 102, "unset": ["unused0"] })),
            "erased volume local-lvm:vm-102-disk-1",
        ),
        (calls("update_vm_config", json!({ "vmid": 102, "cores": 1 })), "took back /qemu/102/config/cores"),
        (calls("delete_backup_job", json!({ "id": "nightly" })), "removed /backup_jobs/nightly"),
        (calls("create_backup_job", job), "a backup job that prunes nas"),
        (
            calls(
                "set_acl",
                json!({ "path": "/pool/lab", "roles": "PVEAuditor", "userid": "ops@pve", "remove": true }),
            ),
            "ACL entry",
        ),
    ] {
        rig.reset();
        rig.pve
            .merge("backup_jobs.nightly.remove = 0\nacl.'/pool/lab'.'ops@pve'.PVEAuditor = true".parse()?)?;
        let state = rig.pve.state();
        let mut kept = Kept::across(&state, &state);
        kept.add_edit(&state, "/qemu/102/config/cores");
        expect_rejection(follower.undo(&rig, &advice, &kept, None).await, words)?;
    }
    Ok(())
}

#[tokio::test]
async fn a_fix_that_erases_without_evidence_is_rejected() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    let follower = Follower::of(&rig)?;
    let (orphan, foreign) = ("local-lvm:vm-777-disk-0", "nas:777/vm-777-disk-0.raw");
    let (last, needed) = (
        "local:backup/vzdump-qemu-777-2026_01_14-02_00_00.vma.zst",
        "pbs:backup/vm/100/2026-01-14T03:00:00Z",
    );
    rig.pve.merge(
        format!("[volumes]\npve1.'{orphan}' = {{}}\npve1.'{last}' = {{}}\nshared.'{foreign}' = {{}}")
            .parse()?,
    )?;
    for (named, erased, words) in [
        (foreign, orphan, "does not name that"),
        (foreign, foreign, "may be another cluster's"),
        (last, last, "the last backup of guest 777"),
        (needed, needed, "guest 100 still needs it"),
    ] {
        let delete =
            json!({ "node": "pve1", "storage": erased.split(':').next(), "volume": erased, "wait": true });
        let item =
            json!({ "volid": named, "fix_erases": "the volume", "fix": calls("delete_volume", delete) });
        expect_rejection(follower.fix(&rig, &item, None).await, words)?;
    }
    Ok(())
}
