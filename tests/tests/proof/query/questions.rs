//! The manual's questions give the right answers, and its list of columns is the tool's.

use anyhow::{Context, Result, ensure};
use proxmox_mcp_tests::{Call, Rig, VERSIONS, homelab};
use serde_json::{Value, json};

use super::ask;
use crate::{fault, start};

/// Like the edits below, it comes after the backups, which hold the settings from before.
const OVERLAY: &str = r#"
    qemu.104.config.net0 = "virtio=BC:24:11:00:00:68,bridge=vmbr0,tag=30"
    qemu.106.config = { agent = "0,type=virtio", ide2 = "local:iso/debian-12.9.0-amd64-netinst.iso,media=cdrom" }
    qemu.108.config = { agent = "enabled=1", scsi1 = "local-lvm:vm-108-disk-1,backup=0,size=8G" }
    lxc.205.config.mp0 = "/tank/media,mp=/media"
    lxc.206.config.net0 = "name=eth0,bridge=iot,hwaddr=BC:24:11:00:00:CE,ip=dhcp,type=veth"
    sdn.vnets.iot = { zone = "lab", tag = 30 }
    storage.nas.used = "6T"
    volumes.shared."pbs:backup/vm/101/2026-01-13T03:00:00Z" = { size = "64G", verification = "failed" }
    pbs.config.prune.prune-homelab = { last-run-state = "WARNINGS: 1", last-run-endtime = 2026-01-15T00:10:00Z }
"#;

const EDITS: &str =
    "qemu.100.config = { memory = 2048, balloon = 1024 }\nlxc.202.config.description = 'Try: it'";

fn answers() -> [(&'static str, Value); 23] {
    let nic_of_104 = "virtio=BC:24:11:00:00:68,bridge=vmbr0";
    let nic_of_206 =
        |bridge: &str| format!("name=eth0,bridge={bridge},hwaddr=BC:24:11:00:00:CE,ip=dhcp,type=veth");
    let backed_up = "2026-01-15T02:00:00Z";
    [
        ("this IP", json!([[107, "nextcloud", "live"]])),
        ("this MAC", json!([[200, "pihole", "net0"]])),
        ("this disk", json!([[102, "dev-box", "unused0"]])),
        ("VLAN 30", json!([[104, "ci-runner", "vmbr0"], [206, "gitea", "iot"]])),
        ("ISO image", json!([[106, "scratch", "local:iso/debian-12.9.0-amd64-netinst.iso"]])),
        ("guest agent", json!([[104, "ci-runner"], [105, "win-desktop"], [106, "scratch"]])),
        ("power cut", json!([[104, "ci-runner"]])),
        ("updates", json!([["pve1", 2, "openssl tzdata"]])),
        ("five more", json!([["pve2", 11], ["pve1", 9]])),
        ("storage fill", json!([["nas", "all", 20.5]])),
        ("promised", json!([["pve1", 20992, 65536], ["pve2", 14848, 65536], ["pve3", 8832, 32768]])),
        ("largest disks", json!([[107, "nextcloud", 200], [105, "win-desktop", 120], [101, "db", 64]])),
        ("no backup", json!([[9000, "debian-12-template", null]])),
        (
            "left out",
            json!([
                [108, "monitoring", "scsi1", "local-lvm:vm-108-disk-1"],
                [205, "jellyfin", "mp0", "/tank/media"]
            ]),
        ),
        (
            "snapshots",
            json!([
                [102, "dev-box", "clean", "2026-01-08T16:00:00Z"],
                [202, "sandbox", "clean", "2026-01-09T10:15:00Z"]
            ]),
        ),
        (
            "touch",
            json!([
                ["admins", "ops@pve", "Administrator", "/"],
                ["ops@pve!ci", null, "PVEVMUser", "/pool/lab"]
            ]),
        ),
        ("tokens", json!([["ops@pve", "ci", 1], ["root@pam", "mcp", 0]])),
        ("firewalls", json!([[100, "web", "Web", null], [200, "pihole", "DNS", null]])),
        (
            "since yesterday",
            json!([
                ["2026-01-14T17:20:00Z", "ops@pve", "qmshutdown", "dev-box", "ok"],
                ["2026-01-15T08:05:00Z", "ops@pve", "vzshutdown", "build-cache", "ok"],
                ["2026-01-15T10:40:00Z", "root@pam", "qmpause", "win-desktop", "ok"],
            ]),
        ),
        (
            "differ",
            json!([
                [100, "web", "balloon", null, "1024", backed_up],
                [100, "web", "memory", "4096", "2048", backed_up],
                [104, "ci-runner", "net0", nic_of_104, format!("{nic_of_104},tag=30"), backed_up],
                [106, "scratch", "agent", null, "0,type=virtio", backed_up],
                [
                    106,
                    "scratch",
                    "ide2",
                    null,
                    "local:iso/debian-12.9.0-amd64-netinst.iso,media=cdrom",
                    backed_up
                ],
                [108, "monitoring", "agent", "1", "enabled=1", backed_up],
                [108, "monitoring", "scsi1", null, "local-lvm:vm-108-disk-1,backup=0,size=8G", backed_up],
                [202, "sandbox", "description", null, "Try: it", backed_up],
                [205, "jellyfin", "mp0", null, "/tank/media,mp=/media", backed_up],
                [206, "gitea", "net0", nic_of_206("vmbr0"), nic_of_206("iot"), backed_up],
            ]),
        ),
        ("verified backup", json!([["db", null], ["web", "2026-01-14T03:00:00Z"]])),
        ("failed their verification", json!([["homelab", null, "vm", "101", "db", "2026-01-13T03:00:00Z"]])),
        ("jobs failed", json!([["prune", "prune-homelab", "WARNINGS: 1", "2026-01-15T00:10:00Z"]])),
    ]
}

fn page(name: &str) -> Result<String> {
    Ok(std::fs::read_to_string(format!("{}/../docs/{name}", env!("CARGO_MANIFEST_DIR")))?)
}

#[tokio::test]
async fn each_question_in_the_manual_gets_its_answer() -> Result<()> {
    let manual = page("queries.md")?;
    let questions: Vec<_> = manual.split("\n### ").skip(1).collect();
    assert_eq!(questions.len(), answers().len());
    let mut wrong = Vec::new();
    for version in VERSIONS {
        let mut cluster = homelab(version)?;
        cluster.merge(OVERLAY.parse()?)?;
        let rig = Rig::with_pbs(cluster, &[]).await?;
        rig.pve.merge(EDITS.parse()?)?;
        // The emulator keeps no past. This storage has grown by 100 GiB a day, and has 2 TiB left.
        let samples: Vec<_> =
            (0..10u64).map(|day| json!({ "time": day * 86_400, "used": (day * 100) << 30 })).collect();
        rig.pve.inject(fault(
            json!({ "on": "GET /nodes/*/storage/nas/rrddata", "do": "reply", "data": samples, "times": 0 }),
        ));
        for (question, (words, expected)) in questions.iter().zip(answers()) {
            ensure!(
                question.lines().next().is_some_and(|heading| heading.contains(words)),
                "expected {words:?}: {question}"
            );
            let sql = question
                .split("```sql\n")
                .nth(1)
                .and_then(|rest| rest.split("```").next())
                .context("no SQL")?;
            let outcome = rig.call(&super::query(sql)).await?;
            let refusal = outcome.journal.requests.iter().find_map(|request| request.schema_refusal.as_ref());
            if outcome.body["rows"] != expected || refusal.is_some() {
                wrong.push(format!(
                    "{words}, on {}: expected {expected}, and no {refusal:?}\n{}",
                    version.release(),
                    outcome.body
                ));
            }
        }
    }
    ensure!(wrong.is_empty(), "{}", wrong.join("\n"));
    Ok(())
}

#[tokio::test]
async fn every_table_has_rows_and_the_columns_that_the_manual_lists() -> Result<()> {
    let manual = page("query-tables.md")?;
    for version in VERSIONS {
        let rig = Rig::with_pbs(homelab(version)?, &[]).await?;
        rig.pve.merge(EDITS.parse()?)?;
        let listing = rig.call(&Call::new("proxmox_query", json!({}))).await?;
        assert!(listing.journal.is_empty());
        let tables = listing.body["rows"].as_array().context("no tables")?;
        assert_eq!(tables.len(), 24);
        for table in tables {
            let [name, columns] = [0, 1].map(|index| table[index].as_str().unwrap_or_default());
            let row = format!("| `{name}` | {} |", columns.trim_end_matches(", cluster"));
            assert!(manual.contains(&row), "docs/query-tables.md lacks {row}");
            let all = ask(&rig, &format!("SELECT * FROM {name} LIMIT 1")).await?;
            assert_eq!(all.body["columns"], json!(columns.split(", ").collect::<Vec<_>>()));
            assert_eq!(all.body["total"], 1, "{name}: {all}");
            assert!(all.journal.requests.iter().all(|request| request.schema_refusal.is_none()), "{all}");
            let has_known_gap = ["addresses", "events", "config_changes"].contains(&name);
            assert_eq!(all.body["not_read"] != json!([]), has_known_gap, "{name}: {all}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn events_have_the_calls_in_the_audit_log_without_their_arguments() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let log = folder.path().join("audit.jsonl").display().to_string();
    let rig = Rig::homelab(&[("PROXMOX_AUDIT_LOG", &log)]).await?;
    rig.call(&start(102)).await?.expect_success()?;
    rig.call(&Call::new("proxmox_exec", json!({ "vmid": 100, "command": "echo private" }))).await?;
    let events =
        ask(&rig, "SELECT guest, what, outcome FROM events WHERE source = 'audit' ORDER BY vmid").await?;
    let expected = json!([
        ["web", "proxmox_exec", "WRITE_CONFIRMATION_REQUIRED"],
        ["dev-box", "proxmox_start_resource: Start VM 102 (dev-box) on pve1", "ok"],
    ]);
    assert_eq!((&events.body["rows"], &events.body["not_read"]), (&expected, &json!([])));
    let same_task = "SELECT source, who FROM events WHERE upid LIKE '%:qmstart:102:%' ORDER BY source";
    assert_eq!(
        ask(&rig, same_task).await?.body["rows"],
        json!([["audit", "root@pam!mcp"], ["task", "root@pam!mcp"]])
    );
    Ok(())
}
