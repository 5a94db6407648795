//! Keeping the token's secret and a call's passwords out of replies, questions and the audit log.

use serde_json::{Map, Value};

use crate::outline::json_in;

const HIDDEN: &str = "***";
/// Under its own key a secret of any length is hidden. Inside other text, a shorter one would match everywhere.
const SHORTEST_SEARCHED: usize = 4;

#[derive(Clone)]
pub(super) struct Mask {
    secrets: Vec<String>,
}

fn is_secret_key(key: &str) -> bool {
    let key = key.trim().to_ascii_lowercase();
    key.contains("password") || matches!(key.as_str(), "passwd" | "encryption-key" | "keyring")
}

impl Mask {
    pub fn new(token_secret: &str, arguments: &Map<String, Value>) -> Self {
        let mut secrets = vec![token_secret.to_owned()];
        collect(arguments, &mut secrets);
        // Messages quote text, and JSON may come inside a string.
        let escaped =
            secrets.iter().flat_map(|secret| [format!("{secret:?}"), Value::from(&**secret).to_string()]);
        let escaped: Vec<_> = escaped.map(|quoted| quoted[1..quoted.len() - 1].to_owned()).collect();
        secrets.extend(escaped);
        secrets.retain(|secret| secret.len() >= SHORTEST_SEARCHED);
        // The longest first, so that one inside another leaves no remains.
        secrets.sort_by(|a, b| b.len().cmp(&a.len()).then(a.cmp(b)));
        secrets.dedup();
        Self { secrets }
    }

    pub fn masked(&self, mut value: Value) -> Value {
        self.apply(&mut value);
        value
    }

    pub fn apply(&self, value: &mut Value) {
        match value {
            // A task id is Proxmox's own text, and useless when a password such as "root" changes it.
            Value::String(text) if text.starts_with("UPID:") && text.parse::<crate::ids::Upid>().is_ok() => {}
            Value::String(text) => {
                for secret in &self.secrets {
                    if text.contains(secret) {
                        *text = text.replace(secret, HIDDEN);
                    }
                }
            }
            Value::Array(items) => items.iter_mut().for_each(|item| self.apply(item)),
            Value::Object(entries) => {
                for (key, entry) in entries {
                    match entry {
                        Value::Null | Value::Bool(_) => {}
                        Value::String(stars) if stars.bytes().all(|byte| byte == b'*') => {}
                        _ if is_secret_key(key) => *entry = HIDDEN.into(),
                        _ => self.apply(entry),
                    }
                }
            }
            _ => {}
        }
    }
}

fn collect(arguments: &Map<String, Value>, secrets: &mut Vec<String>) {
    for (key, value) in arguments {
        match value {
            Value::String(text) if is_secret_key(key) => secrets.push(text.clone()),
            Value::Number(number) if is_secret_key(key) => secrets.push(number.to_string()),
            Value::String(text) if key == "url" => secrets.extend(password_in_url(text)),
            Value::Object(inner) => collect(inner, secrets),
            // An object argument may come as its JSON text.
            Value::String(text) if key != "content" && text.trim_start().starts_with('{') => {
                match json_in(text) {
                    Some(Value::Object(inner)) => collect(&inner, secrets),
                    _ if is_secret_key(text) => secrets.push(text.clone()),
                    _ => {}
                }
            }
            _ => {}
        }
    }
}

/// As it was typed, and as it is sent.
fn password_in_url(text: &str) -> Vec<String> {
    let Some(sent) = url::Url::parse(text).ok().and_then(|url| url.password().map(str::to_owned)) else {
        return Vec::new();
    };
    vec![percent_encoding::percent_decode_str(&sent).decode_utf8_lossy().into_owned(), sent]
}
