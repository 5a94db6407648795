//! One SSH connection, from dialling to logged in.

use std::{sync::Arc, time::Duration};

use russh::{
    client::{self, Handle},
    kex,
    keys::PublicKeyOrCertificate,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    sync::{OnceCell, Semaphore},
    time::timeout,
};

use super::{Target, host_keys::Expected, login::Credentials};
use crate::{config::Ssh, error::Result};

/// sshd allows 10, and counts one for a moment after it has closed.
pub(super) const SESSIONS_PER_CONNECTION: usize = 8;
const LOGIN_LIMIT: Duration = Duration::from_secs(20);

/// Those that OpenSSH's client offers, but for sntrup761. Fixed groups come before a group exchange, whose 8192 bits
/// would keep other calls waiting. The last two names announce extensions of the protocol.
const KEY_EXCHANGES: &[kex::Name] = &[
    kex::MLKEM768X25519_SHA256,
    kex::CURVE25519,
    kex::CURVE25519_PRE_RFC_8731,
    kex::MLKEM768NISTP256_SHA256,
    kex::MLKEM1024NISTP384_SHA384,
    kex::ECDH_SHA2_NISTP256,
    kex::ECDH_SHA2_NISTP384,
    kex::ECDH_SHA2_NISTP521,
    kex::DH_G16_SHA512,
    kex::DH_G14_SHA256,
    kex::DH_GEX_SHA256,
    kex::DH_G18_SHA512,
    kex::EXTENSION_SUPPORT_AS_CLIENT,
    kex::EXTENSION_OPENSSH_STRICT_KEX_AS_CLIENT,
];

pub(super) struct Connection {
    pub handle: Handle<Expected>,
    pub sessions: Arc<Semaphore>,
    pub identity: OnceCell<super::Identity>,
    /// Held so that the connection which carries this one stays open.
    _jump: Option<Arc<Connection>>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum HandshakeError {
    #[error("{0}")]
    HostKey(String),
    #[error("the SSH handshake failed: {0}")]
    Protocol(#[from] russh::Error),
}

impl client::Handler for Expected {
    type Error = HandshakeError;

    async fn check_server_key(&mut self, key: &PublicKeyOrCertificate) -> Result<bool, HandshakeError> {
        self.check(&key.public_key()).map(|()| true).map_err(HandshakeError::HostKey)
    }
}

impl Connection {
    pub(super) async fn open(target: &Target, jump: Option<Arc<Self>>, settings: &Ssh) -> Result<Self> {
        let opened = timeout(LOGIN_LIMIT, Self::log_in(target, jump.as_deref(), settings)).await;
        let handle = opened
            .unwrap_or_else(|_| Err(format!("no login within {} s", LOGIN_LIMIT.as_secs())))
            .map_err(|cause| target.unreachable(&cause))?;
        let sessions = Arc::new(Semaphore::new(SESSIONS_PER_CONNECTION));
        Ok(Self { handle, sessions, identity: OnceCell::new(), _jump: jump })
    }

    /// Each session that sshd refuses costs a slot for good. With none free and none held, none will come back.
    pub(super) fn is_usable(&self) -> bool {
        let has_slots = Arc::strong_count(&self.sessions) > 1 || self.sessions.available_permits() > 0;
        has_slots && !self.handle.is_closed()
    }

    #[expect(clippy::disallowed_methods, reason = "the one owner of SSH connections")]
    async fn log_in(
        target: &Target,
        jump: Option<&Self>,
        settings: &Ssh,
    ) -> Result<Handle<Expected>, String> {
        let (login, address) = (&target.login, &target.login.address);
        let credentials = Credentials::gather(login.key.as_deref(), settings.agent_socket.as_deref()).await?;
        let expected = Expected::load(&settings.host_keys, address)?;
        let mut handle = match jump {
            Some(jump) => {
                let tunnel =
                    jump.handle.channel_open_direct_tcpip(&address.host, address.port.into(), "127.0.0.1", 0);
                let tunnel = tunnel
                    .await
                    .map_err(|cause| format!("the jump host could not connect to it: {cause}"))?;
                handshake(tunnel.into_stream(), expected).await?
            }
            None => {
                let socket = TcpStream::connect((address.host.as_str(), address.port)).await;
                let socket = socket.and_then(|socket| socket.set_nodelay(true).map(|()| socket));
                handshake(socket.map_err(|cause| cause.to_string())?, expected).await?
            }
        };
        credentials.log_in(&mut handle, &login.user).await?;
        Ok(handle)
    }
}

#[expect(clippy::disallowed_methods, reason = "the one owner of SSH connections")]
async fn handshake(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    expected: Expected,
) -> Result<Handle<Expected>, String> {
    let mut config = client::Config::default();
    config.keepalive_interval = Some(Duration::from_secs(15));
    config.preferred.kex = KEY_EXCHANGES.into();
    config.preferred.key.to_mut().sort_by_key(|algorithm| !expected.lists(algorithm));
    client::connect_stream(Arc::new(config), stream, expected).await.map_err(|cause| cause.to_string())
}
