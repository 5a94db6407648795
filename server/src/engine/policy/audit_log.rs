//! The file of `PROXMOX_AUDIT_LOG`.

use std::{
    fs::{File, OpenOptions, Permissions},
    io::{self, Write},
    os::unix::fs::{FileExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use serde_json::Value;

use crate::{
    config::ConfigError,
    error::{Error, Kind, Result},
};

const OWNER_ONLY: u32 = 0o600;

#[derive(Clone)]
pub(in crate::engine) struct AuditLog {
    path: PathBuf,
    /// Keeps a burst of calls from taking a thread and a file each while they wait for the lock.
    turn: Arc<tokio::sync::Mutex<()>>,
}

impl AuditLog {
    pub fn open(path: PathBuf) -> Result<Self, ConfigError> {
        match open(&path) {
            Ok(_) => Ok(Self { path, turn: Arc::default() }),
            Err(cause) => Err(ConfigError::new(
                "PROXMOX_AUDIT_LOG",
                format!("cannot write {}: {cause}", path.display()),
            )),
        }
    }

    pub async fn append(&self, record: Value) -> Result<()> {
        let _turn = self.turn.lock().await;
        let path = self.path.clone();
        let written = tokio::task::spawn_blocking(move || append(&path, &record)).await;
        written.unwrap_or_else(|panic| Err(io::Error::other(panic))).map_err(|cause| {
            Error::new(
                Kind::AuditFailed,
                format!("Cannot write the audit log {}: {cause}.", self.path.display()),
            )
        })
    }
}

/// Opened for each record, so that rotating the file needs no signal.
fn open(path: &Path) -> io::Result<File> {
    let file = OpenOptions::new().read(true).append(true).create(true).mode(OWNER_ONLY).open(path)?;
    let metadata = file.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file, so a record cannot be flushed to disk"));
    }
    if metadata.permissions().mode() & 0o777 != OWNER_ONLY {
        file.set_permissions(Permissions::from_mode(OWNER_ONLY))?;
    }
    Ok(file)
}

fn append(path: &Path, record: &Value) -> io::Result<()> {
    let mut file = open(path)?;
    // Other servers may share the file.
    file.lock()?;
    let mut last = [b'\n'];
    if let Some(end) = file.metadata()?.len().checked_sub(1) {
        file.read_exact_at(&mut last, end)?;
    }
    // A full disk can leave half a line, which must not swallow this one.
    let separator = if last == [b'\n'] { "" } else { "\n" };
    file.write_all(format!("{separator}{record}\n").as_bytes())?;
    file.sync_data()
}
