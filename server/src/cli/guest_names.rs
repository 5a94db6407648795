//! A guest's name where a VMID is wanted.

use serde_json::{Map, Value};

use super::{output::Failure, session::Session};
use crate::{
    error::Kind,
    ids::{DnsName, Vmid},
};

/// The argument `vmid`, if it is a name. Digits alone are always an id.
pub(super) fn name_in(arguments: &Map<String, Value>) -> Option<DnsName> {
    let text = arguments.get("vmid")?.as_str()?;
    text.parse().ok().filter(|_| text.contains(|c: char| c.is_ascii_alphabetic()))
}

pub(super) async fn vmid_of(session: &Session, name: &str) -> Result<Vmid, Failure> {
    match session.reader()?.vmids_named(&[name], false).await {
        Ok(vmids) => vmids.first().copied().ok_or_else(|| Failure::usage(&"no guest is named")),
        Err(error) if matches!(error.kind, Kind::Input | Kind::VmidNotFound) => Err(Failure::usage(&error)),
        Err(error) => Err(error.into()),
    }
}
