//! How guests are reached. Only names are read here: keys and host lists are opened when a connection needs them.

use std::{collections::BTreeMap, fmt, net::IpAddr, path::PathBuf};

use url::{Host, Url};

use super::{ConfigError, Vars};
use crate::{error::quoted, ids::Vmid};

pub(crate) const SSH_PORT: u16 = 22;
/// OpenSSH's defaults for `UserKnownHostsFile` and `GlobalKnownHostsFile`.
const USERS_LISTS: [&str; 2] = [".ssh/known_hosts", ".ssh/known_hosts2"];
const GLOBAL_LISTS: [&str; 2] = ["ssh_known_hosts", "ssh_known_hosts2"];

#[derive(Clone, Debug)]
pub(crate) struct Ssh {
    /// `PROXMOX_SSH_HOST`: a node, and the way to the others.
    pub entry: SshLogin,
    /// Nodes that are dialled directly, by lower-case name.
    pub nodes: BTreeMap<String, SshAddress>,
    pub vm_jump: bool,
    /// Whether commands in VMs go through the guest agent instead.
    pub use_guest_agent: bool,
    pub max_output_bytes: usize,
    pub host_keys: HostKeyFiles,
    pub agent_socket: Option<PathBuf>,
    /// No connection may be opened at all, as in a rehearsal. No setting turns this on.
    pub is_off: bool,
    is_host_set: bool,
    any_vm: VmLogin,
    vms: BTreeMap<Vmid, VmLogin>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SshLogin {
    pub address: SshAddress,
    pub user: String,
    pub key: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SshAddress {
    /// In lower case, and without brackets.
    pub host: String,
    pub port: u16,
}

/// What is set for a VM. Without a host, its agent is asked for one.
#[derive(Clone, Debug)]
pub(crate) struct VmLogin {
    pub host: Option<String>,
    pub port: u16,
    pub user: String,
    pub key: Option<PathBuf>,
}

#[derive(Clone, Debug)]
pub(crate) struct HostKeyFiles {
    /// The user's own lists, which are never written.
    pub known: Vec<PathBuf>,
    /// The machine's lists, which are never written either.
    pub global: Vec<PathBuf>,
    pub remembered: Option<PathBuf>,
    pub strict: bool,
}

impl Ssh {
    pub(super) fn read(vars: Vars, api: &Url) -> Result<Self, ConfigError> {
        let in_home = |below| vars.path("HOME").map(|home| home.join(below));
        let of_machine = |name| crate::system::ssh_folder(vars.0).map(|folder| folder.join(name));
        let api_host = api.host().map(bare).unwrap_or_default();
        let defaults =
            VmLogin { host: None, port: SSH_PORT, user: "root".into(), key: in_home(".ssh/id_ed25519") };
        let node = defaults.overridden(vars, "PROXMOX_SSH")?;
        let any_vm = VmLogin {
            user: vars.get("PROXMOX_VM_SSH_USER").unwrap_or(&node.user).into(),
            key: vars.path("PROXMOX_VM_SSH_KEY").or(node.key.clone()),
            ..defaults
        };
        let backends = [("ssh", false), ("guest-agent", true), ("agent", true)];
        Ok(Self {
            entry: node.at(node.host.clone().unwrap_or(api_host)),
            nodes: vars.list(NODES, node_address)?.into_iter().flatten().collect(),
            vm_jump: vars.restriction("PROXMOX_VM_SSH_JUMP")?,
            use_guest_agent: vars.choice("PROXMOX_EXEC_BACKEND", &backends)?.unwrap_or(false),
            max_output_bytes: vars.number("PROXMOX_SSH_MAX_OUTPUT_BYTES", "bytes", 1..=1 << 30, 1 << 20)?,
            host_keys: HostKeyFiles {
                known: match vars.path("PROXMOX_SSH_KNOWN_HOSTS") {
                    Some(named) => vec![named],
                    None => USERS_LISTS.into_iter().filter_map(in_home).collect(),
                },
                global: match vars.path("PROXMOX_SSH_GLOBAL_KNOWN_HOSTS") {
                    Some(named) => vec![named],
                    None => GLOBAL_LISTS.into_iter().filter_map(of_machine).collect(),
                },
                remembered: vars.state_folder().map(|folder| folder.join("known_hosts")),
                strict: vars.choice("PROXMOX_SSH_HOST_KEYS", &[("accept-new", false), ("strict", true)])?
                    == Some(true),
            },
            agent_socket: vars.path("SSH_AUTH_SOCK"),
            vms: single_vms(vars, &any_vm)?,
            is_off: false,
            is_host_set: node.host.is_some(),
            any_vm,
        })
    }

    /// [`Self::entry`] while the API answers at `api`, which it follows unless the operator has named a host.
    pub(crate) fn entry_at(&self, api: &Url) -> SshLogin {
        let mut entry = self.entry.clone();
        if let Some(host) = api.host().filter(|_| !self.is_host_set) {
            entry.address.host = bare(host);
        }
        entry
    }

    pub(crate) fn vm(&self, vmid: Vmid) -> &VmLogin {
        self.vms.get(&vmid).unwrap_or(&self.any_vm)
    }
}

impl VmLogin {
    pub(crate) fn at(&self, host: String) -> SshLogin {
        SshLogin {
            address: SshAddress { host, port: self.port },
            user: self.user.clone(),
            key: self.key.clone(),
        }
    }

    /// With whichever of `_HOST`, `_PORT`, `_USER` and `_KEY` are set after `prefix`.
    fn overridden(&self, vars: Vars, prefix: &str) -> Result<Self, ConfigError> {
        let name = |suffix| format!("{prefix}_{suffix}");
        let typed = vars.get(&name("HOST")).map(|value| address(&name("HOST"), value)).transpose()?;
        let port = typed.as_ref().map_or(self.port, |typed| typed.port);
        Ok(Self {
            host: typed.map(|typed| typed.host),
            port: vars.number(&name("PORT"), "a port", 1..=u16::MAX, port)?,
            user: vars.get(&name("USER")).unwrap_or(&self.user).into(),
            key: vars.path(&name("KEY")).or(self.key.clone()),
        })
    }
}

fn single_vms(vars: Vars, any_vm: &VmLogin) -> Result<BTreeMap<Vmid, VmLogin>, ConfigError> {
    let mut vms = BTreeMap::new();
    for name in vars.0.keys() {
        let Some((id, suffix)) = name.strip_prefix("PROXMOX_VM_").and_then(|rest| rest.split_once("_SSH_"))
        else {
            continue;
        };
        let Some(vmid) = id.parse().ok().filter(|_| ["HOST", "PORT", "USER", "KEY"].contains(&suffix)) else {
            return Err(ConfigError::new(name, "expected PROXMOX_VM_<vmid>_SSH_HOST, _PORT, _USER or _KEY"));
        };
        vms.insert(vmid, any_vm.overridden(vars, &format!("PROXMOX_VM_{id}_SSH"))?);
    }
    Ok(vms)
}

const NODES: &str = "PROXMOX_SSH_NODES";

fn node_address(item: &str) -> Result<(String, SshAddress), ConfigError> {
    let Some((node, value)) = item.split_once('=').filter(|(node, _)| !node.is_empty()) else {
        return Err(ConfigError::new(NODES, format!("{} is not node=host[:port]", quoted(item))));
    };
    Ok((node.to_lowercase(), address(NODES, value)?))
}

fn address(name: &str, value: &str) -> Result<SshAddress, ConfigError> {
    if let Ok(ip) = value.parse::<IpAddr>() {
        return Ok(SshAddress { host: ip.to_string(), port: SSH_PORT });
    }
    let url = Url::parse(&format!("ssh://{}", value.trim_start_matches("ssh://"))).ok();
    let url = url.filter(|url| url.username().is_empty() && matches!(url.path(), "" | "/"));
    let parsed = url
        .and_then(|url| Some(SshAddress { host: bare(url.host()?), port: url.port().unwrap_or(SSH_PORT) }));
    parsed.ok_or_else(|| {
        ConfigError::new(name, "expected a host name or address, perhaps with :port, and no user")
    })
}

fn bare(host: Host<&str>) -> String {
    host.to_string().trim_matches(['[', ']']).to_lowercase()
}

/// As known_hosts files write it.
impl fmt::Display for SshAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.port {
            SSH_PORT => f.write_str(&self.host),
            port => write!(f, "[{}]:{port}", self.host),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(vars: &[(&str, &str)]) -> Result<Ssh, ConfigError> {
        let vars = vars.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        Ssh::read(Vars(&vars), &"https://[fd00::1]:8006".parse().unwrap())
    }

    #[test]
    fn defaults_follow_the_url_and_the_home_folder() {
        let ssh = read(&[("HOME", "/home/me")]).unwrap();
        assert_eq!((ssh.entry.address.to_string().as_str(), ssh.entry.user.as_str()), ("fd00::1", "root"));
        assert_eq!(ssh.entry.key, Some("/home/me/.ssh/id_ed25519".into()));
        assert_eq!(ssh.host_keys.known[0], PathBuf::from("/home/me/.ssh/known_hosts"));
        assert_eq!(ssh.host_keys.global[0], PathBuf::from("/etc/ssh/ssh_known_hosts"));
        assert_eq!(ssh.host_keys.remembered, Some("/home/me/.local/state/proxmox-mcp/known_hosts".into()));
    }

    #[test]
    fn a_vm_inherits_user_and_key_but_not_the_nodes_port() {
        let ssh = read(&[
            ("PROXMOX_SSH_PORT", "2222"),
            ("PROXMOX_SSH_KEY", "/node"),
            ("PROXMOX_VM_SSH_USER", "debian"),
            ("PROXMOX_VM_100_SSH_HOST", " Web.Example:2200 "),
            ("PROXMOX_VM_101_SSH_KEY", "/own"),
            ("PROXMOX_SSH_NODES", "PVE2=[fd00::2]:23, pve3=b.example"),
        ])
        .unwrap();
        let vm = |id: &str| {
            let VmLogin { host, port, user, key } = ssh.vm(id.parse().unwrap()).clone();
            format!("{user} {host:?} {port} {}", key.unwrap().display())
        };
        assert_eq!(vm("100"), r#"debian Some("web.example") 2200 /node"#);
        assert_eq!(vm("101"), "debian None 22 /own");
        assert_eq!(vm("102"), "debian None 22 /node");
        assert_eq!(
            [&ssh.nodes["pve2"], &ssh.nodes["pve3"]].map(ToString::to_string),
            ["[fd00::2]:23", "b.example"]
        );
    }

    #[test]
    fn a_mistyped_value_names_its_variable() {
        for (name, value) in [
            ("PROXMOX_SSH_PORT", "0"),
            ("PROXMOX_SSH_HOST", "root@pve1"),
            ("PROXMOX_SSH_NODES", "pve2"),
            ("PROXMOX_SSH_NODES", "pve2="),
            ("PROXMOX_SSH_HOST_KEYS", "off"),
            ("PROXMOX_EXEC_BACKEND", "qga"),
            ("PROXMOX_VM_web_SSH_HOST", "a.example"),
            ("PROXMOX_VM_100_SSH_PORT", "ssh"),
        ] {
            assert_eq!(read(&[(name, value)]).unwrap_err().variable, name, "{value}");
        }
    }
}
