//! Text and the names of keys, as the X11 keysyms that QEMU's VNC server takes.

use crate::error::{Error, Result, quoted};

/// Typing takes up to 56 ms a character, and some clients give a call a minute.
const MOST_STROKES: usize = 600;

const SHIFT: u32 = 0xffe1;
/// The same keys of a US keyboard, without and with Shift. Letters aside.
const UNSHIFTED: &str = "`1234567890-=[]\\;',./";
const SHIFTED: &str = "~!@#$%^&*()_+{}|:\"<>?";

const NAMED: [(&str, u32); 23] = [
    ("ctrl", 0xffe3),
    ("alt", 0xffe9),
    ("altgr", 0xffea),
    ("shift", SHIFT),
    ("super", 0xffeb),
    ("enter", 0xff0d),
    ("esc", 0xff1b),
    ("tab", 0xff09),
    ("space", 0x20),
    ("backspace", 0xff08),
    ("delete", 0xffff),
    ("insert", 0xff63),
    ("home", 0xff50),
    ("end", 0xff57),
    ("pageup", 0xff55),
    ("pagedown", 0xff56),
    ("left", 0xff51),
    ("up", 0xff52),
    ("right", 0xff53),
    ("down", 0xff54),
    ("print", 0xff61),
    ("minus", 0x2d),
    ("menu", 0xff67),
];
/// QEMU's names, and others that people use.
const ALIASES: [(&str, &str); 13] = [
    ("control", "ctrl"),
    ("win", "super"),
    ("meta", "super"),
    ("return", "enter"),
    ("ret", "enter"),
    ("escape", "esc"),
    ("spc", "space"),
    ("del", "delete"),
    ("ins", "insert"),
    ("pgup", "pageup"),
    ("pgdn", "pagedown"),
    ("sysrq", "print"),
    ("-", "minus"),
];
const F1: u32 = 0xffbe;

/// What to type. It is made from what the caller wrote, and from nothing else.
#[derive(Default)]
pub(crate) struct Keys {
    written: Vec<String>,
    /// The keys of one stroke are held down together.
    strokes: Vec<Vec<u32>>,
}

impl Keys {
    /// `layout` is the VM's option `keyboard`, by which QEMU finds the key of a keysym.
    pub(crate) fn of_text(text: &str, layout: &str) -> Result<Self> {
        let stroke = |c: char| {
            check_layout("text", c, layout)?;
            stroke_of(c).ok_or_else(|| {
                Error::input(format!("`text`: a US keyboard cannot type {c:?}. No key was sent."))
            })
        };
        Self::new("text", vec![text.to_owned()], text.replace("\r\n", "\n").chars().map(stroke))
    }

    /// Each item is a key, or several joined by `-` or `+`.
    pub(crate) fn of_names(items: &[String], layout: &str) -> Result<Self> {
        let stroke = |item: &String| {
            let item = item.trim();
            let names: Vec<_> =
                if item.len() == 1 { vec![item] } else { item.splitn(6, ['-', '+']).collect() };
            // In `Ctrl+C` the capital is only spelling.
            let keys = names.iter().map(|name| match names.len() {
                1 => keys_named(name),
                _ => keys_named(&name.trim().to_ascii_lowercase()),
            });
            let keys = keys.collect::<Option<Vec<_>>>().map(|keys| keys.concat()).ok_or_else(|| {
                Error::input(format!(
                    "`keys`: {} is not a key. Use one character, f1 to f12, {}; or several, as in ctrl-alt-delete. \
                     No key was sent.",
                    quoted(item),
                    NAMED.map(|(name, _)| name).join(", ")
                ))
            })?;
            for name in &names {
                if let Some(c) = character_named(name.trim()) {
                    check_layout("keys", c, layout)?;
                }
            }
            Ok(held_together(keys))
        };
        Self::new("keys", items.to_vec(), items.iter().map(stroke))
    }

    fn new(
        argument: &str,
        written: Vec<String>,
        strokes: impl Iterator<Item = Result<Vec<u32>>>,
    ) -> Result<Self> {
        let strokes = strokes.take(MOST_STROKES + 1).collect::<Result<Vec<_>>>()?;
        if !(1..=MOST_STROKES).contains(&strokes.len()) {
            return Err(Error::input(format!("`{argument}`: a call types from 1 to {MOST_STROKES} keys.")));
        }
        Ok(Self { written, strokes })
    }

    pub(crate) fn written(&self) -> &[String] {
        &self.written
    }

    pub(crate) fn strokes(&self) -> &[Vec<u32>] {
        &self.strokes
    }
}

/// Where a sign lies, and whether it takes Shift or AltGr, is known only for a US keyboard.
fn check_layout(argument: &str, c: char, layout: &str) -> Result<()> {
    // On these, the top row gives digits only with Shift or AltGr.
    let has_plain_digits = !matches!(layout, "fr" | "fr-be" | "lt");
    let is_safe =
        c.is_ascii_alphabetic() || matches!(c, ' ' | '\n' | '\t') || (c.is_ascii_digit() && has_plain_digits);
    if is_safe || matches!(layout, "" | "en-us") {
        return Ok(());
    }
    Err(Error::input(format!(
        "`{argument}`: with the VM's keyboard layout {}, only the letters a to z{} and blanks can be typed, so not \
         {c:?}. No key was sent.",
        quoted(layout),
        if has_plain_digits { ", digits" } else { "" }
    )))
}

/// The character that a key's name stands for, if it types one.
fn character_named(name: &str) -> Option<char> {
    if name.eq_ignore_ascii_case("minus") { Some('-') } else { name.parse().ok() }
}

/// Each key once, and a letter that is pressed while Shift is held as a capital. Given a small letter then, QEMU would
/// switch Caps Lock on so that it comes out small.
fn held_together(keys: Vec<u32>) -> Vec<u32> {
    let mut held = Vec::new();
    for key in keys {
        let key = match char::from_u32(key) {
            Some(c) if held.contains(&SHIFT) => c.to_ascii_uppercase().into(),
            _ => key,
        };
        if !held.contains(&key) {
            held.push(key);
        }
    }
    held
}

fn stroke_of(c: char) -> Option<Vec<u32>> {
    Some(match c {
        '\n' => keys_named("enter")?,
        '\t' => keys_named("tab")?,
        // QEMU would switch Caps Lock on to reconcile Shift with a small letter.
        'A'..='Z' => vec![SHIFT, c.into()],
        _ if c == ' ' || c.is_ascii_lowercase() || UNSHIFTED.contains(c) => vec![c.into()],
        _ => vec![SHIFT, UNSHIFTED.chars().nth(SHIFTED.find(c)?)?.into()],
    })
}

fn keys_named(name: &str) -> Option<Vec<u32>> {
    let lower = name.to_ascii_lowercase().replace(['_', ' '], "");
    let usual = ALIASES.iter().find(|(alias, _)| *alias == lower).map_or(&*lower, |(_, usual)| usual);
    let function = lower.strip_prefix('f').and_then(|number| number.parse::<u32>().ok());
    let named = NAMED.iter().find(|(known, _)| *known == usual).map(|(_, keysym)| *keysym);
    match named.or(function.filter(|number| (1..=12).contains(number)).map(|number| F1 + number - 1)) {
        Some(keysym) => Some(vec![keysym]),
        None => stroke_of(name.parse().ok()?),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_read_as_people_write_them() {
        let strokes =
            |item: &str| Keys::of_names(&[item.to_owned()], "").ok().map(|keys| keys.strokes.concat());
        for spelling in ["ctrl-alt-delete", "Ctrl+Alt+Del", " CONTROL - alt - delete "] {
            assert_eq!(strokes(spelling), Some(vec![0xffe3, 0xffe9, 0xffff]), "{spelling}");
        }
        assert_eq!(strokes("Ctrl+C"), Some(vec![0xffe3, 0x63]));
        assert_eq!(strokes("F12"), Some(vec![0xffc9]));
        assert_eq!(strokes("Page_Down"), Some(vec![0xff56]));
        assert_eq!(strokes("Y"), Some(vec![SHIFT, 0x59]));
        assert_eq!(strokes("+"), Some(vec![SHIFT, 0x3d]));
        for wrong in ["", "f13", "f0", "ctrl-", "hello", "é"] {
            assert_eq!(strokes(wrong), None, "{wrong}");
        }
    }

    #[test]
    fn text_is_typed_whole_or_refused() {
        let count = |text: &str, layout| Keys::of_text(text, layout).ok().map(|keys| keys.strokes.len());
        assert_eq!(count(&(' '..='~').collect::<String>(), ""), Some(95));
        assert_eq!(count("Yes\r\n", "de"), Some(4));
        assert_eq!(count(&"a".repeat(MOST_STROKES), "en-us"), Some(MOST_STROKES));
        for (text, layout) in
            [("né", ""), ("a\u{1b}", ""), ("a/b", "de"), ("", ""), (&"a".repeat(MOST_STROKES + 1), "")]
        {
            assert_eq!(count(text, layout), None, "{text}");
        }
    }
}
