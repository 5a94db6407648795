//! Small values that the whole state shares: versions, times, sizes and key-value configs.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::str::FromStr;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

/// The release of Proxmox VE that is emulated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Version {
    #[serde(rename = "8.4")]
    V8,
    #[default]
    #[serde(rename = "9.2")]
    V9,
}

impl Version {
    pub fn release(self) -> &'static str {
        match self {
            Self::V8 => "8.4",
            Self::V9 => "9.2",
        }
    }

    /// The version of the `pve-manager` package.
    pub fn full(self) -> &'static str {
        match self {
            Self::V8 => "8.4.21",
            Self::V9 => "9.2.11",
        }
    }
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().split('.').next() {
            Some("8") => Ok(Self::V8),
            Some("9") => Ok(Self::V9),
            _ => Err(format!("version `{text}` is not emulated; use 8.4 or 9.2")),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.release())
    }
}

impl<'de> Deserialize<'de> for Version {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        Scalar::deserialize(input)?.0.parse().map_err(D::Error::custom)
    }
}

/// Seconds since 1970. Files may also write `2026-01-15T12:00:00Z`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Time(pub i64);

impl Time {
    /// Where the clock starts unless the cluster file says otherwise: 2026-01-15T12:00:00Z.
    pub const START: Self = Self(1_768_478_400);

    pub fn plus(self, seconds: i64) -> Self {
        Self(self.0.saturating_add(seconds))
    }

    pub fn since(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0)
    }

    /// In UTC, by a `strftime` pattern.
    pub fn format(self, pattern: &str) -> String {
        jiff::Timestamp::from_second(self.0).unwrap_or_default().strftime(pattern).to_string()
    }

    /// Reads a UTC time by a `strftime` pattern.
    pub fn parse(pattern: &str, text: &str) -> Option<Self> {
        let civil = jiff::civil::DateTime::strptime(pattern, text).ok()?;
        Some(Self(jiff::tz::Offset::UTC.to_timestamp(civil).ok()?.as_second()))
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let Scalar(text) = Scalar::deserialize(input)?;
        let stamp = text.parse().map_or_else(|_| text.parse(), jiff::Timestamp::from_second);
        stamp.map(|stamp| Self(stamp.as_second())).map_err(|_| {
            D::Error::custom(format!(
                "`{text}` is not a time; write 2026-01-15T12:00:00Z or seconds since 1970"
            ))
        })
    }
}

/// Bytes. Files may also write `32G` or `32 GiB`; as in Proxmox, every unit is binary.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Size(pub u64);

const UNITS: [(char, u64); 4] = [('T', 1 << 40), ('G', 1 << 30), ('M', 1 << 20), ('K', 1 << 10)];

impl Size {
    pub const fn mib(count: u64) -> Self {
        Self(count.saturating_mul(1 << 20))
    }

    pub const fn gib(count: u64) -> Self {
        Self(count.saturating_mul(1 << 30))
    }

    /// Reads Proxmox's `disk-size` format, in which a bare number is bytes.
    pub fn parse(text: &str) -> Option<Self> {
        let with_unit = UNITS.iter().find_map(|&(unit, factor)| Some((text.strip_suffix(unit)?, factor)));
        let (number, factor) = with_unit.unwrap_or((text, 1));
        let plain = number.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        number.parse::<f64>().ok().filter(|_| plain).map(|number| Self((number * factor as f64) as u64))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match UNITS.iter().find(|(_, factor)| self.0 > 0 && self.0.is_multiple_of(*factor)) {
            Some((unit, factor)) => write!(f, "{}{unit}", self.0 / factor),
            None => write!(f, "{}", self.0),
        }
    }
}

impl<'de> Deserialize<'de> for Size {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let Scalar(text) = Scalar::deserialize(input)?;
        let compact = text.replace(' ', "").to_uppercase();
        let short = compact.strip_suffix("IB").or(compact.strip_suffix('B')).unwrap_or(&compact);
        Self::parse(short).ok_or_else(|| {
            D::Error::custom(format!("`{text}` is not a size; write bytes, or a value such as 32G"))
        })
    }
}

/// A config as Proxmox keeps it: every value is text. Files may write numbers and booleans bare.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Props(pub BTreeMap<String, String>);

/// The sections of one config file, by id.
pub type Entries = BTreeMap<String, Props>;

impl Props {
    /// Reads a property string such as `local:vm-100-disk-0,size=8G`; a bare value goes to `default_key`.
    pub fn parse(text: &str, default_key: &str) -> Self {
        let parts = text.split(',').filter(|part| !part.trim().is_empty());
        parts.map(|part| part.split_once('=').unwrap_or((default_key, part))).collect()
    }

    /// Writes a property string, the value of `default_key` first and bare.
    pub fn print(&self, default_key: &str) -> String {
        let named =
            self.iter().filter(|(key, _)| *key != default_key).map(|(key, value)| format!("{key}={value}"));
        self.get(default_key).cloned().into_iter().chain(named).collect::<Vec<_>>().join(",")
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        self.get(key).map(String::as_str)
    }

    pub fn number<T: FromStr>(&self, key: &str) -> Option<T> {
        self.get(key)?.parse().ok()
    }

    pub fn flag(&self, key: &str) -> bool {
        self.text(key).and_then(parse_boolean) == Some(true)
    }

    pub fn set(&mut self, key: &str, value: impl ToString) {
        self.insert(key.to_owned(), value.to_string());
    }
}

impl<K: Into<String>, V: Into<String>> FromIterator<(K, V)> for Props {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }
}

impl Deref for Props {
    type Target = BTreeMap<String, String>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl DerefMut for Props {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl Serialize for Props {
    fn serialize<S: Serializer>(&self, output: S) -> Result<S::Ok, S::Error> {
        output.collect_map(self.iter().map(|(key, value)| (key, integer_or_text(value))))
    }
}

impl<'de> Deserialize<'de> for Props {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let scalars = BTreeMap::<String, Scalar>::deserialize(input)?;
        Ok(scalars.into_iter().map(|(key, Scalar(value))| (key, value)).collect())
    }
}

/// A JSON integer if that loses nothing of the text, else a string.
pub fn integer_or_text(text: &str) -> Value {
    text.parse::<i64>()
        .ok()
        .filter(|number| number.to_string() == text)
        .map_or_else(|| text.into(), Value::from)
}

/// The spellings of a boolean that configs and property strings allow.
pub fn parse_boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "on" | "yes" | "true" => Some(true),
        "0" | "off" | "no" | "false" => Some(false),
        _ => None,
    }
}

/// The items of a list in a string.
pub fn split_list(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| matches!(c, ',' | ';' | '\0') || c.is_whitespace()).filter(|item| !item.is_empty())
}

/// The number in an indexed key: 3 for `net3` with the prefix `net`.
pub fn key_index(key: &str, prefix: &str) -> Option<u32> {
    let digits = key.strip_prefix(prefix)?;
    digits.parse().ok().filter(|index: &u32| index.to_string() == digits)
}

/// `net` for `net3`.
pub fn key_stem(key: &str) -> &str {
    key.trim_end_matches(|c: char| c.is_ascii_digit())
}

pub fn sha1_hex(text: &str) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA1_FOR_LEGACY_USE_ONLY, text.as_bytes()))
}

struct Scalar(String);

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match Value::deserialize(input)? {
            Value::String(text) => Ok(Self(text)),
            Value::Number(number) => Ok(Self(number.to_string())),
            Value::Bool(flag) => Ok(Self(u8::from(flag).to_string())),
            _ => Err(D::Error::custom("expected a string, a number or a boolean")),
        }
    }
}
