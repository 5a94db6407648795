//! One row of the table, and the paths that it matches.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, de::DeserializeOwned};

use super::{condition::Conditional, reach::Source};
use crate::pve::operations::Kind;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Class {
    Read,
    Write,
    /// Harmless by Proxmox's source, which no test confirms. So it is tier 3, whichever tool sends it.
    Unmodelled,
    Destructive,
    #[default]
    Never,
}

/// What a change waits for before it has any effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Staging {
    Network,
    Sdn,
    Ha,
}

/// How an edit removes a setting.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Unsetting {
    /// It lists the setting in its `delete` parameter.
    #[default]
    Delete,
    /// It gives the setting an empty value.
    Empty,
    /// It replaces all settings, and leaves this one out.
    Omit,
}

impl Class {
    /// The tier of a call that sends such a request as it was given. `None` for one that is never sent.
    pub(crate) fn tier(self) -> Option<u8> {
        match self {
            Self::Read => Some(1),
            Self::Write => Some(2),
            Self::Unmodelled | Self::Destructive => Some(3),
            Self::Never => None,
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Method {
    pub verb: &'static str,
    /// With placeholders, such as `/nodes/{node}/status`.
    pub path: &'static str,
    /// Before any parameter raises it.
    pub class: Class,
    /// The conditions that make a request destructive.
    pub raised: Vec<&'static str>,
    /// Whether `digest` makes it fail after someone else's change.
    pub takes_digest: bool,
    /// `None` for a method that only reads or is never sent.
    pub operation: Option<Kind>,
    pub staging: Option<Staging>,
    pub unsetting: Unsetting,
    /// The settings that an edit must send again although they do not change.
    pub repeats: Vec<&'static str>,
    /// The keys of the thing that Proxmox works out, beside those that it works out for any thing.
    pub derived: Vec<&'static str>,
    /// Parameters that only say what a job will do. They set the tier, and are not sent.
    pub declared: Vec<&'static str>,
    segments: Vec<&'static str>,
    lower_case: Vec<&'static str>,
    networks: Vec<&'static str>,
    pub(super) drops: Vec<Conditional<&'static str>>,
    pub(super) reach: Vec<Conditional<Source>>,
    pub(super) secret_params: Vec<&'static str>,
    pub(super) secret_reply_keys: Vec<&'static str>,
    pub(super) tools: Vec<Conditional<&'static str>>,
    pub(super) also: Vec<Conditional<&'static str>>,
}

impl Method {
    pub(super) fn parse(line: &'static str) -> Option<Self> {
        let mut words = line.split(' ');
        let (verb, path) = (words.next()?, words.next()?);
        let class = variant_named(words.next()?)?;
        let segments = path.split('/').skip(1).collect();
        let mut row = Self { verb, path, class, segments, ..Self::default() };
        for word in words {
            let (column, text) = word.split_once(':')?;
            let items = text.split(',');
            match column {
                "op" => row.operation = Some(variant_named(text)?),
                "staged" => row.staging = Some(variant_named(text)?),
                "unset" => row.unsetting = variant_named(text)?,
                "repeats" => row.repeats = items.collect(),
                "derived" => row.derived = items.collect(),
                "declares" => row.declared = items.collect(),
                "lower" => row.lower_case = items.collect(),
                "network" => row.networks = items.collect(),
                "drops" => row.drops = Conditional::parse_all(items, Some)?,
                "raised" => row.raised = items.collect(),
                "reach" => row.reach = Conditional::parse_all(items, Source::parse)?,
                "takes" if text == "digest" => row.takes_digest = true,
                "secret" => row.secret_params = items.collect(),
                "reply" => row.secret_reply_keys = items.collect(),
                "tool" => row.tools = Conditional::parse_all(items, Some)?,
                "also" => row.also = Conditional::parse_all(items, Some)?,
                _ => return None,
            }
        }
        Some(row)
    }

    /// A parameter's value as Proxmox will read it back. Under any other spelling the new thing cannot be found again,
    /// and Proxmox's check for a duplicate misses it: renaming an IP set to `Admins` beside `admins` loses its entries.
    pub(crate) fn as_stored(&self, name: &str, value: &str) -> String {
        if self.lower_case.contains(&name) {
            return value.to_ascii_lowercase();
        }
        let network = value.parse::<IpNet>().ok().or_else(|| value.parse::<IpAddr>().ok().map(IpNet::from));
        match network.filter(|_| self.networks.contains(&name)) {
            Some(single) if single.prefix_len() == single.max_prefix_len() => single.addr().to_string(),
            Some(network) => network.trunc().to_string(),
            None => value.to_owned(),
        }
    }

    /// Volume ids and networks hold slashes, so Proxmox gives their placeholders the rest of the path.
    pub(crate) fn takes_the_rest(placeholder: &str) -> bool {
        matches!(placeholder, "volume" | "cidr")
    }

    /// The placeholders' names and values, if the path is one of this row's.
    pub(crate) fn placeholders_in(&self, path: &[&str]) -> Option<Vec<(String, String)>> {
        let length = self.segments.len();
        let takes_the_rest =
            || self.segments.last().and_then(|last| in_braces(last)).is_some_and(Self::takes_the_rest);
        let fits = |(ours, theirs): (&&str, &&str)| ours == theirs || ours.starts_with('{');
        if !(path.len() == length || (path.len() > length && takes_the_rest()))
            || !self.segments.iter().zip(path).all(fits)
        {
            return None;
        }
        let value =
            |index: usize| if index + 1 == length { path[index..].join("/") } else { path[index].to_owned() };
        let named = self.segments.iter().enumerate();
        Some(
            named
                .filter_map(|(index, segment)| Some((in_braces(segment)?.to_owned(), value(index))))
                .collect(),
        )
    }

    /// The full names of the tools that are made for some or all of its requests.
    pub(crate) fn dedicated_tools(&self) -> Vec<String> {
        full_names(self.tools.iter().map(|tool| tool.item))
    }
}

fn variant_named<T: DeserializeOwned>(word: &str) -> Option<T> {
    serde_json::from_value(word.into()).ok()
}

pub(super) fn in_braces(text: &str) -> Option<&str> {
    text.strip_prefix('{')?.strip_suffix('}')
}

pub(super) fn full_names<'a>(tools: impl Iterator<Item = &'a str>) -> Vec<String> {
    let mut names: Vec<_> = tools.map(|tool| format!("proxmox_{tool}")).collect();
    names.dedup();
    names
}
