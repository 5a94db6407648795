//! Programs that make and filter text.

use regex_lite::Regex;

use super::{Failure, Printed, line, number, options};
use crate::guest_os::shell::Shell;

const MAX_SEQUENCE: i64 = 2_000_000;

pub(super) fn echo(_: &Shell, words: &[&str]) -> Printed {
    match words {
        ["-n", rest @ ..] => Ok(rest.join(" ").into()),
        ["-e", rest @ ..] => Ok(unescape(&format!("{}\n", rest.join(" ")))),
        _ => line(&words.join(" ")),
    }
}

pub(super) fn printf(_: &Shell, words: &[&str]) -> Printed {
    let [format, values @ ..] = words else { return Err(Failure::NotSimulated) };
    let (mut values, mut printed) = (values.iter(), Vec::new());
    loop {
        let (left, mut rest) = (values.len(), *format);
        while let Some((before, after)) = rest.split_once('%') {
            printed.extend(unescape(before));
            let (conversion, after) = after.split_at_checked(1).ok_or(Failure::NotSimulated)?;
            match conversion {
                "%" => printed.push(b'%'),
                "s" | "d" => printed.extend(values.next().unwrap_or(&"").bytes()),
                "b" => printed.extend(unescape(values.next().unwrap_or(&""))),
                _ => return Err(Failure::NotSimulated),
            }
            rest = after;
        }
        printed.extend(unescape(rest));
        if values.len() == 0 || values.len() == left {
            return Ok(printed);
        }
    }
}

fn unescape(text: &str) -> Vec<u8> {
    let (mut bytes, mut plain) = (text.bytes().peekable(), Vec::new());
    while let Some(byte) = bytes.next() {
        let escape = if byte == b'\\' { bytes.next_if(|next| b"nt\\01234567".contains(next)) } else { None };
        plain.push(match escape {
            None | Some(b'\\') => byte,
            Some(b'n') => b'\n',
            Some(b't') => b'\t',
            Some(first) => std::iter::from_fn(|| bytes.next_if(|digit| (b'0'..=b'7').contains(digit)))
                .take(if first == b'0' { 3 } else { 2 })
                .fold(first - b'0', |value, digit| value.wrapping_mul(8) + (digit - b'0')),
        });
    }
    plain
}

pub(super) fn seq(_: &Shell, words: &[&str]) -> Printed {
    let (first, last): (i64, i64) = match words {
        [last] => (1, number(last)?),
        [first, last] => (number(first)?, number(last)?),
        _ => return Err(Failure::NotSimulated),
    };
    if last.saturating_sub(first) > MAX_SEQUENCE {
        return Err(Failure::NotSimulated);
    }
    Ok((first..=last).map(|number| format!("{number}\n")).collect::<String>().into())
}

fn lines(input: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    input.split_inclusive(|byte| *byte == b'\n')
}

fn line_count(words: &[&str]) -> Result<usize, Failure> {
    match words {
        [] => Ok(10),
        ["-n", count] if !count.starts_with('+') => number(count),
        [option] => number(option.strip_prefix("-n").or(option.strip_prefix('-')).unwrap_or_default()),
        _ => Err(Failure::NotSimulated),
    }
}

pub(super) fn head(words: &[&str], input: &[u8]) -> Printed {
    let length = match words {
        ["-c", count] => number(count)?,
        _ => lines(input).take(line_count(words)?).map(<[u8]>::len).sum(),
    };
    Ok(input.get(..length).unwrap_or(input).into())
}

pub(super) fn tail(words: &[&str], input: &[u8]) -> Printed {
    let start = match words {
        ["-c", first] if first.starts_with('+') => number::<usize>(first)?.saturating_sub(1),
        ["-c", count] => input.len().saturating_sub(number(count)?),
        _ => input.len() - lines(input).rev().take(line_count(words)?).map(<[u8]>::len).sum::<usize>(),
    };
    Ok(input.get(start..).unwrap_or_default().into())
}

pub(super) fn wc(words: &[&str], input: &[u8]) -> Printed {
    match words {
        ["-c"] => line(&input.len().to_string()),
        ["-l"] => line(&input.iter().filter(|byte| **byte == b'\n').count().to_string()),
        _ => Err(Failure::NotSimulated),
    }
}

pub(super) fn grep(words: &[&str], input: &[u8]) -> Printed {
    let (letters, [pattern]) = options(words, "Eciqv")? else { return Err(Failure::NotSimulated) };
    // These mean the opposite in a basic expression.
    if !letters.contains('E') && pattern.contains(['(', '|', '+', '?', '{']) {
        return Err(Failure::NotSimulated);
    }
    let flags = if letters.contains('i') { "(?i)" } else { "" };
    let pattern = Regex::new(&format!("{flags}{pattern}")).map_err(|_| Failure::NotSimulated)?;
    let text = String::from_utf8_lossy(input);
    let found: Vec<&str> =
        text.lines().filter(|line| pattern.is_match(line) != letters.contains('v')).collect();
    let stdout = match () {
        () if letters.contains('q') => String::new(),
        () if letters.contains('c') => format!("{}\n", found.len()),
        () => found.iter().map(|line| format!("{line}\n")).collect(),
    };
    if found.is_empty() {
        Err(Failure::Status { status: 1, stdout, stderr: String::new() })
    } else {
        Ok(stdout.into())
    }
}
