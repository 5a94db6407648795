//! The declaration of one route.

use super::Call;
use super::param::Param;
use crate::error::ApiResult;
use crate::state::State;
use crate::state::values::Version;

/// Gives the reply's `data`.
pub(super) type Handler = fn(&mut State, &Call) -> ApiResult;

#[derive(Clone, Copy)]
pub struct Route {
    pub method: &'static str,
    /// As Proxmox's schema writes it. Only a final `{volume}` or `{cidr}` spans segments.
    pub path: &'static str,
    /// The one version that has it, if not both.
    pub only: Option<Version>,
    pub(super) params: &'static [Param],
    pub(super) needs: Option<(&'static str, &'static str)>,
    pub(super) proxied: bool,
    pub(super) handler: Handler,
}

impl Route {
    pub const fn get(path: &'static str, handler: Handler) -> Self {
        Self { method: "GET", path, only: None, params: &[], needs: None, proxied: true, handler }
    }

    pub const fn post(path: &'static str, handler: Handler) -> Self {
        Self { method: "POST", ..Self::get(path, handler) }
    }

    pub const fn put(path: &'static str, handler: Handler) -> Self {
        Self { method: "PUT", ..Self::get(path, handler) }
    }

    pub const fn delete(path: &'static str, handler: Handler) -> Self {
        Self { method: "DELETE", ..Self::get(path, handler) }
    }

    /// Those of the path need declaring only to constrain them; `node`, `vmid` and `vnet` never do.
    pub const fn params(self, params: &'static [Param]) -> Self {
        Self { params, ..self }
    }

    /// Checked before anything else: one of `privileges` (`A|B`) on `path`, in which `{name}` is a parameter.
    /// Without this, any token reaches the handler.
    pub const fn needs(self, path: &'static str, privileges: &'static str) -> Self {
        Self { needs: Some((path, privileges)), ..self }
    }

    /// `needs`, on the guest of the path.
    pub const fn needs_on_guest(self, privileges: &'static str) -> Self {
        self.needs("/vms/{vmid}", privileges)
    }

    /// Answered by the node that was dialled. Other routes under `/nodes/{node}` need that node online.
    pub const fn unproxied(self) -> Self {
        Self { proxied: false, ..self }
    }

    pub const fn only(self, version: Version) -> Self {
        Self { only: Some(version), ..self }
    }

    /// The same route under another path, as for the other kind of guest.
    pub const fn at(self, path: &'static str) -> Self {
        Self { path, ..self }
    }

    pub fn exists_in(&self, version: Version) -> bool {
        self.only.is_none_or(|only| only == version)
    }

    /// Its parameters, those of the path included, in the form of Proxmox's schema.
    pub fn schema(&self, version: Version) -> serde_json::Value {
        use super::param::{formatted, node, schema, text, vmid};
        let in_path = self.path.split('/').filter_map(placeholder).map(|name| match name {
            "node" => node(name),
            "vmid" => vmid(name),
            "vnet" => formatted(name, "pve-sdn-vnet-id"),
            _ => text(name),
        });
        let params: Vec<_> = in_path.chain(self.params.iter().copied()).collect();
        schema(&params, version)
    }
}

/// `node` for the segment `{node}`.
pub(super) fn placeholder(segment: &str) -> Option<&str> {
    segment.strip_prefix('{')?.strip_suffix('}')
}
