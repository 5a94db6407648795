//! Quoting for PowerShell. It is compiled for the tests of every system.

/// PowerShell takes each of these for a single quote.
const QUOTES: [char; 5] = ['\'', '\u{2018}', '\u{2019}', '\u{201a}', '\u{201b}'];

pub(crate) fn command_line(words: &[&str]) -> String {
    let line = arguments(words);
    // Without `&`, a line that begins with a quote is a string and not a command.
    if line.starts_with('\'') { format!("& {line}") } else { line }
}

pub(crate) fn arguments(words: &[&str]) -> String {
    words.iter().map(|word| quoted(word)).collect::<Vec<_>>().join(" ")
}

fn quoted(word: &str) -> String {
    // PowerShell itself takes a bare `--`, and splits a flag at a dot or a colon.
    let marks = if word.starts_with('-') { "-_=" } else { "-_=./:\\" };
    let is_plain = word.chars().all(|c| c.is_ascii_alphanumeric() || marks.contains(c));
    if is_plain && !word.is_empty() && word != "--" {
        return word.to_owned();
    }
    let doubled = word.chars().flat_map(|c| std::iter::repeat_n(c, if QUOTES.contains(&c) { 2 } else { 1 }));
    format!("'{}'", doubled.collect::<String>())
}

#[cfg(test)]
mod tests {
    use super::command_line;

    #[test]
    fn every_word_stays_one_word() {
        assert_eq!(
            command_line(&["proxmoxctl", "--cluster=lab", r"C:\a.toml"]),
            r"proxmoxctl --cluster=lab C:\a.toml"
        );
        assert_eq!(
            command_line(&[r"C:\Program Files\a.exe", "approve"]),
            r"& 'C:\Program Files\a.exe' approve"
        );
        assert_eq!(
            command_line(&["a", "--", "", "-f.x", "$x;y", "it's", "it’s"]),
            "a '--' '' '-f.x' '$x;y' 'it''s' 'it’’s'"
        );
    }
}
