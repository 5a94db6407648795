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

/// A US keyboard. As in QEMU, a keysym only names a key: Shift alone decides which of its characters comes.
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
                let letter =
                    if has_shift { character.to_ascii_uppercase() } else { character.to_ascii_lowercase() };
                return char::from(caps.map_or(letter, |caps| caps[usize::from(has_shift)])).into();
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

impl Guest {
    pub(crate) fn type_text(&mut self, text: &str) {
        self.typed += text;
        let excess = self.typed.ceil_char_boundary(self.typed.len().saturating_sub(LONGEST_TYPED));
        self.typed.drain(..excess);
    }
}
