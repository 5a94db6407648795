//! The token is the ceiling. SSH does not pass through Proxmox's permissions, so a step that uses it needs the
//! privilege that Proxmox asks for its own console to the same place.

use crate::{
    engine::{
        plan::{Action, Plan, Step},
        reader::Reader,
    },
    error::{Error, Result},
    pve::grant_advice,
};

pub(crate) const GUEST_SHELL_PRIVILEGE: &str = "VM.Console";
pub(crate) const NODE_SHELL_PRIVILEGE: &str = "Sys.Console";

/// Also fails when the token's privileges cannot be read.
pub(super) async fn check(reader: &Reader, plan: &Plan) -> Result<()> {
    let needed: Vec<_> = plan.all_steps().into_iter().filter_map(privilege_for).collect();
    for (path, privilege) in needed {
        if !reader.privileges(&path).await?.contains_key(privilege) {
            let token = reader.token_id();
            return Err(Error::blocked(format!(
                "The token {token} lacks {privilege} on {path}, and this server does no more over SSH than the \
                 token could do at a console. {}",
                grant_advice(token, &path, privilege)
            )));
        }
    }
    Ok(())
}

/// The ACL path and the privilege. Proxmox itself checks a request, a console and a command for the guest agent.
fn privilege_for(step: &Step) -> Option<(String, &'static str)> {
    match &step.action {
        Action::Command(command) if command.route.uses_ssh() => {
            Some((format!("/vms/{}", command.route.guest.vmid), GUEST_SHELL_PRIVILEGE))
        }
        Action::FileRestore(restore) if restore.route.as_ref().is_ok_and(|route| route.uses_ssh()) => {
            Some((format!("/vms/{}", restore.guest.vmid), GUEST_SHELL_PRIVILEGE))
        }
        Action::OnNode(work) => Some((format!("/nodes/{}", work.node), NODE_SHELL_PRIVILEGE)),
        _ => None,
    }
}
