//! Moving a node's running guests away for a while, and back again.

use super::{migration, routes};
use crate::tools::{
    bulk::{BulkAction, Member, Verdict, eligibility::select},
    common::prelude::*,
};

/// The guests that go to one other node.
pub(crate) struct RoundTrip {
    pub target: NodeName,
    pub vmids: Vec<Vmid>,
    /// Their configured memory, in bytes.
    pub memory: i64,
    pub away: Step,
    pub back: Step,
}

/// The trips of the guests that run on `node` outside HA, and the reasons why any of them cannot move.
pub(crate) async fn round_trips(pve: &Reader, node: &NodeName) -> Result<(Vec<RoundTrip>, Vec<String>)> {
    let drain = json!({ "action": "migrate", "node": node, "max_guests": usize::MAX });
    let args = BulkAction::deserialize(drain).map_err(|error| Error::input(error.to_string()))?;
    let exception = |member: &Member| {
        (!member.is_running || member.is_under_ha())
            .then(|| Verdict::skipped("It needs no move by this call."))
    };
    let (members, mut tally) = select(pve, &args, exception).await?;
    let batches =
        if members.is_empty() { Default::default() } else { routes(pve, &args, members, &mut tally).await? };
    let trips = batches.into_iter().map(|((_, target), members)| RoundTrip {
        vmids: members.iter().map(|member| member.guest.vmid).collect(),
        memory: members.iter().map(|member| member.row.load.maxmem as i64).sum(),
        away: migration(node, &target, &members, 2, true).needing_task(),
        back: migration(&target, node, &members, 2, true).needing_task(),
        target,
    });
    Ok((trips.collect(), tally.failures_in_words()))
}
