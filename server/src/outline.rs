//! The size and shape of a JSON message, measured as it streams by and before anything is built from it.

use serde::de::DeserializeOwned;
use serde_json::Value;

/// A parsed value takes a hundred times the two bytes that it can have as text.
pub(crate) const MOST_VALUES: usize = 100_000;
/// The top level of a real message has some 60 bytes.
const LONGEST_TOP_LEVEL: usize = 4096;

#[derive(Default)]
pub(crate) struct Outline {
    pub bytes: usize,
    /// Array items and object members, at any depth.
    pub values: usize,
    pub deepest: usize,
    depth: usize,
    in_string: bool,
    escaped: bool,
    /// The message with its nested values emptied. Clients put `id` last, so a prefix would not find it.
    top_level: Vec<u8>,
}

impl Outline {
    pub(crate) fn feed(&mut self, chunk: &[u8]) {
        self.bytes = self.bytes.saturating_add(chunk.len());
        for &byte in chunk {
            let depth_before = self.depth;
            match (self.in_string, byte) {
                (true, _) if self.escaped => self.escaped = false,
                (true, b'\\') => self.escaped = true,
                (_, b'"') => self.in_string = !self.in_string,
                (false, b'{' | b'[') => {
                    self.depth += 1;
                    self.values += 1;
                    self.deepest = self.deepest.max(self.depth);
                }
                (false, b'}' | b']') => self.depth = self.depth.saturating_sub(1),
                (false, b',') => self.values += 1,
                _ => {}
            }
            let is_inside = depth_before.max(self.depth) > 0;
            if is_inside && depth_before.min(self.depth) <= 1 && self.top_level.len() < LONGEST_TOP_LEVEL {
                self.top_level.push(byte);
            }
        }
    }

    pub(crate) fn top_level<T: DeserializeOwned>(&self) -> Option<T> {
        serde_json::from_slice(&self.top_level).ok()
    }
}

/// The JSON inside a string argument, held to the same limit as the message around it.
pub(crate) fn json_in(text: &str) -> Option<Value> {
    let mut outline = Outline::default();
    outline.feed(text.as_bytes());
    (outline.values <= MOST_VALUES).then(|| serde_json::from_str(text).ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(message: &str) -> Outline {
        let mut outline = Outline::default();
        message.as_bytes().chunks(3).for_each(|chunk| outline.feed(chunk));
        outline
    }

    #[test]
    fn brackets_and_ids_inside_strings_and_params_do_not_count() {
        let outline = of(r#"{"method":"m","params":{"id":1,"a":["]}\",[[[\\",2]},"id":"x,{"}"#);
        assert_eq!((outline.deepest, outline.values), (3, 7));
        assert_eq!(
            outline.top_level(),
            Some(serde_json::json!({ "method": "m", "params": {}, "id": "x,{" }))
        );
    }

    #[test]
    fn a_broken_message_has_no_top_level() {
        for message in ["]]}", r#"{"id":1,"method":"#, ""] {
            assert_eq!(of(message).top_level::<Value>(), None, "{message}");
        }
    }
}
