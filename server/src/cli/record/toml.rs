//! Writing the cluster file. The `toml` crate would put some text in literal strings, where a control character
//! cannot be escaped; JSON's strings are valid TOML and can always be.

use serde_json::{Map, Value};

use crate::cli::output::json_text;

/// A table that would be longer than this on one line gets a heading of its own.
const WIDEST: usize = 110;

pub fn write(file: &Value) -> String {
    let mut text = String::new();
    file.as_object().into_iter().for_each(|table| section(&mut text, "", table));
    text
}

/// TOML has no null, and the cluster file needs no empty list.
fn entries(table: &Map<String, Value>) -> impl Iterator<Item = (String, &Value)> {
    let present = table.iter().filter(|(_, value)| !value.is_null());
    present.map(|(key, value)| {
        let is_bare =
            !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        (if is_bare { key.clone() } else { json_text(&key.as_str().into()) }, value)
    })
}

fn section(text: &mut String, path: &str, table: &Map<String, Value>) {
    let (mut lines, mut below) = (String::new(), Vec::new());
    for (key, value) in entries(table) {
        let is_flat = |table: &Map<_, _>| !path.is_empty() && !table.values().any(Value::is_object);
        match value {
            Value::Object(inner) if !is_flat(inner) || inline(value).len() > WIDEST => {
                below.push((key, inner))
            }
            Value::Array(items) if inline(value).len() > WIDEST => {
                let items: String = items.iter().map(|item| format!("  {},\n", inline(item))).collect();
                lines += &format!("{key} = [\n{items}]\n");
            }
            _ => lines += &format!("{key} = {}\n", inline(value)),
        }
    }
    if !path.is_empty() && !lines.is_empty() {
        *text += &format!("\n[{}]\n", path.trim_end_matches('.'));
    }
    *text += &lines;
    below.into_iter().for_each(|(key, inner)| section(text, &format!("{path}{key}."), inner));
}

fn inline(value: &Value) -> String {
    match value {
        Value::Object(table) => {
            let pairs: Vec<_> =
                entries(table).map(|(key, value)| format!("{key} = {}", inline(value))).collect();
            if pairs.is_empty() { "{}".to_owned() } else { format!("{{ {} }}", pairs.join(", ")) }
        }
        Value::Array(items) => format!("[{}]", items.iter().map(inline).collect::<Vec<_>>().join(", ")),
        _ => json_text(value),
    }
}
