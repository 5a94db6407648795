//! Notification targets, and the matchers that route to them. Nothing is ever sent.

use serde_json::Value;

use super::keeping;
use crate::api::param::{Param, array, choice, flag, formatted, group, int, text};
use crate::api::section::{DIGEST, Errors, Needs, Operation, Section, SectionType};
use crate::api::{Call, Route, joined, row};
use crate::error::{ApiError, ApiResult};
use crate::state::values::{Entries, Props};
use crate::state::{Cluster, State};

const ACL: &str = "/mapping/notifications";
const MAY_LIST: &str = "Mapping.Modify|Mapping.Audit|Mapping.Use";

pub(crate) const ROUTES: &[Route] = &[
    Route::get("/cluster/notifications/targets", list_targets).needs(ACL, MAY_LIST),
    Route::post("/cluster/notifications/targets/{name}/test", test_target)
        .needs(ACL, MAY_LIST)
        .params(&[formatted("name", "pve-configid").required()]),
];

pub(crate) const SECTIONS: &[Section] = &[GOTIFY, SENDMAIL, SMTP, WEBHOOK, MATCHERS];
const TARGETS: &[Section] = &[GOTIFY, SENDMAIL, SMTP, WEBHOOK];

const COMMON: Param = group(&[text("comment"), flag("disable")]);
const MAIL: Param = group(&[
    text("author"),
    text("from-address"),
    array("mailto").items(&formatted("mailto", "email-or-username")),
    array("mailto-user").items(&formatted("mailto-user", "pve-userid")),
]);

const GOTIFY: Section = Section {
    types: &[SectionType::new("gotify", "server token", &["comment disable"])],
    options: &[COMMON, text("server"), text("token")],
    on_create: &[text("server").required(), text("token").required()],
    ..notification_section("/cluster/notifications/endpoints/gotify", |cluster| {
        &mut cluster.notifications.gotify
    })
};

const SENDMAIL: Section = Section {
    built_in: &[("mail-to-root", "mailto-user=root@pam,comment=Send mails to root@pam's email address")],
    types: &[SectionType::new("sendmail", "", &["comment disable author from-address mailto mailto-user"])],
    options: &[COMMON, MAIL],
    check: check_recipients,
    ..notification_section("/cluster/notifications/endpoints/sendmail", |cluster| {
        &mut cluster.notifications.sendmail
    })
};

const SMTP: Section = Section {
    types: &[SectionType::new(
        "smtp",
        "server from-address",
        &["comment disable author mailto mailto-user mode port username password"],
    )],
    options: &[
        COMMON,
        MAIL,
        text("server"),
        int("port"),
        choice("mode", "insecure starttls tls"),
        text("username"),
        text("password"),
    ],
    on_create: &[text("server").required(), text("from-address").required()],
    check: check_recipients,
    ..notification_section("/cluster/notifications/endpoints/smtp", |cluster| &mut cluster.notifications.smtp)
};

const METHOD: Param = choice("method", "post put get");
const WEBHOOK: Section = Section {
    types: &[SectionType::new("webhook", "url method", &["comment disable body header secret"])],
    options: &[COMMON, METHOD, text("url"), text("body"), array("header"), array("secret")],
    on_create: &[METHOD.required(), text("url").required()],
    ..notification_section("/cluster/notifications/endpoints/webhook", |cluster| {
        &mut cluster.notifications.webhook
    })
};

const MATCHERS: Section = Section {
    built_in: &[(
        "default-matcher",
        "mode=all,target=mail-to-root,comment=Route all notifications to mail-to-root",
    )],
    types: &[SectionType::new(
        "matcher",
        "",
        &["comment disable mode invert-match match-calendar match-field match-severity target"],
    )],
    options: &[
        COMMON,
        choice("mode", "all any"),
        flag("invert-match"),
        array("match-calendar"),
        array("match-field"),
        array("match-severity"),
        array("target").items(&formatted("target", "pve-configid")),
    ],
    needs: Needs { list: Some((ACL, MAY_LIST)), ..NEEDS },
    ..notification_section("/cluster/notifications/matchers", |cluster| &mut cluster.notifications.matchers)
};

const NEEDS: Needs = Needs::on(ACL, "Mapping.Modify|Mapping.Audit", "Mapping.Modify");
const ON_UPDATE: &[Param] = &[array("delete").items(&formatted("delete", "pve-configid")), DIGEST];

const fn notification_section(path: &'static str, entries: fn(&mut Cluster) -> &mut Entries) -> Section {
    Section {
        on_update: ON_UPDATE,
        hidden: &["type", "token", "password"],
        needs: NEEDS,
        errors: Errors {
            context: None,
            exists: name_taken,
            missing: |name| ApiError::new(404, format!("'{name}' not found")),
            deleting_missing_fails: true,
        },
        present,
        serve,
        ..Section::new(path, formatted("name", "pve-configid"), entries)
    }
}

/// Targets and matchers share one file, so the rules here span its sections.
fn serve(section: &Section, operation: Operation, state: &mut State, call: &Call) -> ApiResult {
    let name = call.given("name");
    let is_taken = |state: &mut State, sections: &[Section], name: &str| {
        sections.iter().any(|section| section.load(state).contains_key(name))
    };
    if section.path != MATCHERS.path && matches!(operation, Operation::Create | Operation::Update) {
        let holds = |privilege| state.allows(&call.who, "/", privilege);
        if !(holds("Sys.AccessNetwork") || holds("Sys.Audit") && holds("Sys.Modify")) {
            return Err(ApiError::new(403, "Permission check failed"));
        }
    }
    if operation == Operation::Create && is_taken(state, SECTIONS, name) {
        return Err(name_taken(name));
    }
    if let Some(target) = call.list("target").find(|target| !is_taken(state, TARGETS, target)) {
        return Err(ApiError::new(404, format!("endpoint '{target}' does not exist")));
    }
    if operation == Operation::Delete && section.built_in.iter().all(|(built_in, _)| *built_in != name) {
        let mut users = MATCHERS.load(state);
        users.retain(|_, matcher| {
            matcher.text("target").unwrap_or_default().lines().any(|target| target == name)
        });
        if !users.is_empty() {
            let users = users.into_keys().collect::<Vec<_>>().join(", ");
            return Err(ApiError::new(400, format!("cannot delete '{name}', referenced by: {users}")));
        }
    }
    section.run(operation, state, call)
}

fn name_taken(name: &str) -> ApiError {
    ApiError::new(400, format!("Cannot create '{name}', an entity with the same name already exists"))
}

fn check_recipients(_: &State, _: &Call, _: &str, target: &mut Props) -> ApiResult<()> {
    if target.contains_key("mailto") || target.contains_key("mailto-user") {
        return Ok(());
    }
    Err(ApiError::new(400, "must at least provide one recipient, either in mailto or in mailto-user"))
}

/// Of a webhook's secrets only the names come back.
fn present(state: &State, _: &Call, operation: Operation, mut row: Value) -> Value {
    for secret in row.get_mut("secret").and_then(Value::as_array_mut).into_iter().flatten() {
        let parts = Props::parse(secret.as_str().unwrap_or_default(), "name");
        *secret = format!("name={}", parts.text("name").unwrap_or_default()).into();
    }
    let (name, config) = (row["name"].as_str().unwrap_or_default(), &state.notifications);
    let origin = match name {
        "mail-to-root" | "default-matcher" => {
            let modified = config.sendmail.contains_key(name) || config.matchers.contains_key(name);
            if modified { "modified-builtin" } else { "builtin" }
        }
        _ => "user-created",
    };
    keeping(joined(row, row! { "origin": origin }), |key| operation == Operation::Read || key != "digest")
}

fn list_targets(state: &mut State, call: &Call) -> ApiResult {
    let mut rows = Vec::new();
    for section in TARGETS {
        let Value::Array(targets) = section.run(Operation::List, state, call)? else { continue };
        rows.extend(targets.into_iter().map(|target| {
            let summary = keeping(target, |key| matches!(key, "name" | "comment" | "disable" | "origin"));
            joined(summary, row! { "type": section.path.rsplit('/').next() })
        }));
    }
    Ok(rows.into())
}

/// The journal notes the message that a node would send.
fn test_target(state: &mut State, call: &Call) -> ApiResult {
    let name = call.given("name");
    if !TARGETS.iter().any(|section| section.load(state).contains_key(name)) {
        return Err(ApiError::new(404, format!("endpoint '{name}' does not exist")));
    }
    state.journal.effects.push(crate::Effect::changed(format!("notification to {name}"), None));
    Ok(Value::Null)
}
