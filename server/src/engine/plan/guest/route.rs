//! Choosing the way into a guest. Planning reads only the API; what needs SSH to find out waits for the write permit.

use std::{fmt, net::IpAddr};

use serde_json::Value;

use crate::{
    config::{SSH_PORT, Ssh, SshAddress, SshLogin},
    engine::{
        cluster::{
            Cluster,
            command::Argv,
            ssh::{self, Target},
        },
        gate::WritePermit,
        reader::Reader,
    },
    error::{Error, Kind, Result},
    ids::{NodeName, Vmid},
    pve::{Guest, GuestKind, Row, api, nic_with_mac},
};

const USE_THE_AGENT: &str = "The VM's guest agent is running: with PROXMOX_EXEC_BACKEND=guest-agent this server needs no SSH to reach it.";

/// A running guest, and how to get into it.
#[derive(Clone)]
pub(crate) struct Route {
    pub guest: Guest,
    pub(super) way: Way,
}

#[derive(Clone)]
pub(super) enum Way {
    Agent,
    /// `pct exec` on the container's node.
    Node(NodeWay),
    /// SSH to a VM whose host the operator has set.
    Configured(Target),
    /// SSH to a VM at an address that its agent reports.
    Reported(ReportedWay),
}

#[derive(Clone)]
pub(in crate::engine) struct NodeWay {
    name: String,
    /// With a jump host unless the operator has set the node's address.
    target: Target,
}

#[derive(Clone)]
pub(super) struct ReportedWay {
    vmid: Vmid,
    target: Target,
    node_names: Vec<String>,
    /// The VM's config, for the MAC addresses of its NICs.
    config: Value,
}

impl Reader {
    pub(crate) async fn route_into(&self, vmid: Vmid) -> Result<Route> {
        let (guest, status) = self.guest(vmid).await?;
        let state = status["qmpstatus"].as_str().unwrap_or(status.text("status"));
        if state != "running" {
            return Err(Error::blocked(format!(
                "{guest} is {state}, so nothing can run in it. Start or resume it."
            )));
        }
        let settings = &self.context.cluster.ssh_settings;
        let way = match (guest.kind, &settings.vm(vmid).host) {
            (GuestKind::Lxc, _) => Way::Node(self.way_to_node(&guest.node).await),
            (GuestKind::Qemu, Some(host)) if !settings.use_guest_agent => {
                Way::Configured(vm_target(&self.context.cluster, vmid, host.clone()))
            }
            (GuestKind::Qemu, _) if !status.flag("agent") => {
                return Err(Error::blocked(format!(
                    "{guest} has no guest agent enabled. Install qemu-guest-agent in it, set `agent` and restart it; \
                     or use SSH, with {} set and PROXMOX_EXEC_BACKEND unset.",
                    host_variable(vmid)
                )));
            }
            (GuestKind::Qemu, _) if settings.use_guest_agent => Way::Agent,
            (GuestKind::Qemu, _) => Way::Reported(self.way_to_vm(&guest, settings).await?),
        };
        Ok(Route { guest, way })
    }

    /// The way into a guest that has no network. It need not exist yet.
    pub(crate) async fn route_without_network(&self, guest: &Guest) -> Route {
        let way = match guest.kind {
            GuestKind::Lxc => Way::Node(self.way_to_node(&guest.node).await),
            GuestKind::Qemu => Way::Agent,
        };
        Route { guest: guest.clone(), way }
    }

    pub(in crate::engine) async fn way_to_node(&self, node: &NodeName) -> NodeWay {
        let (cluster, name) = (&self.context.cluster, node.to_lowercase());
        let settings = &cluster.ssh_settings;
        let at = |address, jump| Target { login: SshLogin { address, ..settings.entry.clone() }, jump };
        if let Some(address) = settings.nodes.get(&name) {
            return NodeWay { target: at(address.clone(), None), name };
        }
        // A token that may not read the addresses leaves the jump host to resolve the name.
        let rows = self.rows(api!["cluster", "status"], &[]).await.unwrap_or_default();
        let row = rows.iter().find(|row| row["type"] == "node" && row.text("name") == &**node);
        let host = row.and_then(|row| row["ip"].as_str()).unwrap_or(&name).to_owned();
        NodeWay { target: at(SshAddress { host, port: SSH_PORT }, Some(cluster.ssh_entry())), name }
    }

    async fn way_to_vm(&self, guest: &Guest, settings: &Ssh) -> Result<ReportedWay> {
        let ask = format!("Set {} to the VM's address.", host_variable(guest.vmid));
        let (config, interfaces, cluster) = tokio::join!(
            self.get(guest.at(&["config"]).with("current", true)),
            self.get(guest.at(&["agent", "network-get-interfaces"])),
            self.rows(api!["cluster", "status"], &[]),
        );
        let unknown =
            |error: Error| error.adding(format!("So the address of {guest} cannot be established. {ask}"));
        let interfaces = interfaces.map_err(unknown)?;
        let cluster = cluster.map_err(|error| unknown(error).adding(USE_THE_AGENT))?;
        let nodes = || cluster.iter().filter(|row| row["type"] == "node");
        let entry = self.context.cluster.ssh_entry();
        let configured = settings.nodes.values().chain([&entry.address]).map(|address| &*address.host);
        let taken: Vec<IpAddr> = nodes()
            .map(|row| row.text("ip"))
            .chain(configured)
            .filter_map(|host| host.parse().ok())
            .collect();
        let config = config?;
        let Some(address) = own_address(&config, &interfaces["result"], &taken) else {
            let message =
                format!("The agent of {guest} reports no address on the VM's own NICs that is not a node's.");
            return Err(Error::blocked(message).adding(ask).adding(USE_THE_AGENT));
        };
        Ok(ReportedWay {
            vmid: guest.vmid,
            target: vm_target(&self.context.cluster, guest.vmid, address.to_string()),
            node_names: nodes().map(|row| row.text("name").to_lowercase()).collect(),
            config,
        })
    }
}

impl Route {
    pub(in crate::engine) fn uses_ssh(&self) -> bool {
        !matches!(self.way, Way::Agent)
    }
}

impl NodeWay {
    pub(crate) fn as_root(&self, argv: Argv) -> Argv {
        if self.target.login.user == "root" { argv } else { argv.after(&["sudo", "-n"]) }
    }

    /// Only the SSH host itself can say which node it is: its address may be a name, a tunnel or a second NIC.
    pub(crate) async fn target(&self, ssh: &ssh::Client, permit: &WritePermit) -> Result<Target> {
        if let Some(login) = &self.target.jump {
            let entry = Target { login: login.clone(), jump: None };
            let hint = "Nodes, and the containers on them, are reached over SSH: see PROXMOX_SSH_HOST, _PORT, _USER and _KEY.";
            if ssh.identity(permit, &entry).await.map_err(|error| error.adding(hint))?.name == self.name {
                return Ok(entry);
            }
            let hint =
                format!("PROXMOX_SSH_NODES={}=host[:port] gives that node another address.", self.name);
            ssh.connect(permit, &self.target).await.map_err(|error| error.adding(hint))?;
        }
        Ok(self.target.clone())
    }
}

impl ReportedWay {
    /// Nodes have more addresses than the cluster lists, and a guest can claim any of them. Two guests can have the
    /// same address too, as a clone and its source do.
    pub(super) async fn target(&self, ssh: &ssh::Client, permit: &WritePermit) -> Result<&Target> {
        let ssh::Identity { name, macs } =
            ssh.identity(permit, &self.target).await.map_err(|error| error.adding(USE_THE_AGENT))?;
        let difference = if self.node_names.contains(&name) {
            "like a node"
        } else if !macs.is_empty() && macs.iter().all(|mac| nic_with_mac(&self.config, mac).is_none()) {
            "and has none of the VM's MAC addresses"
        } else {
            return Ok(&self.target);
        };
        let (vmid, address) = (self.vmid, &self.target.login.address);
        Err(Error::new(
            Kind::SshConnect,
            format!(
                "VM {vmid} reports the address {address}, but the host there is called {name}, {difference}. The \
                 command was not run. Set {} to the VM's address.",
                host_variable(vmid)
            ),
        ))
    }
}

fn vm_target(cluster: &Cluster, vmid: Vmid, host: String) -> Target {
    let settings = &cluster.ssh_settings;
    Target { login: settings.vm(vmid).at(host), jump: settings.vm_jump.then(|| cluster.ssh_entry()) }
}

fn host_variable(vmid: Vmid) -> String {
    format!("PROXMOX_VM_{vmid}_SSH_HOST")
}

/// An address of an interface whose MAC is in the VM's config: IPv4 before IPv6, then the lowest NIC.
/// Others, such as Docker's bridge or a VPN's, would lead to some other machine from here.
fn own_address(config: &Value, interfaces: &Value, taken: &[IpAddr]) -> Option<IpAddr> {
    let mut usable = Vec::new();
    for interface in interfaces.as_array()? {
        let Some(nic) = nic_with_mac(config, interface.text("hardware-address")) else { continue };
        let listed = interface["ip-addresses"].as_array().into_iter().flatten();
        let addresses = listed
            .filter_map(|entry| entry.text("ip-address").parse().ok())
            .map(|ip| IpAddr::to_canonical(&ip));
        usable.extend(addresses.filter(|ip| is_routable(ip) && !taken.contains(ip)).map(|ip| (nic, ip)));
    }
    usable.into_iter().min_by_key(|(nic, ip)| (ip.is_ipv6(), *nic)).map(|(_, ip)| ip)
}

fn is_routable(ip: &IpAddr) -> bool {
    let is_local = match ip {
        IpAddr::V4(ip) => ip.is_link_local() || ip.is_broadcast(),
        IpAddr::V6(ip) => ip.is_unicast_link_local(),
    };
    !(is_local || ip.is_loopback() || ip.is_unspecified() || ip.is_multicast())
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.way, f)
    }
}

impl fmt::Display for NodeWay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SSH as {} on {}", self.target.login.user, self.name)
    }
}

impl fmt::Display for Way {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Agent => f.write_str("the guest agent"),
            Self::Node(node) => write!(f, "pct exec, over {node}"),
            Self::Configured(target) | Self::Reported(ReportedWay { target, .. }) => {
                write!(f, "SSH to {target}")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_routable_address_on_the_vms_own_nic_is_used() {
        let config =
            json!({ "net0": "virtio=BC:24:11:00:00:01,bridge=vmbr0", "net1": "e1000=BC:24:11:00:00:02" });
        let chosen = |interfaces: &[(&str, &[&str])]| {
            let interface = |(mac, ips): &(&str, &[&str])| {
                let ips: Value = ips.iter().map(|ip| json!({ "ip-address": ip })).collect();
                json!({ "hardware-address": mac, "ip-addresses": ips })
            };
            let node = "192.0.2.11".parse().unwrap();
            own_address(&config, &interfaces.iter().map(interface).collect(), &[node])
                .map(|ip| ip.to_string())
        };
        let (first, second, docker) = ("bc:24:11:00:00:01", "bc:24:11:00:00:02", "02:42:00:00:00:01");
        let all =
            [(docker, &["192.0.2.1"][..]), (second, &["192.0.2.3"]), (first, &["2001:db8::1", "192.0.2.4"])];
        assert_eq!(chosen(&all).unwrap(), "192.0.2.4");
        assert_eq!(chosen(&[(first, &["fe80::1", "2001:db8::1"])]).unwrap(), "2001:db8::1");
        let unusable =
            ["192.0.2.11", "::ffff:192.0.2.11", "127.0.0.1", "169.254.7.7", "0.0.0.0", "host.example"];
        assert_eq!(chosen(&[(first, &unusable), (docker, &["192.0.2.1"]), ("vmbr0", &["192.0.2.2"])]), None);
    }
}
