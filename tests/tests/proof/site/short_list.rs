//! The short tool list shows little, and allows exactly what the full one does.

use anyhow::Result;
use proxmox_mcp_tests::{
    Call,
    calls::{examples, gated_examples},
    tiers::Tier,
};
use serde_json::{Value, json};

use super::{
    Site,
    http_client::{Service, section},
    on, printed, status_of,
};
use crate::{
    client::{Client, Generation},
    fault, start,
};

async fn short(site: &Site, settings: &str) -> Result<Client> {
    site.configure(&format!("tool_list = 'short'\n{settings}"))?;
    site.connect().await
}

fn read(call: &Call) -> Call {
    Call::new("proxmox_read", json!({ "tool": call.tool, "arguments": call.args }))
}

fn run(call: &Call) -> Call {
    Call::new(
        "proxmox_run",
        json!({ "calls": [{ "tool": call.tool, "arguments": call.args }], "confirm": true }),
    )
}

fn help(arguments: Value) -> Call {
    Call::new("proxmox_help", arguments)
}

fn names(tools: &[Value]) -> String {
    let mut names: Vec<_> =
        tools.iter().filter_map(|tool| tool["name"].as_str()?.strip_prefix("proxmox_")).collect();
    names.sort_unstable();
    names.join(" ")
}

#[tokio::test]
async fn it_has_at_most_ten_tools_in_8000_bytes_and_follows_the_controls() -> Result<()> {
    const ALL: &str = "cancel_task health help preview query read run wait_task";
    let site = Site::start().await?;
    for (settings, expected) in [
        ("HOME", ALL),
        ("toolsets = ['all']\nenable_destructive = true\n[cluster.home]\nHOME\n[cluster.work]\nWORK", ALL),
        ("read_only = true\nHOME", "health help preview query read wait_task"),
        ("toolsets = ['power']\nHOME", "help read run"),
        ("disable_tools = ['run', 'query']\nHOME", "cancel_task health help preview read wait_task"),
    ] {
        let tools = short(&site, settings).await?.tools().await?;
        assert_eq!(names(&tools), expected, "{settings}");
        let bytes = json!({ "tools": tools }).to_string().len();
        assert!(bytes <= 8000, "{bytes} bytes with {settings}");
    }
    Ok(())
}

#[tokio::test]
async fn the_full_list_has_neither_help_nor_read_nor_a_run_that_was_not_chosen() -> Result<()> {
    let site = Site::start().await?;
    site.configure("HOME")?;
    let mut client = site.connect().await?;
    assert_eq!(client.call(&help(json!({}))).await?["code"], "UNKNOWN_TOOL");
    assert_eq!(client.call(&run(&start(102))).await?["code"], "TOOL_DISABLED");
    let mut client = Client::connect(site.server().arg("--tool-list=Short"), Generation::Handshake).await?;
    assert!(client.tools().await?.len() <= 10);
    assert!(client.greeting["instructions"].to_string().contains("proxmox_help"), "{}", client.greeting);
    let prompt = client.request("prompts/get", json!({ "name": "morning_check" })).await?.to_string();
    assert!(prompt.contains("through proxmox_read") && !prompt.contains("does not offer"), "{prompt}");
    Ok(())
}

#[tokio::test]
async fn a_run_makes_exactly_the_writes_that_the_toolsets_allow() -> Result<()> {
    let site = Site::start().await?;
    site.configure("toolsets = ['power']\nHOME")?;
    let allowed = site.connect().await?.tools().await?;
    let mut client = short(&site, "toolsets = ['power']\nHOME").await?;
    let mut refused = 0;
    for call in gated_examples().filter(|call| allowed.iter().all(|tool| tool["name"] != call.tool)) {
        let reply = client.call(&run(&call).with(&json!({ "destructive": true }))).await?;
        assert!(reply["code"].is_string() && site.is_untouched(), "{call}: {reply}");
        refused += usize::from(reply["code"] == "TOOL_DISABLED");
    }
    assert!(refused > 25, "{refused}");
    let unconfirmed = run(&start(102)).with(&json!({ "confirm": false }));
    assert_eq!(client.call(&unconfirmed).await?["code"], "WRITE_CONFIRMATION_REQUIRED");
    assert_eq!(client.call(&run(&start(102))).await?["ok"], true);
    assert_eq!(status_of(&site.home, "102"), "running");
    Ok(())
}

#[tokio::test]
async fn read_makes_every_call_of_tier_1_and_no_other() -> Result<()> {
    let site = Site::start().await?;
    let mut client = short(&site, "toolsets = ['all']\nenable_destructive = true\nHOME").await?;
    let flags = json!({ "confirm": true, "destructive": true });
    for call in examples() {
        let reply = client.call(&read(&call.clone().with(&flags)).with(&flags)).await?;
        if call.tier() == Tier::Read {
            let direct = client.call(&call).await?;
            assert_eq!(reply.get("code"), direct.get("code"), "{call}: {reply}");
            assert!(
                site.home.take_journal().requests.iter().all(|request| request.method == "GET"),
                "{call}"
            );
        } else {
            assert!(
                reply["error"].to_string().contains("only reads") && site.is_untouched(),
                "{call}: {reply}"
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn read_pages_and_covers_clusters_as_the_direct_call_does() -> Result<()> {
    let site = Site::start().await?;
    let mut client = short(&site, "[cluster.home]\nHOME\n[cluster.work]\nWORK").await?;
    let vms = Call::new("proxmox_list_vms", json!({ "limit": 2, "offset": 2 }));
    assert_eq!(client.call(&read(&vms)).await?["clusters"].as_array().map(Vec::len), Some(2));
    let as_text = json!({ "tool": "List_VMs", "arguments": on("work", vms.clone()).args.to_string() });
    for call in [on("work", read(&vms)), read(&on("work", vms.clone())), Call::new("proxmox_read", as_text)] {
        let page = client.call(&call).await?;
        assert_eq!(
            json!([page["cluster"], page["vms"][0]["vmid"], page["next_offset"]]),
            json!(["work", 102, 4])
        );
    }
    let twice = client.call(&on("home", read(&on("work", vms)))).await?;
    assert!(twice["error"].to_string().contains("given twice"), "{twice}");
    Ok(())
}

#[tokio::test]
async fn a_job_is_awaited_and_cancelled_with_listed_tools() -> Result<()> {
    let site = Site::start().await?;
    let mut client = short(&site, "max_wait = 0.5\nHOME").await?;
    site.home.inject(fault(json!({ "on": "POST /**", "do": "task-hang" })));
    let job = json!({ "job": client.call(&run(&start(102))).await?["job"] });
    let wait = Call::new("proxmox_wait_task", job.clone());
    assert_eq!(client.call(&read(&wait)).await?["finished"], false);
    assert_eq!(client.call(&Call::new("proxmox_cancel_task", job).confirmed()).await?["stopped"], true);
    super::eventually(async || Ok(client.call(&wait).await?["finished"] == true)).await
}

#[tokio::test]
async fn help_finds_the_tool_for_a_job_and_its_example_works() -> Result<()> {
    let site = Site::start().await?;
    let mut client = short(&site, "HOME").await?;
    let mut missed = Vec::new();
    for (query, tool) in [
        ("make a disk bigger", "resize_disk"),
        ("start a vm", "start_resource"),
        ("shut down a container", "stop_resource"),
        ("take a snapshot", "snapshot_resource"),
        ("restore a backup", "restore_backup"),
        ("run a command in a container", "exec"),
        ("change the memory of a vm", "update_vm_config"),
        ("delete a vm", "destroy_resource"),
        ("move a guest to another node", "migrate_resource"),
        ("which guests have no backup", "backup_coverage"),
        ("ip address of a guest", "guest_network"),
        ("add a firewall rule", "add_firewall_rule"),
    ] {
        let found = client.call(&help(json!({ "query": query }))).await?;
        let best: Vec<_> = (0..3).map(|rank| found["tools"][rank]["tool"].clone()).collect();
        missed.extend(
            (!best.contains(&json!(format!("proxmox_{tool}")))).then(|| format!("{query}: {}", json!(best))),
        );
    }
    assert_eq!(missed, [""; 0]);
    let found = client.call(&help(json!({ "query": "screenshot" }))).await?;
    assert_eq!(found["left_out_by_the_operator"][0], "proxmox_screenshot", "{found}");
    assert_eq!(client.call(&help(json!({ "tool": "screenshot" }))).await?["code"], "TOOL_DISABLED");
    assert_eq!(
        client.call(&help(json!({ "tool": "start_vm" }))).await?["nearest"][0],
        "proxmox_start_resource"
    );
    assert_eq!(client.call(&help(json!({}))).await?["toolsets"]["sdn"][0], "proxmox_list_sdn_zones");
    assert!(site.is_untouched());

    for (tool, through) in [("list_snapshots", "proxmox_read"), ("start_resource", "proxmox_run")] {
        let described = client.call(&help(json!({ "tool": tool }))).await?;
        assert!(described["input_schema"]["properties"]["vmid"].is_object(), "{described}");
        assert_eq!(described["example"]["tool"], through);
        let reply = client.call(&Call::new(through, described["example"]["arguments"].clone())).await?;
        assert_eq!(reply.get("code"), None, "{reply}");
    }
    Ok(())
}

#[tokio::test]
async fn each_client_has_a_list_of_its_own_and_a_cluster_has_none() -> Result<()> {
    let site = Site::start().await?;
    site.configure(&format!(
        "tool_list = 'short'\nHOME\n{}\n{}\ntool_list = 'full'",
        section("small"),
        section("large")
    ))?;
    let service = Service::start(&site).await?;
    for (client, has_help) in [("small", true), ("large", false)] {
        let listed = service.stateless(client, "tools/list", json!({})).send().await?.text().await?;
        assert_eq!(listed.contains(r#""name":"proxmox_help""#), has_help, "{client}");
    }
    site.configure("[cluster.home]\ntool_list = 'short'\nHOME")?;
    let said = printed(&site.cli("status", "").await?);
    assert!(said.contains("at the top, or in a section [client.NAME]"), "{said}");
    Ok(())
}

#[tokio::test]
async fn client_config_chooses_it_for_clients_with_a_cap_unless_the_operator_has_chosen() -> Result<()> {
    let site = Site::start().await?;
    for (setting, client, is_chosen) in [
        ("", "cursor", true),
        ("", "vscode", true),
        ("", "claude-desktop", false),
        ("tool_list = 'full'", "cursor", false),
    ] {
        site.configure(&format!("{setting}\nHOME"))?;
        let said = printed(&site.cli(&format!("client-config {client}"), "").await?);
        assert_eq!(said.contains(r#""PROXMOX_TOOL_LIST": "short""#), is_chosen, "{said}");
        let said =
            printed(&site.cli(&format!("client-config {client} --url https://mcp.example"), "").await?);
        assert_eq!(said.contains(r#"tool_list = "short""#), is_chosen, "{said}");
    }
    Ok(())
}
