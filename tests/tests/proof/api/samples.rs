//! Calls of the API tools, made from the method table and from a file of requests that are known to succeed.

use fake_pve::Version;
use proxmox_mcp_tests::Call;
use serde_json::{Value, json};

/// A line of the method table.
pub(crate) struct Row {
    pub verb: &'static str,
    pub path: &'static str,
    pub class: &'static str,
    columns: Vec<&'static str>,
    is_of_pbs: bool,
}

pub(crate) fn rows() -> impl Iterator<Item = Row> {
    rows_in(include_str!("../../../../server/src/pve/methods/table.txt"), false)
}

pub(crate) fn pbs_rows() -> impl Iterator<Item = Row> {
    rows_in(include_str!("../../../../server/src/pbs/table.txt"), true)
}

fn rows_in(table: &'static str, is_of_pbs: bool) -> impl Iterator<Item = Row> {
    table.lines().filter(|line| !line.starts_with('#')).filter_map(move |line| {
        let mut words = line.split(' ');
        Some(Row {
            verb: words.next()?,
            path: words.next()?,
            class: words.next()?,
            columns: words.collect(),
            is_of_pbs,
        })
    })
}

impl Row {
    pub(crate) fn column(&self, name: &str) -> Vec<&'static str> {
        let items = self.columns.iter().find_map(|column| column.strip_prefix(name)?.strip_prefix(':'));
        items.into_iter().flat_map(|items| items.split(',')).collect()
    }

    /// Its path, with things of `homelab` for the placeholders.
    pub(crate) fn sample_path(&self) -> String {
        let sample = |segment: &'static str| match segment {
            _ if self.is_of_pbs && segment.starts_with('{') => self.sample_of_pbs(segment),
            "{node}" => "pve1",
            "{vmid}" if self.path.contains("/lxc/") => "200",
            "{vmid}" => "102",
            "{storage}" => "nas",
            "{volume}" => "nas:backup/vzdump-qemu-100-2026_01_15-02_00_00.vma.zst",
            "{snapname}" => "clean",
            "{sid}" => "vm:103",
            "{id}" if self.path.contains("/replication/") => "101-0",
            "{id}" => "nightly",
            "{userid}" => "ops@pve",
            "{tokenid}" => "ci",
            "{service}" => "cron",
            "{iface}" => "vmbr1",
            "{vnet}" => "labnet",
            "{zone}" | "{poolid}" => "lab",
            "{pos}" => "0",
            _ if segment.starts_with('{') => "sample",
            _ => segment,
        };
        self.path.split('/').map(sample).collect::<Vec<_>>().join("/")
    }

    fn sample_of_pbs(&self, placeholder: &str) -> &'static str {
        let things = [
            ("/datastore/", "homelab"),
            ("/gc/", "homelab"),
            ("/prune/", "prune-homelab"),
            ("/sync/", "copy-offsite"),
            ("/verify/", "verify-homelab"),
            ("/openid/", "sso"),
            ("/s3/", "cold"),
            ("/webhook/", "chat"),
            ("/users/", "backup@pbs"),
        ];
        let thing = things.iter().find(|(list, _)| self.path.contains(&format!("{list}{placeholder}")));
        if placeholder == "{node}" { "localhost" } else { thing.map_or("sample", |(_, name)| name) }
    }

    /// Parameters that the row's conditions name, each with a value that means something to Proxmox.
    pub(crate) fn telling_params(&self) -> Vec<(String, String)> {
        let tests = self.column("raised").into_iter().flat_map(|condition| condition.split('&'));
        let params = tests.flat_map(|test| match test.split_once('=') {
            Some((name, values)) => {
                values.split('|').map(|value| (name.trim_end_matches('!'), value)).collect()
            }
            None if test == "prune-backups" => vec![(test, "keep-last=1")],
            None => vec![(test, if test == "remove_job" { "full" } else { "autogen" })],
        });
        params.map(|(name, value)| (name.replace('*', "0"), value.replace('*', "0"))).collect()
    }
}

/// A call of `proxmox_api_write`, without the gate's flags.
pub(crate) fn write(verb: &str, path: &str, params: Value) -> Call {
    Call::new("proxmox_api_write", json!({ "method": verb, "path": path, "params": params }))
}

/// The same call, with the backup server as its target.
pub(crate) fn on_pbs(call: Call) -> Call {
    call.with(&json!({ "target": "pbs" }))
}

/// The lines of `writes.txt` for this version.
pub(crate) fn known_writes(version: Version) -> Vec<Call> {
    let text = file_beside("writes.txt");
    text.lines()
        .filter_map(|line| write_in(line.trim_start_matches(version.release()).trim_start()))
        .collect()
}

/// The lines of `pbs_writes.txt` of this tier. Each call waits for its task.
pub(crate) fn pbs_writes(tier: u8) -> Vec<Call> {
    let text = file_beside("pbs_writes.txt").replace(" S/", " /admin/datastore/homelab/");
    let lines = text.lines().filter_map(|line| if tier == 3 { line.strip_prefix("! ") } else { Some(line) });
    lines.filter_map(write_in).map(|call| on_pbs(call).with(&json!({ "wait": true }))).collect()
}

fn file_beside(name: &str) -> String {
    let path = format!("{}/tests/proof/api/{name}", env!("CARGO_MANIFEST_DIR"));
    std::fs::read_to_string(path).expect("the file is beside this one")
}

/// `None` for a line that does not begin with a verb.
fn write_in(line: &str) -> Option<Call> {
    let mut words = line.split(' ');
    let verb = words.next().filter(|verb| verb.starts_with(char::is_alphabetic))?;
    let path = words.next()?.replace("N/", "/nodes/pve1/");
    let mut params = json!({});
    for (name, value) in words.filter_map(|word| word.split_once('=')) {
        params[name] = match params[name].take() {
            Value::Null => json!(value),
            earlier => json!([earlier, value]),
        };
    }
    Some(write(verb, &path, params))
}
