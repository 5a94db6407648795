//! From the command line and the environment to a running engine.

mod environment;

use std::{collections::BTreeMap, process::ExitCode, sync::Arc};

use crate::{
    Config, Engine,
    config::{self, ConfigError, KnownNames, Settings},
    engine::Engines,
    tools,
};
pub(crate) use environment::ClusterSettings;
pub(crate) use environment::Environment;

fn known_names() -> KnownNames {
    KnownNames {
        tools: tools::ALL.iter().map(|tool| tool.name).collect(),
        health_rules: tools::health_rules().iter().map(|rule| rule.id).collect(),
    }
}

impl Config {
    pub fn from_vars(vars: &BTreeMap<String, String>) -> Result<Self, ConfigError> {
        Self::read(config::Vars(vars), &known_names())
    }
}

impl Engine {
    /// An engine with this crate's tools. Opens no connection.
    pub fn new(config: Config) -> Result<Arc<Self>, ConfigError> {
        Self::with_catalogue(config, tools::CATALOGUE)
    }
}

/// The flags that every binary takes. Each control overrides its variable.
#[derive(Clone, Debug, Default, clap::Args)]
pub(crate) struct Options {
    /// Use an embedded emulator of Proxmox: built-in clusters or cluster files, with commas between. Never reaches a real cluster
    #[cfg(feature = "demo")]
    #[arg(long, value_name = "NAME|FILE", num_args = 0..=1, default_missing_value = "homelab")]
    pub demo: Option<String>,
    /// Read clusters, clients and controls from this file [PROXMOX_CONFIG]
    #[arg(long, value_name = "FILE", value_parser = not_blank)]
    pub(crate) config: Option<String>,
    /// Use only this one of several clusters
    #[arg(long, value_name = "NAME")]
    pub(crate) cluster: Option<String>,
    /// Serve the config file's clients at http(s)://ADDR/mcp, in place of stdio. A bare port is one on loopback
    #[arg(long, value_name = "ADDR")]
    pub(crate) http: Option<String>,
    /// Allow plain HTTP on an address other than loopback, because a reverse proxy adds TLS
    #[arg(long, requires = "http")]
    pub(crate) http_behind_proxy: bool,
    /// Offer only the tools that read [PROXMOX_READ_ONLY]
    #[arg(long)]
    read_only: bool,
    /// Offer only these toolsets, such as core,firewall [PROXMOX_TOOLSETS]
    #[arg(long, value_name = "LIST")]
    toolsets: Vec<String>,
    /// Show the client every tool, or a few that lead to the rest: full or short [PROXMOX_TOOL_LIST]
    #[arg(long, value_name = "FORM", value_parser = not_blank)]
    tool_list: Option<String>,
    /// Leave out these tools [PROXMOX_DISABLE_TOOLS]
    #[arg(long, value_name = "LIST")]
    disable_tools: Vec<String>,
    /// Never change or enter these guests, such as 100,200-299,tag:prod,pool:infra [PROXMOX_PROTECT]
    #[arg(long, value_name = "LIST")]
    protect: Vec<String>,
    /// Ask the person at the client before these calls: off, destructive or write [PROXMOX_APPROVAL]
    #[arg(long, value_name = "LEVEL", value_parser = not_blank)]
    approval: Option<String>,
    /// Record every gated call in this file [PROXMOX_AUDIT_LOG]
    #[arg(long, value_name = "FILE", value_parser = not_blank)]
    audit_log: Option<String>,
}

/// A blank value counts as unset, and would lift the variable's restriction.
fn not_blank(text: &str) -> Result<String, &'static str> {
    let is_blank = text.chars().all(|c| c.is_whitespace() || matches!(c, '"' | '\''));
    if is_blank { Err("it is blank") } else { Ok(text.to_owned()) }
}

/// An engine, and the emulator that it talks to under `--demo`.
pub(crate) struct Launched {
    pub(crate) engines: Engines,
    _environment: Environment,
}

impl Options {
    /// No flag but `--demo`.
    pub(crate) fn with_demo(
        #[allow(unused_variables, reason = "without the emulator")] demo: Option<String>,
    ) -> Self {
        Self {
            #[cfg(feature = "demo")]
            demo,
            ..Self::default()
        }
    }

    /// For the command line, whose user is the operator: unless the variable chooses toolsets, `api` is on too.
    pub(crate) fn for_reading(&self) -> Self {
        let is_chosen = config::Vars(&self.vars()).get("PROXMOX_TOOLSETS").is_some();
        let toolsets = if is_chosen { self.toolsets.clone() } else { vec!["default,api".to_owned()] };
        Self { toolsets, ..self.clone() }
    }

    /// For `proxmox-mcp run`, which needs the toolset `jobs`. That is on, unless some setting may choose toolsets.
    pub(crate) fn for_a_run(&self) -> Self {
        let vars = self.vars();
        let is_chosen =
            ["PROXMOX_TOOLSETS", "PROXMOX_CONFIG"].iter().any(|name| config::Vars(&vars).get(name).is_some());
        let toolsets = if is_chosen { self.toolsets.clone() } else { vec!["default,jobs".to_owned()] };
        Self { toolsets, ..self.clone() }
    }

    /// The environment, with the flags laid over it.
    pub(crate) fn vars(&self) -> BTreeMap<String, String> {
        let mut vars = config::environment();
        let list = |items: &[String]| (!items.is_empty()).then(|| items.join(",") + ",");
        let flags = [
            ("PROXMOX_READ_ONLY", self.read_only.then(|| "1".to_owned())),
            ("PROXMOX_CONFIG", self.config.clone()),
            ("PROXMOX_TOOLSETS", list(&self.toolsets)),
            ("PROXMOX_TOOL_LIST", self.tool_list.clone()),
            ("PROXMOX_APPROVAL", self.approval.clone()),
            ("PROXMOX_AUDIT_LOG", self.audit_log.clone()),
        ];
        vars.extend(flags.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))));
        // These two add up instead: a flag must not lift a restriction that the environment names.
        for (name, items) in
            [("PROXMOX_DISABLE_TOOLS", &self.disable_tools), ("PROXMOX_PROTECT", &self.protect)]
        {
            if let Some(items) = list(items) {
                let named = config::Vars(&vars).get(name).unwrap_or_default().to_owned();
                vars.insert(name.to_owned(), items + &named);
            }
        }
        vars
    }

    pub(crate) async fn launch(&self) -> Result<Launched, ConfigError> {
        let environment = self.environment().await?;
        let engines = environment.engines()?;
        Ok(Launched { engines, _environment: environment })
    }

    /// Also starts the log.
    pub(crate) async fn environment(&self) -> Result<Environment, ConfigError> {
        let settings = self.settings()?;
        crate::log::start(
            config::log_level(&settings.vars(None))
                .map_err(|mistake| settings.locate(mistake, None, None))?,
        );
        Environment::start(settings, self).await
    }

    pub(crate) fn settings(&self) -> Result<Settings, ConfigError> {
        let vars = self.vars();
        config::check_names(config::Vars(&vars))?;
        Settings::read(vars, known_names())
    }
}

/// Runs a binary's work on one thread, which is all that waiting for Proxmox needs.
pub(crate) fn block_on(work: impl AsyncFnOnce() -> ExitCode + Send) -> ExitCode {
    crate::system::run_main(|| match tokio::runtime::Builder::new_current_thread().enable_all().build() {
        Ok(runtime) => {
            let code = runtime.block_on(work());
            // A thread may still be blocked on stdin, and nothing can wake it.
            runtime.shutdown_background();
            crate::log::flush();
            code
        }
        Err(cause) => {
            eprintln!("cannot start: {cause}");
            ExitCode::FAILURE
        }
    })
}
