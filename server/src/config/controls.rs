//! The operator's controls, which no argument of a call can lift.

use std::{fmt, ops::RangeInclusive, path::PathBuf};

use super::{ConfigError, Toolset, Vars, vars::choose};
use crate::{
    error::quoted,
    ids::{PoolId, Tag, Vmid},
};

/// How much harm a call can do, and so what the gate asks of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Read = 1,
    Write = 2,
    Destructive = 3,
}

#[derive(Debug)]
pub struct Controls {
    pub destructive_enabled: bool,
    pub read_only: bool,
    pub(crate) toolsets: Vec<Toolset>,
    pub(crate) disabled_tools: Vec<&'static str>,
    pub protect: Vec<ProtectRule>,
    /// The lowest tier that a person must approve.
    pub approval_from: Option<Tier>,
    pub audit_log: Option<PathBuf>,
}

#[derive(Clone, Debug)]
pub enum ProtectRule {
    Ids(RangeInclusive<Vmid>),
    Tag(Tag),
    /// Nested pools too.
    Pool(PoolId),
}

impl Controls {
    /// `tool_names` are those that `PROXMOX_DISABLE_TOOLS` may name.
    pub(super) fn read(vars: Vars, tool_names: &[&'static str]) -> Result<Self, ConfigError> {
        let approvals =
            [("off", None), ("destructive", Some(Tier::Destructive)), ("write", Some(Tier::Write))];
        Ok(Self {
            destructive_enabled: vars.permission("PROXMOX_ENABLE_DESTRUCTIVE"),
            read_only: vars.restriction("PROXMOX_READ_ONLY")?,
            toolsets: vars
                .list("PROXMOX_TOOLSETS", toolsets)?
                .map_or_else(Toolset::defaults, |lists| lists.concat()),
            disabled_tools: vars
                .list("PROXMOX_DISABLE_TOOLS", |item| tool_name(item, tool_names))?
                .unwrap_or_default(),
            protect: vars.list("PROXMOX_PROTECT", protect_rule)?.unwrap_or_default(),
            approval_from: vars.choice("PROXMOX_APPROVAL", &approvals)?.flatten(),
            audit_log: vars.path("PROXMOX_AUDIT_LOG"),
        })
    }
}

/// A misspelt name would leave its control off, with nothing to show for it.
pub fn check_names(vars: Vars) -> Result<(), ConfigError> {
    const CONTROLS: [&str; 6] =
        ["READ_ONLY", "TOOLSETS", "DISABLE_TOOLS", "PROTECT", "APPROVAL", "AUDIT_LOG"];
    let letters = |name: &str| name.to_ascii_uppercase().replace(['_', '-', ' '], "").replacen("MCP", "", 1);
    let unset =
        CONTROLS.iter().map(|name| format!("PROXMOX_{name}")).filter(|name| !vars.0.contains_key(name));
    for control in unset {
        let meant = letters(&control);
        let resembles =
            |typed: String| typed.starts_with(&meant) || strsim::osa_distance(&typed, &meant) <= 2;
        if let Some(name) = vars.0.keys().find(|name| vars.get(name).is_some() && resembles(letters(name))) {
            let problem = format!(
                "no such setting; did you mean {control}? If it is another program's, set {control} too, if only to \"\""
            );
            return Err(ConfigError::new(name, problem));
        }
    }
    Ok(())
}

/// One toolset, or those that `default` or `all` stands for.
fn toolsets(item: &str) -> Result<Vec<Toolset>, ConfigError> {
    let defaults = Toolset::defaults();
    let single = Toolset::EVERY.iter().map(|toolset| (toolset.name(), std::slice::from_ref(toolset)));
    let choices: Vec<_> = single.chain([("default", &defaults[..]), ("all", Toolset::EVERY)]).collect();
    choose("PROXMOX_TOOLSETS", &item.replace('-', "_"), &choices).map(<[_]>::to_vec)
}

fn tool_name(item: &str, known: &[&'static str]) -> Result<&'static str, ConfigError> {
    let name = format!("proxmox_{}", item.to_ascii_lowercase().trim_start_matches("proxmox_"));
    let names: Vec<_> = known.iter().map(|name| (*name, *name)).collect();
    choose("PROXMOX_DISABLE_TOOLS", &name, &names)
}

fn protect_rule(item: &str) -> Result<ProtectRule, ConfigError> {
    let rule = match item.split_once(':') {
        Some((kind, tag)) if kind.eq_ignore_ascii_case("tag") => tag.parse().ok().map(ProtectRule::Tag),
        Some((kind, pool)) if kind.eq_ignore_ascii_case("pool") => pool.parse().ok().map(ProtectRule::Pool),
        _ => {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            // No guest has an id below 100, but 1-199 is a natural way to write the first hundred.
            let first = if first.parse::<u32>().is_ok_and(|id| id < 100) { "100" } else { first };
            let bounds = first.parse::<Vmid>().ok().zip(last.parse::<Vmid>().ok());
            bounds.filter(|(first, last)| first <= last).map(|(first, last)| ProtectRule::Ids(first..=last))
        }
    };
    rule.ok_or_else(|| {
        let forms = "a VMID (100 or more), a rising range (200-299), tag:NAME, pool:NAME";
        ConfigError::new("PROXMOX_PROTECT", format!("{} is not one of: {forms}", quoted(item)))
    })
}

impl fmt::Display for ProtectRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ids(ids) if ids.start() == ids.end() => write!(f, "{}", ids.start()),
            Self::Ids(ids) => write!(f, "{}-{}", ids.start(), ids.end()),
            Self::Tag(tag) => write!(f, "tag:{tag}"),
            Self::Pool(pool) => write!(f, "pool:{pool}"),
        }
    }
}
