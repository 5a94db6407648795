//! The named formats, such as `dns-name`. The schema only names them; their rules are Perl code in Proxmox.

mod cluster;
pub(crate) mod drive;
pub(crate) mod firewall;
mod guest;
mod names;
mod network;
mod storage;

use std::collections::HashMap;
use std::sync::LazyLock;

use super::pattern::Pattern;
use super::property::Properties;
use crate::api::param::{self, Param};
use crate::state::values::{Props, Version, split_list};

/// An error is Proxmox's reason for refusing the value.
type Verdict = Result<(), String>;

/// What a format takes. In a refusal, `{}` stands for the value.
#[derive(Clone, Copy)]
enum Rule {
    /// A Perl pattern for the whole value, and the refusal.
    Matches(&'static str, &'static str),
    /// Words that spaces separate, and the refusal.
    OneOf(&'static str, &'static str),
    /// Other formats, one of which must take the value, and the refusal.
    AnyFormat(&'static [&'static str], &'static str),
    /// A test, and the refusal.
    Passes(fn(&str) -> bool, &'static str),
    /// For a format that has several refusals, or differs between versions.
    Function(fn(&str, Version) -> Verdict),
    /// A property string with these members.
    Members(&'static [Param]),
    /// The same, with a check across its members.
    CheckedMembers(&'static [Param], fn(&Props, Version) -> Verdict),
}

/// A rule with its pattern or members ready for use.
struct Format {
    rule: Rule,
    pattern: Pattern,
    members_8: Properties,
    members_9: Properties,
}

static FORMATS: LazyLock<HashMap<&str, Format>> = LazyLock::new(|| {
    let tables = [cluster::FORMATS, firewall::FORMATS, guest::FORMATS, network::FORMATS, storage::FORMATS];
    tables.into_iter().flatten().map(|&(name, rule)| (name, Format::new(rule))).collect()
});

/// Checks `value` against a named format, and gives Proxmox's reason if neither version takes it.
/// A format that is not known here accepts everything.
pub(crate) fn check_format(name: &str, value: &str) -> Result<(), String> {
    check(name, "", value, Version::V9).or_else(|reason| check(name, "", value, Version::V8).or(Err(reason)))
}

/// `path` is the parameter's name, which the errors of a property string's members start with.
pub(super) fn check(name: &str, path: &str, value: &str, version: Version) -> Verdict {
    if let Some(item) = name.strip_suffix("-list") {
        return split_list(value).try_for_each(|value| check(item, path, value, version));
    }
    if let Some(inner) = name.strip_suffix("-opt") {
        return if value.is_empty() { Ok(()) } else { check(inner, path, value, version) };
    }
    FORMATS.get(name).map_or(Ok(()), |format| format.check(path, value, version))
}

pub(super) fn has_rule(name: &str) -> bool {
    FORMATS.contains_key(name.strip_suffix("-list").or(name.strip_suffix("-opt")).unwrap_or(name))
}

impl Format {
    fn new(rule: Rule) -> Self {
        let (pattern, members) = match rule {
            Rule::Matches(pattern, _) => (pattern, &[][..]),
            Rule::Members(members) | Rule::CheckedMembers(members, _) => ("", members),
            _ => ("", &[][..]),
        };
        let of = |version| Properties::declared(param::schema(members, version));
        Self { rule, pattern: Pattern::new(pattern), members_8: of(Version::V8), members_9: of(Version::V9) }
    }

    fn check(&self, path: &str, value: &str, version: Version) -> Verdict {
        let members = if version == Version::V8 { &self.members_8 } else { &self.members_9 };
        let (valid, refusal) = match self.rule {
            Rule::Matches(_, refusal) => (self.pattern.matches(value)?, refusal),
            Rule::OneOf(words, refusal) => (is_one_of(words, value), refusal),
            Rule::AnyFormat(names, refusal) => {
                (names.iter().any(|name| check(name, path, value, version).is_ok()), refusal)
            }
            Rule::Passes(test, refusal) => (test(value), refusal),
            Rule::Function(check) => return check(value, version),
            Rule::Members(_) => return members.check_string(path, value, version).map(drop),
            Rule::CheckedMembers(_, check) => {
                return check(&members.check_string(path, value, version)?, version);
            }
        };
        require(valid, || refusal.replace("{}", value))
    }
}

fn require(valid: bool, refusal: impl FnOnce() -> String) -> Verdict {
    if valid { Ok(()) } else { Err(refusal()) }
}

fn is_one_of(words: &str, value: &str) -> bool {
    words.split_whitespace().any(|word| word == value)
}

fn is_valid(format: &str, value: &str) -> bool {
    check_format(format, value).is_ok()
}

/// Digits alone: Rust's own syntax also takes a plus sign.
fn digits(text: &str) -> Option<u64> {
    text.parse().ok().filter(|_| !text.starts_with('+'))
}
