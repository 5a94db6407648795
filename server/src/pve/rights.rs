//! All that a token holds, from one read of `/access/permissions`.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::Value;

use super::{Row, grant_advice};

/// Proxmox lists the top paths, each path with an ACL and each pool's members; the rest inherit.
pub struct Rights {
    token_id: String,
    by_path: HashMap<String, Held>,
}

/// The privileges on one path, as one word each; a `*` ends those that propagate. With 10,000 guests in pools there
/// are some 400,000 of them, which as JSON values would take 50 MiB.
#[derive(Deserialize)]
#[serde(from = "Value")]
pub(crate) struct Held(Box<str>);

impl From<Value> for Held {
    fn from(privileges: Value) -> Self {
        let names = privileges.as_object().into_iter().flat_map(|held| held.keys());
        let words = names.flat_map(|name| [name.as_str(), if privileges.flag(name) { "* " } else { " " }]);
        Self(words.collect::<String>().into())
    }
}

impl Held {
    /// Whether the privilege propagates; `None` if it is not held.
    fn propagates(&self, privilege: &str) -> Option<bool> {
        self.0.split(' ').find(|word| word.trim_end_matches('*') == privilege).map(|word| word.ends_with('*'))
    }
}

impl Rights {
    pub fn new(token_id: &str, by_path: Value) -> Self {
        Self::from_held(token_id, serde_json::from_value(by_path).unwrap_or_default())
    }

    pub(crate) fn from_held(token_id: &str, by_path: HashMap<String, Held>) -> Self {
        Self { token_id: token_id.to_owned(), by_path }
    }

    /// For a top path, such as `/vms`, or one just below it.
    pub fn holds(&self, path: &str, privilege: &str) -> bool {
        match self.by_path.get(path) {
            Some(held) => held.propagates(privilege).is_some(),
            None => path.rsplit_once('/').is_some_and(|(parent, _)| self.holds_below(parent, privilege)),
        }
    }

    pub fn holds_below(&self, path: &str, privilege: &str) -> bool {
        self.by_path.get(path).and_then(|held| held.propagates(privilege)) == Some(true)
    }

    /// Says that the privilege is missing, and how to grant it.
    pub fn lack(&self, path: &str, privilege: &str) -> String {
        let token = &self.token_id;
        format!("The token {token} lacks {privilege} on {path}. {}", grant_advice(token, path, privilege))
    }

    /// A node's list of bridges leaves out those that the token may not see.
    pub(crate) fn sees_bridges(&self) -> bool {
        ["SDN.Audit", "SDN.Use"].iter().any(|privilege| self.holds_below("/sdn", privilege))
    }
}
