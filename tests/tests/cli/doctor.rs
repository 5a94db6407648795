use serde_json::{Value, json};
use tokio::{io::AsyncWriteExt, net::TcpListener};

use crate::{Vars, assert_only_read, run, serve, vars};

async fn statuses(vars: &Vars, code: i32) -> String {
    let report = run(vars, "doctor --json").await.exits(code).json();
    assert_eq!(report["ok"], code == 0);
    let checks = report["checks"].as_object().unwrap();
    for (name, check) in checks.iter().filter(|(_, check)| check["status"] == "failed") {
        assert_ne!(check["fix"], json!([]), "{name} failed and has no fix");
    }
    let unusual =
        checks.iter().filter(|(_, check)| !matches!(check["status"].as_str(), Some("ok" | "skipped")));
    unusual
        .map(|(name, check)| format!("{name} {}", check["status"].as_str().unwrap()))
        .collect::<Vec<_>>()
        .join(", ")
}

#[tokio::test]
async fn its_advice_leads_from_nothing_to_a_working_set_up() {
    let pve = serve("homelab", "").await;
    let mut vars = Vars::new();
    assert_eq!(statuses(&vars, 1).await, "url failed, token failed");
    run(&vars, "doctor").await.says("export PROXMOX_URL=").says("token-recipe read");

    vars.insert("PROXMOX_URL".into(), pve.url());
    let report = run(&vars, "doctor").await.exits(1).says("FAIL TLS");
    let (_, pin) =
        report.out.lines().find_map(|line| line.split_once("export PROXMOX_TLS_FINGERPRINT=")).unwrap();
    assert_eq!(pin, pve.fingerprint());

    vars.insert("PROXMOX_TLS_FINGERPRINT".into(), pin.into());
    assert_eq!(statuses(&vars, 1).await, "token failed");

    vars.extend(pve.env().into_iter().filter(|(name, _)| name.starts_with("PROXMOX_TOKEN")));
    assert_eq!(statuses(&vars, 0).await, "ssh warning");
    run(&vars, "doctor").await.says("Proxmox VE 9.2").says("has quorum").says("level `admin`").says("Ready.");
    assert_eq!(statuses(&pve.env(), 0).await, "");
    assert_only_read(&pve);
}

#[tokio::test]
async fn an_untrusted_node_is_sent_nothing() {
    let pve = serve("homelab", "").await;
    for change in [("PROXMOX_CA_FILE", ""), ("PROXMOX_TLS_FINGERPRINT", &"AB".repeat(32))] {
        run(&vars(&pve, &[change]), "doctor").await.exits(1).says("ok URL").says(pve.fingerprint());
        assert!(pve.take_journal().requests.is_empty());
    }
}

#[tokio::test]
async fn what_is_not_proxmox_is_sent_no_token() {
    let (pve, listener) = (serve("homelab", "").await, TcpListener::bind("127.0.0.1:0").await.unwrap());
    let vars = vars(&pve, &[("PROXMOX_URL", &format!("http://{}", listener.local_addr().unwrap()))]);
    let (send, mut requests) = tokio::sync::mpsc::unbounded_channel();
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let mut request = Vec::new();
            while !request.ends_with(b"\r\n\r\n") {
                request.push(tokio::io::AsyncReadExt::read_u8(&mut stream).await.unwrap());
            }
            send.send(String::from_utf8(request).unwrap().to_lowercase()).unwrap();
            let reply = "HTTP/1.1 404 Not Found\r\nconnection: close\r\n\r\n<title>Router</title>";
            stream.write_all(reply.as_bytes()).await.unwrap();
        }
    });
    run(&vars, "doctor").await.exits(1).says("FAIL URL").says("Router").says("Fix:");
    assert!(!requests.try_recv().unwrap().contains("authorization"));
    assert!(requests.try_recv().is_err());
}

#[tokio::test]
async fn a_proxy_that_wants_a_login_is_named_and_the_token_is_not_blamed() {
    let (pve, listener) = (serve("homelab", "").await, TcpListener::bind("127.0.0.1:0").await.unwrap());
    let vars = vars(&pve, &[("PROXMOX_URL", &format!("http://{}", listener.local_addr().unwrap()))]);
    tokio::spawn(async move {
        while let Ok((mut stream, _)) = listener.accept().await {
            let mut request = Vec::new();
            while !request.ends_with(b"\r\n\r\n") {
                request.push(tokio::io::AsyncReadExt::read_u8(&mut stream).await.unwrap());
            }
            let reply = "HTTP/1.1 401 Unauthorized\r\nwww-authenticate: Basic realm=\"pve\"\r\nconnection: close\r\n\r\n";
            stream.write_all(reply.as_bytes()).await.unwrap();
        }
    });
    assert_eq!(statuses(&vars, 1).await, "url failed");
    run(&vars, "doctor").await.says("A proxy in front of Proxmox wants its own login");
}

#[tokio::test]
async fn each_mistake_in_the_settings_is_found_by_its_check() {
    let pve = serve("homelab", "").await;
    let not_a_key = pve.env()["PROXMOX_CA_FILE"].clone();
    for (name, value, found) in [
        ("PROXMOX_URL", "ftp://127.0.0.1", "url failed"),
        ("PROXMOX_TLS_FINGERPRINT", "AB:CD", "tls failed"),
        ("PROXMOX_TOKEN_ID", "root", "token failed"),
        ("PROXMOX_TOKEN_SECRET", "a-wrong-secret", "token failed"),
        ("PROXMOX_TOOLSETS", "cor", "settings failed"),
        ("PROXMOX_TIMEOUT", "soon", "settings failed"),
        ("PROXMOX_LOG", "loud", "settings failed"),
        ("PROXMOX_SSH_PORT", "ssh", "settings failed"),
        ("PROXMOX_SSH_KEY", &not_a_key, "ssh failed"),
        ("PROXMOX_VM_100_SSH_KEY", &format!("{not_a_key}.absent"), "ssh failed"),
    ] {
        let vars = vars(&pve, &[(name, value)]);
        assert_eq!(statuses(&vars, 1).await, found, "{name}");
        assert!(!run(&vars, "doctor").await.says(name).out.contains(&vars["PROXMOX_TOKEN_SECRET"]));
    }
    let wrong = vars(&pve, &[("PROXMOX_TOKEN_SECRET", "a-wrong-secret")]);
    run(&wrong, "doctor").await.says("does not accept the token root@pam!mcp. Fix: Check PROXMOX_TOKEN_ID");
    let insecure = vars(&pve, &[("PROXMOX_CA_FILE", ""), ("PROXMOX_TLS_INSECURE", "1")]);
    assert_eq!(statuses(&insecure, 0).await, "tls warning");
}

#[tokio::test]
async fn quorum_and_privileges_are_judged() {
    for (name, overlay, code, found) in [
        ("single", "", 0, ""),
        ("homelab", "version = 8", 0, ""),
        ("homelab", "nodes.pve3.status = 'offline'", 0, "quorum warning"),
        ("homelab", "nodes.pve3.status = 'offline'\nnodes.pve2.status = 'offline'", 1, "quorum failed"),
        ("homelab", "login.grants = {}", 1, "quorum warning, privileges failed"),
        ("homelab", "login.grants.'/pool/lab' = ['PVEVMUser']", 0, "quorum warning, privileges warning"),
    ] {
        assert_eq!(statuses(&serve(name, overlay).await.env(), code).await, found, "{name} {overlay}");
    }
}

#[tokio::test]
async fn toolsets_follow_the_tokens_privileges() {
    let grants = "login.grants = { '/' = ['PVEAuditor', 'VM.PowerMgmt'], '/vms/100' = ['VM.Migrate'] }";
    let pve = serve("homelab", grants).await;
    let report = run(&pve.env(), "doctor --json").await.exits(0).json();
    let allowed = |name: &str| -> Value {
        report["toolsets"].as_array().unwrap().iter().find(|row| row["toolset"] == name).unwrap()["allowed"]
            .clone()
    };
    assert_eq!(["power", "snapshots", "provision", "config"].map(allowed), ["all", "part", "part", "none"]);
    run(&pve.env(), "doctor").await.says("(needs VM.Snapshot)").says("only some paths have VM.Migrate");
}

#[tokio::test]
async fn a_rule_that_protects_no_guest_is_pointed_out() {
    let pve = serve("homelab", "").await;
    assert_eq!(statuses(&vars(&pve, &[("PROXMOX_PROTECT", "1-99999,500,tag:PROD,pool:lab")]), 0).await, "");
    let mistyped = vars(&pve, &[("PROXMOX_PROTECT", "tag:prod,tag:prdo,pool:Lab")]);
    assert_eq!(statuses(&mistyped, 0).await, "settings warning");
    run(&mistyped, "doctor").await.says("PROXMOX_PROTECT, tag:prdo, pool:Lab matches no guest");
}

#[tokio::test]
async fn a_toolset_that_is_turned_on_and_cannot_work_is_a_failure() {
    let pve = serve("homelab", "login.grants = { '/' = ['PVEAuditor', 'VM.PowerMgmt'] }").await;
    run(&pve.env(), "doctor").await.exits(0).says("Ready.");
    let all = vars(&pve, &[("PROXMOX_TOOLSETS", "all")]);
    assert_eq!(statuses(&all, 1).await, "privileges failed");
    let report = run(&all, "doctor").await.says("`console`").says("`host`").says("Sys.Console");
    assert!(!report.out.contains("Ready"), "{}", report.out);

    let without_key = [("PROXMOX_TOOLSETS", "default,host"), ("PROXMOX_SSH_KEY", "")];
    assert_eq!(statuses(&vars(&serve("homelab", "").await, &without_key), 1).await, "ssh failed");
}
