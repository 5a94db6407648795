//! Key files and ssh-agent.

use std::fs;

use anyhow::Result;
use proxmox_mcp_tests::Rig;
use russh::keys::{
    PrivateKey,
    agent::{client::AgentClient, server::serve},
    ssh_key::{Cipher, Kdf, LineEnding},
};
use tempfile::TempDir;
use tokio::net::UnixListener;

use super::{FAR, NEAR, VM, expect_entry, expect_no_entry, strange_key};

const KEY: &str = "PROXMOX_SSH_KEY";
const AGENT: &str = "SSH_AUTH_SOCK";

struct User {
    rig: Rig,
    home: TempDir,
    /// The one that the emulator accepts.
    key: PrivateKey,
}

impl User {
    async fn new() -> Result<Self> {
        let rig = Rig::homelab(&[]).await?;
        let key = PrivateKey::from_openssh(fs::read(&rig.pve.env()[KEY])?)?;
        Ok(Self { rig, home: TempDir::new()?, key })
    }

    fn path(&self, name: &str) -> String {
        self.home.path().join(name).display().to_string()
    }

    fn save(&self, name: &str, text: &str) -> Result<String> {
        fs::write(self.path(name), text)?;
        Ok(self.path(name))
    }

    fn save_key(&self, name: &str, key: &PrivateKey) -> Result<String> {
        self.save(name, &key.to_openssh(LineEnding::LF)?)
    }

    fn save_encrypted_key(&self) -> Result<String> {
        let kdf = Kdf::Bcrypt { salt: vec![1; 16], rounds: 1 };
        self.save_key("locked", &self.key.encrypt_with(Cipher::Aes256Ctr, kdf, 1, "passphrase")?)
    }

    async fn start_agent(&self, keys: impl IntoIterator<Item = PrivateKey>) -> Result<String> {
        let socket = self.path("agent");
        let clients = futures::stream::unfold(UnixListener::bind(&socket)?, async |listener| {
            Some((listener.accept().await.map(|(stream, _)| stream), listener))
        });
        tokio::spawn(serve(Box::pin(clients), ()));
        let mut agent = AgentClient::connect_uds(&socket).await?;
        for key in keys {
            agent.add_identity(&key, &[]).await?;
        }
        Ok(socket)
    }
}

#[tokio::test]
async fn the_default_key_works_however_it_was_saved() -> Result<()> {
    let mut user = User::new().await?;
    fs::create_dir(user.path(".ssh"))?;
    let (home, clean) = (user.path(""), user.key.to_openssh(LineEnding::LF)?.to_string());
    let from_windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    for text in [&clean, clean.trim(), &format!("\n{clean}\n\n"), &from_windows] {
        user.save(".ssh/id_ed25519", text)?;
        for key in ["", "~/.ssh/id_ed25519"] {
            user.rig.restart_server(&[("HOME", &home), (KEY, key)])?;
            expect_entry(&user.rig, NEAR).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn an_unusable_key_is_explained_and_no_host_is_dialled() -> Result<()> {
    let mut user = User::new().await?;
    for (key, cause) in [
        (user.save_encrypted_key()?, "is encrypted, so it must be loaded into ssh-agent"),
        (user.path("absent"), "cannot be read"),
        (user.save("public", &user.key.public_key().to_openssh()?)?, "only a public key"),
        (user.save("notes", "hello")?, "not a usable private key"),
    ] {
        user.rig.restart_server(&[(KEY, &key)])?;
        let outcome = expect_no_entry(&user.rig, NEAR, &[&key, cause, AGENT]).await?;
        assert_eq!(outcome.journal.ssh_connections, 0);
        expect_no_entry(&user.rig, VM, &[cause, "PROXMOX_EXEC_BACKEND=guest-agent"]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_refused_login_says_what_was_tried() -> Result<()> {
    let mut user = User::new().await?;
    let key = user.save_key("wrong", &strange_key(1))?;
    let agent = user.start_agent([strange_key(2), strange_key(3)]).await?;
    user.rig.restart_server(&[(KEY, &key), (AGENT, &agent)])?;
    expect_no_entry(&user.rig, NEAR, &[&key, "2 keys", "authorized_keys of root"]).await?;
    Ok(())
}

#[tokio::test]
async fn the_agent_stands_in_for_a_missing_or_refused_key_file() -> Result<()> {
    let mut user = User::new().await?;
    let agent = user.start_agent([strange_key(2), user.key.clone()]).await?;
    for key in [user.path("absent"), user.save_key("wrong", &strange_key(1))?] {
        user.rig.restart_server(&[(KEY, &key), (AGENT, &agent)])?;
        expect_entry(&user.rig, FAR).await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_encrypted_key_is_found_in_an_agent_with_more_keys_than_sshd_would_try() -> Result<()> {
    let mut user = User::new().await?;
    let agent = user.start_agent((0..100).map(strange_key).chain([user.key.clone()])).await?;
    let key = user.save_encrypted_key()?;
    user.rig.restart_server(&[(KEY, &key), (AGENT, &agent)])?;
    expect_entry(&user.rig, NEAR).await?;
    Ok(())
}

#[tokio::test]
async fn the_agent_is_left_alone_when_the_key_file_works() -> Result<()> {
    let mut user = User::new().await?;
    let socket = user.path("agent");
    let agent = std::os::unix::net::UnixListener::bind(&socket)?;
    agent.set_nonblocking(true)?;
    user.rig.restart_server(&[(AGENT, &socket)])?;
    expect_entry(&user.rig, NEAR).await?;
    assert!(agent.accept().is_err(), "the agent was asked");
    Ok(())
}

#[tokio::test]
async fn a_vms_own_key_overrules_the_one_for_all_vms() -> Result<()> {
    let mut user = User::new().await?;
    let (right, wrong) = (user.save_key("right", &user.key)?, user.save_key("wrong", &strange_key(1))?);
    user.rig.restart_server(&[("PROXMOX_VM_SSH_KEY", &wrong), ("PROXMOX_VM_100_SSH_KEY", &right)])?;
    expect_entry(&user.rig, VM).await?;
    expect_no_entry(&user.rig, 101, &[&wrong]).await?;
    Ok(())
}
