//! Secrets inside free text. Those under a key of their own, and the token's, are masked as they are read.

use std::sync::LazyLock;

use regex_lite::Regex;
use serde_json::Value;

/// Ids are left alone: a storage named `secret` has volumes such as `secret:backup/...`.
const FREE_TEXT: [&str; 12] = [
    "args",
    "comment",
    "description",
    "entrypoint",
    "error",
    "exitstatus",
    "http_proxy",
    "log",
    "notes",
    "notes-template",
    "options",
    "script",
];

/// Each match is replaced by its first group and stars. A labelled secret may have several words, so it runs to the
/// end of its line.
const PATTERNS: [&str; 4] = [
    r#"(?i)((?:password|passwd|passphrase|pwd|\bpass|\bpw|secret|api[-_ ]?key|private[-_ ]?key)[\w-]*["'*`]*[ \t]*[=:|]\**[ \t]*)[^\r\n]+"#,
    // Not the end of a task id such as `UPID:...:ci@pve!token:`.
    r#"(?i)((?:^|[^!\w-])[\w-]*token["'*`]*[ \t]*[=:|]\**[ \t]*|\bbearer[ \t]+|--[\w-]*(?:password|passphrase|secret|token)[ \t]+)[^\r\n]+"#,
    r"(?s)(-----BEGIN [A-Z ]*PRIVATE KEY-----).*?(?:-----END [A-Z ]*-----|$)",
    r"([?&](?:sig|signature|key|X-Amz-Signature|X-Amz-Credential)=)[^&\s]+",
];

pub(super) fn remove(value: &mut Value, key: &str) {
    match value {
        Value::Object(entries) => entries.iter_mut().for_each(|(key, entry)| remove(entry, key)),
        Value::Array(items) => items.iter_mut().for_each(|item| remove(item, key)),
        // Any variable of a container may be one.
        Value::String(text) if key == "env" || key.starts_with("lxc.environment") => {
            *text = crate::pve::secrets::names_only(text, '\0');
        }
        Value::String(text) if FREE_TEXT.contains(&key) || key.starts_with("lxc.") => {
            *text = without_secrets(text)
        }
        _ => {}
    }
}

fn without_secrets(text: &str) -> String {
    fn compiled(pattern: &str) -> Regex {
        Regex::new(pattern).expect("a constant pattern is valid")
    }
    static LABELLED: LazyLock<[Regex; 4]> = LazyLock::new(|| PATTERNS.map(compiled));
    static LOGIN_IN_URL: LazyLock<Regex> = LazyLock::new(|| compiled(r"://[^/\s]+@"));
    let text = LOGIN_IN_URL.replace_all(text, "://***@").into_owned();
    LABELLED.iter().rev().fold(text, |text, pattern| pattern.replace_all(&text, "${1}***").into_owned())
}

#[cfg(test)]
mod tests {
    use super::without_secrets;

    #[test]
    fn a_containers_entrypoint_and_variables_are_searched() {
        let mut config = serde_json::json!({ "entrypoint": "/app --password=abc", "env": "A=1" });
        super::remove(&mut config, "");
        assert_eq!(config, serde_json::json!({ "entrypoint": "/app --password=***", "env": "A=***" }));
    }

    #[test]
    fn labelled_secrets_go_and_the_rest_stays() {
        for (text, left) in [
            ("root password: hunter2 (change it)\nport: 22", "root password: ***\nport: 22"),
            ("Passphrase: correct horse battery", "Passphrase: ***"),
            ("**Password:** hunter2", "**Password:** ***"),
            ("**Token:** abc", "**Token:** ***"),
            ("**Token**: abc", "**Token**: ***"),
            ("| password | hunter2 |", "| password | ***"),
            (r#"{"token": "abc"}"#, r#"{"token": ***"#),
            ("PORT=5432 DB_PASSWORD=\"two words\"", "PORT=5432 DB_PASSWORD=***"),
            ("/app --password=abc", "/app --password=***"),
            ("/app --api-token abc", "/app --api-token ***"),
            ("GITHUB_TOKEN=abc", "GITHUB_TOKEN=***"),
            ("Authorization: Bearer abc", "Authorization: Bearer ***"),
            ("http://me:p@ss@proxy.example:3128/", "http://***@proxy.example:3128/"),
            ("https://a.example/x.iso?sig=abc&v=1", "https://a.example/x.iso?sig=***&v=1"),
            (
                "-----BEGIN RSA PRIVATE KEY-----\nabc\n-----END RSA PRIVATE KEY-----\nok",
                "-----BEGIN RSA PRIVATE KEY-----***\nok",
            ),
        ] {
            assert_eq!(without_secrets(text), left);
        }
        for harmless in
            ["Resets passwords at 02:00", "end task UPID:a:1:2:3:x::ci@pve!my-token: OK", "bypass: on"]
        {
            assert_eq!(without_secrets(harmless), harmless);
        }
    }
}
