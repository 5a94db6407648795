//! Running a command line over SSH, at most once.

mod connection;
mod host_keys;
mod login;
mod pool;

use std::{fmt, time::Duration};

use russh::ChannelMsg;
use tokio::{
    sync::Notify,
    time::{Instant, timeout},
};

use super::command::{Capture, End, Job, Ran, STARTED};
use crate::{
    config::{Ssh, SshLogin},
    engine::gate::WritePermit,
    error::{Error, Kind, Result},
};
pub(crate) use login::Credentials;
use pool::{Pool, Session};

const NAME_LIMIT: Duration = Duration::from_secs(20);
/// Enough for a name and the addresses of 10,000 interfaces.
const IDENTITY_BYTES: usize = 200_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::engine) struct Target {
    pub login: SshLogin,
    pub jump: Option<SshLogin>,
}

/// What a host says of itself.
#[derive(Clone)]
pub(in crate::engine) struct Identity {
    /// In lower case, and without a domain.
    pub name: String,
    /// The MAC addresses of its interfaces. It is empty if the host does not show them, as only Linux does.
    pub macs: Vec<String>,
}

impl Identity {
    /// The first line is the name. Each other line is a hardware address, which a tunnel has in another form.
    fn parse(output: &str) -> Self {
        let mut lines = output.trim().lines().map(str::trim);
        let name = lines.next().unwrap_or_default().split('.').next().unwrap_or_default().to_lowercase();
        let macs = lines.filter(|line| line.split(':').count() == 6 && *line != "00:00:00:00:00:00");
        Self { name, macs: macs.map(String::from).collect() }
    }
}

pub(in crate::engine) struct Client {
    pool: Pool,
}

impl Client {
    pub(crate) fn new(settings: Ssh) -> Self {
        Self { pool: Pool::new(settings) }
    }

    pub(crate) async fn run(&self, _: &WritePermit, target: &Target, job: Job<'_>) -> Result<Ran> {
        let line = job.argv.line()?;
        let session = job.cancellation.queue(self.pool.session(target)).await??;
        Ok(execute(session, line, job.stdin, job.time_limit, job.capture).await)
    }

    pub(crate) async fn connect(&self, _: &WritePermit, target: &Target) -> Result<()> {
        self.pool.lease(target).await.map(drop)
    }

    /// The host is asked once a connection, however many calls wait for it.
    pub(crate) async fn identity(&self, _: &WritePermit, target: &Target) -> Result<Identity> {
        let silent = || target.unreachable("it did not answer after the login");
        let ask = async || {
            let session = self.pool.session(target).await?;
            let line = format!("echo {STARTED}; uname -n; cat /sys/class/net/*/address");
            let ran = execute(session, line, &[], NAME_LIMIT, Capture::new(IDENTITY_BYTES)).await;
            let End::Exited(_) = ran.end else { return Err(silent()) };
            Ok(Identity::parse(&ran.stdout.excerpt(IDENTITY_BYTES).text))
        };
        let connection = self.pool.lease(target).await?.connection;
        // After a failure the waiting calls ask in turn, which the last of them must not sit through.
        let identity = timeout(3 * NAME_LIMIT, connection.identity.get_or_try_init(ask)).await;
        identity.map_err(|_| silent())?.cloned()
    }
}

async fn execute(
    session: Session,
    line: String,
    stdin: &[u8],
    time_limit: Duration,
    capture: Capture,
) -> Ran {
    let (mut reader, writer) = session.channel.split();
    let (mut stdout, mut stderr, mut end) = (capture.clone(), capture, None);
    let heard = Notify::new();
    let send = async {
        if writer.exec(true, line).await.is_ok() && writer.data(stdin).await.is_ok() {
            let _ = writer.eof().await;
        }
        // sshd holds a small packet back until its last is acknowledged, which our TCP, or a jump host's, delays
        // by 40 ms unless it has something to send. Without a terminal, this message does nothing else.
        // The loop never ends: only the other side can say how the command went.
        loop {
            heard.notified().await;
            let _ = writer.window_change(0, 0, 0, 0).await;
        }
    };
    let receive = async {
        while let Some(message) = reader.wait().await {
            match message {
                ChannelMsg::Data { data } => stdout.push(&data),
                ChannelMsg::ExtendedData { data, .. } => stderr.push(&data),
                ChannelMsg::ExitStatus { exit_status } => end = Some(End::Exited(exit_status.into())),
                ChannelMsg::ExitSignal { signal_name, .. } => {
                    end = Some(End::Unknown(format!("its shell got the signal {signal_name:?}")));
                }
                ChannelMsg::Failure => {
                    end = Some(End::Refused("the SSH server runs no commands for this login".into()));
                    break;
                }
                ChannelMsg::Close => break,
                _ => {}
            }
            heard.notify_one();
        }
    };
    let began = Instant::now();
    let finished = timeout(time_limit, async {
        tokio::select! { () = send => {}, () = receive => {} }
    })
    .await;
    let took = began.elapsed();
    let _ = timeout(Duration::from_secs(1), writer.close()).await;
    let unfinished =
        if finished.is_ok() { End::Unknown("the SSH connection was lost".into()) } else { End::Overdue };
    Ran { stdout, stderr, end: end.unwrap_or(unfinished), took }
}

impl Target {
    fn unreachable(&self, cause: &str) -> Error {
        Error::new(Kind::SshConnect, format!("Cannot use SSH to {self}: {cause}")).adding("Nothing was run.")
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}", self.login.user, self.login.address)?;
        self.jump.iter().try_for_each(|jump| write!(f, " through {}", jump.address))
    }
}
