//! Reading a guest's config and its pending changes.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use super::keys;
use crate::api::param::{Param, flag, flatten, formatted};
use crate::api::{Call, Route, row};
use crate::error::{ApiError, ApiResult};
use crate::state::State;
use crate::state::guest::Kind;
use crate::state::values::{Props, Version, integer_or_text};

const CONFIG: Route = Route::get("/nodes/{node}/qemu/{vmid}/config", config)
    .needs_on_guest("VM.Audit")
    .params(&[flag("current"), formatted("snapshot", "pve-configid").max_len(40)]);
const PENDING: Route = Route::get("/nodes/{node}/qemu/{vmid}/pending", pending).needs_on_guest("VM.Audit");

pub(crate) const ROUTES: &[Route] = &[
    CONFIG,
    CONFIG.at("/nodes/{node}/lxc/{vmid}/config"),
    PENDING,
    PENDING.at("/nodes/{node}/lxc/{vmid}/pending"),
];

fn config(state: &mut State, call: &Call) -> ApiResult {
    let guest = state.guest(&call.guest())?;
    let mut config = match call.text("snapshot") {
        Some(_) if call.flag("current") => {
            let problem = |name: &str| (name.into(), "cannot use 'snapshot' parameter with 'current'".into());
            return Err(ApiError::parameters(["current", "snapshot"].map(problem).into()));
        }
        Some(name) => guest.snapshot(name)?.settings(),
        None if call.flag("current") => guest.config.clone(),
        None => guest.next_config(),
    };
    config.set("digest", guest.digest());
    Ok(on_the_wire(call.kind(), &config).into())
}

fn pending(state: &mut State, call: &Call) -> ApiResult {
    let guest = state.guest(&call.guest())?;
    let mut current = on_the_wire(call.kind(), &guest.config);
    current.insert("digest".into(), guest.digest().into());
    let pending = on_the_wire(call.kind(), &guest.pending);
    let keys: BTreeSet<_> = current.keys().chain(pending.keys()).filter(|key| *key != "lxc").collect();
    let rows = keys.into_iter().map(|key| {
        let delete =
            guest.pending_delete.contains(key).then_some(1 + u8::from(guest.pending_erase.contains(key)));
        row! { "key": key, "value": current.get(key), "pending": pending.get(key), "delete": delete }
    });
    Ok(rows.collect())
}

/// Only keys declared as integers or booleans become numbers. Raw `lxc.*` keys become pairs under `lxc`.
pub(crate) fn on_the_wire(kind: Kind, config: &Props) -> Map<String, Value> {
    let declared = flatten(kind.pick(keys::QEMU, keys::LXC), Version::V9);
    let (raw, own): (Vec<_>, Vec<_>) = config.iter().partition(|(key, _)| key.starts_with("lxc."));
    let typed = own.into_iter().map(|(key, text)| {
        let value = match key.as_str() {
            "snaptime" => integer_or_text(text),
            "cipassword" => "**********".into(),
            "description" => format!("{}{}", text.trim_end(), kind.pick("", "\n")).into(),
            _ if keys::declaration(&declared, key).as_ref().is_some_and(Param::is_integer) => {
                integer_or_text(text)
            }
            _ => text.as_str().into(),
        };
        (key.clone(), value)
    });
    typed.chain((!raw.is_empty()).then(|| ("lxc".into(), json!(raw)))).collect()
}
