//! The steps of one node's turn in a patch night.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use super::{Night, checks, report::Layout};
use crate::{
    engine::{Drain, Output, Target},
    error::Kind,
    pve::ha,
    tools::{
        bulk::round_trips,
        common::{counted, joined, prelude::*},
        host::{NodeMaintenance, maintenance_step},
    },
};

/// One task copies the local disks of all guests that go to one node.
const LONGEST_MIGRATION: Duration = Duration::from_secs(12 * 3600);
const REBOOT_IS_DUE: &str = "a reboot is due";

pub(super) struct Turn {
    pub steps: Vec<Step>,
    pub layout: Layout,
    pub blockers: Vec<Error>,
}

pub(super) async fn plan(pve: &Reader, night: &Arc<Night>, node: &NodeName) -> Result<Turn> {
    let mut turn = Turn { steps: Vec::new(), layout: Layout::of(node.clone()), blockers: Vec::new() };
    let mut drain = None;
    if night.reboots {
        drain = Some(turn.add_all(pve, night, node).await?);
    } else {
        turn.add_upgrade(pve, night, node).await;
    }
    turn.steps.push(checks::health_is_no_worse(night, drain));
    Ok(turn)
}

impl Turn {
    async fn add_all(&mut self, pve: &Reader, night: &Arc<Night>, node: &NodeName) -> Result<Arc<Drain>> {
        let (trips, reasons) =
            if night.has_other_nodes { round_trips(pve, node).await? } else { Default::default() };
        let moved: BTreeSet<Vmid> = trips.iter().flat_map(|trip| trip.vmids.clone()).collect();
        let guests = pve.model().guests().await?;
        let is_moved_by_ha = |vmid: Vmid| {
            night.uses_maintenance && guests.with_id(vmid).is_some_and(|row| ha::is_managed(&row.hastate))
        };
        let mut staying = checks::running_on(pve, node).await?;
        staying.retain(|vmid| !moved.contains(vmid) && !is_moved_by_ha(*vmid));
        if !staying.is_empty() && !night.stops_guests {
            let problem =
                format!("Guests {} run on {node}, and cannot move to another node.", joined(&staying, ", "));
            self.blockers.push(reasons.iter().fold(Error::blocked(problem), Error::adding).adding(
                "With `stop_guests: true` they go down with the node and are started again. With `reboot: false` the \
                 nodes are only upgraded.",
            ));
        }
        if pve.nodes().await?.iter().any(|known| known.name == *node && known.row["hastate"] == "maintenance")
        {
            self.blockers.push(Error::blocked(format!(
                "Node {node} is in maintenance mode, which a patch night would end. End it first, or leave the node out."
            )));
        }
        let drain = Drain::new(node.clone(), trips.iter().map(|trip| trip.target.clone()).collect());
        self.blockers.extend(pve.check_drain(&drain).await.err());

        self.steps.push(checks::may_begin(night, node, &drain));
        let mut entered_maintenance = None;
        if night.uses_maintenance {
            entered_maintenance = Some(self.steps.len());
            self.add_maintenance(pve, night, node, true).await?;
        }
        let mut returns = Vec::new();
        for trip in trips {
            self.steps.push(checks::has_memory(&trip.target, trip.memory));
            returns.push((self.steps.len(), trip.vmids.clone(), trip.back));
            self.steps.push(trip.away.awaited_up_to(LONGEST_MIGRATION));
            self.steps.push(checks::guests_run(night, &trip.target, trip.vmids));
        }
        self.add_upgrade(pve, night, node).await;
        self.add_reboot(pve, night, node, staying).await?;
        if let Some(from) = entered_maintenance {
            self.add_maintenance(pve, night, node, false).await?;
            let arguments = json!({ "node": node, "enable": false, "wait": true });
            self.layout.note_way_back(from..self.steps.len(), NodeMaintenance::NAME, arguments);
        }
        for (from, vmids, back) in returns {
            let arguments =
                json!({ "action": "migrate", "vmids": vmids, "target": node, "max_guests": vmids.len() });
            self.steps.push(back.awaited_up_to(LONGEST_MIGRATION));
            self.steps.push(checks::guests_run(night, node, vmids));
            self.layout.note_way_back(from..self.steps.len(), "proxmox_bulk_action", arguments);
        }
        Ok(drain)
    }

    async fn add_maintenance(
        &mut self,
        pve: &Reader,
        night: &Arc<Night>,
        node: &NodeName,
        enable: bool,
    ) -> Result<()> {
        let (step, _) = maintenance_step(pve, node, enable).await?;
        self.steps.push(step.requires_tool(NodeMaintenance::NAME));
        self.steps.push(checks::ha_has_settled(night, node, enable));
        Ok(())
    }

    async fn add_upgrade(&mut self, pve: &Reader, night: &Night, node: &NodeName) {
        let late = Error::new(
            Kind::OutcomeUnknown,
            format!(
                "The upgrade of {node} has not ended in time, and goes on. A call with `node` reports on it."
            ),
        );
        let step = super::upgrade(pve, node, night.limit).await;
        self.layout.upgrade = self.steps.len();
        self.steps.push(
            step.judged_by(
                move |output, _| if output.data.flag("done") { Ok(()) } else { Err(late.clone()) },
            ),
        );
    }

    async fn add_reboot(
        &mut self,
        pve: &Reader,
        night: &Arc<Night>,
        node: &NodeName,
        staying: BTreeSet<Vmid>,
    ) -> Result<()> {
        let mut words = match staying.len() {
            0 => format!("Reboot node {node}, on which no guest runs by then"),
            _ => format!("Reboot node {node}, which stops guests {}", joined(&staying, ", ")),
        };
        if pve.model().hidden_guests().await?.reason().is_some() {
            words.push_str(". That also stops any guest that this token cannot see");
        }
        let request = api!["nodes", node, "status"].with("command", "reboot");
        let first = self.steps.len();
        let mut steps = vec![
            checks::may_reboot(night, node, staying.clone()),
            Step::post(request, words).touching([Target::GuestsOn(node.clone())]),
            checks::is_back(night, node, first),
        ];
        self.layout.reboot = Some(first + 1);
        if !staying.is_empty() {
            // Proxmox keeps the start order, and passes over the guests that the boot has started.
            let request =
                api!["nodes", node, "startall"].with("vms", joined(&staying, ",")).with_flag("force", true);
            let words = format!("Start the {} of {node} again", counted(staying.len(), "guest"));
            steps.push(Step::post(request, words).needing_task());
            steps.push(checks::guests_run(night, node, staying.iter().copied().collect()));
            let arguments = json!({ "action": "start", "vmids": staying, "max_guests": staying.len() });
            self.layout.note_way_back(first + 1..first + steps.len(), "proxmox_bulk_action", arguments);
        }
        let upgrade = self.layout.upgrade;
        let is_due = move |earlier: &[Output]| {
            earlier.get(upgrade).is_some_and(|output| output.data.flag("reboot_due"))
        };
        self.steps.extend(steps.into_iter().map(|step| step.only_if(REBOOT_IS_DUE, is_due)));
        Ok(())
    }
}
