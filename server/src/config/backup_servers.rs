//! The backup servers: one that variables describe, and one for each section `[pbs.NAME]`.

use std::collections::BTreeMap;

use super::{ConfigError, Connection, Section, Vars, connection::EXTRA_ROOTS};
use crate::{error::quoted, pbs::USUAL_NAME, product::Product};

/// Narrows the backup servers that calls may use.
pub(super) const ALLOWED: &str = "PROXMOX_PBS_SERVERS";
/// An item of that list which names no server.
pub(super) const NONE: &str = "none";

/// The settings of one backup server, before they are read.
pub(crate) struct BackupServerSettings {
    pub name: String,
    /// Under the names `PROXMOX_PBS_URL` and so on, wherever they come from.
    pub vars: BTreeMap<String, String>,
    section: Option<Section>,
}

impl BackupServerSettings {
    /// A section inherits nothing from the variables, and one named `pbs` takes the place of their server.
    pub(crate) fn all(vars: Vars, sections: &[Section]) -> Vec<Self> {
        let is_set = |setting: &&str| vars.get(&Product::Pbs.variable(setting)).is_some();
        let is_described = ["URL", "TOKEN_ID", "TOKEN_SECRET", "TOKEN_SECRET_FILE"].iter().any(is_set)
            && sections.iter().all(|section| section.name != USUAL_NAME);
        let of_variables =
            is_described.then(|| Self { name: USUAL_NAME.to_owned(), vars: vars.0.clone(), section: None });
        let of_section = |section: &Section| {
            let renamed = |name: &str| name.replacen("PROXMOX_", "PROXMOX_PBS_", 1);
            let own = section.vars.iter().map(|(name, value)| (renamed(name), value.clone()));
            let roots =
                vars.path(EXTRA_ROOTS).map(|path| (EXTRA_ROOTS.to_owned(), path.display().to_string()));
            Self {
                name: section.name.clone(),
                vars: own.chain(roots).collect(),
                section: Some(section.clone()),
            }
        };
        of_variables.into_iter().chain(sections.iter().map(of_section)).collect()
    }

    pub(crate) fn has_section(&self) -> bool {
        self.section.is_some()
    }

    pub(crate) fn connection(&self) -> Result<Connection, ConfigError> {
        Connection::read(Vars(&self.vars), Product::Pbs).map_err(|mistake| match &self.section {
            Some(section) => {
                section.blame(ConfigError::new(&mistake.variable.replacen("_PBS_", "_", 1), mistake.problem))
            }
            None => mistake,
        })
    }
}

/// A misspelt name would leave a client without its server, with nothing to show for it.
pub(super) fn check_allowed(vars: Vars, servers: &[&str]) -> Result<(), ConfigError> {
    let known = |name: &str| match name == NONE || servers.contains(&name) {
        true => Ok(()),
        false => {
            let names = [servers, &[NONE]].concat().join(", ");
            Err(ConfigError::new(ALLOWED, format!("{} is not one of: {names}", quoted(name))))
        }
    };
    vars.list(ALLOWED, known).map(drop)
}
