//! `proxmoxctl client-key`: a new key for a client of `--http`.

use ring::{
    digest::{SHA256, digest},
    rand::{SystemRandom, generate},
};
use serde_json::json;

use super::output::{self, Failure};
use crate::{
    config::{NAME_RULE, is_name},
    error::{Error, Kind},
};

/// Make a key for an HTTP client, and print its section of the config file
#[derive(clap::Args)]
pub(super) struct ClientKey {
    /// What the audit log calls the client
    #[arg(value_name = "NAME", value_parser = name)]
    name: String,
}

fn name(text: &str) -> Result<String, &'static str> {
    if is_name(text) { Ok(text.to_owned()) } else { Err(NAME_RULE) }
}

impl ClientKey {
    pub(super) fn print(self, as_json: bool) -> Result<(), Failure> {
        let random = generate::<[u8; 32]>(&SystemRandom::new());
        let random = random.map_err(|_| Error::new(Kind::Internal, "The system gives no random bytes."))?;
        let key = format!("pmcp_{}", hex::encode(random.expose()));
        let hash = hex::encode(digest(&SHA256, key.as_bytes()));
        let section = format!("\n[client.{}]\nkey_sha256 = \"{hash}\"\n", self.name);
        if as_json {
            return output::print_json(&json!({ "key": key, "key_sha256": hash, "section": section }));
        }
        // The key goes to stderr, so that `>> FILE` appends only the section.
        output::note(&format!(
            "The client sends this header. The key is not kept, so copy it now:\n  Authorization: Bearer {key}"
        ));
        output::print(&section)
    }
}
