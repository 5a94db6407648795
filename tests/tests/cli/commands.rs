use std::process::Stdio;

use proxmox_mcp_tests::{
    calls::{examples, gated_examples},
    object,
    tiers::Tier,
};
use serde_json::Value;

use crate::{Vars, assert_only_read, command, run, serve, vars};

const BACKUP: &str = "UPID:pve1:00001000:00010000:69684AA0:vzdump::root@pam:";

#[tokio::test]
async fn each_command_shows_its_answer_and_only_reads() {
    let pve = serve("homelab", "").await;
    let (status, log) = (format!("task status {BACKUP}"), format!("task log {BACKUP} --start 1 --limit 1"));
    for (line, key, words) in [
        ("status", "nodes", "pve1 online 8.0% 16 27.0 GiB 64.0 GiB"),
        ("health", "findings", "healthy"),
        ("call health --without-nodes pve2", "ha_guests", "103 home-assistant pve2 pve1 restarts"),
        ("backup-coverage --max-age-days 0.1 --tag web", "guests", "100 web qemu pve1 too_old"),
        ("next-vmid", "vmid", "109"),
        ("api /nodes/pve1/network --match vmbr1 --fields iface,type", "data", "vmbr1"),
        ("vms list", "vms", "100 web pve1 running"),
        ("containers list", "containers", "200 pihole pve1 running"),
        ("vm config 100", "config", "memory 4096"),
        ("container config 200", "config", "swap 512"),
        ("resource get 200", "status", "uptime 6d"),
        ("resource usage 100 --timeframe year", "samples", "timeframe year"),
        ("snapshots list 100", "snapshots", "before-upgrade 2026-01-12 09:30 UTC"),
        ("guest-network 200", "ipv4", "eth0 192.0.2.200 24"),
        ("pool-resources", "resources", "mcp-smoke-leftover"),
        ("pool-resources prod", "resources", "101 qemu db"),
        ("pool-resources --pool lab/dev", "resources", "dev-box"),
        ("audit-permissions --pool lab", "paths", "/pool/lab"),
        ("storage list --node pve2", "nodes", "pve2 local-lvm lvmthin yes"),
        ("storage content nas --node pve1 --content backup --vmid 101", "content", "backup 101 10.0 GiB"),
        ("backups list --node pve1 --vmid 100", "backups", "pbs:backup/vm/100/"),
        ("templates list --node pve1 --storage local --kind ct", "container_templates", "121.0 MiB"),
        ("templates list --kind vm", "vm_isos", "netinst.iso"),
        ("disks list --node pve1", "disks", "/dev/nvme0n1 nvme 1.0 TiB PASSED"),
        ("services list --node pve1", "services", "pveproxy running"),
        ("updates list --node pve1", "updates", "openssl 3.5.1-1 3.5.4-1"),
        ("firewall rules --scope guest --vmid 100", "rules", "0 yes in ACCEPT Web"),
        ("firewall rules --scope node --node pve1", "rules", "No rules."),
        ("firewall options --scope cluster", "options", "enable 0"),
        ("recent-tasks --limit 1 --vmid 100", "tasks", "Finished Backup of VM 100"),
        (&status, "status", "exitstatus OK"),
        (&log, "lines", "INFO: Starting Backup of VM 100"),
    ] {
        run(&pve.env(), line).await.exits(0).says(words);
        let result = run(&pve.env(), &format!("{line} --json")).await.exits(0).json();
        assert!(result.get(key).is_some(), "{line}: {result}");
    }
    assert_only_read(&pve);
}

fn as_flags(arguments: &Value) -> String {
    let flag = |(name, value): (String, Value)| {
        let flag = format!("--{name}={}", value.as_str().map_or(value.to_string(), String::from));
        shlex::try_quote(&flag).unwrap().into_owned()
    };
    object(arguments).into_iter().map(flag).collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn call_reaches_every_tool_of_tier_1() {
    let pve = serve("homelab", "").await;
    for call in examples().filter(|call| call.tier() == Tier::Read) {
        let shown = run(&pve.env(), &format!("call {} {}", call.tool, as_flags(&call.args))).await.exits(0);
        assert!(!shown.out.trim().is_empty(), "{call}");
    }
    assert_only_read(&pve);
    run(&Vars::new(), "call list-vms --help")
        .await
        .exits(0)
        .says("--status <STATUS>")
        .says("running, stopped");
}

#[tokio::test]
async fn no_gated_call_gets_as_far_as_a_connection() {
    let pve = serve("homelab", "").await;
    let vars = vars(&pve, &[("PROXMOX_ENABLE_DESTRUCTIVE", "1")]);
    for call in gated_examples() {
        run(&vars, &format!("call {} {}", call.tool, as_flags(&call.args))).await.exits(2);
    }
    run(&vars, "call cleanup_smoke_resources --dry-run false").await.exits(2).says("only the MCP server");
    assert!(pve.take_journal().is_empty());
}

#[tokio::test]
async fn wrong_usage_exits_2_even_with_no_settings() {
    for (line, words) in [
        ("stauts", "status"),
        ("--demo stauts", "needs a command"),
        ("vms", "list"),
        ("vm config", "<VMID>"),
        ("vm config web_1", "`vmid` must be a whole number"),
        ("disks list", "--node"),
        ("recent-tasks --limit -1", "from 1 to 500"),
        ("resource usage 100 --timeframe decade", "hour, day, week, month, year"),
        ("pool-resources a --pool b", "cannot be used with"),
        ("status --verbose", "--verbose"),
        ("call start_resource --vmid 100", "call preview --tool proxmox_start_resource"),
    ] {
        assert_eq!(run(&Vars::new(), line).await.exits(2).says(words).out, "", "{line}");
    }
}

#[tokio::test]
async fn a_failed_call_and_trouble_exit_1() {
    let pve = serve("homelab", "nodes.pve3.status = 'offline'").await;
    run(&pve.env(), "status").await.exits(1).says("pve3 offline");
    assert_eq!(run(&pve.env(), "status --json").await.exits(1).json()["nodes"][2]["status"], "offline");
    run(&pve.env(), "health").await.exits(1).says("CRITICAL").says("pve3").says("Next:");
    let failed = run(&pve.env(), "vm config 999 --json").await.exits(1).says(r#""code":"VMID_NOT_FOUND""#);
    assert_eq!(failed.out, "");
    run(&Vars::new(), "status").await.exits(1).says("PROXMOX_URL: not set").says("doctor");
}

#[tokio::test]
async fn a_warning_of_health_is_no_failure() {
    let pve = serve("homelab", "qemu.100.snapshots.before-upgrade.time = 2024-01-01T00:00:00Z").await;
    run(&pve.env(), "health").await.exits(0).says("WARNING").says("before-upgrade");
}

#[tokio::test]
async fn help_version_and_completions_need_no_settings() {
    let none = &Vars::new();
    for line in ["", "help", "--help", "-h"] {
        run(none, line).await.exits(0).says("Usage:").says("storage content STORAGE").says("call TOOL");
    }
    for line in ["--version", "-v"] {
        assert_eq!(run(none, line).await.exits(0).out.trim(), env!("CARGO_PKG_VERSION"));
    }
    for shell in ["bash", "zsh", "fish"] {
        run(none, &format!("completions {shell}")).await.exits(0).says("token-recipe").says("timeframe");
    }
}

#[tokio::test]
async fn the_demo_goes_anywhere_on_the_line_and_ignores_a_configured_cluster() {
    let pve = serve("single", "").await;
    for line in ["--demo vms list", "vms list --demo", "vms --demo list", "--demo homelab vms list"] {
        run(&pve.env(), line).await.exits(0).says("105 win-desktop pve3 paused");
    }
    run(&pve.env(), "--demo degraded status").await.exits(1);
    run(&pve.env(), "--demo nowhere.toml status").await.exits(1).says("homelab");
    assert!(pve.take_journal().is_empty());
}

#[tokio::test]
async fn mcp_serves_the_tools_with_the_servers_flags() {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    let mut server = command(&Vars::new(), "mcp --demo --read-only");
    let mut server = server.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let requests = [
        r#"{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-06-18","capabilities":{},"clientInfo":{"name":"test","version":"1"}}}"#,
        r#"{"jsonrpc":"2.0","method":"notifications/initialized"}"#,
        r#"{"jsonrpc":"2.0","id":2,"method":"tools/list"}"#,
    ];
    server.stdin.as_mut().unwrap().write_all((requests.join("\n") + "\n").as_bytes()).await.unwrap();
    let mut replies = BufReader::new(server.stdout.take().unwrap()).lines();
    replies.next_line().await.unwrap();
    let listed = replies.next_line().await.unwrap().unwrap();
    assert!(listed.contains(r#""name":"proxmox_status""#) && !listed.contains(r#""name":"proxmox_exec""#));
    assert!(server.wait().await.unwrap().success());
}

fn many_vms() -> String {
    (1000..3000).map(|id| format!("qemu.{id} = {{ node = 'pve1', config.name = 'vm{id}' }}\n")).collect()
}

#[tokio::test]
async fn a_long_list_is_never_paged_unasked() {
    let pve = serve("homelab", &many_vms()).await;
    let result = run(&pve.env(), "vms list --json").await.exits(0).json();
    assert_eq!((result["vms"].as_array().unwrap().len(), &result["next_offset"]), (2010, &Value::Null));
    assert_eq!(run(&pve.env(), "vms list").await.exits(0).out.lines().count(), 2011);
    run(&pve.env(), "vms list --limit 2").await.exits(0).says("--offset 2");
}

#[tokio::test]
async fn a_long_log_is_shown_whole() {
    let lines = Value::from_iter((1..=1200).map(|number| format!("line {number}")));
    let pve = serve("homelab", &format!("tasks.'{BACKUP}'.log = {lines}")).await;
    let result = run(&pve.env(), &format!("task log {BACKUP} --json")).await.exits(0).json();
    assert_eq!((&result["lines"][1199]["t"], &result["next_start"]), (&lines[1199], &Value::Null));
    let rest = run(&pve.env(), &format!("task log {BACKUP} --start 1000")).await.exits(0);
    assert_eq!((rest.out.lines().next(), &*rest.err), (Some("line 1001"), ""));
    run(&pve.env(), &format!("task log {BACKUP} --limit 2")).await.exits(0).says("--start 2");
}

#[tokio::test]
async fn advice_names_commands_and_json_keeps_the_tools() {
    let pve = serve("degraded", "").await;
    run(&pve.env(), "vm config 200").await.exits(1).says("Use `proxmoxctl container config`.");
    run(&pve.env(), "vm config 200 --json").await.exits(1).says("proxmox_get_container_config");
    run(&pve.env(), "health").await.says("`proxmoxctl storage content` shows").says("proxmox_move_disk");
}

#[tokio::test]
async fn a_preview_reads_as_an_approval_question_does() {
    let pve = serve("homelab", "").await;
    run(&pve.env(), r#"call preview --tool destroy_resource --arguments '{"vmid": 102}'"#)
        .await
        .exits(0)
        .says("is tier 3, and needs confirm, destructive, PROXMOX_ENABLE_DESTRUCTIVE.")
        .says("ERASES snapshot clean DELETE /nodes/pve1/qemu/102")
        .says("BLOCKED The call is destructive");
    assert_only_read(&pve);
}

#[tokio::test]
async fn a_closed_pipe_is_no_error() {
    let pve = serve("homelab", &many_vms()).await;
    // Each prints more than a pipe holds, so its write fails however late the pipe is closed.
    for line in ["vms list", "vms list --json", "completions bash"] {
        let mut child =
            command(&pve.env(), line).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        drop(child.stdout.take());
        let output = child.wait_with_output().await.unwrap();
        assert_eq!((output.status.code(), &output.stderr[..]), (Some(0), &b""[..]), "{line}");
    }
}

#[tokio::test]
async fn text_from_the_cluster_cannot_control_a_terminal() {
    let text = "\u{1b}]0;x\u{7}\u{9b}2J\r\n\u{202e}\\ \"é\"";
    let overlay = format!(
        "name = {0}\nqemu.100.config = {{ name = {0}, description = {0} }}\npools.prod.comment = {0}\n\
         tasks.'{BACKUP}' = {{ exitstatus = {0}, log = [{0}] }}\nnodes.pve1.disks.'/dev/sda'.model = {0}",
        Value::from(text)
    );
    let pve = serve("homelab", &overlay).await;
    let log = format!("task log {BACKUP}");
    let preview = r#"call preview --tool destroy_resource --arguments '{"vmid": 100}'"#;
    let lines = [
        "vms list",
        "vm config 100",
        "recent-tasks",
        &log,
        "call list_pools",
        "health",
        "doctor",
        "record",
        preview,
    ];
    for line in lines.iter().flat_map(|line| [line.to_string(), format!("{line} --json")]) {
        let shown = run(&pve.env(), &line).await.says("é");
        let control =
            (shown.out + &shown.err).chars().find(|c| (c.is_control() && *c != '\n') || *c == '\u{202e}');
        assert_eq!(control, None, "{line}");
    }
    assert_eq!(run(&pve.env(), "vms list").await.out.lines().count(), 11);
    assert_eq!(run(&pve.env(), "vm config 100 --json").await.json()["config"]["name"], text);
}
