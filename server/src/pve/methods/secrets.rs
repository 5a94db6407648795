//! Where a method's requests and replies hold secrets.

use serde_json::Value;

use super::{Method, condition::matches};
use crate::pve::secrets::{HIDDEN, shown};

impl Method {
    pub(crate) fn secret_params(&self) -> &[&'static str] {
        &self.secret_params
    }

    pub(crate) fn is_secret_param(&self, name: &str) -> bool {
        self.secret_params.contains(&name)
    }

    /// Hides the value of each secret key, wherever a reply of this method names one, and the secrets that any reply may hold.
    pub(crate) fn mask_reply(&self, reply: &mut Value) {
        match reply {
            Value::Object(entries) => {
                // Pending changes and Ceph's settings come as rows, each with the name of its setting.
                let names_secret = |key: &str| entries.get(key).is_some_and(|name| self.names_secret(name));
                let is_secret_row = names_secret("key") || names_secret("name");
                for (key, value) in entries {
                    if self.is_secret_reply_key(key)
                        || (is_secret_row && matches!(&**key, "value" | "pending"))
                    {
                        *value = HIDDEN.into();
                    } else {
                        if let Value::String(text) = value {
                            *text = shown(key, text);
                        }
                        self.mask_reply(value);
                    }
                }
            }
            Value::Array(items) => match items.as_mut_slice() {
                // A container's raw LXC settings are pairs.
                [name, value] if self.names_secret(name) => *value = HIDDEN.into(),
                items => items.iter_mut().for_each(|item| self.mask_reply(item)),
            },
            Value::String(text) => {
                *text = text.split_inclusive('\n').map(|line| self.masked_line(line)).collect()
            }
            _ => {}
        }
    }

    /// Some replies are a whole config file, with a line `key: value` or `key = value` for each setting.
    fn masked_line(&self, line: &str) -> String {
        match line.find([':', '=']) {
            Some(end) if self.is_secret_reply_key(line[..end].trim().trim_matches('"')) => {
                format!("{} {HIDDEN}{}", &line[..=end], &line[line.trim_end().len()..])
            }
            _ => line.to_owned(),
        }
    }

    fn names_secret(&self, name: &Value) -> bool {
        name.as_str().is_some_and(|name| self.is_secret_reply_key(name))
    }

    fn is_secret_reply_key(&self, key: &str) -> bool {
        self.secret_reply_keys.iter().any(|pattern| matches(pattern, key))
    }
}
