//! Proving who we are: the key file first, then the keys in ssh-agent.

use std::{path::Path, sync::Arc, time::Duration};

use russh::{
    client::{Handle, Handler},
    keys::{self, HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKey, agent::AgentIdentity},
};
use tokio::time::timeout;

use crate::{
    config::{read_text, shown_path},
    system,
};

/// An agent that wants a touch or a password may take longer to sign, but not to list its keys.
const AGENT_LIMIT: Duration = Duration::from_secs(5);

type Agent = (system::SshAgent, Vec<AgentIdentity>);

pub(crate) struct Credentials<'a> {
    key_file: Option<&'a Path>,
    key: Result<(PrivateKey, String), String>,
    agent_socket: Option<&'a Path>,
    /// Not asked while the key file may do, so that a stuck agent cannot hold up that login.
    agent: Option<Agent>,
}

impl<'a> Credentials<'a> {
    /// Fails, without any host having been dialled, when there is nothing to log in with.
    pub(crate) async fn gather(
        key_file: Option<&'a Path>,
        agent_socket: Option<&'a Path>,
    ) -> Result<Self, String> {
        let key = read_key(key_file);
        let agent = match &key {
            Ok(_) => None,
            Err(no_key) => Some(
                ask_agent(agent_socket)
                    .await
                    .map_err(|no_agent| format!("there is no key to log in with: {no_key}; {no_agent}"))?,
            ),
        };
        Ok(Self { key_file, key, agent_socket, agent })
    }

    pub(super) async fn log_in(
        self,
        connection: &mut Handle<impl Handler>,
        user: &str,
    ) -> Result<(), String> {
        let of_key = match self.key {
            Ok((key, shown)) => {
                let hash = hash_for(key.public_key(), connection).await;
                let key = PrivateKeyWithHashAlg::new(Arc::new(key), hash);
                if connection.authenticate_publickey(user, key).await.is_ok_and(|answer| answer.success()) {
                    return Ok(());
                }
                format!("tried the key {shown}")
            }
            Err(no_key) => no_key,
        };
        let refused = |of_agent: String| {
            format!(
                "it refused the login ({of_key}; {of_agent}). Add the public key to authorized_keys of {user}"
            )
        };
        let (mut agent, mut identities) = match self.agent {
            Some(agent) => agent,
            None => ask_agent(self.agent_socket).await.map_err(refused)?,
        };
        // sshd allows six tries, so the agent's copy of an encrypted key file goes first.
        if let Some(wanted) = self.key_file.and_then(public_half) {
            identities.sort_by_key(|identity| identity.public_key().key_data() != wanted.key_data());
        }
        let held = identities.len();
        for identity in identities {
            let hash = hash_for(&identity.public_key(), connection).await;
            let answer = match identity {
                AgentIdentity::PublicKey { key, .. } => {
                    connection.authenticate_publickey_with(user, key, hash, &mut agent).await
                }
                AgentIdentity::Certificate { certificate, .. } => {
                    connection.authenticate_certificate_with(user, certificate, hash, &mut agent).await
                }
            };
            if answer.is_ok_and(|answer| answer.success()) {
                return Ok(());
            }
        }
        Err(refused(format!("tried ssh-agent's {held} keys")))
    }
}

fn read_key(path: Option<&Path>) -> Result<(PrivateKey, String), String> {
    let path = path.ok_or("PROXMOX_SSH_KEY is not set")?;
    let shown = shown_path(path);
    let text = read_text(path).map_err(|cause| format!("the key {shown} cannot be read: {cause}"))?;
    match keys::decode_secret_key(&text, None) {
        Ok(key) => Ok((key, shown)),
        Err(cause) if matches!(cause, keys::Error::KeyIsEncrypted) || text.contains("ENCRYPTED") => {
            Err(format!("the key {shown} is encrypted, so it must be loaded into ssh-agent with ssh-add"))
        }
        Err(_) if PublicKey::from_openssh(text.trim()).is_ok() => {
            Err(format!("{shown} is only a public key"))
        }
        Err(cause) => Err(format!("{shown} is not a usable private key: {cause}")),
    }
}

fn public_half(path: &Path) -> Option<PublicKey> {
    let text = read_text(path).ok()?;
    PrivateKey::from_openssh(&text)
        .map(PublicKey::from)
        .or_else(|_| PublicKey::from_openssh(text.trim()))
        .ok()
}

async fn ask_agent(socket: Option<&Path>) -> Result<Agent, String> {
    let socket = socket.ok_or("no ssh-agent is at hand (SSH_AUTH_SOCK is not set for this server)")?;
    let ask = async {
        let mut agent = system::connect_to_ssh_agent(socket).await?;
        agent.request_identities().await.map(|identities| (agent, identities))
    };
    match timeout(AGENT_LIMIT, ask).await {
        Ok(Ok((_, identities))) if identities.is_empty() => Err("ssh-agent holds no keys".into()),
        Ok(Ok(agent)) => Ok(agent),
        Ok(Err(cause)) => Err(format!("ssh-agent at {} cannot be used: {cause}", socket.display())),
        Err(_) => Err(format!("ssh-agent at {} does not answer", socket.display())),
    }
}

async fn hash_for(key: &PublicKey, connection: &Handle<impl Handler>) -> Option<HashAlg> {
    if !key.algorithm().is_rsa() {
        return None;
    }
    connection.best_supported_rsa_hash().await.ok().flatten().unwrap_or(Some(HashAlg::Sha256))
}
