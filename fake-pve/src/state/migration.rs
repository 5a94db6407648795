//! Moving a guest to another node, as the worker does it.

use super::guest::{Disk, Guest, GuestRef, Kind, disks};
use super::values::{Props, key_stem, split_list};
use super::volumes::Volid;
use super::worker::{Log, Worker};
use super::{Cluster, State};
use crate::error::{ApiError, ApiResult, ensure};

#[derive(Clone, Debug, Default)]
pub struct Migration {
    pub target: String,
    pub online: bool,
    /// A container is shut down, and started again on the target.
    pub restart: bool,
    pub with_local_disks: bool,
    /// One storage for all local disks, or pairs `source:target`.
    pub storage_map: String,
}

impl Migration {
    /// As `migrateall` moves a guest, whether or not it runs.
    pub fn unattended(kind: Kind, target: &str, with_local_disks: bool) -> Self {
        let (online, restart) = (kind == Kind::Qemu, kind == Kind::Lxc);
        Self { target: target.into(), online, restart, with_local_disks, storage_map: String::new() }
    }

    pub fn storage_for<'a>(&'a self, source: &'a str) -> &'a str {
        let entries = || split_list(&self.storage_map);
        let paired = entries().find_map(|entry| entry.strip_prefix(source)?.strip_prefix(':'));
        paired.or_else(|| entries().find(|entry| !entry.contains(':') && *entry != "1")).unwrap_or(source)
    }
}

impl State {
    /// Starts the task that moves a guest. Its exit status never says why it failed; its log does.
    pub fn spawn_migration(&mut self, who: &str, at: GuestRef, plan: Migration) -> String {
        let worker = Worker::new(&at.node, who, at.kind.pick("qmigrate", "vzmigrate"), at.vmid);
        self.spawn(worker.locking(at.vmid, "migrate"), move |state, log| {
            let stamp = state.now.format("%Y-%m-%d %H:%M:%S");
            log.line(format!("{stamp} starting migration of {at} to node '{}'", plan.target));
            if let Err(cause) = state.move_guest(&at, &plan, log) {
                log.line(format!("{stamp} ERROR: migration aborted (duration 00:00:01): {cause}"));
                return Err(ApiError::failed("migration aborted"));
            }
            state.restart_on_target(at, &plan, log)?;
            log.line(format!("{stamp} migration finished successfully (duration 00:00:01)"));
            Ok(())
        })
    }

    fn move_guest(&mut self, at: &GuestRef, plan: &Migration, log: &mut Log) -> ApiResult<()> {
        self.check_migration(at, plan)?;
        self.check_local_disks(at, plan, log)?;
        let arrived = GuestRef { node: plan.target.clone(), ..at.clone() };
        let job = self.replication_of(at.vmid).find(|(_, job)| job.target == plan.target);
        let job = job.map(|(id, _)| id.clone());
        for volid in self.local_disks(self.guest(at)?).into_iter().map(|disk| disk.volume) {
            let source = Volid(&volid).storage();
            let storage = plan.storage_for(source);
            let kept =
                storage == source && (job.is_some() || self.volumes.get(&plan.target, &volid).is_none());
            let new = match (kept, Disk::parse(&volid).is_cloud_init()) {
                (true, _) => volid.clone(),
                (false, true) => self.disk_id(&arrived, storage, "cloudinit", None)?,
                (false, false) => self.free_disk_id(&arrived, storage, None)?,
            };
            let replica = self.volumes.get(&at.node, &volid).filter(|_| kept && job.is_some()).cloned();
            let place = self.place(&plan.target, storage);
            self.volumes.relocate((&at.node, &volid), (place, &new));
            if let Some(replica) = replica {
                self.volumes.insert(&at.node, &volid, replica);
            }
            self.guest_mut(at)?.rename_volume(&volid, &new);
        }
        if let Some(job) = job.and_then(|id| self.replication.get_mut(&id)) {
            job.target.clone_from(&at.node);
        }
        self.guest_mut(at)?.node = arrived.node;
        Ok(())
    }

    fn restart_on_target(&mut self, at: GuestRef, plan: &Migration, log: &mut Log) -> ApiResult<()> {
        let at = GuestRef { node: plan.target.clone(), ..at };
        if at.kind == Kind::Qemu || !self.guest(&at)?.is_running() {
            return Ok(());
        }
        self.stop_guest(&at)?;
        self.start_guest(&at).map_err(|cause| {
            log.line(format!("ERROR: {cause}"));
            ApiError::failed("migration problems")
        })
    }

    fn check_migration(&self, at: &GuestRef, plan: &Migration) -> ApiResult<()> {
        self.check_quorum()?;
        let guest = self.guest(at)?;
        guest.check_unlocked(at.kind)?;
        let live = guest.is_running() && at.kind == Kind::Qemu;
        if guest.is_running() && at.kind == Kind::Lxc {
            ensure!(!plan.online, "lxc live migration is currently not implemented");
            ensure!(plan.restart, "running container can only be migrated in restart mode");
        }
        let devices = guest.local_devices();
        ensure!(devices.is_empty(), "can't migrate VM which uses local devices: {}", devices.join(", "));
        self.check_mappings_for_migration(&guest.config, &plan.target, live)?;
        ensure!(self.is_online(&plan.target), "Can't connect to destination address using public key");
        for disk in guest.volumes().values().filter(|disk| self.is_shared(&disk.volume)) {
            self.active_storage(&plan.target, Volid(&disk.volume).storage())?;
        }
        if live {
            let mut nics = guest.config.clone();
            nics.retain(|key, _| key_stem(key) == "net");
            self.check_hardware(&GuestRef { node: plan.target.clone(), ..at.clone() }, &nics)?;
        }
        Ok(())
    }

    /// What is wrong with a disk is logged without the word ERROR, and the error only points to the log.
    fn check_local_disks(&self, at: &GuestRef, plan: &Migration, log: &mut Log) -> ApiResult<()> {
        let (stamp, noun) = (self.now.format("%Y-%m-%d %H:%M:%S"), at.kind.pick("disk", "volume"));
        let mut movable = true;
        for disk in self.local_disks(self.guest(at)?) {
            if let Err(cause) = self.check_local_disk(at, plan, &disk) {
                log.line(format!("{stamp} can't migrate local {noun} '{}': {cause}", disk.volume));
                movable = false;
            }
        }
        for disk in self.guest(at)?.host_disks(at.kind) {
            log.line(format!("{stamp} can't migrate local disk '{}': local file/device", disk.volume));
            movable = false;
        }
        let context = at.kind.pick("Problem found while scanning volumes - ", "");
        ensure!(movable, "{context}can't migrate {} - check log", at.kind.label());
        Ok(())
    }

    fn check_local_disk(&self, at: &GuestRef, plan: &Migration, disk: &Disk) -> ApiResult<()> {
        let (guest, volid) = (self.guest(at)?, Volid(&disk.volume));
        ensure!(!disk.is_cdrom(), "local cdrom image");
        let source = self.active_storage(&at.node, volid.storage())?;
        let arrived = GuestRef { node: plan.target.clone(), ..at.clone() };
        self.disk_storage(&arrived, plan.storage_for(volid.storage()))?;
        if disk.is_cloud_init() {
            return Ok(());
        }
        let (owner, noun) = (volid.owner(), at.kind.pick("VM (owner = VM", "guest (owner ="));
        ensure!(owner == Some(at.vmid), "owned by other {noun} {})", owner.unwrap_or_default());
        let live = guest.is_running() && at.kind == Kind::Qemu;
        let attached =
            disks(&guest.config).any(|(key, own)| key_stem(key) != "unused" && own.volume == volid.0);
        ensure!(
            !live || !attached || plan.with_local_disks,
            "can't live migrate attached local disks without with-local-disks option"
        );
        if guest.has_snapshot_of(volid.0) {
            let replicated = self.replication_of(at.vmid).any(|(_, job)| job.target == plan.target);
            ensure!(
                !live || replicated,
                "online storage migration not possible if non-replicated snapshot exists"
            );
            let portable = matches!(source.plugin.as_str(), "zfspool" | "btrfs") || volid.format() == "qcow2";
            ensure!(portable, "non-migratable snapshot exists");
        }
        ensure!(!self.has_linked_clones(&at.node, volid.0), "referenced by linked clone(s)");
        volid.base().map_or(Ok(()), |base| Err(ApiError::failed(format!("it's a clone of '{base}'"))))
    }
}

impl Cluster {
    /// The guest's disks and inserted ISO images that only its own node can see.
    pub fn local_disks(&self, guest: &Guest) -> Vec<Disk> {
        let media = disks(&guest.config).map(|(_, disk)| disk).filter(Disk::is_cdrom);
        let all = media.chain(guest.volumes().into_values());
        all.filter(|disk| disk.storage().is_some_and(|storage| !self.is_shared(storage))).collect()
    }
}

impl Guest {
    /// A VM's drives that are a device or file of its node, and not marked as shared.
    pub(crate) fn host_disks(&self, kind: Kind) -> impl Iterator<Item = Disk> {
        let drives = disks(&self.config).map(|(_, disk)| disk);
        drives.filter(move |disk| {
            kind == Kind::Qemu && disk.volume.starts_with('/') && !disk.options.flag("shared")
        })
    }

    /// The keys that tie it to its node: host devices that are not mapped, and bind mounts.
    pub fn local_devices(&self) -> Vec<&str> {
        let is_local = |key: &str, value: &str| match key_stem(key) {
            "hostpci" | "usb" => !value.contains("mapping=") && !value.contains("spice"),
            "serial" | "parallel" => value != "socket",
            "ivshmem" => true,
            "mp" => value.starts_with('/') && !Props::parse(value, "volume").flag("shared"),
            _ => false,
        };
        self.config.iter().filter(|(key, value)| is_local(key, value)).map(|(key, _)| key.as_str()).collect()
    }
}
