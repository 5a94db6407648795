//! Connections kept for reuse. All that can be retried happens here, before a command is sent.

use std::{
    collections::BTreeMap,
    sync::{Arc, Once},
    time::Duration,
};

use parking_lot::{Mutex, MutexGuard};
use russh::{Channel, client::Msg};
use tokio::{
    sync::OwnedSemaphorePermit,
    time::{Instant, sleep, timeout},
};

use super::{
    Target,
    connection::{Connection, SESSIONS_PER_CONNECTION},
};
use crate::{
    config::Ssh,
    error::{Error, Kind, Result},
};

const CONNECTIONS_PER_HOST: usize = 4;
const SESSIONS_PER_HOST: usize = CONNECTIONS_PER_HOST * SESSIONS_PER_CONNECTION;
const IDLE_HOSTS: usize = 32;
const IDLE_LIMIT: Duration = Duration::from_secs(300);
const QUEUE_LIMIT: Duration = Duration::from_secs(60);
/// A connection that says nothing for this long was dropped by something in between.
const ANSWER_LIMIT: Duration = Duration::from_secs(5);

type Hosts = BTreeMap<Target, (Arc<Host>, Instant)>;

/// Locked while one more is dialled, so that a burst never nears sshd's limit on pending logins.
type Host = tokio::sync::Mutex<Vec<Arc<Connection>>>;

pub(super) struct Pool {
    settings: Ssh,
    hosts: Arc<Mutex<Hosts>>,
    sweeper: Once,
}

/// An open channel on which nothing has been run.
pub(super) struct Session {
    pub channel: Channel<Msg>,
    pub lease: Lease,
}

pub(super) struct Lease {
    pub connection: Arc<Connection>,
    slot: OwnedSemaphorePermit,
    host: Arc<Host>,
}

impl Pool {
    pub(super) fn new(settings: Ssh) -> Self {
        Self { settings, hosts: Arc::default(), sweeper: Once::new() }
    }

    pub(super) async fn session(&self, target: &Target) -> Result<Session> {
        let mut drops = 0;
        for _ in 0..SESSIONS_PER_HOST {
            let lease = self.lease(target).await?;
            match timeout(ANSWER_LIMIT, lease.connection.handle.channel_open_session()).await {
                Ok(Ok(channel)) => return Ok(Session { channel, lease }),
                // This sshd has a lower MaxSessions than the usual.
                Ok(Err(russh::Error::ChannelOpenFailure(_))) => lease.slot.forget(),
                _ if drops > CONNECTIONS_PER_HOST => break,
                _ => {
                    drops += 1;
                    lease.discard().await;
                }
            }
        }
        lock(&self.hosts).remove(target);
        Err(target.unreachable("it accepts the login but opens no session"))
    }

    /// Room for one session on a connection that is not known to be dead.
    pub(super) async fn lease(&self, target: &Target) -> Result<Lease> {
        if self.settings.is_off {
            return Err(target.unreachable("a rehearsal opens no SSH connection"));
        }
        let host = self.host(target);
        let wait = async {
            let mut connections = host.lock().await;
            loop {
                connections.retain(|connection| connection.is_usable());
                for connection in connections.iter() {
                    if let Ok(slot) = connection.sessions.clone().try_acquire_owned() {
                        return Ok(Lease { connection: connection.clone(), slot, host: host.clone() });
                    }
                }
                if connections.len() < CONNECTIONS_PER_HOST {
                    let jump = Box::pin(self.jump_host(target)).await?;
                    // Boxed, or every caller above would hold room for a whole login on its stack.
                    connections
                        .push(Arc::new(Box::pin(Connection::open(target, jump, &self.settings)).await?));
                } else {
                    sleep(Duration::from_millis(20)).await;
                }
            }
        };
        timeout(QUEUE_LIMIT, wait).await.unwrap_or_else(|_| {
            let waited = QUEUE_LIMIT.as_secs();
            Err(Error::new(
                Kind::Busy,
                format!("No SSH session to {target} came free in {waited} s. Nothing was run."),
            ))
        })
    }

    /// A tunnel is no session, so it borrows one only to prove that the connection is alive.
    async fn jump_host(&self, target: &Target) -> Result<Option<Arc<Connection>>> {
        let Some(login) = &target.jump else { return Ok(None) };
        let session = self.session(&Target { login: login.clone(), jump: None }).await?;
        let _ = session.channel.close().await;
        Ok(Some(session.lease.connection))
    }

    fn host(&self, target: &Target) -> Arc<Host> {
        self.sweeper.call_once(|| {
            let hosts = Arc::downgrade(&self.hosts);
            tokio::spawn(async move {
                while hosts.upgrade().map(|hosts| sweep(&mut lock(&hosts))).is_some() {
                    sleep(IDLE_LIMIT / 5).await;
                }
            });
        });
        let mut hosts = lock(&self.hosts);
        let host = hosts.remove(target).map(|(host, _)| host).unwrap_or_default();
        hosts.insert(target.clone(), (host.clone(), Instant::now()));
        sweep(&mut hosts);
        host
    }
}

impl Lease {
    /// Keeps new commands off this connection. Those that run on it go on.
    async fn discard(self) {
        self.host.lock().await.retain(|kept| !Arc::ptr_eq(kept, &self.connection));
    }
}

/// Lets go of the hosts that nobody uses, if there are too many or it has been too long.
fn sweep(hosts: &mut Hosts) {
    let idle = hosts.iter().filter(|(_, (host, _))| Arc::strong_count(host) == 1);
    let mut idle: Vec<_> = idle.map(|(target, (_, used))| (used.elapsed(), target.clone())).collect();
    idle.sort();
    for (rank, (age, target)) in idle.iter().enumerate() {
        if rank >= IDLE_HOSTS || *age > IDLE_LIMIT {
            hosts.remove(target);
        }
    }
}

fn lock(hosts: &Mutex<Hosts>) -> MutexGuard<'_, Hosts> {
    hosts.lock()
}
