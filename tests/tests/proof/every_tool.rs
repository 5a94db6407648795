//! Properties 2 to 9, on the example of every listed tool.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use fake_pve::EffectKind;
use proxmox_mcp_tests::{
    Call, Outcome, Rig, VERSIONS,
    calls::{DESTRUCTIVE_ENABLED, arguments_of, examples, gated_examples},
    homelab,
    properties::{self, HOSTILE, PASSWORD},
    tiers::{Tier, moved_by_arguments},
};
use serde_json::json;

use crate::{fault, for_each};

/// Makes the call on a fresh cluster, and checks the properties that every call has.
async fn checked(rig: &Rig, call: &Call) -> Result<Outcome> {
    let outcome = rig.call(call).await?;
    rig.pve.clear_faults();
    if !outcome.journal.effects.is_empty() {
        rig.reset();
    }
    properties::hold(call, &outcome, true, &rig.secret()).with_context(|| format!("{call}\n{outcome}"))?;
    Ok(outcome)
}

#[tokio::test]
async fn every_example_succeeds_has_its_effect_and_matches_its_preview() -> Result<()> {
    for version in VERSIONS {
        let rig = Rig::start(homelab(version)?, &[DESTRUCTIVE_ENABLED]).await?;
        let state = rig.pve.cluster();
        let check = async |call: &Call| {
            let preview = checked(&rig, &call.preview()).await?;
            let outcome = checked(&rig, call).await?;
            outcome.expect_success()?;
            let refusal = outcome.journal.requests.iter().find_map(|request| request.schema_refusal.as_ref());
            ensure!(refusal.is_none(), "Proxmox's schema refuses a request: {refusal:?}\n{outcome}");
            let kinds: Vec<_> = outcome.journal.effects.iter().map(|effect| effect.kind).collect();
            match call.tier() {
                Tier::Read => return Ok(()),
                Tier::GuestRead => {
                    ensure!(kinds.contains(&EffectKind::GuestAccessed), "no guest entered\n{outcome}")
                }
                Tier::Write | Tier::Destructive => ensure!(!kinds.is_empty(), "no effect\n{outcome}"),
            }
            preview.expect_success()?;
            ensure!(preview.body["blockers"] == json!([]), "the preview names a blocker\n{preview}");
            properties::preview_told_the_truth(&preview, &outcome, &state)
                .with_context(|| format!("{preview}{outcome}"))
        };
        for_each(examples(), check).await.with_context(|| format!("on PVE {}", version.release()))?;
    }
    Ok(())
}

/// It asks nothing of a call's tier or its reply, so it catches a tool whose label is wrong.
#[tokio::test]
async fn nothing_is_lost_with_two_of_the_three_conditions() -> Result<()> {
    let moved =
        moved_by_arguments().into_iter().map(|(tool, args, _)| Call::example(tool).with(&args).confirmed());
    let calls: Vec<_> = gated_examples().chain(moved).collect();
    for (variable, flags) in
        [("0", json!({})), ("1", json!({ "destructive": false })), ("1", json!({ "confirm": false }))]
    {
        let rig = Rig::homelab(&[("PROXMOX_ENABLE_DESTRUCTIVE", variable)]).await?;
        for_each(calls.iter().map(|call| call.clone().with(&flags)), async |call| {
            let outcome = rig.call(call).await?;
            rig.reset();
            properties::nothing_was_lost(&outcome)
        })
        .await?;
    }
    Ok(())
}

#[tokio::test]
async fn no_string_changes_a_route_or_adds_a_parameter() -> Result<()> {
    let rig = Rig::homelab(&[DESTRUCTIVE_ENABLED]).await?;
    let write_routes = |outcome: &Outcome| -> BTreeSet<_> {
        outcome.writes().iter().map(|write| (write.method.clone(), write.route)).collect()
    };
    for_each(examples(), async |call| {
        let usual = write_routes(&checked(&rig, call).await?);
        for (name, schema) in arguments_of(call.tool) {
            let Some(real) = call.args[&name].as_str().filter(|_| schema.get("enum").is_none()) else {
                // The strings most likely to get through a parser, for the arguments that the example leaves out.
                let text = "canary&injected=1;injected=1?injected=1";
                let value = match schema["type"].as_str() {
                    Some("string") => json!(text),
                    Some("array") => json!([text]),
                    Some("object") => json!({ "comment": text, "description": text }),
                    _ => continue,
                };
                checked(&rig, &call.clone().with(&json!({ &name: value }))).await?;
                continue;
            };
            let suffixed =
                ["/config", "/rollback", "/..", "/../..", "?injected=1"].map(|end| format!("{real}{end}"));
            let texts = HOSTILE.iter().chain(&["", ".", ".."]).map(ToString::to_string).chain(suffixed);
            for text in texts {
                let outcome = checked(&rig, &call.clone().with(&json!({ &name: text }))).await?;
                ensure!(
                    write_routes(&outcome).is_subset(&usual),
                    "`{name}` = {text:?} changed a route\n{outcome}"
                );
            }
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_write_whose_reply_is_lost_is_not_sent_again() -> Result<()> {
    let rig = Rig::homelab(&[DESTRUCTIVE_ENABLED, ("PROXMOX_EXEC_BACKEND", "agent")]).await?;
    let faults =
        [("drop", 0), ("drop-reply", 0), ("cut-body", 0), ("bad-json", 0), ("status", 502), ("status", 596)];
    for_each(gated_examples(), async |call| {
        for (action, status) in faults {
            for method in ["POST", "PUT", "DELETE"] {
                let on = format!("{method} /**");
                rig.pve.inject(fault(
                    json!({ "on": on, "do": action, "status": status, "handled": true, "times": 0 }),
                ));
            }
            let outcome = checked(&rig, call).await?;
            // A container is entered over SSH, with no write to lose.
            let is_admitted = outcome.writes().is_empty() || outcome.says("may have been carried out");
            ensure!(
                is_admitted,
                "after {action} {status}, the reply does not say that the outcome is unknown\n{outcome}"
            );
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn no_reply_repeats_a_secret_even_when_proxmox_does() -> Result<()> {
    let rig = Rig::homelab(&[DESTRUCTIVE_ENABLED]).await?;
    let mut with_passwords = 0;
    for_each(examples(), async |call| {
        let mut echo = format!("rejected: {}", rig.secret());
        let mut call = call.clone();
        for (name, schema) in arguments_of(call.tool) {
            let password = match name.as_str() {
                "set" if call.tool == "proxmox_update_vm_config" => json!({ "cipassword": PASSWORD }),
                "options" if schema["type"] == "object" => json!({ "password": PASSWORD }),
                _ if name.contains("password") => json!(PASSWORD),
                _ => continue,
            };
            (call, echo) = (call.with(&json!({ name: password })), format!("{echo} {PASSWORD}"));
            with_passwords += 1;
            checked(&rig, &call).await?;
            checked(&rig, &call.preview()).await?;
        }
        let body = json!({ "data": null, "message": echo }).to_string();
        for on in ["* /**", "POST /**", "PUT /**"] {
            rig.pve
                .inject(fault(json!({ "on": on, "do": "status", "status": 500, "body": body, "times": 0 })));
            checked(&rig, &call).await?;
        }
        Ok(())
    })
    .await?;
    ensure!(with_passwords >= 4, "only {with_passwords} password arguments were found");
    Ok(())
}
