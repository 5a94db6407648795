//! Where a guest lives, and which ids are free.

use std::{collections::BTreeSet, time::Instant};

use serde_json::Value;

use super::Reader;
use crate::{
    engine::cluster::hints::{Fetch, FreeVmid},
    error::{Error, Kind, Result},
    ids::Vmid,
    pve::{Guest, api},
};

fn vmid_of(value: &Value) -> Option<Vmid> {
    value.to_string().trim_matches('"').parse().ok()
}

impl Reader {
    /// A guest and its current status.
    pub async fn guest(&self, vmid: Vmid) -> Result<(Guest, Value)> {
        self.read_guest(vmid, &["status", "current"]).await
    }

    /// A guest and the reply of the endpoint `below` it, which must be one that fails on the wrong node.
    pub(crate) async fn read_guest(&self, vmid: Vmid, below: &[&str]) -> Result<(Guest, Value)> {
        let (guest, reply) = self.find_and_read(vmid, below).await?;
        if matches!(below, ["status", "current"] | ["config"]) {
            self.seen_names.note(vmid, &reply);
        }
        Ok((guest, reply))
    }

    async fn find_and_read(&self, vmid: Vmid, below: &[&str]) -> Result<(Guest, Value)> {
        let mut disproved = None;
        if let Some(guest) = self.context.cluster.hints.hint(vmid) {
            match self.get(guest.at(below)).await {
                Ok(reply) => return Ok((guest, reply)),
                Err(error) if matches!(error.kind, Kind::Http(403 | 500 | 595 | 596)) => {
                    disproved = Some((guest, error))
                }
                Err(error) => return Err(error),
            }
        }
        match (self.look_up(vmid, disproved.as_ref().map(|(guest, _)| guest)).await?, disproved) {
            (None, _) => Err(self.not_found(vmid).await),
            (Some(guest), Some((tried, error))) if guest == tried => Err(error),
            (Some(guest), _) => self.get(guest.at(below)).await.map(|reply| (guest, reply)),
        }
    }

    async fn look_up(&self, vmid: Vmid, disproved: Option<&Guest>) -> Result<Option<Guest>> {
        let hints = &self.context.cluster.hints;
        let asked = Instant::now();
        let mut last_fetch = hints.last_fetch.lock().await;
        let hint = hints.hint(vmid);
        match &*last_fetch {
            _ if hint.is_some() && hint.as_ref() != disproved => return Ok(hint),
            Some(Fetch { result: Err(error), ended, .. }) if *ended >= asked => return Err(error.clone()),
            // Only a fetch that began after the question can prove an absence.
            Some(fetch) if fetch.began >= asked => return Ok(hint),
            _ => {}
        }
        let began = Instant::now();
        let result = self.model().renew_hints().await;
        *last_fetch = Some(Fetch { began, ended: Instant::now(), result: result.clone() });
        result.map(|()| hints.hint(vmid))
    }

    pub(crate) async fn not_found(&self, vmid: Vmid) -> Error {
        let message = match self.missing_privilege(&format!("/vms/{vmid}"), "VM.Audit").await {
            Some(remedy) => format!("No guest {vmid} is visible, but it may exist. {remedy}"),
            None => {
                format!("There is no guest {vmid}. proxmox_list_vms and proxmox_list_containers list them.")
            }
        };
        Error::new(Kind::VmidNotFound, message)
    }

    /// Whether no guest has this id, even one that the token cannot see.
    pub(crate) async fn is_vmid_free(&self, vmid: Vmid) -> Result<bool> {
        self.model().is_vmid_free(vmid).await
    }

    /// Whether a call of this server, which is still under way, has chosen this id for a new guest.
    pub(crate) fn is_vmid_reserved(&self, vmid: Vmid) -> bool {
        self.context.cluster.hints.is_reserved(vmid)
    }

    /// The id that [`Self::free_vmid`] would choose. It reserves nothing, and only warns where that would refuse.
    pub(crate) async fn next_vmid(&self) -> Result<Vmid> {
        let former = self
            .or_warn("What is left of earlier guests", self.model().former_ids().await)
            .unwrap_or_default();
        if let Some(gap) = former.dangers.iter().chain(&former.unsearched).next() {
            self.warn(format!("An earlier guest may have left backups or disks under this id. {gap}"));
        }
        Ok(self.lowest_vmid_outside(&former.vmids).await?.vmid)
    }

    /// An id for a new guest: no other call of this server is about to use it, no rule protects it, and no earlier
    /// guest has left backups, disks, jobs or ACLs under it.
    pub(crate) async fn free_vmid(&self) -> Result<FreeVmid> {
        if let Some(approved) = self.choices.take_approved_vmid()
            && self.is_vmid_free(approved.vmid).await?
        {
            return Ok(approved);
        }
        let former = self.model().former_ids().await?;
        if let Some(danger) = former.dangers.first() {
            return Err(Error::blocked(format!(
                "No id was chosen, since a backup job would prune the backups that an earlier guest may have left \
                 under it. Pass an id that no guest has had, or mend this first: {danger}"
            )));
        }
        if let Some(gap) = former.unsearched.first() {
            self.warn(format!("An earlier guest may have left backups or disks under the new id. {gap}"));
        }
        self.lowest_vmid_outside(&former.vmids).await
    }

    async fn lowest_vmid_outside(&self, former: &BTreeSet<Vmid>) -> Result<FreeVmid> {
        let hints = &self.context.cluster.hints;
        let suggested = vmid_of(&self.get(api!["cluster", "nextid"]).await?)
            .ok_or_else(|| Error::new(Kind::BadReply, "/cluster/nextid did not answer with a VMID."))?;
        let (mut candidate, mut are_hints_fresh) = (suggested, false);
        loop {
            let protected_until = self.protected_ids_end(candidate);
            let is_allowed = protected_until.is_none() && !former.contains(&candidate);
            let mut holder = hints.hint(candidate).filter(|_| candidate != suggested && is_allowed);
            // Hints save a request for each id in use, but an old one may name a guest that is gone.
            if holder.is_some() && !are_hints_fresh {
                holder = self.look_up(candidate, holder.as_ref()).await?;
                are_hints_fresh = true;
            }
            if is_allowed && holder.is_none() && hints.reserve(candidate) {
                let reservation = FreeVmid { vmid: candidate, cluster: self.context.cluster.clone() };
                if self.is_vmid_free(candidate).await? {
                    return Ok(reservation);
                }
            }
            let next = i64::from(protected_until.unwrap_or(candidate).number()) + 1;
            candidate =
                next.try_into().map_err(|_| Error::blocked("No free VMID lies outside PROXMOX_PROTECT."))?;
        }
    }
}
