//! What a mistyped name may have meant.

use itertools::Itertools;

const MOST_SUGGESTED: usize = 5;
/// On the scale of Jaro and Winkler, where 1 is the same text.
const LEAST_LIKENESS: f64 = 0.75;
/// Comparing takes time in the product of both lengths.
const LONGEST_COMPARED: usize = 100;

/// The few of `known` that are most like `typed`, the best first. One that contains the other counts as alike.
pub(crate) fn nearest<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> Vec<&'a str> {
    let comparable = |text: &str| text.chars().take(LONGEST_COMPARED).collect::<String>().to_lowercase();
    let typed = comparable(typed);
    let likeness = |name: &str| {
        let name = comparable(name);
        let is_part = name.len().min(typed.len()) > 2 && (name.contains(&typed) || typed.contains(&name));
        strsim::jaro_winkler(&typed, &name).max(if is_part { LEAST_LIKENESS } else { 0.0 })
    };
    let rated = known.into_iter().unique().map(|name| (likeness(name), name));
    let alike = rated.filter(|(likeness, _)| *likeness >= LEAST_LIKENESS);
    alike.sorted_by(|a, b| b.0.total_cmp(&a.0)).take(MOST_SUGGESTED).map(|(_, name)| name).collect()
}
