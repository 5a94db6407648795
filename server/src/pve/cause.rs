//! Why Proxmox refused a request. It gives only a status and English text, which are read here and nowhere else.

use std::sync::LazyLock;

use regex_lite::Regex;
use serde_json::Value;

use super::Row;
use crate::error::Cause;

/// Proxmox repeats a caller's values in its texts, so a pattern that leads to another write is anchored at the start.
const MESSAGES: &[(&str, Cause)] = &[
    (r"^(unable to (create|restore) (VM|CT) \d+(:| -) )?(VM|CT) \d+ already exists on node ", Cause::IdTaken),
    (r"^unable to create (VM|CT) \d+: config file already exists", Cause::IdTaken),
    (r"^hostname lookup ", Cause::UnknownNode),
    (r"no quorum", Cause::NoQuorum),
    // Without quorum `/etc/pve` is read-only, which is all that a config edit notices.
    (r"unable to (open|create) .*'/etc/pve/.*Permission denied", Cause::NoQuorum),
    (r"^checksum mismatch \(file change|^detected modified configuration", Cause::StaleDigest),
    (r"^Broken pipe", Cause::ReplyDropped),
    (r"is locked \(", Cause::Locked),
    (r"(?i)only root|only allowed for root|user != root@pam", Cause::RootOnly),
    (r"^No QEMU guest agent configured", Cause::AgentNotConfigured),
    (r"^QEMU guest agent is not running", Cause::AgentNotRunning),
    (r"^Agent error", Cause::AgentFailed),
    (r"(?i)(ceph|binary).* not (installed|initialized|enabled)", Cause::CephAbsent),
    (r"^zfsutils-linux not installed", Cause::ZfsAbsent),
    (r"^RRD error.*No such file", Cause::NoSamples),
];

/// `errors` is the reply's map from a parameter to what is wrong with it.
pub(crate) fn cause_of(message: &str, errors: &Value) -> Option<Cause> {
    static PATTERNS: LazyLock<Vec<(Regex, Cause)>> = LazyLock::new(|| {
        let compile =
            |(pattern, cause): &(&str, Cause)| (Regex::new(pattern).expect("a valid literal"), *cause);
        MESSAGES.iter().map(compile).collect()
    });
    let vmid = errors.text("vmid").trim();
    if vmid.starts_with("VM ") && vmid.ends_with(" already exists") {
        return Some(Cause::IdTaken);
    }
    if errors
        .as_object()
        .into_iter()
        .flatten()
        .any(|(name, _)| errors.text(name).starts_with("Only root may"))
    {
        return Some(Cause::RootOnly);
    }
    PATTERNS.iter().find(|(pattern, _)| pattern.is_match(message)).map(|(_, cause)| *cause)
}

/// What to tell the caller of a cause that can refuse a request and also fail a task.
pub(crate) fn advice_on(cause: Cause) -> Option<&'static str> {
    match cause {
        Cause::NoQuorum => Some(
            "The cluster has lost quorum and takes no changes until most of its nodes see each other again.",
        ),
        Cause::StaleDigest => Some(
            "Someone changed it after it was read, so this write was not made. Read it again before you repeat the call.",
        ),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_proxmoxs_own_words_say_that_an_id_is_taken() {
        let failed = "Parameter verification failed.";
        for (message, errors, is_taken) in [
            ("unable to create VM 109 - VM 109 already exists on node 'pve1'", json!(null), true),
            ("unable to restore CT 109 - VM 109 already exists on node 'pve1'", json!(null), true),
            ("CT 109 already exists on node 'pve1'", json!(null), true),
            ("unable to create VM 109: config file already exists", json!(null), true),
            (failed, json!({ "vmid": "VM 109 already exists" }), true),
            (failed, json!({ "scsihw": "value 'already exists' is not in the enumeration" }), false),
            ("storage 'VM 109 already exists on node x' does not exist", json!(null), false),
            ("volume 'local:109/vm-109-disk-0.raw' already exists", json!(null), false),
        ] {
            assert_eq!(cause_of(message, &errors) == Some(Cause::IdTaken), is_taken, "{message} {errors}");
        }
    }
}
