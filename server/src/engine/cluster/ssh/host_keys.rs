//! Whether a host's key is the one that it should have.
//!
//! russh's own check ignores wildcards and `@revoked`, and takes an unreadable file for an empty one.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
};

use ring::hmac;
use russh::keys::{
    Algorithm, HashAlg, PublicKey,
    known_hosts::learn_known_hosts_path,
    ssh_key::known_hosts::{Entry, HostPatterns, KnownHosts, Marker},
};

use crate::config::{HostKeyFiles, SshAddress, read_text};

/// What the lists say of one host.
pub(super) struct Expected {
    address: SshAddress,
    files: HostKeyFiles,
    revoked: Vec<PublicKey>,
    /// From the first list that has the host, so that the user's own overrules what was remembered.
    listed: Option<(PathBuf, Vec<PublicKey>)>,
}

impl Expected {
    pub(super) fn load(files: &HostKeyFiles, address: &SshAddress) -> Result<Self, String> {
        let mut expected =
            Self { address: address.clone(), files: files.clone(), revoked: Vec::new(), listed: None };
        for path in files.known.iter().chain(&files.remembered) {
            let mut keys = Vec::new();
            for entry in entries_for(path, &address.to_string())? {
                match entry.marker() {
                    Some(Marker::Revoked) => expected.revoked.push(entry.into()),
                    Some(Marker::CertAuthority) => {}
                    None => keys.push(entry.into()),
                }
            }
            if !keys.is_empty() {
                expected.listed.get_or_insert((path.clone(), keys));
            }
        }
        Ok(expected)
    }

    /// A host has several keys, and must be asked for one that is listed.
    pub(super) fn lists(&self, algorithm: &Algorithm) -> bool {
        let is_rsa = |algorithm: &Algorithm| matches!(algorithm, Algorithm::Rsa { .. });
        let mut listed = self.listed.iter().flat_map(|(_, keys)| keys).map(PublicKey::algorithm);
        listed.any(|listed| listed == *algorithm || (is_rsa(&listed) && is_rsa(algorithm)))
    }

    /// Accepts a new host by remembering it.
    pub(super) fn check(&self, key: &PublicKey) -> Result<(), String> {
        let among = |keys: &[PublicKey]| keys.iter().any(|listed| listed.key_data() == key.key_data());
        let fingerprint = key.fingerprint(HashAlg::Sha256);
        if among(&self.revoked) {
            return Err(format!("its host key {fingerprint} is marked as revoked in known_hosts"));
        }
        match (&self.listed, &self.files.remembered) {
            (Some((_, keys)), _) if among(keys) => Ok(()),
            (Some((path, _)), _) => {
                let mend = ["ssh-keygen", "-f", &path.to_string_lossy(), "-R", &self.address.to_string()];
                Err(format!(
                    "its host key has changed, to {fingerprint}. That is expected after a reinstall; otherwise another \
                     machine is answering. Once the operator has checked the key, this forgets the old one: `{}`",
                    shlex::try_join(mend).unwrap_or_default()
                ))
            }
            (None, _) if self.files.strict => Err(format!(
                "its host key {fingerprint} is unknown and PROXMOX_SSH_HOST_KEYS is strict. Check the key, then add \
                 it to known_hosts as {}",
                self.address
            )),
            (None, Some(path)) => learn_known_hosts_path(&self.address.host, self.address.port, key, path)
                .map_err(|cause| unremembered(&format!("{}: {cause}", path.display()))),
            (None, None) => Err(unremembered("HOME is not set")),
        }
    }
}

fn unremembered(cause: &str) -> String {
    format!("its new host key cannot be remembered ({cause}). Set PROXMOX_STATE_DIR to a writable folder")
}

/// Like OpenSSH, passes over lines that it cannot read.
fn entries_for(path: &Path, host: &str) -> Result<Vec<Entry>, String> {
    match read_text(path) {
        Ok(text) => {
            Ok(KnownHosts::new(&text).flatten().filter(|entry| covers(entry.host_patterns(), host)).collect())
        }
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        Err(cause) => {
            Err(format!("its host key cannot be checked, because {} is unreadable: {cause}", path.display()))
        }
    }
}

fn covers(patterns: &HostPatterns, host: &str) -> bool {
    match patterns {
        HostPatterns::HashedName { salt, hash } => {
            hmac::verify(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, salt), host.as_bytes(), hash)
                .is_ok()
        }
        HostPatterns::Patterns(patterns) => {
            patterns.iter().any(|pattern| fits(pattern, host))
                && !patterns
                    .iter()
                    .filter_map(|pattern| pattern.strip_prefix('!'))
                    .any(|pattern| fits(pattern, host))
        }
    }
}

fn fits(pattern: &str, host: &str) -> bool {
    if !pattern.contains(['*', '?']) {
        return pattern.eq_ignore_ascii_case(host);
    }
    let expression = regex_lite::escape(pattern).replace(r"\*", ".*").replace(r"\?", ".");
    regex_lite::Regex::new(&format!("(?i)^{expression}$")).is_ok_and(|expression| expression.is_match(host))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_follow_openssh() {
        for (patterns, host, expected) in [
            ("a.example,PVE1", "pve1", true),
            ("pve1", "[pve1]:2222", false),
            ("[pve?]:2222", "[pve1]:2222", true),
            ("*.example,!db.example", "web.example", true),
            ("*.example,!db.example", "db.example", false),
            ("10.0.0.*", "10a0.0.1", false),
            ("|1|R7EfQeO3BSrY0GzBvJcBbP5UNYo=|NGPzt7oIJCh8aNR5J8kz9Tj1EWk=", "pve1", true),
            ("|1|R7EfQeO3BSrY0GzBvJcBbP5UNYo=|NGPzt7oIJCh8aNR5J8kz9Tj1EWk=", "pve2", false),
        ] {
            assert_eq!(covers(&patterns.parse().unwrap(), host), expected, "{patterns} for {host}");
        }
    }
}
