//! Backup servers in the config file, and on the command line.

use anyhow::{Context, Result, ensure};
use fake_pve::{FakePve, Options, Version};
use proxmox_mcp_tests::{Call, homelab};
use serde_json::json;

use super::{
    Site,
    http_client::{Service, section},
    on, printed,
};

/// An emulator of which only the backup server is used, and the keys that lead to that.
async fn backup_server() -> Result<(FakePve, String)> {
    let server = FakePve::start(homelab(Version::V9)?, Options { pbs: true, ..Options::default() }).await?;
    let key = |(name, value): (String, String)| {
        Some(format!("{} = {value:?}\n", name.strip_prefix("PROXMOX_PBS_")?.to_lowercase()))
    };
    let keys = server.env().into_iter().filter_map(key).collect();
    Ok((server, keys))
}

fn version_of(target: &str) -> Call {
    Call::new("proxmox_api_read", json!({ "target": target, "path": "/version" }))
}

#[tokio::test]
async fn a_client_reaches_only_its_own_backup_servers_and_a_task_is_found_on_any() -> Result<()> {
    let (site, (near, near_keys), (far, far_keys)) =
        (Site::start().await?, backup_server().await?, backup_server().await?);
    let [all, one, none] = ["all", "one", "none"].map(section);
    site.configure(&format!(
        "toolsets = 'all'\n[cluster.home]\nHOME\n[pbs.far]\n{far_keys}\n[pbs.near]\n{near_keys}\n\
         {all}\n{one}\npbs_servers = ['near']\n{none}\npbs_servers = 'none'"
    ))?;
    let service = Service::start(&site).await?;
    for (client, target, answering) in [
        ("all", "far", Some("far")),
        ("all", "pbs", None),
        ("one", "pbs", Some("near")),
        ("one", "far", None),
        ("none", "near", None),
    ] {
        let reply = service.call(client, &version_of(target)).await?;
        assert_eq!(reply["target"].as_str(), answering, "{client} {target}: {reply}");
        let reached = [&far, &near].map(|server| !server.take_journal().is_empty());
        assert_eq!(reached, ["far", "near"].map(|name| answering == Some(name)), "{client} {target}");
    }
    let run = json!({ "target": "near", "method": "POST", "path": "/admin/verify/verify-homelab/run", "confirm": true });
    let started = service.call("all", &Call::new("proxmox_api_write", run)).await?;
    let waited =
        service.call("all", &Call::new("proxmox_wait_task", json!({ "upid": started["upid"] }))).await?;
    ensure!(waited["task"]["ok"] == true && site.is_untouched(), "{waited}");
    Ok(())
}

#[tokio::test]
async fn one_clusters_protection_binds_a_call_that_names_another() -> Result<()> {
    let (site, (server, keys)) = (Site::start().await?, backup_server().await?);
    site.work.merge("lxc.200.config.tags = 'guarded'".parse()?)?;
    for (rule, kind, vmid, is_refused) in
        [("100", "vm", 100, true), ("tag:guarded", "ct", 200, true), ("tag:guarded", "vm", 100, false)]
    {
        site.configure(&format!(
            "toolsets = 'all'\nenable_destructive = true\n[cluster.home]\nHOME\n[cluster.work]\nWORK\nprotect = '{rule}'\n[pbs.main]\n{keys}"
        ))?;
        let params = json!({ "backup-type": kind, "backup-id": vmid });
        let forget = json!({ "target": "pbs", "method": "DELETE", "path": "/admin/datastore/homelab/groups", "params": params });
        let reply = site
            .connect()
            .await?
            .call(&on("home", Call::new("proxmox_api_write", forget).confirmed()))
            .await?;
        assert_eq!(reply["code"] == "GUEST_PROTECTED", is_refused, "{reply}");
        assert_eq!(server.take_journal().lost().count(), usize::from(!is_refused));
    }
    Ok(())
}

#[tokio::test]
async fn a_mistake_about_a_backup_server_names_its_line_and_no_secret() -> Result<()> {
    const LOGIN: &str = "url = 'https://127.0.0.1:1'\ntoken_id = 'a@pbs!b'\ntoken_secret = 'sesame'";
    let site = Site::start().await?;
    for (text, mistake) in [
        ("[pbs.a]\nurl = 'https://127.0.0.1:1'", "2: token_id: not set"),
        ("[pbs.a]\nLOGIN\ntls_fingerprint = 'sesame'", "6: tls_fingerprint: expected"),
        ("[pbs.a]\nLOGIN\nread_only = true", "6: read_only: a section [pbs.NAME] takes only"),
        ("[pbs.pve]\nLOGIN", "2: pve: this name has a meaning"),
        ("pbs_servers = ['b']\n[pbs.a]\nLOGIN", "2: pbs_servers: \"b\" is not one of: a, none"),
        ("pbs_url = 'https://127.0.0.1:1'\npbs_token_id = 'a@pbs!b:sesame'", "3: pbs_token_id: expected"),
    ] {
        site.configure(&format!("{}\n[cluster.home]\nHOME", text.replace("LOGIN", LOGIN)))?;
        let said = printed(&site.server().output().await?);
        assert!(
            said.contains(&format!("config.toml:{mistake}")) && !said.contains("sesame"),
            "{text}\n{said}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn doctor_gives_the_fingerprint_and_the_missing_role_and_the_recipe_grants_it() -> Result<()> {
    let (site, (server, keys)) = (Site::start().await?, backup_server().await?);
    let untrusting: String = keys.split_inclusive('\n').filter(|line| !line.starts_with("ca_file")).collect();
    site.configure(&format!("[cluster.home]\nHOME\n[pbs.main]\n{untrusting}"))?;
    let said = printed(&site.cli("doctor", "").await?);
    let pin =
        said.lines().find_map(|line| line.split_once("Under [pbs.main], set: ")).context(said.clone())?.1;
    ensure!(server.take_journal().requests.is_empty(), "the token went to a server that is not trusted");

    site.configure(&format!("[cluster.home]\nHOME\n[pbs.main]\n{untrusting}{pin}"))?;
    server.merge("pbs.login.grants = { '/' = ['Audit'] }".parse()?)?;
    let said = printed(&site.cli("doctor", "").await?);
    let grant = "proxmox-backup-manager acl update /remote RemoteAudit --auth-id 'mcp@pbs!mcp'";
    ensure!(said.contains("warn  PBS main") && said.contains(grant), "{said}");
    let recipe = printed(&site.cli("token-recipe read --pbs --token-id mcp@pbs!mcp", "").await?);
    ensure!(recipe.contains(grant) && recipe.matches("acl update").count() == 4, "{recipe}");

    server.merge("pbs.login.grants = { '/' = ['Audit'], '/remote' = ['RemoteAudit'] }".parse()?)?;
    let said = printed(&site.cli("doctor", "").await?);
    ensure!(said.contains("ok    PBS main"), "{said}");
    Ok(())
}

#[tokio::test]
async fn a_clients_config_names_a_file_in_place_of_the_backup_servers_secret() -> Result<()> {
    let vars = backup_server().await?.0.env();
    let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_cli-under-test"));
    let vars = vars.into_iter().filter(|(name, _)| !name.ends_with("CA_FILE") && !name.contains("SSH"));
    let vars: std::collections::BTreeMap<_, _> = vars.collect();
    let said = printed(&command.env_clear().envs(&vars).args(["client-config", "cursor"]).output().await?);
    let is_whole = said.contains("PROXMOX_PBS_TOKEN_SECRET_FILE") && said.contains(&vars["PROXMOX_PBS_URL"]);
    ensure!(is_whole && !said.contains(&vars["PROXMOX_PBS_TOKEN_SECRET"]), "{said}");
    Ok(())
}
