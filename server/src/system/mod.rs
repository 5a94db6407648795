//! All that differs between Unix and Windows. Both files offer the same names, which `unix.rs` explains.

#[cfg(any(windows, test))]
mod powershell;
#[cfg(unix)]
mod unix;
#[cfg(windows)]
mod windows;

use std::path::{Path, PathBuf};

#[cfg(unix)]
pub(crate) use unix::*;
#[cfg(windows)]
pub(crate) use windows::*;

/// The path of another of our programs, in the folder of the one that is running.
pub(crate) fn program_beside_this(name: &str) -> PathBuf {
    std::env::current_exe()
        .unwrap_or_default()
        .with_file_name(format!("{name}{}", std::env::consts::EXE_SUFFIX))
}

/// Whether `path` is the program `name`. Windows adds `.exe`, and keeps the letter case that the user typed.
pub fn is_program(path: &Path, name: &str) -> bool {
    path.file_stem().is_some_and(|stem| stem.eq_ignore_ascii_case(name))
}
