//! Where a guest lives, and which ids are free.

use std::time::Instant;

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
        // Reading the guests renews the hints.
        let result = self.model().fresh().guests().await.map(drop);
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

    /// The id that Proxmox suggests. It reserves nothing.
    pub(crate) async fn next_vmid(&self) -> Result<Vmid> {
        let id = self.get(api!["cluster", "nextid"]).await?;
        vmid_of(&id).ok_or_else(|| Error::new(Kind::BadReply, "/cluster/nextid did not answer with a VMID."))
    }

    /// An id for a new guest that no other call of this server is about to use, and that no rule protects.
    pub(crate) async fn free_vmid(&self) -> Result<FreeVmid> {
        let hints = &self.context.cluster.hints;
        if let Some(approved) = self.choices.take_approved_vmid()
            && self.is_vmid_free(approved.vmid).await?
        {
            return Ok(approved);
        }
        let suggested = self.next_vmid().await?;
        let (mut candidate, mut are_hints_fresh) = (suggested, false);
        loop {
            let protected_until = self.protected_ids_end(candidate);
            let mut holder =
                hints.hint(candidate).filter(|_| candidate != suggested && protected_until.is_none());
            // Hints save a request for each id in use, but an old one may name a guest that is gone.
            if holder.is_some() && !are_hints_fresh {
                holder = self.look_up(candidate, holder.as_ref()).await?;
                are_hints_fresh = true;
            }
            let is_worth_asking = protected_until.is_none() && holder.is_none();
            if is_worth_asking && hints.reserve(candidate) {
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
