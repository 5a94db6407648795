//! The argument `if_unchanged`: a call goes ahead only while some pieces of the cluster's state are as they were. It is
//! how an undo or a fix avoids destroying later work, while the server stores nothing.

mod new_guest;
mod subject;
mod watched;

use std::{fmt, str::FromStr};

use itertools::Itertools;
use serde_json::Value;

use super::Reader;
use crate::{
    config::Tier,
    error::{Error, Kind, Result, quoted},
    pve::{Endpoint, operations::Write},
};
pub(crate) use new_guest::Unused;
pub(crate) use watched::{Watched, canonical};

pub(crate) const GUARD_ARGUMENT: &str = "if_unchanged";
/// In bytes. The longest real guard lists the guests of a drained node, and this has room for 10,000.
const LONGEST_GUARD: usize = 128 << 10;
const MOST_CONDITIONS: usize = 8;
const SEPARATOR: &str = ";;";

/// Conditions that must all hold.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Guard(Vec<Condition>);

#[derive(Clone, Debug, PartialEq)]
enum Condition {
    /// Written as `PATH?QUERY#ROWS#KEYS#HASH`.
    Same {
        watched: Watched,
        hash: String,
    },
    Unused(Unused),
}

impl Guard {
    pub(crate) fn and(mut self, other: impl Into<Option<Self>>) -> Self {
        self.0.extend(other.into().into_iter().flat_map(|other| other.0));
        self
    }

    /// Its conditions on a guest itself, and its others.
    pub(crate) fn split_at_guest(self) -> (Self, Self) {
        let (own, others) = self.0.into_iter().partition(|condition| match condition {
            Condition::Same { watched, .. } => {
                matches!(watched.read.segments()[..], ["nodes", _, "qemu" | "lxc", ..])
            }
            Condition::Unused(_) => true,
        });
        (Self(own), Self(others))
    }

    /// False also when that cannot be read.
    pub(crate) async fn holds(&self, reader: &Reader) -> bool {
        self.check(reader, Tier::Write).await.is_ok()
    }

    /// False also when that cannot be read.
    pub(crate) async fn is_broken(&self, reader: &Reader) -> bool {
        self.check(reader, Tier::Write).await.is_err_and(|error| error.kind == Kind::Blocked)
    }

    /// Whether both watch some same piece of the state.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().cartesian_product(&other.0).any(|pair| match pair {
            (Condition::Same { watched: one, .. }, Condition::Same { watched: other, .. }) => {
                one.overlaps(other)
            }
            _ => false,
        })
    }

    /// Fails, before any read, if it watches something that none of the call's writes is about. Otherwise a caller could
    /// use it to test guesses about anything that the token can read.
    pub(in crate::engine) fn check_subject(&self, writes: &[&Write]) -> Result<()> {
        let is_foreign =
            |condition: &&Condition| !writes.iter().any(|write| subject::covers(write, condition));
        let path = match self.0.iter().find(is_foreign) {
            None => return Ok(()),
            Some(Condition::Same { watched, .. }) => watched.read.to_string(),
            Some(Condition::Unused(unused)) => unused.guest.at(&[]).to_string(),
        };
        Err(Error::input(format!(
            "`{GUARD_ARGUMENT}` watches {}, which is not what this call changes. It belongs only to the call that it \
             came with.",
            quoted(&path)
        )))
    }

    pub(in crate::engine) async fn check(&self, reader: &Reader, tier: Tier) -> Result<()> {
        for condition in &self.0 {
            let change = match condition {
                Condition::Same { watched, hash } => {
                    let is_same = watched.hash_of(&reader.get_if_any(watched.read.clone()).await?) == *hash;
                    (!is_same).then(|| format!("{} is no longer as it was", watched.in_words()))
                }
                Condition::Unused(unused) => unused.sign_of_use(reader).await?,
            };
            let Some(change) = change else { continue };
            let error =
                Error::blocked(format!("Not done: {change}, and this would overwrite a later change."));
            // Without its guard, a destructive call may erase something else than it was made for.
            return Err(match tier {
                Tier::Destructive => error.adding("Look at what is there now, and decide afresh."),
                _ => error.adding(format!(
                    "Look at it first; without `{GUARD_ARGUMENT}` the call goes ahead all the same."
                )),
            });
        }
        Ok(())
    }
}

impl Reader {
    /// What is at `read`, or null if Proxmox knows no such thing. It has no status of its own for that.
    pub(crate) async fn get_if_any(&self, read: Endpoint) -> Result<Value> {
        match self.get(read).await {
            Err(error) if matches!(error.kind, Kind::Http(400 | 404 | 500)) => Ok(Value::Null),
            other => other,
        }
    }
}

impl fmt::Display for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut conditions = self.0.iter().map(|condition| match condition {
            Condition::Same { watched, hash } => format!("{watched}#{hash}"),
            Condition::Unused(unused) => unused.to_string(),
        });
        f.write_str(&conditions.join(SEPARATOR))
    }
}

impl FromStr for Guard {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let condition = |text: &str| {
            if let Some(unused) = Unused::parse(text) {
                return Some(Condition::Unused(unused));
            }
            let (watched, hash) = text.rsplit_once('#')?;
            Some(Condition::Same { watched: Watched::parse(watched)?, hash: hash.to_owned() })
        };
        let parts = text.trim().split(SEPARATOR);
        let fits = text.len() <= LONGEST_GUARD && parts.clone().count() <= MOST_CONDITIONS;
        let conditions = if fits { parts.map(condition).collect() } else { None };
        conditions.map(Self).ok_or_else(|| {
            Error::input(format!("`{GUARD_ARGUMENT}` must be exactly as an `undo` or a `fix` gave it."))
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::pve::api;

    #[test]
    fn a_guard_reads_back_and_sees_only_what_it_watches() -> Result<()> {
        let watched = Watched::at(api!["cluster", "resources"].with("type", "vm"))
            .rows("vmid", [100, 101])
            .keys(["vmid", "node"]);
        let guard = |rows| watched.clone().expecting(&rows);
        let first = guard(json!([{ "vmid": 100, "node": "a", "cpu": 1 }, { "vmid": 101, "node": "b" }]));
        let both = first.clone().and(guard(json!([])));
        assert_eq!(both.to_string().parse::<Guard>()?, both);
        assert_eq!(
            first,
            guard(json!([{ "node": "b", "vmid": "101" }, { "vmid": 102 }, { "vmid": 100, "node": "a" }]))
        );
        assert_ne!(first, guard(json!([{ "vmid": 100, "node": "b" }, { "vmid": 101, "node": "a" }])));
        assert!("abc".parse::<Guard>().is_err());
        assert!(format!("/pools##{}#00", "a".repeat(LONGEST_GUARD)).parse::<Guard>().is_err());
        Ok(())
    }
}
