//! Which hosts are trusted.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use proxmox_mcp_tests::Rig;
use ring::hmac;
use russh::{kex, keys::ssh_key::known_hosts::HostPatterns};

use super::{FAR, NEAR, VM, change, expect_entry, expect_no_entry, strange_key};

const STRICT: (&str, &str) = ("PROXMOX_SSH_HOST_KEYS", "strict");

struct Lists {
    users: PathBuf,
    machines: PathBuf,
    servers: PathBuf,
    /// The SSH host, as a list names it.
    host: String,
}

impl Lists {
    fn of(rig: &Rig) -> Self {
        let env = rig.pve.env();
        Self {
            users: env["PROXMOX_SSH_KNOWN_HOSTS"].clone().into(),
            machines: env["PROXMOX_SSH_GLOBAL_KNOWN_HOSTS"].clone().into(),
            servers: PathBuf::from(&env["PROXMOX_STATE_DIR"]).join("known_hosts"),
            host: format!("[{}]:{}", env["PROXMOX_SSH_HOST"], env["PROXMOX_SSH_PORT"]),
        }
    }

    /// Meets the SSH host once, and forgets it again.
    async fn take_key(&self, rig: &Rig) -> Result<String> {
        expect_entry(rig, NEAR).await?;
        let line = fs::read_to_string(&self.servers)?;
        fs::remove_file(&self.servers)?;
        Ok(line.trim().strip_prefix(&self.host).context("another host was remembered")?.trim().into())
    }

    /// Ways in which a user's list can name the SSH host.
    fn names(&self) -> Result<[String; 4]> {
        let salt = vec![7; 20];
        let key = hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, &salt);
        let hash = hmac::sign(&key, self.host.as_bytes()).as_ref().try_into()?;
        let hashed = HostPatterns::HashedName { salt, hash }.to_string();
        Ok([self.host.clone(), format!("pve1,{}", self.host), "[127.0.0.?]:*".into(), hashed])
    }
}

#[tokio::test]
async fn a_new_host_is_remembered_once_and_not_in_the_users_list() -> Result<()> {
    let mut rig = Rig::homelab(&[]).await?;
    let lists = Lists::of(&rig);
    for vars in [&[][..], &[], &[STRICT]] {
        rig.restart_server(vars)?;
        expect_entry(&rig, FAR).await?;
    }
    let remembered = fs::read_to_string(&lists.servers)?;
    let hosts: Vec<_> = remembered.lines().filter_map(|line| line.split_whitespace().next()).collect();
    assert_eq!(hosts, [&lists.host, "192.0.2.12"]);
    assert!(!lists.users.exists());
    Ok(())
}

#[tokio::test]
async fn a_changed_key_is_refused_until_it_is_forgotten() -> Result<()> {
    for (vmid, host) in [(NEAR, "nodes.pve1"), (FAR, "nodes.pve1"), (FAR, "nodes.pve2"), (VM, "qemu.100")] {
        let mut rig = Rig::homelab(&[]).await?;
        let servers = Lists::of(&rig).servers;
        expect_entry(&rig, vmid).await?;
        let before = fs::read(&servers)?;
        change(&rig, &format!("{host}.sshd.host_key = 1"))?;
        rig.restart_server(&[])?;
        expect_no_entry(&rig, vmid, &["has changed", "ssh-keygen -f", &servers.to_string_lossy()]).await?;
        assert_eq!(fs::read(&servers)?, before);
        fs::remove_file(&servers)?;
        expect_entry(&rig, vmid).await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_users_list_decides_however_it_names_the_host() -> Result<()> {
    let mut rig = Rig::homelab(&[]).await?;
    let lists = Lists::of(&rig);
    let (right, wrong) = (lists.take_key(&rig).await?, strange_key(1).public_key().to_openssh()?);
    for name in lists.names()? {
        fs::write(&lists.users, format!("\u{feff}# mine\r\nnot an entry\r\n{name}\t{right} a comment\r\n"))?;
        rig.restart_server(&[STRICT])?;
        expect_entry(&rig, NEAR).await.context(name.clone())?;

        fs::write(&lists.users, format!("{name} {wrong}\n"))?;
        rig.restart_server(&[])?;
        expect_no_entry(&rig, NEAR, &["has changed", &lists.users.to_string_lossy()]).await.context(name)?;
    }
    assert!(!lists.servers.exists());
    Ok(())
}

#[tokio::test]
async fn a_revoked_key_is_refused_even_where_it_is_also_listed() -> Result<()> {
    let mut rig = Rig::homelab(&[]).await?;
    let lists = Lists::of(&rig);
    let key = lists.take_key(&rig).await?;
    for name in lists.names()?.into_iter().chain(["*".into()]) {
        fs::write(&lists.users, format!("{} {key}\n@revoked {name} {key}\n", lists.host))?;
        rig.restart_server(&[])?;
        expect_no_entry(&rig, NEAR, &["revoked"]).await.context(name)?;
    }
    Ok(())
}

#[tokio::test]
async fn strict_refuses_an_unknown_host_also_behind_a_known_one() -> Result<()> {
    let mut rig = Rig::homelab(&[STRICT]).await?;
    let lists = Lists::of(&rig);
    expect_no_entry(&rig, NEAR, &["strict", "SHA256:", &lists.host]).await?;
    assert!(!lists.servers.exists());

    rig.restart_server(&[])?;
    expect_entry(&rig, NEAR).await?;
    rig.restart_server(&[STRICT])?;
    expect_no_entry(&rig, FAR, &["strict", "192.0.2.12"]).await?;
    Ok(())
}

#[tokio::test]
async fn a_list_that_cannot_be_read_or_kept_stops_the_login() -> Result<()> {
    let mut rig = Rig::homelab(&[]).await?;
    let lists = Lists::of(&rig);
    fs::create_dir(&lists.users)?;
    expect_no_entry(&rig, NEAR, &["unreadable"]).await?;

    fs::remove_dir(&lists.users)?;
    rig.restart_server(&[("PROXMOX_STATE_DIR", "")])?;
    expect_no_entry(&rig, NEAR, &["cannot be remembered", "PROXMOX_STATE_DIR"]).await?;
    Ok(())
}

#[tokio::test]
async fn the_machines_list_counts_beside_the_users() -> Result<()> {
    let mut rig = Rig::homelab(&[]).await?;
    let lists = Lists::of(&rig);
    let (right, wrong) = (lists.take_key(&rig).await?, strange_key(1).public_key().to_openssh()?);
    fs::write(&lists.machines, format!("{} {wrong}\n", lists.host))?;
    rig.restart_server(&[])?;
    expect_no_entry(&rig, NEAR, &["has changed", &lists.machines.to_string_lossy()]).await?;

    // As in OpenSSH, a key in either list is enough.
    for (users, machines) in [(&right, &wrong), (&wrong, &right)] {
        fs::write(&lists.users, format!("{} {users}\n", lists.host))?;
        fs::write(&lists.machines, format!("{} {machines}\n", lists.host))?;
        rig.restart_server(&[STRICT])?;
        expect_entry(&rig, NEAR).await?;
    }

    fs::write(&lists.users, format!("{} {right}\n", lists.host))?;
    fs::write(&lists.machines, format!("@revoked * {right}\n"))?;
    rig.restart_server(&[])?;
    expect_no_entry(&rig, NEAR, &["revoked"]).await?;
    assert!(!lists.servers.exists());
    Ok(())
}

#[tokio::test]
async fn a_comment_in_latin_1_spoils_neither_the_list_nor_its_own_line() -> Result<()> {
    let mut rig = Rig::homelab(&[]).await?;
    let lists = Lists::of(&rig);
    let line = format!("{} {}", lists.host, lists.take_key(&rig).await?);
    fs::write(&lists.users, [&b"# Z\xfcrich\n"[..], line.as_bytes(), b" j\xfcrgen@b\xfcro #2\n"].concat())?;
    rig.restart_server(&[STRICT])?;
    expect_entry(&rig, NEAR).await.map(drop)
}

/// An sshd that lets nobody in.
struct ClosedHost;

impl russh::server::Handler for ClosedHost {
    type Error = russh::Error;
}

#[tokio::test]
async fn a_host_that_offers_only_one_key_exchange_is_reached() -> Result<()> {
    let mut rig = Rig::homelab(&[]).await?;
    for name in [kex::MLKEM768X25519_SHA256, kex::ECDH_SHA2_NISTP256, kex::DH_G14_SHA256] {
        let mut config = russh::server::Config::default();
        config.keys.push(strange_key(2));
        config.preferred.kex = vec![name].into();
        config.auth_rejection_time = std::time::Duration::ZERO;
        let config = std::sync::Arc::new(config);
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
        let port = listener.local_addr()?.port().to_string();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                if let Ok(session) = russh::server::run_stream(config.clone(), socket, ClosedHost).await {
                    let _ = session.await;
                }
            }
        });
        rig.restart_server(&[("PROXMOX_SSH_PORT", &port)])?;
        // A login is tried only once the keys have been exchanged.
        expect_no_entry(&rig, NEAR, &["refused the login"]).await.context(name.as_ref().to_owned())?;
    }
    Ok(())
}
