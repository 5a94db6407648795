//! Proxmox answers a request for `localhost`, or for any other name that leads to a node, as if it were that node's.
//! Every other check compares names with those in the cluster's lists, and would find nothing on such a node.

use std::collections::BTreeSet;

use itertools::Itertools;

use crate::{
    engine::{plan::Plan, reader::Reader},
    error::{Error, Result, quoted},
};

/// Fails if a write goes to a node under a name that no member of the cluster has.
pub(super) async fn check(reader: &Reader, plan: &Plan) -> Result<()> {
    let mut names: BTreeSet<_> = plan.writes().into_iter().flat_map(|write| write.nodes()).collect();
    // The cluster itself gave the name of a node on which a guest was seen, so most writes need no read here.
    names.retain(|name| !reader.context.cluster.hints.has_guest_on(name));
    if names.is_empty() {
        return Ok(());
    }
    let members = reader.nodes().await?;
    match names.into_iter().find(|name| !members.iter().any(|member| *member.name == **name)) {
        None => Ok(()),
        Some(name) => Err(Error::input(format!(
            "There is no node {}, only {}. A change needs the node's name exactly as the cluster has it.",
            quoted(name),
            members.iter().map(|member| &member.name).join(", ")
        ))),
    }
}
