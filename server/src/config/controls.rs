//! The operator's controls, which no argument of a call can lift.

use std::{fmt, ops::RangeInclusive, path::PathBuf};

use super::{ConfigError, Vars, vars::choose};
use crate::{
    engine::{Tier, Tool, Toolset},
    error::quoted,
    ids::{PoolId, Tag, Vmid},
    tools,
};

#[derive(Debug)]
pub struct Controls {
    pub destructive_enabled: bool,
    pub read_only: bool,
    toolsets: Option<Vec<Toolset>>,
    disabled_tools: Vec<&'static str>,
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
    pub(super) fn read(vars: Vars) -> Result<Self, ConfigError> {
        let approvals =
            [("off", None), ("destructive", Some(Tier::Destructive)), ("write", Some(Tier::Write))];
        let toolsets = Toolset::ALL.map(|toolset| (toolset.name(), toolset));
        Ok(Self {
            destructive_enabled: vars.permission("PROXMOX_ENABLE_DESTRUCTIVE"),
            read_only: vars.restriction("PROXMOX_READ_ONLY")?,
            toolsets: vars.list("PROXMOX_TOOLSETS", |item| choose("PROXMOX_TOOLSETS", item, &toolsets))?,
            disabled_tools: vars.list("PROXMOX_DISABLE_TOOLS", tool_name)?.unwrap_or_default(),
            protect: vars.list("PROXMOX_PROTECT", protect_rule)?.unwrap_or_default(),
            approval_from: vars.choice("PROXMOX_APPROVAL", &approvals)?.flatten(),
            audit_log: vars.path("PROXMOX_AUDIT_LOG"),
        })
    }

    /// The variable that leaves `tool` out, if one does.
    pub fn leaves_out(&self, tool: &Tool) -> Option<&'static str> {
        if self.disabled_tools.contains(&tool.name) {
            return Some("PROXMOX_DISABLE_TOOLS");
        }
        let chosen = self.toolsets.as_ref()?;
        (!chosen.iter().any(|toolset| toolset.holds(tool))).then_some("PROXMOX_TOOLSETS")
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

fn tool_name(item: &str) -> Result<&'static str, ConfigError> {
    let name = format!("proxmox_{}", item.to_ascii_lowercase().trim_start_matches("proxmox_"));
    let names: Vec<_> = tools::ALL.iter().map(|tool| (tool.name, tool.name)).collect();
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
