//! The secrets that only one method's requests and replies hold, beside those that `pve::secrets` knows by their look.

use serde_json::Value;

use super::{Method, find};
use crate::pve::{
    Endpoint,
    secrets::{self, HIDDEN, OwnKeys},
};

impl Method {
    pub(crate) fn secret_params(&self) -> &[&'static str] {
        &self.secret_params
    }

    pub(crate) fn is_secret_param(&self, name: &str) -> bool {
        self.secret_params.contains(&name)
    }

    /// For the reply to a write. Those to reads are masked as they arrive.
    pub(crate) fn mask_reply(&self, reply: &mut Value) {
        secrets::mask(reply, &self.secret_reply_keys);
    }
}

/// The keys that the table declares secret in the reply to this read.
pub(crate) fn secret_keys_of_read(endpoint: &Endpoint) -> OwnKeys<'static> {
    match find("GET", endpoint) {
        Some(request) => &request.method.secret_reply_keys,
        None => &[],
    }
}

/// Whether this parameter of a write has the mask where a read would have masked a secret.
pub(crate) fn would_store_mask(verb: &str, endpoint: &Endpoint, name: &str, value: &str) -> bool {
    let is_declared = || {
        find(verb, endpoint).is_some_and(|request| request.method.is_secret_param(name))
            || secret_keys_of_read(endpoint).contains(&name)
    };
    secrets::holds_mask(name, value) || (value == HIDDEN && is_declared())
}
