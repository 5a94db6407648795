//! Masking the secrets in what Proxmox answers. Every read passes through here as it arrives, so no tool, filter or
//! recording ever holds one.

use std::{borrow::Cow, sync::LazyLock};

use regex_lite::{Captures, Regex};
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use super::{HIDDEN, is_secret_name, names_only, regex};

/// Keys whose values people write or programs log. A reply that is a bare text has the empty key. Ids are left alone,
/// since a storage named `secret` has volumes such as `secret:backup/...`.
const PROSE: [&str; 15] = [
    "",
    "comment",
    "comments",
    "data",
    "description",
    "error",
    "errors",
    "exitstatus",
    "log",
    "message",
    "msg",
    "notes",
    "notes-template",
    "status",
    "t",
];

/// Keys whose values are command lines or options. Only the secret's own word is masked in them, because the rest may
/// name a disk, and the search for a volume's users has to see that.
const OPTIONS: [&str; 4] = ["args", "entrypoint", "options", "script"];

/// A text that holds none of these, in any letter case, holds nothing that the general rules would mask.
const MARKERS: [&str; 10] = ["pass", "pw", "secret", "token", "key", "bearer", "env", "ticket", ":/", ":\\/"];

/// The keys that are secret in the replies of one method only, such as the `data` of an ACME plugin.
pub(crate) type OwnKeys<'a> = &'a [&'a str];

/// The JSON text of a whole reply, without its secrets. Most replies have none, and are not copied. A list is masked
/// a row at a time, so that a long one is never held as a tree of values.
pub(crate) fn masked_json<'a>(json: &'a str, own: OwnKeys) -> serde_json::Result<Cow<'a, str>> {
    #[derive(Deserialize, Serialize)]
    struct Reply<Data> {
        data: Data,
        #[serde(default)]
        total: Value,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        changes: Option<Value>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        digest: Option<Value>,
    }
    let may_hold_secret = |json: &str| !own.is_empty() || has_marker(json);
    if !may_hold_secret(json) {
        return Ok(json.into());
    }
    let masked = |part: &'a RawValue| {
        if !may_hold_secret(part.get()) {
            return Ok(Cow::Borrowed(part));
        }
        let stored: Value = serde_json::from_str(part.get())?;
        let mut value = stored.clone();
        mask(&mut value, own);
        if value == stored {
            return Ok(Cow::Borrowed(part));
        }
        serde_json::value::to_raw_value(&value).map(Cow::Owned)
    };
    let Reply::<&RawValue> { data, total, changes, digest } = serde_json::from_str(json)?;
    // This is a diff of the network's config file. Only its presence is passed on.
    let changes = changes.map(|_| Value::Bool(true));
    let text = if data.get().starts_with('[') {
        let rows: Vec<&RawValue> = serde_json::from_str(data.get())?;
        let data = rows.into_iter().map(masked).collect::<serde_json::Result<Vec<_>>>()?;
        if changes.is_none() && data.iter().all(|row| matches!(row, Cow::Borrowed(_))) {
            return Ok(json.into());
        }
        serde_json::to_string(&Reply { data, total, changes, digest })?
    } else {
        serde_json::to_string(&Reply { data: masked(data)?, total, changes, digest })?
    };
    Ok(text.into())
}

/// Masks the `data` of a reply in place.
pub(crate) fn mask(data: &mut Value, own: OwnKeys) {
    mask_under("", data, own);
}

fn mask_under(key: &str, value: &mut Value, own: OwnKeys) {
    match value {
        Value::String(text) => {
            if let Some(masked) = masked_text(key, text, own) {
                *text = masked;
            }
        }
        // A password may be all digits, but corosync's `token` is a time.
        Value::Number(_) if own.contains(&key) || (is_secret_name(key) && key != "token") => {
            *value = HIDDEN.into()
        }
        Value::Array(_) | Value::Object(_) if own.contains(&key) => *value = HIDDEN.into(),
        Value::Array(items) => match items.as_mut_slice() {
            // A container's raw LXC settings are pairs of a name and a value.
            [Value::String(name), setting] if name.starts_with("lxc.") => mask_under(name, setting, own),
            items => items.iter_mut().for_each(|item| mask_under(key, item, own)),
        },
        Value::Object(entries) => {
            // Pending changes and Ceph's settings come as rows, each with the name of its setting.
            let setting =
                ["key", "name"].iter().find_map(|key| entries.get(*key)?.as_str()).map(str::to_owned);
            for (key, entry) in entries {
                let holds_setting =
                    matches!(key.as_str(), "value" | "pending") && !own.contains(&key.as_str());
                mask_under(setting.as_deref().filter(|_| holds_setting).unwrap_or(key), entry, own);
            }
        }
        _ => {}
    }
}

/// What a read shows of `text` when Proxmox stores it under `key`.
pub(crate) fn as_read(key: &str, text: &str) -> String {
    masked_text(key, text, &[]).unwrap_or_else(|| text.to_owned())
}

/// `None` for a text that stays as it is.
fn masked_text(key: &str, text: &str, own: OwnKeys) -> Option<String> {
    // Proxmox keeps a storage's key in a file of its own, and shows only its fingerprint under this name.
    if key == "encryption-key" && text.split(':').all(|byte| byte.len() == 2) {
        return None;
    }
    if own.contains(&key) || is_secret_name(key) || key.starts_with("lxc.environment") {
        // Proxmox masks some values itself.
        return (!text.bytes().all(|byte| byte == b'*')).then(|| HIDDEN.to_owned());
    }
    if key == "env" {
        // Any variable of a container may be a secret.
        return Some(names_only(text, '\0'));
    }
    if key.is_empty() && text.contains('\n') {
        return Some(text.split_inclusive('\n').map(|line| masked_line_of_file(line, own)).collect());
    }
    if !has_marker(text) {
        return None;
    }
    let text = without_secrets_of_urls(text);
    Some(if OPTIONS.contains(&key) || key.starts_with("lxc.") {
        without_labelled(&text, Extent::Word)
    } else if PROSE.contains(&key) {
        without_labelled(&text, Extent::Line)
    } else {
        text
    })
}

/// Some replies are whole config files. Their settings are written `key: value` or `key = value`, or as `key value`
/// on an indented line.
fn masked_line_of_file(line: &str, own: OwnKeys) -> String {
    static SETTING: LazyLock<Regex> =
        LazyLock::new(|| regex(r#"^(?:[ \t]*"?([\w.-]+)"?[ \t]*[:=][ \t]*|[ \t]+([\w.-]+)[ \t]+)"#));
    let content = line.trim_end();
    let line_end = &line[content.len()..];
    if !has_marker(content) && !own.iter().any(|key| content.contains(key)) {
        return line.to_owned();
    }
    let setting =
        SETTING.captures(content).and_then(|found| Some((found.get(1).or(found.get(2))?, found.get(0)?)));
    let masked_setting = setting.and_then(|(key, start)| {
        let value = &content[start.end()..];
        let masked = masked_text(key.as_str(), value, own).filter(|masked| masked != value)?;
        Some(format!("{}{masked}", start.as_str()))
    });
    masked_setting.unwrap_or_else(|| as_read("log", content)) + line_end
}

fn without_secrets_of_urls(text: &str) -> String {
    // Over HTTP a login without a password is usually a token. With other schemes it is a user, as in `ssh://git@`.
    static LOGIN: LazyLock<Regex> =
        LazyLock::new(|| regex(r"(?i)(https?://)[^/\s]+@|(://)[^/\s:]*:[^/\s]*@"));
    static SIGNATURE: LazyLock<Regex> = LazyLock::new(|| {
        regex(r#"(?i)([?&](?:sig|[\w-]*(?:signature|credential|key|token|password|secret))=)[^&\s'"]+"#)
    });
    if !text.contains("://") {
        return text.to_owned();
    }
    SIGNATURE.replace_all(&LOGIN.replace_all(text, "${1}${2}***@"), "${1}***").into_owned()
}

/// How much of what follows a label is taken for the secret.
#[derive(Clone, Copy)]
enum Extent {
    Word,
    /// A passphrase in a note may have several words.
    Line,
}

/// Masks what follows a label such as `password:`, `API_KEY=` or `--token`, and private keys.
fn without_labelled(text: &str, extent: Extent) -> String {
    const LABEL: &str = concat!(
        r"(?i)((?:password|passwd|passphrase|pwd|\bpass|\bpw|secret|token|(?:api|private|access)[-_ ]?key)",
        // Markdown and JSON put marks around a label, and a guest's config file writes a note's colon as %3A.
        r#"(?:\d|[-_][\w-]*)?["'*`]*[ \t]*(?:[=:|]|%3A)(?:\*\*[ \t]+|[ \t]*)"#,
        r"|\bbearer[ \t]+|--[\w-]*(?:password|passphrase|secret|token|api-key)[ \t]+)",
    );
    static TO_END_OF_WORD: LazyLock<Regex> =
        LazyLock::new(|| regex(&format!(r#"{LABEL}("[^"]*"|'[^']*'|[^\s,]+)"#)));
    static TO_END_OF_LINE: LazyLock<Regex> = LazyLock::new(|| regex(&format!(r"{LABEL}([^\r\n]+)")));
    static PRIVATE_KEY: LazyLock<Regex> =
        LazyLock::new(|| regex(r"(?s)(-----BEGIN [A-Z ]*PRIVATE KEY-----).*?(?:-----END [A-Z ]*-----|$)"));
    static VOLUME_NAME: LazyLock<Regex> = LazyLock::new(|| {
        regex(r"^(?:(?:vm|subvol|base|basevol)-\d|(?:backup|iso|vztmpl|snippets|import|\d+)/)")
    });

    let text = PRIVATE_KEY.replace_all(text, "${1}***");
    let labelled = match extent {
        Extent::Word => &TO_END_OF_WORD,
        Extent::Line => &TO_END_OF_LINE,
    };
    let replace = |found: &Captures| {
        let (label, value) = (&found[1], &found[2]);
        let before = &text[..found.get(0).map_or(0, |whole| whole.start())];
        // A task's id ends in the name of its token, and a volume's id starts with the name of its storage.
        let is_in_task_id =
            before.rsplit(char::is_whitespace).next().is_some_and(|word| word.contains("UPID:"));
        if is_in_task_id || (label.ends_with(':') && VOLUME_NAME.is_match(value)) {
            return found[0].to_owned();
        }
        format!("{label}{HIDDEN}")
    };
    labelled.replace_all(&text, replace).into_owned()
}

/// Whether `text` has the mask where a read would have masked a secret, so that storing it would destroy that secret.
pub(crate) fn holds_mask(key: &str, text: &str) -> bool {
    /// Stands in for the secret. Whatever removes it would have removed the secret.
    const PROBE: &str = "\u{1}:\u{1}";
    static MASK: LazyLock<Regex> = LazyLock::new(|| regex(r"(^|[^\w*])\*\*\*($|[^\w*])"));
    if !text.contains(HIDDEN) {
        return false;
    }
    if is_secret_name(key) {
        return text.bytes().all(|byte| byte == b'*');
    }
    let probed = MASK.replace_all(text, format!("${{1}}{PROBE}${{2}}"));
    as_read(key, &probed).matches(PROBE).count() < probed.matches(PROBE).count()
}

/// A reply can have many megabytes, so it is put in lower case a piece at a time. The pieces overlap, so that no marker
/// is cut in two.
fn has_marker(text: &str) -> bool {
    const PIECE: usize = 16 << 10;
    const OVERLAP: usize = 16;
    (0..text.len()).step_by(PIECE).any(|start| {
        let piece = &text[text.floor_char_boundary(start)..text.floor_char_boundary(start + PIECE + OVERLAP)];
        let piece = piece.to_ascii_lowercase();
        MARKERS.iter().any(|marker| piece.contains(marker))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn labelled_secrets_go_and_the_mask_is_recognised() {
        for (key, text, shown) in [
            ("notes", "root password: hunter2 (change it)\nport: 22", "root password: ***\nport: 22"),
            ("notes", "Passphrase: correct horse battery", "Passphrase: ***"),
            ("notes", "**Password:** hunter2", "**Password:** ***"),
            ("notes", "**Token**: abc", "**Token**: ***"),
            ("notes", "| password | hunter2 |", "| password | ***"),
            ("notes", r#"{"token": "abc"}"#, r#"{"token": ***"#),
            ("notes", "PORT=5432 DB_PASSWORD=\"two words\"", "PORT=5432 DB_PASSWORD=***"),
            ("t", "Authorization: Bearer abc", "Authorization: Bearer ***"),
            ("t", "https://a.example/x.iso?sig=abc&v=1", "https://a.example/x.iso?sig=***&v=1"),
            (
                "notes",
                "-----BEGIN PRIVATE KEY-----\nabc\n-----END PRIVATE KEY-----\nok",
                "-----BEGIN PRIVATE KEY-----***\nok",
            ),
            ("entrypoint", "/app --api-token abc -v", "/app --api-token *** -v"),
            ("args", "-spice password=abc,port=1 -hda /dev/sda", "-spice password=***,port=1 -hda /dev/sda"),
            ("options", "vers=3,password2=abc,ro", "vers=3,password2=***,ro"),
            ("http_proxy", "http://me:p@ss@proxy.example:3128/", "http://***@proxy.example:3128/"),
            ("env", "A=1\0B=2", "A=***\0B=***"),
            ("TrueNAS_Secret", "abc", "***"),
            ("api_key", "abc", "***"),
        ] {
            assert_eq!(as_read(key, text), shown);
            assert!(holds_mask(key, shown) && !holds_mask(key, text), "{text}");
        }
    }

    #[test]
    fn a_label_is_found_wherever_it_lies_in_a_long_text() {
        for length in 8185..8200 {
            let text = "é".repeat(length) + " secret=a";
            assert!(as_read("notes", &text).ends_with(" secret=***"), "{length}");
        }
    }

    #[test]
    fn other_text_stays() {
        for (key, text) in [
            ("notes", "Resets passwords at 02:00, see ssh://git@a.example/x\n***\nbypass: on"),
            ("t", "end task UPID:a:1:2:3:x::ci@pve!my-token: OK"),
            ("t", "include disk 'scsi0' 'secret:vm-100-disk-0' 32G"),
            ("volid", "secret:backup/a.vma"),
            ("sshkeys", "ssh-ed25519 AAAA"),
            ("public_key", "AAAA"),
            ("tokenid", "ci"),
            ("encryption-key", "9b:2c:07:5e:aa:01:f3:44"),
        ] {
            assert_eq!(as_read(key, text), text);
            assert!(!holds_mask(key, text), "{text}");
        }
    }

    #[test]
    fn every_shape_of_reply_is_masked() -> serde_json::Result<()> {
        for (own, data, shown) in [
            (&[][..], json!(null), json!(null)),
            (
                &[],
                json!([{ "key": "env", "pending": "A=s" }, 1]),
                json!([{ "key": "env", "pending": "A=***" }, 1]),
            ),
            (
                &[],
                json!({ "lxc": [["lxc.environment", "A=s"]] }),
                json!({ "lxc": [["lxc.environment", "***"]] }),
            ),
            (
                &[],
                json!({ "passwords": { "used": 1 }, "token": 3000 }),
                json!({ "passwords": { "used": 1 }, "token": 3000 }),
            ),
            (&["header"], json!({ "header": ["a"], "name": "b" }), json!({ "header": "***", "name": "b" })),
            (
                &["key"],
                json!(
                    "x: a\n\tAPI_KEY s\n\tkey s\n key = s\ncipassword: s\n#pw%3A s\nscsi0: secret:vm-1-disk-0\n"
                ),
                json!(
                    "x: a\n\tAPI_KEY ***\n\tkey ***\n key = ***\ncipassword: ***\n#pw%3A ***\nscsi0: secret:vm-1-disk-0\n"
                ),
            ),
        ] {
            let reply = json!({ "data": data, "total": 7 }).to_string();
            let masked: Value = serde_json::from_str(&masked_json(&reply, own)?)?;
            assert_eq!(masked, json!({ "data": shown, "total": 7 }));
        }
        Ok(())
    }
}
