use serde_json::json;

use crate::client::{Pve, VERSIONS, column, row};

/// Makes the token `name` of a new user `bot@pve`, and gives what logs in with it.
fn new_token(pve: &Pve, name: &str, privsep: u8) -> String {
    pve.ok("POST /access/users userid=bot@pve");
    let token = pve.ok(&format!("POST /access/users/bot@pve/token/{name} privsep={privsep}"));
    format!("{}={}", token["full-tokenid"].as_str().unwrap(), token["value"].as_str().unwrap())
}

#[test]
fn a_separated_token_holds_only_what_its_user_holds_too() {
    for version in VERSIONS {
        let mut pve = Pve::on(version, "");
        let token = new_token(&pve, "ci", 1);
        pve.ok("POST /access/roles roleid=Starter privs=VM.Audit,VM.PowerMgmt");
        pve.ok("PUT /access/acl path=/vms/102 roles=Starter tokens=bot@pve!ci");
        pve.ok("PUT /access/acl path=/vms roles=PVEAuditor users=bot@pve");

        pve.token = token;
        assert_eq!(pve.ok("GET /access/permissions path=/vms/102"), json!({ "/vms/102": { "VM.Audit": 1 } }));
        assert_eq!(column(&pve.ok("GET /cluster/resources type=vm"), "vmid"), json!([102]));
        pve.refused("POST /nodes/pve1/qemu/102/status/start", 403, "(/vms/102, VM.PowerMgmt)");
    }
}

#[test]
fn rights_on_a_pool_reach_its_members_and_no_access_takes_them_away() {
    let mut pve = Pve::homelab();
    let token = new_token(&pve, "all", 0);
    pve.ok("PUT /access/acl path=/pool/prod roles=PVEAuditor users=bot@pve");
    pve.ok("PUT /access/acl path=/vms/101 roles=NoAccess users=bot@pve");
    pve.token = token;
    assert_eq!(column(&pve.ok("GET /cluster/resources type=vm"), "vmid"), json!([100]));
}

#[test]
fn a_deleted_token_loses_its_login_and_its_acl_entries() {
    let mut pve = Pve::homelab();
    let token = new_token(&pve, "ci", 1);
    pve.ok("PUT /access/acl path=//storage/nas/ roles=PVEAuditor tokens=bot@pve!ci propagate=0");
    assert_eq!(
        row(&pve.ok("GET /access/acl"), "ugid", "bot@pve!ci"),
        json!({ "path": "/storage/nas", "type": "token", "ugid": "bot@pve!ci", "roleid": "PVEAuditor", "propagate": 0 }),
    );
    pve.refused("POST /access/users/bot@pve/token/ci", 400, "Token already exists");
    assert_eq!(
        pve.ok("GET /access/users/bot@pve/token"),
        json!([{ "tokenid": "ci", "privsep": 1, "expire": 0 }])
    );

    pve.ok("DELETE /access/users/bot@pve/token/ci");
    assert_eq!(column(&pve.ok("GET /access/acl"), "path"), json!(["/", "/pool/lab"]));
    pve.refused("DELETE /access/users/bot@pve/token/ci", 500, "no such token 'ci'");
    pve.token = token;
    assert_eq!(pve.send("GET /version").0, 401);
}

#[test]
fn an_acl_entry_names_only_what_exists() {
    let pve = Pve::homelab();
    let before = pve.ok("GET /access/acl");
    pve.refused("PUT /access/acl path=/ roles=Nobody users=ops@pve", 500, "role 'Nobody' does not exist");
    pve.refused("PUT /access/acl path=/ roles=PVEAdmin users=x@pve", 500, "user 'x@pve' does not exist");
    pve.refused("PUT /access/acl path=/ roles=PVEAdmin users=ops@pve!ci", 400, "users");
    pve.refused("PUT /access/acl path=/vm/100 roles=PVEAdmin users=ops@pve", 400, "invalid ACL path");
    pve.refused("PUT /access/acl path=/ roles=PVEAdmin", 400, "'tokens' is required");
    assert_eq!(pve.ok("GET /access/acl"), before);
}

#[test]
fn a_caller_hands_out_no_more_than_it_holds() {
    let pve = Pve::with(r#"login.grants."/vms" = ["PVEVMAdmin"]"#);
    pve.ok("PUT /access/acl path=/vms/100 roles=PVEVMUser users=ops@pve");
    pve.refused("PUT /access/acl path=/vms/100 roles=Administrator users=ops@pve", 400, "superset");
    pve.refused("PUT /access/acl path=/ roles=PVEVMUser users=ops@pve", 403, "Permissions.Modify");
    assert_eq!(pve.ok("GET /access/users"), json!([]));
    pve.refused("GET /access/users/ops@pve/token", 403, "Permission check failed");
}

#[test]
fn users_and_groups_show_each_other() {
    let pve = Pve::homelab();
    pve.refused("POST /access/users userid=ann@pve groups=staff", 500, "no such group 'staff'");
    pve.ok("POST /access/groups groupid=staff");
    pve.ok("POST /access/users userid=ann@pve groups=staff enable=0 comment=2026");
    pve.refused("POST /access/users userid=ann@pve", 500, "already exists");

    assert_eq!(row(&pve.ok("GET /access/groups"), "groupid", "staff")["users"], "ann@pve");
    let disabled = json!({
        "userid": "ann@pve", "enable": 0, "expire": 0, "realm-type": "pve", "groups": "staff", "comment": "2026",
        "tokens": null,
    });
    assert_eq!(pve.ok("GET /access/users enabled=0 full=1"), json!([disabled]));
}

#[test]
fn a_role_takes_only_the_privileges_of_its_version() {
    let [old, new] = VERSIONS.map(|version| Pve::on(version, ""));
    old.ok("POST /access/roles roleid=Console privs=VM.Monitor");
    assert_eq!(
        row(&old.ok("GET /access/roles"), "roleid", "Console"),
        json!({ "roleid": "Console", "privs": "VM.Monitor", "special": 0 }),
    );
    new.refused("POST /access/roles roleid=Console privs=VM.Monitor", 400, "invalid privilege 'VM.Monitor'");
    new.refused("POST /access/roles roleid=pveMine privs=VM.Audit", 400, "'PVE' namespace");
}

#[test]
fn a_user_group_or_role_takes_its_acl_entries_along() {
    for deleted in ["users/ann@pve", "groups/staff", "roles/Starter"] {
        let pve = Pve::homelab();
        pve.ok("POST /access/groups groupid=staff");
        pve.ok("POST /access/users userid=ann@pve groups=staff");
        pve.ok("POST /access/roles roleid=Starter privs=VM.Audit");
        pve.ok("PUT /access/roles/Starter privs=VM.PowerMgmt append=1");
        assert_eq!(pve.ok("GET /access/roles/Starter"), json!({ "VM.Audit": 1, "VM.PowerMgmt": 1 }));
        let holder = if deleted == "users/ann@pve" { "users=ann@pve" } else { "groups=staff" };
        pve.ok(&format!("PUT /access/acl path=/vms/100 roles=Starter {holder}"));
        pve.ok(&format!("DELETE /access/{deleted}"));
        assert_eq!(pve.state()["acl"].get("/vms/100"), None, "{deleted}");
    }
}

#[test]
fn the_edit_of_a_token_repeats_as_text_what_a_read_gives_as_a_number() {
    let (pve, token) = (Pve::homelab(), "/access/users/ops@pve/token/ci");
    assert_eq!(pve.ok(&format!("PUT {token} expire=1900000000"))["expire"], "1900000000");
    assert_eq!(pve.ok(&format!("GET {token}"))["expire"], 1_900_000_000);
}
