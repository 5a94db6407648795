//! What belongs to the cluster as a whole: access, pools, HA, jobs, SDN and Ceph.

use serde_json::{Value, json};

use super::{
    sections::{by_id, firewall, if_set, keyed, list, moment, settings},
    source::{CLUSTER, Part, Source},
};
use crate::{
    demo,
    engine::{Endpoint, Node, api},
    pve::{Guest, Row},
};

impl Source<'_> {
    async fn list(&self, what: &'static str, endpoint: Endpoint) -> Vec<Value> {
        self.rows(Part(what, CLUSTER), endpoint).await
    }
}

pub(super) async fn add_access(source: &Source<'_>, file: &mut Value) {
    let users = source.list("the users", api!["access", "users"].with("full", true)).await;
    file["users"] = keyed(&users, "userid", |user| {
        let tokens = keyed(user["tokens"].as_array().into_iter().flatten(), "tokenid", |token| {
            // The copy is there to be changed, so the token that it hands out is never limited.
            let id = format!("{}!{}", user.text("userid"), token.text("tokenid"));
            let is_limited = id != demo::usual_token();
            let expire = moment(token, "expire").filter(|_| is_limited);
            json!({ "privsep": is_limited && token.flag("privsep"), "expire": expire, "comment": token["comment"] })
        });
        let details = ["comment", "email", "firstname", "lastname"].map(|key| (key, user[key].clone()));
        json!({
            "disabled": if_set(user.integer("enable") == Some(0) && user["userid"] != "root@pam"),
            "expire": moment(user, "expire"), "groups": list(user, "groups"), "tokens": tokens,
            "options": Value::from_iter(details),
        })
    });
    let groups = source.list("the groups", api!["access", "groups"]).await;
    file["groups"] = keyed(&groups, "groupid", |group| json!({ "comment": group["comment"] }));
    let roles = source.list("the roles", api!["access", "roles"]).await;
    let own = roles.iter().filter(|role| !demo::has_role(role.text("roleid")));
    file["roles"] = keyed(own, "roleid", |role| json!(list(role, "privs").unwrap_or_default()));
    let mut acl = source.list("the ACL", api!["access", "acl"]).await;
    crate::pve::sort_rows(&mut acl, &["path", "ugid", "roleid"]);
    for entry in acl.iter().filter(|entry| roles.iter().any(|role| role["roleid"] == entry["roleid"])) {
        let who = format!("{}{}", if entry["type"] == "group" { "@" } else { "" }, entry.text("ugid"));
        file["acl"][entry.text("path")][who][entry.text("roleid")] = entry.flag("propagate").into();
    }
}

pub(super) async fn pools(source: &Source<'_>, guests: &[Value]) -> Value {
    let mut pools = source.list("the pools", api!["pools"]).await;
    for pool in &mut pools {
        let id = pool.text("poolid").to_owned();
        let only = api!["pools"].with("poolid", &id).with("type", "storage");
        let answer = source.get(Part("the storages", &format!("pool {id}")), only).await;
        let members = answer[0]["members"].as_array().into_iter().flatten();
        pool["storage"] = members.filter_map(|member| member["storage"].as_str()).collect();
    }
    let mut pools =
        keyed(&pools, "poolid", |pool| json!({ "comment": pool["comment"], "storage": pool["storage"] }));
    // A pool may have gone since the guests were read, and the file must still load.
    for pool in guests.iter().filter_map(|guest| guest["pool"].as_str()) {
        if pools[pool].is_null() {
            pools[pool] = json!({});
        }
    }
    pools
}

pub(super) async fn ha(source: &Source<'_>, has_groups: bool, guests: &[Value]) -> Value {
    let resources = source.list("HA", api!["cluster", "ha", "resources"]).await;
    let resources = keyed(&resources, "sid", |resource| {
        let state = resource["state"].as_str().unwrap_or("started");
        let vmid = resource.text("sid").rsplit(':').next().and_then(|vmid| vmid.parse().ok());
        let guest = guests.iter().find(|row| Guest::from_row(row).map(|guest| guest.vmid) == vmid);
        let status = guest.and_then(|guest| guest["hastate"].as_str()).filter(|status| *status != state);
        json!({ "state": state, "status": status, "options": settings(resource, "sid type state") })
    });
    let (kind, derived) = if has_groups { ("groups", "group type") } else { ("rules", "rule") };
    let placement = by_id(&source.list("HA", api!["cluster", "ha", kind]).await, derived);
    let status = source.list("HA", api!["cluster", "ha", "status", "current"]).await;
    let is_in_maintenance =
        |row: &&Value| row["type"] == "lrm" && row.text("status").contains("(maintenance mode");
    let maintenance: Vec<_> = status.iter().filter(is_in_maintenance).map(|row| row.text("node")).collect();
    json!({ "resources": resources, kind: placement, "maintenance": maintenance })
}

pub(super) async fn replication(source: &Source<'_>, nodes: &[Node]) -> Value {
    let jobs = source.list("replication", api!["cluster", "replication"]).await;
    let mut runs = Vec::new();
    for Node { name, .. } in nodes.iter().filter(|node| node.online && !jobs.is_empty()) {
        runs.extend(source.rows(Part("replication", name), api!["nodes", name, "replication"]).await);
    }
    keyed(&jobs, "id", |job| {
        let run = runs.iter().find(|run| run["id"] == job["id"]).unwrap_or(&Value::Null);
        json!({
            "target": job["target"], "last_sync": moment(run, "last_sync"), "fail_count": run.integer("fail_count"),
            "error": run["error"], "options": settings(job, "id type guest jobnum target source"),
        })
    })
}

pub(super) async fn add_services(source: &Source<'_>, file: &mut Value) {
    let jobs = source.list("the backup jobs", api!["cluster", "backup"]).await;
    file["backup_jobs"] = by_id(&jobs, "id type next-run");
    let options = source.get(Part("the options", CLUSTER), api!["cluster", "options"]).await;
    file["options"] = settings(&options, "allowed-tags");
    file["firewall"] = firewall(source, CLUSTER, api!["cluster"]).await;
    file["sdn"] = json!({
        "zones": by_id(&source.list("SDN", api!["cluster", "sdn", "zones"]).await, "zone"),
        "vnets": by_id(&source.list("SDN", api!["cluster", "sdn", "vnets"]).await, "vnet type"),
    });
    let servers = source.list("the metric servers", api!["cluster", "metrics", "server"]).await;
    file["metric_servers"] = by_id(&servers, "id");
    file["ceph"] = ceph(source).await;
}

async fn ceph(source: &Source<'_>) -> Value {
    let status = source.try_get(api!["cluster", "ceph", "status"]).await;
    if status.as_ref().is_err_and(|error| error.is(crate::error::Cause::CephAbsent)) {
        return Value::Null;
    }
    let health = &source.or_note(Part("Ceph", CLUSTER), status)["health"];
    let checks = health["checks"].as_object().into_iter().flatten();
    let checks: Value = checks.map(|(name, check)| (name, check["summary"].text("message"))).collect();
    json!(health["status"].as_str().map(|status| json!({ "health": status, "checks": checks })))
}
