//! The file of `PROXMOX_AUDIT_LOG`: JSON Lines that several servers can share, and in which every line stays whole.

use std::{
    fs::{File, TryLockError},
    io::{self, Read, Seek, SeekFrom, Write},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use serde::de::IgnoredAny;
use tokio::{
    sync::{Mutex, OwnedMutexGuard, watch},
    time::{Instant, sleep, timeout},
};

use crate::{
    config::ConfigError,
    error::{Error, Kind, Result},
    system,
};

/// Another server holds the lock for one record. Whoever holds it for longer than this is doing something else.
const USUAL_LOCK_TIME: Duration = Duration::from_millis(500);
const LOCK_POLL: Duration = Duration::from_millis(2);

#[derive(Clone)]
pub(in crate::engine) struct AuditLog {
    path: Arc<Path>,
    /// Keeps a burst of calls from taking a file each while they wait for the lock.
    turn: Arc<Mutex<()>>,
    is_locked_by_another: watch::Sender<bool>,
}

/// The log, opened and locked for one record.
pub(in crate::engine) struct LockedLog {
    log: AuditLog,
    file: File,
    _lock: File,
    _turn: OwnedMutexGuard<()>,
}

impl AuditLog {
    pub(crate) fn open(path: PathBuf) -> Result<Self, ConfigError> {
        match open(&path) {
            Ok(_) => Ok(Self {
                path: path.into(),
                turn: Arc::default(),
                is_locked_by_another: watch::Sender::new(false),
            }),
            Err(cause) => Err(ConfigError::new(
                "PROXMOX_AUDIT_LOG",
                format!("cannot write {}: {cause}", path.display()),
            )),
        }
    }

    pub(crate) async fn lock(&self, limit: Duration) -> Result<LockedLog> {
        let lock = async {
            let turn = self.turn.clone().lock_owned().await;
            let (file, began) = (open(&self.path)?, Instant::now());
            let lock = system::file_to_lock(&file, &self.path)?;
            while let Err(cause) = lock.try_lock() {
                if let TryLockError::Error(cause) = cause {
                    return Err(cause);
                }
                if began.elapsed() >= USUAL_LOCK_TIME.min(limit / 2) {
                    self.is_locked_by_another.send_replace(true);
                }
                sleep(LOCK_POLL).await;
            }
            self.is_locked_by_another.send_replace(false);
            Ok(LockedLog { log: self.clone(), file, _lock: lock, _turn: turn })
        };
        let too_late = || io::Error::other(format!("it stayed locked for {limit:?} (PROXMOX_TIMEOUT)"));
        timeout(limit, lock).await.unwrap_or_else(|_| Err(too_late())).map_err(|cause| self.failure(cause))
    }

    /// Ends once another process is seen to keep the file locked.
    pub(crate) async fn found_locked(&self) {
        // The flag may be old, and a moment lets a record through if it is.
        sleep(10 * LOCK_POLL).await;
        let _ = self.is_locked_by_another.subscribe().wait_for(|is_locked| *is_locked).await;
    }

    fn failure(&self, cause: io::Error) -> Error {
        Error::new(Kind::AuditFailed, format!("Cannot write the audit log {}: {cause}.", self.path.display()))
    }
}

impl LockedLog {
    /// Ends when the record is on disk.
    pub(crate) async fn append(self, record: String) -> Result<()> {
        let log = self.log.clone();
        let written = tokio::task::spawn_blocking(move || self.write(&record)).await;
        written.unwrap_or_else(|panic| Err(io::Error::other(panic))).map_err(|cause| log.failure(cause))
    }

    fn write(self, record: &str) -> io::Result<()> {
        let file = &self.file;
        let length = file.metadata()?.len();
        let unfinished = unfinished_line(file, length)?;
        let start = length - unfinished.len() as u64;
        // A killed writer can leave half a line, at which `jq` would stop for ever. It is kept, inside a record.
        let is_torn = !unfinished.is_empty() && serde_json::from_slice::<IgnoredAny>(&unfinished).is_err();
        let is_cut = is_torn && file.set_len(start).is_ok();
        let before = match is_cut {
            true => {
                let text = String::from_utf8_lossy(&unfinished);
                format!("{}\n", serde_json::json!({ "format": 1, "event": "fragment", "text": text }))
            }
            false if unfinished.is_empty() => String::new(),
            false => "\n".to_owned(),
        };
        write_at_end(file, format!("{before}{record}\n").as_bytes()).inspect_err(|_| {
            // A full disk takes part of a record. What is put back fitted before.
            let _ = file.set_len(start).and_then(|()| write_at_end(file, &unfinished));
        })?;
        file.sync_data()
    }
}

fn write_at_end(mut file: &File, bytes: &[u8]) -> io::Result<()> {
    file.seek(SeekFrom::End(0))?;
    file.write_all(bytes)
}

/// What follows the last newline.
fn unfinished_line(mut file: &File, length: u64) -> io::Result<Vec<u8>> {
    let mut size = 1;
    loop {
        let mut tail = vec![0; size.min(length) as usize];
        let start = length - tail.len() as u64;
        file.seek(SeekFrom::Start(start))?;
        file.read_exact(&mut tail)?;
        match tail.iter().rposition(|byte| *byte == b'\n') {
            Some(newline) => return Ok(tail.split_off(newline + 1)),
            None if start == 0 => return Ok(tail),
            None => size *= 16,
        }
    }
}

/// Opened for each record, so that rotating the file needs no signal.
fn open(path: &Path) -> io::Result<File> {
    let file = system::open_log(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file, so a record cannot be flushed to disk"));
    }
    system::close_to_others(&file, path)?;
    Ok(file)
}
