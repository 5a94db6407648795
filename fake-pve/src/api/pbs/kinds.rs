//! The kinds of value that PBS's parameters take. A parameter of one name is of one kind nearly everywhere.

use super::params::{Kind, Param, Rule};
use crate::schema::CalendarEvent;
use crate::state::pbs::access::ROLES;
use crate::state::pbs::names::is_safe_id;
use crate::state::pbs::sync::apply_filter;
use crate::state::pbs::tasks::Upid;
use crate::state::values::Props;

const FLAGS: &str = "flag autocreate default delete-groups destroy-data disable download dry-run enable \
    encrypted-only error-on-protected errors exact gc-on-unmount ignore-verified include_tokens keep-job-configs \
    overwrite-in-use path-style propagate protected regenerate remove-vanished resync-corrupt reuse-datastore \
    run-on-mount running tar test-status unmount-on-done use-node-proxy use-task verbose verified-only verify-new \
    verify-tls";

/// The members of property strings, each written as a parameter is.
const NOTIFY: &str =
    "gc=never|always|error prune=never|always|error sync=never|always|error verify=never|always|error";
const TUNING: &str = "chunk-order=none|inode sync-level=none|file|filesystem gc-atime-safety-check:flag \
    gc-atime-cutoff:minutes gc-cache-capacity:count default-verification-readers:read-threads \
    default-verification-workers:verify-threads";

pub(super) fn choices(list: &str) -> Kind {
    Kind::Text(None, None, Rule::Choices(list.split('|').map(String::from).collect()))
}

/// A name that is not listed stands for any text.
pub(super) fn named(name: &str) -> Kind {
    let sized =
        |least, most, pattern: fn(&str) -> bool| Kind::Text(Some(least), Some(most), Rule::Pattern(pattern));
    let pattern = |pattern: fn(&str) -> bool| Kind::Text(None, None, Rule::Pattern(pattern));
    let format = |check: fn(&str) -> Result<(), String>| Kind::Text(None, None, Rule::Format(check));
    match name {
        _ if FLAGS.split_whitespace().any(|flag| flag == name) => Kind::Flag,
        _ if name.starts_with("keep-") => Kind::Integer(Some(1), None),
        "backup-time" | "transfer-last" => Kind::Integer(Some(1), None),
        "count" | "expire" | "outdated-after" | "task-log-max-days" => Kind::Integer(Some(0), None),
        "limit" | "max-body-size" | "mtu" | "port" | "put-rate-limit" | "since" | "start" | "until" => {
            Kind::Integer(None, None)
        }
        "max-depth" => Kind::Integer(Some(0), Some(7)),
        "read-threads" | "verify-threads" | "worker-threads" => Kind::Integer(Some(1), Some(32)),
        "minutes" => Kind::Integer(Some(1), Some(2880)),
        "tcp-port" => Kind::Integer(Some(0), Some(65535)),

        "id" | "name" | "remote" | "remote-store" | "store" => sized(3, 32, is_safe_id),
        "realm" | "short-id" => sized(2, 32, is_safe_id),
        "level" => sized(1, 32, is_safe_id),
        "username-claim" => sized(1, 64, is_safe_id),
        "archive-name" | "backup-id" | "file-name" | "node" | "prompt" | "token-name" => pattern(is_safe_id),
        "namespace" | "ns" | "parent" | "remote-ns" => {
            Kind::Text(None, Some(256), Rule::Pattern(is_namespace))
        }
        "notify-user" | "userid" => sized(3, 64, is_user),
        "auth-id" | "new-owner" | "owner" => sized(3, 64, is_user_or_token),
        "group" => sized(3, 64, is_one_line),
        "acl-path" => sized(1, 128, is_acl_path),
        "upid" => Kind::Text(Some(36), None, Rule::Pattern(|text| Upid::parse(text).is_some())),
        "digest" => {
            pattern(|text| text.len() == 64 && text.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f')))
        }
        "fingerprint" => pattern(|text| {
            text.len() == 95 && text.split(':').all(|pair| pair.len() == 2 && hex::decode(pair).is_ok())
        }),
        "host" | "endpoint" => pattern(|text| {
            !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || ".-:[]{}".contains(c))
        }),
        "url" => pattern(|text| {
            text.split_once("://")
                .is_some_and(|(scheme, rest)| matches!(scheme, "http" | "https") && !rest.is_empty())
        }),

        "comment" => Kind::Text(None, Some(128), Rule::Pattern(is_one_line)),
        "email" | "email-from" | "firstname" | "lastname" | "mailto" | "mailto-user" => {
            sized(2, 64, is_one_line)
        }
        "any-password" => sized(1, 1024, is_one_line),
        "new-password" => sized(8, 64, is_one_line),
        "bucket" | "organization" => Kind::Text(Some(1), Some(32), Rule::Any),
        "burst-in" | "burst-out" | "rate-in" | "rate-out" => {
            Kind::Text(Some(1), Some(64), Rule::Format(check_bytes))
        }
        "consent-text" => Kind::Text(None, Some(65536), Rule::Any),
        "folder" => Kind::Text(Some(1), Some(4096), Rule::Any),
        "http-proxy" => Kind::Text(Some(1), Some(128), Rule::Any),
        "region" => Kind::Text(None, Some(32), Rule::Any),

        "backup-type" => choices("vm|ct|host"),
        "notification-mode" => choices("legacy-sendmail|notification-system"),
        "origin" => choices("user-created|builtin|modified-builtin"),
        "role" => choices(&ROLES.map(|(role, _)| role).join("|")),
        "group-filter" => format(|text| apply_filter(text, "").map(drop)),
        "maintenance-mode" => format(check_maintenance),
        "notify" => format(|text| check_properties(text, NOTIFY)),
        "tuning" => format(|text| check_properties(text, TUNING)),
        _ if name.ends_with("schedule") => format(check_schedule),
        _ => Kind::Text(None, None, Rule::Any),
    }
}

fn is_one_line(text: &str) -> bool {
    !text.contains(|c: char| c.is_ascii_control())
}

fn is_namespace(text: &str) -> bool {
    text.is_empty() || (text.split('/').count() <= 8 && text.split('/').all(is_safe_id))
}

fn is_acl_path(text: &str) -> bool {
    text == "/" || text.strip_prefix('/').is_some_and(|rest| rest.split('/').all(is_safe_id))
}

fn is_user(text: &str) -> bool {
    let is_forbidden = |c: char| c.is_whitespace() || c.is_control() || c == ':' || c == '/';
    text.rsplit_once('@')
        .is_some_and(|(name, realm)| !name.is_empty() && !name.contains(is_forbidden) && is_safe_id(realm))
}

pub(crate) fn is_user_or_token(text: &str) -> bool {
    is_user(text) || text.rsplit_once('!').is_some_and(|(user, name)| is_user(user) && is_safe_id(name))
}

fn check_schedule(text: &str) -> Result<(), String> {
    text.parse::<CalendarEvent>().map(drop).map_err(|_| format!("unable to parse calendar event at '{text}'"))
}

/// A number with a unit such as `MB` or `GiB`, or none.
fn check_bytes(text: &str) -> Result<(), String> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = text[number.len()..].to_lowercase();
    let prefix = unit.trim_end_matches('b').trim_end_matches('i');
    if !["", "k", "m", "g", "t", "p"].contains(&prefix) {
        return Err(format!("invalid size unit '{unit}'"));
    }
    match number.trim().parse::<f64>() {
        Ok(size) if size < 0.0 => Err("byte size may not be negative".into()),
        Ok(_) => Ok(()),
        Err(cause) => Err(cause.to_string()),
    }
}

fn check_properties(text: &str, members: &str) -> Result<(), String> {
    for (key, value) in Props::parse(text, "").iter() {
        let member = members.split_whitespace().map(Param::declared).find(|member| member.name == *key);
        let member = member.ok_or_else(|| format!("{key}: schema does not allow additional properties"))?;
        member.kind.parse(value).map_err(|problem| format!("{key}: {problem}"))?;
    }
    Ok(())
}

fn check_maintenance(text: &str) -> Result<(), String> {
    // A message in quotes may hold commas.
    let mode = Props::parse(text.split('"').step_by(2).collect::<String>().as_str(), "type");
    if let Some(key) = mode.keys().find(|key| !matches!(key.as_str(), "type" | "message")) {
        return Err(format!("{key}: schema does not allow additional properties"));
    }
    match mode.text("type") {
        Some("read-only" | "offline" | "delete" | "unmount" | "s3-refresh") => Ok(()),
        Some(other) => Err(format!("type: value '{other}' is not defined in the enumeration.")),
        None => Err("type: property is missing and it is not optional".into()),
    }
}
