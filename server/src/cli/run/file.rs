//! A file of calls.

use std::{
    fs::File,
    io::{self, Read},
    path::Path,
};

use serde_json::{Map, Value};

use crate::{
    error::quoted,
    outline::{MOST_VALUES, Outline},
};

/// Above the 9 MiB that the calls' text may have, with room for its escapes.
const LARGEST: u64 = 64 << 20;
const SHAPES: &str =
    r#"a list of {"tool": ..., "arguments": {...}}, or an object with such a list under "calls""#;

/// The arguments of `proxmox_run` that the file stands for. They never include a flag of the gate.
pub(super) fn read(path: &Path) -> Result<Map<String, Value>, String> {
    let (name, source) = match path.to_str() {
        Some("-") => ("stdin".to_owned(), Ok(Box::new(io::stdin()) as Box<dyn Read>)),
        _ => (path.display().to_string(), File::open(path).map(|file| Box::new(file) as Box<dyn Read>)),
    };
    let mut bytes = Vec::new();
    let decode = |source: Box<dyn Read>| {
        let mut text = encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(source);
        text.by_ref().take(LARGEST + 1).read_to_end(&mut bytes)
    };
    source.and_then(decode).map_err(|cause| format!("cannot read {name}: {cause}"))?;
    arguments_in(&bytes).map_err(|mistake| format!("{name}: {mistake}"))
}

fn arguments_in(bytes: &[u8]) -> Result<Map<String, Value>, String> {
    let mut outline = Outline::default();
    outline.feed(bytes);
    if bytes.len() as u64 > LARGEST || outline.values > MOST_VALUES {
        return Err(format!("it has more than {} MiB, or more than {MOST_VALUES} values", LARGEST >> 20));
    }
    // A byte that is guessed at would change what is written to a guest.
    let text = std::str::from_utf8(bytes).map_err(|cause| {
        let line = bytes[..cause.valid_up_to()].split(|byte| *byte == b'\n').count();
        format!("line {line} is not UTF-8; save the file as UTF-8")
    })?;
    if text.trim().is_empty() {
        return Err(format!("it is empty; expected {SHAPES}"));
    }
    let mut object = match serde_json::from_str(text).map_err(|cause| format!("it is not JSON: {cause}"))? {
        Value::Array(calls) => return Ok(only(calls.into())),
        Value::Object(object) => object,
        _ => return Err(format!("expected {SHAPES}")),
    };
    if object.contains_key("calls") {
        return match object.keys().find(|key| !["calls", "cluster"].contains(&key.as_str())) {
            None => Ok(object),
            Some(key) if key == "confirm" || key == "destructive" => {
                Err(format!("`{key}` does not count in a file; take it out, and pass --{key}"))
            }
            Some(key) => Err(format!("unknown key {} (a file may have `calls` and `cluster`)", quoted(key))),
        };
    }
    match object.shift_remove("undo") {
        Some(Value::Null) => {
            let reason = object.get("undo_reason").and_then(Value::as_str).unwrap_or_default();
            Err(format!("this reply has no undo. {}", crate::cli::output::one_line(reason)))
        }
        Some(calls) => Ok(only(calls)),
        // PowerShell writes a list of one item without its brackets.
        None if object.contains_key("tool") => Ok(only(vec![Value::from(object)].into())),
        None => Err(format!("expected {SHAPES}")),
    }
}

fn only(calls: Value) -> Map<String, Value> {
    Map::from_iter([("calls".to_owned(), calls)])
}
