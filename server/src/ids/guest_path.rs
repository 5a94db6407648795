//! A path inside a guest.

use std::str::FromStr;

use serde::Serialize;

use super::string_argument;
use crate::error::{Error, Result, quoted};

/// Linux's `PATH_MAX`, less its closing NUL.
const LONGEST_PATH: usize = 4095;

/// Absolute, so that no program takes it for an option, and never trimmed, since a name may end in a blank.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub(crate) struct GuestPath(String);

impl FromStr for GuestPath {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        if text.starts_with('/') && text.len() <= LONGEST_PATH && !text.contains('\0') {
            return Ok(Self(text.to_owned()));
        }
        let shown = quoted(text);
        Err(Error::input(format!(
            "{shown} is not an absolute path of up to {LONGEST_PATH} bytes, such as /etc/hosts"
        )))
    }
}

string_argument!(GuestPath, "Absolute path.");
