//! Several clusters behind one server.

use anyhow::{Result, ensure};
use proxmox_mcp_tests::{
    Call, VERSIONS,
    calls::{examples, gated_examples},
    homelab,
    tiers::Tier,
};
use serde_json::{Value, json};

use super::{Site, on, printed, status_of};
use crate::{
    client::{Client, Generation, server},
    fault, for_each, start, status,
};

const BOTH: &str = "[cluster.home]\nHOME\n[cluster.work]\nWORK";

#[tokio::test]
async fn a_call_on_one_cluster_opens_no_connection_to_another() -> Result<()> {
    let site = Site::start().await?;
    site.configure(&format!("toolsets = 'all'\nenable_destructive = true\n{BOTH}"))?;
    let mut client = site.connect().await?;
    for_each(examples(), async |call| {
        let reply = client.call(&on("work", call.clone())).await?;
        ensure!(
            reply["code"].is_null() && (reply["cluster"] == "work" || reply["cluster_name"] == "work"),
            "{reply}"
        );
        ensure!(site.home.take_journal().is_empty(), "it reached the other cluster");
        let undo = reply["undo"].as_array().into_iter().flatten();
        ensure!(undo.clone().all(|call| call["arguments"]["cluster"] == "work"), "{reply}");
        if call.tier() != Tier::Read {
            site.work.reset(homelab(VERSIONS[0])?);
        }
        Ok(())
    })
    .await
}

#[tokio::test]
async fn a_gated_call_has_no_default_cluster() -> Result<()> {
    let site = Site::start().await?;
    site.configure(&format!("toolsets = 'all'\nenable_destructive = true\n{BOTH}"))?;
    let mut client = site.connect().await?;
    let unnamed =
        gated_examples().flat_map(|call| [on("", call.clone()), on("elsewhere", call.clone()), call]);
    for_each(unnamed.chain([on("home", on("work", start(102)).preview())]), async |call| {
        let reply = client.call(call).await?;
        ensure!(reply["code"] == "TOOL_INPUT_INVALID" && reply.to_string().contains("home, work"), "{reply}");
        ensure!(site.is_untouched(), "it reached a cluster");
        Ok(())
    })
    .await?;
    assert_eq!(client.call(&on("work", start(102)).preview()).await?["cluster"], "work");
    Ok(())
}

#[tokio::test]
async fn a_survey_covers_all_clusters_and_one_that_is_down_costs_a_warning() -> Result<()> {
    let site = Site::start().await?;
    site.configure(&format!("max_result_chars = 5000\n{BOTH}"))?;
    site.home.merge("qemu.100.status = 'stopped'".parse()?)?;
    let mut client = site.connect().await?;
    let names = |reply: &Value| {
        reply["clusters"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|one| one["cluster"].clone())
            .collect::<Value>()
    };
    for tool in [
        "proxmox_status",
        "proxmox_health",
        "proxmox_backup_coverage",
        "proxmox_list_vms",
        "proxmox_list_containers",
    ] {
        let reply = client.call(&Call::new(tool, json!({}))).await?;
        assert!(names(&reply) == json!(["home", "work"]) && reply.to_string().len() <= 5000, "{reply}");
    }
    let health = client.call(&on("home", Call::new("proxmox_health", json!({})))).await?.to_string();
    assert!(health.contains(r#"{"vmid":100,"wait":true,"cluster":"home"}"#), "{health}");

    let down = json!({ "on": "* /**", "do": "drop", "times": 0 });
    site.home.inject(fault(down.clone()));
    let reply = client.call(&status()).await?;
    assert!(
        names(&reply) == json!(["work"]) && reply["warnings"].to_string().contains("Cluster home"),
        "{reply}"
    );
    let (shown, doctor) = (site.cli("status", "").await?, site.cli("doctor --json", "").await?);
    assert!(!shown.status.success() && printed(&shown).contains("== work =="), "{}", printed(&shown));
    let doctor: Value = serde_json::from_slice(&doctor.stdout)?;
    assert_eq!(
        [&doctor["ok"], &doctor["clusters"]["home"]["ok"], &doctor["clusters"]["work"]["ok"]],
        [false, false, true]
    );
    assert!(printed(&site.cli("vm config 100", "").await?).contains("--cluster: not given"));
    assert!(site.cli("vm config web --cluster work", "").await?.status.success());
    site.work.inject(fault(down));
    assert_eq!(client.call(&status()).await?["code"], "PROXMOX_UNREACHABLE");
    Ok(())
}

#[tokio::test]
async fn every_layer_restricts_and_none_lifts() -> Result<()> {
    let site = Site::start().await?;
    site.configure(
        "protect = [100]\ntoolsets = ['default', 'host']\napproval = 'off'\n\
         [cluster.home]\nHOME\nenable_destructive = true\nprotect = ['tag:infra']\ntoolsets = 'all'\nread_only = false\n\
         [cluster.work]\nWORK\ndisable_tools = ['proxmox_start_resource']",
    )?;
    let force_stop = |vmid| Call::new("proxmox_force_stop_resource", json!({ "vmid": vmid })).confirmed();
    let rows = [
        (None, on("home", force_stop(104)), None),
        (None, on("work", force_stop(104)), Some("DESTRUCTIVE_ENV_REQUIRED")),
        (Some(("PROXMOX_ENABLE_DESTRUCTIVE", "1")), on("work", force_stop(104)), None),
        (
            Some(("PROXMOX_ENABLE_DESTRUCTIVE", "0")),
            on("home", force_stop(107)),
            Some("DESTRUCTIVE_ENV_REQUIRED"),
        ),
        (None, on("home", force_stop(100)), Some("GUEST_PROTECTED")),
        (None, on("home", force_stop(108)), Some("GUEST_PROTECTED")),
        (Some(("PROXMOX_PROTECT", "107")), on("home", force_stop(107)), Some("GUEST_PROTECTED")),
        (Some(("PROXMOX_READ_ONLY", "1")), on("home", start(102)), Some("READ_ONLY_MODE")),
        (Some(("PROXMOX_APPROVAL", "write")), on("home", start(102)), Some("APPROVAL_UNAVAILABLE")),
        (Some(("PROXMOX_TOOLSETS", "inventory")), on("home", start(102)), Some("TOOL_DISABLED")),
        (None, on("home", Call::example("proxmox_screenshot").confirmed()), Some("TOOL_DISABLED")),
        (None, on("work", start(102)), Some("TOOL_DISABLED")),
        // A cluster takes no host or login from the environment.
        (Some(("PROXMOX_TOKEN_SECRET_FILE", "/absent")), on("home", start(102)), None),
    ];
    for (variable, call, code) in rows {
        let mut client = Client::connect(site.server().envs(variable), Generation::Handshake).await?;
        assert_eq!(client.call(&call).await?["code"].as_str(), code, "{variable:?} {call}");
    }
    let tools = site.connect().await?.tools().await?;
    let schema = |name: &str| {
        tools
            .iter()
            .find(|tool| tool["name"] == name)
            .map(|tool| tool["inputSchema"].clone())
            .unwrap_or_default()
    };
    assert_eq!(schema("proxmox_start_resource")["properties"]["cluster"]["enum"], json!(["home"]));
    assert_eq!(schema("proxmox_stop_resource")["required"], json!(["cluster"]));
    assert!(schema("proxmox_status")["required"].is_null() && schema("proxmox_screenshot").is_null());
    Ok(())
}

#[tokio::test]
async fn a_question_names_its_cluster_and_its_answer_is_good_for_no_other() -> Result<()> {
    let site = Site::start().await?;
    site.configure(&format!("approval = 'write'\naudit_log = 'audit.jsonl'\n{BOTH}"))?;
    let mut client =
        Client::connect_with(&mut site.server(), Generation::Stateless, json!({ "elicitation": {} })).await?;
    let asked = client.request("tools/call", crate::client::params(&on("home", start(102)))).await?;
    assert!(asked.to_string().contains("a change on cluster home"), "{asked}");
    for (cluster, code) in [("work", Some("APPROVAL_STALE")), ("home", None)] {
        let result = client
            .request("tools/call", super::http_client::answering(&on(cluster, start(102)), &asked))
            .await?;
        assert_eq!(crate::client::body(&result)?["code"].as_str(), code);
    }
    assert_eq!([status_of(&site.home, "102"), status_of(&site.work, "102")], ["running", "stopped"]);
    let clusters: Vec<_> = site.audit_log()?.iter().map(|record| record["cluster"].clone()).collect();
    assert_eq!(clusters, ["home", "work", "home", "home"]);
    let history = printed(&site.cli("history --cluster home", "").await?);
    assert!(history.contains("on home: Start VM 102") && !history.contains("on work"), "{history}");
    Ok(())
}

#[tokio::test]
async fn the_demo_serves_two_and_takes_only_controls_from_the_file() -> Result<()> {
    let site = Site::start().await?;
    site.configure("[cluster.homelab]\nHOME\nread_only = true\n[cluster.work]\nWORK")?;
    let mut client =
        Client::connect(server(&site.vars()).args(["--demo", "homelab,degraded"]), Generation::Handshake)
            .await?;
    let health = client.call(&Call::new("proxmox_health", json!({}))).await?;
    assert_eq!([&health["clusters"][0]["status"], &health["clusters"][1]["status"]], ["healthy", "critical"]);
    assert_eq!(client.call(&on("homelab", start(102))).await?["code"], "READ_ONLY_MODE");
    assert_eq!(client.call(&on("degraded", start(102))).await?["cluster"], "degraded");
    assert!(site.is_untouched());
    Ok(())
}

#[tokio::test]
async fn one_statement_covers_all_clusters_each_under_its_own_controls() -> Result<()> {
    let site = Site::start().await?;
    site.configure(&format!("{BOTH}disable_tools = ['proxmox_list_acl']"))?;
    site.work.merge("qemu.100.config.name = 'shop'".parse()?)?;
    let mut client = site.connect().await?;
    let query = |sql: &str| Call::new("proxmox_query", json!({ "sql": sql }));
    let both = query("SELECT cluster, guest FROM nics WHERE vmid = 100 ORDER BY 1");
    let reply = client.call(&both).await?;
    assert_eq!(
        (&reply["rows"], &reply["cluster"]),
        (&json!([["home", "web"], ["work", "shop"]]), &Value::Null)
    );
    assert_eq!(client.call(&on("work", both.clone())).await?["rows"], json!([["work", "shop"]]));

    let crossing = query("SELECT count(*) FROM guests JOIN nics USING (vmid) WHERE name = 'shop'");
    let reply = client.call(&crossing).await?;
    assert!(
        reply["rows"] == json!([[2]]) && reply["warnings"].to_string().contains("USING (cluster"),
        "{reply}"
    );

    let reply = client.call(&query("SELECT DISTINCT cluster FROM acl")).await?;
    assert_eq!((&reply["rows"], &reply["not_read"][0]["cluster"]), (&json!([["home"]]), &json!("work")));

    site.home.inject(fault(json!({ "on": "* /**", "do": "drop", "times": 0 })));
    let reply = client.call(&both).await?;
    assert_eq!(
        (&reply["rows"], &reply["not_read"][0]["cluster"]),
        (&json!([["work", "shop"]]), &json!("home"))
    );
    Ok(())
}

#[tokio::test]
async fn two_clusters_with_the_same_ids_share_a_backup_server_and_count_no_snapshot_twice() -> Result<()> {
    let site = Site::start().await?;
    let mut cluster = homelab(VERSIONS[1])?;
    let others = "[pbs.datastores.homelab]\ngroups.'ns/work/vm/100'.owner = 'backup@pbs'\n\
        snapshots.'ns/work/vm/100/2026-01-15T01:00:00Z'.size = '8G'";
    cluster.merge(others.parse()?)?;
    let beside = proxmox_mcp_tests::Rig::with_pbs(cluster, &[]).await?;
    let storage = |namespace: &str| {
        let fingerprint = beside.pve.state()["storage"]["pbs"]["options"]["fingerprint"].take();
        format!("storage.pbs.options = {{ fingerprint = {fingerprint}{namespace} }}\n")
    };
    site.home.merge(storage("").parse()?)?;
    site.work.merge((storage(", namespace = 'work'") + "qemu.100.config.name = 'shop'").parse()?)?;
    let vars = beside.pve.env();
    let keys = vars.iter().filter_map(|(name, value)| {
        Some(format!("{} = {value:?}\n", name.strip_prefix("PROXMOX_PBS_")?.to_lowercase()))
    });
    site.configure(&format!("{BOTH}\n[pbs.vault]\n{}", keys.collect::<String>()))?;
    let mut client = site.connect().await?;
    let query = |sql: &str| Call::new("proxmox_query", json!({ "sql": sql }));

    let sql = "SELECT cluster, datastore, namespace, guest FROM pbs_snapshots WHERE backup_id = '100' ORDER BY 1, 2";
    let expected = json!([
        ["home", "homelab", null, "web"],
        ["home", "offsite", null, null],
        ["work", "homelab", "work", "shop"]
    ]);
    assert_eq!(client.call(&query(sql)).await?["rows"], expected);
    let reply = client.call(&query("SELECT server, datastore FROM pbs_datastores")).await?;
    assert_eq!(reply["rows"], json!([["vault", "homelab"], ["vault", "offsite"]]));
    Ok(())
}
