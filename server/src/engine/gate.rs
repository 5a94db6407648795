//! The gate: a synchronous function of a call's arguments, and the only maker of permits.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    config::Tier,
    error::{Error, Kind, Result},
};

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
pub(super) struct Need {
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
#[derive(Clone, Default)]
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{engine::tool::arguments::Arguments, tools};

    /// Whether a write permit is given, or the refusal.
    fn verdict(tier: Tier, [confirm, destructive]: [Value; 2], is_enabled: bool) -> Result<bool> {
        let flags = Flags { confirm: Some(confirm), destructive: Some(destructive) };
        open("tool", Need { tier, when: None }, &flags, is_enabled).map(|permits| permits.write.is_some())
    }

    #[test]
    fn a_write_permit_needs_every_condition_of_its_tier() {
        let rows = [
            (Tier::Read, [true, true], true, Ok(false)),
            (Tier::Write, [true, false], false, Ok(true)),
            (Tier::Write, [false, true], true, Err("WRITE_CONFIRMATION_REQUIRED".into())),
            (Tier::Destructive, [true, true], true, Ok(true)),
            (Tier::Destructive, [true, true], false, Err("DESTRUCTIVE_ENV_REQUIRED".into())),
            (Tier::Destructive, [true, false], true, Err("DESTRUCTIVE_CONFIRMATION_REQUIRED".into())),
            (Tier::Destructive, [false, true], true, Err("DESTRUCTIVE_CONFIRMATION_REQUIRED".into())),
        ];
        for (tier, flags, is_enabled, expected) in rows {
            let verdict = verdict(tier, flags.map(Value::from), is_enabled);
            assert_eq!(
                verdict.map_err(|error| error.kind.code().to_string()),
                expected,
                "{tier:?} {flags:?}"
            );
        }
    }

    fn tool(name: &str) -> &'static crate::engine::Tool {
        tools::ALL.iter().find(|tool| tool.name == format!("proxmox_{name}")).expect("the tool is listed")
    }

    #[test]
    fn a_tool_knows_the_range_of_its_tiers() {
        let range = |name| (tool(name).least_tier(), tool(name).highest_tier(), tool(name).is_gated());
        assert_eq!(range("status"), (Tier::Read, Tier::Read, false));
        assert_eq!(range("start_resource"), (Tier::Write, Tier::Write, true));
        assert_eq!(range("restore_backup"), (Tier::Write, Tier::Destructive, true));
        assert_eq!(range("destroy_resource"), (Tier::Destructive, Tier::Destructive, true));
        assert_eq!(tool("restore_backup").destructive_when(), Some("`force` is true"));
        assert!(tool("status").in_core && !tool("move_disk").in_core);
    }

    #[test]
    fn arguments_raise_the_tier_just_when_they_can_erase() {
        let rows = [
            ("restore_backup", json!({ "force": true }), true),
            ("restore_backup", json!({ "force": false }), false),
            ("cleanup_smoke_resources", json!({ "dry_run": false }), true),
            ("cleanup_smoke_resources", json!({ "dry_run": true }), false),
            ("update_vm_config", json!({ "unset": ["unused3"] }), true),
            ("update_vm_config", json!({ "unset": ["vmstate"] }), true),
            ("update_vm_config", json!({ "unset": ["protection"] }), true),
            ("update_vm_config", json!({ "unset": ["scsi0"] }), false),
            ("update_vm_config", json!({ "set": { "unused0": "local-lvm:vm-102-disk-1" } }), true),
            ("update_vm_config", json!({ "protection": false }), true),
            ("update_vm_config", json!({ "protection": true, "onboot": false }), false),
        ];
        for (name, changes, erases) in rows {
            let mut raw = tool(name).example();
            raw.extend(changes.as_object().cloned().unwrap_or_default());
            assert_eq!(
                Arguments::read(tool(name), raw).need.tier == Tier::Destructive,
                erases,
                "{name} {changes}"
            );
        }
    }

    #[test]
    fn a_control_of_the_api_cannot_pose_as_a_setting() {
        for (key, is_setting) in [("onboot", true), ("delete", false), ("force", false), ("revert", false)] {
            let mut raw = tool("update_vm_config").example();
            raw.insert("set".into(), json!({ key: "unused0" }));
            assert_eq!(Arguments::read(tool("update_vm_config"), raw).check().is_ok(), is_setting, "{key}");
        }
    }
}
