//! A VM's PCI and USB devices that a mapping of the cluster names, and the nodes that have them.

use super::Cluster;
use super::values::{Props, key_stem};
use crate::error::{ApiResult, ensure};

pub(crate) struct MappedDevice<'a> {
    pub key: &'a str,
    pub name: String,
    /// `None` if the cluster has no mapping of that name.
    mapping: Option<&'a Props>,
}

impl MappedDevice<'_> {
    pub(crate) fn is_on(&self, node: &str) -> bool {
        let map = self.mapping.and_then(|mapping| mapping.text("map")).unwrap_or_default();
        map.lines().any(|line| Props::parse(line, "").text("node") == Some(node))
    }

    pub(crate) fn moves_live(&self) -> bool {
        self.mapping.is_some_and(|mapping| mapping.flag("live-migration-capable"))
    }
}

impl Cluster {
    pub(crate) fn mapped_devices<'a>(&'a self, config: &'a Props) -> Vec<MappedDevice<'a>> {
        let devices = config.iter().filter_map(|(key, value)| {
            let mappings = match key_stem(key) {
                "hostpci" => &self.mappings.pci,
                "usb" => &self.mappings.usb,
                _ => return None,
            };
            let name = Props::parse(value, "host").remove("mapping")?;
            Some(MappedDevice { key, mapping: mappings.get(&name), name })
        });
        devices.collect()
    }

    pub(super) fn check_mappings_for_start(&self, config: &Props, node: &str) -> ApiResult<()> {
        for device in self.mapped_devices(config) {
            let bus = if device.key.starts_with("usb") { "USB" } else { "PCI" };
            ensure!(device.is_on(node), "{bus} device mapping not found for '{}'", device.name);
        }
        Ok(())
    }

    pub(super) fn check_mappings_for_migration(
        &self,
        config: &Props,
        target: &str,
        live: bool,
    ) -> ApiResult<()> {
        let devices = self.mapped_devices(config);
        let missing: Vec<_> =
            devices.iter().filter(|device| !device.is_on(target)).map(|device| device.key).collect();
        ensure!(
            missing.is_empty(),
            "can't migrate to '{target}': missing mapped devices {}",
            missing.join(", ")
        );
        let fixed = devices.iter().filter(|device| live && !device.moves_live());
        let fixed: Vec<_> = fixed.map(|device| format!("{}:{}", device.key, device.name)).collect();
        ensure!(
            fixed.is_empty(),
            "can't live migrate running VM which uses following mapped devices: {}",
            fixed.join(", ")
        );
        Ok(())
    }
}
