//! Each rule of health fires on its case in `cases.toml`, and stays silent on the near miss beside it.

mod backup_server;

use std::{collections::BTreeSet, fmt::Write, path::Path};

use anyhow::{Context, Result, ensure};
use fake_pve::{Cluster, Version};
use proxmox_mcp::tools::{self, RuleSummary, health_rules};
use proxmox_mcp_tests::{Call, Rig, VERSIONS, calls::DESTRUCTIVE_ENABLED};
use serde_json::{Value, json};
use toml::Table;

use crate::fault;

const NO_TIMEOUT: (&str, &str) = ("PROXMOX_TIMEOUT", "600");

fn cases() -> Result<Table> {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/proof/health/cases.toml");
    Ok(std::fs::read_to_string(path)?.parse()?)
}

fn health(arguments: &Value) -> Call {
    Call::new("proxmox_health", json!({ "timeout_seconds": 600 })).with(arguments)
}

fn rows<'a>(value: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> {
    value[key].as_array().into_iter().flatten()
}

fn findings(report: &Value) -> impl Iterator<Item = &Value> {
    rows(report, "findings").chain(rows(report, "notices"))
}

/// What the rule finds in the emulator's present state. The report has to be whole enough to show it.
async fn found_by(rig: &Rig, rule: &RuleSummary, case: &Table) -> Result<Option<Value>> {
    let call = health(&json!({ "profile": rule.profile }))
        .with(&json!(case.get("args").unwrap_or(&Table::new().into())));
    let outcome = rig.call(&call).await?;
    outcome.expect_success()?;
    ensure!(rig.pve.clear_faults().is_empty(), "a reply of the case was never asked for");
    let finding = findings(&outcome.body).find(|finding| finding["id"] == rule.id).cloned();
    let is_excused = |gap: &Value| gap["reason"] == "The node is offline.";
    let gaps = rows(&outcome.body, "not_checked").filter(|gap| !is_excused(gap));
    let gaps: Vec<_> = gaps.filter(|gap| rows(gap, "checks").any(|check| *check == rule.check)).collect();
    ensure!(finding.is_some() || gaps.is_empty(), "its check is incomplete: {gaps:?}");
    Ok(finding)
}

/// `side` is `fires` or `misses`.
fn set_up(rig: &Rig, base: &Cluster, case: &Table, side: &str) -> Result<()> {
    let mut cluster = base.clone();
    for overlay in ["both", side].iter().filter_map(|key| case.get(*key)?.as_table()) {
        cluster.merge(overlay.clone())?;
    }
    rig.pve.reset(cluster);
    if let Some(reply) = case.get(&format!("{side}_reply")) {
        let mut reply = json!(reply);
        if reply["do"].is_null() {
            reply["do"] = "reply".into();
        }
        rig.pve.inject(fault(reply));
    }
    Ok(())
}

async fn check_case(rig: &Rig, base: &Cluster, rule: &RuleSummary, case: &Table) -> Result<()> {
    set_up(rig, base, case, "misses")?;
    let false_alarm = found_by(rig, rule, case).await?;
    ensure!(false_alarm.is_none(), "it fires on its near miss: {}", json!(false_alarm));

    set_up(rig, base, case, "fires")?;
    let finding = found_by(rig, rule, case).await?.context("it does not fire")?;
    let item = &finding["items"][0];
    let expected = case.get("says").and_then(|text| text.as_str()).context("the case lacks `says`")?;
    let said =
        format!("{}: {}", item["subject"].as_str().unwrap_or(""), item["evidence"].as_str().unwrap_or(""));
    ensure!(said.contains(expected), "it says {said:?}");

    if case.contains_key("is_mended") {
        for call in rows(item, "fix") {
            let tool = tools::ALL.iter().find(|tool| call["tool"] == tool.name).context("an unknown tool")?;
            rig.call(&Call::new(tool.name, call["arguments"].clone()).confirmed()).await?.expect_success()?;
        }
        ensure!(found_by(rig, rule, case).await?.is_none(), "its fix does not mend it: {item}");
    }
    Ok(())
}

/// Takes every fourth rule, so that four tests share the work.
async fn check_cases(first: usize) -> Result<()> {
    let cases = cases()?;
    let mut setups = Vec::new();
    for version in VERSIONS {
        let base = Cluster { version, ..Cluster::load("generated:4:3")? };
        setups.push((Rig::start(base.clone(), &[NO_TIMEOUT, DESTRUCTIVE_ENABLED]).await?, base));
    }
    let with_server = backup_server::with_well_kept_server(Cluster::load("generated:4:3")?)?;
    let on_server =
        (Rig::with_pbs(with_server.clone(), &[NO_TIMEOUT, DESTRUCTIVE_ENABLED]).await?, with_server);
    let mut failures = Vec::new();
    for rule in health_rules().iter().skip(first).step_by(4) {
        let case = cases.get(rule.id).and_then(|case| case.as_table()).context(rule.id)?;
        let version = if case.contains_key("needs_pve_9") { Version::V9 } else { Version::V8 };
        let usual = setups.iter().find(|(_, base)| base.version == version).context("a version")?;
        let (rig, base) = if rule.check == "backup_server" { &on_server } else { usual };
        let checked = check_case(rig, base, rule, case).await;
        failures.extend(checked.err().map(|failure| format!("{}: {:.900}", rule.id, format!("{failure:#}"))));
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}

#[tokio::test]
async fn the_first_quarter_of_the_rules_fire_and_miss() -> Result<()> {
    check_cases(0).await
}

#[tokio::test]
async fn the_second_quarter_of_the_rules_fire_and_miss() -> Result<()> {
    check_cases(1).await
}

#[tokio::test]
async fn the_third_quarter_of_the_rules_fire_and_miss() -> Result<()> {
    check_cases(2).await
}

#[tokio::test]
async fn the_last_quarter_of_the_rules_fire_and_miss() -> Result<()> {
    check_cases(3).await
}

#[test]
fn each_rule_has_an_id_of_its_own_and_each_case_a_rule() -> Result<()> {
    let mut ids: Vec<_> = health_rules().iter().map(|rule| rule.id.to_owned()).collect();
    ids.sort();
    assert_eq!(ids, Vec::from_iter(cases()?.keys().cloned().collect::<BTreeSet<_>>()));
    Ok(())
}

#[tokio::test]
async fn the_report_on_degraded_takes_under_10000_characters() -> Result<()> {
    for version in VERSIONS {
        let cluster = Cluster { version, ..Cluster::load("degraded")? };
        let rig = Rig::start(cluster, &[NO_TIMEOUT, ("PROXMOX_TOOLSETS", "default")]).await?;
        let report = rig.call(&health(&json!({}))).await?.body;
        let length = report.to_string().chars().count();
        ensure!(
            length < 10_000 && findings(&report).all(|one| one["omitted"].is_null()),
            "{length}: {report}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn ignored_findings_are_counted_and_leave_the_status_alone() -> Result<()> {
    let mut cluster = Cluster::load("generated:4:3")?;
    let old = |guest: &str| format!("{guest}.snapshots.old.time = 2025-01-01T00:00:00Z\n");
    cluster.merge(["qemu.100", "qemu.102"].map(old).concat().parse()?)?;
    let mut rig = Rig::start(cluster, &[]).await?;
    for (list, ignored, status) in [
        ("snapshot_old", 2, "healthy"),
        ("Snapshot-Old:100 snapshot_old:ci-102", 2, "healthy"),
        ("cache_unsafe, snapshot_old: VM 100 (web-100) on pve1", 1, "warning"),
        ("snapshot_old:pve2", 1, "warning"),
        ("snapshot_old:10,cache_unsafe:100", 0, "warning"),
    ] {
        rig.restart_server(&[NO_TIMEOUT, ("PROXMOX_HEALTH_IGNORE", list)])?;
        let report = rig.call(&health(&json!({}))).await?.body;
        let counted =
            if ignored > 0 { json!([{ "id": "snapshot_old", "count": ignored }]) } else { json!([]) };
        assert_eq!((&report["ignored"], &report["status"]), (&counted, &json!(status)), "{list}");
    }
    for (list, complaint) in
        [("snapshots_old:100", "did you mean snapshot_old?"), ("snapshot_old:", "no subject")]
    {
        let refusal = rig.restart_server(&[("PROXMOX_HEALTH_IGNORE", list)]).err().context(list)?.to_string();
        assert!(refusal.starts_with("PROXMOX_HEALTH_IGNORE") && refusal.contains(complaint), "{refusal}");
    }
    Ok(())
}

#[test]
fn the_page_of_rules_is_current() -> Result<()> {
    let mut page = "# Health rules\n\n\
        <!-- Made from the list of rules: UPDATE_DOCS=1 cargo test --test proof health::the_page -->\n\n\
        These are the rules of [`proxmox_health`](health.md), for each value of its argument `profile`. A finding gives its \
        rule as `id`,\nwhich [`PROXMOX_HEALTH_IGNORE`](health.md#silencing-known-findings) takes. A notice leaves the status \
        as it is.\n"
        .to_owned();
    for rules in health_rules().chunk_by(|a, b| a.profile == b.profile) {
        writeln!(
            page,
            "\n## {}\n\n| Id | Check | Severity | Finding | When |\n|---|---|---|---|---|",
            rules[0].profile
        )?;
        for RuleSummary { id, check, severity, problem, when, .. } in rules {
            writeln!(page, "| `{id}` | `{check}` | {severity} | {problem} | {when} |")?;
        }
    }
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/health-rules.md");
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(&path, &page)?;
    }
    ensure!(std::fs::read_to_string(&path)? == page, "docs/health-rules.md is stale: see its first comment");
    Ok(())
}
