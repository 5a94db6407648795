//! Users, with their rights and second factors.

use std::sync::Arc;

use crate::tools::{
    common::prelude::*,
    health::{
        need::Need,
        survey::{CLUSTER, Survey},
    },
};

#[derive(Default)]
pub(crate) struct Access {
    pub roles: Vec<Value>,
    /// With their groups and tokens. It is empty unless the three lists below were read too.
    pub users: Vec<Value>,
    pub acl: Arc<Vec<Value>>,
    pub second_factors: Vec<Value>,
    pub realms: Vec<Value>,
}

pub(super) async fn read(survey: &Survey<'_>) -> Access {
    let model = survey.pve.model();
    let users = async {
        // Without it, Proxmox leaves rows out of these lists.
        for path in ["/access", "/access/groups"] {
            if !survey.rights.holds(path, "Sys.Audit") {
                return Err(Error::blocked(survey.rights.lack(path, "Sys.Audit")));
            }
        }
        tokio::try_join!(
            model.read_list(api!["access", "users"].with("full", true), &["userid"]),
            model.acl(),
            model.read_list(api!["access", "tfa"], &[]),
            model.read_list(api!["access", "domains"], &[]),
        )
    };
    let (roles, users) = tokio::join!(
        survey.read(Need::Roles, CLUSTER, model.read_list(api!["access", "roles"], &["roleid"])),
        survey.read(Need::Users, "the users", users),
    );
    let (users, acl, second_factors, realms) = users.unwrap_or_default();
    Access { roles: roles.unwrap_or_default(), users, acl, second_factors, realms }
}
