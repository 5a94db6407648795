//! Whether the SSH settings can work. Logging in takes a write permit, so no host is dialled.

use super::report::{Finding, Status};
use crate::{
    config::{Ssh, Vars},
    engine::guest::Credentials,
    system::command_line,
};

/// `is_needed` when the operator has turned on a toolset that can do nothing without SSH.
pub(super) async fn check(ssh: &Ssh, vars: Vars<'_>, is_needed: bool) -> Finding {
    let is_ours = |name: &&String| name.starts_with("PROXMOX_") && vars.get(name).is_some();
    let set: Vec<_> = vars.0.keys().filter(is_ours).filter(|name| name.contains("_SSH_")).collect();
    let agent = ssh.agent_socket.as_deref();
    let of_vms = set.iter().filter(|name| name.starts_with("PROXMOX_VM_") && name.ends_with("_SSH_KEY"));
    let of_vms = of_vms.map(|name| (name.as_str(), vars.path(name)));
    for (variable, key) in std::iter::once(("PROXMOX_SSH_KEY", ssh.entry.key.clone())).chain(of_vms) {
        // A key that was named has to be there, even when the agent has others.
        let is_named = vars.get(variable).is_some();
        let agent = agent.filter(|_| !is_named || key.as_ref().is_some_and(|key| key.exists()));
        if let Err(problem) = Credentials::gather(key.as_deref(), agent).await {
            let status = if is_named || is_needed { Status::Failed } else { Status::Warning };
            return Finding::new(
                status,
                format!("For the toolsets `guest` and `host`, which alone use SSH, {problem}."),
            )
            .fix(format!("Set {variable} to a private key without a passphrase, or load one with ssh-add."));
        }
    }
    let login = &ssh.entry;
    let files = &ssh.host_keys;
    let target = format!("{}@{}", login.user, login.address.host);
    let port = login.address.port.to_string();
    let key = login.key.as_ref().filter(|key| key.exists()).map(|key| key.display().to_string());
    let identity: Vec<_> = key.iter().flat_map(|key| ["-i", key]).collect();
    let trial = command_line(&[&["ssh", "-p", &port][..], &identity, &[&target, "true"]].concat());
    let mut lists = files.known.iter().chain(&files.global).chain(&files.remembered);
    if files.strict && !lists.any(|file| file.exists()) {
        return Finding::new(
            Status::Failed,
            "PROXMOX_SSH_HOST_KEYS is strict, but there is no known_hosts file.",
        )
        .fix(format!("Log in once, and compare the host's key: {trial}"));
    }
    Finding::ok(format!("A key is at hand. The login was not tried; this does: {trial}"))
}
