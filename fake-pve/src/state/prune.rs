//! What pruning a storage would do to each of its backups.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::Cluster;
use super::guest::{Kind, Vmid};
use super::retention::Retention;
use super::values::Time;
use super::volumes::Volid;
use crate::error::{ApiError, ApiResult, ensure};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Mark {
    Keep,
    Remove,
    Protected,
    /// Its name holds no time, so it is left alone.
    Renamed,
}

#[derive(Serialize)]
pub(crate) struct MarkedBackup {
    pub volid: String,
    pub vmid: Vmid,
    #[serde(rename = "type")]
    pub kind: &'static str,
    pub ctime: Time,
    pub mark: Mark,
}

impl Cluster {
    /// Marks the backups that `selects` picks, guest by guest. Without `setting` the storage's own applies.
    pub(crate) fn mark_backups(
        &self,
        node: &str,
        id: &str,
        setting: Option<&str>,
        selects: impl Fn(Kind, Vmid) -> bool,
    ) -> ApiResult<Vec<MarkedBackup>> {
        let storage = self.storage_config(id)?;
        ensure!(storage.holds("backup"), "storage '{id}' does not support backups");
        let setting = setting.or(storage.options.text("prune-backups")).ok_or_else(|| {
            ApiError::failed(format!("no prune-backups options configured for storage '{id}'"))
        })?;
        self.active_storage(node, id)?;

        let mut backups = Vec::new();
        let mut candidates = BTreeMap::<_, Vec<_>>::new();
        for (volid, volume) in self.volumes.on(self.place(node, id), id) {
            let selected = Volid(volid).backup().filter(|&(kind, vmid, _)| selects(kind, vmid));
            let Some((kind, vmid, _)) = selected else { continue };
            let mark = match Volid(volid).backup_time() {
                _ if volume.protected => Mark::Protected,
                None => Mark::Renamed,
                Some(time) => {
                    candidates.entry((kind.name(), vmid)).or_default().push((time, volid.clone()));
                    Mark::Keep
                }
            };
            let ctime = volume.created(Volid(volid)).unwrap_or(self.now);
            backups.push(MarkedBackup { volid: volid.clone(), vmid, kind: kind.name(), ctime, mark });
        }
        if let Some(retention) = Retention::parse(setting) {
            let surplus: BTreeSet<_> =
                candidates.into_values().flat_map(|own| retention.surplus(own)).collect();
            for backup in backups.iter_mut().filter(|backup| surplus.contains(&backup.volid)) {
                backup.mark = Mark::Remove;
            }
        }
        Ok(backups)
    }
}
