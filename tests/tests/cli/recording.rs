use fake_pve::Cluster;
use proxmox_mcp::tools;
use proxmox_mcp_tests::{Call, Rig, calls::arguments_of, tiers::Tier};
use serde_json::{Value, json};

use crate::{Vars, assert_only_read, cluster, run, serve};

/// A clock that stands still, so that both sides are asked at the same moment.
const STILL: &str = "settings.tick = 0\n";

/// Every read tool on every guest, node, storage, pool and task that it takes.
fn questions(state: &Value) -> Vec<Call> {
    let ids = |table: &str| state[table].as_object().unwrap().keys().cloned().collect::<Vec<_>>();
    let values = |argument: &str, is_required: bool| match argument {
        "vmid" if is_required => [ids("qemu"), ids("lxc")].concat(),
        "node" if is_required => ids("nodes"),
        "storage" if is_required => ids("storage"),
        "userid" if is_required => ids("users"),
        "upid" => ids("tasks"),
        _ => Vec::new(),
    };
    let mut calls = Vec::new();
    for tool in tools::ALL.iter().filter(|tool| Call::example(tool.name).tier() == Tier::Read) {
        let required = json!(tool.required_arguments());
        let mut variants = vec![Call::example(tool.name)];
        if required == json!([]) {
            calls.push(Call::new(tool.name, json!({})));
        }
        // It would wait for a task that is still running.
        for (name, _) in arguments_of(tool.name).iter().filter(|_| tool.name != "proxmox_wait_task") {
            let values = values(name, required.as_array().unwrap().contains(&json!(name)));
            if !values.is_empty() {
                let with = |call: &Call| {
                    Vec::from_iter(values.iter().map(|id| call.clone().with(&json!({ name: id }))))
                };
                variants = variants.iter().flat_map(with).collect();
            }
        }
        calls.extend(variants);
    }
    let guests = values("vmid", true).into_iter().map(|vmid| json!({ "scope": "guest", "vmid": vmid }));
    for scope in guests.chain(ids("nodes").iter().map(|node| json!({ "scope": "node", "node": node }))) {
        calls.extend(
            ["proxmox_list_firewall_rules", "proxmox_get_firewall_options"]
                .map(|tool| Call::new(tool, scope.clone())),
        );
    }
    calls.extend(
        ids("pools").iter().map(|pool| Call::new("proxmox_list_pool_resources", json!({ "pool": pool }))),
    );
    calls
}

/// Digests are hashes of the emulator's own bookkeeping, which a recording spells out in full.
fn comparable(value: &mut Value) {
    match value {
        Value::Object(entries) => {
            entries.retain(|key, _| key != "digest");
            entries.values_mut().for_each(comparable);
        }
        Value::Array(items) => items.iter_mut().for_each(comparable),
        _ => {}
    }
}

async fn check_same_answers(name: &str, overlay: &str) {
    let original = cluster(name, &format!("{STILL}{overlay}"));
    let rig = Rig::start(original.clone(), &[]).await.unwrap();
    let recording = run(&rig.pve.env(), "record").await.exits(0).out;
    assert_only_read(&rig.pve);
    let mut copy = Cluster::parse(&recording, "recording").unwrap();
    copy.merge(STILL.parse().unwrap()).unwrap();

    let questions = questions(&original.to_value());
    let mut answers = Vec::new();
    for cluster in [original, copy] {
        rig.pve.reset(cluster);
        for call in &questions {
            let mut outcome = rig.outcome(rig.respond(call, Default::default()).await).unwrap();
            comparable(&mut outcome.body);
            answers.push(outcome);
        }
    }
    let (before, after) = answers.split_at(questions.len());
    assert!(before.iter().filter(|outcome| !outcome.is_error).count() > 60);
    let pairs = questions.iter().zip(before.iter().zip(after));
    let differences: Vec<_> = pairs
        .filter(|(_, (before, after))| before.body != after.body)
        .map(|(call, (before, after))| {
            format!("{call}\n  was {:.3000}\n  now {:.3000}", before.body.to_string(), after.body.to_string())
        })
        .collect();
    assert!(differences.is_empty(), "{} answers differ:\n{}", differences.len(), differences.join("\n"));
}

#[tokio::test]
async fn a_copy_of_homelab_answers_the_same() {
    check_same_answers("homelab", "").await;
}

#[tokio::test]
async fn a_copy_of_degraded_answers_the_same() {
    check_same_answers("degraded", "").await;
}

#[tokio::test]
async fn a_copy_of_single_answers_the_same() {
    check_same_answers("single", "").await;
}

#[tokio::test]
async fn a_copy_of_version_8_with_unusual_text_and_pending_changes_answers_the_same() {
    let overlay = r#"
        version = 8
        roles.Watcher = ["Sys.Audit", "VM.Audit"]
        acl."/vms/100"."ops@pve".Watcher = false
        pools.passwords = { comment = "A \\ \"name\" that is no secret\u009b\u007f", storage = ["nas"] }
        qemu.100 = { pending.memory = 8192, pending_delete = ["agent"], config.description = "Zoë's\n\tnotes" }
        qemu.102.snapshots.new-password = { parent = "clean", config = { name = "older", cores = 1 } }
        lxc.200.config."lxc.apparmor.profile" = "unconfined"
        ceph = { health = "HEALTH_WARN", checks.OSD_DOWN = "1 osds down" }
    "#;
    check_same_answers("homelab", overlay).await;
}

#[tokio::test]
async fn a_recording_holds_no_secret() {
    let overlay = r#"
        qemu.100.config = { cipassword = "hush1", description = "root password: hush2" }
        qemu.100.pending.cipassword = "hush3"
        qemu.100.snapshots.before-upgrade.config = { args = "-spice port=1,password=hush4" }
        lxc.200.config."lxc.environment" = "DATABASE=hush5"
        lxc.200.config."lxc.mount.entry" = "//nas/share mnt cifs user=me,password=hush14 0 0"
        storage.pbs.options = { password = "hush6", encryption-key = "hush7" }
        options.http_proxy = "http://me:hush8@proxy.example:3128"
        nodes.pve1.subscription = { status = "active", key = "hush9" }
        users."ops@pve".tokens.ci.secret = "hush10"
        users."root@pam".tokens.mcp.secret = "hush11"
        pools.prod.comment = "hush11"
        metric_servers.influx.token = "hush12"
        tasks."UPID:pve1:00000A00:0000A000:6964BF18:qmsnapshot:100:root@pam:".log = ["get https://me:hush13@a.example/"]
    "#;
    let recorded =
        run(&serve("homelab", overlay).await.env(), "record").await.exits(0).says("root password: ***");
    assert_eq!(recorded.out.lines().chain(recorded.err.lines()).find(|line| line.contains("hush")), None);
}

#[tokio::test]
async fn what_the_token_could_not_see_is_listed_and_the_copy_can_still_be_changed() {
    let pve = serve("homelab", "login.grants.'/' = ['PVEAuditor']\nnodes.pve3.status = 'offline'").await;
    let recorded = run(&pve.env(), "record").await.exits(0);
    for gap in [
        "some or all backups of the cluster: the token needs VM.Backup and Datastore.AllocateSpace on /",
        "the updates of pve1, pve2: the token lacks the privilege",
        "the config of 105, 106, 203, 207, 208: the node is offline",
    ] {
        assert!(recorded.out.contains(&format!("# Not recorded: {gap}\n")), "{gap}\n{}", recorded.err);
        assert!(recorded.err.contains(gap));
    }
    let rig = Rig::start(Cluster::parse(&recorded.out, "recording").unwrap(), &[]).await.unwrap();
    let stop = Call::new("proxmox_stop_resource", json!({ "vmid": 100, "wait": true })).confirmed();
    rig.call(&stop).await.unwrap().expect_success().unwrap();
    assert_eq!(rig.pve.state()["qemu"]["100"]["status"], "stopped");
    assert_eq!(pve.state()["qemu"]["100"]["status"], "running");
}

#[tokio::test]
async fn the_demo_serves_a_recording_made_with_hardly_a_privilege() {
    let pve = serve("homelab", "login.grants.'/pool/prod' = ['VM.Audit']").await;
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, run(&pve.env(), "record").await.exits(0).says("some or all guests").out).unwrap();
    let line = format!("--demo {} vms list --json", shlex::try_quote(file.path().to_str().unwrap()).unwrap());
    assert_eq!(run(&Vars::new(), &line).await.exits(0).json()["total"], 2);
}

#[tokio::test]
async fn a_copy_of_a_backup_server_has_the_same_findings_and_snapshots() {
    let original = Rig::with_pbs(cluster("degraded", STILL), &[]).await.unwrap();
    let recording = run(&original.pve.env(), "record").await.exits(0).out;
    assert_only_read(&original.pve);
    assert!(!recording.contains("pbs-secret") && !recording.contains(&original.pbs_secret().unwrap()));
    let mut copy = Cluster::parse(&recording, "recording").unwrap();
    copy.merge(STILL.parse().unwrap()).unwrap();
    let copy = Rig::with_pbs(copy, &[]).await.unwrap();

    let query = |table: &str| Call::new("proxmox_query", json!({ "sql": format!("SELECT * FROM {table}") }));
    let health = Call::new("proxmox_health", json!({ "timeout_seconds": 600 }));
    for (call, key) in [(health, "findings"), (query("pbs_snapshots"), "rows"), (query("pbs_jobs"), "rows")] {
        let before = original.call(&call).await.unwrap().body[key].take();
        assert!(
            before.to_string().contains("pbs") && before.as_array().unwrap().len() > 3,
            "{call}: {before}"
        );
        assert_eq!(before, copy.call(&call).await.unwrap().body[key], "{call}");
    }
}
