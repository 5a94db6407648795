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
}

pub(crate) fn rows() -> impl Iterator<Item = Row> {
    let table = include_str!("../../../../server/src/pve/methods/table.txt");
    table.lines().filter(|line| !line.starts_with('#')).filter_map(|line| {
        let mut words = line.split(' ');
        Some(Row { verb: words.next()?, path: words.next()?, class: words.next()?, columns: words.collect() })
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

/// The lines of `writes.txt` for this version.
pub(crate) fn known_writes(version: Version) -> Vec<Call> {
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/proof/api/writes.txt");
    let text = std::fs::read_to_string(file).expect("the file is beside this one");
    let lines = text.lines().map(|line| line.trim_start_matches(version.release()).trim_start());
    let call = |line: &str| {
        let mut words = line.split(' ');
        let (verb, path) = (words.next()?, words.next()?.replace("N/", "/nodes/pve1/"));
        let mut params = json!({});
        for (name, value) in words.filter_map(|word| word.split_once('=')) {
            params[name] = match params[name].take() {
                Value::Null => json!(value),
                earlier => json!([earlier, value]),
            };
        }
        Some(write(verb, &path, params))
    };
    lines.filter(|line| line.starts_with(char::is_alphabetic)).filter_map(call).collect()
}
