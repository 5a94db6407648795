//! Proving who we are: the key file first, then the keys in ssh-agent.

use std::{path::Path, sync::Arc};

use russh::{
    client::{Handle, Handler},
    keys::{
        self, HashAlg, PrivateKey, PrivateKeyWithHashAlg, PublicKey,
        agent::{AgentIdentity, client::AgentClient},
    },
};
use tokio::net::UnixStream;

use crate::config::read_text;

pub struct Credentials {
    key: Option<Arc<PrivateKey>>,
    agent: Option<(AgentClient<UnixStream>, Vec<AgentIdentity>)>,
    /// What was found, for the message if logging in fails.
    summary: String,
}

impl Credentials {
    /// Fails, without any host having been dialled, when there is nothing to log in with.
    pub async fn gather(key_file: Option<&Path>, agent_socket: Option<&Path>) -> Result<Self, String> {
        let (key, mut agent) = (read_key(key_file), ask_agent(agent_socket).await);
        // sshd allows six tries, so the agent's copy of an encrypted key file goes first.
        if let (Ok((_, identities)), Some(wanted)) = (&mut agent, key_file.and_then(public_half)) {
            identities.sort_by_key(|identity| identity.public_key().key_data() != wanted.key_data());
        }
        let summary = format!(
            "{}; {}",
            key.as_ref().map_or_else(String::clone, |(_, shown)| format!("tried the key {shown}")),
            agent
                .as_ref()
                .map_or_else(String::clone, |(_, held)| format!("tried ssh-agent's {} keys", held.len())),
        );
        if key.is_err() && agent.is_err() {
            return Err(format!("there is no key to log in with: {summary}"));
        }
        Ok(Self { key: key.ok().map(|(key, _)| Arc::new(key)), agent: agent.ok(), summary })
    }

    pub(super) async fn log_in(
        self,
        connection: &mut Handle<impl Handler>,
        user: &str,
    ) -> Result<(), String> {
        if let Some(key) = self.key {
            let hash = hash_for(key.public_key(), connection).await;
            let answer = connection.authenticate_publickey(user, PrivateKeyWithHashAlg::new(key, hash)).await;
            if answer.is_ok_and(|answer| answer.success()) {
                return Ok(());
            }
        }
        if let Some((mut agent, identities)) = self.agent {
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
        }
        Err(format!(
            "it refused the login ({}). Add the public key to authorized_keys of {user}",
            self.summary
        ))
    }
}

fn read_key(path: Option<&Path>) -> Result<(PrivateKey, String), String> {
    let path = path.ok_or("PROXMOX_SSH_KEY is not set")?;
    let shown = path.display().to_string();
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

async fn ask_agent(socket: Option<&Path>) -> Result<(AgentClient<UnixStream>, Vec<AgentIdentity>), String> {
    let socket = socket.ok_or("no ssh-agent is at hand (SSH_AUTH_SOCK is not set for this server)")?;
    let unusable = |cause| format!("ssh-agent at {} does not answer: {cause}", socket.display());
    let mut agent = AgentClient::connect_uds(socket).await.map_err(unusable)?;
    let identities = agent.request_identities().await.map_err(unusable)?;
    if identities.is_empty() { Err("ssh-agent holds no keys".into()) } else { Ok((agent, identities)) }
}

async fn hash_for(key: &PublicKey, connection: &Handle<impl Handler>) -> Option<HashAlg> {
    if !key.algorithm().is_rsa() {
        return None;
    }
    connection.best_supported_rsa_hash().await.ok().flatten().unwrap_or(Some(HashAlg::Sha256))
}
