//! The settings of one cluster and client: the environment, then the file's top, the cluster's section and the client's.

use std::collections::BTreeMap;

use super::{
    BackupServerSettings, Config, ConfigError, Controls, KnownNames, Section, Vars, backup_servers,
    controls::ENABLE_DESTRUCTIVE,
    file::File,
    keys::{self, Scope},
};

pub(crate) struct Settings {
    environment: BTreeMap<String, String>,
    file: File,
    names: KnownNames,
}

impl Settings {
    pub(crate) fn read(
        environment: BTreeMap<String, String>,
        names: KnownNames,
    ) -> Result<Self, ConfigError> {
        let vars = Vars(&environment);
        let file =
            vars.path("PROXMOX_CONFIG").map(|path| File::read(&path, vars)).transpose()?.unwrap_or_default();
        let settings = Self { environment, file, names };
        // Outermost first, so that a mistake is blamed on the section that has it. Unused sections are checked too.
        if Vars(&settings.environment).get("PROXMOX_CONFIG").is_some() {
            settings.controls(None, None)?;
            settings
                .clusters()
                .iter()
                .try_for_each(|cluster| settings.controls(Some(cluster), None).map(drop))?;
            settings
                .clients()
                .iter()
                .try_for_each(|client| settings.controls(None, Some(client)).map(drop))?;
        }
        Ok(settings)
    }

    pub(crate) fn clusters(&self) -> &[Section] {
        &self.file.clusters
    }

    pub(crate) fn clients(&self) -> &[Section] {
        &self.file.clients
    }

    /// The variables for `cluster`, or without one for the server as a whole. The innermost value wins, so the
    /// controls are not to be read from these.
    pub(crate) fn vars(&self, cluster: Option<&Section>) -> BTreeMap<String, String> {
        let is_inherited = |name: &str| {
            cluster.is_none()
                || !keys::is_variable(name)
                || keys::scope_of(&keys::key_of(name)) != Some(Scope::OneCluster)
        };
        let inherited = self.environment.iter().filter(|(name, _)| is_inherited(name));
        let own = self.sections(cluster, None).flat_map(|section| &section.vars);
        inherited.chain(own).map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    /// Those that `vars` describe, and those of the file's sections.
    pub(crate) fn backup_servers(&self, vars: &BTreeMap<String, String>) -> Vec<BackupServerSettings> {
        BackupServerSettings::all(Vars(vars), &self.file.backup_servers)
    }

    /// `vars` are those of [`Self::vars`], or the demo's in their place.
    pub(crate) fn config(
        &self,
        vars: &BTreeMap<String, String>,
        backup_servers: &[BackupServerSettings],
        cluster: Option<&Section>,
        client: Option<&Section>,
    ) -> Result<Config, ConfigError> {
        let (controls, mut vars) = (self.controls(cluster, client)?, vars.clone());
        vars.extend(client.into_iter().flat_map(|client| client.vars.clone()));
        Config::with_controls(Vars(&vars), controls, backup_servers)
            .map_err(|mistake| self.locate(mistake, cluster, client))
    }

    fn controls(&self, cluster: Option<&Section>, client: Option<&Section>) -> Result<Controls, ConfigError> {
        let servers = self.backup_servers(&self.vars(None));
        let mut servers: Vec<_> = servers.iter().map(|server| server.name.as_str()).collect();
        if servers.is_empty() {
            // The demo's has this name.
            servers.push(crate::pbs::USUAL_NAME);
        }
        let read = |client| {
            let sections = self.sections(cluster, client).map(|section| Vars(&section.vars));
            let layers: Vec<_> = std::iter::once(Vars(&self.environment)).chain(sections).collect();
            let named = layers.iter().try_for_each(|vars| backup_servers::check_allowed(*vars, &servers));
            named
                .and_then(|()| Controls::read(&layers, &self.names))
                .map_err(|mistake| self.locate(mistake, cluster, client))
        };
        let mut controls = read(client)?;
        if let Some(client) = client {
            // A client's section must agree, and cannot turn it on by itself.
            controls.destructive_enabled =
                read(None)?.destructive_enabled && Vars(&client.vars).permission(ENABLE_DESTRUCTIVE);
        }
        Ok(controls)
    }

    /// Gives a mistake the file, line and key of the value that counts, if that is in the file.
    pub(crate) fn locate(
        &self,
        mistake: ConfigError,
        cluster: Option<&Section>,
        client: Option<&Section>,
    ) -> ConfigError {
        let is_clusters_own = keys::scope_of(&keys::key_of(&mistake.variable)) == Some(Scope::OneCluster);
        match (self.sections(cluster, client).rev().find_map(|section| section.locate(&mistake)), cluster) {
            (Some(located), _) => located,
            (None, Some(cluster)) if is_clusters_own => cluster.blame(mistake),
            (None, _) => mistake,
        }
    }

    fn sections<'a>(
        &'a self,
        cluster: Option<&'a Section>,
        client: Option<&'a Section>,
    ) -> impl DoubleEndedIterator<Item = &'a Section> {
        [Some(&self.file.top), cluster, client].into_iter().flatten()
    }
}
