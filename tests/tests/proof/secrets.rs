//! Property 15: a secret that Proxmox stores appears in no reply, question or log, whichever tool reads it.

use anyhow::{Result, ensure};
use fake_pve::{Cluster, Version};
use proxmox_mcp::{Approval, Config, Response};
use proxmox_mcp_tests::{
    Call, Rig,
    calls::{DESTRUCTIVE_ENABLED, examples},
    homelab,
};
use serde_json::json;

use crate::for_each;

/// Every planted secret starts with this.
const SECRET: &str = "hush";

const PLANTED: &str = r#"
    qemu.100.config = { cipassword = "hush1", description = "Web\nroot password: hush2", args = "-spice password=hush3" }
    qemu.100.pending.cipassword = "hush4"
    qemu.100.snapshots.before-upgrade = { description = "token=hush5", config = { args = "-x --password=hush6" } }
    qemu.102.config = { description = "API key: hush7", args = "-spice password=hush8" }
    lxc.200.config = { env = "DATABASE=hush9", entrypoint = "/app --password=hush10", "lxc.environment" = "A=hush11" }
    lxc.200.pending.env = "DATABASE=hush12"
    lxc.202.config = { env = "DATABASE=hush13", "lxc.mount.entry" = "//nas/share mnt cifs password=hush14 0 0" }
    storage.pbs.options = { password = "hush15", keyring = "hush16" }
    storage.old-nfs.options = { options = "vers=3,password=hush17", truenas_secret = "hush18", API_KEY = "hush19", token = "hush20" }
    options.http_proxy = "http://me:hush21@proxy.example:3128"
    nodes.pve1.subscription = { status = "active", key = "hush22" }
    users."ops@pve".options = { keys = "hush23", comment = "pw: hush24" }
    pools.spare.comment = "secret: hush25"
    metric_servers.influx.token = "hush26"
    [tasks."UPID:pve1:00000A00:0000A000:6968C000:download:a.iso:root@pam:"]
    exitstatus = "download of https://me:hush27@a.example/a.iso failed"
    log = ["downloading https://me:hush28@a.example/a.iso?sig=hush29"]
"#;

/// The reads that reach each planted secret, beside the tools' examples.
const PATHS: &[&str] = &[
    "/nodes/pve1/qemu/100/config",
    "/nodes/pve1/qemu/100/pending",
    "/nodes/pve1/qemu/100/snapshot",
    "/nodes/pve1/qemu/100/snapshot/before-upgrade/config",
    "/nodes/pve1/lxc/200/config",
    "/nodes/pve1/lxc/200/pending",
    "/nodes/pve1/lxc/202/config",
    "/nodes/pve1/subscription",
    "/nodes/pve1/tasks",
    "/nodes/pve1/tasks/UPID:pve1:00000A00:0000A000:6968C000:download:a.iso:root@pam:/log",
    "/storage/old-nfs",
    "/storage",
    "/access/users/ops@pve",
    "/cluster/options",
    "/pools",
];

fn cluster() -> Result<Cluster> {
    let mut cluster = homelab(Version::V9)?;
    cluster.merge(PLANTED.parse()?)?;
    Ok(cluster)
}

/// Writes whose old value holds a secret, which a preview, a question and an undo would show.
fn overwrites() -> Vec<Call> {
    let api_write = |method, path, params| {
        Call::new("proxmox_api_write", json!({ "method": method, "path": path, "params": params }))
    };
    let calls = [
        Call::new("proxmox_update_vm_config", json!({ "vmid": 102, "description": "Plain" })),
        Call::new("proxmox_update_container_config", json!({ "vmid": 202, "unset": ["env"] })),
        Call::new("proxmox_delete_storage", json!({ "storage": "old-nfs" })),
        Call::new("proxmox_delete_pool", json!({ "poolid": "spare" })),
        api_write("PUT", "/cluster/options", json!({ "http_proxy": "http://other.example" })),
        api_write("PUT", "/access/users/ops@pve", json!({ "comment": "Plain" })),
    ];
    calls.map(Call::confirmed).into()
}

#[tokio::test]
async fn no_read_shows_a_stored_secret() -> Result<()> {
    let rig = Rig::start(cluster()?, &[]).await?;
    let reads = PATHS.iter().map(|path| Call::new("proxmox_api_read", json!({ "path": path })));
    for_each(reads, async |call| {
        let outcome = rig.call(call).await?;
        ensure!(outcome.says("***") && !outcome.says(SECRET), "{outcome}");
        // A filter must not confirm a guess.
        let filtered = rig.call(&call.clone().with(&json!({ "match": "ush2" }))).await?;
        ensure!(!filtered.says("***"), "{filtered}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn no_reply_question_or_audit_record_shows_a_stored_secret() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let log = folder.path().join("audit.jsonl");
    let path = log.to_string_lossy();
    let vars = [DESTRUCTIVE_ENABLED, ("PROXMOX_APPROVAL", "write"), ("PROXMOX_AUDIT_LOG", &path)];
    let rig = Rig::start(cluster()?, &vars).await?;
    let previews = overwrites().into_iter().map(|call| call.preview());
    let mut questions = 0;
    for_each(examples().chain(previews).chain(overwrites()), async |call| {
        rig.reset();
        let mut response = rig.respond(call, Approval::CanAsk).await;
        if let Response::Question(question) = response {
            ensure!(!question.text.contains(SECRET), "{}", question.text);
            questions += 1;
            response =
                rig.respond(call, Approval::Answered { ticket: question.ticket, accepted: true }).await;
        }
        let outcome = rig.outcome(response)?;
        ensure!(!outcome.says(SECRET), "{outcome}");
        Ok(())
    })
    .await?;
    ensure!(questions > overwrites().len());
    let records = std::fs::read_to_string(log)?;
    assert_eq!(records.lines().find(|record| record.contains(SECRET)), None);
    Ok(())
}

#[tokio::test]
async fn no_undo_would_store_the_mask() -> Result<()> {
    let rig = Rig::start(cluster()?, &[DESTRUCTIVE_ENABLED]).await?;
    for_each(overwrites(), async |call| {
        rig.reset();
        let outcome = rig.call(call).await?;
        outcome.expect_success()?;
        ensure!(outcome.body["undo"].is_null(), "{outcome}");
        Ok(())
    })
    .await
}

#[test]
fn a_secret_that_is_pasted_in_place_of_its_file_is_not_repeated() {
    let secret = "0b5f1a52-6f0e-4c0c-9d51-3f0f4c8f7a11";
    for (value, is_repeated) in [(secret, false), ("/nowhere/token.secret", true)] {
        let vars = [
            ("PROXMOX_URL", "https://pve.invalid"),
            ("PROXMOX_TOKEN_ID", "root@pam!mcp"),
            ("PROXMOX_TOKEN_SECRET_FILE", value),
        ];
        let vars = vars.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        let mistake = Config::from_vars(&vars).expect_err("there is no such file").to_string();
        assert!(mistake.contains("PROXMOX_TOKEN_SECRET_FILE"), "{mistake}");
        assert_eq!(mistake.contains(value), is_repeated, "{mistake}");
    }
}
