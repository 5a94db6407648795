//! Quorum, by corosync's votes.

use std::sync::Arc;

use crate::tools::common::prelude::*;

pub(super) struct Quorum {
    /// The votes that are cast once the nodes are gone.
    pub left: i64,
    /// All votes, with those of nodes that are offline.
    pub total: i64,
    before: i64,
}

impl Quorum {
    pub(super) fn needed(&self) -> i64 {
        self.total / 2 + 1
    }

    pub(super) fn holds(&self) -> bool {
        self.left >= self.needed()
    }

    pub(super) fn in_words(&self) -> String {
        format!("{} of {} votes would be left, and {} are needed", self.left, self.total, self.needed())
    }

    /// Where the votes cannot be read, each node has one and there is no QDevice, with a warning that says so.
    pub(super) async fn without(pve: &Reader, lost: &[NodeName]) -> Result<Self> {
        let nodes = pve.model().nodes().await?;
        let voters = if nodes.len() > 1 { Some(voters(pve).await) } else { None };
        let subject = "The votes of the nodes and of any QDevice, which are taken to be one a node,";
        let voters = voters.and_then(|voters| pve.or_warn(subject, voters));
        let mut quorum = Self { left: 0, total: 0, before: 0 };
        for node in nodes.iter() {
            let member = voters
                .as_ref()
                .and_then(|voters| voters.members.iter().find(|row| row["name"] == *node.name));
            let votes =
                member.and_then(|row| row.integer("quorum_votes")).unwrap_or(1).clamp(0, u32::MAX.into());
            quorum.add(votes, node.online, node.online && !lost.contains(&node.name));
        }
        if let Some(device) =
            voters.as_ref().map(|voters| &voters.device).filter(|device| **device != json!({}))
        {
            // With the algorithm "last man standing", the device has one vote less than there are nodes.
            let votes = if device["Algorithm"] == "LMS" { nodes.len() as i64 - 1 } else { 1 };
            let is_connected = device["State"] == "Connected";
            quorum.add(votes, is_connected, is_connected && quorum.left > 0);
        }
        Ok(quorum)
    }

    fn add(&mut self, votes: i64, is_cast_now: bool, is_cast_then: bool) {
        self.total += votes;
        self.before += if is_cast_now { votes } else { 0 };
        self.left += if is_cast_then { votes } else { 0 };
    }
}

struct Voters {
    members: Vec<Value>,
    /// The QDevice's status, which is empty if there is none.
    device: Value,
}

async fn voters(pve: &Reader) -> Result<Arc<Voters>> {
    let read = async {
        let (members, device) = tokio::try_join!(
            pve.model().read_list(api!["cluster", "config", "nodes"], &[]),
            pve.model().read_object(api!["cluster", "config", "qdevice"])
        )?;
        Ok(Voters { members, device })
    };
    pve.model().part("", read).await
}

/// The count in words, if other nodes have quorum now and would lose it with this one.
pub(crate) async fn loss_of_quorum(pve: &Reader, node: &NodeName) -> Result<Option<String>> {
    if !pve.model().nodes().await?.iter().any(|other| other.online && other.name != *node) {
        return Ok(None);
    }
    let quorum = Quorum::without(pve, std::slice::from_ref(node)).await?;
    Ok((quorum.before >= quorum.needed() && !quorum.holds()).then(|| quorum.in_words()))
}
