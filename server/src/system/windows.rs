//! Windows. `unix.rs` says what each name is for.

use std::{
    collections::BTreeMap,
    fs::{self, File, OpenOptions},
    io,
    path::{Path, PathBuf},
    process::ExitCode,
};

use etcetera::{BaseStrategy, base_strategy::Windows};
use russh::keys::agent::client::AgentClient;
use tokio::{net::windows::named_pipe::NamedPipeClient, signal::windows};
use windows_permissions::{
    Ace, LocalBox, SecurityDescriptor,
    constants::{AccessRights, AceFlags, AceType, SeObjectType::SE_FILE_OBJECT, SecurityInformation},
    utilities::current_process_sid,
    wrappers::{GetNamedSecurityInfo, SetNamedSecurityInfo},
};

pub(crate) use super::powershell::{arguments, command_line};

pub(crate) type SshAgent = AgentClient<NamedPipeClient>;

pub(crate) const LINE_CONTINUES: &str = "`";

/// The groups Everyone, Interactive, Authenticated Users and Users.
const ALL_USERS: [&str; 4] = ["S-1-1-0", "S-1-5-4", "S-1-5-11", "S-1-5-32-545"];

/// The main thread has only 1 MiB here.
pub(crate) fn run_main(main: impl FnOnce() -> ExitCode + Send) -> ExitCode {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(8 << 20).spawn_scoped(scope, main);
        thread.ok().and_then(|thread| thread.join().ok()).unwrap_or(ExitCode::FAILURE)
    })
}

/// Names have no letter case here. What the user has set, as a Unix shell for Windows does, stays.
pub(crate) fn with_usual_variables(variables: BTreeMap<String, String>) -> BTreeMap<String, String> {
    let mut usual = BTreeMap::from([("SSH_AUTH_SOCK".to_owned(), r"\\.\pipe\openssh-ssh-agent".to_owned())]);
    if let Ok(folders) = Windows::new() {
        usual.insert("HOME".to_owned(), folders.home_dir().display().to_string());
        // This is `AppData\Local`, which holds all that should not roam to other machines.
        usual.insert("XDG_STATE_HOME".to_owned(), folders.cache_dir().display().to_string());
    }
    usual.extend(variables.into_iter().map(|(name, value)| (name.to_ascii_uppercase(), value)));
    usual
}

pub(crate) fn ssh_folder(variables: &BTreeMap<String, String>) -> Option<PathBuf> {
    Some(Path::new(variables.get("PROGRAMDATA")?).join("ssh"))
}

pub(crate) async fn connect_to_ssh_agent(pipe: &Path) -> Result<SshAgent, russh::keys::Error> {
    AgentClient::connect_named_pipe(pipe).await
}

pub(crate) fn stop_signal() -> impl Future<Output = ()> {
    let (interrupt, pause) = (windows::ctrl_c(), windows::ctrl_break());
    let (close, shutdown) = (windows::ctrl_close(), windows::ctrl_shutdown());
    async {
        tokio::select! {
            Some(()) = async { interrupt.ok()?.recv().await } => {}
            Some(()) = async { pause.ok()?.recv().await } => {}
            Some(()) = async { close.ok()?.recv().await } => {}
            Some(()) = async { shutdown.ok()?.recv().await } => {}
            else => std::future::pending().await,
        }
    }
}

/// A file that is opened for appending cannot be cut short here.
pub(crate) fn open_log(path: &Path) -> io::Result<File> {
    OpenOptions::new().read(true).write(true).create(true).truncate(false).open(path)
}

/// A file inside the user's profile is private already.
pub(crate) fn close_to_others(_file: &File, path: &Path) -> io::Result<()> {
    if others_can_read(path) { make_private(path) } else { Ok(()) }
}

/// A lock here also stops readers, such as `proxmoxctl history`, so it is taken on an empty file beside the log.
pub(crate) fn file_to_lock(_log: &File, path: &Path) -> io::Result<File> {
    let name = path.file_name().unwrap_or_default().display();
    let path = path.with_file_name(format!(".{name}.lock"));
    let file = open_log(&path)?;
    close_to_others(&file, &path)?;
    Ok(file)
}

pub(crate) fn make_private_folder(path: &Path) -> io::Result<()> {
    fs::create_dir_all(path)?;
    make_private(path)
}

/// Leaves access to this user, the system and the administrators, also for what is later made inside a folder.
fn make_private(path: &Path) -> io::Result<()> {
    let user = current_process_sid()?;
    let access: LocalBox<SecurityDescriptor> =
        format!("D:P(A;OICI;FA;;;{user})(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)").parse()?;
    let parts = SecurityInformation::Dacl | SecurityInformation::ProtectedDacl;
    SetNamedSecurityInfo(path, SE_FILE_OBJECT, parts, None, None, access.dacl(), None)
}

pub(crate) fn others_can_read(path: &Path) -> bool {
    // For a file, the lowest bit is the right to read its data.
    let reading = AccessRights::Bit0 | AccessRights::GenericRead | AccessRights::GenericAll;
    let lets_all_read = |entry: &Ace| {
        entry.ace_type() == AceType::ACCESS_ALLOWED_ACE_TYPE
            && !entry.flags().contains(AceFlags::InheritOnly)
            && entry.mask().intersects(reading)
            && entry.sid().is_some_and(|group| ALL_USERS.contains(&&*group.to_string()))
    };
    GetNamedSecurityInfo(path, SE_FILE_OBJECT, SecurityInformation::Dacl).is_ok_and(|security| {
        // A file without a list is open to everyone.
        security
            .dacl()
            .is_none_or(|list| (0..list.len()).filter_map(|index| list.get_ace(index)).any(lets_all_read))
    })
}

pub(crate) fn command_to_make_private(path: &str) -> String {
    let groups = ALL_USERS.map(|group| format!("*{group}"));
    let removal =
        ["icacls", path, "/inheritance:r", "/remove:g"].into_iter().chain(groups.iter().map(String::as_str));
    format!(r#"{} /grant:r "${{env:USERNAME}}:F""#, command_line(&removal.collect::<Vec<_>>()))
}

/// A new file inside the user's profile is private.
pub(crate) fn command_to_save_variable(variable: &str, folder: &str, file: &str) -> String {
    format!("mkdir -Force {folder}; Set-Content {folder}/{file} $env:{variable}")
}
