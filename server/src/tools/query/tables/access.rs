//! Who and what may get in: firewall rules, users, tokens and the ACL.

use std::sync::Arc;

use super::prelude::*;

pub(super) static FIREWALL_RULES: Table = Table {
    name: "firewall_rules",
    about: "scope is cluster, node or guest. Only a node's rule has node, and only a guest's has vmid.",
    columns: &[
        text("scope"),
        NODE,
        VMID,
        GUEST,
        integer("pos"),
        flag("enable"),
        text("type"),
        text("action"),
        text("macro"),
        text("proto"),
        text("source"),
        text("sport"),
        text("dest"),
        text("dport"),
        text("iface"),
        text("log"),
        text("comment"),
    ],
    tools: &["proxmox_list_firewall_rules"],
    read: |source| firewall_rules(source).boxed(),
};

async fn firewall_rules(source: &Source<'_>) -> Result<Vec<Cells>> {
    let (inventory, model) = (source.inventory().await?, source.model());
    let mut lists = Vec::new();
    // A condition on `vmid` leaves only rules of guests, and one on `node` only rules of nodes.
    let (needs_guests, needs_nodes) = (source.scope.nodes.is_none(), source.scope.vmids.is_none());
    if needs_guests && needs_nodes {
        let rules = model.read_list(api!["cluster", "firewall", "rules"], &["pos"]);
        lists.push((
            json!({ "scope": "cluster" }),
            source.attempt("the cluster's rules", rules).await.unwrap_or_default(),
        ));
    }
    if needs_nodes {
        let read =
            source.each_node(&inventory, |node| api!["nodes", node, "firewall", "rules"], &["pos"]).await;
        lists.extend(
            read.into_iter().map(|(node, rules)| (json!({ "scope": "node", "node": node.name }), rules)),
        );
    }
    if needs_guests {
        let guests = source.guests(&inventory).await;
        let read = source
            .each_guest(guests, move |row| model.read_list(row.guest.at(&["firewall", "rules"]), &["pos"]))
            .await;
        lists.extend(
            read.into_iter().map(|(row, rules)| (json!({ "scope": "guest", "vmid": row.vmid() }), rules)),
        );
    }
    let mut rows = Vec::new();
    for (owner, rules) in lists {
        rows.extend(rules.into_iter().map(|rule| FIREWALL_RULES.cells_in(&merged(rule, owner.clone()))));
    }
    Ok(rows)
}

pub(super) static USERS: Table = Table {
    name: "users",
    about: "groups is a list, for has(). expire is NULL for never.",
    columns: &[
        text("userid"),
        column("enable", Form::Flag(true)),
        time("expire"),
        text("groups"),
        text("realm_type").keyed("realm-type"),
        text("firstname"),
        text("lastname"),
        text("email"),
        text("comment"),
    ],
    tools: &["proxmox_list_users"],
    read: |source| users(source).boxed(),
};

async fn users(source: &Source<'_>) -> Result<Vec<Cells>> {
    Ok(users_in_full(source).await?.iter().map(|user| USERS.cells_in(user)).collect())
}

/// With their groups and tokens.
async fn users_in_full(source: &Source<'_>) -> Result<Arc<Vec<Value>>> {
    let model = source.model();
    let users = model
        .part("users in full", model.read_list(api!["access", "users"].with("full", true), &["userid"]))
        .await?;
    source
        .note_hidden("users that the token cannot see", "/access/groups", &["Sys.Audit", "User.Modify"])
        .await;
    Ok(users)
}

pub(super) static TOKENS: Table = Table {
    name: "tokens",
    about: "API tokens. One without privsep has all the rights of its user. In acl a token is userid!tokenid.",
    columns: &[
        text("userid"),
        text("tokenid"),
        column("privsep", Form::Flag(true)),
        time("expire"),
        text("comment"),
    ],
    tools: &["proxmox_list_tokens"],
    read: |source| tokens(source).boxed(),
};

async fn tokens(source: &Source<'_>) -> Result<Vec<Cells>> {
    let mut rows = Vec::new();
    for user in users_in_full(source).await?.iter() {
        let mut tokens = user["tokens"].as_array().cloned().unwrap_or_default();
        crate::pve::sort_rows(&mut tokens, &["tokenid"]);
        rows.extend(
            tokens
                .into_iter()
                .map(|token| TOKENS.cells_in(&merged(token, json!({ "userid": user["userid"] })))),
        );
    }
    Ok(rows)
}

pub(super) static ACL: Table = Table {
    name: "acl",
    about: "Who holds which role on which path. type is user, group or token, and ugid is its id.",
    columns: &[
        text("path"),
        text("type"),
        text("ugid"),
        text("roleid"),
        column("propagate", Form::Flag(true)),
    ],
    tools: &["proxmox_list_acl"],
    read: |source| acl(source).boxed(),
};

async fn acl(source: &Source<'_>) -> Result<Vec<Cells>> {
    let mut entries = source.model().acl().await?.to_vec();
    source.note_hidden("entries that the token cannot see", "/access", &["Sys.Audit"]).await;
    crate::pve::sort_rows(&mut entries, &["path", "type", "ugid", "roleid"]);
    Ok(entries.iter().map(|entry| ACL.cells_in(entry)).collect())
}
