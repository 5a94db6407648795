//! The server itself: its version, its load, its clock and its own config.

use serde_json::{Value, json};

use super::{Call, Route, catalogue};
use crate::error::ApiResult;
use crate::state::State;
use crate::state::pbs::access::denied;
use crate::state::storage::Usage;
use crate::state::values::{Size, sha1_hex};

pub(super) const ROOT_DISK: Usage = Usage { total: Size::gib(64).0, used: Size::gib(4).0 };
const SETTINGS: &str = "acme acmedomain0 acmedomain1 acmedomain2 acmedomain3 acmedomain4 ciphers-tls-1.2 \
    ciphers-tls-1.3 consent-text default-lang description email-from http-proxy location task-log-max-days";
const FOLDERS: &str = "/ /access /admin /admin/datastore/{store} /admin/prune/{id} /admin/sync/{id} \
    /admin/verify/{id} /config /config/access /config/metrics /config/notifications /config/notifications/endpoints \
    /config/remote/{name}/scan/{store} /nodes/{node} /nodes/{node}/certificates /nodes/{node}/tasks/{upid} /status";
const LANGUAGES: &str =
    "ar|ca|da|de|en|es|eu|fa|fr|gl|he|hu|it|ja|kr|nb|nl|nn|pl|pt_BR|ru|sl|sv|tr|zh_CN|zh_TW";

pub(super) fn routes() -> Vec<Route> {
    let deletable = SETTINGS.split_whitespace().collect::<Vec<_>>().join("|");
    let mut routes = vec![
        Route::new("GET /ping", "Check that the server answers", |_, _| Ok(json!({ "pong": true }))),
        Route::new("GET /version", "Show the server's version", version),
        // It declares no permission, which leaves it to a `root@pam` ticket.
        Route::new("GET /nodes", "List the nodes, which no token may", |_, _| Err(denied())),
        Route::new("GET /nodes/{node}/status", "Show the server's load, memory and root disk", status)
            .needs("/system/status", "Sys.Audit"),
        Route::new("GET /nodes/{node}/time", "Show the server's clock and time zone", time),
        Route::new("GET /nodes/{node}/subscription", "Show the subscription", subscription),
        Route::new("GET /nodes/{node}/certificates/info", "Show the server's certificate", certificate)
            .needs("/system/certificates", "Sys.Modify"),
        Route::new("GET /nodes/{node}/config", "Show the node's config", config)
            .needs("/system", "Sys.Audit"),
        Route::new("PUT /nodes/{node}/config", "Edit the node's config", edit_config)
            .params(SETTINGS)
            .params(&format!("default-lang={LANGUAGES} delete[]={deletable} digest:text"))
            .needs("/system", "Sys.Modify"),
    ];
    routes.extend(
        FOLDERS
            .split_whitespace()
            .map(|path| Route::new(&format!("GET {path}"), "List what lies below this path", index)),
    );
    routes
}

fn index(_: &mut State, call: &Call) -> ApiResult {
    Ok(catalogue::below(&call.route.path).into_iter().map(|name| json!({ "subdir": name })).collect())
}

fn version(_: &mut State, _: &Call) -> ApiResult {
    Ok(json!({ "version": "4.1", "release": "0", "repoid": sha1_hex("fake-pve") }))
}

fn status(state: &mut State, call: &Call) -> ApiResult {
    let (release, build) = ("6.17.2-1-pve", "#1 SMP PREEMPT_DYNAMIC PMX 6.17.2-1");
    let gib = |count| Size::gib(count).0;
    Ok(json!({
        "boot-info": { "mode": "efi", "secureboot": false },
        "cpu": 0.02, "wait": 0.001, "loadavg": [0.08, 0.06, 0.05],
        "cpuinfo": { "cpus": 4, "sockets": 1, "model": "Intel(R) N100" },
        "current-kernel": { "sysname": "Linux", "release": release, "version": build, "machine": "x86_64" },
        "kversion": format!("Linux {release} {build}"),
        "info": { "fingerprint": call.certificate.fingerprint.to_lowercase() },
        "memory": { "total": gib(16), "used": gib(2), "free": gib(14) },
        "swap": { "total": gib(8), "used": 0, "free": gib(8) },
        "root": super::datastores::space(ROOT_DISK),
        "uptime": 21 * 86_400 + state.now.0.rem_euclid(86_400),
    }))
}

fn certificate(state: &mut State, call: &Call) -> ApiResult {
    const YEAR: i64 = 365 * 86_400;
    let name = &state.pbs.node;
    Ok(json!([{
        "filename": "proxy.pem", "subject": format!("CN = {name}"), "issuer": "CN = fake-pve cluster CA",
        "san": [name, "localhost"], "notbefore": state.now.plus(-YEAR), "notafter": state.now.plus(1000 * YEAR),
        "pem": call.certificate.pem, "fingerprint": call.certificate.fingerprint.to_lowercase(),
        "public-key-type": "id-ecPublicKey", "public-key-bits": 256,
    }]))
}

fn time(state: &mut State, _: &Call) -> ApiResult {
    Ok(json!({ "time": state.now, "localtime": state.now, "timezone": "Etc/UTC" }))
}

fn subscription(state: &mut State, _: &Call) -> ApiResult {
    let id: String = sha1_hex(&state.pbs.node).to_uppercase().chars().take(32).collect();
    Ok(json!({
        "status": "notfound", "message": "There is no subscription key", "serverid": id,
        "url": "https://www.proxmox.com/en/proxmox-backup-server/pricing",
    }))
}

fn config(state: &mut State, call: &Call) -> ApiResult {
    call.show_digest(&state.pbs.node_config);
    Ok(state.pbs.node_config.clone().into())
}

fn edit_config(state: &mut State, call: &Call) -> ApiResult {
    call.check_digest(&state.pbs.node_config)?;
    call.edit(&mut state.pbs.node_config, &["node"]);
    Ok(Value::Null)
}
