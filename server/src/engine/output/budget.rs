//! Keeping a result within a model's context: lists come in pages, and anything else too long is cut and marked.

use serde_json::{Value, json};

/// Room for the keys and the note that paging or cutting adds.
pub(in crate::engine) const RESERVE: usize = 300;

#[derive(Clone, Copy)]
pub(in crate::engine) struct Page {
    pub offset: usize,
    pub limit: usize,
    /// The length of the whole list, if the result has only its rows from `offset` on.
    pub total: Option<usize>,
}

impl Page {
    pub(crate) const WHOLE: Self = Self { offset: 0, limit: usize::MAX, total: None };

    /// Makes only the rows that the page could show, and notes how many there are.
    pub(crate) fn take(&mut self, rows: impl ExactSizeIterator<Item = Value>, budget: usize) -> Vec<Value> {
        self.total = Some(rows.len());
        let mut used = 0;
        let fits = |row: &Value| {
            let has_room = used <= budget;
            used += char_count(row);
            has_room
        };
        rows.skip(self.offset).take(self.limit).take_while(fits).collect()
    }
}

/// The length of the value's compact JSON.
pub(crate) fn char_count(value: &Value) -> usize {
    value.to_string().chars().count()
}

/// How many of the first rows fit in `room` characters. At least one, so that paging always gets on.
pub(crate) fn rows_within<'a>(rows: impl IntoIterator<Item = &'a Value>, room: usize) -> usize {
    let mut used = 0;
    let fits = |(index, row): &(usize, &Value)| {
        used += char_count(row) + 1;
        *index == 0 || used <= room
    };
    rows.into_iter().enumerate().take_while(fits).count()
}

/// What `render` makes of the largest cap with which the whole fits in `room` characters.
pub(in crate::engine) fn fit(room: usize, render: impl Fn(usize) -> Value) -> Value {
    let whole = render(usize::MAX);
    if room == usize::MAX || char_count(&whole) <= room {
        return whole;
    }
    drop(whole);
    // No item takes less than a character, so no cap above `room` can fit.
    let (mut fitting, mut too_large) = (0, room + 1);
    while too_large - fitting > 1 {
        let cap = fitting.midpoint(too_large);
        if char_count(&render(cap)) <= room { fitting = cap } else { too_large = cap }
    }
    render(fitting)
}

/// Cuts the arrays under `lists`, taken as one run of rows, to a page. A tool that read only the start of its list
/// sets `total` to null.
pub(in crate::engine) fn page(body: &mut Value, lists: &[&str], page: Page, budget: usize) {
    // A tool that can read any path may have found no list there.
    if lists.iter().all(|key| body.get(*key).is_some_and(|value| !value.is_array())) {
        return;
    }
    let take =
        |key: &&str| body.get_mut(*key).and_then(Value::as_array_mut).map(std::mem::take).unwrap_or_default();
    let arrays: Vec<Vec<Value>> = lists.iter().map(take).collect();
    let total = page.total.unwrap_or(arrays.iter().map(Vec::len).sum());
    let skipped = if page.total.is_some() { 0 } else { page.offset };
    let room = budget.saturating_sub(char_count(body) + RESERVE);
    let shown = rows_within(arrays.iter().flatten().skip(skipped).take(page.limit), room);
    let rows = lists.iter().zip(arrays).flat_map(|(key, rows)| rows.into_iter().map(move |row| (*key, row)));
    for (key, row) in rows.skip(skipped).take(shown) {
        if let Some(array) = body[key].as_array_mut() {
            array.push(row);
        }
    }
    if body.get("count") == Some(&total.into()) {
        body["count"] = shown.into();
    }
    let is_counted = body.get("total") != Some(&Value::Null);
    body["total"] = json!(is_counted.then_some(total));
    let next = page.offset.saturating_add(shown);
    body["next_offset"] = json!((next < total).then_some(next));
    if next < total {
        let of_all = if is_counted { format!(" of {total}") } else { String::new() };
        body["paged"] =
            format!("Rows {} to {next}{of_all}. Pass offset {next} for more.", page.offset + 1).into();
    }
}

/// The last resort: caps every string, array and object, ever more tightly, until the whole fits, and says so.
pub(in crate::engine) fn shrink(body: &mut Value, budget: usize) {
    let mut cap = budget;
    while budget != usize::MAX && cap > 0 && char_count(body) > budget {
        cap = cap * 3 / 4;
        body.as_object_mut()
            .into_iter()
            .flat_map(|entries| entries.values_mut())
            .for_each(|part| cut(part, cap));
        body["truncated"] = format!("Long values were cut to fit {budget} characters.").into();
    }
}

/// Leaves a string `cap` characters, and an array or object the first entries that start within that many.
fn cut(value: &mut Value, cap: usize) {
    let mut used = 0;
    let mut keeps = |key: &str, part: &mut Value| {
        let is_kept = used < cap;
        if is_kept {
            cut(part, cap);
            used += key.len() + char_count(part) + 1;
        }
        is_kept
    };
    match value {
        Value::String(text) => {
            if let Some((end, _)) = text.char_indices().nth(cap) {
                text.replace_range(end.., "…");
            }
        }
        Value::Array(items) => items.retain_mut(|item| keeps("", item)),
        Value::Object(entries) => {
            // Short entries first, so that one long value does not push out its neighbours.
            let mut sorted: Vec<_> = std::mem::take(entries).into_iter().collect();
            sorted.sort_by_cached_key(|(_, part)| char_count(part));
            sorted.retain_mut(|(key, part)| keeps(key, part));
            entries.extend(sorted);
        }
        _ => {}
    }
}
