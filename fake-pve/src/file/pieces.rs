//! Parsing a large TOML text a piece at a time. Parsed whole, it would take twenty times its size.

use std::ops::Range;

use toml::de::{DeTable, DeValue};

use super::memory;

/// A piece ends before the first such header that lies this far on.
const USUAL_LENGTH: usize = 64 << 10;
const HEADERS: [&str; 3] = ["\n[qemu.", "\n[lxc.", "\n[volumes."];

/// What is wrong, and at which byte of the text.
pub(super) struct SyntaxError(pub usize, pub String);

pub(super) struct Pieces<'a> {
    text: &'a str,
    start: usize,
}

impl<'a> Pieces<'a> {
    pub(super) fn of(text: &'a str) -> Self {
        Self { text, start: 0 }
    }

    /// The line of the deepest of `keys` that the text has.
    pub(super) fn line_of(self, keys: &[String]) -> usize {
        let (text, mut deepest) = (self.text, (0, 0));
        for (range, _) in self.map_while(Result::ok) {
            let Ok(root) = DeTable::parse(&text[range.clone()]) else { break };
            let root = DeValue::Table(root.into_inner());
            let mut value = &root;
            for (depth, key) in (1..).zip(keys) {
                let index = || value.get(key.parse::<usize>().ok()?);
                let Some(inner) = value.get(key.as_str()).or_else(index) else { break };
                value = inner.get_ref();
                if depth > deepest.0 {
                    deepest = (depth, range.start + inner.span().start);
                }
            }
        }
        line_at(text, deepest.1)
    }

    fn end_after(&self, length: usize) -> usize {
        let from = self.text.ceil_char_boundary(self.start + length);
        let mut lines = self.text[from..].match_indices("\n[").map(|(offset, _)| from + offset);
        let header = lines.find(|at| HEADERS.iter().any(|header| self.text[*at..].starts_with(header)));
        header.map_or(self.text.len(), |newline| newline + 1)
    }

    /// What looks like a header may lie inside a string, so a piece that fails at its end is tried longer.
    fn parse_next(&mut self) -> Result<(Range<usize>, toml::Table), SyntaxError> {
        let mut range = self.start..self.end_after(USUAL_LENGTH);
        loop {
            memory::check(memory::for_text(self.text[range.clone()].as_bytes()))
                .map_err(|lack| SyntaxError(range.start, lack.problem))?;
            let error = match self.text[range.clone()].parse() {
                Ok(table) => return Ok((range, table)),
                Err::<_, toml::de::Error>(error) => error,
            };
            let error = SyntaxError(
                range.start + error.span().map_or(0, |span| span.start),
                error.message().to_owned(),
            );
            if range.end == self.text.len() || error.0 < range.end {
                return Err(error);
            }
            range.end = self.end_after(2 * range.len());
        }
    }
}

impl Iterator for Pieces<'_> {
    type Item = Result<(Range<usize>, toml::Table), SyntaxError>;

    fn next(&mut self) -> Option<Self::Item> {
        let piece = (self.start < self.text.len()).then(|| self.parse_next())?;
        self.start = piece.as_ref().map_or(self.text.len(), |(range, _)| range.end);
        Some(piece)
    }
}

pub(super) fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
}
