//! Starting and stopping guests, as the workers do it.

use super::State;
use super::access::ROOT;
use super::guest::{GuestRef, Kind, Power, disks};
use super::values::{Props, key_index};
use super::worker::Worker;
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

    fn apply_pending(&mut self, at: &GuestRef) -> ApiResult<()> {
        let guest = self.guest_mut(at)?;
        guest.config = guest.next_config();
        guest.pending.clear();
        guest.pending_delete.clear();
        Ok(())
    }

    /// Whether the node has the volumes and bridges that `config` names.
    fn check_hardware(&self, at: &GuestRef, config: &Props) -> ApiResult<()> {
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
