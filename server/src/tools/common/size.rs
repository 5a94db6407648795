//! Disk sizes as people type them: `32`, `32G`, `32 GiB`, `+512mb`.

use std::str::FromStr;

use super::prelude::*;
use crate::{error::quoted, ids::string_argument};

/// A size for a resize, as Proxmox takes it: `+10G` or `64G`.
#[derive(Clone, Debug)]
pub(crate) struct DiskSize(String);

string_argument!(DiskSize, "With a unit: +10G grows by, 64G grows to.");

/// The size of a new disk, as a number of GiB.
#[derive(Clone, Debug, serde::Serialize)]
pub(crate) struct Gibibytes(String);

string_argument!(Gibibytes, "GiB.");

const UNITS: [&str; 4] = ["K", "M", "G", "T"];

/// A positive number, and the index of its unit if it has one.
fn amount(text: &str) -> Option<(f64, Option<usize>)> {
    let (number, unit) =
        text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let number = number.parse().ok().filter(|number| *number > 0.0 && *number < 1e15)?;
    let unit = unit.trim().to_ascii_uppercase();
    if unit.is_empty() {
        return Some((number, None));
    }
    let is_meant =
        |letter: &&str| unit.strip_prefix(*letter).is_some_and(|rest| matches!(rest, "" | "B" | "IB"));
    Some((number, Some(UNITS.iter().position(is_meant)?)))
}

impl FromStr for DiskSize {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (sign, rest) = text.trim().strip_prefix('+').map_or(("", text), |rest| ("+", rest));
        match amount(rest.trim()) {
            Some((number, Some(unit))) => Ok(Self(format!("{sign}{number}{}", UNITS[unit]))),
            Some((number, None)) => Err(Error::input(format!(
                "it needs a unit (K, M, G or T), such as {sign}{number}G; Proxmox would read it as bytes"
            ))),
            None => Err(Error::input(format!("{} is not a size such as +10G or 64G", quoted(text)))),
        }
    }
}

impl DiskSize {
    /// The bytes that a disk of `present` bytes gains.
    pub(crate) fn growth_from(&self, present: f64) -> f64 {
        let bytes = Self::bytes_in_config(self.0.trim_start_matches('+')).unwrap_or_default();
        if self.0.starts_with('+') { bytes } else { (bytes - present).max(0.0) }
    }

    /// A disk's `size=`, where a bare number is bytes.
    pub(crate) fn bytes_in_config(text: &str) -> Option<f64> {
        amount(text).map(|(number, unit)| number * 1024f64.powi(unit.map_or(0, |unit| unit as i32 + 1)))
    }
}

impl FromStr for Gibibytes {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (number, unit) = amount(text.trim())
            .ok_or_else(|| Error::input(format!("{} is not a size in GiB, such as 32", quoted(text))))?;
        Ok(Self((number * 1024f64.powi(unit.map_or(0, |unit| unit as i32 - 2))).to_string()))
    }
}

impl Gibibytes {
    pub(crate) fn whole(count: u32) -> Self {
        Self(count.to_string())
    }

    pub(crate) fn bytes(&self) -> f64 {
        self.0.parse::<f64>().unwrap_or_default() * f64::from(1 << 30)
    }

    pub(crate) fn as_disk_size(&self) -> DiskSize {
        DiskSize(format!("{}G", self.0))
    }
}
