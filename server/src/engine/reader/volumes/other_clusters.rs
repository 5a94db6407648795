//! Asking the server's other clusters before a volume on shared storage is erased. Two clusters can mount one export
//! or write to one backup server, and neither knows of the other's guests.

use futures::future::join_all;

use super::{Usage, UseKind, Volume};
use crate::{
    engine::reader::{Reader, context::OtherCluster, model::Model},
    error::{Error, Result},
    ids::Volid,
    pve::volumes::Storages,
};

/// What another cluster has to do with a volume. Each text says how.
enum Claim {
    Used(String),
    Unknown(String),
}

impl Reader {
    /// For each volume, why it must not be erased for the sake of another cluster.
    pub(in crate::engine) async fn objections_of_other_clusters(
        &self,
        volids: &[&Volid],
    ) -> Vec<Option<Error>> {
        let mut objections = vec![None; volids.len()];
        if volids.is_empty() || self.context.other_clusters.is_empty() {
            return objections;
        }
        let own = match self.model().storages().await {
            Ok(storages) => storages,
            Err(error) => return vec![Some(error); volids.len()],
        };
        for (objection, volid) in objections.iter_mut().zip(volids) {
            if !own.may_be_shared(volid) || self.has_guest_of_backup(volid).await {
                continue;
            }
            let mut questions = Vec::new();
            for other in &self.context.other_clusters {
                questions.push(self.objection_of(other, volid, &own));
            }
            *objection = join_all(questions).await.into_iter().flatten().next();
        }
        objections
    }

    /// A backup names only a kind and an id, so one that fits a guest of this cluster counts as that guest's.
    async fn has_guest_of_backup(&self, volid: &Volid) -> bool {
        let Some((kind, Some(vmid))) = volid.backup_of() else { return false };
        let guests = self.model().guests().await;
        guests.is_ok_and(|guests| guests.with_id(vmid).is_some_and(|row| row.guest.kind == kind))
    }

    async fn objection_of(&self, other: &OtherCluster, volid: &Volid, own: &Storages) -> Option<Error> {
        let claim = claim_on(self.model_of(&other.cluster), volid, own).await;
        // A client learns nothing about a cluster that it may not use, not even its name.
        let name = other.cluster.name.as_deref().filter(|_| other.is_open_to_client);
        let place =
            name.map_or("another cluster of this server".to_owned(), |name| format!("cluster {name}"));
        let (verdict, detail) = match claim.unwrap_or_else(|error| Some(Claim::Unknown(error.message)))? {
            Claim::Used(how) => {
                (format!("{volid} is on a storage that {place} may share, and a guest there needs it."), how)
            }
            // An image can be fetched again, and a disk or a backup cannot.
            Claim::Unknown(_) if volid.file_content() == Some("iso") => return None,
            Claim::Unknown(why) => (format!("It is not known whether a guest of {place} uses {volid}."), why),
        };
        let refusal = Error::blocked(verdict);
        Some(if name.is_some() { refusal.adding(detail) } else { refusal })
    }
}

async fn claim_on(other: Model<'_>, volid: &Volid, own: &Storages) -> Result<Option<Claim>> {
    let (theirs, sees_all) = tokio::try_join!(other.storages(), other.sees_all_storages())?;
    if !sees_all {
        return Ok(Some(Claim::Unknown(other.lack("/storage", "Datastore.Audit"))));
    }
    let ids = own.ids_in_other_cluster(volid, &theirs);
    if ids.is_empty() {
        return Ok(None);
    }
    if let Some((kind, vmid)) = volid.backup_of() {
        let Some(vmid) = vmid else { return Ok(None) };
        let guests = other.guests().await?;
        let is_theirs = match guests.with_id(vmid) {
            Some(row) => row.guest.kind == kind,
            None => !other.is_vmid_free(vmid).await?,
        };
        return Ok(is_theirs.then(|| Claim::Used(format!("It is a backup of that cluster's guest {vmid}."))));
    }
    let volumes: Vec<_> =
        ids.into_iter().map(|volid| Volume { volid, node: None, through: None, is_erased: true }).collect();
    Ok(other.users_of(&volumes).await.into_iter().find_map(claim_in))
}

fn claim_in(usage: Usage) -> Option<Claim> {
    let Some(first) = usage.uses.first() else {
        return usage.gaps.first().map(|gap| Claim::Unknown(gap.to_string()));
    };
    Some(Claim::Used(match &first.how {
        UseKind::Refers(reference) => format!("There, {} uses {reference}.", first.guest),
        UseKind::Replica(_) | UseKind::Locked(_) => format!("There, {} owns it.", first.guest),
    }))
}
