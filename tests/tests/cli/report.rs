//! The HTML page. How it looks in a browser is tested by `tests/clients/report_page.py`.

use std::{
    fs,
    io::Write,
    os::unix::fs::{PermissionsExt, symlink},
};

use fake_pve::FakePve;
use serde_json::json;
use tempfile::NamedTempFile;

use crate::{Run, Vars, assert_only_read, run, serve, vars};

async fn page(vars: &Vars, flags: &str) -> String {
    run(vars, &format!("report --output - {flags}")).await.exits(0).out
}

/// The words of the page's section with this id, without its markup.
#[track_caller]
fn section(page: &str, id: &str) -> Run {
    let (_, rest) = page.split_once(&format!("<section id=\"{id}\">")).expect(id);
    let (html, _) = rest.split_once("</section>").expect(id);
    let texts = html.split('<').map(|part| part.split_once('>').map_or(part, |(_, text)| text));
    Run { code: 0, out: texts.collect::<Vec<_>>().join(" "), err: String::new() }
}

#[tokio::test]
async fn the_page_has_findings_nodes_backups_capacity_and_gaps() {
    let pve = serve("degraded", "").await;
    let page = page(&pve.env(), "").await;
    assert_only_read(&pve);
    assert!(page.contains("<title>Report on homelab</title>"), "{page}");
    section(&page, "c1-findings").says("critical Node is offline node pve3").says("proxmoxctl vms list");
    section(&page, "c1-nodes")
        .says("pve1 online CPU 8% of 16 threads Memory 27 GiB of 64 GiB")
        .says("100 web VM · 2 CPUs · 4 GiB · local-lvm · vmbr0")
        .says("107 nextcloud locked (backup)")
        .says("local-lvm 96% of 800 GiB")
        .says("old-nfs (shared) not active")
        .says("labnet VNet · Experiments")
        .says("pve3 offline Guests 5 guests 105 unknown");
    section(&page, "c1-backups")
        .says("Of 19 guests, 11 backed up within 7 d, 1 missing, 2 too old, 5 unknown.")
        .says("missing 204 build-cache on pve2 No job covers it.")
        .says("nightly 02:00 · to nas");
    let capacity = section(&page, "c1-capacity").says("local-lvm on pve1 96% used, 772 GiB of 800 GiB");
    assert_eq!(capacity.out.matches("nas ").count(), 1, "a shared storage has one plot");
    // Six local storages, two shared ones, and the memory of two nodes.
    assert_eq!(page.matches("<path class=\"line\" d=\"M-").count(), 10);
    section(&page, "c1-gaps").says("Networks : node pve3").says("The node is offline.");
}

#[tokio::test]
async fn a_growing_storage_has_its_trend_and_an_unread_history_is_named() {
    let pve = serve("degraded", "").await;
    // The storage has 772 of 800 GiB in use at the emulator's time, and has grown by 2 GiB a day.
    let sample = |days: i64| json!({ "time": 1_768_478_400 - days * 86_400, "used": (772 - 2 * days) << 30 });
    let history = |storage: &str| format!("GET /nodes/pve1/storage/{storage}/rrddata");
    for fault in [
        json!({ "on": history("local-lvm"), "do": "reply", "times": 0, "data": [sample(20), sample(0)] }),
        json!({ "on": history("local-zfs"), "do": "status", "times": 0, "reason": "no such database" }),
    ] {
        pve.inject(serde_json::from_value(fault).unwrap());
    }
    // The emulator's clock runs on, so the newest sample may lie a moment in the past.
    let page = page(&pve.env(), "").await.replace("L-0.0 ", "L0.0 ");
    section(&page, "c1-capacity")
        .says("Full in about 14 days. Up 40 GiB in 20 days.")
        .says("288 GiB of 900 GiB Too little history is known.");
    section(&page, "c1-gaps").says("History of storages").says("no such database");
    for drawn in
        ["d=\"M-20.0 8.5h0L0.0 3.5\"", "d=\"M0.0 3.5L14.0 0.0\"", "14 days</b>until local-lvm is full"]
    {
        assert!(page.contains(drawn), "no {drawn} in {page}");
    }
}

#[tokio::test]
async fn text_from_the_cluster_stays_text() {
    let hostile = r#""\"'><script src=//x.example></script>{{ 7*7 }}\u202e""#;
    let keys = ["qemu.107.config.name", "lxc.204.config.hostname", "backup_jobs.nightly.comment"];
    let overlay = keys.map(|key| format!("{key} = {hostile}\n")).concat();
    let pve = serve("degraded", &(overlay + "qemu.100.config.description = 'private notes'")).await;
    let page = page(&pve.env(), "").await;
    for id in ["c1-findings", "c1-nodes", "c1-backups"] {
        section(&page, id).says("&quot;&#x27;&gt;&lt;script src=").says(r"{{ 7*7 }}\u{202e}");
    }
    section(&page, "c1-backups").says("to nas · &quot;&#x27;&gt;&lt;script");
    for absent in ["<script", "<link", "<img", "@import", "url(", "//", "\u{202e}", "private notes"] {
        assert!(!page.contains(absent), "{absent} in {page}");
    }
    assert!(page.split("href=\"").skip(1).all(|target| target.starts_with('#')));
    assert!(!page.contains(&pve.env()["PROXMOX_TOKEN_SECRET"]));
}

#[tokio::test]
async fn what_the_controls_leave_out_is_named_and_not_shown() {
    let pve = serve("homelab", "").await;
    let without = |tools| vars(&pve, &[("PROXMOX_DISABLE_TOOLS", tools)]);
    let partial = page(&without("proxmox_health,proxmox_api_read"), "").await;
    assert!(partial.contains(">not checked</span></h1>"));
    section(&partial, "c1-findings").says("Nothing could be read.");
    section(&partial, "c1-nodes").says("100 web");
    section(&partial, "c1-gaps").says("Findings").says("History of storages").says("PROXMOX_DISABLE_TOOLS");
    let nothing = without("proxmox_health,proxmox_query,proxmox_backup_coverage");
    run(&nothing, "report --output -").await.exits(1).says("PROXMOX_DISABLE_TOOLS");
}

fn cluster_section(name: &str, pve: &FakePve, secret: Option<&str>) -> String {
    let env = pve.env();
    format!(
        "[cluster.{name}]\nurl = '{}'\nca_file = '{}'\ntoken_id = '{}'\ntoken_secret = '{}'\n",
        env["PROXMOX_URL"],
        env["PROXMOX_CA_FILE"],
        env["PROXMOX_TOKEN_ID"],
        secret.unwrap_or(&env["PROXMOX_TOKEN_SECRET"]),
    )
}

const WRONG_SECRET: &str = "00000000-0000-0000-0000-000000000000";

#[tokio::test]
async fn each_cluster_has_its_part_and_one_that_fails_is_named() {
    let home = serve("single", "").await;
    let work = serve("homelab", "qemu.100.config.name = 'only-at-work'").await;
    let sections = [
        cluster_section("home", &home, None),
        cluster_section("locked", &home, Some(WRONG_SECRET)),
        cluster_section("work", &work, None),
    ];
    let mut config = NamedTempFile::new().unwrap();
    write!(config, "format = 1\n{}", sections.concat()).unwrap();
    let flags = format!("--config {}", config.path().display());

    let all = page(&Vars::new(), &flags).await;
    assert!(all.contains("<title>Report on home, locked, work</title>"), "{all}");
    assert!(!section(&all, "c1-nodes").says("online").out.contains("only-at-work"));
    section(&all, "c2-gaps").says("Everything").says("401");
    section(&all, "c3-nodes").says("100 only-at-work");
    let one = page(&Vars::new(), &format!("{flags} --cluster work")).await;
    assert!(one.contains("<title>Report on work</title>"), "{one}");
}

#[tokio::test]
async fn a_file_is_replaced_whole_or_not_at_all() {
    let pve = serve("single", "").await;
    let folder = tempfile::tempdir().unwrap();
    let [file, link] = ["page.html", "link.html"].map(|name| folder.path().join(name));
    fs::write(&file, "old").unwrap();
    fs::set_permissions(&file, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&file, &link).unwrap();
    let line = format!("report --output {}", link.display());

    run(&vars(&pve, &[("PROXMOX_TOKEN_SECRET", WRONG_SECRET)]), &line).await.exits(1);
    assert_eq!(fs::read_to_string(&file).unwrap(), "old");

    let result = run(&pve.env(), &format!("{line} --json")).await.exits(0).json();
    assert_eq!(result["output"], link.display().to_string());
    assert!(fs::read_to_string(&file).unwrap().trim_end().ends_with("</html>"));
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o640);
    assert!(link.is_symlink());

    let nowhere = format!("report --output {}/missing/page.html", folder.path().display());
    run(&pve.env(), &nowhere).await.exits(1).says("cannot write").says("missing/page.html");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2, "no draft is left");
    run(&pve.env(), "report").await.exits(2).says("--output <FILE>");
}

#[tokio::test]
async fn the_page_has_the_findings_of_a_backup_server() {
    let rig = proxmox_mcp_tests::Rig::with_pbs(crate::cluster("degraded", ""), &[]).await.unwrap();
    let page = page(&rig.pve.env(), "").await;
    assert_only_read(&rig.pve);
    section(&page, "c1-findings")
        .says("critical Datastore is offline datastore usb on backup server pbs")
        .says("Snapshots failed their verification")
        .says("300 in namespace lab of datastore homelab");
    section(&page, "c1-gaps").says("The datastore is offline.");
}
