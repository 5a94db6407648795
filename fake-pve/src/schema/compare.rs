//! Holds the parameters that a route declares against those of Proxmox's schema.

use super::format::has_rule;
use super::property::{Format, Properties, Property};

impl Properties {
    /// Each way in which these would take less, or other values, than `schema`. Nested names start with `prefix`.
    pub(crate) fn departures_from(&self, schema: &Self, prefix: &str) -> Vec<String> {
        let unknown = self.0.keys().filter(|name| !schema.0.contains_key(*name));
        let mut found: Vec<_> =
            unknown.map(|name| format!("has no parameter `{prefix}{name}` in the schema")).collect();
        for (name, wanted) in &schema.0 {
            let path = format!("{prefix}{name}");
            match self.0.get(name) {
                Some(declared) => found.extend(declared.departures_from(wanted, &path)),
                None => found.push(format!("lacks the parameter `{path}`")),
            }
        }
        found
    }
}

impl Property {
    fn departures_from(&self, schema: &Self, path: &str) -> Vec<String> {
        let mut found = Vec::new();
        if self.is_required() && !schema.is_required() {
            found.push(format!("requires `{path}`, which is optional in the schema"));
        }
        match (self.choices(), schema.choices()) {
            (Some(ours), Some(theirs)) => {
                let lacking = theirs.iter().filter(|value| !ours.contains(value));
                found.extend(lacking.map(|value| format!("lacks the value `{value}` of `{path}`")));
                let unknown = ours.iter().filter(|value| !theirs.contains(value));
                found
                    .extend(unknown.map(|value| format!("has no value `{value}` of `{path}` in the schema")));
            }
            (None, Some(theirs)) => found.push(format!("lacks the values of `{path}`: {}", theirs.join(" "))),
            (Some(_), None) => found.push(format!("limits `{path}` to a list, which the schema does not")),
            (None, None) => {}
        }
        match (&self.format, &schema.format) {
            (_, None) => {}
            (_, Some(Format::Named(name))) if !has_rule(name) => {
                found.push(format!("has no rule for the format `{name}` of `{path}`"));
            }
            (Some(Format::Named(ours)), Some(Format::Named(theirs))) if ours == theirs => {}
            // A list of values says more than a format, and any text is a `string`.
            (_, Some(Format::Named(name))) if schema.choices().is_some() || name == "string" => {}
            (_, Some(Format::Named(name))) => found.push(format!("lacks the format `{name}` of `{path}`")),
            (Some(Format::PropertyString(ours)), Some(Format::PropertyString(theirs))) => {
                found.extend(ours.departures_from(theirs, &format!("{path}.")));
            }
            (_, Some(Format::PropertyString(_))) => found.push(format!("lacks the members of `{path}`")),
        }
        match (&self.items, &schema.items) {
            (Some(ours), Some(theirs)) => found.extend(ours.departures_from(theirs, &format!("{path}[]"))),
            (None, Some(_)) => found.push(format!("does not take an array as `{path}`")),
            (_, None) => {}
        }
        found
    }
}
