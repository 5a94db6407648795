//! A rehearsal only reads the real cluster, and foretells what the real call then does.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use fake_pve::Cluster;
use proxmox_mcp_tests::{
    Call, Outcome, Rig, VERSIONS,
    calls::{DESTRUCTIVE_ENABLED, gated_examples},
    homelab,
};
use serde_json::{Value, json};

use crate::{fault, for_each};

/// Every rehearsal of these tests is held to what all of them promise.
async fn rehearse(rig: &Rig, call: &Call) -> Result<Outcome> {
    let outcome = rig.call(&call.preview().with(&json!({ "rehearse": true }))).await?;
    outcome.expect_success()?;
    let journal = &outcome.journal;
    ensure!(outcome.writes().is_empty() && journal.effects.is_empty(), "it did more than read\n{outcome}");
    ensure!(journal.ssh_connections == 0, "it used SSH\n{outcome}");
    ensure!(outcome.body["rehearsal"] == true, "it does not say what it is\n{outcome}");
    for only_real in ["UPID:", "\"undo\":", "\"fix\":"] {
        ensure!(!outcome.says(only_real), "{only_real} could be taken for real\n{outcome}");
    }
    Ok(outcome)
}

fn run(calls: impl IntoIterator<Item = Call>) -> Call {
    let calls: Vec<_> =
        calls.into_iter().map(|call| json!({ "tool": call.tool, "arguments": call.args })).collect();
    Call::new("proxmox_run", json!({ "calls": calls }))
}

fn on_guest(tool: &'static str, vmid: u32) -> Call {
    Call::new(tool, json!({ "vmid": vmid }))
}

fn snapshot(vmid: u32) -> Call {
    on_guest("proxmox_snapshot_resource", vmid).with(&json!({ "snapname": "before" }))
}

fn column<'a>(rows: &'a Value, key: &str) -> Vec<&'a str> {
    rows.as_array().into_iter().flatten().filter_map(|row| row[key].as_str()).collect()
}

async fn rig_with(cluster: &str, overlay: &str, vars: &[(&str, &str)]) -> Result<Rig> {
    let mut cluster = Cluster::load(cluster)?;
    cluster.merge(overlay.parse()?)?;
    Rig::start(cluster, vars).await
}

/// The ids of the rules that find something.
async fn rules_that_fire(rig: &Rig) -> Result<BTreeSet<String>> {
    let health = rig.call(&Call::new("proxmox_health", json!({}))).await?.body;
    let ids = [column(&health["findings"], "id"), column(&health["notices"], "id")].concat();
    Ok(ids.into_iter().map(str::to_owned).collect())
}

#[tokio::test]
async fn each_example_is_foretold_as_it_then_turns_out() -> Result<()> {
    let rig = Rig::homelab(&[DESTRUCTIVE_ENABLED]).await?;
    let fired_before = rules_that_fire(&rig).await?;
    let mut rehearsed = 0;
    for_each(gated_examples(), async |call| {
        rig.reset();
        let foretold = rehearse(&rig, call).await?;
        if foretold.body["calls"][0]["outcome"] == "not_rehearsed" {
            let is_plain = foretold.body["outcome"] == "incomplete" && foretold.body["changes"] == json!([]);
            ensure!(is_plain && foretold.says("Call 1 (proxmox_"), "it hides what it left out\n{foretold}");
            return Ok(());
        }
        rehearsed += 1;
        ensure!(foretold.body["outcome"] == "done", "the example works on the real cluster\n{foretold}");
        let real = rig.call(&call.clone().confirmed()).await?;
        let changes = foretold.body["changes"].as_array().cloned().unwrap_or_default();
        let removed =
            changes.iter().filter(|change| change["change"] == "removed" || change["change"] == "replaced");
        let removed: Vec<_> = removed.filter_map(|change| change["subject"].as_str()).collect();
        for lost in real.journal.lost() {
            ensure!(
                removed.iter().any(|subject| subject.starts_with(&lost.subject)),
                "no word of {lost}\n{foretold}"
            );
        }
        let fired_after = rules_that_fire(&rig).await?;
        let [new, cleared] =
            ["new_findings", "cleared_findings"].map(|key| column(&foretold.body[key], "id"));
        for id in fired_after.difference(&fired_before) {
            ensure!(new.contains(&id.as_str()), "the new finding {id} was not foretold\n{foretold}");
        }
        for id in new {
            ensure!(fired_after.contains(id), "the finding {id} did not come\n{foretold}");
        }
        for id in cleared {
            ensure!(fired_before.contains(id), "there was no finding {id} to clear\n{foretold}");
        }
        Ok(())
    })
    .await?;
    ensure!(rehearsed >= 35, "only {rehearsed} examples could be rehearsed");
    Ok(())
}

#[tokio::test]
async fn a_run_shows_each_call_and_goes_on_past_a_command_in_a_guest() -> Result<()> {
    for version in VERSIONS {
        let rig = Rig::start(homelab(version)?, &[]).await?;
        let calls = [
            snapshot(200),
            on_guest("proxmox_exec", 200).with(&json!({ "command": "reboot" })),
            on_guest("proxmox_update_container_config", 200).with(&json!({ "set": { "memory": 768 } })),
            snapshot(200),
            on_guest("proxmox_start_resource", 102),
        ];
        let reply = rehearse(&rig, &run(calls)).await?.body;
        let expected = ["done", "not_rehearsed", "done", "failed", "not_begun"];
        assert_eq!(column(&reply["calls"], "outcome"), expected, "{reply}");
        assert_eq!(reply["outcome"], "failed");
        assert_eq!(column(&reply["changes"], "subject"), ["guest 200", "snapshot 200/before"], "{reply}");
        assert!(
            reply["changes"][0]["settings"]["config.memory"]["new"].to_string().contains("768"),
            "{reply}"
        );
        assert!(reply["not_rehearsed"].to_string().contains("runs a command in a guest"), "{reply}");
    }
    Ok(())
}

#[tokio::test]
async fn ten_guests_of_a_thousand_take_few_requests() -> Result<()> {
    let rig = rig_with("generated:1000", "", &[]).await?;
    let outcome = rehearse(&rig, &run((100..110).map(snapshot))).await?;
    assert_eq!(column(&outcome.body["calls"], "outcome"), ["done"; 10], "{outcome}");
    assert_eq!((&outcome.body["new_findings"], &outcome.body["cleared_findings"]), (&json!([]), &json!([])));
    // About 15 for each of the ten nodes and 10 for each of the ten guests. None is for any other guest.
    let requests = outcome.journal.requests.len();
    assert!(requests <= 350, "{requests} requests");
    Ok(())
}

#[tokio::test]
async fn a_finding_that_involves_a_guest_which_the_call_does_not_name_is_right() -> Result<()> {
    let nic = |mac| format!("name=eth0,bridge=vmbr0,hwaddr=BC:24:11:77:77:{mac},ip=192.0.2.77/24,type=veth");
    let overlay = format!("lxc.108.config.net0 = '{}'\nlxc.126.config.net0 = '{}'", nic("01"), nic("02"));
    let rig = rig_with("generated:30", &overlay, &[]).await?;
    let start = on_guest("proxmox_start_resource", 108);
    let reply = rehearse(&rig, &start).await?.body;
    assert_eq!(column(&reply["new_findings"], "id"), ["duplicate_address"], "{reply}");
    assert!(reply["new_findings"][0]["evidence"].to_string().contains("126"), "{reply}");

    rig.call(&start.confirmed()).await?.expect_success()?;
    let reply = rehearse(&rig, &on_guest("proxmox_stop_resource", 108)).await?.body;
    assert_eq!(column(&reply["cleared_findings"], "id"), ["duplicate_address"], "{reply}");
    Ok(())
}

#[tokio::test]
async fn guests_that_only_a_selector_names_are_copied_too() -> Result<()> {
    let rig = rig_with("generated:30", "qemu.111.snapshots.before = {}", &[]).await?;
    let bulk =
        Call::new("proxmox_bulk_action", json!({ "action": "snapshot", "tag": "db", "snapname": "before" }));
    let reply = rehearse(&rig, &bulk).await?.body;
    assert_eq!(
        column(&reply["changes"], "subject"),
        ["snapshot 101/before", "snapshot 121/before"],
        "{reply}"
    );
    Ok(())
}

#[tokio::test]
async fn a_finding_that_moves_with_its_guest_is_neither_new_nor_cleared() -> Result<()> {
    let rig = rig_with("generated:30", "qemu.109.config.onboot = 1", &[]).await?;
    assert!(rules_that_fire(&rig).await?.contains("onboot_guest_stopped"));
    let migrate = on_guest("proxmox_migrate_resource", 109).with(&json!({ "target": "pve2" }));
    let reply = rehearse(&rig, &migrate).await?.body;
    assert_eq!(column(&reply["changes"], "change"), ["moved", "changed", "added"], "{reply}");
    assert_eq!((&reply["new_findings"], &reply["cleared_findings"]), (&json!([]), &json!([])), "{reply}");
    Ok(())
}

#[tokio::test]
async fn a_real_undo_can_be_rehearsed_with_its_guards() -> Result<()> {
    let rig = Rig::homelab(&[DESTRUCTIVE_ENABLED]).await?;
    let edit = on_guest("proxmox_update_vm_config", 102).with(&json!({ "set": { "memory": 768 } }));
    let clone = Call::example("proxmox_clone_resource");
    let made = rig.call(&run([snapshot(100), edit, clone]).confirmed()).await?;
    made.expect_success()?;
    let reply = rehearse(&rig, &Call::new("proxmox_run", json!({ "calls": made.body["undo"] }))).await?.body;
    assert_eq!(reply["outcome"], "done", "{reply}");
    assert!(column(&reply["changes"], "subject").contains(&"snapshot 100/before"), "{reply}");
    Ok(())
}

#[tokio::test]
async fn the_controls_hold_in_the_copy() -> Result<()> {
    for (control, code) in [
        (("PROXMOX_PROTECT", "102"), "GUEST_PROTECTED"),
        (("PROXMOX_READ_ONLY", "1"), "READ_ONLY_MODE"),
        (("PROXMOX_ENABLE_DESTRUCTIVE", "0"), "DESTRUCTIVE_ENV_REQUIRED"),
    ] {
        let rig = Rig::homelab(&[DESTRUCTIVE_ENABLED, control]).await?;
        let reply = rehearse(&rig, &on_guest("proxmox_destroy_resource", 102)).await?.body;
        assert_eq!((&reply["calls"][0]["code"], &reply["changes"]), (&json!(code), &json!([])), "{reply}");
    }
    let rig = Rig::homelab(&[("PROXMOX_DISABLE_TOOLS", "start_resource,health")]).await?;
    let left_out = on_guest("proxmox_start_resource", 102).preview().with(&json!({ "rehearse": true }));
    rig.call(&left_out).await?.expect_refusal("TOOL_DISABLED")?;
    let outcome = rehearse(&rig, &snapshot(100)).await?;
    assert!(
        outcome.body["new_findings"].is_null() && outcome.says("Health could not be compared"),
        "{outcome}"
    );
    Ok(())
}

#[tokio::test]
async fn the_token_holds_in_the_copy_what_it_holds_in_the_cluster() -> Result<()> {
    // The second token can read neither the ACL nor its own settings.
    for (token, on_root) in
        [("root@pam!mcp", "'PVEAuditor'"), ("ci@pve!runner", "'VM.Audit', 'Datastore.Audit'")]
    {
        let grants = format!("{{ '/' = [{on_root}], '/vms/102' = ['VM.Audit', 'VM.PowerMgmt'] }}");
        let rig =
            rig_with("homelab", &format!("login = {{ token = '{token}', grants = {grants} }}"), &[]).await?;
        for (vmid, outcome) in [(102, "done"), (106, "failed")] {
            let reply = rehearse(&rig, &on_guest("proxmox_start_resource", vmid)).await?.body;
            assert_eq!(reply["calls"][0]["outcome"], outcome, "{token}: {reply}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn nobody_is_asked_and_the_audit_log_stays_empty() -> Result<()> {
    let log = tempfile::NamedTempFile::new()?;
    let path = log.path().display().to_string();
    let rig = Rig::homelab(&[("PROXMOX_APPROVAL", "write"), ("PROXMOX_AUDIT_LOG", &path)]).await?;
    let reply = rehearse(&rig, &run([snapshot(100)])).await?.body;
    assert_eq!((&reply["outcome"], &reply["needs"]["approval"]), (&json!("done"), &json!(true)), "{reply}");
    assert_eq!(std::fs::read_to_string(path)?, "");
    Ok(())
}

#[tokio::test]
async fn no_secret_shows_and_a_rehearsed_token_has_none() -> Result<()> {
    let rig = rig_with("homelab", "qemu.102.config.description = 'password: stored-secret'", &[]).await?;
    let set = json!({ "set": { "cipassword": "given-secret", "description": "new" } });
    let calls = [on_guest("proxmox_update_vm_config", 102).with(&set), Call::example("proxmox_create_token")];
    let outcome = rehearse(&rig, &run(calls)).await?;
    assert!(outcome.body["outcome"] == "done" && outcome.says("config.cipassword"), "{outcome}");
    assert!(!outcome.says("stored-secret") && !outcome.says("given-secret"), "{outcome}");
    assert!(outcome.body["calls"][1]["result_on_copy"].get("secret").is_none(), "{outcome}");
    Ok(())
}

#[tokio::test]
async fn what_could_not_be_read_or_emulated_is_named() -> Result<()> {
    let rig = Rig::homelab(&[DESTRUCTIVE_ENABLED]).await?;
    let write = |method, path, params: Value| {
        Call::new("proxmox_api_write", json!({ "method": method, "path": path, "params": params }))
    };
    let unserved = write("POST", "/nodes/pve1/disks/initgpt", json!({ "disk": "/dev/sdz" }));
    let reply = rehearse(&rig, &unserved).await?.body;
    assert_eq!(reply["calls"][0]["outcome"], "not_rehearsed", "{reply}");
    assert!(reply["not_rehearsed"].to_string().contains("lacks POST /nodes/pve1/disks/initgpt"), "{reply}");

    let alias = write("POST", "/cluster/firewall/aliases", json!({ "name": "lab", "cidr": "192.0.2.0/24" }));
    let outcome = rehearse(&rig, &alias).await?;
    assert!(outcome.says("does not hold: the firewall's aliases"), "{outcome}");

    rig.pve
        .inject(fault(json!({ "on": "GET /cluster/backup", "do": "status", "status": 403, "times": 100 })));
    let outcome = rehearse(&rig, &snapshot(100)).await?;
    assert!(outcome.says("The copy lacks the backup jobs"), "{outcome}");
    Ok(())
}

#[tokio::test]
async fn no_backup_server_is_asked() -> Result<()> {
    let rig = Rig::with_pbs(homelab(VERSIONS[1])?, &[DESTRUCTIVE_ENABLED]).await?;
    let outcome = rehearse(&rig, &on_guest("proxmox_destroy_resource", 102)).await?;
    assert_eq!((&outcome.body["outcome"], outcome.journal.pbs_connections), (&json!("done"), 0), "{outcome}");
    let verify = json!({ "target": "pbs", "method": "POST", "path": "/admin/datastore/homelab/verify" });
    let outcome = rig
        .call(&Call::new("proxmox_api_write", verify).preview().with(&json!({ "rehearse": true })))
        .await?;
    outcome.expect_refusal("TOOL_INPUT_INVALID")
}

#[tokio::test]
async fn a_rollback_names_the_data_that_it_erases() -> Result<()> {
    let rig = Rig::homelab(&[DESTRUCTIVE_ENABLED]).await?;
    let reply = rehearse(&rig, &Call::example("proxmox_rollback_snapshot")).await?.body;
    assert!(reply["erases"][0].to_string().contains("since snapshot"), "{reply}");
    Ok(())
}

#[tokio::test]
async fn what_health_can_no_longer_see_after_a_shutdown_is_not_cleared() -> Result<()> {
    let rig = rig_with("generated:30", "nodes.pve2.services.cron = 'dead'", &[DESTRUCTIVE_ENABLED]).await?;
    assert!(rules_that_fire(&rig).await?.contains("service_down"));
    let shutdown = Call::new("proxmox_node_power", json!({ "node": "pve2", "command": "shutdown" }));
    for call in [shutdown.clone(), run([shutdown])] {
        let reply = rehearse(&rig, &call).await?.body;
        assert!(column(&reply["new_findings"], "id").contains(&"node_offline"), "{reply}");
        assert_eq!(reply["cleared_findings"], json!([]), "{reply}");
    }
    Ok(())
}

/// Anyone on the machine can reach a copy's listener, and can work out the secrets of the tokens that it has copied.
#[tokio::test]
async fn an_emulator_can_be_closed_to_every_token_but_its_own() -> Result<()> {
    let mut cluster = Cluster::load("homelab")?;
    cluster.merge("users.'root@pam'.tokens.other.privsep = false".parse()?)?;
    let secret = cluster.token_secret("root@pam!other");
    let vars = [("PROXMOX_TOKEN_ID", "root@pam!other"), ("PROXMOX_TOKEN_SECRET", secret.as_str())];
    for is_closed in [false, true] {
        cluster.login.is_the_only_one = is_closed;
        let outcome =
            Rig::start(cluster.clone(), &vars).await?.call(&on_guest("proxmox_get_resource", 100)).await?;
        assert_eq!(
            outcome.journal.requests.iter().all(|request| request.status == 401),
            is_closed,
            "{outcome}"
        );
    }
    Ok(())
}
