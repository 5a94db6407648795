//! A request as its handler sees it: authenticated, permitted and valid.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Deref;

use serde_json::{Map, Value};

use super::{Route, Upload};
use crate::error::{ApiError, ApiResult};
use crate::schema::scalar;
use crate::state::access::ROOT;
use crate::state::guest::{GuestRef, Kind, Vmid};
use crate::state::values::{Props, split_list};
use crate::state::worker::Worker;

/// Dereferences to its parameters, those of the path included: `call.text("name")`, `call.flag("force")`.
#[derive(Clone)]
pub struct Call {
    /// The token's id, `user@realm!name`, or the user of a ticket.
    pub who: String,
    pub route: &'static Route,
    /// Of the certificate that the emulator serves.
    pub fingerprint: String,
    params: Props,
    arrays: BTreeMap<String, Vec<String>>,
    pub(super) upload: Option<Upload>,
    pub(super) total: Cell<Option<usize>>,
    /// Goes beside the reply's `data`: the diff of a node's network that is not applied yet.
    pub(super) changes: RefCell<Option<String>>,
}

impl Call {
    pub(super) fn new(
        route: &'static Route,
        who: &str,
        fingerprint: &str,
        values: &Map<String, Value>,
    ) -> Self {
        let as_text = |value: &Value| match value {
            Value::Bool(flag) => Some(u8::from(*flag).to_string()),
            _ => scalar(value).map(String::from),
        };
        let (mut params, mut arrays) = (Props::default(), BTreeMap::new());
        for (key, value) in values {
            if let Some(items) = value.as_array() {
                let items: Vec<_> = items.iter().filter_map(as_text).collect();
                params.set(key, items.join(","));
                arrays.insert(key.clone(), items);
            } else if let Some(text) = as_text(value) {
                params.set(key, text);
            }
        }
        Self {
            who: who.into(),
            route,
            fingerprint: fingerprint.into(),
            params,
            arrays,
            upload: None,
            total: Cell::new(None),
            changes: RefCell::new(None),
        }
    }

    /// The same request with one more parameter, for a route that hands its work to another.
    pub(super) fn with(&self, name: &str, value: &str) -> Self {
        let mut call = self.clone();
        call.params.set(name, value);
        call
    }

    /// A parameter that is required or in the path.
    pub fn given(&self, name: &str) -> &str {
        self.text(name).unwrap_or_default()
    }

    pub fn flag_or(&self, name: &str, default: bool) -> bool {
        if self.contains_key(name) { self.flag(name) } else { default }
    }

    /// The items of a `*-list` parameter.
    pub fn list(&self, name: &str) -> impl Iterator<Item = &str> {
        split_list(self.given(name))
    }

    /// The items of an array parameter.
    pub fn array(&self, name: &str) -> Vec<String> {
        self.arrays.get(name).cloned().unwrap_or_else(|| self.get(name).cloned().into_iter().collect())
    }

    pub fn node(&self) -> &str {
        self.given("node")
    }

    pub fn vmid(&self) -> Vmid {
        self.number("vmid").unwrap_or_default()
    }

    /// The kind of guest that the route is for.
    pub fn kind(&self) -> Kind {
        if self.route.path.contains("/lxc") { Kind::Lxc } else { Kind::Qemu }
    }

    /// The guest that the request names.
    pub fn guest(&self) -> GuestRef {
        GuestRef { kind: self.kind(), vmid: self.vmid(), node: self.node().into() }
    }

    /// A task of the caller's on the request's node.
    pub fn worker(&self, kind: &'static str, id: impl ToString) -> Worker {
        Worker::new(self.node(), &self.who, kind, id)
    }

    /// A task on the request's guest, with its type for a VM and for a container.
    pub fn guest_worker(&self, qemu: &'static str, lxc: &'static str) -> Worker {
        self.worker(self.kind().pick(qemu, lxc), self.vmid())
    }

    /// Refuses these options, which only a `root@pam` ticket may use and so no token.
    pub fn refuse_root_options(&self, names: &[&str]) -> ApiResult<()> {
        let is_used = |name: &&&str| self.text(name).is_some_and(|value| value != "0");
        let used = names.iter().find(is_used).filter(|_| self.who != ROOT);
        used.map_or(Ok(()), |name| Err(ApiError::parameter(name, "Only root may use this option.")))
    }

    /// Sets `total` beside the reply's `data`.
    pub fn set_total(&self, total: usize) {
        self.total.set(Some(total));
    }
}

impl Deref for Call {
    type Target = Props;

    fn deref(&self) -> &Props {
        &self.params
    }
}
