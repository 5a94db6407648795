//! The plain conditions of each SELECT in a statement, and the tables that they limit.
//!
//! A condition is plain if it compares a column with literals, and stands in a WHERE that is a chain of ANDs. No NULL
//! passes it, so it limits its table in an outer join too. It also limits the tables that are joined on the same key.

use std::collections::BTreeSet;

use itertools::Itertools;

use crate::tools::query::{
    schema::{Column, Form, GUEST, NODE, Table, VMID},
    tables::{self, GUESTS},
    tokens::Token,
};

const COMPARISONS: &[&str] = &["=", "==", "<", "<=", ">", ">=", "<>", "!=", "LIKE", "GLOB"];
const AFTER_WHERE: &[&str] = &["GROUP", "HAVING", "ORDER", "LIMIT", "UNION", "INTERSECT", "EXCEPT", ";"];
const BEFORE_JOIN: &[&str] = &["LEFT", "OUTER", "INNER", "CROSS"];

/// Conditions in SQL, all of which hold.
pub(super) type Tests = BTreeSet<String>;

/// One item of a FROM clause.
pub(super) struct TableUse {
    /// `None` for a subquery, or anything else whose columns are not known here.
    table: Option<&'static Table>,
    alias: String,
    pub on_guest: Tests,
    pub on_node: Tests,
}

/// The rows of the use `to` matter only if their `key` equals that of a row of the use `from`.
struct Link {
    from: usize,
    to: usize,
    key: &'static str,
}

/// The uses in every SELECT that is simple enough to be understood.
pub(super) fn uses_of_tables(tokens: &[Token]) -> Vec<TableUse> {
    let starts = tokens.iter().positions(|token| token.is(&["SELECT"]));
    starts.filter_map(|start| uses_in_select(&tokens[start..])).flatten().collect()
}

fn uses_in_select(tokens: &[Token]) -> Option<Vec<TableUse>> {
    let depth = tokens.first()?.depth;
    let is_end = |token: &Token| token.depth < depth || (token.depth == depth && token.is(AFTER_WHERE));
    let select = &tokens[..tokens.iter().position(is_end).unwrap_or(tokens.len())];
    // `IS DISTINCT FROM` is a comparison.
    let is_from =
        |pair: &[Token]| pair[1].depth == depth && pair[1].is(&["FROM"]) && !pair[0].is(&["DISTINCT"]);
    let (from, rest) = split_at(&select[select.windows(2).position(is_from)? + 2..], depth, &["WHERE"]);
    if !split_at(from, depth, &["RIGHT", "FULL", "NATURAL"]).1.is_empty() {
        return None;
    }
    let (mut uses, mut links) = joined_in(from, depth);
    for term in terms_of(rest.get(1..).unwrap_or_default(), depth) {
        if let Some((one, other, key)) = equality(&uses, term) {
            links.extend([Link { from: one, to: other, key }, Link { from: other, to: one, key }]);
        } else if let Some((index, column, test)) =
            column_at_start(&uses, term).filter(|found| is_plain(found.2))
        {
            uses[index].limit(column, &test.iter().map(|token| token.text).join(" "));
        }
    }
    // Each round carries the conditions at least one join further.
    for _ in 0..uses.len() {
        for Link { from, to, key } in &links {
            let tests = uses[*from].tests_on(key).clone();
            uses[*to].tests_on(key).extend(tests);
        }
    }
    Some(uses)
}

/// The tokens before the first of these words that is not in further parentheses, and the tokens from it on.
fn split_at<'t, 'a>(
    tokens: &'t [Token<'a>],
    depth: usize,
    words: &[&str],
) -> (&'t [Token<'a>], &'t [Token<'a>]) {
    tokens.split_at(
        tokens.iter().position(|token| token.depth == depth && token.is(words)).unwrap_or(tokens.len()),
    )
}

fn joined_in(from: &[Token], depth: usize) -> (Vec<TableUse>, Vec<Link>) {
    let (mut uses, mut links) = (Vec::new(), Vec::new());
    let mut is_outer = false;
    for item in from.split(|token| token.depth == depth && token.is(&[",", "JOIN"])) {
        let (item, next_join) =
            item.split_at(item.iter().rposition(|token| !token.is(BEFORE_JOIN)).map_or(0, |at| at + 1));
        let (name, constraint) = split_at(item, depth, &["ON", "USING"]);
        let joined = uses.len();
        uses.push(TableUse::new(name));
        for (earlier, key) in keys_joined_on(&uses, constraint, depth) {
            links.push(Link { from: earlier, to: joined, key });
            // An outer join keeps the earlier table's rows that have no match.
            links.extend((!is_outer).then_some(Link { from: joined, to: earlier, key }));
        }
        is_outer = next_join.iter().any(|token| token.is(&["LEFT"]));
    }
    (uses, links)
}

/// The earlier uses to which an ON or a USING ties the last one, each with the key.
fn keys_joined_on(uses: &[TableUse], constraint: &[Token], depth: usize) -> Vec<(usize, &'static str)> {
    let last = uses.len() - 1;
    match constraint.split_first() {
        Some((word, names)) if word.is(&["USING"]) => {
            let tie = |name: &Token| {
                let (earlier, column) = find_column(&uses[..last], None, name)?;
                let own = uses[last].table?.column(column.name)?;
                Some((earlier, key_of(column, own)?))
            };
            names.iter().filter_map(tie).collect()
        }
        Some((_, expression)) => {
            let ties = terms_of(expression, depth).into_iter().filter_map(|term| equality(uses, term));
            ties.filter(|(one, other, _)| (*one == last) != (*other == last))
                .map(|(one, other, key)| (one.min(other), key))
                .collect()
        }
        None => Vec::new(),
    }
}

/// The parts of an expression that is a chain of ANDs. Any other expression has none.
fn terms_of<'t, 'a>(expression: &'t [Token<'a>], depth: usize) -> Vec<&'t [Token<'a>]> {
    if !split_at(expression, depth, &["OR", "CASE"]).1.is_empty() {
        return Vec::new();
    }
    let (mut terms, mut start, mut open_ranges) = (Vec::new(), 0, 0);
    for (at, token) in expression.iter().enumerate().filter(|(_, token)| token.depth == depth) {
        if token.is(&["BETWEEN"]) {
            open_ranges += 1;
        } else if token.is(&["AND"]) && open_ranges > 0 {
            open_ranges -= 1;
        } else if token.is(&["AND"]) {
            terms.push(&expression[start..at]);
            start = at + 1;
        }
    }
    terms.push(&expression[start..]);
    terms
}

/// Whether these tokens, which follow a column, compare it with literals only.
fn is_plain(test: &[Token]) -> bool {
    match test {
        [sign, value] => sign.is(COMPARISONS) && value.is_literal(),
        [word, low, and, high] if word.is(&["BETWEEN"]) => {
            low.is_literal() && and.is(&["AND"]) && high.is_literal()
        }
        [word, open, items @ .., close] if word.is(&["IN"]) && open.text == "(" && close.text == ")" => {
            items.iter().all(|item| item.is_literal() || item.text == ",")
        }
        _ => false,
    }
}

/// The two uses and the key of a term such as `g.vmid = n.vmid`.
fn equality(uses: &[TableUse], term: &[Token]) -> Option<(usize, usize, &'static str)> {
    let (one, column, rest) = column_at_start(uses, term)?;
    let (sign, rest) = rest.split_first()?;
    let (other, other_column, rest) = column_at_start(uses, rest)?;
    let key = key_of(column, other_column)?;
    (sign.is(&["=", "=="]) && rest.is_empty()).then_some((one, other, key))
}

/// The name of two columns, if both are a guest's id or both are a node. A backup job's `vmid` is a list, and no key.
fn key_of(one: Column, other: Column) -> Option<&'static str> {
    let is_key =
        |key: &Column| [one, other].iter().all(|column| column.name == key.name && column.form == key.form);
    [VMID, NODE].into_iter().find(is_key).map(|key| key.name)
}

/// The use and the column that the tokens begin with, and the tokens after them.
fn column_at_start<'t, 'a>(
    uses: &[TableUse],
    tokens: &'t [Token<'a>],
) -> Option<(usize, Column, &'t [Token<'a>])> {
    let (alias, name, rest) = match tokens {
        [alias, dot, name, rest @ ..] if dot.text == "." => (Some(alias), name, rest),
        [name, rest @ ..] if !name.is_literal() => (None, name, rest),
        _ => return None,
    };
    find_column(uses, alias, name).map(|(index, column)| (index, column, rest))
}

/// A name without an alias means the first table that has it, which may be one whose columns are not known.
fn find_column(uses: &[TableUse], alias: Option<&Token>, name: &Token) -> Option<(usize, Column)> {
    for (index, used) in uses.iter().enumerate() {
        if alias.is_none_or(|alias| alias.names(&used.alias))
            && let Some(column) = used.table?.column(name.unquoted())
        {
            return Some((index, column));
        }
    }
    None
}

impl TableUse {
    fn new(tokens: &[Token]) -> Self {
        let names = match tokens {
            [name] => Some((name, name)),
            [name, alias] => Some((name, alias)),
            [name, word, alias] if word.is(&["AS"]) => Some((name, alias)),
            _ => None,
        };
        Self {
            table: names
                .and_then(|(name, _)| tables::ALL.iter().copied().find(|table| name.names(table.name))),
            alias: names.map(|(_, alias)| alias.unquoted().to_owned()).unwrap_or_default(),
            on_guest: Tests::new(),
            on_node: Tests::new(),
        }
    }

    pub(super) fn is_of(&self, table: &Table) -> bool {
        self.table.is_some_and(|own| own.name == table.name)
    }

    fn tests_on(&mut self, key: &str) -> &mut Tests {
        if key == VMID.name { &mut self.on_guest } else { &mut self.on_node }
    }

    fn limit(&mut self, column: Column, test: &str) {
        if column.name == GUEST.name {
            self.on_guest.insert(format!("name {test}"));
        } else if self.is_of(&GUESTS) || (column.name == VMID.name && column.form == Form::Integer) {
            self.on_guest.insert(format!("{} {test}", column.name));
        }
        if column.name == NODE.name {
            self.on_node.insert(format!("node {test}"));
        }
    }
}
