//! The firewalls of the cluster, of a node and of a guest.

mod rules;

use std::fmt;

use super::common::prelude::*;
use crate::{
    engine::{Edit, Endpoint},
    pve::{PropertyString, is_on},
};
pub(super) use rules::{AddFirewallRule, DeleteFirewallRule, ListFirewallRules};

#[derive(Clone, Copy, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Level {
    Cluster,
    Node,
    Guest,
}

#[derive(Deserialize, JsonSchema)]
struct Scope {
    scope: Level,
    /// For scope node.
    node: Option<NodeName>,
    /// For scope guest.
    vmid: Option<Vmid>,
}

enum Firewall {
    Cluster,
    Node(NodeName),
    Guest(Guest),
}

impl Scope {
    /// An argument of a narrower scope is refused: ignoring it would change a wider firewall than was meant.
    async fn find(self, pve: &Reader) -> Result<Firewall> {
        let takes = match (self.scope, self.node, self.vmid) {
            (Level::Cluster, None, None) => return Ok(Firewall::Cluster),
            (Level::Node, Some(node), None) => return Ok(Firewall::Node(node)),
            (Level::Guest, _, Some(vmid)) => return Ok(Firewall::Guest(pve.guest(vmid).await?.0)),
            (Level::Cluster, ..) => "takes neither `node` nor `vmid`",
            (Level::Node, ..) => "needs `node`, and takes no `vmid`",
            (Level::Guest, ..) => "needs `vmid`",
        };
        Err(Error::input(format!("`scope` {} {takes}.", word(self.scope))))
    }
}

impl fmt::Display for Firewall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster => f.write_str("cluster"),
            Self::Node(node) => write!(f, "node {node}"),
            Self::Guest(guest) => write!(f, "{} {}", guest.kind.api_name(), guest.vmid),
        }
    }
}

impl Firewall {
    fn at(&self, part: &str) -> Endpoint {
        match self {
            Self::Cluster => api!["cluster", "firewall", part],
            Self::Node(node) => api!["nodes", node, "firewall", part],
            Self::Guest(guest) => guest.at(&["firewall", part]),
        }
    }

    fn reply(&self, more: Value) -> Value {
        merged(json!({ "scope": self.to_string() }), more)
    }

    /// A node's firewall is on unless its options say otherwise; the others are off.
    fn is_enabled_by(&self, options: &Value) -> bool {
        if options["enable"].is_null() { matches!(self, Self::Node(_)) } else { options.flag("enable") }
    }

    async fn warn_if_off(&self, pve: &Reader) {
        if pve.get(self.at("options")).await.is_ok_and(|options| !self.is_enabled_by(&options)) {
            pve.warn(format!(
                "No rule is in force while the {self} firewall is off; see proxmox_set_firewall_enabled."
            ));
        }
    }

    /// Warns of the switches, other than this firewall's own, that keep its rules from applying.
    async fn warn_if_bypassed(&self, pve: &Reader) {
        if !matches!(self, Self::Cluster) {
            Self::Cluster.warn_if_off(pve).await;
        }
        let Self::Guest(guest) = self else { return };
        let config = pve.get(guest.at(&["config"])).await.unwrap_or_default();
        for (key, nic) in config.as_object().into_iter().flatten() {
            let is_nic = key.strip_prefix("net").is_some_and(|number| number.parse::<u8>().is_ok());
            if is_nic
                && !PropertyString::parse(nic.as_str().unwrap_or_default()).get("firewall").is_some_and(is_on)
            {
                pve.warn(format!("{key} of {guest} is not filtered, because it lacks firewall=1."));
            }
        }
    }
}

/// A firewall's options and default policies.
#[derive(Deserialize, JsonSchema)]
pub(super) struct GetFirewallOptions {
    #[serde(flatten)]
    scope: Scope,
}

impl Query for GetFirewallOptions {
    const NAME: &str = "proxmox_get_firewall_options";
    const TOOLSET: Toolset = Toolset::Firewall;
    const EXAMPLE: &str = r#"{"scope": "guest", "vmid": 100}"#;

    async fn answer(self, pve: &Reader) -> Result<Value> {
        let firewall = self.scope.find(pve).await?;
        let options = pve.get(firewall.at("options")).await?;
        Ok(firewall.reply(json!({ "enabled": firewall.is_enabled_by(&options), "options": options })))
    }
}

/// Switches a firewall on or off. On, it drops inbound traffic that no rule accepts, which can lock you out.
#[derive(Deserialize, JsonSchema)]
pub(super) struct SetFirewallEnabled {
    #[serde(flatten)]
    scope: Scope,
    enable: bool,
}

impl Change for SetFirewallEnabled {
    const NAME: &str = "proxmox_set_firewall_enabled";
    const TOOLSET: Toolset = Toolset::Firewall;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"scope": "guest", "vmid": 100, "enable": true}"#;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let firewall = self.scope.find(pve).await?;
        let options = pve.get(firewall.at("options")).await?;
        let is_master_switch = matches!(firewall, Firewall::Cluster);
        let mut words = format!("Switch the {firewall} firewall {}", if self.enable { "on" } else { "off" });
        if self.enable {
            firewall.warn_if_bypassed(pve).await;
        }
        if self.enable && is_master_switch && options["policy_in"] != "ACCEPT" {
            let effect = "the API and SSH answer only the local network, the `management` IP set and what rules accept";
            words = format!("{words}, after which {effect}");
            pve.warn(format!("With this firewall on, {effect}."));
        }
        let edit =
            Edit { key: "enable".into(), old: options["enable"].clone(), new: u8::from(self.enable).into() };
        let endpoint =
            firewall.at("options").with("enable", self.enable).with("digest", options["digest"].as_str());
        let step = Step::put(endpoint, words).editing(vec![edit]);
        Ok(Plan::new([step], firewall.reply(json!({ "enabled": self.enable }))))
    }
}
