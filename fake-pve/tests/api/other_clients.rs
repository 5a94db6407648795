//! What a client other than proxmox-mcp meets: password logins, uploads, and the description of the API.

use fake_pve::ApiSchema;
use fake_pve::api::catalogue::departures;
use reqwest::Method;
use serde_json::{Value, json};

use crate::client::{Pve, VERSIONS, row};

const FORM: (&str, &str) = ("Content-Type", "application/x-www-form-urlencoded");

fn log_in(pve: &Pve, user: &str, password: &str) -> Result<Value, u16> {
    let form = form_urlencoded::Serializer::new(String::new())
        .extend_pairs([("username", user), ("password", password)])
        .finish();
    match pve.raw(Method::POST, "/api2/json/access/ticket", &[FORM], form) {
        (200, body) => Ok(serde_json::from_str::<Value>(&body).unwrap()["data"].take()),
        (status, _) => Err(status),
    }
}

#[test]
fn a_ticket_reads_alone_and_writes_with_its_csrf_token() {
    let pve = Pve::homelab();
    pve.ok("POST /access/users userid=ann@pve password=correct-horse groups=admins");
    let login = log_in(&pve, "ann@pve", "correct-horse").unwrap();
    let cookie =
        format!("theme=dark; PVEAuthCookie={}", login["ticket"].as_str().unwrap().replace(':', "%3A"));
    let (cookie, csrf) = (("Cookie", cookie.as_str()), login["CSRFPreventionToken"].as_str().unwrap());
    let status =
        |method, headers: &[_]| pve.raw(method, "/api2/json/pools?poolid=spare", headers, String::new()).0;
    assert_eq!(status(Method::GET, &[cookie]), 200);
    assert_eq!(status(Method::DELETE, &[cookie]), 401);
    let of_root = log_in(&pve, "root@pam", "fake-pve").unwrap();
    assert_eq!(
        status(
            Method::DELETE,
            &[cookie, ("CSRFPreventionToken", of_root["CSRFPreventionToken"].as_str().unwrap())]
        ),
        401
    );
    assert_eq!(status(Method::DELETE, &[cookie, ("CSRFPreventionToken", csrf)]), 200);

    pve.ok("PUT /access/users/ann@pve enable=0");
    assert_eq!(status(Method::GET, &[cookie]), 401);
}

#[test]
fn only_the_password_or_the_user_s_own_ticket_logs_in() {
    let pve = Pve::with("users.'ops@pve'.password = 'correct-horse'");
    let ticket = log_in(&pve, "ops@pve", "correct-horse").unwrap()["ticket"].as_str().unwrap().to_owned();
    assert_eq!(log_in(&pve, "ops@pve", &ticket).unwrap()["username"], "ops@pve");
    let forged = ticket.replace("ops@pve", "root@pam");
    for (user, password) in [
        ("ops@pve", "fake-pve"),
        ("root@pam", ticket.as_str()),
        ("root@pam", forged.as_str()),
        ("eve@pve", ""),
    ] {
        assert_eq!(log_in(&pve, user, password), Err(401), "{user} {password}");
    }
    pve.refused("PUT /access/password userid=ops@pve password=long-enough", 403, "need proper ticket");
}

#[test]
fn an_upload_is_checked_and_writes_over_a_file_of_its_name() {
    let pve = Pve::homelab();
    let upload = |name: &str, sha1: &str| {
        let field = |name: &str, value: &str| {
            format!("--cut\r\nContent-Disposition: form-data; name={name}\r\n\r\n{value}\r\n")
        };
        let file = field(&format!("\"filename\"; filename=\"{name}\""), "abc");
        let fields = [("content", "iso"), ("checksum-algorithm", "sha1"), ("checksum", sha1)];
        let form =
            fields.map(|(name, value)| field(&format!("\"{name}\""), value)).concat() + &file + "--cut--\r\n";
        let token = format!("PVEAPIToken={}", pve.token);
        let headers =
            [("Content-Type", "multipart/form-data; boundary=cut"), ("Authorization", token.as_str())];
        let (status, _) = pve.raw(Method::POST, "/api2/json/nodes/pve1/storage/local/upload", &headers, form);
        pve.settle();
        status
    };
    let right = "a9993e364706816aba3e25717850c26c9cd0d89d";
    assert_eq!(upload("up.txt", right), 400);
    assert_eq!(upload("up.iso", right), 200);
    assert_eq!(row(&pve.ok("GET /nodes/pve1/storage/local/content"), "volid", "local:iso/up.iso")["size"], 3);
    assert_eq!(upload("up.iso", "00"), 200);
    assert_eq!(pve.lost(), [""; 0]);
    assert_eq!(upload("up.iso", right), 200);
    assert_eq!(pve.lost(), ["volume local:iso/up.iso"]);
}

#[test]
fn apidoc_describes_the_routes_of_its_version_without_a_login() {
    for version in VERSIONS {
        let (status, script) =
            Pve::on(version, "").raw(Method::GET, "/pve-docs/api-viewer/apidoc.js", &[], String::new());
        assert_eq!(status, 200);
        assert!(
            script.starts_with("const apiSchema = [")
                && script.contains("Add a new firewall IP set of a container.")
        );
        let schema = ApiSchema::parse(&script).unwrap();
        assert_eq!(departures(&schema, version), [""; 0]);
        let params = json!({ "zone": "lab", "type": "tunnel" });
        assert!(schema.check("POST", "/cluster/sdn/zones", params.as_object().unwrap()).is_err());
    }
}
