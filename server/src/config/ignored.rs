//! `PROXMOX_HEALTH_IGNORE`: the findings of health that the operator knows of, and wants left out.

use super::{ConfigError, Vars};
use crate::error::quoted;

const NAME: &str = "PROXMOX_HEALTH_IGNORE";

/// `ID`, or `ID:SUBJECT`.
#[derive(Clone, Debug)]
pub(crate) struct IgnoredFinding {
    pub rule: &'static str,
    /// With no words, it stands for every subject.
    words: Vec<String>,
}

impl IgnoredFinding {
    /// The entry with which an operator accepts that a read-only token cannot list guests' disks.
    pub(crate) const UNLISTED_DISKS: &str = "guest_cannot_start:the volumes of guests";

    /// Commas separate the entries. So do blanks, except inside a subject that was copied from a report.
    pub(super) fn read(vars: Vars, rule_ids: &[&'static str]) -> Result<Option<Vec<Self>>, ConfigError> {
        let Some(list) = vars.get(NAME) else { return Ok(None) };
        let mut entries: Vec<Self> = Vec::new();
        for part in list.split([',', ';', '\n']) {
            let mut is_in_subject = false;
            for word in part.split_whitespace() {
                let (id, subject) = word.split_once(':').unwrap_or((word, ""));
                let id = id.to_ascii_lowercase().replace('-', "_");
                match (rule_ids.iter().find(|known| **known == id), entries.last_mut()) {
                    (Some(rule), _) => {
                        is_in_subject = word.contains(':');
                        entries.push(Self { rule, words: words_of(subject).map(String::from).collect() });
                    }
                    (None, Some(entry)) if is_in_subject => {
                        entry.words.extend(words_of(word).map(String::from))
                    }
                    (None, _) => return Err(unknown(&id, rule_ids)),
                }
            }
            if let Some(entry) = entries.last().filter(|entry| is_in_subject && entry.words.is_empty()) {
                return Err(ConfigError::new(NAME, format!("{} has a colon, but no subject", entry.rule)));
            }
        }
        if entries.is_empty() {
            return Err(ConfigError::new(NAME, "the list has no items; unset it or name some"));
        }
        Ok(Some(entries))
    }

    /// Whether this is the entry `ID:SUBJECT`.
    pub(crate) fn is(&self, entry: &str) -> bool {
        entry.split_once(':').is_some_and(|(rule, subject)| rule == self.rule && self.is_exactly(subject))
    }

    /// Whether this entry has all words of the subject, in their order, and no others.
    pub(crate) fn is_exactly(&self, subject: &str) -> bool {
        words_of(subject)
            .map(str::to_ascii_lowercase)
            .eq(self.words.iter().map(|word| word.to_ascii_lowercase()))
    }

    /// Whether a finding's subject, such as `VM 108 (monitoring) on pve2`, has each word of this entry's.
    pub(crate) fn covers(&self, subject: &str) -> bool {
        self.words.iter().all(|wanted| {
            // HA calls guest 103 `vm:103`.
            let is_it = |word: &str| {
                word.eq_ignore_ascii_case(wanted)
                    || word.strip_prefix("vm:").or(word.strip_prefix("ct:")) == Some(wanted.as_str())
            };
            words_of(subject).any(is_it)
        })
    }
}

fn words_of(subject: &str) -> impl Iterator<Item = &str> {
    subject.split([' ', '(', ')', '"', '\'']).filter(|word| !word.is_empty())
}

fn unknown(id: &str, rule_ids: &[&'static str]) -> ConfigError {
    let closest = rule_ids.iter().min_by_key(|known| strsim::osa_distance(known, id));
    let guess = closest.filter(|known| strsim::osa_distance(known, id) <= 3);
    let guess = guess.map(|known| format!(" (did you mean {known}?)")).unwrap_or_default();
    ConfigError::new(
        NAME,
        format!("{}{guess} is not the id of a rule; each finding gives its own as `id`", quoted(id)),
    )
}
