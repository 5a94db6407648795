//! All that a token holds, from one read of `/access/permissions`.

use std::{collections::HashMap, fmt, sync::Arc};

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::Value;

use super::{grant_advice, row::is_true};

/// Proxmox lists the top paths, each path with an ACL and each pool's members; the rest inherit.
#[derive(Clone)]
pub(crate) struct Rights {
    token_id: String,
    by_path: Arc<HashMap<String, Held>>,
}

/// The privileges on one path, as one word each; a `*` ends those that propagate. With 10,000 guests in pools there
/// are some 400,000 of them, which as JSON values would take 50 MiB.
#[derive(Default)]
pub(crate) struct Held(Box<str>);

/// Builds no map for a path on the way, which would be most of the work of reading the reply.
impl<'de> Deserialize<'de> for Held {
    fn deserialize<D: Deserializer<'de>>(privileges: D) -> Result<Self, D::Error> {
        privileges.deserialize_map(HeldVisitor)
    }
}

struct HeldVisitor;

impl<'de> Visitor<'de> for HeldVisitor {
    type Value = Held;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("the privileges on a path")
    }

    fn visit_map<M: MapAccess<'de>>(self, mut privileges: M) -> Result<Held, M::Error> {
        let mut words = String::new();
        while let Some((name, propagates)) = privileges.next_entry::<String, Value>()? {
            words += &name;
            words += if is_true(&propagates) { "* " } else { " " };
        }
        Ok(Held(words.into()))
    }
}

impl Held {
    /// Whether the privilege propagates; `None` if it is not held.
    fn propagates(&self, privilege: &str) -> Option<bool> {
        self.0.split(' ').find(|word| word.trim_end_matches('*') == privilege).map(|word| word.ends_with('*'))
    }
}

impl Rights {
    pub(crate) fn new(token_id: &str, by_path: HashMap<String, Held>) -> Self {
        Self { token_id: token_id.to_owned(), by_path: Arc::new(by_path) }
    }

    /// For a top path, such as `/vms`, or one just below it.
    pub(crate) fn holds(&self, path: &str, privilege: &str) -> bool {
        match self.by_path.get(path) {
            Some(held) => held.propagates(privilege).is_some(),
            None => path.rsplit_once('/').is_some_and(|(parent, _)| self.holds_below(parent, privilege)),
        }
    }

    pub(crate) fn holds_below(&self, path: &str, privilege: &str) -> bool {
        self.by_path.get(path).and_then(|held| held.propagates(privilege)) == Some(true)
    }

    /// Each path that Proxmox lists, with the privileges on it and whether each propagates.
    #[cfg(feature = "demo")]
    pub(crate) fn by_path(&self) -> std::collections::BTreeMap<&str, std::collections::BTreeMap<&str, bool>> {
        let paths = self.by_path.iter().map(|(path, held)| {
            let words = held.0.split_whitespace();
            (path.as_str(), words.map(|word| (word.trim_end_matches('*'), word.ends_with('*'))).collect())
        });
        paths.collect()
    }

    /// Says that the privilege is missing, and how to grant it.
    pub(crate) fn lack(&self, path: &str, privilege: &str) -> String {
        let token = &self.token_id;
        format!("The token {token} lacks {privilege} on {path}. {}", grant_advice(token, path, privilege))
    }

    /// A node's list of bridges leaves out those that the token may not see.
    pub(crate) fn sees_bridges(&self) -> bool {
        ["SDN.Audit", "SDN.Use"].iter().any(|privilege| self.holds_below("/sdn", privilege))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_privilege_that_propagates_is_held_below_its_path() {
        let on_vms = json!({ "VM.Audit": 1, "VM.Backup": 0, "VM.Clone": "1", "VM.Console": "0" });
        let held = json!({ "/vms": on_vms, "/vms/101": {}, "/vms/102": {} });
        let rights = Rights::new("ci@pve!mcp", serde_json::from_value(held).unwrap());
        let held_on = |path| {
            ["VM.Audit", "VM.Backup", "VM.Clone", "VM.Console", "VM"].map(|name| rights.holds(path, name))
        };
        assert_eq!(held_on("/vms"), [true, true, true, true, false]);
        assert_eq!(held_on("/vms/100"), [true, false, true, false, false]);
        assert_eq!(held_on("/vms/101"), [false; 5]);
        assert_eq!(held_on("/vms/102"), [false; 5]);
    }
}
