//! One output stream of a command, in bounded memory.

use std::collections::VecDeque;

use super::STARTED;

/// What precedes the command is only ever shown in an error.
const LONGEST_PREAMBLE: usize = 2048;

/// Keeps the head and the tail of what the command printed, apart from what came before it started.
#[derive(Clone, Debug)]
pub struct Capture {
    limit: usize,
    started: bool,
    preamble: Vec<u8>,
    head: Vec<u8>,
    tail: VecDeque<u8>,
    total: usize,
}

/// Text that fits a reply, and how many bytes were left out of its middle.
pub struct Excerpt {
    pub text: String,
    pub cut: usize,
}

impl Capture {
    pub(in crate::engine) fn new(limit: usize) -> Self {
        Self {
            limit,
            started: false,
            preamble: Vec::new(),
            head: Vec::new(),
            tail: VecDeque::new(),
            total: 0,
        }
    }

    /// For a command that does not announce its start.
    pub(in crate::engine) fn from_first_byte(limit: usize) -> Self {
        Self { started: true, ..Self::new(limit) }
    }

    pub(in crate::engine) fn push(&mut self, mut bytes: &[u8]) {
        while !self.started
            && let Some((byte, rest)) = bytes.split_first()
        {
            bytes = rest;
            if self.preamble.len() == LONGEST_PREAMBLE {
                self.preamble.drain(..LONGEST_PREAMBLE / 2);
            }
            self.preamble.push(*byte);
            self.started =
                self.preamble.strip_suffix(b"\n").is_some_and(|line| line.ends_with(STARTED.as_bytes()));
        }
        self.total = self.total.saturating_add(bytes.len());
        let (head, tail) = bytes.split_at(bytes.len().min(self.limit.div_ceil(2) - self.head.len()));
        self.head.extend(head);
        self.tail.extend(tail);
        self.tail.drain(..self.tail.len().saturating_sub(self.limit / 2));
    }

    /// As [`Self::whole`], without a copy.
    pub(crate) fn into_whole(mut self) -> Option<Vec<u8>> {
        self.head.extend(self.tail);
        (self.head.len() == self.total).then_some(self.head)
    }

    pub(in crate::engine) fn started(&self) -> bool {
        self.started
    }

    pub(in crate::engine) fn preamble(&self) -> String {
        String::from_utf8_lossy(&self.preamble).trim().to_owned()
    }

    pub fn total(&self) -> usize {
        self.total
    }

    /// Every byte, unless some were dropped.
    pub fn whole(&self) -> Option<Vec<u8>> {
        (self.total <= self.limit).then(|| self.head.iter().chain(&self.tail).copied().collect())
    }

    /// At most `room` characters once written as JSON, plus the line that marks a cut.
    pub fn excerpt(&self, room: usize) -> Excerpt {
        let (head, tail) = match self.whole() {
            Some(whole) if fitting(whole.iter(), room) == whole.len() => {
                return Excerpt { text: String::from_utf8_lossy(&whole).into(), cut: 0 };
            }
            Some(whole) => (whole.clone(), whole),
            None => (self.head.clone(), self.tail.iter().copied().collect()),
        };
        let head = whole_characters(&head[..fitting(head.iter(), room / 2)]);
        let tail = &tail[tail.len() - fitting(tail.iter().rev(), room / 2)..];
        let tail = &tail[tail.iter().take(3).take_while(|byte| matches!(byte, 0x80..0xC0)).count()..];
        let cut = self.total - head.len() - tail.len();
        let (head, tail) = (String::from_utf8_lossy(head), String::from_utf8_lossy(tail));
        Excerpt { text: format!("{head}\n[... {cut} bytes cut ...]\n{tail}"), cut }
    }
}

/// How many of `bytes` surely take no more than `room` characters in a JSON string.
pub(crate) fn fitting<'a>(bytes: impl Iterator<Item = &'a u8>, mut room: usize) -> usize {
    let width = |byte: &u8| match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 2,
        ..b' ' => 6,
        _ => 1,
    };
    bytes.map_while(|byte| room.checked_sub(width(byte)).map(|left| room = left)).count()
}

/// Without a last UTF-8 character that the end cuts through.
pub(crate) fn whole_characters(bytes: &[u8]) -> &[u8] {
    let last = bytes.utf8_chunks().last().map(|chunk| chunk.invalid()).unwrap_or_default();
    let unfinished = std::str::from_utf8(last).is_err_and(|error| error.error_len().is_none());
    if unfinished { &bytes[..bytes.len() - last.len()] } else { bytes }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn captured(limit: usize, output: &str) -> Capture {
        let mut capture = Capture::new(limit);
        format!("motd\n{STARTED}\n{output}").as_bytes().chunks(7).for_each(|chunk| capture.push(chunk));
        capture
    }

    #[test]
    fn only_the_first_marker_counts_however_it_is_split() {
        let output = format!("a\n{STARTED}\nb");
        assert_eq!(captured(100, &output).whole(), Some(output.into_bytes()));
    }

    #[test]
    fn a_cut_keeps_both_ends_in_whole_characters_and_counts_the_rest() {
        let output = "🙂".repeat(100);
        for (limit, room) in [(21, 1000), (1000, 21)] {
            let Excerpt { text, cut } = captured(limit, &output).excerpt(room);
            assert_eq!((text.as_str(), cut), ("🙂🙂\n[... 384 bytes cut ...]\n🙂🙂", 384));
        }
    }

    #[test]
    fn room_is_measured_after_escaping() {
        assert_eq!(captured(1000, &"\0".repeat(50)).excerpt(120).cut, 30);
    }
}
