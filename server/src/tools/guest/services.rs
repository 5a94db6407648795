//! A guest's systemd units.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, json};

use super::{Printed, Script};
use crate::{
    engine::{Change, Gate, Plan, Reader, Toolset},
    error::Result,
    ids::{Vmid, text_id},
};

// systemctl would read a wildcard as many units, and a path as a mount or device.
text_id!(UnitName, about: "Unit name.",
    expected: "one systemd unit's name, such as nginx or getty@tty1.service",
    pattern: r"[A-Za-z0-9_][A-Za-z0-9:_.@\\-]{0,254}");

macro_rules! service_tool {
    ($(#[$about:meta])* $tool:ident, $name:literal, $action:expr) => {
        $(#[$about])*
        #[derive(Deserialize, JsonSchema)]
        pub(crate) struct $tool {
            vmid: Vmid,
            service: UnitName,
        }

        impl Change for $tool {
            const NAME: &str = $name;
            const TOOLSET: Toolset = Toolset::Guest;
            const GATE: Gate<Self> = Gate::Write;
            const EXAMPLE: &str = r#"{"vmid": 200, "service": "cron"}"#;

            async fn plan(self, pve: &Reader) -> Result<Plan> {
                plan(pve, self.vmid, self.service, $action).await
            }
        }
    };
}

service_tool! {
    /// State of a systemd unit in a running guest.
    ServiceStatus, "proxmox_service_status", None
}
service_tool! {
    /// Start a systemd unit in a running guest.
    ServiceStart, "proxmox_service_start", Some("start")
}
service_tool! {
    /// Stop a systemd unit in a running guest.
    ServiceStop, "proxmox_service_stop", Some("stop")
}
service_tool! {
    /// Restart a systemd unit in a running guest.
    ServiceRestart, "proxmox_service_restart", Some("restart")
}

async fn plan(pve: &Reader, vmid: Vmid, service: UnitName, action: Option<&'static str>) -> Result<Plan> {
    let order = format!("{} the service {service}", action.unwrap_or("examine"));
    let script = Script::new(
        vmid,
        order,
        include_str!("scripts/service.sh"),
        &[&[&*service], action.as_slice()].concat(),
    );
    let reply = move |printed: Printed| {
        let text = String::from_utf8_lossy(&printed.stdout);
        let properties = text.lines().filter_map(|line| line.split_once('='));
        let status: Map<_, _> = properties.map(|(name, value)| (name.to_owned(), value.into())).collect();
        let mut reply = printed.guest.reply(json!({ "service": service, "status": status }));
        if let Some(action) = action {
            reply["action"] = action.into();
        }
        Ok(reply)
    };
    script.plan(pve, reply).await
}
