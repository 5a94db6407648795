//! What the HA manager does. It takes one step for a resource, and the next `ha_delay` requests later.
//!
//! It looks at a resource only when something bears on it, so a cluster that nobody changes stays as it is.

use std::collections::BTreeSet;

use crate::error::{ApiResult, ensure};
use crate::state::access::ROOT;
use crate::state::guest::{GuestRef, Kind};
use crate::state::jobs::HaResource;
use crate::state::migration::Migration;
use crate::state::worker::Worker;
use crate::state::{Cluster, State};

/// Keeps a huge `max_restart` from holding up the emulator.
const MOST_RESTARTS: u32 = 10;

impl State {
    /// Sets a resource's requested state. The manager starts or shuts down the guest a little later.
    pub fn request_ha_state(&mut self, at: &GuestRef, wanted: &str) -> ApiResult<()> {
        let sid = at.kind.service_id(at.vmid);
        if wanted != "disabled" {
            self.check_ha_error(&sid)?;
        }
        self.edit_ha(&sid, |resource| {
            resource.state = wanted.into();
            resource.status.take_if(|status| status != "error" && resource.target.is_none());
        });
        // An error stands until the manager's next round has seen that the resource is disabled.
        self.ha_step(&sid, |state, sid| {
            state.edit_ha(sid, |resource| {
                resource.status.take_if(|status| status == "error" && resource.state == "disabled");
            });
            state.review_ha(sid);
        });
        Ok(())
    }

    /// As a stop or shutdown through the API does. The manager drops it while it is moving the guest.
    pub(crate) fn request_ha_stop(&mut self, at: &GuestRef, hard: bool) -> ApiResult<()> {
        let sid = at.kind.service_id(at.vmid);
        self.check_ha_error(&sid)?;
        if self.idle_ha_guest(&sid).is_some() {
            if self.ha_state(&sid) == Some("started") {
                self.edit_ha(&sid, |resource| resource.state = "stopped".into());
            }
            self.ha_step(&sid, move |state, sid| state.apply_ha_power(sid, hard));
        }
        Ok(())
    }

    /// The manager moves the guest and those kept with it a little later, or drops the request without a word.
    pub fn request_ha_migration(&mut self, at: GuestRef, target: String) -> ApiResult<()> {
        let sid = at.kind.service_id(at.vmid);
        self.request_ha_move(&sid, &target, "migrate")?;
        let blockers = self.ha_blockers(&sid, &target);
        let causes = blockers.iter().map(|other| {
            format!(
                " - resource '{other}' on target node '{target}' in negative affinity with resource '{sid}'"
            )
        });
        ensure!(
            blockers.is_empty(),
            "cannot migrate resource '{sid}' to node '{target}':{}",
            causes.collect::<String>()
        );
        Ok(())
    }

    /// `verb` is `migrate`, or `relocate`, which stops a VM for the move.
    pub(crate) fn request_ha_move(&mut self, sid: &str, target: &str, verb: &'static str) -> ApiResult<()> {
        self.check_ha_error(sid)?;
        // During a move the manager counts the guest as still on its old node, and ignores a request to go there.
        let is_dropped = !self.takes_ha_guests(target)
            || !self.takes_ha_command(sid)
            || self.ha_destination(sid) == Some(target)
            || !self.ha_blockers(sid, target).is_empty();
        if is_dropped {
            return Ok(());
        }
        let movers: Vec<_> =
            self.ha_placement(sid).together.into_iter().chain([sid]).map(String::from).collect();
        for mover in movers {
            if self.takes_ha_command(&mover) && self.ha_destination(&mover) != Some(target) {
                self.begin_ha_move(&mover, target, verb, true);
            }
        }
        Ok(())
    }

    /// The manager will check that the guest is where its rules want it, and runs if it should.
    pub(crate) fn review_ha_later(&mut self, sid: &str) {
        self.ha_step(sid, Self::review_ha);
    }

    /// The manager will start the guest again if it should run.
    pub(crate) fn restore_ha_power_later(&mut self, sid: &str) {
        self.ha_step(sid, |state, sid| state.apply_ha_power(sid, false));
    }

    /// Runs `change`, and has the manager review each resource that it gives another place, or no longer holds back.
    pub(crate) fn reviewing_ha<T>(&mut self, change: impl FnOnce(&mut Self) -> T) -> T {
        let (misplaced, was_disarmed) = (self.misplaced_ha_resources(), self.ha_disarmed().is_some());
        let outcome = change(self);
        let due: Vec<_> = match was_disarmed && self.ha_disarmed().is_none() {
            true => self.ha.resources.keys().cloned().collect(),
            false => self.misplaced_ha_resources().difference(&misplaced).cloned().collect(),
        };
        due.iter().for_each(|sid| self.review_ha_later(sid));
        outcome
    }

    /// For a cluster that is loaded with a node in maintenance.
    pub(in crate::state) fn review_ha_in_maintenance(&mut self) {
        for sid in self.misplaced_ha_resources() {
            if self.ha_guest(&sid).is_some_and(|at| self.ha.maintenance.contains(&at.node)) {
                self.review_ha_later(&sid);
            }
        }
    }

    fn review_ha(&mut self, sid: &str) {
        let Some(at) = self.idle_ha_guest(sid) else { return };
        match self.better_ha_node(sid) {
            Some(target) => {
                let left = Some(at.node).filter(|node| self.ha.maintenance.contains(node));
                self.edit_ha(sid, |resource| resource.maintenance_node = left);
                self.begin_ha_move(sid, &target, at.kind.pick("migrate", "relocate"), false);
            }
            None => self.apply_ha_power(sid, false),
        }
    }

    fn begin_ha_move(&mut self, sid: &str, target: &str, verb: &'static str, was_requested: bool) {
        self.edit_ha(sid, |resource| {
            (resource.status, resource.target) = (Some(verb.into()), Some(target.into()))
        });
        let target = target.to_owned();
        self.ha_step(sid, move |state, sid| {
            let Some(at) = state.ha_guest(sid) else { return };
            // A container never moves live. If it does not stop, the migration fails.
            let online = at.kind == Kind::Qemu && verb == "migrate";
            if !online && state.is_running(&at) {
                let _ = state.stop_for_ha(&at, false);
            }
            let plan = Migration { target, online, with_local_disks: true, ..Migration::default() };
            let upid = state.spawn_migration(ROOT, at, plan);
            if state.await_task(&upid).is_some() {
                state.ha_step(sid, move |state, sid| state.end_ha_move(sid, was_requested));
            }
        });
    }

    /// Proxmox tries a move of its own again for ever if it fails. Here it is tried once, so that all work ends.
    fn end_ha_move(&mut self, sid: &str, was_requested: bool) {
        self.edit_ha(sid, |resource| {
            if resource.target.take().is_some() {
                resource.status = None;
            }
        });
        if was_requested { self.review_ha_later(sid) } else { self.restore_ha_power_later(sid) }
    }

    fn apply_ha_power(&mut self, sid: &str, hard: bool) {
        let Some(at) = self.idle_ha_guest(sid) else { return };
        let Some(resource) = self.ha.resources.get(sid) else { return };
        let restarts = resource.options.number("max_restart").unwrap_or(1).min(MOST_RESTARTS);
        let succeeded = match (resource.state == "started", self.is_running(&at)) {
            (true, false) => (0..=restarts).any(|_| {
                let (worker, at) =
                    (Worker::new(&at.node, ROOT, at.kind.pick("qmstart", "vzstart"), at.vmid), at.clone());
                self.run_task(worker, move |state, _| state.start_guest(&at)).is_ok()
            }),
            (false, true) => self.stop_for_ha(&at, hard).is_ok(),
            _ => true,
        };
        if !succeeded {
            self.edit_ha(sid, |resource| resource.status = Some("error".into()));
        }
    }

    /// The manager cuts the power of a VM that ignores a shutdown, but not of a container.
    fn stop_for_ha(&mut self, at: &GuestRef, hard: bool) -> ApiResult<()> {
        let kind =
            if hard { at.kind.pick("qmstop", "vzstop") } else { at.kind.pick("qmshutdown", "vzshutdown") };
        let (worker, at) = (Worker::new(&at.node, ROOT, kind, at.vmid), at.clone());
        self.run_task(worker, move |state, _| state.shut_down_guest(&at, hard || at.kind == Kind::Qemu))
    }

    fn ha_step(&mut self, sid: &str, step: impl FnOnce(&mut Self, &str) + Send + 'static) {
        let sid = sid.to_owned();
        self.later(self.settings.ha_delay, move |state| step(state, &sid));
    }

    fn edit_ha(&mut self, sid: &str, edit: impl FnOnce(&mut HaResource)) {
        if let Some(resource) = self.ha.resources.get_mut(sid) {
            edit(resource);
        }
    }
}

impl Cluster {
    pub(crate) fn check_ha_error(&self, sid: &str) -> ApiResult<()> {
        ensure!(
            self.ha_state(sid) != Some("error"),
            "service '{sid}' in error state, must be disabled and fixed first"
        );
        Ok(())
    }

    fn takes_ha_command(&self, sid: &str) -> bool {
        self.idle_ha_guest(sid).is_some() && self.ha_state(sid) != Some("request_stop")
    }

    /// The resource's guest, if the manager is able to act on it and is not doing so already.
    fn idle_ha_guest(&self, sid: &str) -> Option<GuestRef> {
        let at = self.ha_guest(sid).filter(|at| self.is_online(&at.node))?;
        let is_idle = self.managed_by_ha(at.kind, at.vmid)?.status.is_none();
        (is_idle && self.ha_disarmed().is_none() && self.is_quorate()).then_some(at)
    }

    /// The manager moves only what should run.
    fn better_ha_node(&self, sid: &str) -> Option<String> {
        let at = self.idle_ha_guest(sid).filter(|_| self.ha_state(sid) == Some("started"))?;
        self.choose_ha_node(sid, &at.node).filter(|node| *node != at.node)
    }

    fn misplaced_ha_resources(&self) -> BTreeSet<String> {
        self.ha.resources.keys().filter(|sid| self.better_ha_node(sid).is_some()).cloned().collect()
    }
}
