//! Authentication realms, and the jobs that sync their users. No directory is ever dialled.

use serde_json::Value;

use super::keeping;
use crate::api::param::{Param, choice, flag, formatted, int, text};
use crate::api::section::{DELETE, Errors, Needs, Operation, Section, SectionType};
use crate::api::{Call, joined, row};
use crate::error::{ApiError, ApiResult, ensure};
use crate::schema::CalendarEvent;
use crate::state::State;
use crate::state::values::Props;
use crate::state::values::Version::V9;

pub(super) const SECTIONS: &[Section] = &[REALMS, SYNC_JOBS];

const REALM: Param = formatted("realm", "pve-realm").max_len(32);
const ANY_REALM: &str = "default comment";
const DIRECTORY: &str = "server2 port secure sslversion tfa verify capath cert certkey bind_dn password filter \
    sync_attributes user_classes group_dn group_name_attr group_filter group_classes sync-defaults-options mode \
    case-sensitive check-connection";
const OPENID: &str = "client-key autocreate username-claim groups-claim groups-autocreate groups-overwrite prompt \
    scopes acr-values audiences query-userinfo";

const REALMS: Section = Section {
    built_in: &[
        ("pam", "type=pam,comment=Linux PAM standard authentication"),
        ("pve", "type=pve,comment=Proxmox VE authentication server"),
    ],
    types: &[
        SectionType::new("pam", "", &[ANY_REALM, "tfa"]),
        SectionType::new("pve", "", &[ANY_REALM, "tfa"]),
        SectionType::new("ad", "server1 domain", &[ANY_REALM, DIRECTORY, "base_dn user_attr"]),
        SectionType::new("ldap", "server1 base_dn user_attr", &[ANY_REALM, DIRECTORY]),
        SectionType::new("openid", "issuer-url client-id", &[ANY_REALM, OPENID]).fixed("username-claim"),
    ],
    options: &[
        text("comment").max_len(4096),
        flag("default"),
        formatted("tfa", "pve-tfa-config").max_len(128),
        formatted("server1", "address").max_len(256),
        formatted("server2", "address").max_len(256),
        int("port").range(1, 65535),
        choice("mode", "ldap ldaps ldap+starttls"),
        choice("sslversion", "tlsv1 tlsv1_1 tlsv1_2 tlsv1_3"),
        flag("secure"),
        flag("verify"),
        flag("case-sensitive"),
        flag("check-connection"),
        text("capath"),
        text("cert"),
        text("certkey"),
        text("domain").pattern(r"\S+").max_len(256),
        text("base_dn").max_len(256),
        text("bind_dn").max_len(256),
        text("password"),
        text("filter").max_len(2048),
        text("user_attr").pattern(r"\S{2,}").max_len(256),
        formatted("user_classes", "ldap-simple-attr-list"),
        formatted("group_classes", "ldap-simple-attr-list"),
        text("group_dn").max_len(256),
        text("group_filter").max_len(2048),
        formatted("group_name_attr", "ldap-simple-attr").max_len(256),
        formatted("sync-defaults-options", "realm-sync-options"),
        text("sync_attributes").pattern(r"\w+=[^,]+(,\s*\w+=[^,]+)*"),
        text("issuer-url").max_len(256),
        text("client-id").max_len(256),
        text("client-key").max_len(256),
        text("acr-values"),
        text("audiences").only(V9),
        text("groups-claim").max_len(256),
        text("prompt").pattern(r"\S+"),
        text("scopes"),
        flag("autocreate"),
        flag("groups-autocreate"),
        flag("groups-overwrite"),
        flag("query-userinfo"),
    ],
    on_create: &[choice("type", "ad ldap openid pam pve").required(), text("username-claim")],
    hidden: &["password"],
    needs: Needs { list: None, ..Needs::on("/access/realm", "Realm.Allocate|Sys.Audit", "Realm.Allocate") },
    errors: Errors {
        context: Some(["add auth server failed", "update auth server failed", "delete auth server failed"]),
        exists: |id| ApiError::failed(format!("domain '{id}' already exists")),
        missing: |id| ApiError::failed(format!("domain '{id}' does not exist")),
        deleting_missing_fails: true,
    },
    check: |_, call, _, realm| {
        let kind = call.given("type");
        ensure!(!matches!(kind, "pam" | "pve"), "unable to create builtin type '{kind}'");
        realm.remove("check-connection");
        Ok(())
    },
    present: |_, _, operation, row| match operation {
        Operation::List => {
            let tfa = row["tfa"].as_str().map(|tfa| Props::parse(tfa, "type"));
            let row = joined(row, row! { "tfa": tfa.as_ref().and_then(|tfa| tfa.text("type")) });
            keeping(row, |key| matches!(key, "realm" | "type" | "comment" | "default" | "tfa"))
        }
        _ => keeping(row, |key| key != "realm"),
    },
    serve: serve_realm,
    ..Section::new("/access/domains", REALM, |cluster| &mut cluster.realms)
};

/// Only one realm is the default.
fn serve_realm(section: &Section, operation: Operation, state: &mut State, call: &Call) -> ApiResult {
    let reply = section.run(operation, state, call)?;
    if call.flag("default") {
        for (_, other) in state.realms.iter_mut().filter(|(id, _)| *id != call.given("realm")) {
            other.remove("default");
        }
    }
    Ok(reply)
}

const SYNC_JOBS: Section = Section {
    types: &[SectionType::new(
        "realm-sync",
        "realm schedule",
        &["comment enabled enable-new remove-vanished scope"],
    )],
    options: &[
        formatted("schedule", "pve-calendar-event").max_len(128).required(),
        text("comment").max_len(512),
        flag("enabled"),
        flag("enable-new"),
        text("remove-vanished").pattern("((acl|properties|entry);)*(acl|properties|entry)|none"),
        choice("scope", "users groups both"),
    ],
    on_create: &[REALM],
    on_update: &[DELETE],
    posted_to_entry: true,
    needs: Needs {
        create: Some(("/access/groups", "User.Modify")),
        update: Some(("/access/groups", "User.Modify")),
        ..Needs::on("/", "Sys.Audit", "Sys.Modify")
    },
    errors: Errors {
        context: Some([""; 3]),
        exists: |id| ApiError::failed(format!("Job '{id}' already exists")),
        missing: |id| ApiError::parameter("id", format!("No such job '{id}'")),
        deleting_missing_fails: true,
    },
    check: check_sync_job,
    present: present_sync_job,
    ..Section::new("/cluster/jobs/realm-sync", formatted("id", "pve-configid").max_len(64), |cluster| {
        &mut cluster.realm_sync_jobs
    })
};

fn check_sync_job(state: &State, call: &Call, _: &str, job: &mut Props) -> ApiResult<()> {
    let realm = job.text("realm").unwrap_or_default();
    state.require(&call.who, &format!("/access/realm/{realm}"), "Realm.AllocateUser")?;
    match state.realm_type(realm) {
        Some("ldap" | "ad") => Ok(()),
        Some(_) => Err(ApiError::parameter("realm", "Only LDAP/AD realms can be synced.")),
        None => Err(ApiError::parameter("realm", format!("No such realm '{realm}'"))),
    }
}

fn present_sync_job(state: &State, _: &Call, operation: Operation, row: Value) -> Value {
    let schedule = row["schedule"].as_str().and_then(|schedule| schedule.parse::<CalendarEvent>().ok());
    let next_run =
        schedule.filter(|_| operation == Operation::List).and_then(|at| at.next_after(state.now.0));
    let mut row = joined(joined(row! { "enabled": 1 }, row), row! { "next-run": next_run });
    if operation == Operation::List {
        row["last-run"] = Value::Null;
    }
    keeping(row, |key| key != "digest" && (key != "id" || operation == Operation::List))
}
