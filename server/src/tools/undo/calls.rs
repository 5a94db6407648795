//! The calls of an undo: of the tool that is made for a request, or else of `proxmox_api_write`.

use crate::{
    engine::{Endpoint, GUARD_ARGUMENT, Guard, ToolCall},
    pve::methods::Request,
    tools::{
        api::ApiWrite,
        common::prelude::*,
        config::{UpdateContainerConfig, UpdateVmConfig},
    },
};

/// Arguments that are null are left out.
pub(super) fn call<T: Change>(mut arguments: Value, guard: impl Into<Option<Guard>>) -> ToolCall {
    arguments[GUARD_ARGUMENT] = json!(guard.into().map(|guard| guard.to_string()));
    if let Some(arguments) = arguments.as_object_mut() {
        arguments.retain(|_, value| !value.is_null());
    }
    ToolCall { tool: T::NAME, arguments }
}

pub(super) fn api_write(
    verb: &str,
    path: &Endpoint,
    params: Value,
    guard: impl Into<Option<Guard>>,
) -> ToolCall {
    let params = (params != json!({})).then_some(params);
    let target = path.backup_server().map(ToString::to_string);
    let path = path.to_string().replace('%', "%25").replace('?', "%3F");
    call::<ApiWrite>(json!({ "target": target, "method": verb, "path": path, "params": params }), guard)
}

pub(super) fn edit_config(guest: &Guest, changes: Value, guard: Guard) -> ToolCall {
    let arguments = merged(json!({ "vmid": guest.vmid }), changes);
    match guest.kind {
        GuestKind::Qemu => call::<UpdateVmConfig>(arguments, guard),
        GuestKind::Lxc => call::<UpdateContainerConfig>(arguments, guard),
    }
}

/// The request's path, without its parameters.
pub(super) fn path_of(request: &Request) -> Endpoint {
    request.endpoint.without_params()
}

/// The path of the list that holds the item at the request's path. An item's id may span several segments.
pub(super) fn list_of(request: &Request) -> Endpoint {
    let length = request.method.path.matches('/').count() - 1;
    request.endpoint.beside(request.endpoint.segments().into_iter().take(length))
}

/// Moves these keys out of `params`.
pub(super) fn take(params: &mut Value, names: &[&str]) -> Value {
    names.iter().filter_map(|name| Some((*name, params.as_object_mut()?.shift_remove(*name)?))).collect()
}
