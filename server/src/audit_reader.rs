//! Reads the audit log back, with its rotated files, one call at a time.
//!
//! A call leaves several records, and the last of them says all that is known. A first pass over the files finds those
//! last records, and a second hands them out. Memory therefore holds one record, and a few bytes for each call.

use std::{
    borrow::Cow,
    cmp::Reverse,
    collections::{BTreeSet, HashMap},
    fs::{self, File},
    hash::{BuildHasher, RandomState},
    io::{self, BufRead, BufReader, Read, Seek},
    ops::ControlFlow,
    path::{Path, PathBuf},
};

use flate2::read::MultiGzDecoder;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::{ids::Vmid, pve::Row};

/// The record of a bulk action on 10,000 guests has about 4 MiB.
const LONGEST_LINE: u64 = 32 << 20;
/// A file that is no audit log would otherwise give a warning for each of its lines.
const MOST_LINES_NAMED: usize = 10;

/// The calls in an audit log. Its methods block, so an async caller runs them with `spawn_blocking`.
pub(crate) struct AuditReader {
    /// The oldest first. They stay open, so that a rotation between the two passes does no harm.
    files: Vec<LogFile>,
    /// The lines that hold a call's last record, in order, counted through all the files.
    last_records: Vec<u64>,
    /// What was left out, in words.
    pub warnings: Vec<String>,
}

struct LogFile {
    path: PathBuf,
    file: File,
    /// When it was opened. Both passes stop there, whatever a server has appended since.
    length: u64,
}

/// What the first pass needs of a record.
#[derive(Deserialize)]
struct Heading<'a> {
    format: u32,
    #[serde(borrow)]
    event: Cow<'a, str>,
    #[serde(default, borrow)]
    call: Cow<'a, str>,
}

impl AuditReader {
    /// Opens the log at `path`, and the files that logrotate has made of it in the same folder.
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let mut warnings = Vec::new();
        let mut files = Vec::new();
        for rotated in rotated_files(path) {
            match LogFile::open(&rotated) {
                Ok(file) => files.push(file),
                Err(cause) => warnings.push(format!("{} is left out: {cause}", rotated.display())),
            }
        }
        match LogFile::open(path) {
            Ok(file) => files.push(file),
            // After a rotation the log is missing until the next record is written.
            Err(cause) if cause.kind() == io::ErrorKind::NotFound && !files.is_empty() => {}
            Err(cause) => return Err(cause),
        }
        let last_records = find_last_records(&files, &mut warnings)?;
        Ok(Self { files, last_records, warnings })
    }

    /// Visits each call that was sent or refused, the oldest first, until `visit` breaks off.
    pub(crate) fn for_each_call(
        &self,
        mut visit: impl FnMut(LoggedCall) -> ControlFlow<()>,
    ) -> io::Result<()> {
        let mut wanted = self.last_records.iter().copied().peekable();
        let mut position = 0;
        for file in &self.files {
            let flow = file.for_each_line(|line| {
                position += 1;
                match wanted.next_if_eq(&position).and_then(|_| serde_json::from_slice(line).ok()) {
                    Some(record) => visit(LoggedCall(record)),
                    None => ControlFlow::Continue(()),
                }
            });
            match flow {
                Ok(ControlFlow::Break(())) => break,
                // The first pass has warned of a damaged archive, and stopped at the same line.
                Err(cause) if !file.is_compressed() => return Err(cause),
                _ => {}
            }
        }
        Ok(())
    }
}

fn find_last_records(files: &[LogFile], warnings: &mut Vec<String>) -> io::Result<Vec<u64>> {
    // A call is kept as the hash of its id, which is a quarter of the size.
    let hasher = RandomState::new();
    let mut last_record_of = HashMap::new();
    let mut position = 0;
    let mut bad_lines = 0;
    for file in files {
        let mut line_number = 0;
        let read = file.for_each_line(|line| {
            position += 1;
            line_number += 1;
            match serde_json::from_slice::<Heading>(line) {
                Ok(Heading { format: 1, event, call }) => {
                    if event == "intent" || event == "outcome" {
                        last_record_of.insert(hasher.hash_one(call), position);
                    }
                }
                _ if line.trim_ascii().is_empty() => {}
                _ => {
                    bad_lines += 1;
                    if bad_lines <= MOST_LINES_NAMED {
                        let path = file.path.display();
                        warnings.push(format!(
                            "line {line_number} is not a record of format 1, and is left out ({path})"
                        ));
                    }
                }
            }
            ControlFlow::Continue(())
        });
        match read {
            Ok(_) => {}
            Err(cause) if file.is_compressed() => {
                let path = file.path.display();
                warnings.push(format!("{path} is left out after line {line_number}: {cause}"));
            }
            Err(cause) => return Err(cause),
        }
    }
    if bad_lines > MOST_LINES_NAMED {
        warnings.push(format!("{} more such lines are left out", bad_lines - MOST_LINES_NAMED));
    }
    let mut last_records: Vec<u64> = last_record_of.into_values().collect();
    last_records.sort_unstable();
    Ok(last_records)
}

impl LogFile {
    fn open(path: &Path) -> io::Result<Self> {
        if path.extension().is_some_and(|ending| ["xz", "bz2", "zst"].iter().any(|other| ending == *other)) {
            return Err(io::Error::other("of compressed files, only those of gzip can be read"));
        }
        let file = File::open(path)?;
        let metadata = file.metadata()?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a regular file"));
        }
        Ok(Self { path: path.to_owned(), file, length: metadata.len() })
    }

    fn is_compressed(&self) -> bool {
        self.path.extension().is_some_and(|ending| ending == "gz")
    }

    /// A line that is too long to be a record is cut short, and so does not parse.
    fn for_each_line(&self, mut visit: impl FnMut(&[u8]) -> ControlFlow<()>) -> io::Result<ControlFlow<()>> {
        (&self.file).rewind()?;
        let stored = (&self.file).take(self.length);
        let bytes: Box<dyn Read + '_> =
            if self.is_compressed() { Box::new(MultiGzDecoder::new(stored)) } else { Box::new(stored) };
        let text = encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(bytes);
        let mut text = BufReader::with_capacity(64 << 10, text);
        let mut line = Vec::new();
        while text.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)? > 0 {
            if !line.ends_with(b"\n") {
                text.skip_until(b'\n')?;
            }
            if visit(&line).is_break() {
                return Ok(ControlFlow::Break(()));
            }
            line.clear();
        }
        Ok(ControlFlow::Continue(()))
    }
}

/// How logrotate has named a file. Older files sort first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Rotation {
    /// `audit.jsonl-20260115`, with the option `dateext`.
    Dated(String),
    /// `audit.jsonl.1` is newer than `audit.jsonl.2`.
    Numbered(Reverse<u32>),
}

impl Rotation {
    /// From what follows the log's own name.
    fn of(suffix: &str) -> Option<Self> {
        let compressed = [".gz", ".xz", ".bz2", ".zst"].iter().find_map(|ending| suffix.strip_suffix(ending));
        let mark = compressed.unwrap_or(suffix).strip_prefix(['.', '-', '_'])?;
        if !mark.chars().all(|c| c.is_ascii_digit() || matches!(c, '-' | '_')) {
            return None;
        }
        if mark.len() >= "20260115".len() {
            return Some(Self::Dated(mark.to_owned()));
        }
        // `audit-2` is more likely another server's log than a rotated file.
        mark.parse().ok().filter(|_| suffix.starts_with('.')).map(|number| Self::Numbered(Reverse(number)))
    }
}

/// The oldest first.
fn rotated_files(log: &Path) -> Vec<PathBuf> {
    let folder = log.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let name = log.file_name().unwrap_or_default().to_string_lossy();
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut rotated: Vec<_> = entries
        .filter_map(|entry| {
            let rotation = Rotation::of(entry.file_name().to_string_lossy().strip_prefix(&*name)?)?;
            Some((rotation, entry.path()))
        })
        .collect();
    rotated.sort();
    // While logrotate compresses a file, both forms exist, and the plain one is whole.
    rotated.dedup_by(|later, earlier| later.0 == earlier.0);
    rotated.into_iter().map(|(_, path)| path).collect()
}

/// The last record of one call, as `docs/controls.md` describes it.
pub(crate) struct LoggedCall(pub Value);

impl LoggedCall {
    pub(crate) fn time(&self) -> Option<Timestamp> {
        self.0.text("time").parse().ok()
    }

    /// Its steps in words, or else its tool and arguments. A run and its calls begin with the same short id.
    pub(crate) fn what(&self) -> String {
        let summaries: Vec<_> = items(&self.0["steps"]).map(|step| step.text("summary")).collect();
        let words = match summaries.join("; ") {
            words if words.is_empty() => format!("{} {}", self.0.text("tool"), self.0["arguments"]),
            words => words,
        };
        let Some(run) = self.0["run"].as_str() else { return words };
        match self.0.integer("run_call") {
            Some(number) => format!("Run {run:.8}, call {number}: {words}"),
            None if summaries.is_empty() => format!("Run {run:.8}: {words}"),
            None => {
                let listed = items(&self.0["arguments"]["calls"]).len();
                format!("Run {run:.8} as a whole: {} of its {listed} calls began to write", summaries.len())
            }
        }
    }

    /// `ok`, `in part`, an error's code, or `unknown` for a call that still runs or whose server was killed.
    pub(crate) fn outcome(&self) -> &str {
        let outcome = &self.0["outcome"];
        match (outcome["ok"].as_bool(), outcome["code"].as_str()) {
            (_, Some(code)) => code,
            (Some(true), None) => "ok",
            (Some(false), None) => "in part",
            (None, None) => "unknown",
        }
    }

    /// The guests that its arguments name or its steps reach.
    pub(crate) fn guests(&self) -> BTreeSet<Vmid> {
        let own = &self.0["arguments"];
        let of_calls = items(&own["calls"]).map(|call| &call["arguments"]);
        let arguments: Vec<_> = std::iter::once(own).chain(of_calls).collect();
        let mut lists: Vec<_> = arguments.iter().map(|arguments| &arguments["vmids"]).collect();
        let mut steps: Vec<_> = items(&self.0["steps"]).collect();
        while let Some(step) = steps.pop() {
            lists.push(&step["guests"]);
            steps.extend(items(&step["branches"]).flat_map(items));
        }
        let listed = lists.into_iter().flat_map(items).filter_map(|id| Vmid::try_from(id.as_i64()?).ok());
        listed.chain(arguments.iter().filter_map(|arguments| arguments.vmid())).collect()
    }
}

fn items(list: &Value) -> std::slice::Iter<'_, Value> {
    list.as_array().map_or(&[][..], Vec::as_slice).iter()
}
