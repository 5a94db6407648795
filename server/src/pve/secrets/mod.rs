//! What is secret, and what a request shows of it. `replies.rs` masks what Proxmox answers.
//!
//! A value in a request is masked for the place that it is in, never for what it looks like, so that no argument can
//! hide another from the person who approves it.

mod replies;

use std::{collections::HashSet, sync::LazyLock};

use regex_lite::Regex;
use serde_json::Value;

pub(crate) use replies::{OwnKeys, as_read, holds_mask, mask, masked_json};

pub(crate) const HIDDEN: &str = "***";

/// Whether all of a value under this name is a secret, in an argument, a request or a reply. It goes by the look of the
/// name, since a storage plugin may call its settings what it likes.
pub(crate) fn is_secret_name(name: &str) -> bool {
    const ANYWHERE: [&str; 7] =
        ["password", "passwd", "passphrase", "secret", "apikey", "authkey", "privatekey"];
    let name = name.trim().to_ascii_lowercase();
    let mut words = name.rsplit(['-', '_', '.']);
    match (words.next(), words.next()) {
        // These are a switch, and a lock that its holder has to name.
        (Some("password"), Some("generate")) | (Some("token"), Some("lock")) => false,
        (Some("token" | "pass" | "pwd" | "keyring"), _) => true,
        (Some("key"), Some(kind)) => !matches!(kind, "public" | "pub"),
        _ => ANYWHERE.iter().any(|word| name.contains(word)),
    }
}

/// Whether Proxmox has a parameter of this name, with or without an index, that is not for a secret.
fn is_known_harmless(name: &str) -> bool {
    static NAMES: LazyLock<HashSet<&str>> =
        LazyLock::new(|| include_str!("known_params.txt").split_whitespace().collect());
    NAMES.contains(super::key_stem(name))
}

/// What a person or a model is shown of a value: all of it but the secret that its name declares.
pub(crate) fn shown(name: &str, text: &str) -> String {
    static URL_PASSWORD: LazyLock<Regex> = LazyLock::new(|| regex(r"^(\s*\w+://[^/\\?#:@]*:)[^/\\?#]*@"));
    static OPTION: LazyLock<Regex> = LazyLock::new(|| regex(r"((?:^|,)(?:pass|password2?|secret)=)[^,]*"));
    match name {
        _ if is_secret_name(name) => HIDDEN.to_owned(),
        "options" => OPTION.replace_all(text, "${1}***").into_owned(),
        _ if is_url(name) => URL_PASSWORD.replace(text, "${1}***@").into_owned(),
        _ => text.to_owned(),
    }
}

/// What the audit log keeps of a parameter or a free-form entry. The log outlives the call, so where [`shown`] hides
/// what is known to be secret, this keeps only what is known not to be.
pub(crate) fn logged(name: &str, value: &Value) -> Value {
    match value {
        Value::Null | Value::Bool(_) => value.clone(),
        _ if is_secret_name(name) => HIDDEN.into(),
        Value::Array(items) => items.iter().map(|item| logged(name, item)).collect(),
        Value::String(text) if name == "env" => names_only(text, '\0').into(),
        Value::String(text) if name == "options" => names_only(text, ',').into(),
        Value::String(text) if is_url(name) => logged_url(text).map_or_else(|| length_of(value), Value::from),
        Value::String(_) | Value::Number(_) if is_known_harmless(name) => value.clone(),
        _ => length_of(value),
    }
}

/// Masks the API token's secret in every text of a value. It is the only secret that is searched for everywhere. No
/// caller chooses it, so none can use it to hide something else.
pub(crate) fn hide_everywhere(value: &mut Value, token_secret: &str) {
    match value {
        Value::String(text) if token_secret.len() > HIDDEN.len() && text.contains(token_secret) => {
            *text = text.replace(token_secret, HIDDEN);
        }
        Value::Array(items) => items.iter_mut().for_each(|item| hide_everywhere(item, token_secret)),
        Value::Object(entries) => entries.values_mut().for_each(|entry| hide_everywhere(entry, token_secret)),
        _ => {}
    }
}

/// Stands in for a value that is not kept.
pub(crate) fn length_of(value: &Value) -> Value {
    format!("[{} bytes]", value.as_str().map_or_else(|| value.to_string().len(), str::len)).into()
}

/// The pieces of `text` that [`shown`] masks.
pub(crate) fn declared_in(name: &str, text: &str) -> Vec<String> {
    if is_secret_name(name) {
        return vec![text.to_owned()];
    }
    let mut pieces = pieces_missing_from(&shown(name, text), text);
    if is_url(name) {
        // A URL's password is sent percent-encoded, however it was typed.
        let sent = url::Url::parse(text).ok().and_then(|url| url.password().map(str::to_owned));
        pieces.extend(
            sent.iter().map(|sent| percent_encoding::percent_decode_str(sent).decode_utf8_lossy().into()),
        );
        pieces.extend(sent);
    }
    pieces
}

/// The pieces of `text` that [`logged`] leaves out.
pub(crate) fn unlogged_in(name: &str, text: &str) -> Vec<String> {
    pieces_missing_from(logged(name, &text.into()).as_str().unwrap_or_default(), text)
}

fn pieces_missing_from(kept: &str, text: &str) -> Vec<String> {
    if kept == text {
        return Vec::new();
    }
    let pieces = text.split([',', '=', '\0', ':', '@', '?', '&', '#', '/']).take(100);
    pieces.filter(|piece| !kept.contains(piece)).map(str::to_owned).collect()
}

pub(crate) fn is_url(name: &str) -> bool {
    name.ends_with("url") || name == "http_proxy"
}

/// Without its login, its query's values and its fragment. The path stays only if it ends in a file's name, since a
/// webhook's path is its secret.
fn logged_url(text: &str) -> Option<String> {
    let mut url = url::Url::parse(text).ok().filter(url::Url::has_host)?;
    if !url.username().is_empty() || url.password().is_some() {
        url.set_password(None).and(url.set_username(HIDDEN)).ok()?;
    }
    url.set_query(url.query().map(|query| names_only(query, '&')).as_deref());
    url.set_fragment(None);
    let last_segment = url.path().rsplit('/').next().unwrap_or_default();
    if url.path().len() > 1 && !last_segment.contains('.') {
        url.set_path(HIDDEN);
    }
    Some(url.into())
}

/// `a=1,b` as `a=***,***`: an item without a name may be the rest of a value that holds the separator.
pub(crate) fn names_only(list: &str, separator: char) -> String {
    let item =
        |item: &str| item.split_once('=').map_or(HIDDEN.to_owned(), |(name, _)| format!("{name}={HIDDEN}"));
    list.split(separator).map(item).collect::<Vec<_>>().join(&separator.to_string())
}

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid literal")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_person_sees_all_but_the_declared_secret() {
        for (name, text, expected) in [
            ("cipassword", "x", "***"),
            (" Passwd", "x", "***"),
            ("keyring", "x", "***"),
            ("description", "password=x https://a:b@c", "password=x https://a:b@c"),
            ("description", "https://a:b@c", "https://a:b@c"),
            ("url", "https://me:p@ss@a.example/x?sig=1", "https://me:***@a.example/x?sig=1"),
            ("url", "https://a.example:8/x:y@b.example", "https://a.example:8/x:y@b.example"),
            ("http_proxy", "http://me:x@a.example", "http://me:***@a.example"),
            ("options", "vers=3,password=x,ro", "vers=3,password=***,ro"),
            ("env", "LD_PRELOAD=/x", "LD_PRELOAD=/x"),
        ] {
            assert_eq!(shown(name, text), expected);
        }
    }

    #[test]
    fn the_log_keeps_only_what_is_known_to_be_safe() {
        for (name, value, expected) in [
            ("scsi12", json!("local-lvm:32"), json!("local-lvm:32")),
            ("memory", json!(2048), json!(2048)),
            ("anything", json!(true), json!(true)),
            ("password", json!(1234), json!("***")),
            ("cipasword", json!("hunter2"), json!("[7 bytes]")),
            ("memory", json!({ "a": 1 }), json!("[7 bytes]")),
            ("header", json!(["abc"]), json!(["[3 bytes]"])),
            ("env", json!("A=1\0B=2"), json!("A=***\0B=***")),
            ("options", json!("pass=a,b"), json!("pass=***,***")),
            (
                "url",
                json!("https://t0ken@a.example/x?sig=1&abc#k"),
                json!("https://***@a.example/***?sig=***&***"),
            ),
            ("url", json!("https://:pw@a.example/"), json!("https://***@a.example/")),
            ("url", json!("https://a.example/x.iso"), json!("https://a.example/x.iso")),
            ("url", json!("me:secret"), json!("[9 bytes]")),
        ] {
            assert_eq!(logged(name, &value), expected, "{name}");
        }
    }

    #[test]
    fn the_masked_pieces_can_be_named() {
        assert_eq!(declared_in("password", "a,b"), ["a,b"]);
        assert_eq!(declared_in("options", "ro,password=abcd"), ["abcd"]);
        assert_eq!(declared_in("url", "https://me:a b@a.example/"), ["a b", "a b", "a%20b"]);
        assert_eq!(declared_in("name", "abcd"), [""; 0]);
        assert_eq!(unlogged_in("url", "https://a.example/x?sig=abcd"), ["abcd"]);
    }
}
