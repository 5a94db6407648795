//! The clusters that the settings lead to, and an engine for each client on each.

use std::{collections::BTreeMap, sync::Arc};

use super::Options;
use crate::{
    Config, Engine,
    config::{BackupServerSettings, ConfigError, Section, Settings, http::HttpClient},
    engine::{Client, Cluster, Engines, Policy},
    error::quoted,
    tools,
};

/// The variables that count, and the emulators that they lead to under `--demo`.
pub(crate) struct Environment {
    pub(crate) settings: Arc<Settings>,
    /// Never empty.
    pub(crate) clusters: Vec<ClusterSettings>,
    pub(crate) clients: Vec<HttpClient>,
}

pub(crate) struct ClusterSettings {
    /// A cluster that only variables describe has none.
    pub name: Option<String>,
    pub vars: BTreeMap<String, String>,
    pub backup_servers: Vec<BackupServerSettings>,
    settings: Arc<Settings>,
    section: Option<Section>,
    #[cfg(feature = "demo")]
    _demo: Option<crate::demo::Demo>,
}

impl Environment {
    pub(super) async fn start(settings: Settings, options: &Options) -> Result<Self, ConfigError> {
        let settings = Arc::new(settings);
        let mut clusters = ClusterSettings::all(&settings, options).await?;
        let of_file = settings.clusters().iter().map(|section| &*section.name);
        let names: Vec<_> = clusters.iter().filter_map(|cluster| cluster.name.as_deref()).collect();
        let clients =
            HttpClient::read_all(settings.clients(), &Vec::from_iter(of_file.chain(names.clone())))?;
        let known = if names.is_empty() {
            "none has a name".to_owned()
        } else {
            format!("only {}", names.join(", "))
        };
        clusters.retain(|cluster| options.cluster.is_none() || cluster.name == options.cluster);
        if clusters.is_empty() {
            let name = quoted(options.cluster.as_deref().unwrap_or_default());
            return Err(ConfigError::new("--cluster", format!("there is no cluster {name}; {known}")));
        }
        Ok(Self { settings, clusters, clients })
    }

    /// For the one client on stdio.
    pub(super) fn engines(&self) -> Result<Engines, ConfigError> {
        let connected = self.connect()?;
        engines_of(Client::on_stdio(connected.len()), None, connected.iter().collect(), &connected)
    }

    /// In the order of [`Self::clients`].
    pub(crate) fn engines_of_clients(&self) -> Result<Vec<Engines>, ConfigError> {
        let connected = self.connect()?;
        let engines = |client: &HttpClient| {
            let may_use = |name: &Option<String>| {
                client
                    .clusters
                    .as_ref()
                    .is_none_or(|listed| name.as_ref().is_some_and(|name| listed.contains(name)))
            };
            let own: Vec<_> = connected.iter().filter(|(cluster, _)| may_use(&cluster.name)).collect();
            let (name, writes) = (client.section.name.clone(), client.most_writes_per_minute);
            engines_of(
                Client::new(Some(name), own.len(), client.most_calls_in_flight, Some(writes)),
                Some(&client.section),
                own,
                &connected,
            )
        };
        self.clients.iter().map(engines).collect()
    }

    /// Opens no connection.
    fn connect(&self) -> Result<Vec<Connected<'_>>, ConfigError> {
        let connected = self.clusters.iter().map(|cluster| {
            let Config { connection, backup_servers, ssh, timeout, controls, .. } = cluster.config(None)?;
            let shared = Cluster::new(cluster.name.clone(), connection, backup_servers, ssh, timeout);
            Ok((cluster, Arc::new(shared.protecting(controls.protect))))
        });
        connected.collect()
    }
}

type Connected<'a> = (&'a ClusterSettings, Arc<Cluster>);

fn engines_of(
    client: Client,
    section: Option<&Section>,
    clusters: Vec<&Connected>,
    all: &[Connected],
) -> Result<Engines, ConfigError> {
    let client = Arc::new(client);
    let is_open = |cluster: &Arc<Cluster>| clusters.iter().any(|(_, own)| Arc::ptr_eq(own, cluster));
    let all: Vec<_> = all.iter().map(|(_, cluster)| (cluster.clone(), is_open(cluster))).collect();
    let mut engines = clusters.into_iter().map(|(settings, cluster)| {
        let config = settings.config(section)?;
        let policy = Policy::new(client.clone(), config.controls, config.result_budget)
            .map_err(|mistake| settings.settings.locate(mistake, settings.section.as_ref(), section))?;
        Ok(Engine::from_parts(cluster.clone(), &all, policy, tools::CATALOGUE))
    });
    let first = engines.next().unwrap_or_else(|| {
        let mistake = ConfigError::new("PROXMOX_CLUSTERS", "none of them is being served");
        Err(section.into_iter().fold(mistake, |mistake, section| section.blame(mistake)))
    });
    Ok(Engines::new(first?, engines.collect::<Result<Vec<_>, ConfigError>>()?))
}

impl ClusterSettings {
    async fn all(
        settings: &Arc<Settings>,
        #[allow(unused_variables, reason = "without the emulator")] options: &Options,
    ) -> Result<Vec<Self>, ConfigError> {
        #[cfg(feature = "demo")]
        if let Some(list) = &options.demo {
            return Self::emulated(settings, list).await;
        }
        let named: Vec<_> =
            settings.clusters().iter().map(|section| Self::new(settings, Some(section))).collect();
        Ok(if named.is_empty() { vec![Self::new(settings, None)] } else { named })
    }

    fn new(settings: &Arc<Settings>, section: Option<&Section>) -> Self {
        let vars = settings.vars(section);
        Self {
            name: section.map(|section| section.name.clone()),
            backup_servers: settings.backup_servers(&vars),
            vars,
            settings: settings.clone(),
            section: section.cloned(),
            #[cfg(feature = "demo")]
            _demo: None,
        }
    }

    /// A section of the same name gives an emulated cluster its controls, and nothing that leads to a host.
    #[cfg(feature = "demo")]
    async fn emulated(settings: &Arc<Settings>, list: &str) -> Result<Vec<Self>, ConfigError> {
        let (named, mut clusters) = (crate::demo::clusters_in(list)?, Vec::new());
        let needs_names =
            named.len() > 1 || !settings.clients().is_empty() || !settings.clusters().is_empty();
        for (name, source) in named {
            let real = Self::new(settings, settings.clusters().iter().find(|section| section.name == name));
            let (demo, mut vars) =
                (crate::demo::Demo::start(source).await?, crate::config::without_connection(&real.vars));
            vars.extend(demo.vars());
            let backup_servers = BackupServerSettings::all(crate::config::Vars(&vars), &[]);
            clusters.push(Self {
                name: needs_names.then_some(name),
                vars,
                backup_servers,
                _demo: Some(demo),
                ..real
            });
        }
        Ok(clusters)
    }

    /// `None` for a cluster that the config file has no section for.
    pub(crate) fn section_name(&self) -> Option<&str> {
        self.section.as_ref().map(|section| section.name.as_str())
    }

    pub(crate) fn config(&self, client: Option<&Section>) -> Result<Config, ConfigError> {
        self.settings.config(&self.vars, &self.backup_servers, self.section.as_ref(), client)
    }

    pub(crate) fn locate(&self, mistake: ConfigError) -> ConfigError {
        self.settings.locate(mistake, self.section.as_ref(), None)
    }
}
