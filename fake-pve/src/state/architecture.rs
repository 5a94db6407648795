//! What a VM's architecture rules out when it starts.

use super::Cluster;
use super::values::{Props, key_index};
use crate::error::{ApiResult, ensure};

impl Cluster {
    /// A VM has its node's architecture unless its config names one.
    pub(crate) fn is_arm_vm(&self, node: &str, config: &Props) -> bool {
        let of_node = self.nodes.get(node).and_then(|node| node.arch.as_deref());
        config.text("arch").or(of_node) == Some("aarch64")
    }

    pub(super) fn check_architecture(&self, node: &str, config: &Props) -> ApiResult<()> {
        if !self.is_arm_vm(node, config) {
            return Ok(());
        }
        let cpu = Props::parse(config.text("cpu").unwrap_or("host"), "cputype");
        let model = cpu.text("cputype").unwrap_or("host");
        ensure!(
            ["host", "max", "cortex-", "neoverse-", "a64fx", "custom-"]
                .iter()
                .any(|name| model.starts_with(name)),
            "CPU model '{model}' does not exist for configured vCPU architecture 'aarch64'"
        );
        ensure!(config.keys().all(|key| key_index(key, "ide").is_none()), "aarch64 cannot use IDE devices");
        Ok(())
    }
}
