//! All that a token holds, from one read of `/access/permissions`.

use serde_json::Value;

use super::{Row, grant_advice};

/// Proxmox lists the top paths, each path with an ACL and each pool's members; the rest inherit.
pub struct Rights {
    token_id: String,
    by_path: Value,
}

impl Rights {
    pub fn new(token_id: &str, by_path: Value) -> Self {
        Self { token_id: token_id.to_owned(), by_path }
    }

    /// For a top path, such as `/vms`, or one just below it.
    pub fn holds(&self, path: &str, privilege: &str) -> bool {
        match self.by_path.get(path) {
            Some(held) => held.get(privilege).is_some(),
            None => path.rsplit_once('/').is_some_and(|(parent, _)| self.holds_below(parent, privilege)),
        }
    }

    pub fn holds_below(&self, path: &str, privilege: &str) -> bool {
        self.by_path[path].flag(privilege)
    }

    /// Says that the privilege is missing, and how to grant it.
    pub fn lack(&self, path: &str, privilege: &str) -> String {
        let token = &self.token_id;
        format!("The token {token} lacks {privilege} on {path}. {}", grant_advice(token, path, privilege))
    }
}
