//! Which toolsets the token's privileges allow.

use std::collections::BTreeSet;

use clap::ValueEnum;
use serde::Serialize;

use super::report::{Finding, Status};
use crate::{
    cli::privileges::{Ability, Level, Major, held_everywhere},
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

pub(super) async fn check(pve: &Reader, major: Major) -> Result<(Finding, Vec<Allowance>)> {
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
    Ok((held.verdict(pve.token_id(), major), Toolset::defaults().into_iter().filter_map(allowance).collect()))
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

    fn verdict(&self, token: &str, major: Major) -> Finding {
        let is_reached = |level: &&Level| level.privileges(major).is_subset(&self.everywhere);
        if let Some(level) = Level::value_variants().iter().rfind(is_reached) {
            return Finding::ok(format!("The token holds all of level `{}`.", level.name()));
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
