//! Turns words into arguments: parameters, command output, field splitting and file patterns.

use super::super::disk::MAX_FILE_BYTES;
use super::super::stream::{self, Stream};
use super::syntax::{Edit, List, Piece, Word};
use super::{Pending, Shell};

/// Characters, each with whether it was quoted and so stands for itself.
pub(super) type Pattern = Vec<(char, bool)>;

impl Shell {
    pub(super) async fn fields(&mut self, words: &[Word]) -> Vec<String> {
        let mut fields = Vec::new();
        for word in words {
            let mut current: Option<Pattern> = None;
            for part in word {
                let values = match &part.piece {
                    Piece::Parameter { name, edit: None } if name == "@" => self.arguments.clone(),
                    piece => vec![self.value(piece).await],
                };
                let splits = !part.quoted && !matches!(part.piece, Piece::Text(_));
                for (index, value) in values.iter().enumerate() {
                    if index > 0 {
                        fields.extend(current.take());
                    }
                    if part.quoted {
                        current.get_or_insert_default();
                    }
                    for c in value.chars() {
                        if splits && " \t\n".contains(c) {
                            fields.extend(current.take());
                        } else {
                            current.get_or_insert_default().push((c, part.quoted));
                        }
                    }
                }
            }
            fields.extend(current);
        }
        fields.iter().flat_map(|field| self.matching_files(field)).collect()
    }

    pub(super) async fn text(&mut self, word: &Word) -> String {
        plain(&self.pattern(word).await)
    }

    pub(super) async fn pattern(&mut self, word: &Word) -> Pattern {
        let mut pattern = Vec::new();
        for part in word {
            pattern.extend(self.value(&part.piece).await.chars().map(|c| (c, part.quoted)));
        }
        pattern
    }

    fn value<'a>(&'a mut self, piece: &'a Piece) -> Pending<'a, String> {
        Box::pin(async move {
            match piece {
                Piece::Text(text) => text.clone(),
                Piece::Output(list) => self.output_of(list.clone()).await,
                Piece::Parameter { name, edit } => {
                    let value = self.parameter(name).unwrap_or_default();
                    match edit {
                        Some((Edit::Default, word)) if value.is_empty() => self.text(word).await,
                        Some((Edit::Default, _)) | None => value,
                        Some((edit, word)) => trim(&value, *edit, &self.pattern(word).await).unwrap_or(value),
                    }
                }
            }
        })
    }

    fn parameter(&self, name: &str) -> Option<String> {
        match name {
            "?" => Some(self.status.to_string()),
            "$" => Some(self.shell_pid.to_string()),
            "!" => self.last_job.map(|pid| pid.to_string()),
            "#" => Some(self.arguments.len().to_string()),
            "@" => Some(self.arguments.join(" ")),
            "0" => Some("sh".into()),
            _ => match name.parse::<usize>() {
                Ok(position) => self.arguments.get(position.checked_sub(1)?).cloned(),
                Err(_) => self.variables.get(name).or(self.environment.get(name)).cloned(),
            },
        }
    }

    async fn output_of(&mut self, list: List) -> String {
        let (writer, reader) = stream::pipe();
        let mut child = self.clone();
        child.streams.insert(1, Stream::Write(writer));
        let child = child.fork(|shell| Box::pin(async move { shell.list(&list).await }));
        let output = Stream::reading(reader).read_up_to(MAX_FILE_BYTES).await;
        self.substitution_status = child.wait().await;
        String::from_utf8_lossy(&output).trim_end_matches('\n').into()
    }

    /// Without a match the word stays as it is.
    fn matching_files(&self, field: &Pattern) -> Vec<String> {
        let found = if has_wildcards(field) { self.matches_in("", field) } else { Vec::new() };
        if found.is_empty() { vec![plain(field)] } else { found }
    }

    /// `folder` is empty or ends with a slash.
    fn matches_in(&self, folder: &str, pattern: &[(char, bool)]) -> Vec<String> {
        let (name, rest) =
            pattern.split_at(pattern.iter().position(|(c, _)| *c == '/').unwrap_or(pattern.len()));
        let mut paths = Vec::new();
        if has_wildcards(name) {
            for (entry, _) in self.machine.disk().entries(&self.absolute(folder)).unwrap_or_default() {
                let hidden = entry.starts_with('.') && !matches!(name.first(), Some(('.', _)));
                if !hidden && fits(name, &entry) {
                    paths.push(format!("{folder}{entry}"));
                }
            }
        } else {
            paths.push(format!("{folder}{}", plain(name)));
        }
        if let [_slash, below @ ..] = rest {
            return paths.iter().flat_map(|path| self.matches_in(&format!("{path}/"), below)).collect();
        }
        paths.retain(|path| self.machine.disk().get(&self.absolute(path), false).is_ok());
        paths
    }
}

fn has_wildcards(pattern: &[(char, bool)]) -> bool {
    pattern.iter().any(|part| matches!(part, ('*' | '?', false)))
}

fn plain(pattern: &[(char, bool)]) -> String {
    pattern.iter().map(|(c, _)| c).collect()
}

fn trim(value: &str, edit: Edit, pattern: &Pattern) -> Option<String> {
    // The usual case, a plain suffix, needs no search.
    if matches!(edit, Edit::TrimEnd { .. }) && !has_wildcards(pattern) {
        return value.strip_suffix(&plain(pattern)).map(String::from);
    }
    let halves = (0..=value.len()).filter_map(|at| value.split_at_checked(at));
    let kept = match edit {
        Edit::TrimStart { longest } => {
            let mut rests = halves.filter(|(start, _)| fits(pattern, start)).map(|(_, rest)| rest);
            if longest { rests.next_back() } else { rests.next() }
        }
        Edit::TrimEnd { longest } => {
            let mut rests = halves.filter(|(_, end)| fits(pattern, end)).map(|(rest, _)| rest);
            if longest { rests.next() } else { rests.next_back() }
        }
        Edit::Default => None,
    };
    kept.map(String::from)
}

/// Whether `text` fits a pattern with the wildcards `*` and `?`.
pub(super) fn fits(pattern: &[(char, bool)], text: &str) -> bool {
    let text: Vec<char> = text.chars().collect();
    let (mut in_pattern, mut in_text, mut last_star) = (0, 0, None);
    loop {
        match (pattern.get(in_pattern), text.get(in_text)) {
            (None, None) => return true,
            (Some(('*', false)), _) => {
                in_pattern += 1;
                last_star = Some((in_pattern, in_text));
            }
            (Some(wanted), Some(c)) if *wanted == ('?', false) || wanted.0 == *c => {
                (in_pattern, in_text) = (in_pattern + 1, in_text + 1);
            }
            _ => match last_star {
                Some((after_star, swallowed)) if swallowed < text.len() => {
                    (in_pattern, in_text) = (after_star, swallowed + 1);
                    last_star = Some((in_pattern, in_text));
                }
                _ => return false,
            },
        }
    }
}
