//! Several clients over HTTP.

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use proxmox_mcp_tests::{Call, calls::gated_examples};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use super::{
    Site,
    http_client::{Service, answering, result, section},
    on, printed, status_of,
};
use crate::{
    arrival,
    client::{body, params},
    fault, for_each, start, status,
};

/// `keys` go at the top. Client `a` has `own`, and `b` nothing but its key.
async fn serving(keys: &str, own: &str) -> Result<(Site, Service)> {
    let site = Site::start().await?;
    site.configure(&format!("{keys}\n[cluster.home]\nHOME\n{}\n{own}\n{}", section("a"), section("b")))?;
    let service = Service::start(&site).await?;
    Ok((site, service))
}

/// The status line of the reply to a request whose body never comes.
async fn status_line(service: &Service, key: &str, length: usize) -> Result<String> {
    let mut socket =
        tokio::net::TcpStream::connect(service.url.split('/').nth(2).context("no host")?).await?;
    let head = format!(
        "POST /mcp HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {key}\r\nContent-Length: {length}\r\n\r\n"
    );
    socket.write_all(head.as_bytes()).await?;
    Ok(BufReader::new(socket).lines().next_line().await?.unwrap_or_default())
}

#[tokio::test]
async fn a_request_needs_a_key_and_a_known_host_and_origin() -> Result<()> {
    let (site, service) = serving("http_hosts = ['mcp.example']", "").await?;
    assert_eq!(status_line(&service, "wrong", 100).await?, "HTTP/1.1 401 Unauthorized");
    assert_eq!(status_line(&service, "a", 17 << 20).await?, "HTTP/1.1 413 Payload Too Large");
    assert_eq!(service.post("a", "[".repeat(65)).send().await?.status(), 413);
    assert_eq!(service.get("/mcp").send().await?.status(), 401);
    assert_eq!(service.get("/health").send().await?.text().await?, r#"{"status":"ok"}"#);
    for (header, value, expected) in [
        ("Host", "elsewhere.example", 403),
        ("Origin", "https://elsewhere.example", 403),
        ("Origin", "null", 403),
        ("Host", "mcp.example:8443", 200),
        ("Origin", "https://mcp.example", 200),
    ] {
        let response = service.stateless("a", "tools/list", json!({})).header(header, value).send().await?;
        assert_eq!(response.status(), expected, "{header}: {value}");
        let text = response.text().await?;
        assert!(expected == 200 || (text.contains("http_hosts") && text.contains(value)), "{text}");
    }
    assert!(site.is_untouched());
    Ok(())
}

#[tokio::test]
async fn it_starts_only_with_a_client_and_off_loopback_only_with_tls_or_a_proxy() -> Result<()> {
    let site = Site::start().await?;
    let refusal =
        async |address| anyhow::Ok(printed(&site.server().args(["--http", address]).output().await?));
    site.configure("HOME")?;
    assert!(refusal("0").await?.contains("proxmoxctl client-key"));

    let made: Value = serde_json::from_slice(&site.cli("client-key n8n --json", "").await?.stdout)?;
    let [key, section] = ["key", "section"].map(|name| made[name].as_str().unwrap_or_default());
    site.configure(&format!("HOME{section}"))?;
    assert!(refusal("0.0.0.0:0").await?.contains("--http-behind-proxy"));

    let certified = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()])?;
    site.write("cert.pem", certified.cert.pem())?;
    site.write("key.pem", certified.signing_key.serialize_pem())?;
    site.configure(&format!("http_cert_file = 'cert.pem'\nhttp_key_file = 'key.pem'\nHOME{section}"))?;
    let mut roots = rustls::RootCertStore::empty();
    roots.add(certified.cert.der().clone())?;
    let service = Service::trusting(&site, roots).await?;
    assert!(service.url.starts_with("https://") && service.call(key, &status()).await?["nodes"].is_array());
    Ok(())
}

#[tokio::test]
async fn no_client_gets_past_its_own_policy() -> Result<()> {
    let site = Site::start().await?;
    let [admin, plain, reader] = ["admin", "plain", "reader"].map(section);
    site.configure(&format!(
        "toolsets = 'all'\naudit_log = 'audit.jsonl'\n[cluster.home]\nHOME\nenable_destructive = true\n[cluster.work]\nWORK\n\
         {admin}\nenable_destructive = true\n{plain}\nclusters = ['home']\ntoolsets = ['core']\n{reader}\nread_only = true"
    ))?;
    let service = Service::start(&site).await?;
    for_each(gated_examples(), async |call| {
        ensure!(service.call("reader", &on("home", call.clone())).await?["code"] == "READ_ONLY_MODE");
        let reply = service.call("plain", &on("work", call.clone())).await?;
        ensure!(reply["code"] == "TOOL_INPUT_INVALID" && site.is_untouched(), "{reply}");
        Ok(())
    })
    .await?;
    let force_stop = Call::new("proxmox_force_stop_resource", json!({ "vmid": 104 })).confirmed();
    for (client, call, code) in [
        ("plain", force_stop.clone(), Some("DESTRUCTIVE_ENV_REQUIRED")),
        ("plain", Call::example("proxmox_create_pool").confirmed(), Some("TOOL_DISABLED")),
        ("admin", on("work", force_stop.clone()), Some("DESTRUCTIVE_ENV_REQUIRED")),
        ("admin", on("home", force_stop), None),
    ] {
        assert_eq!(service.call(client, &call).await?["code"].as_str(), code, "{client} {call}");
        assert_eq!(site.audit_log()?.last().context("no record")?["client"], client);
    }
    let sql = "SELECT DISTINCT who FROM events WHERE source = 'audit'";
    let events = service.call("plain", &Call::new("proxmox_query", json!({ "sql": sql }))).await?;
    assert_eq!(events["rows"], json!([["client plain"]]), "{events}");
    assert!(events["not_read"].to_string().contains("other clients"), "{events}");
    let listed = service.request("plain", "tools/list", json!({})).await?;
    assert!(
        listed["tools"].as_array().is_some_and(|tools| tools.len() < 40)
            && !listed.to_string().contains("\"work\"")
    );
    assert!(
        service.call("plain", &status()).await?["nodes"].is_array() && site.work.take_journal().is_empty()
    );
    Ok(())
}

#[tokio::test]
async fn no_client_uses_the_approval_or_the_session_of_another() -> Result<()> {
    let (site, service) = serving("approval = 'write'", "").await?;
    let asked = service.request("a", "tools/call", params(&start(102))).await?;
    assert!(asked.to_string().contains("Client a asks for a change on cluster home"), "{asked}");
    for (client, code, state) in [("b", Some("APPROVAL_STALE"), "stopped"), ("a", None, "running")] {
        let reply = body(&service.request(client, "tools/call", answering(&start(102), &asked)).await?)?;
        assert!(reply["code"].as_str() == code && status_of(&site.home, "102") == state, "{reply}");
    }
    let session = service.open_session("a").await?;
    assert_eq!(service.call_in(&session, "b", &status()).await?.status(), 404);
    assert!(body(&result(service.call_in(&session, "a", &status()).await?).await?)?["nodes"].is_array());
    Ok(())
}

#[tokio::test]
async fn a_client_that_leaves_sessions_open_loses_the_one_used_longest_ago() -> Result<()> {
    let (_site, service) = serving("", "").await?;
    let (used, idle, others) = (
        service.open_session("a").await?,
        service.open_session("a").await?,
        service.open_session("b").await?,
    );
    result(service.call_in(&used, "a", &status()).await?).await?;
    for _ in 0..127 {
        service.open_session("a").await?;
    }
    for (session, client, expected) in [(idle, "a", 404), (used, "a", 200), (others, "b", 200)] {
        assert_eq!(service.call_in(&session, client, &status()).await?.status(), expected);
    }
    Ok(())
}

#[tokio::test]
async fn one_clients_limits_and_hung_calls_hold_up_no_other() -> Result<()> {
    let (site, service) =
        serving("timeout = 600", "max_calls_in_flight = 3\nmax_writes_per_minute = 1").await?;
    for (client, vmid, code) in [("a", 102, None), ("a", 106, Some("SERVER_BUSY")), ("b", 106, None)] {
        assert_eq!(status_of(&site.home, &vmid.to_string()), "stopped");
        assert_eq!(service.call(client, &start(vmid)).await?["code"].as_str(), code);
    }
    site.home.inject(fault(json!({ "on": "GET /nodes/pve1/disks/list", "do": "hang", "times": 0 })));
    let hung = Call::new("proxmox_list_disks", json!({ "node": "pve1" }));
    let calls = (0..4).map(|_| Box::pin(service.call("a", &hung)));
    let (first, _, _still_hung) = futures::future::select_all(calls).await;
    assert_eq!(first?["code"], "SERVER_BUSY");
    let on_that_node = Call::new("proxmox_get_resource", json!({ "vmid": 100 }));
    let replies = try_join_all((0..50).map(|_| service.call("b", &on_that_node))).await?;
    assert!(replies.iter().all(|reply| reply["vmid"] == 100));
    Ok(())
}

#[tokio::test]
async fn each_call_of_a_run_counts_as_a_write_and_waits_for_the_limit() -> Result<()> {
    let (site, service) =
        serving("toolsets = 'default,jobs'", "max_writes_per_minute = 1\nmax_wait = 0.3").await?;
    let mut reply = service.call("a", &Call::run(&[start(102), start(106)]).confirmed()).await?;
    while !reply["progress"].as_str().context("it has ended")?.contains("limit of writes a minute") {
        reply = service.call("a", &crate::long_calls::wait_for(&reply["job"])).await?;
    }
    assert_eq!([status_of(&site.home, "102"), status_of(&site.home, "106")], ["running", "stopped"]);
    Ok(())
}

#[tokio::test]
async fn sigterm_lets_a_write_that_has_begun_end_and_be_answered() -> Result<()> {
    let (site, mut service) = serving("audit_log = 'audit.jsonl'", "").await?;
    site.home.inject(fault(json!({ "on": "POST /**", "do": "delay", "ms": 700 })));
    let terminate = async {
        arrival(&site.home, |request| request.method == "POST").await?;
        let pid = service.process.id().context("it has ended")?.to_string();
        anyhow::Ok(tokio::process::Command::new("sh").args(["-c", "kill -TERM $0", &pid]).status().await?)
    };
    let call = start(102);
    let (reply, _) = tokio::try_join!(service.call("a", &call), terminate)?;
    assert!(reply["upid"].is_string() && service.process.wait().await?.success(), "{reply}");
    assert_eq!(site.audit_log()?[1]["tasks"][0], reply["upid"]);
    Ok(())
}

#[tokio::test]
async fn an_address_that_is_not_free_yet_ends_it_with_a_code_that_systemd_retries() -> Result<()> {
    let unit = include_str!("../../../../packaging/debian/proxmox-mcp.service");
    assert!(unit.contains("\nRestart=on-failure\n") && unit.contains("\nRestartPreventExitStatus=2\n"));
    let site = Site::start().await?;
    site.configure(&format!("HOME\n{}", section("a")))?;
    let taken = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let taken = taken.local_addr()?.to_string();
    for (address, code, words) in [(&*taken, 1, "cannot listen"), ("localhost", 2, "neither a port")] {
        let ended = site.server().args(["--http", address]).output().await?;
        assert!(ended.status.code() == Some(code) && printed(&ended).contains(words), "{}", printed(&ended));
    }
    Ok(())
}
