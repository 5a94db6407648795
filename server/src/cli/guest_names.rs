//! A guest's name where a VMID is wanted.

use serde_json::{Map, Value};

use super::{output::Failure, session::Session};
use crate::{
    error::quoted,
    ids::{DnsName, Vmid},
    pve::Row,
};

/// The argument `vmid`, if it is a name. Digits alone are always an id.
pub(super) fn name_in(arguments: &Map<String, Value>) -> Option<DnsName> {
    let text = arguments.get("vmid")?.as_str()?;
    text.parse().ok().filter(|_| text.contains(|c: char| c.is_ascii_alphabetic()))
}

pub(super) async fn vmid_of(session: &Session, name: &str) -> Result<Vmid, Failure> {
    let rows = session.reader()?.guest_rows().await?;
    let named = rows.iter().filter(|row| row.text("name").eq_ignore_ascii_case(name));
    match named.filter_map(Row::vmid).collect::<Vec<_>>()[..] {
        [vmid] => Ok(vmid),
        [] => Err(Failure::usage(&format!(
            "{} is neither a VMID nor the name of a guest that the token can see",
            quoted(name)
        ))),
        ref several => {
            let ids: Vec<_> = several.iter().map(Vmid::to_string).collect();
            Err(Failure::usage(&format!(
                "several guests are named {}: give one of {}",
                quoted(name),
                ids.join(", ")
            )))
        }
    }
}
