//! Which hosts are trusted.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use proxmox_mcp_tests::Rig;
use ring::hmac;
use russh::keys::ssh_key::known_hosts::HostPatterns;

use super::{FAR, NEAR, VM, change, expect_entry, expect_no_entry, strange_key};

const STRICT: (&str, &str) = ("PROXMOX_SSH_HOST_KEYS", "strict");

struct Lists {
    users: PathBuf,
    servers: PathBuf,
    /// The SSH host, as a list names it.
    host: String,
}

impl Lists {
    fn of(rig: &Rig) -> Self {
        let env = rig.pve.env();
        Self {
            users: env["PROXMOX_SSH_KNOWN_HOSTS"].clone().into(),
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
