//! Which toolsets the token's privileges allow.

use std::collections::BTreeSet;

use clap::ValueEnum;
use serde::Serialize;

use super::report::{Finding, Status};
use crate::{
    cli::privileges::{Ability, Level, Major, held_everywhere},
    config::IgnoredFinding,
    engine::{Reader, Toolset, api},
    error::Result,
    pve::grant_advice,
};

#[derive(Serialize)]
pub(super) struct Allowance {
    pub toolset: &'static str,
    /// `all`, `part` or `none`.
    allowed: &'static str,
    cannot: Vec<Lack>,
}

#[derive(Serialize)]
struct Lack {
    ability: &'static str,
    missing: Vec<&'static str>,
    /// Each is held somewhere, such as on one pool.
    held_on_some_paths: bool,
}

struct Held {
    everywhere: BTreeSet<&'static str>,
    somewhere: BTreeSet<String>,
}

pub(super) async fn check(
    pve: &Reader,
    listed: &[Toolset],
    major: Major,
) -> Result<(Finding, Vec<Allowance>)> {
    let held = Held::read(pve, major).await?;
    let allowance = |toolset: Toolset| {
        let abilities: Vec<_> = major.abilities().filter(|ability| ability.toolset == toolset).collect();
        let cannot: Vec<_> = abilities.iter().filter_map(|ability| held.lack(ability)).collect();
        let allowed = match cannot.len() {
            0 => "all",
            count if count < abilities.len() || cannot.iter().any(|lack| lack.held_on_some_paths) => "part",
            _ => "none",
        };
        (!abilities.is_empty()).then_some(Allowance { toolset: toolset.name(), allowed, cannot })
    };
    let allowances: Vec<_> = listed.iter().copied().filter_map(allowance).collect();
    let finding = unusable_choice(&allowances, pve.token_id()).unwrap_or_else(|| held.verdict(pve, major));
    Ok((finding, allowances))
}

/// A narrow token beside the default toolsets is a usual set-up. One that cannot use a toolset which the operator has
/// turned on is a mistake.
fn unusable_choice(allowances: &[Allowance], token: &str) -> Option<Finding> {
    let defaults = Toolset::defaults();
    let is_chosen =
        |allowance: &&Allowance| defaults.iter().all(|toolset| toolset.name() != allowance.toolset);
    let unusable: Vec<_> =
        allowances.iter().filter(is_chosen).filter(|allowance| allowance.allowed == "none").collect();
    if unusable.is_empty() {
        return None;
    }
    let names: Vec<_> = unusable.iter().map(|allowance| format!("`{}`", allowance.toolset)).collect();
    let detail = format!("The token can use no tool of {}, which the settings turn on.", names.join(" or "));
    let missing: BTreeSet<_> =
        unusable.iter().flat_map(|allowance| &allowance.cannot).flat_map(|lack| &lack.missing).collect();
    let finding = Finding::new(Status::Failed, detail)
        .fix("Leave that out of PROXMOX_TOOLSETS, or grant what it needs.");
    Some(
        missing
            .into_iter()
            .fold(finding, |finding, privilege| finding.fix(grant_advice(token, "/", privilege))),
    )
}

impl Held {
    async fn read(pve: &Reader, major: Major) -> Result<Self> {
        let everywhere = held_everywhere(pve, major).await?;
        let by_path = pve.get(api!["access", "permissions"]).await?;
        let on_paths = by_path.as_object().into_iter().flatten().filter_map(|(_, held)| held.as_object());
        Ok(Self { everywhere, somewhere: on_paths.flat_map(|held| held.keys().cloned()).collect() })
    }

    fn lack(&self, ability: &Ability) -> Option<Lack> {
        let missing: Vec<_> = ability.privileges().filter(|name| !self.everywhere.contains(name)).collect();
        let held_on_some_paths = missing.iter().all(|name| self.somewhere.contains(*name));
        (!missing.is_empty()).then_some(Lack { ability: ability.words, missing, held_on_some_paths })
    }

    fn verdict(&self, pve: &Reader, major: Major) -> Finding {
        let token = pve.token_id();
        let is_reached = |level: &&Level| level.privileges(major).is_subset(&self.everywhere);
        if let Some(level) = Level::value_variants().iter().rfind(is_reached) {
            let finding = Finding::ok(format!("The token holds all of level `{}`.", level.name()));
            let entry = IgnoredFinding::UNLISTED_DISKS;
            let is_accepted = pve.ignored_findings().iter().any(|given| given.is(entry));
            if self.everywhere.contains("VM.Config.Disk") || is_accepted {
                return finding;
            }
            return finding
                .fix("It cannot list guests' disks, so health stays `incomplete`. To do without the check that they exist:")
                .fix(format!("  export PROXMOX_HEALTH_IGNORE='{entry}'"));
        }
        let recipe =
            "`proxmoxctl token-recipe read` prints the commands for a token that sees the whole cluster.";
        if !self.somewhere.contains("VM.Audit") {
            let detail = "The token sees no guest. A new one holds no privileges, whatever its user holds.";
            return Finding::new(Status::Failed, detail)
                .fix(recipe)
                .fix(grant_advice(token, "/vms", "VM.Audit"));
        }
        let missing = Vec::from_iter(&Level::Read.privileges(major) - &self.everywhere).join(", ");
        let detail =
            format!("Proxmox hides some things from this token, which lacks {missing} on some paths or all.");
        Finding::new(Status::Warning, detail).fix(recipe)
    }
}

impl Allowance {
    pub(super) fn is_whole(&self) -> bool {
        self.cannot.is_empty()
    }

    pub(super) fn rows(&self) -> Vec<Vec<String>> {
        let mut lacks = self.cannot.iter().map(|lack| {
            let (scope, verb) =
                if lack.held_on_some_paths { (" everywhere", "only some paths have") } else { ("", "needs") };
            format!("{}{scope} ({verb} {})", lack.ability, lack.missing.join(", "))
        });
        let first = vec![self.toolset.to_owned(), self.allowed.to_owned(), lacks.next().unwrap_or_default()];
        std::iter::once(first).chain(lacks.map(|lack| vec![String::new(), String::new(), lack])).collect()
    }
}
