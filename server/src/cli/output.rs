//! The only writer to stdout and stderr. Nothing that leaves through here can control a terminal.

use std::{
    fmt::Display,
    io::{self, ErrorKind, IsTerminal, Write},
    process::ExitCode,
};

use clap::builder::styling::AnsiColor;
use serde_json::Value;

use super::advice::Program;
use crate::{
    config::{self, ConfigError},
    error::Error,
    pve::Row,
};

pub(super) enum Failure {
    Usage(String),
    /// An error in the shape that a tool gives it.
    Reply(Value),
}

impl Failure {
    pub(super) fn usage(mistake: &dyn Display) -> Self {
        Self::Usage(format!("error: {mistake}"))
    }

    pub(super) fn other(code: &str, message: String) -> Self {
        Self::Reply(serde_json::json!({ "error": message, "code": code, "name": "Error" }))
    }

    pub(super) fn report(self, program: &Program, as_json: bool) -> ExitCode {
        match &self {
            Self::Usage(text) => note(text),
            Self::Reply(error) if as_json => note(&json_text(error)),
            Self::Reply(error) => {
                note(&format!("error: {}", one_line(&program.in_own_words(error.text("error")))))
            }
        }
        ExitCode::from(if matches!(self, Self::Usage(_)) { 2 } else { 1 })
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Reply(error.to_json())
    }
}

impl From<ConfigError> for Failure {
    fn from(mistake: ConfigError) -> Self {
        let advice = if mistake.variable.starts_with("--") {
            ""
        } else {
            " `proxmoxctl doctor` helps with the set-up."
        };
        Self::other("CONFIG_INVALID", format!("{mistake}.{advice}"))
    }
}

pub(super) fn exit_code(is_fine: bool) -> ExitCode {
    if is_fine { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

pub(super) fn print(text: &str) -> Result<(), Failure> {
    print_escaped(&escaped_lines(text))
}

/// On a terminal, colours the severity with which a line starts. Text from the cluster never starts one of these lines.
pub(super) fn print_findings(text: &str) -> Result<(), Failure> {
    let vars = config::environment();
    let vars = config::Vars(&vars);
    let is_wanted =
        io::stdout().is_terminal() && vars.get("NO_COLOR").is_none() && vars.get("TERM") != Some("dumb");
    let text = escaped_lines(text);
    print_escaped(&if is_wanted { text.split_inclusive('\n').map(coloured).collect() } else { text })
}

fn coloured(line: &str) -> String {
    let (word, rest) = line.split_at(line.find(' ').unwrap_or(0));
    let colour = match word {
        "CRITICAL" | "critical:" => AnsiColor::Red,
        "WARNING" | "warning:" | "UNCHECKED" | "incomplete:" => AnsiColor::Yellow,
        "NOTICE" | "IGNORED" => AnsiColor::Cyan,
        "healthy:" => AnsiColor::Green,
        _ => return line.to_owned(),
    };
    let style = colour.on_default().bold();
    format!("{style}{word}{style:#}{rest}")
}

fn print_escaped(text: &str) -> Result<(), Failure> {
    match write(io::stdout().lock(), text) {
        // A reader such as `head` has seen enough.
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => {
            Err(Failure::other("OUTPUT_FAILED", format!("cannot write the output: {cause}")))
        }
        _ => Ok(()),
    }
}

pub(super) fn print_json(value: &Value) -> Result<(), Failure> {
    print(&json_text(value))
}

/// Part of a line of [`json_text`], for output that is too long to hold whole.
pub(super) fn print_json_part(text: &str) -> Result<(), Failure> {
    print_escaped(&with_unicode_escapes(text))
}

pub(super) fn note(text: &str) {
    // There is nowhere left to report that stderr failed.
    let _ = write(io::stderr().lock(), &escaped_lines(text));
}

fn write(mut stream: impl Write, text: &str) -> io::Result<()> {
    stream.write_all(text.as_bytes()).and_then(|()| stream.flush())
}

fn escaped_lines(text: &str) -> String {
    text.split_terminator('\n').map(|line| escaped(line, &['\t']) + "\n").collect()
}

/// The text with every control character spelt out, so that it can neither break its line nor forge another.
pub(super) fn one_line(text: &str) -> String {
    escaped(text, &[])
}

fn escaped(text: &str, kept: &[char]) -> String {
    replacing_controls(
        text,
        |c| if kept.contains(&c) { c.to_string() } else { c.escape_default().to_string() },
    )
}

/// JSON may leave some control characters bare. Escaped, they read back the same.
pub(super) fn json_text(value: &Value) -> String {
    with_unicode_escapes(&value.to_string())
}

/// Control characters as JSON and TOML spell them.
pub(super) fn with_unicode_escapes(text: &str) -> String {
    replacing_controls(text, |c| if c == '\t' { c.into() } else { format!("\\u{:04x}", u32::from(c)) })
}

/// A command that the shell of a node splits back into these words.
pub(super) fn shell_line(words: &[&str]) -> String {
    shlex::Quoter::new().allow_nul(true).join(words.iter().copied()).unwrap_or_default()
}

fn replacing_controls(text: &str, replacement: impl Fn(char) -> String) -> String {
    let mut result = String::with_capacity(text.len());
    for c in text.chars() {
        // Unicode's line separators and its marks for the direction of text count as control characters too.
        if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            result += &replacement(c);
        } else {
            result.push(c);
        }
    }
    result
}
