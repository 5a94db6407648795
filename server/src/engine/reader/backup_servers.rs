//! The backup servers that a call may use, and which of them a request or a task belongs to.

use futures::future::join_all;
use itertools::Itertools;
use serde_json::Value;

use super::Reader;
use crate::{
    config::Trust,
    engine::cluster::http::Api,
    error::{Error, Kind, Result, quoted},
    ids::Upid,
    pbs::{BackupServer, USUAL_NAME},
    pve::{Endpoint, api},
};

impl Reader {
    /// Those that the client's controls leave it, in the order of the settings.
    pub(crate) fn backup_servers(&self) -> Vec<BackupServer> {
        let allowed = self.context.cluster.backup_servers.iter().filter(|(name, _)| self.may_use(name));
        let described = allowed.map(|(name, api)| {
            let connection = api.connection();
            BackupServer {
                name: name.clone(),
                urls: connection.urls().cloned().collect(),
                pins: match &connection.trust {
                    Trust::Pinned(pins) => pins.iter().map(ToString::to_string).collect(),
                    _ => Vec::new(),
                },
                token_id: connection.token_id.clone(),
            }
        });
        described.collect()
    }

    /// The one that the argument `target` names.
    pub(crate) fn backup_server(&self, target: &str) -> Result<BackupServer> {
        let servers = self.backup_servers();
        let only = servers.first().filter(|_| servers.len() == 1 && target.eq_ignore_ascii_case(USUAL_NAME));
        let named = servers.iter().find(|server| *server.name == *target);
        named.or(only).cloned().ok_or_else(|| self.no_such_target(target))
    }

    fn may_use(&self, name: &str) -> bool {
        let lists = &self.context.policy.controls.backup_servers;
        !self.caller.avoids_backup_servers
            && lists.iter().all(|list| list.iter().any(|listed| listed == name))
    }

    pub(super) fn api_of_backup_server(&self, name: &str) -> Result<&Api> {
        let mut servers = self.context.cluster.backup_servers.iter();
        let found = servers.find(|(known, _)| **known == *name && self.may_use(name));
        found.map(|(_, api)| api).ok_or_else(|| self.no_such_target(name))
    }

    fn no_such_target(&self, target: &str) -> Error {
        if self.caller.avoids_backup_servers || self.context.policy.controls.is_rehearsal {
            return Error::input(
                "A rehearsal copies no backup server. Preview this call without `rehearse`.",
            );
        }
        let names = self.backup_servers().iter().map(|server| &server.name).join(", ");
        Error::input(if names.is_empty() {
            format!(
                "There is no target {}: this client has no backup server. The operator sets one up with \
                 PROXMOX_PBS_URL, PROXMOX_PBS_TOKEN_ID and PROXMOX_PBS_TOKEN_SECRET.",
                quoted(target)
            )
        } else {
            format!(
                "There is no target {}. Name one of: {names}; or leave it out for Proxmox VE.",
                quoted(target)
            )
        })
    }

    /// The path of a task, on the node or the backup server that runs it.
    pub(crate) async fn path_of_task(&self, upid: &Upid) -> Result<Endpoint> {
        let path = api!["nodes", upid.node, "tasks", upid];
        if !upid.is_of_backup_server() {
            return Ok(path);
        }
        if let Some(name) = &upid.backup_server {
            return Ok(path.on_backup_server(name.clone()));
        }
        match &self.backup_servers()[..] {
            [] => Err(self.no_such_target(USUAL_NAME).adding("That is the id of a backup server's task.")),
            [only] => Ok(only.at(path)),
            several => Box::pin(self.find_task(several, path)).await,
        }
    }

    /// A task's id has only the host's name, which says nothing about the settings. So each server is asked for
    /// its log. Its status would not do: a server gives that of any well-formed id, as of a task that has crashed.
    async fn find_task(&self, servers: &[BackupServer], path: Endpoint) -> Result<Endpoint> {
        let logs = servers
            .iter()
            .map(|server| self.answer::<Value>(server.at(path.clone()).join("log").with("limit", 1)));
        let answers = join_all(logs).await;
        match answers.iter().position(Result::is_ok) {
            Some(index) => Ok(servers[index].at(path)),
            None => {
                let refusals = answers.iter().filter_map(|answer| answer.as_ref().err()).join(" ");
                Err(Error::new(Kind::UpidInvalid, format!("No backup server showed this task. {refusals}")))
            }
        }
    }
}
