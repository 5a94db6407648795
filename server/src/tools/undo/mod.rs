//! The calls that put back what a plan changes. They follow from its requests, so no tool has to remember them.
//!
//! Each request names a subject, such as a guest's config or a firewall's rules. The subject is read before and after
//! the plan, and the calls turn the second state into the first. Each carries `if_unchanged`.

mod access;
mod config;
mod dedicated;
mod firewall;
mod guests;
mod outages;
mod settings;

use futures::{FutureExt, future::BoxFuture};

use self::outages::Outages;
use super::common::{a_few_at_once, new_disk, prelude::*};
use crate::{
    engine::{Endpoint, GUARD_ARGUMENT, Guard, PlannedWrite, Progress, ToolCall, Undo},
    pve::{
        methods::{self, Request},
        secrets::is_url,
    },
};

/// The error is the reason why there is no undo.
type Undoable<T> = std::result::Result<T, String>;

/// One piece of state that a plan changes.
struct Subject {
    /// Read once the plan is applied.
    after: Option<Endpoint>,
    /// From the reply to that read, which is null if the thing is gone.
    calls: Box<dyn FnOnce(Value, Progress) -> Undoable<Vec<ToolCall>> + Send + Sync>,
}

impl Subject {
    fn reading(
        after: Endpoint,
        calls: impl FnOnce(Value, Progress) -> Undoable<Vec<ToolCall>> + Send + Sync + 'static,
    ) -> Self {
        Self { after: Some(after), calls: Box::new(calls) }
    }

    /// For calls that follow from the request alone.
    fn known(calls: Vec<ToolCall>) -> Self {
        Self { after: None, calls: Box::new(|_, _| Ok(calls)) }
    }
}

/// A planned request, with its row of the method table.
struct Write {
    endpoint: Endpoint,
    request: Request,
}

impl Write {
    fn verb(&self) -> &'static str {
        self.request.method.verb
    }

    fn param(&self, name: &str) -> Option<&str> {
        self.request.param(name)
    }

    /// The first `length` segments of its path, without parameters.
    fn path_up_to(&self, length: usize) -> Endpoint {
        self.endpoint.segments().into_iter().take(length).fold(Endpoint::default(), Endpoint::join)
    }

    fn path(&self) -> Endpoint {
        self.path_up_to(usize::MAX)
    }

    fn storages_of_new_disks(&self) -> Vec<StorageId> {
        self.endpoint.params().iter().filter_map(|(key, value)| Some(new_disk(key, value)?.0)).collect()
    }

    fn sent_secret(&self) -> Option<&str> {
        let names = self.endpoint.params().iter().map(|(name, _)| name.as_str());
        names
            .chain(self.request.items("delete"))
            .find(|name| self.request.method.is_secret_param(name) && !is_url(name))
    }
}

pub(super) fn prepare(pve: &Reader, sequences: Vec<Vec<PlannedWrite>>) -> BoxFuture<'_, Undoable<Undo>> {
    async move {
        let (is_bulk, outages) = (sequences.len() > 1, Outages::default());
        let subjects = a_few_at_once(
            sequences.into_iter().map(|writes| subject_of(pve, writes, is_bulk, &outages)).collect(),
        )
        .await;
        let subjects = subjects.into_iter().collect::<Undoable<Vec<_>>>()?;
        let undo: Undo = Box::new(|pve, progress| calls_for(pve, subjects, progress).boxed());
        Ok(undo)
    }
    .boxed()
}

async fn subject_of(
    pve: &Reader,
    writes: Vec<PlannedWrite>,
    is_bulk: bool,
    outages: &Outages,
) -> Undoable<Subject> {
    let find =
        |PlannedWrite { verb, endpoint }| Some(Write { request: methods::find(&verb, &endpoint)?, endpoint });
    let writes: Vec<_> =
        writes.into_iter().map(find).collect::<Option<_>>().ok_or("A request is unknown.")?;
    let write = writes.first().ok_or("It changes nothing.")?;
    // The later steps of a sequence finish what its first began: they set up and start a new guest, or place a rule.
    match (write.verb(), write.endpoint.segments().as_slice()) {
        (_, ["nodes", _, "qemu" | "lxc", _, "status", _]) if writes.len() > 1 => {
            Err(guests::REBOOT.to_owned())
        }
        ("POST", ["nodes", _, "qemu" | "lxc"] | ["nodes", _, "qemu" | "lxc", _, "clone"]) => {
            guests::created(pve, write).await
        }
        ("POST", ["nodes", _, "qemu" | "lxc", _, "status", action]) => {
            guests::power(pve, write, action, is_bulk, outages).await
        }
        ("POST", ["nodes", _, "qemu" | "lxc", _, "snapshot"]) => guests::snapshot(pve, write, is_bulk).await,
        ("POST", ["nodes", _, "qemu" | "lxc", _, "migrate"]) => guests::migrated(pve, write).await,
        ("POST", ["nodes", _, "migrateall"]) => guests::drained(write),
        (_, ["nodes", _, "qemu" | "lxc", _, "config" | "unlink"]) => {
            config::edited(pve, write, outages).await
        }
        (
            _,
            [.., "firewall", "rules"]
            | [.., "firewall", "rules", _]
            | ["cluster", "firewall", "groups", _, _],
        )
        | ("POST", ["cluster", "firewall", "groups", _]) => firewall::rules(pve, &writes).await,
        ("POST", ["cluster", "ha", "resources"]) => guests::put_under_ha(pve, write, outages).await,
        ("POST", ["cluster", "replication"]) => {
            let [job, target] = ["id", "target"].map(|name| write.param(name).unwrap_or_default());
            outages::check_replication(pve, job, target).await?;
            settings::changed(pve, write).await
        }
        ("DELETE", ["storage", id]) => {
            outages.check_storage(pve, id, None, "Proxmox may refuse to define it again").await?;
            settings::changed(pve, write).await
        }
        (_, ["access", "acl"]) => access::acl(pve, write).await,
        (_, ["pools", ..]) => access::pool(pve, write).await,
        _ => settings::changed(pve, write).await,
    }
}

async fn calls_for(pve: &Reader, subjects: Vec<Subject>, progress: Vec<Progress>) -> Undoable<Vec<ToolCall>> {
    let begun = subjects.into_iter().zip(progress).filter(|(_, progress)| *progress != Progress::Failed);
    let calls = begun.map(|(subject, progress)| async move {
        let after = match subject.after {
            Some(read) => state_at(pve, read).await?,
            None => Value::Null,
        };
        (subject.calls)(after, progress)
    });
    let calls = a_few_at_once(calls.collect()).await.into_iter().collect::<Undoable<Vec<_>>>()?;
    guests::in_bulk(pve, calls.concat()).await
}

/// Null if there is no such thing.
async fn state_at(pve: &Reader, read: Endpoint) -> Undoable<Value> {
    pve.get_if_any(read).await.map_err(unreadable)
}

/// As the tool saw it while it planned, if it did.
async fn state_before(pve: &Reader, read: Endpoint) -> Undoable<Value> {
    pve.recall(read).await.map_err(unreadable)
}

fn unreadable(error: Error) -> String {
    format!("What it changes cannot be read: {error}")
}

fn needs_secret(name: &str) -> String {
    format!("That would take the old `{name}`, a secret that this server never shows.")
}

/// Arguments that are null are left out.
fn call<T: Change>(mut arguments: Value, guard: impl Into<Option<Guard>>) -> ToolCall {
    arguments[GUARD_ARGUMENT] = json!(guard.into().map(|guard| guard.to_string()));
    arguments.as_object_mut().into_iter().for_each(|arguments| arguments.retain(|_, value| !value.is_null()));
    ToolCall { tool: T::NAME, arguments }
}

fn rows(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn keys(object: &Value) -> impl Iterator<Item = &str> {
    object.as_object().into_iter().flat_map(|entries| entries.keys()).map(String::as_str)
}

/// The keys under which two states differ, in order.
fn changed_keys<'a>(before: &'a Value, after: &'a Value) -> Vec<&'a str> {
    let all: std::collections::BTreeSet<_> = keys(before).chain(keys(after)).collect();
    let differs =
        |key: &&str| crate::engine::canonical(&before[*key]) != crate::engine::canonical(&after[*key]);
    all.into_iter().filter(|key| *key != "digest").filter(differs).collect()
}
