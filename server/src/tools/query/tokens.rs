//! A statement as a list of words, literals and signs. SQLite parses it; this is only enough to find plain conditions.

use std::sync::LazyLock;

use regex_lite::Regex;

#[derive(Clone, Copy)]
pub(super) struct Token<'a> {
    pub text: &'a str,
    /// How many parentheses are open around it.
    pub depth: usize,
}

/// Without blanks and comments.
pub(super) fn tokens_of(sql: &str) -> Vec<Token<'_>> {
    // Closing marks are optional, so that no part of a malformed statement is scanned twice.
    const FORMS: &str = concat!(
        r"(?s)\s+|--[^\n]*|/\*.*?(?:\*/|$)",
        r#"|'(?:[^']|'')*'?|"(?:[^"]|"")*"?|`(?:[^`]|``)*`?|\[[^\]]*\]?"#,
        r"|\d[\w.]*|(?:[\w$]|[^\x00-\x7f])+|<=|>=|<>|!=|==|.",
    );
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| Regex::new(FORMS).expect("the pattern is a literal"));
    let mut tokens = Vec::new();
    let mut depth: usize = 0;
    for text in TOKEN.find_iter(sql).map(|found| found.as_str()) {
        if text.trim_ascii().is_empty() || text.starts_with("--") || text.starts_with("/*") {
            continue;
        }
        depth = depth.saturating_sub(usize::from(text == ")"));
        tokens.push(Token { text, depth });
        depth += usize::from(text == "(");
    }
    tokens
}

impl Token<'_> {
    /// Whether it is one of these keywords or signs.
    pub(super) fn is(&self, words: &[&str]) -> bool {
        words.iter().any(|word| self.text.eq_ignore_ascii_case(word))
    }

    /// Whether it could be this name. Where only a name can stand, SQLite also takes one in single quotes.
    pub(super) fn names(&self, name: &str) -> bool {
        self.unquoted().eq_ignore_ascii_case(name)
    }

    pub(super) fn unquoted(&self) -> &str {
        let inner = self.text.strip_prefix(['"', '`', '[', '\'']);
        inner.and_then(|inner| inner.strip_suffix(['"', '`', ']', '\''])).unwrap_or(self.text)
    }

    pub(super) fn is_literal(&self) -> bool {
        self.text.starts_with(|first: char| first == '\'' || first.is_ascii_digit())
    }
}
