//! The kinds of write that have no undo. Property 12 demands an undo of every other write.
//!
//! An entry is judged by the request that was sent and the state that it met, never by the reply's `undo_reason`. It
//! describes a kind of write and no tool, so it holds for whichever calls the sequences happen to draw.

use anyhow::{Result, ensure};
use fake_pve::{
    Request,
    state::{guest::is_disk_key, values::split_list, volumes::Volid},
};
use serde_json::Value;

use crate::{
    Outcome,
    advice::{guest_in, members},
    properties::{is_secret_param, tier_of},
};

/// Requests, and when they have no undo.
pub struct Exemption {
    /// Separated by commas, each a method and a route. `*` is any method, or the rest of a route. `C` stands for
    /// `/cluster`, `N` for a node and `G` for a guest of either kind.
    pub writes: &'static str,
    when: fn(&Case) -> bool,
}

const fn always(writes: &'static str) -> Exemption {
    Exemption { writes, when: |_| true }
}

const fn when(writes: &'static str, when: fn(&Case) -> bool) -> Exemption {
    Exemption { writes, when }
}

const NEW_GUEST: &str = "POST N/qemu, POST N/lxc, POST G/clone";
const CONFIG: &str = "* G/config, PUT G/unlink";

/// The writes to a backup server that have no undo, beside those that are destructive. A task only adds copies or
/// results. The other things have parts that no read shows, such as a password, or that a read shows in another form.
const ON_A_BACKUP_SERVER: &str = "POST /admin/*, DELETE /admin/*, POST /pull, POST /push, * /access/*, \
    * /config/access/*, DELETE /config/remote/*, DELETE /config/metrics/*, DELETE /config/notifications/*, \
    DELETE N/tasks/*";

pub const EXEMPTIONS: &[Exemption] = &[
    when("* *", |case| {
        let Request { pbs, method, route, .. } = case.write;
        let is_listed = covers(ON_A_BACKUP_SERVER, method, route.unwrap_or_default());
        *pbs && (is_listed || case.sends(|name, _| is_secret_param(name)))
    }),
    // What is erased stays erased, and a destructive request may have done harm that no request mends.
    when("* *", |case| case.outcome.journal.lost().next().is_some()),
    when("* *", |case| tier_of(case.write) == Some(3) && !case.write.path.ends_with("/status/stop")),
    // Proxmox has no request that takes these back.
    always("PUT G/resize, POST G/template, DELETE C/replication/{id}"),
    // These only add a file or a copy, whose use the server cannot know.
    always("POST G/move_*, POST N/vzdump, POST N/aplinfo, POST N/storage/*"),
    when("POST G/migrate", |case| case.sends(|name, _| name.starts_with("target") && name != "target")),
    // Actions, which leave no earlier state to return to.
    always(
        "POST G/status/reboot, POST G/status/reset, POST G/agent/*, POST G/vncproxy, DELETE N/tasks/{upid}",
    ),
    always("POST N/services/*, POST N/apt/update, POST N/replication/*, PUT N/certificates/*"),
    always("POST N/wakeonlan, POST C/notifications/targets/*"),
    always("PUT N/network, DELETE N/network, PUT C/sdn, * C/sdn/lock, POST C/sdn/rollback"),
    always("POST C/ha/resources/{sid}/*, POST C/ha/status/*, POST N/startall, POST N/stopall"),
    // Commands ran behind the snapshot. Deleting it would not take them back, and a rollback erases later work.
    when("POST G/snapshot", |case| {
        case.outcome.journal.effects.iter().any(|effect| effect.kind == fake_pve::EffectKind::GuestAccessed)
    }),
    // A reboot that is made of a shutdown and a start.
    when("POST G/status/start", |case| {
        let shutdown = case.write.path.replace("/start", "/shutdown");
        case.outcome.writes().iter().any(|write| write.path == shutdown)
    }),
    // The way back would take a secret, which no read shows.
    when("PUT *, POST G/config", |case| {
        case.sends(|name, value| {
            is_secret_param(name) || name == "delete" && value.split(',').any(is_secret_param)
        })
    }),
    always("DELETE /access/users/{userid}/token/*, DELETE C/sdn/dns/*, DELETE C/sdn/ipams/*"),
    always("DELETE /access/domains/*, DELETE C/acme/plugins/*, DELETE C/notifications/endpoints/smtp/*"),
    always("DELETE C/notifications/endpoints/gotify/*, DELETE C/notifications/endpoints/webhook/*"),
    when("DELETE C/metrics/*", |case| case.before["metric_servers"][case.id()]["type"] != "graphite"),
    when("DELETE /access/users/{userid}", |case| {
        case.id().ends_with("@pve") || members(&case.before["users"][case.id()]["tokens"]).count() > 0
    }),
    when("DELETE /storage/{storage}", |case| {
        let storage = &case.before["storage"][case.id()];
        ["pbs", "cifs", "rbd", "cephfs", "esxi"].iter().any(|plugin| storage["type"] == *plugin)
    }),
    // The task was not awaited, so its result is unknown.
    when("POST N/qemu, POST N/lxc, POST G/clone, POST G/snapshot, POST G/config, POST G/migrate", |case| {
        !case.saw_its_task_end()
    }),
    // The way back would be refused, or the server cannot tell that it would not.
    when(
        "POST N/qemu, POST N/lxc, POST G/*, PUT G/config, PUT G/unlink, POST N/migrateall, * C/ha/resources*, \
         POST C/replication, DELETE /storage/{storage}",
        |case| case.meets_an_outage(),
    ),
    when("* *", |case| case.outcome.journal.requests.iter().any(|request| request.status == 403)),
    // HA chooses the node and the state of its guests, and a rule loses a guest that leaves HA.
    when("POST G/migrate, POST G/status/suspend, POST G/status/resume", |case| case.is_under_ha()),
    when("DELETE C/ha/resources/{sid}", |case| case.would_return_to_ha_changed()),
    // No call brings a guest back to a paused, locked or halted state.
    when("POST G/status/*", |case| {
        let guest = case.guest();
        guest["config"].get("lock").is_some() || guest["status"] != "running" && guest["status"] != "stopped"
    }),
    // Proxmox would erase the drive, or would refuse to remove it, or no tool could queue its deletion again.
    when(CONFIG, |case| case.edits_a_drive_that_cannot_go_back()),
    // No read shows an old value that holds a secret, and no token may write one that is for root alone.
    when(CONFIG, |case| {
        let mut old =
            members(&case.guest()["config"]).filter(|(key, _)| case.named_keys().any(|named| named == *key));
        old.any(|(key, value)| {
            key == "env" || key.starts_with("dev") || value.to_string().contains("password")
        })
    }),
    // Destroying the new guest would take along what its id, or its config, had before.
    when(NEW_GUEST, |case| case.has_a_used_id() || case.sends(|_, value| value.contains("-disk-"))),
    // Removing the job would erase replicas that it did not make, or those of a disk that is another guest's too.
    when("POST C/replication", |case| case.finds_replicas_or_shared_disks()),
];

/// Fails if the reply has no undo although its writes are of a kind that has one. `before` is the state that it met.
pub fn check(before: &Value, outcome: &Outcome) -> Result<()> {
    ensure!(outcome.body["undo_reason"].is_string(), "property 12: no undo, and no reason");
    // Without a write the work was done over SSH, where the server cannot know what a command changes.
    let has_nothing_to_take_back = outcome.writes().is_empty() || outcome.journal.effects.is_empty();
    ensure!(
        has_nothing_to_take_back || lists_a_write_of(before, outcome),
        "property 12: no undo, and no_undo.rs does not list such a write"
    );
    Ok(())
}

pub(crate) fn lists_a_write_of(before: &Value, outcome: &Outcome) -> bool {
    outcome.writes().into_iter().any(|write| {
        let case = Case { before, write, outcome };
        let route = write.route.unwrap_or_default();
        EXEMPTIONS.iter().any(|entry| covers(entry.writes, &write.method, route) && (entry.when)(&case))
    })
}

/// Whether a list in the form of [`Exemption::writes`] takes in this route of the emulator.
pub fn covers(writes: &str, method: &str, route: &str) -> bool {
    let route = route.replacen("/nodes/{node}", "N", 1).replacen("/cluster", "C", 1);
    let route = route.replacen("N/qemu/{vmid}", "G", 1).replacen("N/lxc/{vmid}", "G", 1);
    writes.split(',').filter_map(|write| write.trim().split_once(' ')).any(|(wanted, path)| {
        (wanted == "*" || wanted == method)
            && path.strip_suffix('*').map_or(path == route, |start| route.starts_with(start))
    })
}

struct Case<'a> {
    before: &'a Value,
    write: &'a Request,
    outcome: &'a Outcome,
}

impl Case<'_> {
    fn sends(&self, is_meant: impl Fn(&str, &str) -> bool) -> bool {
        self.write.params.iter().any(|(name, value)| is_meant(name, value))
    }

    /// The last segment of the request's path.
    fn id(&self) -> &str {
        self.write.path.rsplit('/').next().unwrap_or_default()
    }

    /// The guest in the request's path, or the one that it makes or replicates.
    fn vmid(&self) -> u32 {
        let in_job = self.write.param("id").and_then(|id| id.split('-').next());
        let in_job = in_job.or(self.write.param("sid").and_then(|sid| sid.rsplit(':').next()));
        let text =
            self.write.param("newid").or(self.write.param("vmid")).or(self.write.path.split('/').nth(4));
        text.or(in_job).and_then(|text| text.parse().ok()).unwrap_or_default()
    }

    fn guest(&self) -> &Value {
        guest_in(self.before, self.vmid()).unwrap_or(&Value::Null)
    }

    fn saw_its_task_end(&self) -> bool {
        let requests = &self.outcome.journal.requests;
        let is_poll = |request: &Request| request.route.is_some_and(|route| route.contains("/tasks"));
        let mut later = requests.iter().skip_while(|request| !std::ptr::eq(*request, self.write));
        later.any(is_poll) && !self.outcome.says("\"done\":false")
    }

    /// A node or a storage is down, the quorum is lost, the token sees only a part, or the guest lacks hardware.
    fn meets_an_outage(&self) -> bool {
        let state = self.before;
        let is_down = |storage: &Value| {
            let is_offline_somewhere = members(&storage["on"]).any(|(_, share)| share["offline"] == true);
            storage["offline"] == true || storage["disable"] == true || is_offline_somewhere
        };
        let lacks_storage = members(&self.guest()["config"]).any(|(_, value)| {
            let volid = value.as_str().filter(|text| text.contains("-disk-") && !text.starts_with('/'));
            volid.is_some_and(|volid| state["storage"].get(Volid(volid).storage()).is_none())
        });
        members(&state["nodes"]).any(|(_, node)| node["status"] != "online")
            || members(&state["storage"]).any(|(_, storage)| is_down(storage))
            || state["quorate"] == false
            || state["ha"].get("maintenance").is_some()
            || state["users"]["root@pam"]["tokens"]["mcp"]["privsep"] == true
            || lacks_storage
            || self.lacks_a_bridge()
    }

    fn lacks_a_bridge(&self) -> bool {
        let guest = self.guest();
        let bridges = self.before["nodes"][guest["node"].as_str().unwrap_or_default()]["bridges"].to_string();
        let nics = members(&guest["config"]).chain(members(&guest["pending"]));
        let members = nics.filter_map(|(_, value)| value.as_str()).flat_map(|nic| nic.split(','));
        members.filter_map(|member| member.strip_prefix("bridge=")).any(|name| !bridges.contains(name))
    }

    fn is_under_ha(&self) -> bool {
        members(&self.before["ha"]["resources"]).any(|(sid, _)| sid.ends_with(&format!(":{}", self.vmid())))
    }

    /// A rule names the resource, or its guest is not in the state that HA is asked to keep.
    fn would_return_to_ha_changed(&self) -> bool {
        let vmid = self.id().rsplit(':').next().unwrap_or_default();
        let ha = &self.before["ha"];
        let resource = members(&ha["resources"]).find(|(sid, _)| sid.ends_with(&format!(":{vmid}")));
        let guest = vmid.parse().ok().and_then(|vmid| guest_in(self.before, vmid));
        let Some(((sid, resource), guest)) = resource.zip(guest) else { return true };
        let wanted = if resource["state"] == "started" { "running" } else { "stopped" };
        ha["rules"].to_string().contains(sid) || resource.get("status").is_some() || guest["status"] != wanted
    }

    /// The config keys that an edit sets, deletes or reverts.
    fn named_keys(&self) -> impl Iterator<Item = &str> {
        let listed = ["delete", "idlist", "revert"].into_iter().filter_map(|list| self.write.param(list));
        listed.flat_map(split_list).chain(self.write.params.iter().map(|(name, _)| name.as_str()))
    }

    fn edits_a_drive_that_cannot_go_back(&self) -> bool {
        let guest = self.guest();
        let mut drives = self.named_keys().filter(|key| is_disk_key(key));
        let is_protected = guest["config"]["protection"] == 1 || self.write.param("protection").is_some();
        drives.any(|key| {
            let (old, new) = (guest["config"][key].as_str().unwrap_or_default(), self.write.param(key));
            is_protected
                || old.contains("cloudinit")
                || new.is_some_and(|new| new.contains("cloudinit"))
                // No token may set a path of the host, and Proxmox lists a replaced root disk nowhere.
                || old.starts_with('/')
                || key == "rootfs"
                // Taking a volume off the unused ones erases it.
                || key.starts_with("unused")
                // A running container gives up a mount point only when it stops.
                || key.starts_with("mp") && guest["status"] == "running"
                || crate::strings_in(&guest["pending_erase"]).contains(&key)
        })
    }

    fn has_a_used_id(&self) -> bool {
        let (state, vmid) = (self.before, self.vmid());
        let mut volumes = members(&state["volumes"]).flat_map(|(_, volumes)| members(volumes));
        let lists_it =
            |list: &Value| list.to_string().split([',', '"']).any(|listed| listed == vmid.to_string());
        volumes.any(|(volid, _)| Volid(volid).folder().is_none() && Volid(volid).owner() == Some(vmid))
            || state["acl"].get(format!("/vms/{vmid}")).is_some()
            || members(&state["backup_jobs"])
                .any(|(_, job)| lists_it(&job["vmid"]) || lists_it(&job["exclude"]))
    }

    fn finds_replicas_or_shared_disks(&self) -> bool {
        let on_target = &self.before["volumes"][self.write.param("target").unwrap_or_default()];
        let drives =
            members(&self.guest()["config"]).filter_map(|(_, value)| value.as_str()?.split(',').next());
        let mut disks = drives.filter(|volid| volid.contains("-disk-")).map(Volid);
        members(on_target).any(|(volid, _)| Volid(volid).owner() == Some(self.vmid()))
            || disks.any(|disk| disk.owner() != Some(self.vmid()))
    }
}
