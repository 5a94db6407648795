//! Checks the backup server of a freshly read cluster, and fills in what a file may leave out.

use serde_json::Value;

use super::Mistake;
use crate::state::Cluster;
use crate::state::access::ROOT;
use crate::state::pbs::access::ROLES;
use crate::state::pbs::jobs::Job;
use crate::state::pbs::names::{Group, Namespace, Snapshot, is_safe_id};
use crate::state::pbs::tasks::Upid;
use crate::state::pbs::{BackupServer, CONFIG_FILES, Fields, Table};
use crate::state::tasks::Task;
use crate::state::values::Time;

/// How long a run took whose task the file does not give.
const USUAL_RUN: i64 = 60;

impl Cluster {
    pub(super) fn complete_pbs(&mut self) -> Result<(), Mistake> {
        if self.pbs.is_absent() {
            if self.pbs.datastores.is_empty() {
                return Ok(());
            }
            let mut storages = self.storage.values().filter(|storage| storage.is_backup_server());
            let named = storages.find_map(|storage| storage.options.text("server"));
            self.pbs.server = named.unwrap_or("pbs.example").to_owned();
        }
        if self.pbs.node.is_empty() {
            self.pbs.node = "pbs".to_owned();
        }
        self.complete_namespaces()?;
        self.join_pbs_storages();
        let now = self.now;
        self.pbs.complete_login()?;
        self.pbs.complete_tasks()?;
        self.pbs.check_config()?;
        self.pbs.jobs().iter().try_for_each(|job| self.pbs.complete_job(job, now))
    }

    /// The namespaces that groups, snapshots and PVE's storages name exist, and so do their parents.
    fn complete_namespaces(&mut self) -> Result<(), Mistake> {
        let of_storages: Vec<_> =
            self.storage.values().filter_map(|storage| self.namespace_of(storage)).collect();
        for (name, store) in &mut self.pbs.datastores {
            let wrong = |section: &str, key: &str, example: &str| {
                Mistake::new(
                    &["pbs", "datastores", name, section, key],
                    format!("write it as in `{example}`"),
                )
            };
            let mut named: Vec<_> = of_storages.iter().filter(|ns| ns.store == *name).cloned().collect();
            for ns in &store.namespaces {
                let parsed = ns.split('/').all(is_safe_id).then(|| Namespace::new(name, ns));
                named.push(parsed.ok_or_else(|| wrong("namespaces", ns, "lab/dev"))?);
            }
            for path in store.groups.keys() {
                named
                    .push(Group::parse(name, path).ok_or_else(|| wrong("groups", path, "ns/lab/vm/100"))?.ns);
            }
            for path in store.snapshots.keys() {
                let snapshot = Snapshot::parse(name, path).filter(|snapshot| snapshot.path() == *path);
                let example = "ns/lab/vm/100/2026-01-14T03:00:00Z";
                named.push(snapshot.ok_or_else(|| wrong("snapshots", path, example))?.group.ns);
            }
            for mut ns in named {
                while !ns.name.is_empty() {
                    store.namespaces.insert(ns.name.clone());
                    ns = ns.parent();
                }
            }
        }
        Ok(())
    }
}

impl BackupServer {
    /// Makes sure that the token for clients exists, and turns `login.grants` into ACL entries.
    fn complete_login(&mut self) -> Result<(), Mistake> {
        let id = self.login.token.clone();
        let Some((user, name)) = id.split_once('!') else {
            return Err(Mistake::new(
                &["pbs", "login", "token"],
                format!("`{id}` is not of the form user@realm!name"),
            ));
        };
        let as_admin =
            self.account(&id).is_none().then(|| [("/".to_owned(), vec!["Admin".to_owned()])].into());
        self.users.entry(ROOT.into()).or_default();
        self.users.entry(user.into()).or_default().tokens.entry(name.into()).or_default();
        if let Some(grants) = self.login.grants.take().or(as_admin) {
            for holder in [id.as_str(), user].into_iter().filter(|holder| *holder != ROOT) {
                self.revoke(holder);
                for (path, roles) in &grants {
                    let held = roles.iter().map(|role| (role.clone(), true)).collect();
                    self.acl.entry(path.clone()).or_default().insert(holder.to_owned(), held);
                }
            }
        }
        for (id, user) in &mut self.users {
            for account in user.tokens.values_mut().chain([&mut user.settings]) {
                read_time(account, "expire", &["pbs", "users", id])?;
            }
        }
        for (path, entries) in &self.acl {
            let mut roles = entries.values().flat_map(|roles| roles.keys());
            if let Some(unknown) = roles.find(|role| ROLES.iter().all(|(known, _)| *known != role.as_str())) {
                return Err(Mistake::new(&["pbs", "acl", path], format!("PBS has no role `{unknown}`")));
            }
        }
        Ok(())
    }

    fn complete_tasks(&mut self) -> Result<(), Mistake> {
        for (id, task) in &mut self.tasks {
            let Some(upid) = Upid::parse(id) else {
                let problem =
                    "a task's key is its UPID:<node>:<pid>:<pstart>:<serial>:<starttime>:<type>:<id>:<user>:";
                return Err(Mistake::new(&["pbs", "tasks", id], problem.into()));
            };
            if task.exitstatus.is_some() {
                task.endtime.get_or_insert(upid.starttime.plus(5));
            }
        }
        Ok(())
    }

    fn check_config(&self) -> Result<(), Mistake> {
        match self.config.keys().find(|file| !CONFIG_FILES.contains(&file.as_str())) {
            Some(file) => Err(Mistake::new(
                &["pbs", "config", file],
                format!("expected one of {}", CONFIG_FILES.join(", ")),
            )),
            None => Ok(()),
        }
    }

    /// Gives a job's last run a task that ended the same way. Without a `last-run-state` the job has never run.
    fn complete_job(&mut self, job: &Job, now: Time) -> Result<(), Mistake> {
        let is_gc = job.kind == "gc";
        let keys =
            if is_gc { ["pbs", "datastores", &job.id, "gc"] } else { ["pbs", "config", job.kind, &job.id] };
        let mut record = self.record_mut(job).cloned().unwrap_or_default();
        if !is_gc && record.text("store").is_none() {
            return Err(Mistake::new(&keys, "a job needs a `store`".into()));
        }
        read_time(&mut record, "created", &keys)?;
        read_time(&mut record, "last-run-endtime", &keys)?;
        let given = record.text("last-run-upid").or(record.text("upid")).unwrap_or_default().to_owned();
        if let Some(exit) = record.text("last-run-state").map(String::from) {
            let end = record.time("last-run-endtime").unwrap_or(now);
            let ended = Task { exitstatus: Some(exit), endtime: Some(end), ..Task::default() };
            let fits = |task: &Task| task.exitstatus == ended.exitstatus && task.endtime == ended.endtime;
            let mut upid = given;
            if Upid::parse(&upid).is_none() || !self.tasks.get(&upid).is_none_or(fits) {
                self.tasks.remove(&upid);
                upid = self.new_upid(end.plus(-USUAL_RUN), job.task_type(), &job.task_id(&record), ROOT);
                record.extend(is_gc.then(|| ("upid".to_owned(), Value::from(upid.as_str()))));
            }
            record.set("last-run-upid", upid.as_str());
            record.set("last-run-endtime", end.0);
            self.tasks.entry(upid).or_insert(ended);
        } else if !self.is_running(&given) {
            self.tasks.remove(&given);
            record.retain(|key, _| !key.starts_with("last-run-") && key != "upid");
        }
        if let Some(slot) = self.record_mut(job) {
            *slot = record;
        }
        Ok(())
    }
}

/// Turns a date into the seconds that PBS's API gives.
fn read_time(table: &mut Table, key: &str, keys: &[&str]) -> Result<(), Mistake> {
    if let Some(value) = table.get_mut(key) {
        let time = serde_json::from_value::<Time>(value.clone());
        *value = time.map_err(|cause| Mistake::new(keys, format!("{key}: {cause}")))?.0.into();
    }
    Ok(())
}
