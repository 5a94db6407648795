//! Patterns for a reply or a cluster's state.

use serde_json::Value;

/// In a string, any text. As an array's last item, any other items.
pub(super) const MORE: &str = "...";

/// Where and how `actual` first departs from `pattern`, if it does. `None` stands for a missing key.
pub fn mismatch(pattern: &Value, actual: Option<&Value>, at: &str) -> Option<String> {
    let found = || actual.map_or("no such key".to_owned(), shortened);
    let unless = |matches: bool| (!matches).then(|| format!("{at}: expected {pattern}, found {}", found()));
    if let Some(unwanted) = pattern.get("<not>") {
        return unless(mismatch(unwanted, actual, at).is_some());
    }
    match (pattern, actual) {
        (Value::String(word), _) if word == "<absent>" => unless(actual.is_none()),
        (Value::String(word), _) if word == "<null>" => unless(actual == Some(&Value::Null)),
        (Value::String(word), _) if word == "<any>" => unless(actual.is_some_and(|value| !value.is_null())),
        (Value::String(pattern), Some(Value::String(text))) => unless(text_matches(pattern, text)),
        (Value::Number(wanted), Some(Value::Number(number))) => unless(wanted.as_f64() == number.as_f64()),
        (Value::Object(wanted), Some(Value::Object(object))) => wanted
            .iter()
            .find_map(|(key, pattern)| mismatch(pattern, object.get(key), &format!("{at}.{key}"))),
        (Value::Array(wanted), Some(Value::Array(items))) => match wanted.split_last() {
            Some((last, wanted)) if last == MORE => {
                let missing = first_unpaired(wanted, items, |pattern, item| {
                    mismatch(pattern, Some(item), at).is_none()
                });
                missing.map(|pattern| format!("{at}: no item matches {pattern} in {}", found()))
            }
            _ if wanted.len() != items.len() => {
                Some(format!("{at}: expected {} items, found {}: {}", wanted.len(), items.len(), found()))
            }
            _ => (wanted.iter().zip(items).enumerate()).find_map(|(index, (pattern, item))| {
                mismatch(pattern, Some(item), &format!("{at}[{index}]"))
            }),
        },
        _ => unless(actual == Some(pattern)),
    }
}

pub(super) fn text_matches(pattern: &str, text: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once(MORE) else { return pattern == text };
    let (middle, end) = pattern.rsplit_once(MORE).unwrap_or(("", pattern));
    let between = text.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
    between
        .and_then(|rest| middle.split(MORE).try_fold(rest, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

/// Gives each pattern the first item that it matches and that is still free, and returns the first to get none.
pub(super) fn first_unpaired<'a, P, T>(
    patterns: &'a [P],
    items: &[T],
    matches: impl Fn(&P, &T) -> bool,
) -> Option<&'a P> {
    let mut free: Vec<&T> = items.iter().collect();
    patterns.iter().find(|pattern| {
        free.iter().position(|item| matches(pattern, item)).map(|index| free.remove(index)).is_none()
    })
}

pub(super) fn shortened(value: &Value) -> String {
    let text = value.to_string();
    text.char_indices().nth(2000).map_or(text.clone(), |(end, _)| format!("{}…", &text[..end]))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_form_matches_one_value_and_not_its_neighbour() {
        let rows = [
            (json!({ "a": 1 }), json!({ "a": 1.0, "b": 2 }), json!({ "a": "1" })),
            (json!({ "a": "<absent>" }), json!({}), json!({ "a": null })),
            (json!({ "a": "<null>" }), json!({ "a": null }), json!({})),
            (json!({ "a": "<any>" }), json!({ "a": 0 }), json!({ "a": null })),
            (json!([1, 2]), json!([1, 2]), json!([2, 1])),
            (json!([1]), json!([1]), json!([1, 2])),
            (json!([1, 1, "..."]), json!([2, 1, 1]), json!([1, 2])),
            (json!({ "<not>": [1, "..."] }), json!([2]), json!([2, 1])),
            (json!("ab...ba"), json!("abba"), json!("aba")),
            (json!("...a...b..."), json!("xaxbx"), json!("xbxax")),
        ];
        for (pattern, matching, other) in rows {
            assert_eq!(mismatch(&pattern, Some(&matching), "result"), None);
            assert!(mismatch(&pattern, Some(&other), "result").is_some(), "{pattern} matched {other}");
        }
    }
}
