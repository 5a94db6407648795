//! The real binary, driven as a client drives it.

use std::{collections::BTreeMap, process::Stdio};

use anyhow::{Result, ensure};
use proxmox_mcp::tools;
use proxmox_mcp_tests::{
    Call, Rig,
    properties::{PASSWORD, holds_no_secret},
};
use serde_json::{Value, json};

use crate::{
    arrival,
    client::{Client, GENERATIONS, Generation, body, params, server},
    fault, start, status,
};

async fn power_of(client: &mut Client, vmid: u32) -> Result<Value> {
    Ok(client.call(&Call::new("proxmox_get_resource", json!({ "vmid": vmid }))).await?["status"]["status"]
        .take())
}

#[tokio::test]
async fn the_demo_needs_no_configuration_and_obeys_the_gate() -> Result<()> {
    for generation in GENERATIONS {
        let mut client = Client::connect(server(&BTreeMap::new()).arg("--demo"), generation).await?;
        assert!(client.greeting.to_string().contains("\"proxmox-mcp\""), "{}", client.greeting);
        assert!(client.greeting["instructions"].as_str().is_some_and(|text| text.contains("confirm")));
        assert!(client.greeting["instructions"].as_str().is_some_and(|text| text.contains("`api_write`")));
        let by_default = tools::ALL.iter().filter(|tool| !tool.toolset.is_opt_in());
        assert_eq!(client.tools().await?.len(), by_default.count());
        let unconfirmed = Call::new("proxmox_start_resource", json!({ "vmid": 102 }));
        assert_eq!(client.call(&unconfirmed).await?["code"], "WRITE_CONFIRMATION_REQUIRED");
        let destroy = Call::new("proxmox_destroy_resource", json!({ "vmid": 106 })).confirmed();
        assert_eq!(client.call(&destroy).await?["code"], "DESTRUCTIVE_ENV_REQUIRED");
        assert_eq!(power_of(&mut client, 102).await?, "stopped");
        assert_eq!(client.call(&start(102).with(&json!({ "wait": true }))).await?["task"]["ok"], true);
        assert_eq!(power_of(&mut client, 102).await?, "running");
        assert!(client.leave().await?.status.success());
    }
    Ok(())
}

#[tokio::test]
async fn the_demo_never_reaches_the_cluster_that_the_variables_name() -> Result<()> {
    let named = Rig::homelab(&[]).await?;
    let mut vars = named.pve.env();
    vars.insert("PROXMOX_TLS_FINGERPRINT".into(), "not even well formed".into());
    let mut client = Client::connect(server(&vars).arg("--demo"), Generation::Handshake).await?;
    assert!(client.call(&start(102)).await?["upid"].is_string());
    let exec = Call::new("proxmox_exec", json!({ "vmid": 200, "command": "true" })).confirmed();
    assert_eq!(client.call(&exec).await?["exit_code"], 0);
    client.leave().await?;
    assert_eq!(named.pve.take_journal(), fake_pve::Journal::default());
    Ok(())
}

#[tokio::test]
async fn logs_go_to_stderr_and_hold_no_secret() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    let mut client =
        Client::connect(server(&rig.pve.env()).env("PROXMOX_LOG", "debug"), Generation::Handshake).await?;
    let edit =
        Call::new("proxmox_update_vm_config", json!({ "vmid": 9000, "set": { "cipassword": PASSWORD } }));
    rig.pve.inject(fault(
        json!({ "on": "PUT /**", "do": "status", "reason": format!("{PASSWORD} {}", rig.secret()) }),
    ));
    assert_eq!(client.call(&edit.confirmed()).await?["code"], "PROXMOX_HTTP_500");
    client.send(json!({ "id": "odd", "method": "tools/call", "params": { "password": PASSWORD } })).await?;
    assert!(client.receive().await?["error"].is_object());
    let log = String::from_utf8(client.leave().await?.stderr)?;
    assert!(log.contains("proxmox_update_vm_config"), "{log}");
    holds_no_secret(&log, &rig.secret())
}

#[tokio::test]
async fn a_wait_reports_progress_and_ends_when_cancelled_while_its_task_goes_on() -> Result<()> {
    for generation in GENERATIONS {
        let rig = Rig::homelab(&[]).await?;
        rig.pve.inject(fault(json!({ "on": "POST /nodes/pve1/qemu/102/status/start", "do": "task-hang" })));
        let mut client = Client::connect(&mut server(&rig.pve.env()), generation).await?;
        let mut request = params(&start(102).with(&json!({ "wait": true, "wait_timeout": 3600 })));
        request["_meta"] = json!({ "progressToken": "mine" });
        let id = client.begin("tools/call", request).await?;
        let [first, second] = [client.receive().await?, client.receive().await?];
        for message in [&first, &second] {
            assert_eq!(message["method"], "notifications/progress");
            assert_eq!(message["params"]["progressToken"], "mine");
        }
        assert!(first["params"]["progress"].as_f64() < second["params"]["progress"].as_f64());

        client.notify("notifications/cancelled", json!({ "requestId": id })).await?;
        // The reply to a later request shows that the server has read the cancellation.
        client.request("tools/list", json!({})).await?;
        tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        rig.pve.take_journal();
        tokio::time::sleep(std::time::Duration::from_millis(2200)).await;
        assert_eq!(rig.pve.take_journal().requests, [], "polling went on");
        assert!(rig.pve.cluster().running_tasks().any(|task| task.kind == "qmstart"));
        client.leave().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_plan_in_flight_finishes_when_the_client_goes_away() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    // Longer than the MCP library waits for calls in flight.
    rig.pve.inject(fault(json!({ "on": "POST /nodes/pve1/lxc/200/status/stop", "do": "delay", "ms": 5500 })));
    let mut command = server(&rig.pve.env());
    let mut client =
        Client::connect(command.env("PROXMOX_ENABLE_DESTRUCTIVE", "1"), Generation::Handshake).await?;
    let destroy = Call::new("proxmox_destroy_resource", json!({ "vmid": 200, "force": true })).confirmed();
    client.begin("tools/call", params(&destroy)).await?;
    arrival(&rig.pve, |request| request.path.ends_with("/status/stop")).await?;
    assert!(client.leave().await?.status.success());
    rig.pve.settle();
    assert!(rig.pve.state()["lxc"].get("200").is_none(), "the second step was never sent");
    Ok(())
}

#[tokio::test]
async fn a_blank_flag_does_not_lift_a_control() -> Result<()> {
    for flag in ["--toolsets", "--disable-tools", "--protect", "--approval", "--audit-log"] {
        for blank in ["", " ", "''"] {
            let mut command = server(&BTreeMap::new());
            let output = command.args(["--demo", flag, blank]).stdin(Stdio::null()).output().await?;
            assert_eq!(output.status.code(), Some(2), "{flag} {blank:?}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_variables_of_other_programs_do_not_stop_start_up() -> Result<()> {
    let others = [
        ("PROXMOX_USERNAME", "me"),
        ("PROXMOX_TOKEN", "x"),
        ("PROXMOX_PROJECT", "x"),
        ("PROXMOX_PROTECT", ""),
    ];
    let output = server(&BTreeMap::new()).arg("--demo").envs(others).stdin(Stdio::null()).output().await?;
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
    Ok(())
}

#[tokio::test]
async fn a_slow_call_does_not_hold_up_the_next() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    rig.pve.inject(fault(json!({ "on": "GET /nodes/pve2/**", "do": "hang" })));
    let mut client = Client::connect(&mut server(&rig.pve.env()), Generation::Stateless).await?;
    client.begin("tools/call", params(&Call::new("proxmox_get_resource", json!({ "vmid": 103 })))).await?;
    arrival(&rig.pve, |request| request.path.starts_with("/nodes/pve2")).await?;
    assert!(body(&client.request("tools/call", params(&status())).await?)?.get("code").is_none());
    Ok(())
}

#[tokio::test]
async fn bad_configuration_exits_2_and_names_the_variable_and_its_form() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    let mistakes = [
        ("PROXMOX_URL", "", "https://"),
        ("PROXMOX_URL", "ftp://127.0.0.1", "https://"),
        ("PROXMOX_TOKEN_ID", "", "user@realm!name"),
        ("PROXMOX_TOKEN_ID", "root@pam", "user@realm!name"),
        ("PROXMOX_TOKEN_ID", &format!("root@pam!mcp={}", rig.secret()), "without the secret"),
        ("PROXMOX_TOKEN_SECRET", " ", "PROXMOX_TOKEN_SECRET_FILE"),
        ("PROXMOX_TOKEN_SECRET_FILE", "/no/such/file", "/no/such/file"),
        ("PROXMOX_CA_FILE", env!("CARGO_MANIFEST_PATH"), "PEM"),
        ("PROXMOX_TLS_FINGERPRINT", "AB:CD", "32 pairs"),
        ("PROXMOX_TIMEOUT", "soon", "seconds"),
        ("PROXMOX_READ_ONLY", "ture", "true"),
        ("PROXMOX_TOOLSETS", "core,firewal", "firewall"),
        ("PROXMOX_TOOLSETS", ",", "no items"),
        ("PROXMOX_DISABLE_TOOLS", "proxmox_destroy", "proxmox_destroy_resource"),
        ("PROXMOX_PROTECT", "100,tags:prod", "tag:NAME"),
        ("PROXMOX_PROTECT", "299-200", "rising range"),
        ("PROXMOX_PROTECT", "50", "100 or more"),
        ("PROXMOX_DISABLE_TOOLS", "proxmox_exce", "did you mean proxmox_exec?"),
        ("PROXMOX_READONLY", "1", "did you mean PROXMOX_READ_ONLY?"),
        ("proxmox_read_only", "1", "PROXMOX_READ_ONLY"),
        ("PROXMOX_MCP_TOOLSET", "core", "PROXMOX_TOOLSETS"),
        ("PROXMOX_DISABLED_TOOLS", "proxmox_exec", "PROXMOX_DISABLE_TOOLS"),
        ("PROXMOX_PROTECTED_VMS", "100", "PROXMOX_PROTECT?"),
        ("PROXMOX_AUDIT_LOG", "/dev/null", "regular file"),
        ("PROXMOX_APPROVAL", "writes", "destructive"),
        ("PROXMOX_AUDIT_LOG", "/no/such/folder/audit.jsonl", "cannot write"),
    ];
    for (variable, value, form) in mistakes {
        let output = server(&rig.pve.env()).env(variable, value).stdin(Stdio::null()).output().await?;
        let message = String::from_utf8(output.stderr)?;
        let is_right =
            output.status.code() == Some(2) && message.contains(variable) && message.contains(form);
        ensure!(is_right && output.stdout.is_empty(), "{variable}={value}: {}: {message}", output.status);
        holds_no_secret(&message, &rig.secret())?;
    }
    assert!(rig.pve.take_journal().is_empty());
    Ok(())
}

#[tokio::test]
async fn a_mistyped_permission_stays_off_and_says_so() -> Result<()> {
    let mut command = server(&BTreeMap::new());
    command.arg("--demo").env("PROXMOX_ENABLE_DESTRUCTIVE", "please");
    let mut client = Client::connect(&mut command, Generation::Handshake).await?;
    let destroy = Call::example("proxmox_destroy_resource").confirmed();
    assert_eq!(client.call(&destroy).await?["code"], "DESTRUCTIVE_ENV_REQUIRED");
    assert!(String::from_utf8(client.leave().await?.stderr)?.contains("PROXMOX_ENABLE_DESTRUCTIVE"));
    Ok(())
}

#[tokio::test]
async fn start_up_opens_no_connection_and_an_empty_stdin_is_no_error() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    let output = server(&rig.pve.env()).stdin(Stdio::null()).output().await?;
    assert_eq!((output.status.code(), output.stdout, output.stderr), (Some(0), Vec::new(), Vec::new()));
    assert!(rig.pve.take_journal().is_empty());
    Ok(())
}

#[tokio::test]
async fn each_control_has_a_flag() -> Result<()> {
    let rig = Rig::homelab(&[]).await?;
    let flags: [(&[&str], _); 5] = [
        (&["--read-only"], "READ_ONLY_MODE"),
        (&["--toolsets", "firewall"], "TOOL_DISABLED"),
        (&["--disable-tools", "proxmox_start_resource"], "TOOL_DISABLED"),
        (&["--protect", "tag:dev"], "GUEST_PROTECTED"),
        (&["--approval", "write"], "APPROVAL_UNAVAILABLE"),
    ];
    for (flag, code) in flags {
        let mut client = Client::connect(server(&rig.pve.env()).args(flag), Generation::Handshake).await?;
        assert_eq!(client.call(&start(102)).await?["code"], code);
    }
    assert_eq!(rig.pve.take_journal().effects, []);
    Ok(())
}
