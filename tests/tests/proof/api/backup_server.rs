//! The properties of the API tools, over the backup server's method table.

use anyhow::{Context, Result, ensure};
use fake_pve::{Cluster, EffectKind, Version};
use proxmox_mcp::{Approval, Response};
use proxmox_mcp_tests::{
    Call, Outcome, Rig, calls::DESTRUCTIVE_ENABLED, homelab, properties, undo::undo_restores,
};
use serde_json::json;

use super::samples::{on_pbs, pbs_rows, pbs_writes, write};
use crate::{fault, for_each};

/// Gives each write of tier 3 something to remove.
pub(crate) const OLD_SNAPSHOTS: &str = r#"
    [pbs.datastores]
    homelab.namespaces = ["lab"]
    homelab.snapshots."vm/100/2026-01-14T01:00:00Z" = { size = "1G" }
    homelab.snapshots."ns/lab/vm/300/2026-01-10T03:00:00Z" = { size = "1G" }
    offsite.snapshots."vm/100/2025-01-01T03:00:00Z" = { size = "1G" }
"#;
/// Each secret that the backup server of `homelab` stores holds one of these. The second is a header, in Base64.
const STORED_SECRETS: [&str; 2] = ["pbs-secret", "QmVhcmVy"];

fn cluster() -> Result<Cluster> {
    let mut cluster = homelab(Version::V9)?;
    cluster.merge(OLD_SNAPSHOTS.parse()?)?;
    Ok(cluster)
}

/// A verification notes its result on each snapshot that it reads. By design that counts as no change to the guest, so
/// that a protected guest's backups can be verified.
pub(crate) fn overlook_results_of_verification(outcome: &mut Outcome) {
    let verifies = |route: &str| route.ends_with("/{store}/verify") || route.starts_with("/admin/verify/");
    if matches!(outcome.writes()[..], [write] if write.pbs && write.route.is_some_and(verifies)) {
        for effect in &mut outcome.journal.effects {
            if effect.kind == EffectKind::Changed && effect.subject.starts_with("backup ") {
                effect.vmid = None;
            }
        }
    }
}

fn hold(rig: &Rig, call: &Call, outcome: &Outcome, is_destructive_enabled: bool) -> Result<()> {
    for secret in [rig.secret(), rig.pbs_secret().context("no backup server")?] {
        properties::hold(call, outcome, is_destructive_enabled, &secret)
            .with_context(|| outcome.to_string())?;
    }
    ensure!(!STORED_SECRETS.iter().any(|secret| outcome.says(secret)), "it shows a stored secret\n{outcome}");
    // Each of the two takes only its own token.
    ensure!(outcome.journal.requests.iter().all(|sent| sent.status != 401), "a token went astray\n{outcome}");
    ensure!(outcome.writes().iter().all(|sent| sent.pbs), "a write went to the cluster\n{outcome}");
    Ok(())
}

#[tokio::test]
async fn every_read_is_sent_without_its_secrets_and_no_other_get() -> Result<()> {
    let rig = Rig::with_pbs(cluster()?, &[]).await?;
    let mut masked = 0;
    for row in pbs_rows().filter(|row| row.verb == "GET") {
        let call = on_pbs(Call::new("proxmox_api_read", json!({ "path": row.sample_path() })));
        let outcome = rig.call(&call).await?;
        hold(&rig, &call, &outcome, false).context(call.clone())?;
        masked += usize::from(outcome.says("***"));
        match row.class {
            "read" => {
                let first = outcome.journal.requests.first();
                ensure!(
                    first.is_some_and(|sent| sent.pbs && sent.path == row.sample_path()),
                    "{call}\n{outcome}"
                );
            }
            _ => outcome.expect_refusal("TOOL_INPUT_INVALID").context(call)?,
        }
    }
    ensure!(masked >= 7, "only {masked} replies had a secret to mask");
    Ok(())
}

#[tokio::test]
async fn every_write_meets_the_gate_of_its_class() -> Result<()> {
    let closed = Rig::with_pbs(cluster()?, &[]).await?;
    let open = Rig::with_pbs(cluster()?, &[DESTRUCTIVE_ENABLED]).await?;
    for row in pbs_rows().filter(|row| row.class != "read") {
        let unconfirmed = on_pbs(write(row.verb, &row.sample_path(), json!({})));
        let refused = open.call(&unconfirmed).await?;
        ensure!(refused.is_error && refused.journal.is_empty(), "{unconfirmed}\n{refused}");
        let call = unconfirmed.confirmed();
        let at_tier_2 = closed.call(&call).await?;
        match row.class {
            "never" => at_tier_2.expect_refusal("TOOL_INPUT_INVALID"),
            "write" => properties::nothing_was_lost(&at_tier_2),
            _ => at_tier_2.expect_refusal("DESTRUCTIVE_ENV_REQUIRED"),
        }
        .context(call.clone())?;
        let outcome = open.call(&call).await?;
        hold(&open, &call, &outcome, true).context(call.clone())?;
        let is_served = outcome.writes().iter().all(|sent| sent.route.is_some());
        ensure!(row.class != "write" || is_served, "tier 2, but the emulator lacks it: {call}");
        if !outcome.journal.effects.is_empty() {
            open.reset();
        }
    }
    Ok(())
}

#[tokio::test]
async fn writes_of_tier_2_work_as_previewed_lose_nothing_and_can_be_undone() -> Result<()> {
    let rig = Rig::with_pbs(cluster()?, &[]).await?;
    let mut undone = 0;
    for_each(pbs_writes(2).into_iter().map(Call::confirmed), async |call| {
        let before = rig.pve.cluster();
        let (preview, mut outcome) = (rig.call(&call.preview()).await?, rig.call(call).await?);
        overlook_results_of_verification(&mut outcome);
        outcome.expect_success()?;
        ensure!(preview.body["blockers"] == json!([]), "the preview names a blocker\n{preview}");
        hold(&rig, &call.preview(), &preview, false)?;
        hold(&rig, call, &outcome, false)?;
        properties::nothing_was_lost(&outcome)?;
        properties::preview_told_the_truth(&preview, &outcome, &before)
            .with_context(|| outcome.to_string())?;
        let after = rig.pve.cluster();
        undone += usize::from(
            undo_restores(&rig, &before.to_value(), &outcome).await.with_context(|| outcome.to_string())?,
        );
        rig.pve.reset(after);
        Ok(())
    })
    .await?;
    ensure!(undone >= 15, "only {undone} had an undo");
    Ok(())
}

#[tokio::test]
async fn writes_of_tier_3_need_its_gate_and_name_what_they_erase() -> Result<()> {
    let log = crate::audit::Log::new()?;
    let vars = [DESTRUCTIVE_ENABLED, ("PROXMOX_APPROVAL", "destructive"), ("PROXMOX_AUDIT_LOG", &log.path)];
    let rig = Rig::with_pbs(cluster()?, &vars).await?;
    let mut losing = 0;
    for_each(pbs_writes(3), async |call| {
        rig.reset();
        let only_confirmed = call.clone().with(&json!({ "confirm": true }));
        rig.call(&only_confirmed).await?.expect_refusal("DESTRUCTIVE_CONFIRMATION_REQUIRED")?;
        let (before, call) = (rig.pve.cluster(), call.clone().confirmed());
        let preview = rig.call(&call.preview()).await?;
        hold(&rig, &call.preview(), &preview, true)?;
        let Response::Question(question) = rig.respond(&call, Approval::CanAsk).await else {
            anyhow::bail!("nothing was asked\n{preview}");
        };
        ensure!(question.text.contains(r#"on backup server: "pbs""#), "{}", question.text);
        let response =
            rig.respond(&call, Approval::Answered { ticket: question.ticket, accepted: true }).await;
        rig.pve.settle();
        let outcome = rig.outcome(response)?;
        outcome.expect_success()?;
        hold(&rig, &call, &outcome, true)?;
        properties::preview_told_the_truth(&preview, &outcome, &before)
            .with_context(|| outcome.to_string())?;
        properties::question_showed_what_was_sent(&call, &question.text, &outcome)?;
        let record = log.take()?.pop().context("no audit record")?;
        ensure!(record["steps"][0]["target"] == "pbs", "{record}");
        properties::record_showed_what_was_sent(&call, &record, &outcome)?;
        properties::outcome_names_every_task(&record, &outcome)?;
        // Where the snapshots are listed, they are exactly those that went.
        let listed = preview.body["steps"][0]["erases"].to_string().matches("Z\"").count();
        let lost = outcome.journal.lost().count();
        ensure!(listed == 0 || listed == lost, "{preview}{outcome}");
        losing += usize::from(lost > 0);
        Ok(())
    })
    .await?;
    ensure!(losing >= 7, "only {losing} of them removed anything");
    Ok(())
}

#[tokio::test]
async fn no_write_removes_a_snapshot_of_a_protected_guest() -> Result<()> {
    for rules in ["100,200", "tag:guarded"] {
        let mut cluster = cluster()?;
        cluster.merge("qemu.100.config.tags = 'guarded'\nlxc.200.config.tags = 'guarded'".parse()?)?;
        let rig = Rig::with_pbs(cluster, &[DESTRUCTIVE_ENABLED, ("PROXMOX_PROTECT", rules)]).await?;
        // A garbage collection removes only what no snapshot uses.
        let calls = pbs_writes(3).into_iter().filter(|call| !call.to_string().contains("/gc"));
        for_each(calls.map(Call::confirmed), async |call| {
            let outcome = rig.call(call).await?;
            outcome.expect_error("GUEST_PROTECTED")?;
            properties::only_read(&outcome)
        })
        .await?;
    }
    Ok(())
}

/// Property 16.
#[tokio::test]
async fn a_refused_removal_stays_refused_when_any_read_is_spoiled() -> Result<()> {
    let mut cluster = cluster()?;
    let troubles = r#"
        pbs.datastores.homelab.snapshots."ns/lab/vm/300/2026-01-11T03:00:00Z" = { size = "1G", verification = "failed" }
        pbs.config.prune.prune-homelab = { keep-daily = 1, keep-weekly = "<remove>" }
        pbs.config.sync.copy-offsite.remove-vanished = true
    "#;
    cluster.merge(troubles.parse()?)?;
    let rig = Rig::with_pbs(cluster, &[DESTRUCTIVE_ENABLED]).await?;
    let group = json!({ "ns": "lab", "backup-type": "vm", "backup-id": 300, "keep-last": 1 });
    let calls = [
        write("POST", "/admin/datastore/homelab/prune", group),
        write("POST", "/admin/datastore/homelab/prune-datastore", json!({ "keep-daily": 1 })),
        write("POST", "/admin/prune/prune-homelab/run", json!({})),
        write("PUT", "/config/prune/prune-homelab", json!({ "schedule": "hourly" })),
        write("POST", "/admin/sync/copy-offsite/run", json!({})),
        write("PUT", "/config/sync/copy-offsite", json!({ "schedule": "hourly" })),
    ];
    for_each(calls.map(|call| on_pbs(call).confirmed()), async |call| {
        let stays_refused = async |how: String| {
            let outcome = rig.call(call).await?;
            ensure!(outcome.is_error && outcome.writes().is_empty(), "with {how} it was sent\n{outcome}");
            anyhow::Ok(outcome)
        };
        rig.reset();
        // The first call also fetches the description of the API.
        stays_refused("nothing".into()).await?;
        let requests = stays_refused("nothing".into()).await?.journal.requests;
        for (index, request) in requests.iter().enumerate() {
            let earlier = requests[..index].iter().filter(|other| other.path == request.path).count();
            for mut how in [
                json!({ "do": "status", "status": 500 }),
                json!({ "do": "reply", "body": r#"{"data":null}"# }),
            ] {
                (how["on"], how["after"]) = (json!(format!("PBS GET {}", request.path)), json!(earlier));
                rig.pve.inject(fault(how.clone()));
                stays_refused(how.to_string()).await?;
                ensure!(rig.pve.clear_faults().is_empty(), "{how} never fired");
            }
        }
        // This role may prune, but is shown only the groups that it owns.
        rig.pve.merge("pbs.login.grants = { '/' = ['DatastorePowerUser'] }".parse()?)?;
        stays_refused("a filtered view".into()).await.map(drop)
    })
    .await
}
