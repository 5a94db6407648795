//! Reading, writing and describing a guest's files.

use base64::{Engine as _, prelude::BASE64_STANDARD};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Printed, Script};
use crate::{
    engine::{
        Change, Gate, Plan, Reader, Toolset,
        guest::{fitting, whole_characters},
    },
    error::{Error, Result, quoted},
    ids::{GuestPath, Vmid},
};

const LARGEST_PAGE: usize = 1 << 20;

#[derive(Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Encoding {
    #[default]
    Text,
    Base64,
}

/// Read a file in a running guest. Binary comes as base64 (see `encoding`). For more, pass `next_offset` as `offset`.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct ReadFile {
    vmid: Vmid,
    path: GuestPath,
    /// Bytes to skip.
    offset: Option<u64>,
}

impl Change for ReadFile {
    const NAME: &str = "proxmox_read_file";
    const TOOLSET: Toolset = Toolset::Guest;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"vmid": 200, "path": "/etc/hostname"}"#;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let Self { vmid, path, offset } = self;
        let offset = offset.unwrap_or(0);
        if i64::try_from(offset).is_err() {
            return Err(Error::input(format!("`offset`: {offset} is beyond the end of any file.")));
        }
        let room = pve.page_size(&json!({ "path": path })).min(LARGEST_PAGE);
        // One byte more shows whether there is a next page: files under /proc claim to be empty.
        let arguments = [&*path, &(offset + 1).to_string(), &(room + 1).to_string()];
        let script =
            Script::new(vmid, format!("read {}", quoted(&path)), include_str!("scripts/read.sh"), &arguments);
        let reply = move |printed: Printed| {
            let mut parts = printed.stdout.splitn(2, |byte| *byte == b'\n');
            let size = parts.next().and_then(|size| str::from_utf8(size).ok()?.parse::<u64>().ok());
            let (size, bytes) = size.zip(parts.next()).ok_or_else(|| printed.unreadable())?;
            // The pipe hides the reader's exit code. On a full page it may complain only of being cut off.
            if bytes.len() <= room && !printed.stderr.is_empty() {
                return Err(Error::blocked(format!(
                    "Could not read it in {}: {}",
                    printed.guest, printed.stderr
                )));
            }
            let (encoding, content, length) = page(bytes, room);
            Ok(printed.guest.reply(json!({
                "path": path,
                "size": size,
                "offset": offset,
                "next_offset": (length < bytes.len()).then_some(offset + length as u64),
                "encoding": encoding,
                "content": content,
            })))
        };
        script.plan(pve, reply).await
    }
}

/// As much of `bytes` as fits in `room` characters, and how many bytes that is.
fn page(bytes: &[u8], room: usize) -> (Encoding, String, usize) {
    let fits = fitting(bytes.iter(), room);
    let start = if fits < bytes.len() { whole_characters(&bytes[..fits]) } else { bytes };
    match str::from_utf8(start) {
        Ok(text) if !text.contains('\0') => (Encoding::Text, text.into(), text.len()),
        _ => {
            let length = bytes.len().min(room / 4 * 3);
            (Encoding::Base64, BASE64_STANDARD.encode(&bytes[..length]), length)
        }
    }
}

/// Create or replace a whole file in a running guest, atomically. Makes parent folders; keeps mode and owner.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct WriteFile {
    vmid: Vmid,
    path: GuestPath,
    /// The whole new content.
    #[schemars(extend("maxLength" = 8 << 20))]
    content: String,
    /// Of `content`. Default text.
    encoding: Option<Encoding>,
}

impl Change for WriteFile {
    const NAME: &str = "proxmox_write_file";
    const TOOLSET: Toolset = Toolset::Guest;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str =
        r#"{"vmid": 200, "path": "/etc/motd", "content": "Managed by the operations team.\n"}"#;
    const UNLOGGED: &[&str] = &["content"];

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let Self { vmid, path, content, encoding } = self;
        if path.ends_with('/') {
            return Err(Error::input(format!("`path`: {} names a folder, not a file.", quoted(&path))));
        }
        let stdin = match encoding.unwrap_or_default() {
            Encoding::Text => content.into_bytes(),
            Encoding::Base64 => BASE64_STANDARD
                .decode(content.split_ascii_whitespace().collect::<String>())
                .map_err(|cause| Error::input(format!("`content` is not base64: {cause}")))?,
        };
        let length = stdin.len();
        let order = format!("write {length} bytes to {}", quoted(&path));
        let script =
            Script::new(vmid, order, include_str!("scripts/write.sh"), &[&path, &length.to_string()]);
        let reply =
            move |printed: Printed| Ok(printed.guest.reply(json!({ "path": path, "bytes_written": length })));
        Script { stdin, ..script }.plan(pve, reply).await
    }
}

/// Type, size, owner, mode and mtime of a path in a running guest. Follows links.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct StatPath {
    vmid: Vmid,
    path: GuestPath,
}

impl Change for StatPath {
    const NAME: &str = "proxmox_stat_path";
    const TOOLSET: Toolset = Toolset::Guest;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"vmid": 200, "path": "/etc/hostname"}"#;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let Self { vmid, path } = self;
        let script = Script::new(
            vmid,
            format!("examine {}", quoted(&path)),
            include_str!("scripts/stat.sh"),
            &[&path],
        );
        let reply = move |printed: Printed| {
            let facts = facts(&String::from_utf8_lossy(&printed.stdout), &path);
            Ok(printed.guest.reply(facts.ok_or_else(|| printed.unreadable())?))
        };
        script.plan(pve, reply).await
    }
}

fn facts(line: &str, path: &str) -> Option<Value> {
    let [file_type, size, owner, group, mode, mtime] =
        line.trim_end().split(':').collect::<Vec<_>>().try_into().ok()?;
    Some(json!({
        "path": path,
        "file_type": file_type,
        "size": size.parse::<u64>().ok()?,
        "owner": owner,
        "group": group,
        "mode": mode,
        "mtime": mtime.parse::<i64>().ok()?,
        "name": path,
    }))
}

/// List a folder in a running guest: name, kind (f, d, l, ...), size and mtime.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct ListDirectory {
    vmid: Vmid,
    path: GuestPath,
}

impl Change for ListDirectory {
    const NAME: &str = "proxmox_list_directory";
    const TOOLSET: Toolset = Toolset::Guest;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"vmid": 200, "path": "/etc"}"#;
    const LISTS: &[&str] = &["entries"];

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let Self { vmid, path } = self;
        let script =
            Script::new(vmid, format!("list {}", quoted(&path)), include_str!("scripts/list.sh"), &[&path]);
        let reply = move |pve: &Reader, printed: Printed| {
            let listing = String::from_utf8_lossy(&printed.stdout);
            let mut pieces = listing.split('/');
            let entries: Option<Vec<_>> =
                std::iter::from_fn(|| Some(Entry::parse(pieces.next()?, pieces.next()?))).collect();
            let mut entries = entries.ok_or_else(|| printed.unreadable())?;
            if entries.is_empty() && !printed.stderr.is_empty() {
                return Err(Error::blocked(format!(
                    "Could not list it in {}: {}",
                    printed.guest, printed.stderr
                )));
            }
            entries.sort_unstable_by_key(|entry| entry.name);
            let page = pve.page_of(entries.iter().map(|entry| json!(entry)));
            let mut reply =
                printed.guest.reply(json!({ "path": path, "count": entries.len(), "entries": page }));
            if !printed.stderr.is_empty() {
                reply["warnings"] = json!([format!("Some entries could not be read: {}", printed.stderr)]);
            }
            Ok(reply)
        };
        script.plan_with_reader(pve, reply).await
    }
}

#[derive(serde::Serialize)]
struct Entry<'a> {
    name: &'a str,
    kind: char,
    size: u64,
    mtime: i64,
}

impl<'a> Entry<'a> {
    fn parse(facts: &str, name: &'a str) -> Option<Self> {
        let [mode, size, mtime, "."] = facts.split_whitespace().collect::<Vec<_>>()[..] else {
            return None;
        };
        let kind = match u32::from_str_radix(mode, 16).ok()? >> 12 {
            0o01 => 'p',
            0o02 => 'c',
            0o04 => 'd',
            0o06 => 'b',
            0o10 => 'f',
            0o12 => 'l',
            0o14 => 's',
            _ => 'U',
        };
        Some(Self { name, kind, size: size.parse().ok()?, mtime: mtime.parse().ok()? })
    }
}
