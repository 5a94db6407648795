//! What Proxmox's values mean. Nothing here reaches the network.

pub(crate) mod api_docs;
mod cause;
mod endpoint;
mod guest;
pub(crate) mod ha;
pub(crate) mod keyboard;
pub(crate) mod locks;
pub(crate) mod methods;
pub(crate) mod operations;
mod property_string;
mod raw_row;
pub(crate) mod retention;
mod rights;
mod row;
pub(crate) mod secrets;
mod startup;
pub(crate) mod task_log;
pub(crate) mod volumes;

pub use crate::ids::GuestKind;
pub(crate) use cause::{advice_on, cause_of};
pub use endpoint::Endpoint;
pub(crate) use endpoint::{LARGEST_PARAMS, api};
pub use guest::{AttachedVolume, Guest, attached_volumes};
pub(crate) use guest::{bridges_in, nic_with_mac, volumes_in_use};
#[doc(hidden)]
pub use methods::tier_by_table;
pub use property_string::PropertyString;
pub(crate) use raw_row::RawRow;
pub(crate) use rights::{Held, Rights};
pub use row::{Row, is_on, split_list};
pub(crate) use row::{key_stem, size_in_units, sort_rows};
pub(crate) use startup::Startup;

/// The commands that give a token one privilege. Its user gets it too, since a token never holds more than its user.
pub(crate) fn grant_advice(token_id: &str, path: &str, privilege: &str) -> String {
    let quote = |word| shlex::try_quote(word).unwrap_or_default();
    let role = format!("Mcp.{privilege}");
    let user = token_id.split('!').next().unwrap_or_default();
    // The roles on a path replace those from above, so the command alone could take rights away.
    let caution = if path == "/" { "" } else { " (also list in --roles any that either inherits there)" };
    format!(
        "To grant it, run on a node{caution}: pveum role add {role} --privs {privilege}; \
         pveum acl modify {} --roles {role} --tokens {} --users {}",
        quote(path),
        quote(token_id),
        quote(user),
    )
}
