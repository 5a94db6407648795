//! Several clusters can write to one backup server, and a snapshot names only a VMID. So a write to a backup server is
//! also held to the protection of the server's other clusters, whichever cluster the call names.

use crate::{
    config::ProtectRule,
    engine::{
        cluster::Cluster,
        plan::Plan,
        reader::{
            Reader,
            protection::{covers, covers_id},
        },
    },
    error::{Error, Kind, Result},
    pve::methods::Reach,
};

pub(super) async fn check(reader: &Reader, plan: &Plan) -> Result<()> {
    let mut reached = Vec::new();
    for write in plan.writes() {
        if write.request.endpoint.backup_server().is_some() {
            reached.extend(write.request.reach());
        }
    }
    for other in &reader.context.other_clusters {
        for reach in &reached {
            // The cause of a failed read could tell a client about a cluster that it may not use.
            if !other.cluster.protect.is_empty()
                && may_protect(reader, &other.cluster, reach).await.unwrap_or(true)
            {
                return Err(Error::new(
                    Kind::Protected,
                    "This could touch the backups of a guest that the operator protects on another cluster \
                     (PROXMOX_PROTECT). Nothing was changed.",
                ));
            }
        }
    }
    Ok(())
}

async fn may_protect(reader: &Reader, cluster: &Cluster, reach: &Reach) -> Result<bool> {
    let Reach::Guest(vmid) = *reach else { return Ok(true) };
    let model = reader.model_of(cluster);
    for rule in &cluster.protect {
        if let ProtectRule::Ids(_) = rule {
            if covers_id(rule, vmid) {
                return Ok(true);
            }
            continue;
        }
        let guests = model.guests().await?;
        let may_cover = match (guests.with_id(vmid), rule) {
            (None, _) => !model.is_vmid_free(vmid).await?,
            // Without this privilege a member shows no pool.
            (Some(row), ProtectRule::Pool(pool)) if row.pool.is_empty() => {
                let path = format!("/pool/{pool}");
                model.privileges(&path).await?.get("Pool.Audit") != Some(&true)
            }
            (Some(row), _) => covers(rule, &row.protection_keys()),
        };
        if may_cover {
            return Ok(true);
        }
    }
    Ok(false)
}
