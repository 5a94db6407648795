//! The gate: a synchronous function of a call's arguments, and the only maker of permits.

use std::sync::Arc;

use serde_json::Value;

use crate::error::{Error, Kind, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Read = 1,
    Write = 2,
    Destructive = 3,
}

/// How a tool's tier follows from its arguments. Never from the cluster's state: a refused call reads nothing.
pub enum Gate<T> {
    Write,
    Destructive,
    /// A write, but destructive when the condition holds. The words complete "when ...".
    DestructiveIf(&'static str, fn(&T) -> bool),
    /// A read, but destructive when the condition holds.
    ReadOrDestructiveIf(&'static str, fn(&T) -> bool),
}

/// A [`Gate`] without its test: the tier of every call, and the condition that makes one destructive.
#[derive(Clone, Copy, Debug)]
pub struct Need {
    pub tier: Tier,
    pub when: Option<&'static str>,
}

impl<T> Gate<T> {
    pub(super) const fn least(&self) -> Need {
        match self {
            Self::Write => Need { tier: Tier::Write, when: None },
            Self::Destructive => Need { tier: Tier::Destructive, when: None },
            Self::DestructiveIf(when, _) => Need { tier: Tier::Write, when: Some(when) },
            Self::ReadOrDestructiveIf(when, _) => Need { tier: Tier::Read, when: Some(when) },
        }
    }

    pub(super) fn need(&self, arguments: &T) -> Need {
        match self {
            Self::DestructiveIf(_, holds) | Self::ReadOrDestructiveIf(_, holds) if holds(arguments) => {
                Need { tier: Tier::Destructive, ..self.least() }
            }
            _ => self.least(),
        }
    }
}

/// The two flags exactly as they were sent.
#[derive(Default)]
pub(super) struct Flags {
    pub confirm: Option<Value>,
    pub destructive: Option<Value>,
}

pub(super) struct ReadPermit(());
pub(super) struct WritePermit(());

pub(super) struct Permits {
    pub read: ReadPermit,
    pub write: Option<Arc<WritePermit>>,
}

pub(super) fn open(tool: &str, need: Need, flags: &Flags, destructive_enabled: bool) -> Result<Permits> {
    match need.tier {
        Tier::Read => return Ok(Permits { read: ReadPermit(()), write: None }),
        Tier::Write => {
            let demand = format!("{tool} changes the cluster or enters a guest, so it needs `confirm: true`");
            require(&[("confirm", &flags.confirm)], Kind::ConfirmationRequired, demand)?;
        }
        Tier::Destructive => {
            let when = need.when.map(|when| format!(" when {when}")).unwrap_or_default();
            if !destructive_enabled {
                return Err(destructive_disabled(&format!("{tool} is destructive{when}")));
            }
            let demand =
                format!("{tool} is destructive{when}, so it needs `confirm: true` and `destructive: true`");
            let both = [("confirm", &flags.confirm), ("destructive", &flags.destructive)];
            require(&both, Kind::DestructiveConfirmationRequired, demand)?;
        }
    }
    Ok(Permits { read: ReadPermit(()), write: Some(Arc::new(WritePermit(()))) })
}

pub(super) fn destructive_disabled(subject: &str) -> Error {
    Error::new(
        Kind::DestructiveEnvRequired,
        format!(
            "{subject}, and this server runs without PROXMOX_ENABLE_DESTRUCTIVE=1. Only its operator can set that. \
             Nothing was sent."
        ),
    )
}

fn require(flags: &[(&str, &Option<Value>)], kind: Kind, demand: String) -> Result<()> {
    let Some((name, value)) = flags.iter().find(|(_, value)| **value != Some(Value::Bool(true))) else {
        return Ok(());
    };
    let mut error = Error::new(kind, demand);
    if matches!(value, Some(Value::String(_) | Value::Number(_))) {
        error = error
            .adding(format!("`{name}` must be the JSON boolean true: a string or a number does not count."));
    }
    Err(error.adding("Nothing was sent."))
}
