//! Each printed recipe is applied to the emulator, and then every tool is tried with the token that it made.

use fake_pve::{FakePve, Version};
use proxmox_mcp_tests::{
    Call, Rig, VERSIONS,
    calls::{DESTRUCTIVE_ENABLED, examples},
    homelab,
    tiers::Tier,
};
use serde_json::{Value, json};

use crate::{Vars, run, serve, vars};

/// The reads that a token of level `read` is refused, since Proxmox asks a privilege that can also write.
const CLOSED_READS: [&str; 2] = ["list_updates", "list_tokens"];

/// These take `VM.Console`.
const ENTER_GUESTS: &str = "exec read_file write_file stat_path list_directory service_status service_start service_stop \
    service_restart screenshot send_keys";

const OF_AN_OPERATOR: &str = "start_resource stop_resource reboot_resource force_stop_resource reset_resource \
    suspend_resource resume_resource migrate_resource update_vm_config update_container_config resize_disk move_disk \
    snapshot_resource rollback_snapshot delete_snapshot run_backup bulk_action update_guests restore_file";

fn is_promised(level: &str, version: Version, call: &Call) -> bool {
    let tool = call.tool.trim_start_matches("proxmox_");
    let is_among = |names: &str| names.split_whitespace().any(|name| name == tool);
    let asks_an_agent = tool == "guest_network" && call.args["vmid"].as_i64() < Some(200);
    let is_of_a_guest = tool.contains("firewall") && call.args["scope"] == "guest";
    let is_of_a_backup = tool == "delete_volume" && call.args.to_string().contains("backup/");
    match level {
        "admin" => true,
        _ if tool == "run" => call.parts().iter().all(|part| is_promised(level, version, part)),
        _ if asks_an_agent => version == Version::V9,
        _ if call.tier() == Tier::Read => !CLOSED_READS.contains(&tool),
        "operate" => is_among(OF_AN_OPERATOR) || is_among(ENTER_GUESTS) || is_of_a_guest || is_of_a_backup,
        _ => false,
    }
}

/// Sends what `pveum` would for each line of the script, as root, and gives the new token's id and secret.
async fn apply(pve: &FakePve, script: &str) -> (String, String) {
    let mut token = Value::Null;
    for words in script.lines().map(|line| shlex::split(line).unwrap()).filter(|words| !words.is_empty()) {
        let words: Vec<_> = words.iter().map(String::as_str).collect();
        let (operands, options) =
            words.split_at(words.iter().position(|word| word.starts_with("--")).unwrap());
        let (method, path, named) = match *operands {
            ["pveum", "role", "add", role] => ("POST", "/access/roles".into(), Some(("roleid", role))),
            ["pveum", "user", "add", user] => ("POST", "/access/users".into(), Some(("userid", user))),
            ["pveum", "user", "token", "add", user, name] => {
                ("POST", format!("/access/users/{user}/token/{name}"), None)
            }
            ["pveum", "acl", "modify", path] => ("PUT", "/access/acl".into(), Some(("path", path))),
            _ => panic!("not a command of pveum: {words:?}"),
        };
        let options = options.chunks(2).map(|pair| (pair[0].trim_start_matches("--"), pair[1]));
        let data = send(pve, method, &path, named.into_iter().chain(options).collect()).await;
        if !data.is_null() {
            token = data;
        }
    }
    let text = |key: &str| token[key].as_str().unwrap().to_owned();
    (text("full-tokenid"), text("value"))
}

async fn send(pve: &FakePve, method: &str, path: &str, params: Vec<(&str, &str)>) -> Value {
    // It fails only when another test has already installed it.
    #[allow(deprecated, reason = "ring is the one crypto provider")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let env = pve.env();
    let authority = reqwest::Certificate::from_pem(&std::fs::read(&env["PROXMOX_CA_FILE"]).unwrap()).unwrap();
    let client = reqwest::Client::builder().no_proxy().tls_certs_only([authority]).build().unwrap();
    let url = reqwest::Url::parse_with_params(&format!("{}/api2/json{path}", pve.url()), params).unwrap();
    let login = format!("PVEAPIToken={}={}", env["PROXMOX_TOKEN_ID"], env["PROXMOX_TOKEN_SECRET"]);
    let request = client.request(method.parse().unwrap(), url).header("Authorization", login);
    let reply = request.send().await.unwrap();
    let (status, body) = (reply.status(), reply.text().await.unwrap());
    assert_eq!(status, 200, "{method} {path}: {body}");
    serde_json::from_str::<Value>(&body).unwrap()["data"].take()
}

async fn check(level: &str) {
    let mut broken = Vec::new();
    for version in VERSIONS {
        let pve =
            FakePve::start(homelab(version).unwrap(), proxmox_mcp_tests::options(version)).await.unwrap();
        let script = run(&pve.env(), &format!("token-recipe {level}")).await.exits(0).out;
        let (id, secret) = apply(&pve, &script).await;
        let token = [("PROXMOX_TOKEN_ID", id.as_str()), ("PROXMOX_TOKEN_SECRET", &secret)];
        run(&vars(&pve, &token), "doctor").await.exits(0).says(&format!("all of level `{level}`"));

        let rig = Rig::start(pve.cluster(), &[token[0], token[1], DESTRUCTIVE_ENABLED]).await.unwrap();
        for call in examples() {
            rig.reset();
            let outcome = rig.call(&call).await.unwrap();
            let is_refused = outcome.journal.requests.iter().any(|request| request.status == 403);
            let is_kept = if is_promised(level, version, &call) {
                !outcome.is_error && (call.tier() == Tier::Read || !outcome.journal.effects.is_empty())
            } else {
                outcome.journal.effects.is_empty() && (is_refused || outcome.says("lacks"))
            };
            if !is_kept {
                broken.push(format!("{version}: {call}\n{outcome}"));
            }
        }
        let backups = rig.call(&Call::example("proxmox_list_backups")).await.unwrap();
        assert_eq!(backups.body["count"] == 0, level == "read", "{backups}");
        if level == "operate" {
            let (can, cannot) = script.split_once("It cannot:").unwrap();
            assert!(can.contains("restore one over an existing guest"), "{script}");
            assert!(cannot.contains("restore a backup as a new guest"), "{script}");
            rig.reset();
            let over = json!({ "vmid": 102, "force": true });
            let restore = Call::example("proxmox_restore_backup").with(&over).confirmed();
            let restored = rig.call(&restore).await.unwrap();
            assert!(!restored.is_error && !restored.journal.effects.is_empty(), "{restored}");
        }
        // No tool makes users or groups, so no level may.
        let held = pve.cluster().privileges(&id, "/access");
        assert!(!held.contains_key("Realm.AllocateUser") && !held.contains_key("Group.Allocate"));
    }
    assert!(broken.is_empty(), "{}", broken.join("\n"));
}

#[tokio::test]
async fn read_allows_reading_and_no_change() {
    check("read").await;
}

#[tokio::test]
async fn operate_allows_work_on_existing_guests_and_no_more() {
    check("operate").await;
}

#[tokio::test]
async fn admin_allows_every_tool() {
    check("admin").await;
}

#[tokio::test]
async fn with_no_cluster_the_version_is_a_flag() {
    let none = &Vars::new();
    run(none, "token-recipe admin").await.exits(0).says("VM.GuestAgent.Unrestricted").says("--pve 8");
    let old = run(none, "token-recipe admin --pve 8").await.exits(0).says("VM.Monitor");
    assert_eq!((old.out.contains("GuestAgent"), &*old.err), (false, ""));
    run(none, "token-recipe root").await.exits(2).says("read, operate, admin");
}

#[tokio::test]
async fn a_token_id_stays_one_word_of_the_shell() {
    let (pve, id) = (serve("homelab", "").await, "o'brien&$(id)@pve!lap.top");
    let line = format!("token-recipe read --token-id {}", shlex::try_quote(id).unwrap());
    let script = run(&pve.env(), &line).await.exits(0).says("'$(id)@pve'").out;
    assert_eq!(apply(&pve, &script).await.0, id);
    for id in ["mcp@pve", "-h@pve!mcp", "a@pve,root@pam!mcp", "'a b@pve!mcp'"] {
        run(&pve.env(), &format!("token-recipe read --token-id={id}")).await.exits(2).says("user@realm!name");
    }
}

#[tokio::test]
async fn the_read_only_set_up_as_printed_is_healthy_with_a_backup_server() {
    let mut cluster = fake_pve::Cluster::load("generated:4:3").unwrap();
    cluster.version = Version::V9;
    cluster.merge(include_str!("../proof/health/well_kept_server.toml").parse().unwrap()).unwrap();
    cluster
        .merge("pbs.login.grants = { '/' = ['Audit'], '/remote' = ['RemoteAudit'] }".parse().unwrap())
        .unwrap();
    let rig = Rig::with_pbs(cluster, &[]).await.unwrap();
    let script = run(&rig.pve.env(), "token-recipe read").await.exits(0).out;
    let (id, secret) = apply(&rig.pve, &script).await;
    let mut settings = vars(&rig.pve, &[("PROXMOX_TOKEN_ID", &id), ("PROXMOX_TOKEN_SECRET", &secret)]);
    let line =
        script.lines().find(|line| line.contains("PROXMOX_HEALTH_IGNORE")).unwrap().trim_start_matches('#');
    run(&settings, "doctor").await.exits(0).says(line.trim());
    assert_eq!(run(&settings, "health --json").await.json()["status"], "incomplete");

    let assignment = shlex::split(line).unwrap().pop().unwrap();
    let (name, value) = assignment.split_once('=').unwrap();
    settings.insert(name.to_owned(), value.to_owned());
    assert!(!run(&settings, "doctor").await.exits(0).out.contains(name));
    let report = run(&settings, "health --json").await.json();
    assert_eq!(report["status"], "healthy", "{report}");
}
