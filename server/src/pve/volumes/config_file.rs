//! Whether a guest's config file holds more than has been read of it.
//!
//! No single reply has all of the file: snapshots and a container's raw `lxc.*` settings take requests of their own,
//! and nothing in the config says whether there are any. But every reply has the file's `digest`, which is the SHA-1
//! of its text. If the parts that were read, written out as Proxmox writes them, have that digest, there is no other.

use itertools::Itertools;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY};
use serde_json::Value;

const ESCAPED_IN_NOTES: &AsciiSet = &CONTROLS.add(b'%').add(b':');

#[derive(Clone)]
pub(crate) struct ConfigFile {
    text_so_far: Context,
    digest: String,
}

impl ConfigFile {
    /// Begins with the settings that are in force.
    pub(crate) fn new(settings: &[(&str, &Value)]) -> Self {
        let digest =
            settings.iter().find(|(key, _)| *key == "digest").and_then(|(_, digest)| digest.as_str());
        let mut text_so_far = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
        text_so_far.update(section(settings).as_bytes());
        Self { text_so_far, digest: digest.unwrap_or_default().to_owned() }
    }

    /// The file has its snapshots in the order of their names.
    pub(crate) fn add_snapshot(&mut self, name: &str, settings: &[(&str, &Value)]) {
        self.text_so_far.update(format!("\n[{name}]\n{}", section(settings)).as_bytes());
    }

    /// False proves nothing, since a reply masks passwords and an administrator may have edited the file by hand.
    pub(crate) fn is_complete(&self) -> bool {
        hex::encode(self.text_so_far.clone().finish()) == self.digest
    }
}

fn section(settings: &[(&str, &Value)]) -> String {
    let (mut notes, mut lines) = (String::new(), String::new());
    for (key, value) in settings.iter().sorted_by_key(|(key, _)| *key) {
        match (*key, *value) {
            ("digest", _) | (_, Value::Null) => {}
            ("description", Value::String(text)) => {
                for line in text.lines() {
                    notes += &format!("#{}\n", utf8_percent_encode(line, ESCAPED_IN_NOTES));
                }
            }
            (_, Value::String(text)) => lines += &format!("{key}: {text}\n"),
            _ => lines += &format!("{key}: {value}\n"),
        }
    }
    notes + &lines
}
