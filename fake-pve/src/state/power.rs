//! Starting and stopping guests, as the workers do it.

use super::access::ROOT;
use super::guest::{GuestRef, Kind, Power, disks};
use super::node::NodeStatus;
use super::values::{Props, key_index};
use super::worker::Worker;
use super::{Cluster, State};
use crate::error::{ApiResult, ensure};

impl State {
    pub fn start_guest(&mut self, at: &GuestRef) -> ApiResult<()> {
        self.check_quorum()?;
        let guest = self.guest(at)?;
        ensure!(!guest.is_template(), "you can't start a {} if it's a template", at.kind.pick("vm", "CT"));
        let hibernated = guest.lock() == Some("suspended");
        if !hibernated {
            guest.check_unlocked(at.kind)?;
        }
        ensure!(!guest.is_running(), "{at} already running");
        self.check_hardware(at, &guest.next_config())?;
        self.apply_pending(at)?;
        let now = self.now;
        let guest = self.guest_mut(at)?;
        (guest.status, guest.started) = (Power::Running, Some(now));
        if hibernated {
            guest.config.remove("lock");
            if let Some(memory) = guest.config.remove("vmstate") {
                let place = self.place(&at.node, &memory);
                self.volumes.discard(place, &memory);
            }
        }
        Ok(())
    }

    /// Pulls the plug.
    pub fn stop_guest(&mut self, at: &GuestRef) -> ApiResult<()> {
        self.guest(at)?.check_unlocked(at.kind)?;
        let guest = self.guest_mut(at)?;
        (guest.status, guest.started) = (Power::Stopped, None);
        Ok(())
    }

    /// Asks the guest to stop; `force` pulls the plug if it does not.
    pub fn shut_down_guest(&mut self, at: &GuestRef, force: bool) -> ApiResult<()> {
        let guest = self.guest(at)?;
        guest.check_unlocked(at.kind)?;
        let deaf = guest.is_running() && (guest.ignores_shutdown || guest.status == Power::Paused);
        let failure = at.kind.pick("VM quit/powerdown failed - got timeout", "container did not stop");
        ensure!(force || !deaf, "{failure}");
        self.stop_guest(at)
    }

    /// Files a request with the HA manager, which starts or shuts down the guest a little later.
    pub fn request_ha_state(&mut self, at: &GuestRef, wanted: &str) -> ApiResult<()> {
        let (sid, vmid) = (at.kind.service_id(at.vmid), at.vmid);
        if let Some(resource) = self.ha.resources.get_mut(&sid) {
            let failed = resource.status.as_deref() == Some("error");
            ensure!(
                !failed || wanted == "disabled",
                "service '{sid}' in error state, must be disabled and fixed first"
            );
            (resource.state, resource.status) = (wanted.into(), None);
        }
        self.later(self.settings.ha_delay, move |state| {
            let Some(at) = state.locate(vmid).filter(|at| state.is_online(&at.node)) else { return };
            let Some(resource) = state.managed_by_ha(at.kind, vmid) else { return };
            let start = resource.state == "started";
            if state.guest(&at).is_ok_and(|guest| guest.is_running() == start) {
                return;
            }
            let kind = if start {
                at.kind.pick("qmstart", "vzstart")
            } else {
                at.kind.pick("qmshutdown", "vzshutdown")
            };
            let result = state.run_task(Worker::new(&at.node, ROOT, kind, vmid), move |state, _| {
                if start { state.start_guest(&at) } else { state.shut_down_guest(&at, true) }
            });
            if let Some(resource) = state.ha.resources.get_mut(&sid).filter(|_| result.is_err()) {
                resource.status = Some("error".into());
            }
        });
        Ok(())
    }

    /// Stops a node's guests, and reboots it or leaves it off. HA then starts its guests again, if need be elsewhere.
    pub fn take_node_down(&mut self, name: &str, reboot: bool) {
        let now = self.now;
        let Ok(node) = self.node_mut(name) else { return };
        if reboot {
            node.booted = Some(now);
        } else {
            (node.status, node.offline_since) = (NodeStatus::Offline, Some(now));
        }
        let refuge = self.nodes.keys().find(|other| self.is_online(other)).cloned();
        let hosted = self.all_guests().filter(|(.., guest)| guest.node == name);
        for (kind, vmid) in hosted.map(|(kind, vmid, _)| (kind, vmid)).collect::<Vec<_>>() {
            let wanted_by_ha =
                self.managed_by_ha(kind, vmid).is_some_and(|resource| resource.state == "started");
            let recovers = wanted_by_ha && self.is_quorate();
            let Some(guest) = self.find_guest_mut(vmid) else { continue };
            (guest.status, guest.started) = (Power::Stopped, None);
            if let Some(other) = refuge.as_ref().filter(|_| recovers && !reboot) {
                guest.node.clone_from(other);
            }
            let at = GuestRef { kind, vmid, node: guest.node.clone() };
            if recovers || (reboot && guest.config.flag("onboot")) {
                let worker = Worker::new(&at.node, ROOT, kind.pick("qmstart", "vzstart"), vmid);
                self.spawn(worker, move |state, _| state.start_guest(&at));
            }
        }
    }
}

impl Cluster {
    /// Whether the node has the volumes and bridges that `config` names.
    pub(super) fn check_hardware(&self, at: &GuestRef, config: &Props) -> ApiResult<()> {
        for (_, disk) in disks(config).filter(|(key, _)| !key.starts_with("unused")) {
            let Some(storage) = disk.storage() else { continue };
            self.active_storage(&at.node, storage)?;
            let present = self.volumes.get(self.place(&at.node, storage), &disk.volume).is_some();
            ensure!(present || disk.is_cloud_init(), "volume '{}' does not exist", disk.volume);
        }
        let node = self.node(&at.node)?;
        for (_, nic) in config.iter().filter(|(key, _)| key_index(key, "net").is_some()) {
            // Other names are SDN networks, which every node has.
            let Some(bridge) =
                Props::parse(nic, "model").remove("bridge").filter(|name| name.starts_with("vmbr"))
            else {
                continue;
            };
            let failure = match at.kind {
                Kind::Qemu => format!("bridge '{bridge}' does not exist"),
                Kind::Lxc => format!("startup for container '{}' failed", at.vmid),
            };
            ensure!(node.bridges.contains(&bridge), "{failure}");
        }
        Ok(())
    }
}
