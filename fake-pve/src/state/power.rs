//! Starting and stopping guests, as the workers do it.

use super::access::ROOT;
use super::guest::{Guest, GuestRef, Kind, Power, disks};
use super::node::NodeStatus;
use super::values::{Props, key_index};
use super::worker::Worker;
use super::{Cluster, State};
use crate::error::{ApiResult, ensure};

/// So that a client can find a rebooting VM stopped, with no task of its own under way.
const REQUESTS_BEFORE_RESTART: u32 = 3;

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
        let next = Guest { config: guest.next_config(), ..Guest::default() };
        self.check_hardware(at, &next.config)?;
        // Proxmox passes `vcpus` on unchecked, and QEMU refuses more than the sockets and cores hold.
        let vcpus = next.config.number::<u64>("vcpus").unwrap_or(0);
        ensure!(vcpus <= next.cpus(), "start failed: QEMU exited with code 1");
        // Saved memory fits only the hardware that it was saved from.
        if !hibernated {
            self.apply_pending(at)?;
        }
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

    /// Pulls the plug. Cleaning up after the guest applies its pending changes; one that fails stays pending.
    pub fn stop_guest(&mut self, at: &GuestRef) -> ApiResult<()> {
        let was_running = self.guest(at)?.is_running();
        self.end_guest_process(at)?;
        if was_running {
            self.apply_pending(at).ok();
        }
        Ok(())
    }

    /// As when a VM hibernates, which leaves its pending changes as they are.
    pub(crate) fn end_guest_process(&mut self, at: &GuestRef) -> ApiResult<()> {
        self.guest(at)?.check_unlocked(at.kind)?;
        let guest = self.guest_mut(at)?;
        (guest.status, guest.started) = (Power::Stopped, None);
        if self.managed_by_ha(at.kind, at.vmid).is_some() {
            self.restore_ha_power_later(&at.kind.service_id(at.vmid));
        }
        Ok(())
    }

    /// Asks the guest to stop; `force` pulls the plug if it does not.
    pub fn shut_down_guest(&mut self, at: &GuestRef, force: bool) -> ApiResult<()> {
        let guest = self.guest(at)?;
        guest.check_unlocked(at.kind)?;
        let deaf = guest.is_running() && (guest.ignores_shutdown || guest.status != Power::Running);
        let failure = at.kind.pick("VM quit/powerdown failed - got timeout", "container did not stop");
        ensure!(force || !deaf, "{failure}");
        self.stop_guest(at)
    }

    /// Starts the task that starts a guest, or that asks the HA manager to.
    pub(crate) fn spawn_start(&mut self, who: &str, at: GuestRef) -> String {
        if self.managed_by_ha(at.kind, at.vmid).is_none() {
            let worker = Worker::new(&at.node, who, at.kind.pick("qmstart", "vzstart"), at.vmid);
            return self.spawn(worker, move |state, _| state.start_guest(&at));
        }
        self.spawn(Worker::new(&at.node, who, "hastart", at.vmid), move |state, log| {
            log.line(format!("Requesting HA start for {at}"));
            state.check_quorum()?;
            state.request_ha_state(&at, "started")
        })
    }

    /// A container that is slow to stop is killed. A VM is only shut down: its node starts it afterwards.
    pub(crate) fn reboot_guest(&mut self, at: GuestRef) -> ApiResult<()> {
        if !self.guest(&at)?.is_running() {
            return Ok(());
        }
        self.shut_down_guest(&at, at.kind == Kind::Lxc)?;
        if at.kind == Kind::Lxc {
            return self.start_guest(&at);
        }
        self.later(REQUESTS_BEFORE_RESTART, move |state| drop(state.spawn_start(ROOT, at)));
        Ok(())
    }

    /// Stops a node's guests, and reboots it or leaves it off. HA then starts its guests again, if need be elsewhere.
    pub fn take_node_down(&mut self, name: &str, reboot: bool) {
        let (now, delay) = (self.now, self.settings.reboot_delay);
        if !reboot || delay == 0 {
            return self.cut_node_power(name, reboot);
        }
        let Ok(node) = self.node_mut(name) else { return };
        (node.status, node.offline_since) = (NodeStatus::Offline, Some(now));
        let name = name.to_owned();
        self.later(delay, move |state| state.cut_node_power(&name, true));
    }

    fn cut_node_power(&mut self, name: &str, reboot: bool) {
        let now = self.now;
        let Ok(node) = self.node_mut(name) else { return };
        node.units.clear();
        node.files.retain(|path, _| !path.starts_with("/run/"));
        if reboot {
            (node.status, node.offline_since, node.booted) = (NodeStatus::Online, None, Some(now));
            node.kernel = node.next_kernel.take().or(node.kernel.take());
        } else {
            (node.status, node.offline_since) = (NodeStatus::Offline, Some(now));
        }
        let hosted = self.all_guests().filter(|(.., guest)| guest.node == name);
        for (kind, vmid) in hosted.map(|(kind, vmid, _)| (kind, vmid)).collect::<Vec<_>>() {
            let wanted_by_ha =
                self.managed_by_ha(kind, vmid).is_some_and(|resource| resource.state == "started");
            let refuge = match reboot {
                true => Some(name.to_owned()),
                false => self.choose_ha_node(&kind.service_id(vmid), name),
            };
            let refuge = refuge.filter(|_| wanted_by_ha && self.is_quorate() && self.ha_disarmed().is_none());
            let Some(guest) = self.find_guest_mut(vmid) else { continue };
            (guest.status, guest.started) = (Power::Stopped, None);
            if let Some(other) = &refuge {
                guest.node.clone_from(other);
            }
            let at = GuestRef { kind, vmid, node: guest.node.clone() };
            if refuge.is_some() || (reboot && guest.config.flag("onboot")) {
                let worker = Worker::new(&at.node, ROOT, kind.pick("qmstart", "vzstart"), vmid);
                self.spawn(worker, move |state, _| state.start_guest(&at));
            }
        }
    }
}

impl Cluster {
    /// Whether the node has the volumes and bridges that `config` names.
    pub(super) fn check_hardware(&self, at: &GuestRef, config: &Props) -> ApiResult<()> {
        for (key, disk) in disks(config).filter(|(key, _)| !key.starts_with("unused")) {
            let Some(storage) = disk.storage() else { continue };
            self.active_storage(&at.node, storage)?;
            let is_made_now = disk.is_cloud_init() || key.starts_with("mp") && disk.new_size().is_some();
            let exists = || self.stored_id(&at.node, &disk.volume).is_some();
            ensure!(is_made_now || exists(), "volume '{}' does not exist", disk.volume);
        }
        if at.kind == Kind::Qemu {
            self.check_architecture(&at.node, config)?;
        }
        self.check_mappings_for_start(config, &at.node)?;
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
