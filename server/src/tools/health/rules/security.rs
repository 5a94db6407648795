//! The profile `security`.

use itertools::Itertools;

use super::{
    prelude::*,
    statuses,
    versions::{numbers, release_of},
};
use crate::{
    pve::split_list,
    tools::{common::counted, health::fixes},
};

const ROOT: &str = "root@pam";
/// The last month of support that Proxmox has announced for each major release, and the time at which that is over.
const END_OF_LIFE: [(u64, &str, i64); 2] =
    [(7, "July 2024", 1_722_470_400), (8, "August 2026", 1_788_220_800)];
/// Debian updates these for the sake of their data.
const DATA_PACKAGES: [&str; 4] = ["base-files", "distro-info-data", "tzdata", "wireless-regdb"];

pub(super) const RULES: &[Rule] = &[
    Rule {
        id: "firewall_off",
        check: Check::Firewall,
        severity: Severity::Warning,
        problem: "The datacenter's firewall is off, and with it that of every node and guest",
        when: "The datacenter's option `enable` is not 1",
        next_step: "Make sure that its rules let you in, then turn it on with proxmox_set_firewall_enabled.",
        needs: &[Need::Firewall],
        run: firewall_off,
    },
    Rule {
        id: "node_firewall_off",
        check: Check::Firewall,
        severity: Severity::Warning,
        problem: "Node has opted out of the firewall",
        when: "The node's option `enable` is 0",
        next_step: "Make sure that the rules let you in, then turn it on with proxmox_set_firewall_enabled.",
        needs: &[Need::Firewall],
        run: node_opts_out,
    },
    Rule {
        id: "admin_without_second_factor",
        check: Check::Access,
        severity: Severity::Warning,
        problem: "Administrator has no second factor",
        when: "The user is root, or may change permissions or open a shell on `/`, directly or by a group. Realms that ask for a second factor themselves, and OpenID, count as having one",
        next_step: "The user adds one under Datacenter, Permissions, Two Factor.",
        needs: &[Need::Users, Need::Roles],
        run: admins,
    },
    Rule {
        id: "token_has_root_rights",
        check: Check::Access,
        severity: Severity::Warning,
        problem: "API token has all of root's rights",
        when: "A token of root@pam has no privilege separation, or has the role Administrator on `/`",
        next_step: "Replace it with a token of a user that has only the privileges that it needs.",
        needs: &[Need::Users],
        run: root_tokens,
    },
    Rule {
        id: "inactive_user_has_tokens",
        check: Check::Access,
        severity: Severity::Warning,
        problem: "Disabled or expired user still has a token",
        when: "The token has not expired itself",
        next_step: "The token works again as soon as its user does. Delete it with proxmox_delete_token.",
        needs: &[Need::Users],
        run: leftover_tokens,
    },
    Rule {
        id: "container_privileged",
        check: Check::Config,
        severity: Severity::Warning,
        problem: "Container is privileged, so its root is the node's root",
        when: "It lacks `unprivileged: 1`",
        next_step: "Restore a backup of it as an unprivileged container, or move its work into a VM.",
        needs: &[Need::Configs],
        run: |facts, found| privileged(facts, found, false),
    },
    Rule {
        id: "container_unconfined",
        check: Check::Config,
        severity: Severity::Critical,
        problem: "Privileged container runs without AppArmor",
        when: "It also has `lxc.apparmor.profile: unconfined`",
        next_step: "Its root can take over the node. Take that line out of its file in /etc/pve/lxc.",
        needs: &[Need::Configs],
        run: |facts, found| privileged(facts, found, true),
    },
    Rule {
        id: "release_end_of_life",
        check: Check::Versions,
        severity: Severity::Critical,
        problem: "Node's release gets no more security updates",
        when: "It runs PVE 7 or older, or PVE 8 after August 2026",
        next_step: "Upgrade it. proxmox_health with the profile `upgrade` shows what stands in the way.",
        needs: &[Need::Status],
        run: end_of_life,
    },
    Rule {
        id: "security_updates_waiting",
        check: Check::Versions,
        severity: Severity::Warning,
        problem: "Node has updates waiting that may close security holes",
        when: "A kernel or a package of Debian's has an update. The API marks none as one for security, but a stable Debian gets few others. It takes `Sys.Modify` on the node",
        next_step: "proxmox_list_updates lists them, and proxmox_upgrade_node installs them.",
        needs: &[Need::Updates],
        run: security_updates,
    },
    Rule {
        id: "package_source_unreadable",
        check: Check::Versions,
        severity: Severity::Warning,
        problem: "Node has a package source that it cannot read, so it misses updates",
        when: "A file of sources is malformed, or an enterprise source is enabled without an active subscription",
        next_step: "Mend the file, add a subscription, or change to the no-subscription source under Updates, Repositories.",
        needs: &[Need::Repositories, Need::Subscription],
        run: unreadable_sources,
    },
];

fn firewall_off(facts: &Facts, found: &mut Found) {
    if facts.of_cluster.firewall.as_ref().is_some_and(|options| !options.flag("enable")) {
        found.add("the cluster", "enable is not 1");
    }
}

fn node_opts_out(facts: &Facts, found: &mut Found) {
    for (node, options) in &facts.of_nodes.firewall {
        if options.get("enable").is_some() && !options.flag("enable") {
            found.add(format!("node {node}"), "enable is 0");
        }
    }
}

/// For a user or a token.
fn has_expired(facts: &Facts, row: &Value) -> bool {
    row.integer("expire").is_some_and(|time| time > 0 && time < facts.now)
}

fn is_active(facts: &Facts, user: &Value) -> bool {
    (user["enable"].is_null() || user.flag("enable")) && !has_expired(facts, user)
}

fn valid_tokens<'a>(facts: &'a Facts, user: &'a Value) -> impl Iterator<Item = &'a Value> {
    user["tokens"].as_array().into_iter().flatten().filter(move |token| !has_expired(facts, token))
}

/// Says how the user comes to be an administrator, if it is one.
fn as_administrator(facts: &Facts, user: &Value) -> Option<String> {
    let id = user.text("userid");
    if id == ROOT {
        return Some("it is root".to_owned());
    }
    let is_mighty =
        |role: &Value| ["Permissions.Modify", "Sys.Console"].iter().any(|name| role.lists("privs", name));
    facts.access.acl.iter().filter(|entry| entry["path"] == "/").find_map(|entry| {
        let holder = entry.text("ugid");
        let way = match entry.text("type") {
            "user" if holder == id => String::new(),
            "group" if split_list(user.text("groups")).contains(&holder) => {
                format!(", by the group {holder}")
            }
            _ => return None,
        };
        let role =
            facts.access.roles.iter().find(|role| role["roleid"] == entry["roleid"] && is_mighty(role))?;
        Some(format!("it has the role {} on /{way}", role.text("roleid")))
    })
}

fn has_second_factor(facts: &Facts, user: &Value) -> bool {
    let id = user.text("userid");
    let realm = facts.access.realms.iter().find(|realm| id.rsplit('@').next() == Some(realm.text("realm")));
    let own = facts.access.second_factors.iter().filter(|row| row["userid"] == id);
    let mut entries = own.flat_map(|row| row["entries"].as_array().into_iter().flatten());
    realm.is_some_and(|realm| realm["type"] == "openid" || !realm.text("tfa").is_empty())
        || entries
            .any(|entry| entry["type"] != "recovery" && (entry["enable"].is_null() || entry.flag("enable")))
}

fn admins(facts: &Facts, found: &mut Found) {
    for user in
        facts.access.users.iter().filter(|user| is_active(facts, user) && !has_second_factor(facts, user))
    {
        if let Some(evidence) = as_administrator(facts, user) {
            found.add(format!("user {}", user.text("userid")), evidence);
        }
    }
}

fn root_tokens(facts: &Facts, found: &mut Found) {
    for root in facts.access.users.iter().filter(|user| user["userid"] == ROOT && is_active(facts, user)) {
        for token in valid_tokens(facts, root) {
            let id = format!("{ROOT}!{}", token.text("tokenid"));
            let grants_all = |entry: &Value| {
                entry["ugid"] == id && entry["path"] == "/" && entry["roleid"] == "Administrator"
            };
            if token.get("privsep").is_some() && !token.flag("privsep") {
                found.add(format!("token {id}"), "privsep is 0");
            } else if facts.access.acl.iter().any(grants_all) {
                found.add(format!("token {id}"), "it has the role Administrator on /");
            }
        }
    }
}

fn leftover_tokens(facts: &Facts, found: &mut Found) {
    for user in facts.access.users.iter().filter(|user| !is_active(facts, user)) {
        let id = user.text("userid");
        let evidence = if has_expired(facts, user) { "its user has expired" } else { "its user is disabled" };
        for name in valid_tokens(facts, user).map(|token| token.text("tokenid")) {
            found.add_with_fix(format!("token {id}!{name}"), evidence, fixes::delete_token(id, name));
        }
    }
}

fn privileged(facts: &Facts, found: &mut Found, unconfined: bool) {
    let evidence = if unconfined { "lxc.apparmor.profile is unconfined" } else { "unprivileged is not 1" };
    for (row, _) in
        facts.configs().filter(|(_, config)| config.is_privileged && config.lacks_apparmor == unconfined)
    {
        found.add(row.label(), evidence);
    }
}

fn end_of_life(facts: &Facts, found: &mut Found) {
    for (node, status) in statuses(facts) {
        let release = release_of(status);
        let Some(major) = numbers(release).first().copied() else { continue };
        let end = END_OF_LIFE.iter().find(|(last, ..)| major <= *last);
        if let Some((_, month, _)) = end.filter(|(.., time)| facts.now >= *time) {
            found.add(
                format!("node {node}"),
                format!("{release}, without support since {month} at the latest"),
            );
        }
    }
}

fn security_updates(facts: &Facts, found: &mut Found) {
    for (node, updates) in &facts.of_nodes.updates {
        let may_be_for_security = |update: &&Value| {
            let name = update.text("Package");
            let is_kernel = name.starts_with("proxmox-kernel-") && name != "proxmox-kernel-helper";
            is_kernel || (update["Origin"] == "Debian" && !DATA_PACKAGES.contains(&name))
        };
        let names: Vec<_> = updates
            .iter()
            .filter(may_be_for_security)
            .map(|update| update.text("Package"))
            .sorted()
            .collect();
        if !names.is_empty() {
            found.add(
                format!("node {node}"),
                format!("{}: {}", counted(names.len(), "package"), names.join(", ")),
            );
        }
    }
}

/// Each enabled source in a node's reply, with the path of its file.
pub(super) fn enabled_sources(repositories: &Value) -> impl Iterator<Item = (&str, &Value)> {
    repositories["files"].as_array().into_iter().flatten().flat_map(|file| {
        let sources = file["repositories"].as_array().into_iter().flatten();
        sources.filter(|source| source.flag("Enabled")).map(move |source| (file.text("path"), source))
    })
}

fn unreadable_sources(facts: &Facts, found: &mut Found) {
    for (node, repositories) in &facts.of_nodes.repositories {
        for error in repositories["errors"].as_array().into_iter().flatten() {
            found.add(format!("{} on {node}", error.text("path")), error.text("error"));
        }
        let Some(status) = facts.of_nodes.subscription.get(node).map(|reply| reply.text("status")) else {
            continue;
        };
        for (path, source) in enabled_sources(repositories) {
            if source["URIs"].to_string().contains("://enterprise.proxmox.com")
                && !status.eq_ignore_ascii_case("active")
            {
                found.add(
                    format!("{path} on {node}"),
                    format!("an enterprise source, and the subscription is {status}"),
                );
            }
        }
    }
}
