//! A guest's `startup` setting, as Proxmox's `startall` and `stopall` read it.

use super::PropertyString;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Startup {
    /// Lower numbers start first and stop last. A guest without one starts after all others.
    pub order: Option<u64>,
    /// Seconds between this guest's start and the next guest's.
    pub up: u32,
    /// Seconds that the guest gets to shut down.
    pub down: Option<u32>,
}

impl Startup {
    pub(crate) fn parse(text: &str) -> Self {
        let members = PropertyString::parse(text);
        let seconds = |name: &str| members.get(name)?.parse().ok();
        Self {
            order: members.default_value(&["order"]).and_then(|order| order.parse().ok()),
            up: seconds("up").unwrap_or(0),
            down: seconds("down"),
        }
    }
}
