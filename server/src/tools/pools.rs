//! Resource pools. Their id goes in a parameter, since a path cannot hold a nested one.

use super::backups::pruning::pruned_on_joining;
use super::common::{Comment, Filtered, List, doubt_offline_guests, joined, prelude::*};
use crate::{engine::Endpoint, pve::sort_rows};

fn pool_at(id: &PoolId) -> Endpoint {
    api!["pools"].with("poolid", id)
}

pub(super) struct Pool {
    pub comment: Value,
    /// Guests by VMID, then storages.
    pub members: Vec<Value>,
}

impl Pool {
    pub(super) async fn read(pve: &Reader, id: &PoolId) -> Result<Self> {
        let pool = pve.rows(pool_at(id), &[]).await?.pop().unwrap_or_default();
        let mut members = pool["members"].as_array().cloned().unwrap_or_default();
        sort_rows(&mut members, &["storage", "vmid"]);
        Ok(Self { comment: pool["comment"].clone(), members })
    }
}

/// Where smoke tests keep their guests.
pub(super) fn smoke_pool() -> PoolId {
    "mcp-smoke".parse().expect("the id is a literal")
}

/// Lists resource pools.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ListPools {}

impl Query for ListPools {
    const NAME: &str = "proxmox_list_pools";
    const TOOLSET: Toolset = Toolset::Pools;
    const EXAMPLE: &str = "{}";
    const LISTS: &[&str] = &["pools"];

    async fn answer(self, pve: &Reader) -> Result<Value> {
        const POOLS: Filtered = Filtered { things: "Pools", below: "/pool", privileges: &["Pool.Audit"] };
        Ok(listing("pools", POOLS.rows(pve, api!["pools"], &["poolid"]).await?))
    }
}

/// Lists the guests and storages in a pool.
#[derive(Deserialize, JsonSchema)]
pub(super) struct ListPoolResources {
    #[serde(default = "smoke_pool")]
    pool: PoolId,
}

impl Query for ListPoolResources {
    const NAME: &str = "proxmox_list_pool_resources";
    const TOOLSET: Toolset = Toolset::Pools;
    const EXAMPLE: &str = r#"{"pool": "lab/dev"}"#;
    const LISTS: &[&str] = &["resources"];

    async fn answer(self, pve: &Reader) -> Result<Value> {
        let (mut pool, mut nodes) = tokio::try_join!(Pool::read(pve, &self.pool), pve.nodes())?;
        nodes.retain(|node| pool.members.iter().any(|member| member["node"] == *node.name));
        doubt_offline_guests(pve, &mut pool.members, &nodes);
        Ok(merged(json!({ "pool": self.pool, "comment": pool.comment }), listing("resources", pool.members)))
    }
}

/// Creates a pool. A nested one, such as lab/dev, needs its parent.
#[derive(Deserialize, JsonSchema)]
pub(super) struct CreatePool {
    poolid: PoolId,
    comment: Option<Comment>,
}

impl Change for CreatePool {
    const NAME: &str = "proxmox_create_pool";
    const TOOLSET: Toolset = Toolset::Pools;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"poolid": "lab/test", "comment": "Throwaway guests"}"#;

    async fn plan(self, _: &Reader) -> Result<Plan> {
        let id = self.poolid;
        let step = Step::post(pool_at(&id).with("comment", self.comment), format!("Create pool {id}"));
        Ok(Plan::new([step], json!({ "poolid": id, "created": true })))
    }
}

/// Adds guests or storages to a pool, removes them, or sets its comment.
#[derive(Deserialize, JsonSchema)]
pub(super) struct UpdatePool {
    poolid: PoolId,
    /// Such as 100,101.
    #[serde(default)]
    vms: List<Vmid>,
    /// Such as local,nas.
    #[serde(default)]
    storage: List<StorageId>,
    comment: Option<Comment>,
    /// Remove them instead.
    remove: Option<bool>,
    /// Take guests from other pools.
    allow_move: Option<bool>,
    /// Let the pool's backup job prune their backups.
    #[serde(default)]
    prune: bool,
}

impl Change for UpdatePool {
    const NAME: &str = "proxmox_update_pool";
    const TOOLSET: Toolset = Toolset::Pools;
    const GATE: Gate<Self> = Gate::DestructiveIf("`prune` is true", |update| update.prune);
    const EXAMPLE: &str = r#"{"poolid": "lab/dev", "vms": "104,204"}"#;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let id = self.poolid;
        let removes = self.remove == Some(true);
        let moves = self.allow_move == Some(true);
        let guests = self.vms.iter().map(|vmid| format!("guest {vmid}"));
        let members = joined(guests.chain(self.storage.iter().map(|id| format!("storage {id}"))), ", ");
        let words = match (members.is_empty(), removes) {
            (true, _) if self.comment.is_none() => {
                return Err(Error::input("Give `vms`, `storage` or `comment` to change."));
            }
            (true, _) => format!("Set the comment of pool {id}"),
            (false, true) => format!("Remove {members} from pool {id}"),
            (false, false) => format!("Add {members} to pool {id}"),
        };
        let mut elsewhere = None;
        if !self.vms.is_empty() && !removes && !moves {
            let guests = pve.model().guests().await?;
            let mut joining = self.vms.iter().filter_map(|vmid| guests.with_id(*vmid));
            elsewhere = joining
                .find(|row| !row.pool.is_empty() && *row.pool != *id)
                .map(|row| format!("Guest {} is in pool {}; pass `allow_move: true`.", row.vmid(), row.pool));
        }
        let endpoint = pool_at(&id)
            .with("vms", &self.vms)
            .with("storage", &self.storage)
            .with("comment", self.comment)
            .with_flag("delete", removes)
            .with_flag("allow-move", moves);
        let reply = json!({ "poolid": id, "vms": self.vms.joined(), "storage": self.storage.joined(), "removed": removes });
        let pruned = if self.vms.is_empty() || removes {
            Ok(Vec::new())
        } else {
            pruned_on_joining(pve, &id, &self.vms).await
        };
        let refusal = if self.prune { None } else { refuse_pruning(&pruned) };
        let step = Step::put(endpoint, words).erasing(pruned.unwrap_or_default());
        Ok(Plan::new([step], reply).blocked_by(refusal).likely_failure(elsewhere))
    }
}

/// A backup job can choose its guests by pool, and then prunes the backups of each new member.
fn refuse_pruning(pruned: &Result<Vec<String>>) -> Option<Error> {
    let danger = match pruned {
        Ok(erased) if erased.is_empty() => return None,
        Ok(erased) => format!("This would erase {}.", erased.join("; and ")),
        Err(unknown) => {
            format!("Whether a backup job for this pool would erase their backups cannot be told: {unknown}")
        }
    };
    Some(Error::blocked(danger).adding("To accept that, pass `prune: true`, which is destructive."))
}

/// Deletes an empty pool and its ACLs.
#[derive(Deserialize, JsonSchema)]
pub(super) struct DeletePool {
    poolid: PoolId,
}

impl Change for DeletePool {
    const NAME: &str = "proxmox_delete_pool";
    const TOOLSET: Toolset = Toolset::Pools;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"poolid": "spare"}"#;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let id = self.poolid;
        let (pool, all) = tokio::try_join!(Pool::read(pve, &id), pve.rows(api!["pools"], &["poolid"]))?;
        let nested =
            all.iter().map(|row| row.text("poolid")).find(|other| *other != &*id && id.contains(other));
        let nested = nested.map(|nested| format!("Pool {id} holds the pool {nested}; delete that first."));
        let in_use = (!pool.members.is_empty())
            .then(|| format!("Pool {id} is not empty; remove its members with proxmox_update_pool first."));
        let step = Step::delete(pool_at(&id), format!("Delete pool {id}"));
        Ok(Plan::new([step], json!({ "poolid": id, "deleted": true }))
            .likely_failure(in_use)
            .likely_failure(nested))
    }
}
