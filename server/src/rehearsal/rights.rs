//! The token in the copy. It holds what the real one holds, so the copy refuses what Proxmox would refuse.

use std::collections::BTreeMap;

use fake_pve::{
    Cluster,
    state::{access::ROOT, roles::is_privilege},
};

use crate::pve::Rights;

/// Makes `token_id` the token that the emulator accepts, and gives the new secret that it has there.
///
/// A token can always read its own privileges, but often not the ACL or its own settings. So wherever the copied ACL
/// gives it something else than it really holds, an entry is added that gives it exactly that.
pub(super) fn give_token(cluster: &mut Cluster, token_id: &str, rights: &Rights) -> String {
    let (user, name) = token_id.split_once('!').unwrap_or((token_id, ""));
    let secret = uuid::Uuid::new_v4().to_string();
    let token = cluster.users.entry(user.into()).or_default().tokens.entry(name.into()).or_default();
    token.secret = Some(secret.clone());
    cluster.login.token = token_id.into();
    cluster.login.is_the_only_one = true;

    let version = cluster.version;
    let mut real = rights.by_path();
    real.values_mut().for_each(|held| held.retain(|privilege, _| is_privilege(privilege, version)));
    if real.iter().all(|(path, held)| holds_exactly(cluster, token_id, path, held)) {
        return secret;
    }
    if let Some(token) = cluster.users.get_mut(user).and_then(|user| user.tokens.get_mut(name)) {
        token.privsep = true;
    }
    // A path comes before those below it, and a pool before its guests and storages.
    for (path, held) in &real {
        if holds_exactly(cluster, token_id, path, held) {
            continue;
        }
        let roles = roles_for(cluster, held);
        let entries = cluster.acl.entry((*path).to_owned()).or_default();
        if user != ROOT {
            entries.insert(user.to_owned(), roles.clone());
        }
        entries.insert(token_id.to_owned(), roles);
    }
    secret
}

fn holds_exactly(cluster: &Cluster, token_id: &str, path: &str, held: &BTreeMap<&str, bool>) -> bool {
    cluster
        .privileges(token_id, path)
        .into_iter()
        .eq(held.iter().map(|(name, propagates)| (*name, *propagates)))
}

/// Defines a role for each privilege, and gives them with whether each propagates.
fn roles_for(cluster: &mut Cluster, held: &BTreeMap<&str, bool>) -> BTreeMap<String, bool> {
    let mut roles = BTreeMap::new();
    for (privilege, propagates) in held {
        let role = format!("Rehearsal.{privilege}");
        cluster.roles.insert(role.clone(), vec![(*privilege).to_owned()]);
        roles.insert(role, *propagates);
    }
    if roles.is_empty() {
        roles.insert("NoAccess".to_owned(), true);
    }
    roles
}
