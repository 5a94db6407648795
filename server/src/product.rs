//! The two products whose APIs this server speaks, and all in which their protocols differ.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::Value;

use crate::{error::Cause, pbs, pve, pve::methods::Method};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Product {
    /// Proxmox Virtual Environment.
    Pve,
    /// Proxmox Backup Server.
    Pbs,
}

impl Product {
    fn pick<T>(self, of_pve: T, of_pbs: T) -> T {
        if self == Self::Pve { of_pve } else { of_pbs }
    }

    pub(crate) fn name(self) -> &'static str {
        self.pick("Proxmox VE", "Proxmox Backup Server")
    }

    pub(crate) fn usual_port(self) -> u16 {
        self.pick(8006, 8007)
    }

    /// The variable for a setting of the connection, such as `URL`.
    pub(crate) fn variable(self, setting: &str) -> String {
        format!("{}{setting}", self.pick("PROXMOX_", "PROXMOX_PBS_"))
    }

    /// How the `Authorization` header of an API token begins.
    pub(crate) fn login_prefix(self) -> &'static str {
        self.pick("PVEAPIToken=", "PBSAPIToken=")
    }

    /// The value of the `Authorization` header.
    pub(crate) fn login(self, token_id: &str, secret: &str) -> String {
        // Both products percent-decode the header.
        const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
        let token = format!("{token_id}{}{secret}", self.pick('=', ':'));
        format!("{}{}", self.login_prefix(), utf8_percent_encode(&token, ESCAPED))
    }

    /// The file whose copy makes the host's own certificate trusted.
    pub(crate) fn certificate_file(self) -> &'static str {
        self.pick("/etc/pve/pve-root-ca.pem", "/etc/proxmox-backup/proxy.pem")
    }

    /// Where the host serves the description of its API, outside `/api2/json`.
    pub(crate) fn docs_path(self) -> &'static str {
        self.pick("/pve-docs/api-viewer/apidoc.js", "/docs/api-viewer/apidoc.js")
    }

    /// Every row of its method table.
    pub(crate) fn methods(self) -> &'static [Method] {
        match self {
            Self::Pve => pve::methods::all(),
            Self::Pbs => pbs::methods(),
        }
    }

    /// Why a request or a task failed with this text.
    pub(crate) fn cause_of(self, message: &str) -> Option<Cause> {
        match self {
            Self::Pve => pve::cause_of(message, &Value::Null),
            Self::Pbs => pbs::cause_of(message),
        }
    }
}
