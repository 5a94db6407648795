//! The operator's controls, which no argument of a call can lift.

use std::{fmt, ops::RangeInclusive, path::PathBuf, time::Duration};

use super::{ConfigError, IgnoredFinding, Toolset, Vars, vars::choose};
use crate::{
    error::quoted,
    ids::{PoolId, Tag, Vmid},
    system,
};

/// How much harm a call can do, and so what the gate asks of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Read = 1,
    Write = 2,
    Destructive = 3,
}

#[derive(Clone, Debug)]
pub(crate) struct Controls {
    pub destructive_enabled: bool,
    pub read_only: bool,
    /// A tool must be in a toolset of each list.
    pub(crate) toolsets: Vec<Vec<Toolset>>,
    pub(crate) disabled_tools: Vec<&'static str>,
    /// A backup server must be in each list.
    pub(crate) backup_servers: Vec<Vec<String>>,
    /// `PROXMOX_TOOL_LIST=short`: the client is shown a few tools, and reaches the others through those.
    pub has_short_list: bool,
    pub protect: Vec<ProtectRule>,
    /// The lowest tier that a person must approve.
    pub approval_from: Option<Tier>,
    pub(crate) terminal_approval: Option<TerminalApproval>,
    pub audit_log: Option<PathBuf>,
    /// How long a call may take before it goes on as a job, whatever its arguments ask for.
    pub max_wait: Option<Duration>,
    /// The cluster is a rehearsal's copy. No setting turns this on.
    pub is_rehearsal: bool,
    pub ignored_findings: Vec<IgnoredFinding>,
}

/// What the controls may name.
pub(crate) struct KnownNames {
    pub tools: Vec<&'static str>,
    pub health_rules: Vec<&'static str>,
}

/// `PROXMOX_APPROVAL_VIA=terminal`.
#[derive(Clone, Debug)]
pub(crate) struct TerminalApproval {
    pub folder: PathBuf,
    /// How long a call waits for the answer.
    pub wait: Duration,
}

pub(crate) const ENABLE_DESTRUCTIVE: &str = "PROXMOX_ENABLE_DESTRUCTIVE";

#[derive(Clone, Debug)]
pub(crate) enum ProtectRule {
    Ids(RangeInclusive<Vmid>),
    Tag(Tag),
    /// Nested pools too.
    Pool(PoolId),
}

impl Controls {
    /// The restrictions of all `layers` together: none can lift another's.
    pub(super) fn read(layers: &[Vars], names: &KnownNames) -> Result<Self, ConfigError> {
        let approvals =
            [("off", None), ("destructive", Some(Tier::Destructive)), ("write", Some(Tier::Write))];
        let switches = in_each(layers, |vars| {
            Ok(vars.get(ENABLE_DESTRUCTIVE).map(|_| vars.permission(ENABLE_DESTRUCTIVE)))
        })?;
        let mut chosen =
            in_each(layers, |vars| Ok(vars.list("PROXMOX_TOOLSETS", toolsets)?.map(|lists| lists.concat())))?;
        if chosen.is_empty() {
            chosen.push(Toolset::defaults());
        }
        let disabled =
            in_each(layers, |vars| vars.list("PROXMOX_DISABLE_TOOLS", |item| tool_name(item, &names.tools)))?;
        let approval_from =
            in_each(layers, |vars| Ok(vars.choice("PROXMOX_APPROVAL", &approvals)?.flatten()))?;
        Ok(Self {
            destructive_enabled: switches.contains(&true) && !switches.contains(&false),
            read_only: in_each(layers, |vars| vars.restriction("PROXMOX_READ_ONLY").map(Some))?
                .contains(&true),
            toolsets: chosen,
            disabled_tools: disabled.concat(),
            backup_servers: in_each(layers, |vars| {
                vars.list(super::backup_servers::ALLOWED, |name| Ok(name.to_owned()))
            })?,
            has_short_list: has_short_list(layers)?,
            protect: in_each(layers, |vars| vars.list("PROXMOX_PROTECT", protect_rule))?.concat(),
            approval_from: approval_from.into_iter().min(),
            terminal_approval: TerminalApproval::read(layers)?,
            audit_log: audit_log(layers)?,
            max_wait: max_wait(layers)?,
            is_rehearsal: false,
            ignored_findings: in_each(layers, |vars| IgnoredFinding::read(vars, &names.health_rules))?
                .concat(),
        })
    }
}

/// The values of the layers that have one.
fn in_each<T>(
    layers: &[Vars],
    read: impl Fn(Vars) -> Result<Option<T>, ConfigError>,
) -> Result<Vec<T>, ConfigError> {
    layers.iter().filter_map(|vars| read(*vars).transpose()).collect()
}

/// It fits the server to a client and restricts nothing, so in a file the innermost value counts. The environment's
/// caps that, since it comes from the client that has started the server, and several clients may share one file.
fn max_wait(layers: &[Vars]) -> Result<Option<Duration>, ConfigError> {
    const NAME: &str = "PROXMOX_MAX_WAIT";
    let read = |vars: Vars| {
        let seconds = vars.get(NAME).map(|_| vars.number(NAME, "seconds", 0.1..=1e9, 0.0)).transpose()?;
        Ok(seconds.map(Duration::from_secs_f64))
    };
    let (environment, file) = layers.split_at(layers.len().min(1));
    Ok(in_each(environment, read)?.into_iter().chain(in_each(file, read)?.pop()).min())
}

/// Like [`max_wait`], it fits the server to a client: in a file the innermost value counts, and the environment can
/// shorten the list whatever the file says.
fn has_short_list(layers: &[Vars]) -> Result<bool, ConfigError> {
    let read = |vars: Vars| vars.choice("PROXMOX_TOOL_LIST", &[("full", false), ("short", true)]);
    let (environment, file) = layers.split_at(layers.len().min(1));
    let (in_environment, in_file) = (in_each(environment, read)?.pop(), in_each(file, read)?.pop());
    Ok(in_environment == Some(true) || in_file == Some(true))
}

fn audit_log(layers: &[Vars]) -> Result<Option<PathBuf>, ConfigError> {
    const NAME: &str = "PROXMOX_AUDIT_LOG";
    let mut paths = in_each(layers, |vars| Ok(vars.path(NAME)))?;
    paths.dedup();
    if let [first, _, ..] = &paths[..] {
        let problem =
            format!("these calls are recorded in {} already; name one log for them", first.display());
        return Err(ConfigError::new(NAME, problem));
    }
    Ok(paths.pop())
}

impl TerminalApproval {
    fn read(layers: &[Vars]) -> Result<Option<Self>, ConfigError> {
        const WAIT: &str = "PROXMOX_APPROVAL_WAIT";
        let ways = in_each(layers, |vars| {
            vars.choice("PROXMOX_APPROVAL_VIA", &[("client", false), ("terminal", true)])
        })?;
        let seconds =
            layers.iter().try_fold(45, |outer, vars| vars.number(WAIT, "seconds", 0..=600, outer))?;
        if !ways.contains(&true) {
            return Ok(None);
        }
        Ok(Some(Self { folder: Self::folder(layers)?, wait: Duration::from_secs(seconds) }))
    }

    /// What the operator types to answer the question with this code. The bundle holds only the server, in a folder
    /// that is on nobody's `PATH`.
    pub(crate) fn command(code: &str) -> String {
        let own = std::env::current_exe().unwrap_or_default();
        let is_alone =
            system::is_program(&own, "proxmox-mcp") && !system::program_beside_this("proxmoxctl").exists();
        let program = if is_alone { own.to_string_lossy() } else { "proxmoxctl".into() };
        system::command_line(&[&program, "approve", code])
    }

    pub(crate) fn folder(layers: &[Vars]) -> Result<PathBuf, ConfigError> {
        const NAME: &str = "PROXMOX_STATE_DIR";
        let named = layers.iter().rev().find_map(|vars| vars.path(NAME));
        let state = named.or_else(|| layers.first()?.state_folder());
        let state = state
            .ok_or_else(|| ConfigError::new(NAME, "not set, nor is HOME; approval in a terminal needs it"))?;
        Ok(state.join("approvals"))
    }
}

/// A misspelt name would leave its control off, with nothing to show for it.
pub(crate) fn check_names(vars: Vars) -> Result<(), ConfigError> {
    const CONTROLS: [&str; 7] =
        ["READ_ONLY", "TOOLSETS", "DISABLE_TOOLS", "PROTECT", "APPROVAL", "APPROVAL_VIA", "AUDIT_LOG"];
    let is_unknown = |name: &&String| !super::keys::is_variable(name) && vars.get(name).is_some();
    let letters = |name: &str| name.to_ascii_uppercase().replace(['_', '-', ' '], "").replacen("MCP", "", 1);
    let unset =
        CONTROLS.iter().map(|name| format!("PROXMOX_{name}")).filter(|name| !vars.0.contains_key(name));
    for control in unset {
        let meant = letters(&control);
        let resembles =
            |typed: String| typed.starts_with(&meant) || strsim::osa_distance(&typed, &meant) <= 2;
        if let Some(name) = vars.0.keys().filter(is_unknown).find(|name| resembles(letters(name))) {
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
