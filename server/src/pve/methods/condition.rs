//! The table's conditions on a request's parameters.

use crate::pve::{is_on, split_list};

/// A request's placeholders, then its parameters. Proxmox's handlers get both in one map.
pub(super) struct Params(pub Vec<(String, String)>);

/// An item of a column, written `item` or `item(condition)`.
#[derive(Debug)]
pub(super) struct Conditional<T> {
    pub item: T,
    condition: Option<&'static str>,
}

impl<T> Conditional<T> {
    pub(super) fn parse_all(
        items: impl Iterator<Item = &'static str>,
        parse_item: fn(&'static str) -> Option<T>,
    ) -> Option<Vec<Self>> {
        let parse = |text: &'static str| match text.split_once('(') {
            Some((item, rest)) => {
                Some(Self { item: parse_item(item)?, condition: Some(rest.strip_suffix(')')?) })
            }
            None => Some(Self { item: parse_item(text)?, condition: None }),
        };
        items.map(parse).collect()
    }
}

impl Params {
    pub(super) fn first(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(given, _)| given == name).map(|(_, value)| value.as_str())
    }

    pub(super) fn values<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(given, _)| matches(name, given)).map(|(_, value)| value.as_str())
    }

    /// The items of the lists under `name`.
    pub(super) fn items<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        self.values(name).flat_map(split_list)
    }

    /// The items of a column that count for this request.
    pub(super) fn select<'a, T: Copy>(
        &'a self,
        column: &'a [Conditional<T>],
    ) -> impl Iterator<Item = T> + 'a {
        let counts = |entry: &&Conditional<T>| entry.condition.is_none_or(|condition| self.meet(condition));
        column.iter().filter(counts).map(|entry| entry.item)
    }

    pub(super) fn meet(&self, condition: &str) -> bool {
        condition.split('&').all(|test| self.pass(test))
    }

    /// A value that is neither clearly on nor clearly off passes the test for either, so it errs towards caution.
    fn pass(&self, test: &str) -> bool {
        if let Some(name) = test.strip_prefix('!') {
            return self.items(name).next().is_none();
        }
        if let Some((name, value)) = test.split_once("!=") {
            return self.first(name).is_none() || self.values(name).any(|given| given != value);
        }
        match test.split_once('=') {
            None => self.values(test).next().is_some(),
            Some((name, "1")) => self.values(name).any(|given| given != "0"),
            Some((name, "0")) => self.values(name).any(|given| !is_on(given)),
            // Proxmox ignores the letter case of a firewall's names, and of the words for on and off.
            Some((name, wanted)) => {
                let wanted = wanted.to_lowercase();
                let mut items = self.items(name).map(str::to_lowercase);
                items.any(|item| wanted.split('|').any(|one| matches(one, &item)))
            }
        }
    }
}

/// Whether `text` is `pattern`, in which a `*` at either end stands for any text.
pub(super) fn matches(pattern: &str, text: &str) -> bool {
    let core = pattern.trim_matches('*');
    match (pattern.starts_with('*'), pattern.ends_with('*')) {
        (false, false) => text == core,
        (false, true) => text.starts_with(core),
        (true, false) => text.ends_with(core),
        (true, true) => text.contains(core),
    }
}
