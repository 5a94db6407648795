//! The last look at a reply or an audit record: no token secret, and nothing under a key such as `password`.

use serde_json::Value;

use crate::pve::secrets::{HIDDEN, is_secret_name};

/// The token's secret is the only text that is searched for everywhere. No caller chooses it, so none can use it to
/// hide something else.
pub(in crate::engine) fn apply(value: &mut Value, token_secret: &str) {
    match value {
        Value::String(text) if token_secret.len() > HIDDEN.len() && text.contains(token_secret) => {
            *text = text.replace(token_secret, HIDDEN);
        }
        Value::Array(items) => items.iter_mut().for_each(|item| apply(item, token_secret)),
        Value::Object(entries) => {
            for (key, entry) in entries {
                match entry {
                    Value::Null | Value::Bool(_) => {}
                    // Proxmox has masked it already.
                    Value::String(stars) if stars.bytes().all(|byte| byte == b'*') => {}
                    _ if is_secret_name(key) => *entry = HIDDEN.into(),
                    _ => apply(entry, token_secret),
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn only_the_token_and_values_under_secret_keys_are_masked() {
        let row =
            |text, password| json!([{ "text": text, "a": { "password": password, "cipassword": "*****" } }]);
        let mut reply = row("x s3cret # password", json!({ "old": 1 }));
        super::apply(&mut reply, "s3cret");
        assert_eq!(reply, row("x *** # password", json!("***")));
        let mut reply = row("abc", json!(null));
        super::apply(&mut reply, "abc");
        assert_eq!(reply, row("abc", json!(null)));
    }
}
