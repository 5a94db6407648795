//! Perl's regular expressions, translated and compiled on first use.

use std::borrow::Cow;
use std::sync::OnceLock;

use regex_lite::Regex;
use serde::Deserialize;

/// A Perl pattern that must match a whole value.
#[derive(Deserialize)]
#[serde(from = "String")]
pub(super) struct Pattern {
    perl: Cow<'static, str>,
    compiled: OnceLock<Result<Regex, String>>,
}

impl Pattern {
    pub(super) const fn new(perl: &'static str) -> Self {
        Self { perl: Cow::Borrowed(perl), compiled: OnceLock::new() }
    }

    /// Fails when the pattern cannot be applied, so that a value never passes unchecked.
    pub(super) fn matches(&self, text: &str) -> Result<bool, String> {
        // Perl's `$` also matches before a final newline.
        let compile = || {
            Regex::new(&format!(r"^(?:{})\n?$", translate(&self.perl)))
                .map_err(|cause| format!("fake-pve cannot apply the pattern {}: {cause}", self.perl))
        };
        Ok(self.compiled.get_or_init(compile).as_ref()?.is_match(text))
    }
}

impl From<String> for Pattern {
    fn from(perl: String) -> Self {
        Self { perl: perl.into(), compiled: OnceLock::new() }
    }
}

/// Perl's spelling beside ours.
const SPELLINGS: &[(&str, &str)] = &[
    (r"\\", r"\\"),
    (r"\0", r"\x00"),
    (r"\_", "_"),
    (r"\@", "@"),
    (r"\/", "/"),
    ("(?^:", "(?-i:"),
    ("(?^u:", "(?-i:"),
    ("(?^i:", "(?i:"),
    ("(?^ui:", "(?i:"),
    // Proxmox has one atomic group, which only spares Perl some backtracking.
    ("(?>", "(?:"),
    ("{,", "{0,"),
];

fn translate(perl: &str) -> String {
    let mut ours = String::new();
    let mut rest = perl.chars();
    loop {
        let respelt = SPELLINGS.iter().find_map(|(from, to)| Some((rest.as_str().strip_prefix(from)?, to)));
        if let Some((after, to)) = respelt {
            ours.push_str(to);
            rest = after.chars();
        } else if let Some(next) = rest.next() {
            ours.push(next);
        } else {
            return ours;
        }
    }
}
