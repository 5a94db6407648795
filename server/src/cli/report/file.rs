//! Writing the page so that a reader finds either the old file or the new one, and never a part.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::Path,
};

use uuid::Uuid;

/// An existing file keeps its permissions, and a symbolic link to it stays a link.
pub(super) fn replace(path: &Path, text: &str) -> io::Result<()> {
    let existing = fs::metadata(path).ok();
    let target = match &existing {
        // A pipe or a device, such as /dev/stdout, must not be replaced by a file.
        Some(found) if !found.is_file() => return fs::write(path, text),
        Some(_) => fs::canonicalize(path)?,
        None => path.to_owned(),
    };
    let draft = target.with_file_name(format!(".proxmoxctl-{}.tmp", Uuid::new_v4()));
    let written = File::create_new(&draft).and_then(|mut file| {
        if let Some(found) = &existing {
            file.set_permissions(found.permissions())?;
        }
        file.write_all(text.as_bytes())?;
        file.sync_all()
    });
    written.and_then(|()| fs::rename(&draft, &target)).inspect_err(|_| {
        // The first error is the one to report, and there may be no draft to remove.
        let _ = fs::remove_file(&draft);
    })
}
