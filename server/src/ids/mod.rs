//! Names and numbers that are valid once parsed, so that none can change the meaning of a path or a list.

mod guest_kind;
mod guest_path;
mod param;
mod spelling;
mod upid;
mod volid;

use std::{borrow::Cow, fmt, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::error::{Error, Result, quoted};
pub use guest_kind::GuestKind;
pub(crate) use guest_path::GuestPath;
pub use param::Param;
pub(crate) use spelling::nearest;
pub use upid::Upid;
pub use volid::Volid;

/// Declares a string type that matches `pattern`, blanks around it aside.
/// `about` is its default description in a schema, and `expected` completes "... is not".
macro_rules! text_id {
    ($name:ident, about: $about:literal, expected: $expected:literal, pattern: $pattern:literal) => {
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
        #[allow(unreachable_pub, reason = "the macro makes both public and private types")]
        pub struct $name(String);

        impl std::str::FromStr for $name {
            type Err = $crate::error::Error;

            fn from_str(text: &str) -> $crate::error::Result<Self> {
                static FORM: std::sync::LazyLock<regex_lite::Regex> = std::sync::LazyLock::new(|| {
                    regex_lite::Regex::new(concat!("^(?:", $pattern, ")$")).expect("the pattern is a literal")
                });
                $crate::ids::matching(text, &FORM, $expected).map(Self)
            }
        }

        $crate::ids::string_argument!($name, $about);
    };
}
pub(crate) use text_id;

/// Makes a wrapper of a `String` that has `FromStr` usable as a tool's argument and as a request's parameter.
macro_rules! string_argument {
    ($name:ident, $about:literal) => {
        impl std::ops::Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(&self.0)
            }
        }

        impl $crate::ids::Param for $name {
            fn text(&self) -> Option<String> {
                Some(self.0.clone())
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!({ "type": "string", "description": $about })
            }
        }
    };
}
pub(crate) use string_argument;

/// Proxmox's own limits are lower; this one only bounds the work of matching.
const LONGEST_ID: usize = 4096;

pub(crate) fn matching(text: &str, form: &regex_lite::Regex, expected: &str) -> Result<String> {
    let trimmed = text.trim();
    if trimmed.len() <= LONGEST_ID && form.is_match(trimmed) {
        Ok(trimmed.to_owned())
    } else {
        Err(Error::input(format!("{} is not {expected}", quoted(text))))
    }
}

text_id!(NodeName, about: "Node name.",
    expected: "a node name: letters, digits and inner hyphens, such as pve1",
    pattern: r"[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?");
text_id!(StorageId, about: "",
    expected: "a storage id: a letter, then letters, digits, '-', '_' or '.', such as local-lvm",
    pattern: r"[A-Za-z][A-Za-z0-9_.-]*[A-Za-z0-9]");
text_id!(PoolId, about: "",
    expected: "a pool id: up to three levels of letters, digits, '-', '_' or '.', such as lab/dev",
    pattern: r"\.*[\w-][\w.-]*(/\.*[\w-][\w.-]*){0,2}");
text_id!(SnapshotName, about: "",
    expected: "a snapshot name: 2 to 40 letters, digits, '-' or '_', the first a letter",
    pattern: r"[A-Za-z][A-Za-z0-9_-]{1,39}");
text_id!(DnsName, about: "A DNS name.",
    expected: "a DNS name: letters, digits, inner hyphens and dots, with no spaces or underscores",
    pattern: r"([A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?\.)*[A-Za-z0-9]([A-Za-z0-9-]*[A-Za-z0-9])?");
text_id!(Tag, about: "",
    expected: "one tag: letters, digits, '_', '+', '.' or '-'",
    pattern: r"\w[\w+.-]*");
text_id!(TagList, about: "Tags, separated by ';'.",
    expected: "a list of tags (letters, digits, '_', '+', '.' or '-') separated by ';'",
    pattern: r"[;, ]*(\w[\w+.-]*([;, ]+\w[\w+.-]*)*[;, ]*)?");
text_id!(ConfigKey, about: "Config key.",
    expected: "one config key in lower case, such as net0",
    pattern: r"[a-z][a-z0-9_-]*");
text_id!(Digest, about: "Fail if it changed since this was read.",
    expected: "a digest: hexadecimal digits, as a read returned them",
    pattern: r"[0-9a-fA-F]{1,64}");

impl PoolId {
    /// Whether `pool` is this pool or one nested in it.
    pub fn contains(&self, pool: &str) -> bool {
        pool.strip_prefix(&self.0).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}

/// The number of a VM or container.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "i64")]
pub struct Vmid(u32);

impl Vmid {
    pub fn number(self) -> u32 {
        self.0
    }

    fn invalid(shown: impl fmt::Display) -> Error {
        Error::input(format!("{shown} is not a VMID: a whole number from 100 to 999999999"))
    }
}

impl TryFrom<i64> for Vmid {
    type Error = Error;

    fn try_from(number: i64) -> Result<Self> {
        match u32::try_from(number) {
            Ok(id @ 100..=999_999_999) => Ok(Self(id)),
            _ => Err(Self::invalid(number)),
        }
    }
}

impl FromStr for Vmid {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        text.trim().parse::<i64>().map_err(|_| Self::invalid(quoted(text)))?.try_into()
    }
}

impl fmt::Display for Vmid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl JsonSchema for Vmid {
    fn schema_name() -> Cow<'static, str> {
        "Vmid".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "integer" })
    }
}
