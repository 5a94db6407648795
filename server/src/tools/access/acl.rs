//! Roles held on paths.

use futures::FutureExt;
use serde_json::Map;

use super::{UserOrToken, held_on};
use crate::{
    ids::text_id,
    tools::common::{List, joined, prelude::*, warn_of_hidden},
};

text_id!(AclPath, about: "Such as /, /vms/100, /pool/lab.",
    expected: "an ACL path, such as /, /vms/100, /pool/lab or /storage/local",
    pattern: r"/|(/+\.*[\w-][\w.-]*)+/*");
text_id!(Name, about: "",
    expected: "the name of a role or group: letters, digits, '.', '-' or '_'",
    pattern: r"[\w.-]+");

impl AclPath {
    fn parts(&self) -> Vec<&str> {
        self.split('/').filter(|part| !part.is_empty()).collect()
    }

    /// As Proxmox stores it.
    pub(super) fn normalized(&self) -> String {
        format!("/{}", self.parts().join("/"))
    }
}

/// Lists who holds which role on which path.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct ListAcl {}

impl Query for ListAcl {
    const NAME: &str = "proxmox_list_acl";
    const TOOLSET: Toolset = Toolset::Access;
    const EXAMPLE: &str = "{}";
    const LISTS: &[&str] = &["acl"];

    async fn answer(self, pve: &Reader) -> Result<Value> {
        let acl = pve.rows(api!["access", "acl"], &["path", "type", "ugid", "roleid"]);
        let (acl, remedy) = tokio::join!(acl, pve.missing_privilege("/access", "Sys.Audit"));
        warn_of_hidden(pve, "Entries", remedy);
        Ok(listing("acl", acl?))
    }
}

/// Grants roles on a path to a user, token or group, or revokes them.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct SetAcl {
    path: AclPath,
    /// Comma-separated.
    roles: List<Name>,
    userid: Option<UserOrToken>,
    group: Option<Name>,
    #[serde(default = "yes")]
    propagate: bool,
    remove: Option<bool>,
}

impl Change for SetAcl {
    const NAME: &str = "proxmox_set_acl";
    const TOOLSET: Toolset = Toolset::Access;
    const GATE: Gate<Self> = Gate::Write;
    const EXAMPLE: &str = r#"{"path": "/vms/104", "roles": "PVEVMUser", "userid": "ops@pve!ci"}"#;

    async fn plan(self, pve: &Reader) -> Result<Plan> {
        let roles = self.roles.joined().ok_or_else(|| Error::input("`roles` must name a role."))?;
        let group = self.group.iter().map(|group| format!("group {group}"));
        let holders = joined(self.userid.iter().map(|id| id.to_string()).chain(group), " and ");
        if holders.is_empty() {
            return Err(Error::input("Give `userid` or `group`."));
        }
        let path = self.path.normalized();
        let removes = self.remove == Some(true);
        let is_token =
            self.userid.as_ref().is_some_and(|id| id.rsplit('@').next().is_some_and(|end| end.contains('!')));
        let endpoint = api!["access", "acl"]
            .with("path", &path)
            .with("roles", &roles)
            .with(if is_token { "tokens" } else { "users" }, &self.userid)
            .with("groups", &self.group)
            .with("propagate", self.propagate)
            .with_flag("delete", removes);
        let words = match removes {
            true => format!("Revoke {roles} on {path} from {holders}"),
            false => format!("Grant {roles} on {path} to {holders}"),
        };
        let reply = json!({ "path": path, "roles": roles, "userid": self.userid, "group": self.group, "removed": removes });
        let step = Step::put(endpoint, words);
        // Proxmox works out privileges for users and tokens only, and not for every caller.
        let Some(who) = self.userid else { return Ok(Plan::new([step], reply)) };
        let Ok(before) = held_on(pve, &path, Some(&who)).await else { return Ok(Plan::new([step], reply)) };
        Ok(Plan::with_async_reply([step], move |pve, _| {
            async move {
                let after = held_on(pve, &path, Some(&who)).await;
                if let Some(surprise) = after.ok().and_then(|after| surprise(&before, &after, removes)) {
                    pve.warn(format!("On {path}, {who} {surprise}."));
                }
                Ok(reply)
            }
            .boxed()
        }))
    }
}

/// Says when a change of the ACL did not do what one would expect. Proxmox accepts a grant that takes privileges away
/// or adds none, and the removal of a role that was not there.
fn surprise(before: &Map<String, Value>, after: &Map<String, Value>, removes: bool) -> Option<String> {
    let lost = joined(before.keys().filter(|name| !after.contains_key(*name)), ", ");
    let has_gained = after.keys().any(|name| !before.contains_key(name));
    match (removes, lost.is_empty()) {
        (false, false) => Some(format!("lost {lost}: the roles on a path replace those inherited there")),
        (false, true) if !has_gained => {
            Some("gained no privilege: it had them, or is a token whose user lacks them".to_owned())
        }
        (true, true) => {
            Some("lost no privilege: proxmox_list_acl shows where its roles come from".to_owned())
        }
        _ => None,
    }
}
