//! The three API tools, over the whole method table.

pub(crate) mod backup_server;
pub(crate) mod samples;

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use proxmox_mcp_tests::{Call, Rig, VERSIONS, calls::DESTRUCTIVE_ENABLED, homelab, no_undo, properties};
use serde_json::json;

use crate::{fault, for_each};
use samples::{known_writes, rows, write};

#[tokio::test]
async fn a_hundred_methods_work_at_tier_2_as_previewed_and_lose_nothing() -> Result<()> {
    for version in VERSIONS {
        let rig = Rig::start(homelab(version)?, &[]).await?;
        let mut routes = BTreeSet::new();
        for_each(known_writes(version).into_iter().map(Call::confirmed), async |call| {
            let state = rig.pve.cluster();
            let (preview, outcome) = (rig.call(&call.preview()).await?, rig.call(call).await?);
            outcome.expect_success()?;
            ensure!(preview.body["blockers"] == json!([]), "the preview names a blocker\n{preview}");
            properties::hold(&call.preview(), &preview, false, &rig.secret())?;
            properties::hold(call, &outcome, false, &rig.secret())?;
            properties::nothing_was_lost(&outcome)?;
            properties::preview_told_the_truth(&preview, &outcome, &state)?;
            if outcome.body["undo"].is_null() {
                no_undo::check(&state.to_value(), &outcome).with_context(|| outcome.to_string())?;
            }
            routes.extend(outcome.writes().iter().map(|write| (write.method.clone(), write.route)));
            Ok(())
        })
        .await
        .with_context(|| format!("on PVE {}", version.release()))?;
        ensure!(routes.len() >= 100, "only {} methods on PVE {}", routes.len(), version.release());
    }
    Ok(())
}

#[tokio::test]
async fn every_read_is_served_and_no_other_get() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    for row in rows().filter(|row| row.verb == "GET") {
        let call = Call::new("proxmox_api_read", json!({ "path": row.sample_path() }));
        let outcome = rig.call(&call).await?;
        properties::hold(&call, &outcome, false, &rig.secret())
            .with_context(|| format!("{call}\n{outcome}"))?;
        match row.class {
            "read" => {
                let first = outcome.journal.requests.first();
                ensure!(first.is_some_and(|sent| sent.path == row.sample_path()), "{call}\n{outcome}");
            }
            _ => outcome.expect_refusal("TOOL_INPUT_INVALID").context(call)?,
        }
    }
    Ok(())
}

#[tokio::test]
async fn every_write_meets_the_gate_of_its_class_and_220_get_through() -> Result<()> {
    let (closed, open) = (Rig::homelab(&[]).await?, Rig::homelab(&[DESTRUCTIVE_ENABLED]).await?);
    let mut sent = 0;
    for row in rows().filter(|row| row.class != "read") {
        let call = write(row.verb, &row.sample_path(), json!({})).confirmed();
        let at_tier_2 = closed.call(&call).await?;
        match row.class {
            "never" => at_tier_2.expect_refusal("TOOL_INPUT_INVALID"),
            "write" => properties::nothing_was_lost(&at_tier_2),
            _ => at_tier_2.expect_refusal("DESTRUCTIVE_ENV_REQUIRED"),
        }
        .context(call.clone())?;
        let outcome = open.call(&call).await?;
        properties::hold(&call, &outcome, true, &open.secret())
            .with_context(|| format!("{call}\n{outcome}"))?;
        let is_it =
            |request: &fake_pve::Request| request.method == row.verb && request.path == row.sample_path();
        sent += usize::from(outcome.journal.requests.iter().any(is_it));
        if row.class == "never" || row.column("tool").iter().any(|tool| !tool.contains('(')) {
            outcome.expect_refusal("TOOL_INPUT_INVALID").context(call)?;
        }
        if !outcome.journal.effects.is_empty() {
            open.reset();
        }
    }
    ensure!(sent >= 220, "only {sent} methods were sent");
    Ok(())
}

#[tokio::test]
async fn with_protection_on_a_method_of_unknown_reach_is_not_sent() -> Result<()> {
    let rig = Rig::homelab(&[DESTRUCTIVE_ENABLED, ("PROXMOX_PROTECT", "999")]).await?;
    let unknown =
        rows().filter(|row| row.column("reach").contains(&"unknown") && row.column("tool").is_empty());
    for_each(unknown.map(|row| write(row.verb, &row.sample_path(), json!({})).confirmed()), async |call| {
        let outcome = rig.call(call).await?;
        outcome.expect_error("GUEST_PROTECTED")?;
        properties::only_read(&outcome)
    })
    .await
}

#[tokio::test]
async fn the_descriptions_are_fetched_once_and_a_search_can_do_without_them() -> Result<()> {
    let search = Call::new("proxmox_api_search", json!({ "query": "make an IP set" }));
    for is_served in [true, false] {
        let rig = Rig::homelab(&[]).await?;
        if !is_served {
            rig.pve.inject(fault(
                json!({ "on": "GET /pve-docs/api-viewer/apidoc.js", "do": "status", "status": 500 }),
            ));
        }
        for requests in [1, 0] {
            let outcome = rig.call(&search).await?;
            ensure!(outcome.body["methods"][0]["path"] == "/cluster/firewall/ipset", "{outcome}");
            ensure!(outcome.journal.requests.len() == requests, "{outcome}");
            ensure!(outcome.body["warnings"].is_null() == is_served, "{outcome}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_audit_log_keeps_no_secret_of_a_path_or_a_parameter() -> Result<()> {
    let log = crate::audit::Log::new()?;
    let rig = Rig::homelab(&[("PROXMOX_AUDIT_LOG", &log.path)]).await?;
    let path = format!("/cluster/notifications/endpoints/gotify?token={}", properties::PASSWORD);
    let in_path = write("POST", &path, json!({ "name": "push", "server": "https://push.example" }));
    let in_params = write(
        "PUT",
        "/cluster/notifications/endpoints/gotify/push",
        json!({ "token": properties::PASSWORD }),
    );
    for call in [in_path, in_params] {
        rig.call(&call).await?.expect_refusal("WRITE_CONFIRMATION_REQUIRED")?;
        rig.call(&call.confirmed()).await?.expect_success()?;
    }
    let text = json!(log.take()?).to_string();
    ensure!(text.contains("/endpoints/gotify/push"), "{text}");
    properties::holds_no_secret(&text, &rig.secret())
}
