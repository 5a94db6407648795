//! The method table: what each request to Proxmox can do, whichever tool sends it. `table.txt` explains its columns.

mod condition;
mod reach;
mod row;
mod secrets;
#[cfg(test)]
mod tests;

use std::sync::LazyLock;

use super::Endpoint;
use condition::{Conditional, Params};
pub(crate) use reach::Reach;
pub(crate) use row::{Class, Method, Staging, Unsetting};
pub(crate) use secrets::{secret_keys_of_read, would_store_mask};

/// Every row of Proxmox VE's table, in the order of the file.
pub(crate) fn all() -> &'static [Method] {
    static ROWS: LazyLock<Vec<Method>> = LazyLock::new(|| parse_table(include_str!("table.txt")));
    &ROWS
}

pub(crate) fn parse_table(text: &'static str) -> Vec<Method> {
    let lines = text.lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines.map(|line| Method::parse(line).unwrap_or_else(|| panic!("bad row in table.txt: {line}"))).collect()
}

/// The row of the route that Proxmox would match. `verb` is in capitals.
pub(crate) fn find(verb: &str, endpoint: &Endpoint) -> Option<Request> {
    let segments = endpoint.segments();
    endpoint.product().methods().iter().filter(|method| method.verb == verb).find_map(|method| {
        let mut params = method.placeholders_in(&segments)?;
        params.extend_from_slice(endpoint.params());
        params.extend_from_slice(endpoint.declared());
        Some(Request { method, endpoint: endpoint.clone(), params: Params(params) })
    })
}

/// Lets a tool's gate take its tier from the table, for a request that follows from the tool's arguments.
pub(crate) fn is_destructive(verb: &str, endpoint: &Endpoint) -> bool {
    find(verb, endpoint).is_some_and(|request| request.class() == Class::Destructive)
}

/// For this project's property tests: the tier that the table gives a request, or `None` if it may never be sent.
pub fn tier_by_table(verb: &str, endpoint: &Endpoint) -> Option<u8> {
    find(verb, endpoint)?.class().tier()
}

/// One request, and its row.
pub(crate) struct Request {
    pub method: &'static Method,
    pub endpoint: Endpoint,
    params: Params,
}

impl Method {
    /// Whether it takes a parameter to keep a request from being destructive.
    pub(crate) fn is_raised_by_default(&self) -> bool {
        self.raised.iter().any(|condition| Params(Vec::new()).meet(condition))
    }
}

impl Request {
    /// The row's class, raised by this request's parameters.
    pub(crate) fn class(&self) -> Class {
        if self.raised_by().is_some() { Class::Destructive } else { self.method.class }
    }

    /// The condition that makes this request destructive, as the table writes it.
    pub(crate) fn raised_by(&self) -> Option<&'static str> {
        self.method.raised.iter().copied().find(|condition| self.params.meet(condition))
    }

    /// The value of a placeholder or a parameter.
    pub(crate) fn param(&self, name: &str) -> Option<&str> {
        self.params.first(name)
    }

    /// As [`param`](Self::param), but empty when it is absent.
    pub(crate) fn text(&self, name: &str) -> &str {
        self.param(name).unwrap_or_default()
    }

    /// Whether a switch may be on. Only a value that is clearly off counts as off.
    pub(crate) fn is_on(&self, name: &str) -> bool {
        self.params.values(name).any(|value| !matches!(value, "" | "0"))
    }

    /// Whether its `delete` parameter lists this setting.
    pub(crate) fn unsets(&self, key: &str) -> bool {
        self.items("delete").any(|listed| listed == key)
    }

    /// The settings that it removes although it does not name them.
    pub(crate) fn drops(&self) -> impl Iterator<Item = &'static str> + '_ {
        self.params.select(&self.method.drops).filter(|key| self.param(key).is_none())
    }

    /// The items of a parameter that is a list.
    pub(crate) fn items<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.params.items(name)
    }

    /// The full names of the tools that are made for this request.
    pub(crate) fn dedicated_tools(&self) -> Vec<String> {
        self.tools_in(&self.method.tools)
    }

    /// The full names of the other tools whose work it does on the way.
    pub(crate) fn implied_tools(&self) -> Vec<String> {
        self.tools_in(&self.method.also)
    }

    fn tools_in(&self, column: &[Conditional<&'static str>]) -> Vec<String> {
        row::full_names(self.params.select(column))
    }
}
