//! Reading one variable, as people really type or paste it.

use std::{
    collections::BTreeMap,
    fmt::Display,
    io::Read,
    ops::RangeInclusive,
    path::{Path, PathBuf},
    str::FromStr,
};

use crate::error::quoted;

/// A setting that stops start-up: which one, and the form that it must have.
#[derive(Debug, thiserror::Error)]
#[error("{variable}: {problem}")]
pub struct ConfigError {
    pub variable: String,
    pub problem: String,
}

impl ConfigError {
    pub fn new(variable: &str, problem: impl Into<String>) -> Self {
        Self { variable: variable.to_owned(), problem: problem.into() }
    }
}

#[derive(Clone, Copy)]
pub struct Vars<'a>(pub &'a BTreeMap<String, String>);

impl<'a> Vars<'a> {
    /// The value without the blanks or quotes around it. An empty one counts as unset.
    pub fn get(self, name: &str) -> Option<&'a str> {
        let value = self.0.get(name)?.trim();
        let unquoted = ['"', '\''].iter().find_map(|&quote| value.strip_prefix(quote)?.strip_suffix(quote));
        Some(unquoted.unwrap_or(value).trim()).filter(|value| !value.is_empty())
    }

    pub fn required(self, name: &str, expected: &str) -> Result<&'a str, ConfigError> {
        self.get(name).ok_or_else(|| ConfigError::new(name, format!("not set; expected {expected}")))
    }

    /// No shell stands between a client's config file and us, so `~` is ours to expand.
    pub fn path(self, name: &str) -> Option<PathBuf> {
        let value = self.get(name)?;
        Some(match (Path::new(value).strip_prefix("~"), self.get("HOME")) {
            (Ok(below), Some(home)) => PathBuf::from(home).join(below),
            _ => value.into(),
        })
    }

    /// Where the server keeps what only it and its operator may read.
    pub(crate) fn state_folder(self) -> Option<PathBuf> {
        self.path("PROXMOX_STATE_DIR").or_else(|| {
            let shared = self.path("XDG_STATE_HOME").filter(|path| path.is_absolute());
            Some(shared.or_else(|| Some(self.path("HOME")?.join(".local/state")))?.join("proxmox-mcp"))
        })
    }

    /// The text of the small file that the variable names.
    pub fn file_text(self, name: &str) -> Result<Option<String>, ConfigError> {
        let Some(path) = self.path(name) else { return Ok(None) };
        let text = read_text(&path)
            .map_err(|cause| ConfigError::new(name, format!("cannot read {}: {cause}", shown_path(&path))))?;
        Ok(Some(text))
    }

    pub fn number<T>(
        self,
        name: &str,
        unit: &str,
        range: RangeInclusive<T>,
        default: T,
    ) -> Result<T, ConfigError>
    where
        T: FromStr + PartialOrd + Display,
    {
        let Some(value) = self.get(name) else { return Ok(default) };
        value.parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
            let (least, most) = (range.start(), range.end());
            ConfigError::new(
                name,
                format!("{} is not a number of {unit} from {least} to {most}", quoted(value)),
            )
        })
    }

    pub fn choice<T: Copy>(self, name: &str, choices: &[(&str, T)]) -> Result<Option<T>, ConfigError> {
        self.get(name).map(|value| choose(name, value, choices)).transpose()
    }

    /// A switch that restricts the server: a mistyped value stops start-up.
    pub fn restriction(self, name: &str) -> Result<bool, ConfigError> {
        let on = ["1", "true", "yes"].map(|word| (word, true));
        let off = ["0", "false", "no"].map(|word| (word, false));
        Ok(self.choice(name, &[on, off].concat())?.unwrap_or(false))
    }

    /// A switch that loosens the server: a mistyped value leaves it off, which is the safe side.
    pub fn permission(self, name: &str) -> bool {
        self.restriction(name)
            .inspect_err(|mistake| tracing::warn!("{mistake}; it stays off"))
            .unwrap_or(false)
    }

    /// The items of a list, or `None` when unset. Separators alone are a mistake, never "no restriction".
    pub fn list<T>(
        self,
        name: &str,
        read_item: impl Fn(&str) -> Result<T, ConfigError>,
    ) -> Result<Option<Vec<T>>, ConfigError> {
        let Some(value) = self.get(name) else { return Ok(None) };
        let items = crate::pve::split_list(value).map(read_item).collect::<Result<Vec<T>, _>>()?;
        if items.is_empty() {
            return Err(ConfigError::new(name, "the list has no items; unset it or name some"));
        }
        Ok(Some(items))
    }
}

pub(super) fn choose<T: Copy>(name: &str, value: &str, choices: &[(&str, T)]) -> Result<T, ConfigError> {
    let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(value));
    chosen.map(|(_, meaning)| *meaning).ok_or_else(|| {
        let words: Vec<_> = choices.iter().map(|(word, _)| *word).collect();
        let distance = |word: &str| strsim::osa_distance(word, &value.to_lowercase());
        let nearest = words
            .iter()
            .filter(|word| word.len() > 3 && distance(word) <= 2)
            .min_by_key(|word| distance(word));
        let guess = nearest.map(|word| format!(" (did you mean {word}?)")).unwrap_or_default();
        ConfigError::new(name, format!("{}{guess} is not one of: {}", quoted(value), words.join(", ")))
    })
}

/// A path for an error message. People paste a secret where the path of its file belongs, and that is not repeated.
pub(crate) fn shown_path(path: &Path) -> String {
    /// Shorter than a UUID, and longer than most names of files.
    const SHORTEST_SECRET: usize = 24;
    let is_secret = |word: &str| word.len() >= SHORTEST_SECRET && word.contains(|c: char| c.is_ascii_digit());
    let text = path.display().to_string();
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if !path.exists() && (text.contains("-----BEGIN") || name.split('.').any(is_secret)) {
        return "the file (the value looks like a secret, but must be a path)".to_owned();
    }
    text
}

/// A text file of the user's, in whichever form their editor saved it. A byte that is not UTF-8, as in a comment in
/// Latin-1, is replaced.
pub(crate) fn read_text(path: &Path) -> std::io::Result<String> {
    const LARGEST: u64 = 64 << 20;
    let file = std::fs::File::open(path)?.take(LARGEST);
    let mut bytes = Vec::new();
    encoding_rs_io::DecodeReaderBytesBuilder::new().strip_bom(true).build(file).read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes).into_owned();
    Ok(text)
}
