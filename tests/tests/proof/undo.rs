//! Property 12 on the examples and on `undo.txt`, and that an undo never overwrites a later change.

use anyhow::{Context, Result, ensure};
use proxmox_mcp_tests::{
    Call, Rig, VERSIONS,
    calls::{DESTRUCTIVE_ENABLED, gated_examples},
    homelab,
    undo::{make_calls, undo_restores},
};
use serde_json::json;

use crate::{audit::Log, for_each};

const EVERYTHING: [(&str, &str); 2] = [DESTRUCTIVE_ENABLED, ("PROXMOX_TOOLSETS", "all")];

/// `TOOL {ARGUMENTS}`, or `VERB PATH [{PARAMS}]` for `proxmox_api_write`.
fn call_in(line: &str) -> Result<Call> {
    let (first, rest) = line.trim().split_once(' ').context("a call has two parts")?;
    let call = if rest.starts_with('/') {
        let (path, params) = rest.split_once(' ').unwrap_or((rest, "{}"));
        Call::new(
            "proxmox_api_write",
            json!({ "method": first, "path": path, "params": serde_json::from_str::<serde_json::Value>(params)? }),
        )
    } else {
        Call::new(Call::example(&format!("proxmox_{first}")).tool, serde_json::from_str(rest)?)
    };
    Ok(call.confirmed())
}

/// The lines of one section of `undo.txt`, each as its calls.
fn cases(section: &str) -> Result<Vec<Vec<Call>>> {
    let text = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/proof/undo.txt"))?;
    let lines = text
        .lines()
        .skip_while(|line| *line != format!("[{section}]"))
        .skip(1)
        .take_while(|line| !line.starts_with('['));
    let lines = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(|line| line.split(" ; ").map(call_in).collect::<Result<_>>().context(line.to_owned())).collect()
}

async fn succeeds(rig: &Rig, call: &Call) -> Result<proxmox_mcp_tests::Outcome> {
    let outcome = rig.call(call).await?;
    outcome.expect_success().with_context(|| call.to_string())?;
    Ok(outcome)
}

#[tokio::test]
async fn every_write_has_an_undo_that_works_or_a_reason_as_its_preview_said() -> Result<()> {
    let rig = Rig::homelab(&EVERYTHING).await?;
    for_each(gated_examples(), async |call| {
        rig.reset();
        let (before, preview) = (rig.pve.state(), rig.call(&call.preview()).await?);
        let outcome = succeeds(&rig, call).await?;
        let has_undo = undo_restores(&rig, &before, &outcome).await.with_context(|| outcome.to_string())?;
        ensure!(preview.body["undoable"] == has_undo, "the preview was wrong\n{preview}{outcome}");
        Ok(())
    })
    .await
}

/// The calls of a line follow one another, and each is undone once on the way.
#[tokio::test]
async fn each_kind_of_change_is_put_back() -> Result<()> {
    let mut failures = Vec::new();
    for version in VERSIONS {
        let rig = Rig::start(homelab(version)?, &EVERYTHING).await?;
        for calls in cases("undone")? {
            rig.reset();
            for call in &calls {
                let (cluster, before) = (rig.pve.cluster(), rig.pve.state());
                let check = async {
                    let outcome = succeeds(&rig, call).await?;
                    ensure!(
                        undo_restores(&rig, &before, &outcome).await.context(outcome.body.to_string())?,
                        "no undo: {}",
                        outcome.body
                    );
                    rig.pve.reset(cluster);
                    succeeds(&rig, call).await
                };
                if let Err(failure) = check.await {
                    failures.push(format!("on {}, {call}: {failure:#}", version.release()));
                    break;
                }
            }
        }
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n\n"));
    Ok(())
}

#[tokio::test]
async fn an_undo_fails_rather_than_overwrite_a_later_change() -> Result<()> {
    let rig = Rig::homelab(&EVERYTHING).await?;
    for calls in cases("overtaken")? {
        rig.reset();
        let first = succeeds(&rig, &calls[0]).await?;
        for later in &calls[1..] {
            succeeds(&rig, later).await?;
        }
        let mut changed = rig.pve.state();
        let error = make_calls(&rig, &first.body)
            .await?
            .with_context(|| format!("the undo of {} went through", calls[0]))?;
        ensure!(error["error"].to_string().contains("overwrite a later change"), "{}: {error}", calls[0]);
        changed["now"] = rig.pve.state()["now"].take();
        ensure!(changed == rig.pve.state(), "the undo of {} changed something", calls[0]);
    }
    Ok(())
}

#[tokio::test]
async fn the_audit_log_keeps_the_calls_unless_they_may_hold_a_secret() -> Result<()> {
    let log = Log::new()?;
    let rig = Rig::homelab(&[log.var()]).await?;
    let edit =
        |set| Call::new("proxmox_update_container_config", json!({ "vmid": 202, "set": set })).confirmed();
    let outcome = succeeds(&rig, &edit(json!({ "cores": 7, "env": "A=first" }))).await?;
    assert!(outcome.body["undo"].is_array() && log.take()?[1]["undo"] == outcome.body["undo"]);
    // A read shows a URL's query, and the log does not keep it.
    let realm = |method, path, issuer| {
        let mut params = json!({ "issuer-url": issuer });
        if method == "POST" {
            params = json!({ "realm": "sso", "type": "openid", "client-id": "a", "issuer-url": issuer });
        }
        Call::new("proxmox_api_write", json!({ "method": method, "path": path, "params": params }))
            .confirmed()
    };
    succeeds(&rig, &realm("POST", "/access/domains", "https://id.example/?tenant=first")).await?;
    log.take()?;
    let outcome =
        succeeds(&rig, &realm("PUT", "/access/domains/sso", "https://id.example/?tenant=second")).await?;
    let end = log.take()?.remove(1);
    assert!(outcome.body["undo"].to_string().contains("tenant=first"), "{outcome}");
    assert!(end["undo"].is_null() && end["undo_reason"].is_string(), "{end}");
    Ok(())
}
