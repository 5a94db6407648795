//! A node's network interfaces, and the changes to them that wait to be applied.

use super::node::Node;
use super::values::{Entries, Props};

pub(crate) fn is_bridge(interface: &Props) -> bool {
    matches!(interface.text("type"), Some("bridge" | "OVSBridge"))
}

impl Node {
    /// A bridge without settings of its own gets a port, and the first of them the node's address.
    pub(crate) fn running_interfaces(&self) -> Entries {
        let mut interfaces = self.interfaces.clone();
        for (index, name) in self.bridges.iter().enumerate() {
            if interfaces.contains_key(name) {
                continue;
            }
            let port = format!("eno{}", index + 1);
            let mut bridge = Props::parse("type=bridge,autostart=1", "");
            bridge.set("bridge_ports", &port);
            if let Some(address) = self.ip.as_ref().filter(|_| index == 0) {
                bridge.set("address", address);
                bridge.set("netmask", 24);
            }
            interfaces.insert(name.clone(), bridge);
            interfaces.entry(port).or_insert_with(|| Props::parse("type=eth", ""));
        }
        interfaces
    }

    /// Those that are up.
    pub(crate) fn active_interfaces(&self) -> Entries {
        let mut interfaces = self.running_interfaces();
        interfaces.retain(|name, _| !self.interfaces_down.contains(name));
        interfaces
    }

    /// With the pending changes, as the API shows them.
    pub(crate) fn next_interfaces(&self) -> Entries {
        self.pending_interfaces.clone().unwrap_or_else(|| self.running_interfaces())
    }

    pub(crate) fn stage_interfaces(&mut self, interfaces: Entries) {
        self.pending_interfaces = (interfaces != self.running_interfaces()).then_some(interfaces);
    }

    pub(crate) fn apply_interfaces(&mut self) {
        let Some(interfaces) = self.pending_interfaces.take() else { return };
        let bridges = interfaces.iter().filter(|(_, interface)| is_bridge(interface));
        self.bridges = bridges.map(|(name, _)| name.clone()).collect();
        self.interfaces = interfaces;
    }
}
