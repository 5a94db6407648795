//! VMs' consoles: the proxies that await a connection, and what the keyboard types.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::guest::{Guest, GuestRef};

const PORTS: std::ops::RangeInclusive<u16> = 5900..=5999;
/// A screen's worth.
const LONGEST_TYPED: usize = 2000;

/// The VNC server of a real QEMU, which is served in place of the drawn screen.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct RealVnc {
    /// A Unix socket.
    pub socket: PathBuf,
    pub password: String,
}

#[derive(Default)]
pub(crate) struct Consoles {
    /// By port. Each serves one connection.
    pub open: BTreeMap<u16, Proxy>,
    opened: usize,
}

pub(crate) struct Proxy {
    pub guest: GuestRef,
    pub who: String,
    pub ticket: String,
    pub password: String,
    pub is_plain: bool,
}

impl Consoles {
    pub(crate) fn next_port(&mut self) -> u16 {
        self.opened += 1;
        PORTS.start() + ((self.opened - 1) % PORTS.len()) as u16
    }
}

/// A US keyboard. As in QEMU, a keysym only names a key: Shift decides which of its characters comes.
/// A letter is the exception, since QEMU switches Caps Lock so that it comes in the case of its keysym.
#[derive(Default)]
pub(crate) struct Keyboard {
    held: BTreeSet<&'static str>,
}

const KEY_CAPS: &str = "`~1!2@3#4$5%6^7&8*9(0)-_=+[{]}\\|;:'\",<.>/?";

impl Keyboard {
    /// What the event types: a character, or a name such as `<ctrl-alt-delete>`.
    pub(crate) fn event(&mut self, keysym: u32, is_down: bool) -> Option<String> {
        let modifier = match keysym {
            0xffe1 | 0xffe2 => Some("shift"),
            0xffe3 | 0xffe4 => Some("ctrl"),
            0xffe9 | 0xffea => Some("alt"),
            0xffeb | 0xffec => Some("super"),
            _ => None,
        };
        if let Some(modifier) = modifier {
            let _ = if is_down { self.held.insert(modifier) } else { self.held.remove(modifier) };
            return None;
        }
        let key = is_down.then(|| self.key(keysym))?;
        let held = ["ctrl", "alt", "super"].into_iter().filter(|name| self.held.contains(name));
        Some(match held.chain([&*key]).collect::<Vec<_>>().join("-") {
            name if name == "enter" => "\n".into(),
            name if name.len() == 1 => name,
            name => format!("<{name}>"),
        })
    }

    fn key(&self, keysym: u32) -> String {
        let has_shift = self.held.contains("shift");
        let name = match keysym {
            0x20..=0x7e => {
                let character = keysym as u8;
                let caps = KEY_CAPS.as_bytes().chunks(2).find(|caps| caps.contains(&character));
                return char::from(caps.map_or(character, |caps| caps[usize::from(has_shift)])).into();
            }
            0xffbe..=0xffc9 => return format!("f{}", keysym - 0xffbd),
            0xff08 => "backspace",
            0xff09 => "tab",
            0xff0d => "enter",
            0xff1b => "esc",
            0xff51 => "left",
            0xff52 => "up",
            0xff53 => "right",
            0xff54 => "down",
            0xffff => "delete",
            _ => return format!("{keysym:#x}"),
        };
        name.into()
    }
}

/// The keysym of a key of the US keyboard, by the name that QEMU's monitor has for it.
pub(crate) fn keysym_of(name: &str) -> Option<u32> {
    Some(match name {
        "shift" => 0xffe1,
        "shift_r" => 0xffe2,
        "ctrl" => 0xffe3,
        "ctrl_r" => 0xffe4,
        "alt" => 0xffe9,
        "alt_r" => 0xffea,
        "meta_l" => 0xffeb,
        "meta_r" => 0xffec,
        "backspace" => 0xff08,
        "tab" => 0xff09,
        "ret" => 0xff0d,
        "esc" => 0xff1b,
        "home" => 0xff50,
        "left" => 0xff51,
        "up" => 0xff52,
        "right" => 0xff53,
        "down" => 0xff54,
        "pgup" => 0xff55,
        "pgdn" => 0xff56,
        "end" => 0xff57,
        "insert" => 0xff63,
        "menu" => 0xff67,
        "delete" => 0xffff,
        "spc" => ' '.into(),
        "minus" => '-'.into(),
        "equal" => '='.into(),
        "bracket_left" => '['.into(),
        "bracket_right" => ']'.into(),
        "backslash" => '\\'.into(),
        "semicolon" => ';'.into(),
        "apostrophe" => '\''.into(),
        "grave_accent" => '`'.into(),
        "comma" => ','.into(),
        "dot" => '.'.into(),
        "slash" => '/'.into(),
        _ => match name.as_bytes() {
            [key @ (b'a'..=b'z' | b'0'..=b'9')] => (*key).into(),
            _ => {
                0xffbd
                    + name
                        .strip_prefix('f')?
                        .parse::<u32>()
                        .ok()
                        .filter(|number| (1..=12).contains(number))?
            }
        },
    })
}

impl Guest {
    pub(crate) fn type_text(&mut self, text: &str) {
        self.typed += text;
        let excess = self.typed.ceil_char_boundary(self.typed.len().saturating_sub(LONGEST_TYPED));
        self.typed.drain(..excess);
    }
}
