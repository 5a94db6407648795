//! Formats of ids, users, HA, jobs and the datacenter's options.

use super::Rule::{self, CheckedMembers, Function, Matches, Members, OneOf, Passes};
use super::{Verdict, digits, require};
use crate::api::param::{choice, flag, int, storage, text};
use crate::schema::CalendarEvent;
use crate::schema::pattern::Pattern;
use crate::state::roles::is_privilege;
use crate::state::values::{Props, Version};

pub(super) const FORMATS: &[(&str, Rule)] = &[
    // Proxmox registers it only so that `string-list` exists.
    ("string", Passes(|_| true, "")),
    ("urlencoded", Matches(r"[\w%.!~*'()-]*", "invalid urlencoded string: {}")),
    ("pve-configid", Matches(r"[A-Za-z][\w-]+", "invalid configuration ID '{}'")),
    (
        "pve-node",
        Matches(r"[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?", "value does not look like a valid node name"),
    ),
    ("pve-task-status-type", Matches("(?i:ok|error|warning|unknown)", "invalid status '{}'")),
    (
        "email",
        Matches(
            r"[\w+~-]+(\.[\w+~-]+)*@[a-zA-Z0-9-]+(\.[a-zA-Z0-9-]+)*",
            "value does not look like a valid email address",
        ),
    ),
    (
        "email-or-username",
        Matches(
            r"[\w+~-]+(\.[\w+~-]+)*(@[a-zA-Z0-9-]+(\.[a-zA-Z0-9-]+)*)?",
            "value does not look like a valid email address or user name",
        ),
    ),
    ("pve-userid", Function(user_id)),
    (
        "pve-tokenid",
        Matches(
            r"[^\s:/]+@[A-Za-z][\w.-]+![A-Za-z][\w.-]+",
            "'{}' is not a valid token ID - not able to split into user and token parts",
        ),
    ),
    ("pve-groupid", Matches(r"[\w.-]+", "group name '{}' contains invalid characters")),
    ("pve-roleid", Matches(r"[\w.-]+", "role name '{}' contains invalid characters")),
    ("pve-poolid", Function(pool_id)),
    (
        "pve-priv",
        Function(|name, version| {
            require(is_privilege(name, version), || format!("invalid privilege '{name}'"))
        }),
    ),
    ("pve-realm", Matches(r"[A-Za-z][\w.-]+", "value does not look like a valid realm")),
    (
        "ldap-simple-attr",
        Matches("[a-zA-Z0-9]+", "value '{}' does not look like a simple ldap attribute name"),
    ),
    (
        "realm-sync-options",
        Members(&[
            choice("scope", "users groups both"),
            text("remove-vanished").pattern("((acl|properties|entry);)*(acl|properties|entry)|none"),
            flag("enable-new"),
            flag("full"),
            flag("purge"),
        ]),
    ),
    (
        "pve-tfa-config",
        Members(&[
            choice("type", "yubico oath").required(),
            text("id"),
            text("key"),
            text("url"),
            int("digits").range(6, 8),
            int("step").min(10),
        ]),
    ),
    ("pve-ha-resource-id", Matches(r"(vm|ct):\d+", NOT_HA_RESOURCE)),
    ("pve-ha-resource-or-vm-id", Matches(r"((vm|ct):)?\d+", NOT_HA_RESOURCE)),
    ("pve-ha-node", Matches(NODE_WITH_PRIORITY, "value does not look like a valid ha node")),
    ("pve-ha-group-node", Matches(NODE_WITH_PRIORITY, "value does not look like a valid ha group node")),
    ("pve-calendar-event", Function(|event, _| event.parse::<CalendarEvent>().map(drop))),
    ("pve-day-of-week", OneOf("mon tue wed thu fri sat sun", "invalid day '{}'")),
    ("pve-replication-job-id", Function(replication_job_id)),
    ("backup-fleecing", CheckedMembers(&[flag("enabled").default_key(), storage("storage")], fleecing)),
    ("backup-performance", Members(&[int("max-workers").range(1, 256), int("pbs-entries-max").min(1)])),
    (
        "prune-backups",
        CheckedMembers(
            &[
                flag("keep-all"),
                int("keep-last").min(0),
                int("keep-hourly").min(0),
                int("keep-daily").min(0),
                int("keep-weekly").min(0),
                int("keep-monthly").min(0),
                int("keep-yearly").min(0),
            ],
            retention,
        ),
    ),
    (
        "graphite-path",
        Passes(|path| super::is_valid("dns-name", path), "value does not look like a valid graphite path"),
    ),
    (
        "pve-acme-domain",
        Matches(
            r"[a-zA-Z0-9][\w-]*(\.[a-zA-Z0-9][\w-]*)+",
            "value '{}' does not look like a valid domain name!",
        ),
    ),
    (
        "pve-acme-alias",
        Matches(r"\w[\w-]*(\.\w[\w-]*)+", "value '{}' does not look like a valid alias name!"),
    ),
];

const NOT_HA_RESOURCE: &str = "value does not look like a valid ha resource id";
const NODE_WITH_PRIORITY: &str = r"[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?(:\d+)?";

fn user_id(id: &str, _: Version) -> Verdict {
    static USER_AT_REALM: Pattern = Pattern::new(r"[^\s:/]+@[A-Za-z][\w.-]+");
    let length = id.chars().count();
    require(length >= 3, || format!("user name '{id}' is too short"))?;
    require(length <= 64, || format!("user name '{id}' is too long ({length} > 64)"))?;
    require(USER_AT_REALM.matches(id)?, || format!("value '{id}' does not look like a valid user name"))
}

fn pool_id(id: &str, _: Version) -> Verdict {
    static NAMES: Pattern = Pattern::new(r"[\w.-]+(/[\w.-]+)*");
    require(id.split('/').count() <= 3, || format!("pool name '{id}' nested too deeply (max levels = 3)"))?;
    require(NAMES.matches(id)?, || format!("pool name '{id}' contains invalid characters"))
}

fn replication_job_id(id: &str, _: Version) -> Verdict {
    let invalid = format!("invalid replication job id '{id}'");
    match id.split_once('-').and_then(|(guest, job)| digits(job).and(digits(guest))) {
        Some(100..) => Ok(()),
        Some(_) => Err(format!("{invalid} (guest IDs < 100 are reserved)")),
        None => Err(invalid),
    }
}

fn fleecing(fleecing: &Props, _: Version) -> Verdict {
    require(!fleecing.flag("enabled") || fleecing.contains_key("storage"), || {
        "'storage' parameter is required when 'enabled' is set".into()
    })
}

fn retention(keep: &Props, _: Version) -> Verdict {
    let limited = keep.keys().any(|key| key != "keep-all" && keep.number::<u64>(key) > Some(0));
    require(!(limited && keep.flag("keep-all")), || {
        "keep-all cannot be set together with other options.".into()
    })
}
