//! The whole API through three tools. The method table says what each request can do.

mod backups;
mod losses;
mod narrow;
mod path;
mod previous;
mod ranking;
mod read;
mod search;
mod write;

pub(super) use read::ApiRead;
pub(super) use search::ApiSearch;
pub(super) use write::ApiWrite;

use super::common::{joined, prelude::*};
use crate::{
    error::quoted,
    pve::{Endpoint, methods::Method},
};

/// Sends the caller to another tool, and says so if the operator has left that one out.
fn use_instead(pve: &Reader, reason: String, tool: &str) -> Error {
    let error = Error::input(format!("{reason}, so call {tool} instead.")).with("tool", tool);
    match pve.check_chosen(tool) {
        Ok(()) => error,
        Err(left_out) => error.adding(left_out.message),
    }
}

fn never_sent(method: &Method) -> Error {
    Error::input(format!(
        "This server never sends {} {}: shells, tunnels, the QEMU monitor, logins, second factors and binary \
         transfers are beyond its gate.",
        method.verb, method.path
    ))
}

/// Checks the names of the parameters against the node's description of its API. That description can lag behind the
/// node's code, so the result is only advice.
async fn wrong_params(pve: &Reader, method: &Method, endpoint: &Endpoint) -> Option<String> {
    let docs = pve.api_docs(endpoint).await.ok()?;
    let doc = docs.of(method)?;
    let given = || endpoint.params().iter().map(|(name, _)| name.as_str());
    let unknown =
        given().filter(|name| !doc.takes(name)).take(10).map(|name| format!("takes no {}", quoted(name)));
    let required = doc.params(method).filter(|(_, param)| param.is_required());
    let missing = required.filter(|(name, _)| !given().any(|other| other == *name));
    let faults = joined(unknown.chain(missing.map(|(name, _)| format!("needs `{name}`"))), " and ");
    let names = joined(doc.params(method).map(|(name, _)| name), ", ");
    let names = if names.is_empty() { "none" } else { &names };
    (!faults.is_empty())
        .then(|| format!("{} {} {faults}. Its parameters: {names}.", method.verb, method.path))
}
