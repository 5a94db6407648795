//! The calls that would mend something, offered only where this server could make them.

use super::{GuestRow, prelude::*};
use crate::{
    engine::{ProtectedGuests, ToolCall},
    pbs::BackupServer,
    pve::Rights,
};

#[derive(Clone, Default)]
pub(crate) struct Fix {
    calls: Vec<ToolCall>,
    /// ACL paths, each with a privilege that the calls take there.
    privileges: Vec<(String, &'static str)>,
    /// What protection goes by: the id, tags and pool of the guest that the calls change.
    guest: Option<Value>,
    erases: Option<String>,
    obstacle: Option<String>,
    command: Option<String>,
}

impl Fix {
    /// Adds a call, to be made after those before it.
    pub(crate) fn call(mut self, tool: &'static str, arguments: Value) -> Self {
        self.calls.push(ToolCall { tool, arguments });
        self
    }

    /// Adds a call that comes with its guard.
    pub(crate) fn guarded_call(mut self, call: ToolCall) -> Self {
        self.calls.push(call);
        self
    }

    /// Adds a call of a method that has no tool of its own.
    pub(crate) fn api_write(self, method: &str, path: String, params: Value) -> Self {
        let mut arguments = json!({ "method": method, "path": path, "wait": true });
        if !params.is_null() {
            arguments["params"] = params;
        }
        self.call("proxmox_api_write", arguments)
    }

    /// As [`api_write`](Self::api_write), for a POST to a backup server.
    pub(crate) fn post_to(self, server: &BackupServer, path: String, params: Value) -> Self {
        let mut fix = self.api_write("POST", path, params);
        if let Some(call) = fix.calls.last_mut() {
            call.arguments["target"] = json!(&*server.name);
        }
        fix
    }

    pub(crate) fn needs(mut self, path: impl Into<String>, privilege: &'static str) -> Self {
        self.privileges.push((path.into(), privilege));
        self
    }

    /// The calls change this guest, so its protection applies.
    pub(crate) fn changing(mut self, row: &GuestRow) -> Self {
        self.guest = Some(row.protection_keys());
        self
    }

    /// As [`changing`](Self::changing), for a row of `/cluster/resources`.
    pub(crate) fn changing_row(self, row: &Value) -> Self {
        Self { guest: Some(row.clone()), ..self }
    }

    /// As [`changing`](Self::changing), with the privilege that the calls take on the guest.
    pub(crate) fn on_guest(self, row: &GuestRow, privilege: &'static str) -> Self {
        self.changing(row).needs(format!("/vms/{}", row.vmid()), privilege)
    }

    pub(crate) fn erasing(self, what: impl Into<String>) -> Self {
        Self { erases: Some(what.into()), ..self }
    }

    /// Something that has to be mended first. Until then the calls would fail, and are not offered.
    pub(crate) fn blocked_by(self, obstacle: Option<String>) -> Self {
        Self { obstacle: self.obstacle.or(obstacle), ..self }
    }

    /// Adds a command for the node's shell, which is shown when no call can be offered.
    pub(crate) fn or_run(self, node: &str, words: &[&str]) -> Self {
        let Ok(line) = shlex::try_join(words.iter().copied()) else { return self };
        let command = match self.command {
            Some(earlier) => format!("{earlier} && {line}"),
            None => format!("On {node}: {line}"),
        };
        Self { command: Some(command), ..self }
    }

    /// The keys for the item that it mends: `fix`, or else null with `fix_needs` or `fix_command`; and `fix_erases`.
    pub(crate) fn render(self, pve: &Reader, rights: &Rights, protected: &ProtectedGuests) -> Value {
        let refusal = self.calls.iter().find_map(|call| pve.allows(call).err());
        let protection = self.guest.as_ref().and_then(|guest| protected.check(guest).err());
        let errors = refusal.iter().chain(&protection);
        let lacking = self.privileges.iter().filter(|(path, privilege)| !rights.holds(path, privilege));
        let needs: Vec<_> = (self.obstacle.into_iter())
            .chain(errors.map(|error| error.message.clone()))
            .chain(lacking.map(|(path, privilege)| format!("The token lacks {privilege} on {path}.")))
            .collect();
        let is_offered = !self.calls.is_empty() && needs.is_empty();
        let mut keys = json!({ "fix": is_offered.then(|| pve.addressed(self.calls)) });
        let notes = [
            ("fix_erases", self.erases),
            ("fix_needs", (!needs.is_empty()).then(|| needs.join(" "))),
            // The operator has protected the guest from changes, by whichever way.
            ("fix_command", self.command.filter(|_| !is_offered && protection.is_none())),
        ];
        for (key, note) in notes.into_iter().filter_map(|(key, note)| Some((key, note?))) {
            keys[key] = note.into();
        }
        keys
    }
}
