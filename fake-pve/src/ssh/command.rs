//! One SSH session: its command line, and the bytes between the channel and the simulated process.

use std::sync::Arc;

use russh::server::{Handle, Msg};
use russh::{Channel, ChannelMsg, ChannelReadHalf, ChannelWriteHalf};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{Host, Network};
use crate::fault::Action;
use crate::guest_os::{Facts, GuestOs, Machine, Running, System, plain_words};
use crate::state::State;
use crate::state::guest::Vmid;
use crate::state::node_programs::Printed;

const STDERR: u32 = 1;

#[derive(Clone)]
pub(super) struct Login {
    pub network: Arc<Network>,
    pub host: Host,
    pub user: String,
    /// Closes the connection without another byte.
    pub hang_up: CancellationToken,
}

/// An exit status and a line for stderr, from whatever stands before the guest.
fn refusal(status: u8, line: impl std::fmt::Display) -> Printed {
    Printed { status, stdout: String::new(), stderr: format!("{line}\n") }
}

pub(super) async fn serve(login: Login, channel: Channel<Msg>, session: Handle) {
    let (mut reader, writer) = channel.split();
    let line = loop {
        match reader.wait().await {
            Some(ChannelMsg::Exec { command, .. }) => break String::from_utf8_lossy(&command).into_owned(),
            Some(ChannelMsg::RequestShell { .. } | ChannelMsg::RequestSubsystem { .. }) => {
                let _ = session.channel_failure(writer.id()).await;
            }
            Some(_) => {}
            None => return,
        }
    };
    let words = plain_words(&line).filter(|_| matches!(login.host, Host::Node(_)));
    let program =
        words.filter(|words| matches!(words.first().map(String::as_str), Some("pct" | "sudo" | "env")));
    let does_work = program.is_some() || matches!(login.host, Host::Vm(_));
    let fault = does_work.then(|| login.network.fault(&login.host, "exec")).flatten();
    match fault {
        Some(Action::Drop) => return login.hang_up.cancel(),
        Some(Action::Hang) => std::future::pending().await,
        _ => {}
    }
    let _ = session.channel_success(writer.id()).await;
    let status = match login.start(line, program) {
        Ok(running) if fault.is_some() => {
            abandon(running, reader, fault == Some(Action::CutBody)).await;
            return login.hang_up.cancel();
        }
        Ok(running) => relay(running, reader, &writer).await,
        Err(_) if fault.is_some() => return login.hang_up.cancel(),
        Err(Printed { status, stdout, stderr }) => {
            let _ = writer.data_bytes(stdout).await;
            let _ = writer.extended_data_bytes(STDERR, stderr).await;
            status
        }
    };
    let _ = writer.exit_status(status.into()).await;
    let _ = writer.eof().await;
    let _ = writer.close().await;
}

impl Login {
    /// The error is the output of a command that has ended at once.
    fn start(&self, line: String, program: Option<Vec<String>>) -> Result<Running, Printed> {
        let mut state = self.network.shared.state();
        let in_shell = vec!["sh".into(), "-c".into(), line];
        let (machine, argv) = match (&self.host, program) {
            (Host::Vm(vmid), _) => {
                (state.enter(*vmid).ok_or_else(|| refusal(255, "the VM is gone"))?, in_shell)
            }
            (Host::Node(node), Some(words)) => self.node_program(node, &words, &mut state)?,
            (Host::Node(node), None) => (node_system(node, &state), in_shell),
        };
        let program = argv.first().map_or("", String::as_str);
        if !machine.has_program(program) {
            return Err(match self.host {
                Host::Node(_) => refusal(
                    127,
                    format!("lxc-attach: No such file or directory - Failed to exec \"{program}\""),
                ),
                Host::Vm(_) => refusal(1, "The system cannot find the path specified."),
            });
        }
        // pct passes the login's environment on.
        let home = if self.user == "root" { "/root" } else { "/home" };
        let environment =
            [("HOME", home), ("PATH", "/usr/bin:/bin"), ("SSH_CLIENT", "fake-pve"), ("USER", &self.user)];
        Ok(machine.start(argv, &environment))
    }

    fn node_program(
        &self,
        node: &str,
        words: &[String],
        state: &mut State,
    ) -> Result<(Machine, Vec<String>), Printed> {
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        let has_sudo = self.host.sshd(state).is_some_and(|sshd| sshd.sudo);
        let words = match &words[..] {
            ["sudo", ..] if !has_sudo => return Err(refusal(127, "bash: line 1: sudo: command not found")),
            ["sudo", "-n", rest @ ..] => rest,
            [program, ..] if self.user != "root" => {
                return Err(refusal(127, format!("bash: line 1: {program}: command not found")));
            }
            words => words,
        };
        if let ["env", "LC_ALL=C", command @ ..] = words {
            return Err(state.run_on_node(node, command));
        }
        let ["pct", "exec", id, "--", argv @ ..] = words else {
            return Err(refusal(127, "fake-pve simulates only `[sudo -n] pct exec <vmid> -- <command>`"));
        };
        let missing =
            || refusal(2, format!("Configuration file 'nodes/{node}/lxc/{id}.conf' does not exist"));
        let vmid: Vmid = id.parse().map_err(|_| missing())?;
        if !state.lxc.get(&vmid).filter(|container| container.node == node).ok_or_else(missing)?.is_running()
        {
            return Err(refusal(255, format!("container '{id}' not running!")));
        }
        // pct decodes its arguments by the locale, and this node's is C.
        let as_ascii =
            |byte: u8| if byte.is_ascii() { char::from(byte) } else { char::REPLACEMENT_CHARACTER };
        let argv = argv.iter().map(|word| word.bytes().map(as_ascii).collect()).collect();
        Ok((state.enter(vmid).ok_or_else(missing)?, argv))
    }
}

/// A node keeps nothing from one command to the next.
fn node_system(node: &str, state: &State) -> Machine {
    let hostname = node.into();
    GuestOs::default().enter(Facts {
        hostname,
        system: System::Debian,
        now: state.now.0,
        uptime: 0,
        memory: 0,
        disk_size: 0,
    })
}

async fn relay(running: Running, reader: ChannelReadHalf, writer: &ChannelWriteHalf<Msg>) -> u8 {
    let Running { stdin, stdout, stderr, exit } = running;
    tokio::spawn(feed(reader, stdin));
    let send = async |mut stream: mpsc::Receiver<Vec<u8>>, is_stderr| {
        while let Some(bytes) = stream.recv().await {
            let sent = match is_stderr {
                true => writer.extended_data_bytes(STDERR, bytes).await,
                false => writer.data_bytes(bytes).await,
            };
            if sent.is_err() {
                break;
            }
        }
    };
    tokio::join!(exit, send(stdout, false), send(stderr, true)).0.unwrap_or(255)
}

async fn feed(mut reader: ChannelReadHalf, stdin: mpsc::Sender<Vec<u8>>) {
    while let Some(bytes) = next_input(&mut reader).await {
        let _ = stdin.send(bytes).await;
    }
}

async fn next_input(reader: &mut ChannelReadHalf) -> Option<Vec<u8>> {
    loop {
        match reader.wait().await? {
            ChannelMsg::Data { data } => return Some(data.into()),
            ChannelMsg::Eof | ChannelMsg::Close => return None,
            _ => {}
        }
    }
}

/// Lets the command run to its end unheard, on all of its input or on the first half.
async fn abandon(running: Running, mut reader: ChannelReadHalf, cut_input: bool) {
    let Running { stdin, stdout, stderr, exit } = running;
    let mut input = Vec::new();
    while let Some(bytes) = next_input(&mut reader).await {
        input.extend(bytes);
    }
    input.truncate(if cut_input { input.len() / 2 } else { input.len() });
    let _ = stdin.send(input).await;
    drop(stdin);
    let discard = async |mut stream: mpsc::Receiver<Vec<u8>>| while stream.recv().await.is_some() {};
    let _ = tokio::join!(exit, discard(stdout), discard(stderr));
}
