//! Whether a host's key is the one that it should have.
//!
//! russh's own check ignores wildcards and `@revoked`, and takes an unreadable file for an empty one.

use std::{io::ErrorKind, path::PathBuf};

use ring::hmac;
use russh::keys::{
    Algorithm, HashAlg, PublicKey,
    known_hosts::learn_known_hosts_path,
    ssh_key::known_hosts::{Entry, HostPatterns, Marker},
};

use crate::config::{HostKeyFiles, SshAddress, read_text};

/// What the lists say of one host.
pub(super) struct Expected {
    address: SshAddress,
    files: HostKeyFiles,
    revoked: Vec<PublicKey>,
    /// Each with its file. What was remembered counts only when no other list has the host.
    listed: Vec<(PathBuf, PublicKey)>,
}

impl Expected {
    pub(super) fn load(files: &HostKeyFiles, address: &SshAddress) -> Result<Self, String> {
        let mut expected =
            Self { address: address.clone(), files: files.clone(), revoked: Vec::new(), listed: Vec::new() };
        for path in files.known.iter().chain(&files.global).chain(&files.remembered) {
            let is_overruled = files.remembered.as_ref() == Some(path) && !expected.listed.is_empty();
            let text = match read_text(path) {
                Ok(text) => text,
                Err(cause) if cause.kind() == ErrorKind::NotFound => continue,
                // On a node this file may be a link into /etc/pve/priv, which only root can read.
                Err(cause) if cause.kind() == ErrorKind::PermissionDenied && files.global.contains(path) => {
                    tracing::warn!("{} is not used: {cause}", path.display());
                    continue;
                }
                Err(cause) => {
                    let path = path.display();
                    return Err(format!(
                        "its host key cannot be checked, because {path} is unreadable: {cause}"
                    ));
                }
            };
            for entry in entries_for(&text, &address.to_string()) {
                match entry.marker() {
                    Some(Marker::Revoked) => expected.revoked.push(entry.into()),
                    None if !is_overruled => expected.listed.push((path.clone(), entry.into())),
                    _ => {}
                }
            }
        }
        Ok(expected)
    }

    /// A host has several keys, and must be asked for one that is listed.
    pub(super) fn lists(&self, algorithm: &Algorithm) -> bool {
        let is_rsa = |algorithm: &Algorithm| matches!(algorithm, Algorithm::Rsa { .. });
        let mut listed = self.listed.iter().map(|(_, key)| key.algorithm());
        listed.any(|listed| listed == *algorithm || (is_rsa(&listed) && is_rsa(algorithm)))
    }

    /// Accepts a new host by remembering it.
    pub(super) fn check(&self, key: &PublicKey) -> Result<(), String> {
        let is_same = |listed: &PublicKey| listed.key_data() == key.key_data();
        let fingerprint = key.fingerprint(HashAlg::Sha256);
        if self.revoked.iter().any(is_same) {
            return Err(format!("its host key {fingerprint} is marked as revoked in known_hosts"));
        }
        if self.listed.iter().any(|(_, listed)| is_same(listed)) {
            return Ok(());
        }
        match (self.listed.first(), &self.files.remembered) {
            (Some((path, _)), _) => {
                let mend = ["ssh-keygen", "-f", &path.to_string_lossy(), "-R", &self.address.to_string()];
                Err(format!(
                    "its host key has changed, to {fingerprint}. That is expected after a reinstall; otherwise another \
                     machine is answering. Once the operator has checked the key, this forgets the old one: `{}`",
                    crate::system::command_line(&mend)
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

/// Like OpenSSH, passes over lines that it cannot read, and over whatever follows a key.
fn entries_for<'a>(list: &'a str, host: &'a str) -> impl Iterator<Item = Entry> + 'a {
    let lines = list.lines().map(str::trim_start).filter(|line| !line.starts_with('#'));
    let entries = lines.filter_map(|line| {
        let fields = if line.starts_with('@') { 4 } else { 3 };
        line.split_ascii_whitespace().take(fields).collect::<Vec<_>>().join(" ").parse::<Entry>().ok()
    });
    entries.filter(move |entry| covers(entry.host_patterns(), host))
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
