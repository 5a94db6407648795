//! The two kinds of guest.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum GuestKind {
    Lxc,
    Qemu,
}

impl GuestKind {
    /// Its name in paths and replies.
    pub(crate) fn api_name(self) -> &'static str {
        self.pick("qemu", "lxc")
    }

    pub(crate) fn noun(self) -> &'static str {
        self.pick("VM", "container")
    }

    /// Proxmox names many things differently for the two kinds.
    pub fn pick<T>(self, for_vm: T, for_container: T) -> T {
        match self {
            Self::Qemu => for_vm,
            Self::Lxc => for_container,
        }
    }
}
