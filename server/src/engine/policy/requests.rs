//! The folder in which servers leave their questions for `proxmoxctl approve`. A file's extension is its state, so
//! that answering is one rename. A server keeps the file of each open question locked, which shows that it still runs.

use std::{
    fs::{self, File, TryLockError},
    io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

const DRAFT: &str = "draft";
const ASKED: &str = "asked";
const APPROVED: &str = "approved";
const DECLINED: &str = "declined";

#[derive(Clone)]
pub(crate) struct Requests(pub PathBuf);

#[derive(Deserialize, Serialize)]
pub(crate) struct Request {
    pub code: String,
    pub question: String,
    /// In Unix time.
    pub expires: i64,
}

impl Requests {
    /// This fails on a folder of another user's.
    pub(super) fn prepare(&self) -> io::Result<()> {
        crate::system::make_private_folder(&self.0)
    }

    /// The question counts as open for as long as the file that this gives is.
    pub(super) fn add(&self, request: &Request) -> io::Result<File> {
        self.prepare()?;
        // This clears away what a killed server has left.
        self.waiting()?;
        let draft = self.file(&request.code, DRAFT);
        fs::write(&draft, serde_json::to_vec(request)?)?;
        // On Windows an exclusive lock would keep `proxmoxctl approve` from reading the question.
        let file = File::open(&draft)?;
        file.lock_shared()?;
        fs::rename(draft, self.file(&request.code, ASKED))?;
        Ok(file)
    }

    /// Those that await an answer, oldest first. Those that have expired or lost their server are deleted.
    pub(crate) fn waiting(&self) -> io::Result<Vec<Request>> {
        let entries = match fs::read_dir(&self.0) {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?,
        };
        let mut waiting = Vec::new();
        for entry in entries {
            let path = entry?.path();
            // Its server may have taken it away meanwhile.
            let Some(request) =
                fs::read(&path).ok().and_then(|json| serde_json::from_slice::<Request>(&json).ok())
            else {
                continue;
            };
            // A draft is not locked yet.
            let is_draft = path == self.file(&request.code, DRAFT);
            if request.expires <= jiff::Timestamp::now().as_second() || (!is_draft && is_abandoned(&path)) {
                let _ = fs::remove_file(path);
            } else if path == self.file(&request.code, ASKED) {
                waiting.push(request);
            }
        }
        waiting.sort_by_key(|request| request.expires);
        Ok(waiting)
    }

    pub(crate) fn answer(&self, code: &str, is_approved: bool) -> io::Result<()> {
        if is_abandoned(&self.file(code, ASKED)) {
            self.remove(code);
            return Err(io::ErrorKind::NotFound.into());
        }
        fs::rename(self.file(code, ASKED), self.file(code, if is_approved { APPROVED } else { DECLINED }))
    }

    pub(super) fn answer_to(&self, code: &str) -> Option<bool> {
        [false, true]
            .into_iter()
            .find(|is_approved| self.file(code, if *is_approved { APPROVED } else { DECLINED }).exists())
    }

    pub(super) fn remove(&self, code: &str) {
        for state in [ASKED, APPROVED, DECLINED] {
            let _ = fs::remove_file(self.file(code, state));
        }
    }

    fn file(&self, code: &str, state: &str) -> PathBuf {
        self.0.join(format!("{code}.{state}"))
    }
}

/// The system frees a lock when its process ends, however it ends.
fn is_abandoned(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| !matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
}
