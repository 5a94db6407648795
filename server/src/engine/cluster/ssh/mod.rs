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

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::engine) struct Target {
    pub login: SshLogin,
    pub jump: Option<SshLogin>,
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

    /// What the host calls itself, without a domain. It is asked once a connection, however many calls wait for it.
    pub(crate) async fn hostname(&self, _: &WritePermit, target: &Target) -> Result<String> {
        let silent = || target.unreachable("it did not answer after the login");
        let ask = async || {
            let session = self.pool.session(target).await?;
            let ran =
                execute(session, format!("echo {STARTED}; uname -n"), &[], NAME_LIMIT, Capture::new(1024))
                    .await;
            let End::Exited(_) = ran.end else { return Err(silent()) };
            Ok(ran.stdout.excerpt(1024).text.trim().split('.').next().unwrap_or_default().to_lowercase())
        };
        let connection = self.pool.lease(target).await?.connection;
        // After a failure the waiting calls ask in turn, which the last of them must not sit through.
        let name = timeout(3 * NAME_LIMIT, connection.hostname.get_or_try_init(ask)).await;
        name.map_err(|_| silent())?.cloned()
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
