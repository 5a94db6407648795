//! The guests that the token cannot see. Proxmox leaves them out of its lists, and says nothing.

use std::{collections::BTreeSet, sync::Arc};

use itertools::Itertools;

use super::Model;
use crate::{error::Result, ids::Vmid, pve::Row};

const MOST_NAMED: usize = 10;

pub(crate) struct HiddenGuests {
    /// Those that are known to exist, though an ACL on each hides it.
    pub vmids: Vec<Vmid>,
    pub sight: Sight,
}

/// Whether there may be more hidden guests than are known. Each text says why, and what to do about it.
pub(crate) enum Sight {
    /// There are no more.
    Whole,
    /// The token sees only the guests that it was given.
    Partial(String),
    /// `NoAccess` on a pool hides whatever members it has.
    ClosedPool(String),
    /// Nothing suggests that there are more, but the token cannot read the ACL that would tell.
    Unchecked(String),
}

impl HiddenGuests {
    /// Whether it is proven that the token sees every guest.
    pub(crate) fn are_ruled_out(&self) -> bool {
        self.vmids.is_empty() && matches!(self.sight, Sight::Whole)
    }

    /// Why the list of guests is short, or probably is.
    pub(crate) fn reason(&self) -> Option<String> {
        match &self.sight {
            Sight::Partial(reason) | Sight::ClosedPool(reason) => Some(reason.clone()),
            _ if self.vmids.is_empty() => None,
            _ => Some(hidden_by_acl(&self.vmids)),
        }
    }
}

/// Says that these guests exist, and that the token cannot see them.
pub(in crate::engine) fn hidden_by_acl(vmids: &[Vmid]) -> String {
    let more = if vmids.len() > MOST_NAMED { " and more" } else { "" };
    format!(
        "An ACL such as NoAccess hides guest {}{more} from the token. To let the token see a guest and change nothing \
         in it, give it the role PVEAuditor there instead.",
        vmids.iter().take(MOST_NAMED).join(", ")
    )
}

impl Model<'_> {
    /// A privilege on `/vms` is no proof that the token sees every guest, since an ACL further down replaces it.
    pub(crate) async fn hidden_guests(self) -> Result<Arc<HiddenGuests>> {
        self.part("", self.find_hidden_guests()).await
    }

    async fn find_hidden_guests(self) -> Result<HiddenGuests> {
        let (on_guests, on_access, acl, guests) =
            tokio::join!(self.privileges("/vms"), self.privileges("/access"), self.acl(), self.guests());
        if on_guests?.get("VM.Audit") != Some(&true) {
            let sight = Sight::Partial(self.lack("/vms", "VM.Audit"));
            return Ok(HiddenGuests { vmids: Vec::new(), sight });
        }
        let (acl, guests) = (acl?, guests?);
        let mut unseen = BTreeSet::new();
        let mut closed_paths = BTreeSet::new();
        for entry in acl.iter() {
            let path = entry.text("path");
            let vmid = path.strip_prefix("/vms/").and_then(|vmid| vmid.parse::<Vmid>().ok());
            unseen.extend(vmid.filter(|vmid| guests.with_id(*vmid).is_none()));
            // Every pool inherits from the root, and `NoAccess` on a pool outranks any role on its members.
            if entry["roleid"] == "NoAccess" && (path == "/" || path.starts_with("/pool")) {
                closed_paths.insert(if path == "/" { "/pool" } else { path });
            }
        }
        let mut sight = match on_access?.contains_key("Sys.Audit") {
            true => Sight::Whole,
            false => Sight::Unchecked(format!(
                "The token cannot tell whether an ACL hides a guest from it. {}",
                self.lack("/access", "Sys.Audit")
            )),
        };
        for path in closed_paths {
            if self.privileges(path).await?.is_empty() {
                sight = Sight::ClosedPool(format!(
                    "NoAccess on {path} may hide guests from the token. To let the token see them and change nothing \
                     in them, give it the role PVEAuditor there instead."
                ));
                break;
            }
        }
        Ok(HiddenGuests { vmids: self.taken_among(&unseen).await?, sight })
    }

    /// Those of these ids that a guest has, whether or not the token can see it.
    pub(crate) async fn taken_among(self, vmids: &BTreeSet<Vmid>) -> Result<Vec<Vmid>> {
        let mut taken = Vec::new();
        let answers =
            self.each(vmids).read(|vmid| self.part(vmid.to_string(), self.is_vmid_free(*vmid))).await;
        for (vmid, is_free) in answers {
            if !*is_free? {
                taken.push(*vmid);
            }
        }
        Ok(taken)
    }
}
