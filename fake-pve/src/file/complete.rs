//! Checks the references in a freshly read cluster, and fills in what a file may leave out.

use std::collections::BTreeMap;

use super::Mistake;
use crate::schema::check_format;
use crate::state::Cluster;
use crate::state::access::{ROOT, Token};
use crate::state::guest::{Kind, Power};
use crate::state::roles::{BUILT_IN_ROLES, is_privilege};
use crate::state::tasks::Upid;
use crate::state::values::{Size, Time, Version};
use crate::state::volumes::{SHARED, Volid, Volume};

const DAY: i64 = 86_400;

impl Cluster {
    /// `before` is the cluster that the overlay was merged into.
    pub(super) fn complete(&mut self, before: &Self) -> Result<(), Mistake> {
        if self.now == Time::default() {
            self.now = Time::START;
        }
        self.complete_nodes()?;
        self.check_storage()?;
        self.complete_guests()?;
        self.complete_pbs()?;
        self.complete_volumes(before)?;
        self.complete_login()?;
        self.check_acl()?;
        self.complete_tasks()
    }

    fn complete_nodes(&mut self) -> Result<(), Mistake> {
        if self.nodes.is_empty() {
            return Err(Mistake::new(&["nodes"], "a cluster needs at least one node".into()));
        }
        known(
            self.nodes.contains_key(self.entry_node()),
            &["settings", "entry_node"],
            "node",
            self.entry_node(),
        )?;
        for node in self.nodes.values_mut() {
            node.booted.get_or_insert(self.now.plus(-21 * DAY));
            node.offline_since = (!node.is_online()).then(|| node.offline_since.unwrap_or(self.now));
        }
        Ok(())
    }

    /// Third parties add plugins, so of a type only the spelling can be checked.
    fn check_storage(&self) -> Result<(), Mistake> {
        for (id, storage) in &self.storage {
            let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || matches!(c, '-' | '_');
            if storage.plugin.is_empty() || !storage.plugin.chars().all(is_plain) {
                let problem = "a storage needs a `type` as Proxmox writes it, such as dir or lvmthin";
                return Err(Mistake::new(&["storage", id, "type"], problem.into()));
            }
            check_format("pve-storage-content-list", &storage.content)
                .map_err(|problem| Mistake::new(&["storage", id, "content"], problem))?;
        }
        Ok(())
    }

    fn complete_guests(&mut self) -> Result<(), Mistake> {
        for (kind, vmid, guest) in self.all_guests() {
            let id = vmid.to_string();
            if !(100..=999_999_999).contains(&vmid) || (kind == Kind::Lxc && self.qemu.contains_key(&vmid)) {
                let problem = "a guest needs an id of its own, from 100 to 999999999";
                return Err(Mistake::new(&[kind.name(), &id], problem.into()));
            }
            known(self.nodes.contains_key(&guest.node), &[kind.name(), &id, "node"], "node", &guest.node)?;
            if let Some(pool) = &guest.pool {
                known(self.pools.contains_key(pool), &[kind.name(), &id, "pool"], "pool", pool)?;
            }
        }
        let now = self.now;
        for guest in self.qemu.untracked().values_mut().chain(self.lxc.untracked().values_mut()) {
            // No VM ran before it was made.
            let started =
                guest.started.unwrap_or(now.plus(-6 * DAY)).max(guest.meta_ctime().unwrap_or_default());
            guest.started = (guest.status != Power::Stopped).then_some(started);
            for snapshot in guest.snapshots.values_mut() {
                if snapshot.time == Time::default() {
                    snapshot.time = now.plus(-3600);
                }
                if snapshot.config.is_empty() {
                    if snapshot.os.is_stock() {
                        snapshot.os = guest.os.clone();
                    }
                    snapshot.config = guest.config.clone();
                    snapshot
                        .config
                        .retain(|key, _| !key.starts_with("unused") && key != "lock" && key != "parent");
                }
            }
        }
        Ok(())
    }

    /// Disks come and go with the configs that name them, so a file need not list them.
    fn complete_volumes(&mut self, before: &Self) -> Result<(), Mistake> {
        let (had, has) = (before.guest_disks(), self.guest_disks());
        let mut places = std::mem::take(self.volumes.untracked());
        for (place, volid) in had.keys().filter(|disk| !has.contains_key(disk)) {
            places.get_mut(place).map(|volumes| volumes.remove(volid));
        }
        for ((place, volid), size) in has.into_iter().filter(|(disk, _)| !had.contains_key(disk)) {
            places.entry(place).or_default().entry(volid).or_insert(Volume { size, ..Volume::default() });
        }
        for (place, volumes) in &mut places {
            known(place == SHARED || self.nodes.contains_key(place), &["volumes", place], "node", place)?;
            for (volid, volume) in volumes {
                let storage = Volid(volid).storage();
                if self.storage.contains_key(storage) && self.is_shared(storage) != (place == SHARED) {
                    let problem =
                        "volumes of shared storage go under `volumes.shared`, all others under their node";
                    return Err(Mistake::new(&["volumes", place, volid], problem.into()));
                }
                let backup = Volid(volid).backup().filter(|_| volume.config.is_empty());
                if let Some(guest) = backup.and_then(|(kind, vmid, _)| self.guests(kind).get(&vmid)) {
                    volume.config = guest.archived_config();
                    if volume.os.is_stock() {
                        volume.os = guest.os.clone();
                    }
                }
            }
        }
        *self.volumes.untracked() = places;
        Ok(())
    }

    /// Sizes by place and volume id.
    fn guest_disks(&self) -> BTreeMap<(String, String), Size> {
        let mut sizes = BTreeMap::new();
        for (_, _, guest) in self.all_guests() {
            for (volid, disk) in guest.volumes() {
                let usual = if disk.is_cloud_init() { Size::mib(4) } else { Size::gib(8) };
                sizes.insert(
                    (self.place(&guest.node, &volid).to_owned(), volid),
                    disk.size().unwrap_or(usual),
                );
            }
        }
        sizes
    }

    /// Makes sure that the token for clients exists, and turns `login.grants` into ACL entries.
    fn complete_login(&mut self) -> Result<(), Mistake> {
        let id = self.login.token.clone();
        let Some((user, name)) = id.split_once('!') else {
            return Err(Mistake::new(
                &["login", "token"],
                format!("`{id}` is not of the form user@realm!name"),
            ));
        };
        self.users.entry(ROOT.into()).or_default();
        let tokens = &mut self.users.entry(user.into()).or_default().tokens;
        let token = tokens.entry(name.into()).or_insert(Token { privsep: false, ..Token::default() });
        let Some(grants) = self.login.grants.take() else { return Ok(()) };
        token.privsep = true;
        let holders = if user == ROOT { vec![id.as_str()] } else { vec![id.as_str(), user] };
        self.acl.retain(|_, entries| {
            entries.retain(|who, _| !holders.contains(&who.as_str()));
            !entries.is_empty()
        });
        for (path, names) in grants {
            for name in names {
                if [Version::V8, Version::V9].iter().any(|version| is_privilege(&name, *version)) {
                    self.roles.insert(name.clone(), vec![name.clone()]);
                }
                known(self.is_role(&name), &["login", "grants", &path], "role or privilege", &name)?;
                for who in &holders {
                    let roles = self.acl.entry(path.clone()).or_default().entry((*who).into()).or_default();
                    roles.insert(name.clone(), true);
                }
            }
        }
        Ok(())
    }

    fn check_acl(&self) -> Result<(), Mistake> {
        for (path, entries) in &self.acl {
            for (who, roles) in entries {
                roles
                    .keys()
                    .try_for_each(|role| known(self.is_role(role), &["acl", path, who], "role", role))?;
            }
        }
        Ok(())
    }

    fn is_role(&self, name: &str) -> bool {
        BUILT_IN_ROLES.contains(&name) || self.roles.contains_key(name)
    }

    fn complete_tasks(&mut self) -> Result<(), Mistake> {
        for (id, task) in &mut self.tasks {
            let Some(upid) = Upid::parse(id) else {
                let problem =
                    "a task's key is its UPID:<node>:<pid>:<pstart>:<starttime>:<type>:<id>:<user>:";
                return Err(Mistake::new(&["tasks", id], problem.into()));
            };
            if task.exitstatus.is_some() {
                task.endtime.get_or_insert(upid.starttime.plus(5));
            }
        }
        Ok(())
    }
}

fn known(exists: bool, keys: &[&str], what: &str, name: &str) -> Result<(), Mistake> {
    if exists { Ok(()) } else { Err(Mistake::new(keys, format!("there is no {what} `{name}`"))) }
}
