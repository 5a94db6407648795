//! Secrets that Proxmox may repeat in an error or a task's log. Only such text of its own is ever searched.

use serde_json::{Map, Value};

use crate::{
    outline::json_in,
    pve::secrets::{self, HIDDEN},
};

/// A shorter secret would match all over.
const SHORTEST_SEARCHED: usize = 4;

#[derive(Clone, Default)]
pub(in crate::engine) struct Redactor(Vec<String>);

impl Redactor {
    /// The secrets that a call's arguments declare.
    pub(crate) fn of_secrets(arguments: &Map<String, Value>) -> Self {
        Self::of(arguments, &secrets::declared_in)
    }

    /// What `hidden_in` finds in each text of the arguments, given its name.
    pub(crate) fn of(arguments: &Map<String, Value>, hidden_in: &dyn Fn(&str, &str) -> Vec<String>) -> Self {
        let mut texts = Vec::new();
        collect(arguments, &mut texts);
        let mut hidden: Vec<String> = texts.iter().flat_map(|(name, text)| hidden_in(name, text)).collect();
        // Were a password masked where it is also a guest's name, the stars would give it away.
        let open = texts.iter().filter(|(name, text)| hidden_in(name, text).is_empty());
        let open: std::collections::HashSet<_> = open.map(|(_, text)| text).collect();
        hidden.retain(|secret| !open.contains(secret));
        Self::default().and(hidden)
    }

    pub(crate) fn and(mut self, more: impl IntoIterator<Item = String>) -> Self {
        self.0.extend(more.into_iter().filter(|secret| secret.len() >= SHORTEST_SEARCHED));
        // The longest first, so that one inside another leaves no remains.
        self.0.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        self
    }

    pub(crate) fn joined(self, other: Self) -> Self {
        self.and(other.0)
    }

    /// Masks each secret where it stands as a word of its own, and so not `ubuntu` in `ubuntu-24.04.iso`.
    pub(crate) fn removed_from(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| {
            let (mut result, mut end) = (String::new(), 0);
            for (start, _) in text.match_indices(secret) {
                let (before, after) = (&text[..start], &text[start + secret.len()..]);
                if !continues_word(before.chars().rev()) && !continues_word(after.chars()) {
                    result.extend([&text[end..start], HIDDEN]);
                    end = start + secret.len();
                }
            }
            result + &text[end..]
        })
    }

    /// The same, for the text under one key of a reply's row.
    pub(crate) fn remove_under(&self, key: &str, row: &mut Value) {
        if let Some(Value::String(text)) = row.get_mut(key) {
            *text = self.removed_from(text);
        }
    }
}

fn continues_word(mut next: impl Iterator<Item = char>) -> bool {
    let first = next.next();
    if matches!(first, Some('-' | '_' | '.')) { next.next() } else { first }
        .is_some_and(char::is_alphanumeric)
}

fn collect(arguments: &Map<String, Value>, texts: &mut Vec<(String, String)>) {
    for (name, value) in arguments {
        // An object argument may come as its JSON text.
        let nested = value.as_str().filter(|text| text.trim_start().starts_with('{')).and_then(json_in);
        match nested.as_ref().filter(|_| !secrets::is_secret_name(name)).unwrap_or(value) {
            Value::Object(inner) => collect(inner, texts),
            Value::String(text) => texts.push((name.clone(), text.clone())),
            Value::Number(number) => texts.push((name.clone(), number.to_string())),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secret_goes_where_it_stands_alone_and_identifiers_stay_whole() {
        for (arguments, text, expected) in [
            (json!({ "password": "ubuntu" }), "bad 'ubuntu'. ubuntu.", "bad '***'. ***."),
            (
                json!({ "password": "ubuntu" }),
                "ubuntu-test my_ubuntu xubuntu",
                "ubuntu-test my_ubuntu xubuntu",
            ),
            (json!({ "password": "ubuntu", "name": "ubuntu" }), "VM ubuntu", "VM ubuntu"),
            (json!({ "set": r#"{"cipassword": 123456}"# }), "got 123456", "got ***"),
            (
                json!({ "set": { "cipassword": "abcd" }, "password": "abcd efgh" }),
                "abcd efgh, abcd",
                "***, ***",
            ),
            (json!({ "password": "{}  " }), "got {}  ", "got ***"),
            (json!({ "password": "abc", "name": "web" }), "abc web", "abc web"),
        ] {
            let redactor = Redactor::of_secrets(arguments.as_object().unwrap());
            assert_eq!(redactor.removed_from(text), expected, "{arguments}");
            let mut row = json!({ "t": text });
            redactor.remove_under("t", &mut row);
            assert_eq!(row["t"], expected);
        }
    }
}
