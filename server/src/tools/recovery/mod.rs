//! Getting data back out of backups, and proving beforehand that this will work.

mod backup;
mod file;
mod isolation;
mod report;
mod room;
mod steps;
mod test;

pub(super) use file::RestoreFile;
pub(super) use test::TestRestore;
