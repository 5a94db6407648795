//! Linux and macOS.

use std::{
    collections::BTreeMap,
    fs::{self, DirBuilder, File, OpenOptions, Permissions},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    process::ExitCode,
};

use russh::keys::agent::client::AgentClient;
use tokio::signal::unix::{SignalKind, signal};

pub(crate) type SshAgent = AgentClient<tokio::net::UnixStream>;

/// What ends a line of a command that goes on in the next line.
pub(crate) const LINE_CONTINUES: &str = "\\";

/// Runs a program's `main` with the 8 MiB of stack that Unix gives it.
pub(crate) fn run_main(main: impl FnOnce() -> ExitCode + Send) -> ExitCode {
    main()
}

/// The process's variables, with `HOME`, `XDG_STATE_HOME` and `SSH_AUTH_SOCK` meaning what they do on Unix.
pub(crate) fn with_usual_variables(variables: BTreeMap<String, String>) -> BTreeMap<String, String> {
    variables
}

/// Where OpenSSH keeps the files of the whole machine.
pub(crate) fn ssh_folder(_variables: &BTreeMap<String, String>) -> Option<PathBuf> {
    Some("/etc/ssh".into())
}

pub(crate) async fn connect_to_ssh_agent(socket: &Path) -> Result<SshAgent, russh::keys::Error> {
    AgentClient::connect_uds(socket).await
}

/// Ends when the process is told to stop. The signals are caught from this call on, even before it is awaited.
pub(crate) fn stop_signal() -> impl Future<Output = ()> {
    let kinds = [SignalKind::terminate(), SignalKind::interrupt(), SignalKind::hangup()];
    let arrivals = kinds.map(signal).map(|caught| {
        Box::pin(async move {
            match caught {
                Ok(mut signals) => drop(signals.recv().await),
                Err(_) => std::future::pending().await,
            }
        })
    });
    async { drop(futures::future::select_all(arrivals).await) }
}

/// Opens or makes a log that can be read, added to and cut short.
pub(crate) fn open_log(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).append(true).create(true).mode(0o600).open(path)
}

/// Takes away what every user of the machine may do with the file. What the operator has granted to a group, such as a
/// log shipper's, stays.
pub(crate) fn close_to_others(file: &File, _path: &Path) -> io::Result<()> {
    const EVERYONE_ELSE: u32 = 0o007;
    let mode = file.metadata()?.permissions().mode();
    if mode & EVERYONE_ELSE != 0 {
        file.set_permissions(Permissions::from_mode(mode & !EVERYONE_ELSE))?;
    }
    Ok(())
}

/// The file that the writers of a log lock, so that they take turns.
pub(crate) fn file_to_lock(log: &File, _path: &Path) -> io::Result<File> {
    log.try_clone()
}

/// Makes a folder that only this user can enter. It fails on a folder of another user's.
pub(crate) fn make_private_folder(path: &Path) -> io::Result<()> {
    const OWNER_ONLY: u32 = 0o700;
    DirBuilder::new().recursive(true).mode(OWNER_ONLY).create(path)?;
    fs::set_permissions(path, Permissions::from_mode(OWNER_ONLY))
}

/// root's group does not count, since systemd's credentials show as readable by it.
pub(crate) fn others_can_read(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|file| file.mode() & 0o004 != 0 || (file.mode() & 0o040 != 0 && file.gid() != 0))
}

/// The words as one command for the user's shell on this machine.
pub(crate) fn command_line(words: &[&str]) -> String {
    arguments(words)
}

/// The words as they follow the name of a command.
pub(crate) fn arguments(words: &[&str]) -> String {
    shlex::Quoter::new().allow_nul(true).join(words.iter().copied()).unwrap_or_default()
}

/// The command after which only its owner can read a file.
pub(crate) fn command_to_make_private(path: &str) -> String {
    command_line(&["chmod", "600", path])
}

/// The command that saves the value of a variable in a private file. Both names are ours, and need no quotes.
pub(crate) fn command_to_save_variable(variable: &str, folder: &str, file: &str) -> String {
    format!("mkdir -p {folder} && (umask 077; printenv {variable} > {folder}/{file})")
}
