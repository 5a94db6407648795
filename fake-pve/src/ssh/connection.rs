//! One SSH connection: the login, sessions within sshd's limit, and jumps.

use std::sync::Arc;
use std::time::Duration;

use russh::server::{self, Auth, ChannelOpenHandle, Msg, Session, VerifiedPublicKey};
use russh::{Channel, ChannelOpenFailure, MethodKind, MethodSet};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::command::{self, Login};
use super::{Host, Network, keys};
use crate::fault::Action;

const SSH_PORT: u32 = 22;

/// Serves `stream` as `host`, until either side or `carrier` ends it.
pub(super) fn accept(
    network: Arc<Network>,
    host: Host,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    carrier: &CancellationToken,
) {
    let sshd = {
        let mut state = network.shared.state();
        state.journal.ssh_connections += 1;
        host.sshd(&state)
    };
    let (Some(sshd), Some(pending)) = (sshd, network.begin_login(&host)) else { return };
    let hang_up = carrier.child_token();
    tokio::spawn(hang_up.clone().run_until_cancelled_owned(async move {
        let _ends_sessions = hang_up.clone().drop_guard();
        match network.fault(&host, "connect") {
            Some(Action::Hang) => std::future::pending().await,
            Some(_) => return Ok(()),
            None => {}
        }
        let mut config = server::Config::default();
        config.keys.push(keys::host_key(&host, sshd.host_key));
        config.methods = MethodSet::from(&[MethodKind::PublicKey][..]);
        config.auth_rejection_time = Duration::ZERO;
        config.max_auth_attempts = 6;
        config.inactivity_timeout = None;
        let login = Login { network, host, user: String::new(), hang_up };
        let connection = Connection { login, pending: Some(pending), sessions: TaskTracker::new() };
        server::start_stream(Arc::new(config), stream, connection).await?.1.await
    }));
}

struct Connection {
    login: Login,
    pending: Option<OwnedSemaphorePermit>,
    sessions: TaskTracker,
}

impl server::Handler for Connection {
    type Error = russh::Error;

    async fn auth_publickey(&mut self, user: &str, key: VerifiedPublicKey<'_>) -> Result<Auth, Self::Error> {
        if !keys::is_client_key(key.public_key) {
            let proceed_with_methods = Some(MethodSet::from(&[MethodKind::PublicKey][..]));
            return Ok(Auth::Reject { proceed_with_methods, partial_success: false });
        }
        self.login.user = user.into();
        self.pending = None;
        Ok(Auth::Accept)
    }

    async fn channel_open_session(
        &mut self,
        channel: Channel<Msg>,
        reply: ChannelOpenHandle,
        session: &mut Session,
    ) -> Result<(), Self::Error> {
        let Login { network, host, .. } = &self.login;
        let sshd = host.sshd(&network.shared.state()).ok_or(russh::Error::Disconnect)?;
        match network.fault(host, "session") {
            Some(Action::Hang) => std::future::pending().await,
            Some(_) => return Err(russh::Error::Disconnect),
            None => {}
        }
        if self.sessions.len() >= sshd.max_sessions {
            reply.reject(ChannelOpenFailure::ConnectFailed).await;
            return Ok(());
        }
        reply.accept().await;
        let serving = command::serve(self.login.clone(), channel, session.handle());
        self.sessions.spawn(self.login.hang_up.clone().run_until_cancelled_owned(serving));
        Ok(())
    }

    async fn channel_open_direct_tcpip(
        &mut self,
        channel: Channel<Msg>,
        address: &str,
        port: u32,
        _: &str,
        _: u32,
        reply: ChannelOpenHandle,
        _: &mut Session,
    ) -> Result<(), Self::Error> {
        let Login { network, hang_up, .. } = &self.login;
        let target = {
            let state = network.shared.state();
            Host::at(address, &state).filter(|host| port == SSH_PORT && host.sshd(&state).is_some())
        };
        match target {
            Some(host) => {
                reply.accept().await;
                accept(network.clone(), host, channel.into_stream(), hang_up);
            }
            None => reply.reject(ChannelOpenFailure::ConnectFailed).await,
        }
        Ok(())
    }
}
