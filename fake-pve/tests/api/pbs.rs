//! The backup server: what it shares with the cluster, and the ways in which its answers mislead.

use fake_pve::{Cluster, Options};
use reqwest::Method;
use serde_json::{Value, json};

use crate::client::{Pve, column, row};

const STORE: &str = "/admin/datastore/homelab";
const WEB: &str = "backup-type=vm backup-id=100";
/// 2026-01-14T03:00:00Z, when the homelab's two snapshots were made.
const MADE: i64 = 1_768_359_600;
const WEB_BACKUP: &str = "pbs:backup/vm/100/2026-01-14T03:00:00Z";
const OLDER: &str =
    "volumes.shared.'pbs:backup/vm/100/2026-01-10T03:00:00Z' = { size = '1G', verification = 'ok' }";

fn backups(pve: &Pve) -> Value {
    column(&pve.ok("GET /nodes/pve1/storage/pbs/content"), "volid")
}

fn times(pve: &Pve, store: &str) -> Value {
    column(&pve.ok(&format!("PBS GET /admin/datastore/{store}/snapshots {WEB}")), "backup-time")
}

#[test]
fn it_is_served_only_on_request_and_the_storage_then_names_its_listener() {
    let plain = Pve::homelab();
    assert!(!plain.env().contains_key("PROXMOX_PBS_URL"));
    assert_eq!(plain.ok("GET /storage/pbs")["server"], "pbs.example");

    let pve = Pve::with_pbs("");
    let storage = pve.ok("GET /storage/pbs");
    assert_eq!(pve.env()["PROXMOX_PBS_URL"], format!("https://127.0.0.1:{}", storage["port"]));
    assert_eq!(storage["server"], "127.0.0.1");
    assert_eq!(storage["fingerprint"], pve.ok("PBS GET /nodes/localhost/status")["info"]["fingerprint"]);
    assert_ne!(pve.pbs_fingerprint(), Some(pve.fingerprint()));

    let without = Pve::started(Cluster::load("single").unwrap(), Options { pbs: true, ..Options::default() });
    assert_eq!(without.pbs_fingerprint(), None);
}

#[test]
fn a_backup_shows_on_the_server_and_a_prune_there_is_the_clusters_loss() {
    let pve = Pve::with_pbs("");
    assert_eq!(pve.task("POST /nodes/pve1/vzdump vmid=100 storage=pbs"), "OK");
    assert_eq!(times(&pve, "homelab").as_array().unwrap().len(), 2);
    pve.take_journal();

    let marks = pve.ok(&format!("PBS POST {STORE}/prune {WEB} keep-last=1 dry-run=1"));
    assert_eq!(column(&marks, "keep"), json!([false, true]));
    assert!(pve.take_journal().effects.is_empty());

    pve.ok(&format!("PBS POST {STORE}/prune {WEB} keep-last=1"));
    let journal = pve.take_journal();
    let lost: Vec<_> = journal.lost().map(|effect| (effect.subject.clone(), effect.vmid)).collect();
    assert_eq!(lost, [(format!("backup {WEB_BACKUP}"), Some(100))]);
    assert_eq!((journal.connections, journal.pbs_connections), (0, 1));
    assert!(journal.requests[0].to_string().starts_with("PBS POST /admin/"));
    assert!(!backups(&pve).to_string().contains(WEB_BACKUP));
}

#[test]
fn notes_protection_and_verification_are_one_state() {
    let pve = Pve::with_pbs(&format!("volumes.shared.'{WEB_BACKUP}'.corrupt = true"));
    pve.ok(&format!("PUT /nodes/pve1/storage/pbs/content/{WEB_BACKUP} protected=1"));
    pve.refused(&format!("PBS DELETE {STORE}/snapshots {WEB} backup-time={MADE}"), 400, "protected snapshot");
    pve.ok(&format!("PBS PUT {STORE}/notes {WEB} backup-time={MADE} notes=kept"));

    assert_eq!(pve.task(&format!("PBS POST {STORE}/verify")), "OK", "a verified snapshot is passed over");
    assert!(
        pve.task(&format!("PBS POST {STORE}/verify ignore-verified=0")).starts_with("verification failed")
    );
    assert_eq!(pve.task("PBS POST /admin/verify/verify-homelab/run"), "OK", "and so is a failed one");
    let listed = row(&pve.ok("GET /nodes/pve1/storage/pbs/content"), "volid", WEB_BACKUP);
    assert_eq!((&listed["notes"], &listed["verification"]["state"]), (&json!("kept"), &json!("failed")));
}

#[test]
fn a_storage_shows_one_namespace_of_one_server_and_its_snapshots_outlive_it() {
    let pve = Pve::with_pbs(
        "storage.other = { type = 'pbs', content = 'backup', shared = true, options = { server = 'other.example', datastore = 'homelab' } }
         volumes.shared.'other:backup/vm/100/2026-01-01T03:00:00Z' = {}
         pbs.datastores.homelab.snapshots.'ns/lab/vm/100/2026-01-02T03:00:00Z' = {}",
    );
    assert_eq!(times(&pve, "homelab"), json!([MADE]));
    pve.ok("POST /storage storage=lab type=pbs server=127.0.0.1 datastore=homelab namespace=lab username=backup@pbs password=secret");
    let shown = pve.ok("GET /nodes/pve1/storage/lab/content");
    assert_eq!(column(&shown, "volid"), json!(["lab:backup/vm/100/2026-01-02T03:00:00Z"]));

    pve.ok("DELETE /storage/pbs");
    assert_eq!(times(&pve, "homelab"), json!([MADE]));
    assert_eq!(pve.lost(), [""; 0]);
}

#[test]
fn maintenance_reaches_the_clusters_storage() {
    let pve = Pve::with_pbs("");
    pve.ok("PBS PUT /config/datastore/homelab maintenance-mode=read-only");
    assert_eq!(backups(&pve).as_array().unwrap().len(), 2);
    assert!(pve.task("POST /nodes/pve1/vzdump vmid=100 storage=pbs").contains("read-only maintenance mode"));
    pve.ok("PBS PUT /config/datastore/homelab maintenance-mode=offline");
    pve.refused("GET /nodes/pve1/storage/pbs/content", 500, "offline maintenance mode");
    assert_eq!(column(&pve.ok("PBS GET /admin/gc"), "store"), json!(["offsite"]));
}

#[test]
fn a_json_content_type_voids_the_query_string() {
    let pve = Pve::with_pbs(OLDER);
    let body = json!({ "backup-type": "vm", "backup-id": "100", "keep-last": 1 });
    let (status, _) = pve.send_json_to_pbs(Method::POST, &format!("{STORE}/prune?dry-run=1"), &body);
    assert_eq!((status, pve.lost().len()), (200, 1));
    let (status, text) =
        pve.send_json_to_pbs(Method::POST, &format!("{STORE}/verify"), &json!({ "ignore-verified": 0 }));
    assert_eq!(
        (status, text.as_str()),
        (400, "parameter verification failed - 'ignore-verified': Expected boolean value.")
    );
}

#[test]
fn a_removal_that_fails_is_a_success_with_a_task_that_warns() {
    let pve = Pve::with_pbs(&OLDER.replace("size", "undeletable = true, size"));
    assert_eq!(
        column(&pve.ok(&format!("PBS POST {STORE}/prune {WEB} keep-last=1")), "keep"),
        json!([false, true])
    );
    assert_eq!(pve.lost(), [""; 0]);
    assert_eq!(pve.ok("PBS GET /nodes/localhost/tasks limit=1")[0]["status"], "WARNINGS: 1");
}

#[test]
fn a_group_with_a_protected_snapshot_is_refused_after_the_others_have_gone() {
    let pve = Pve::with_pbs(&OLDER.replace("size", "protected = true, size"));
    pve.refused(&format!("PBS DELETE {STORE}/groups {WEB}"), 400, "only partially deleted");
    assert_eq!(pve.lost(), [format!("backup {WEB_BACKUP}")]);
}

#[test]
fn space_comes_back_with_a_garbage_collection_a_day_after_its_last_use() {
    let pve = Pve::with_pbs("");
    let used = || pve.ok(&format!("PBS GET {STORE}/status"))["used"].clone();
    pve.ok(&format!("PBS DELETE {STORE}/snapshots {WEB} backup-time={MADE}"));
    assert_eq!(pve.task(&format!("PBS POST {STORE}/gc")), "OK");
    assert_eq!(pve.ok(&format!("PBS GET {STORE}/gc"))["pending-bytes"], 32_u64 << 30);
    assert_eq!(used(), 34_u64 << 30);

    pve.merge("now = 2026-01-16T00:30:00Z".parse().unwrap()).unwrap();
    pve.task(&format!("PBS POST {STORE}/gc"));
    assert_eq!(pve.ok(&format!("PBS GET {STORE}/gc"))["removed-bytes"], 32_u64 << 30);
    assert_eq!(used(), 2_u64 << 30);
}

#[test]
fn a_sync_copies_what_is_newer_and_on_request_removes_what_has_vanished() {
    let pve = Pve::with_pbs(OLDER);
    let run = || pve.task("PBS POST /admin/sync/copy-offsite/run");
    pve.task("POST /nodes/pve1/vzdump vmid=100 storage=pbs");
    pve.ok(&format!("PBS DELETE {STORE}/snapshots {WEB} backup-time={MADE}"));
    pve.take_journal();
    assert_eq!(run(), "OK");
    let newest = times(&pve, "homelab")[1].clone();
    assert_eq!(times(&pve, "offsite"), json!([MADE, newest]));
    assert_eq!(pve.lost(), [""; 0]);

    pve.ok("PBS PUT /config/sync/copy-offsite remove-vanished=1");
    assert_eq!(run(), "OK");
    assert_eq!(pve.lost(), ["backup offsite:vm/100/2026-01-14T03:00:00Z"]);
}

#[test]
fn a_remote_that_is_another_host_is_out_of_reach() {
    let pve = Pve::with_pbs(
        "pbs.config.remote.far = { host = 'far.example', auth-id = 'mcp@pbs!mcp' }
         pbs.config.sync.copy-offsite.remote = 'far'",
    );
    assert_eq!(pve.task("PBS POST /admin/sync/copy-offsite/run"), "client error (Connect)");
    assert_eq!(pve.ok("PBS GET /admin/sync")[0]["last-run-state"], "client error (Connect)");
}

#[test]
fn a_token_holds_only_the_roles_that_the_file_grants() {
    let pve = Pve::with_pbs("pbs.login.grants = { '/' = ['Audit'], '/datastore/offsite' = ['NoAccess'] }");
    assert_eq!(column(&pve.ok("PBS GET /admin/datastore"), "store"), json!(["homelab"]));
    assert_eq!(pve.ok("PBS GET /config/access/openid/sso")["client-key"], "pbs-secret-client-key");
    assert_eq!(pve.ok("PBS GET /config/s3/cold").get("secret-key"), None);
    pve.refused(&format!("PBS POST {STORE}/verify"), 403, "missing Datastore.Verify|Datastore.Backup");
    pve.refused("PBS POST /admin/prune/prune-homelab/run", 400, "missing permissions 'Datastore.Modify'");
}

#[test]
fn a_fault_hits_only_the_server_that_it_names() {
    let pve = Pve::with_pbs("");
    pve.inject("{ on = '* /version', do = 'status', status = 503, times = 0 }".parse().unwrap());
    pve.inject("{ on = 'PBS * /nodes/*/status', do = 'status', status = 502, times = 0 }".parse().unwrap());
    let requests =
        ["GET /version", "PBS GET /version", "GET /nodes/pve1/status", "PBS GET /nodes/pve1/status"];
    assert_eq!(requests.map(|request| pve.send(request).0), [503, 200, 200, 502]);
}

#[test]
fn a_job_runs_once_at_a_time_and_a_stopped_collection_keeps_the_old_figures() {
    let pve = Pve::with_pbs("");
    let before = pve.ok(&format!("PBS GET {STORE}/gc"));
    pve.inject("{ on = 'PBS POST /admin/datastore/*/gc', do = 'task-hang' }".parse().unwrap());
    let upid = pve.ok(&format!("PBS POST {STORE}/gc"));
    pve.refused(&format!("PBS POST {STORE}/gc"), 400, "already running");
    pve.ok(&format!("PBS DELETE /nodes/localhost/tasks/{}", upid.as_str().unwrap()));
    let after = pve.ok(&format!("PBS GET {STORE}/gc"));
    assert_eq!(after["upid"], before["upid"]);
    assert_eq!(after["last-run-state"], "abort requested - aborting task");
}

#[test]
fn the_date_when_a_store_is_full_follows_from_its_history() {
    let full = |settings: &str| {
        let pve =
            Pve::with_pbs(&format!("pbs.datastores.new = {{ total = '100G', used = '90G', {settings} }}"));
        row(&pve.ok("PBS GET /status/datastore-usage"), "store", "new")["estimated-full-date"].as_i64()
    };
    let now = Cluster::load("homelab").unwrap().now.0;
    assert_eq!(full("daily_growth = '1G'").map(|date| (date - now + 43_200) / 86_400), Some(10));
    assert!(
        full("history = [0.99, 0.98, 0.97, 0.96, 0.95, 0.94, 0.93]")
            .is_some_and(|date| 0 < date && date < now)
    );
    assert_eq!(full("broken = false"), Some(0));
    assert_eq!(full("history = []"), None);
}

#[test]
fn a_files_last_run_gets_its_task_and_a_mistake_gets_its_key() {
    let cluster = Cluster::load("degraded").unwrap();
    let pve = Pve::started(cluster.clone(), Options { pbs: true, ..Options::default() });
    let job = pve.ok("PBS GET /admin/sync")[0].clone();
    let upid = job["last-run-upid"].as_str().unwrap();
    let task = pve.ok(&format!("PBS GET '/nodes/localhost/tasks/{upid}/status'"));
    assert_eq!(task["exitstatus"], "sync failed with some errors.");
    assert!(job["next-run"].as_i64().unwrap() < cluster.now.0);

    for (overlay, expected) in [
        ("pbs.config.remotes.a = {}", "pbs.config.remotes: expected one of"),
        ("pbs.config.verify.new = {}", "pbs.config.verify.new: a job needs a `store`"),
        ("pbs.datastores.usb.snapshots.'vm/100' = {}", "pbs.datastores.usb.snapshots.vm/100: write it as in"),
        ("pbs.login.grants = { '/' = ['PVEAuditor'] }", "PBS has no role `PVEAuditor`"),
    ] {
        let error = cluster.clone().merge(overlay.parse().unwrap()).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_running_backup_holds_its_snapshot_and_the_one_before_it() {
    let upid = r"UPID:pbs:00000400:00000800:000000FF:6968D000:backup:homelab\x3avm-100:backup@pbs:";
    let pve = Pve::with_pbs(&format!(
        "{OLDER}
         volumes.shared.'pbs:backup/vm/100/2026-01-15T11:30:00Z'.unfinished = true
         pbs.tasks.'{upid}' = {{}}"
    ));
    pve.refused(&format!("PBS DELETE {STORE}/groups {WEB}"), 400, "while destroying group");
    pve.refused(&format!("PBS DELETE {STORE}/snapshots {WEB} backup-time={MADE}"), 400, "while destroying");
    assert_eq!(pve.task(&format!("PBS POST {STORE}/verify {WEB}")), "OK");

    pve.ok(&format!("PBS DELETE '/nodes/localhost/tasks/{upid}'"));
    assert!(pve.task(&format!("PBS POST {STORE}/verify {WEB}")).starts_with("verification failed"));
    assert_eq!(pve.ok(&format!("PBS DELETE {STORE}/groups {WEB}"))["removed-snapshots"], 3);
}

#[test]
fn a_containers_files_can_be_read_from_its_snapshot() {
    let pve = Pve::with_pbs("");
    let snapshot = format!("backup-type=ct backup-id=200 backup-time={MADE}");
    let list = |folder: &Value| {
        pve.ok(&format!("PBS GET {STORE}/catalog {snapshot} filepath={}", folder.as_str().unwrap()))
    };
    let archive = list(&json!("/"))[0]["filepath"].clone();
    let etc = row(&list(&archive), "text", "etc")["filepath"].clone();
    let file = row(&list(&etc), "text", "hostname")["filepath"].clone();
    let content = pve
        .send(&format!("PBS GET {STORE}/pxar-file-download {snapshot} filepath={}", file.as_str().unwrap()));
    assert_eq!(content, (200, json!("pihole\n")));
    assert!(pve.take_journal().effects.contains(&fake_pve::Effect::guest_accessed(200)));
}

#[test]
fn an_archive_can_be_named_without_its_ending_and_a_split_one_as_a_whole_one() {
    let pve = Pve::with_pbs(
        "pbs.datastores.homelab.snapshots.'ct/9/2026-01-14T03:00:00Z'.archives = { 'root.mpxar.didx' = 1, 'pct.conf.blob' = 1 }",
    );
    let read = |route: &str, params: &str| {
        format!("PBS GET {STORE}/{route} backup-type=ct backup-id=9 backup-time={MADE} {params}")
    };
    assert_eq!(pve.send(&read("download-decoded", "file-name=pct.conf")).0, 200);
    pve.refused(&read("download-decoded", "file-name=pct"), 400, "failed to parse archive type");
    row(&pve.ok(&read("catalog", "filepath=/ archive-name=root.pxar")), "text", "etc");
    pve.refused(&read("catalog", "filepath=/ archive-name=data.pxar"), 400, "archive not found in manifest");
}

#[test]
fn a_removed_group_leaves_the_folder_of_its_type_behind() {
    let pve = Pve::with_pbs("pbs.datastores.homelab.snapshots.'ns/lab/vm/100/2026-01-02T03:00:00Z' = {}");
    pve.ok(&format!("PBS DELETE {STORE}/groups ns=lab {WEB}"));
    assert_eq!(pve.ok(&format!("PBS GET {STORE}/snapshots ns=lab backup-type=vm")), json!([]));
    pve.refused(&format!("PBS GET {STORE}/snapshots ns=lab backup-type=ct"), 400, "ENOENT");
    pve.refused(&format!("PBS DELETE {STORE}/namespace ns=lab"), 400, "only partially deleted");
    pve.ok(&format!("PBS DELETE {STORE}/namespace ns=lab delete-groups=1"));
}

#[test]
fn each_kind_of_sync_meets_an_unfinished_snapshot_in_its_own_way() {
    let pve = Pve::with_pbs(
        "pbs.datastores.homelab.snapshots.'ns/lab/vm/100/2026-01-02T03:00:00Z'.unfinished = true
         pbs.config.remote.self = { host = 'localhost', auth-id = 'mcp@pbs!mcp' }",
    );
    let pull = "PBS POST /pull store=offsite ns=copy remote-store=homelab remote-ns=lab";
    assert_eq!(pve.task(pull), "sync failed with some errors.");
    assert_eq!(pve.task(&format!("{pull} remote=self")), "OK");
    let push = "PBS POST /push store=homelab ns=lab remote=self remote-store=offsite remote-ns=copy";
    assert_eq!(pve.task(push), "WARNINGS: 1");
}

#[test]
fn rates_and_property_strings_are_checked() {
    let pve = Pve::with_pbs("");
    for (path, good, bad) in [
        ("datastore/homelab", "notify=gc=error,sync=never", "notify=gc=sometimes"),
        ("datastore/homelab", "tuning=gc-atime-cutoff=60", "tuning=speed=high"),
        ("sync/copy-offsite", "rate-in=1.5MiB", "rate-in=fast"),
    ] {
        pve.ok(&format!("PBS PUT /config/{path} {good}"));
        pve.refused(&format!("PBS PUT /config/{path} {bad}"), 400, "parameter verification failed");
    }
}

#[test]
fn it_describes_the_certificate_that_it_shows() {
    let pve = Pve::with_pbs("");
    let info = pve.ok("PBS GET /nodes/localhost/certificates/info");
    assert_eq!(info[0]["fingerprint"], pve.pbs_fingerprint().unwrap().to_lowercase());
}
