//! Whether a token holds what a smoke test needs.

use futures::future::try_join_all;

use super::{UserOrToken, acl::AclPath, held_on};
use crate::tools::{common::prelude::*, pools::smoke_pool, storage::local};

/// To create, clone, configure, power, snapshot, roll back and back up a guest.
const NEEDED: &str = "Datastore.AllocateSpace Datastore.Audit Pool.Allocate Pool.Audit SDN.Use Sys.Audit VM.Allocate \
    VM.Audit VM.Backup VM.Clone VM.Config.Disk VM.Config.Memory VM.Config.Network VM.Config.Options VM.PowerMgmt \
    VM.Snapshot VM.Snapshot.Rollback";

/// Which privileges this token, or `userid`, holds and lacks on each path. The defaults fit a smoke test.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct AuditPermissions {
    userid: Option<UserOrToken>,
    /// Replaces the paths of the other arguments.
    paths: Option<Vec<AclPath>>,
    #[serde(default = "smoke_pool")]
    pool: PoolId,
    #[serde(default = "local")]
    template_storage: StorageId,
    #[serde(default = "local_lvm")]
    root_storage: StorageId,
    source_vmid: Option<Vmid>,
    target_vmid: Option<Vmid>,
    required_privileges: Option<Vec<String>>,
}

fn local_lvm() -> StorageId {
    "local-lvm".parse().expect("the id is a literal")
}

impl Query for AuditPermissions {
    const NAME: &str = "proxmox_audit_permissions";
    const TOOLSET: Toolset = Toolset::Access;
    const EXAMPLE: &str = r#"{"source_vmid": 9000}"#;
    const LISTS: &[&str] = &["paths"];

    async fn answer(self, pve: &Reader) -> Result<Value> {
        let given = self.required_privileges.iter().flatten().flat_map(|names| crate::pve::split_list(names));
        let mut required: Vec<_> = given.collect();
        if required.is_empty() {
            required.extend(NEEDED.split_whitespace());
            required.push(if pve.is_before_pve_9().await? { "VM.Monitor" } else { "VM.GuestAgent.Audit" });
        }
        let paths =
            try_join_all(self.paths().into_iter().map(|path| self.audit(pve, path, &required))).await?;
        let userid = self.userid.as_deref().unwrap_or("current");
        Ok(json!({ "userid": userid, "required_privileges": required, "paths": paths }))
    }
}

impl AuditPermissions {
    fn paths(&self) -> Vec<String> {
        let mut paths: Vec<_> = self.paths.iter().flatten().map(AclPath::normalized).collect();
        if paths.is_empty() {
            paths.extend(["/".to_owned(), format!("/pool/{}", self.pool)]);
            paths.extend([&self.template_storage, &self.root_storage].map(|id| format!("/storage/{id}")));
            paths.push("/sdn".to_owned());
            paths.extend(
                [self.source_vmid, self.target_vmid].iter().flatten().map(|vmid| format!("/vms/{vmid}")),
            );
        }
        let mut seen = std::collections::HashSet::new();
        paths.retain(|path| seen.insert(path.clone()));
        paths
    }

    async fn audit(&self, pve: &Reader, path: String, required: &[&str]) -> Result<Value> {
        let held = held_on(pve, &path, self.userid.as_ref()).await?;
        let missing: Vec<_> = required.iter().filter(|name| !held.contains_key(**name)).collect();
        Ok(json!({
            "path": path, "privilege_count": held.len(), "missing_required": missing,
            "has_all_required": missing.is_empty(), "privileges": held,
        }))
    }
}
