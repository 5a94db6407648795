//! A config file, read into the variables that its keys stand for.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{
    ConfigError, Vars,
    keys::{self, Scope},
    read_text,
};
use crate::error::quoted;

const FORMAT: &str = "1";

#[derive(Default)]
pub(super) struct File {
    pub top: Section,
    pub clusters: Vec<Section>,
    pub clients: Vec<Section>,
    pub backup_servers: Vec<Section>,
}

#[derive(Clone, Default)]
pub(crate) struct Section {
    pub name: String,
    /// Its paths are absolute.
    pub vars: BTreeMap<String, String>,
    /// `FILE:LINE` of its heading.
    place: String,
    /// `FILE:LINE` of each variable's key.
    places: BTreeMap<String, String>,
}

impl Section {
    /// The mistake with its file, line and key, unless it is about a variable that this section does not set.
    pub(crate) fn locate(&self, mistake: &ConfigError) -> Option<ConfigError> {
        Some(Self::at(self.places.get(&mistake.variable)?, mistake))
    }

    /// As [`Self::locate`], and with the line of the heading for a key that is missing.
    pub(crate) fn blame(&self, mistake: ConfigError) -> ConfigError {
        self.locate(&mistake).unwrap_or_else(|| Self::at(&self.place, &mistake))
    }

    fn at(place: &str, mistake: &ConfigError) -> ConfigError {
        ConfigError::new(&format!("{place}: {}", keys::key_of(&mistake.variable)), &mistake.problem)
    }
}

type Entry<'a> = (&'a Spanned<toml::de::DeString<'a>>, &'a Spanned<DeValue<'a>>);

struct Source<'a> {
    path: &'a Path,
    text: &'a str,
    home: Option<PathBuf>,
}

impl File {
    pub(super) fn read(path: &Path, environment: Vars) -> Result<Self, ConfigError> {
        let unreadable =
            |cause| ConfigError::new("PROXMOX_CONFIG", format!("cannot read {}: {cause}", path.display()));
        let text = read_text(path).map_err(unreadable)?;
        let source = Source { path, text: &text, home: environment.path("HOME") };
        // The library's own wording would show the line, which may hold a secret.
        let table = DeTable::parse(&text)
            .map_err(|cause| {
                ConfigError::new(&source.place(cause.span().map_or(0, |span| span.start)), cause.message())
            })?
            .into_inner();
        let (mut file, mut top, mut format) = (Self::default(), Vec::new(), None);
        for entry @ (key, value) in &table {
            match &**key.get_ref() {
                "format" => format = Some(entry),
                "cluster" => file.clusters = source.sections(entry, &[Scope::Clusters, Scope::OneCluster])?,
                "client" => file.clients = source.sections(entry, &[Scope::Clients, Scope::Client])?,
                "pbs" => file.backup_servers = source.sections(entry, &[Scope::BackupServer])?,
                name if value.get_ref().is_table() && name != "ssh_nodes" => {
                    return Err(source.mistake(
                        entry,
                        "no such section; there are [cluster.NAME], [pbs.NAME] and [client.NAME]",
                    ));
                }
                _ => top.push(entry),
            }
        }
        match format {
            Some((_, value)) if text_of(value.get_ref()).as_deref() == Some(FORMAT) => {}
            Some(entry) => {
                return Err(source.mistake(entry, format!("this version reads only format {FORMAT}")));
            }
            None => {
                let problem = format!("not set; begin the file with `format = {FORMAT}`");
                return Err(ConfigError::new(&format!("{}: format", source.place(0)), problem));
            }
        }
        let scopes = [Scope::Top, Scope::Clients, Scope::Clusters, Scope::OneCluster];
        file.top =
            source.section("", 0, top, if file.clusters.is_empty() { &scopes } else { &scopes[..3] })?;
        Ok(file)
    }
}

impl Source<'_> {
    fn sections(&self, entry: Entry, scopes: &[Scope]) -> Result<Vec<Section>, ConfigError> {
        let unnamed =
            |inner| self.mistake(inner, format!("expected a section such as [{}.NAME]", entry.0.get_ref()));
        let named = entry.1.get_ref().as_table().ok_or_else(|| unnamed(entry))?;
        let section = |inner @ (name, keys)| {
            let (name, keys): Entry = (name, keys);
            if !is_name(name.get_ref()) {
                return Err(self.mistake(inner, NAME_RULE));
            }
            let is_reserved = ["pve", super::backup_servers::NONE].contains(&&*name.get_ref().to_lowercase());
            if is_reserved && scopes == [Scope::BackupServer] {
                return Err(self.mistake(inner, "this name has a meaning of its own; choose another"));
            }
            let entries = keys.get_ref().as_table().ok_or_else(|| unnamed(inner))?.iter().collect();
            self.section(name.get_ref(), name.span().start, entries, scopes)
        };
        named.iter().map(section).collect()
    }

    fn section(
        &self,
        name: &str,
        start: usize,
        entries: Vec<Entry>,
        scopes: &[Scope],
    ) -> Result<Section, ConfigError> {
        let mut section = Section { name: name.to_owned(), place: self.place(start), ..Section::default() };
        for entry @ (key, _) in entries {
            let (variable, value) = (keys::variable_of(key.get_ref()), self.value(entry, scopes)?);
            section.places.insert(variable.clone(), self.place(key.span().start));
            section.vars.insert(variable, value);
        }
        // In the environment, a mistyped one of these only stays off.
        for switch in
            [super::controls::ENABLE_DESTRUCTIVE, "PROXMOX_TLS_INSECURE", "PROXMOX_PBS_TLS_INSECURE"]
        {
            Vars(&section.vars).restriction(switch).map_err(|mistake| section.blame(mistake))?;
        }
        Ok(section)
    }

    fn value(&self, entry: Entry, scopes: &[Scope]) -> Result<String, ConfigError> {
        let key: &str = entry.0.get_ref();
        check_scope(key, scopes).map_err(|problem| self.mistake(entry, problem))?;
        let mut text = text_of(entry.1.get_ref()).ok_or_else(|| {
            self.mistake(entry, "expected text, a number, true or false, or a list of them")
        })?;
        if text.trim().is_empty() {
            // Unset, these would mean more and not less.
            let is_needed = matches!(key, "toolsets" | "clusters" | "pbs_servers");
            return if is_needed {
                Err(self.mistake(entry, "it is empty; name some, or leave it out"))
            } else {
                Ok(text)
            };
        }
        if keys::is_path(key) {
            text = self.absolute(text.trim()).display().to_string();
        }
        let holder = match key.trim_start_matches("pbs_") {
            "token_secret" => Some(self.path),
            "token_secret_file" | "http_key_file" => Some(Path::new(&text)),
            _ => None,
        };
        if let Some(holder) = holder.filter(|path| crate::system::others_can_read(path)) {
            let path = holder.display().to_string();
            let fix = crate::system::command_to_make_private(&path);
            return Err(self.mistake(entry, format!("other users can read the secret in {path}. Run: {fix}")));
        }
        Ok(text)
    }

    /// A client starts the server in a folder of its own choice, so a relative path is taken from the file's.
    fn absolute(&self, path: &str) -> PathBuf {
        match (Path::new(path).strip_prefix("~"), &self.home) {
            (Ok(below), Some(home)) => home.join(below),
            _ => std::path::absolute(self.path).unwrap_or(self.path.into()).with_file_name("").join(path),
        }
    }

    fn mistake(&self, (key, _): Entry, problem: impl Into<String>) -> ConfigError {
        ConfigError::new(
            &format!("{}: {}", self.place(key.span().start), key.get_ref().escape_debug()),
            problem,
        )
    }

    fn place(&self, offset: usize) -> String {
        format!(
            "{}:{}",
            self.path.display(),
            1 + self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
        )
    }
}

pub(crate) const NAME_RULE: &str = "a name has up to 64 letters, digits, - and _";

/// Of a cluster or a client.
pub(crate) fn is_name(text: &str) -> bool {
    (1..=64).contains(&text.len()) && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

fn check_scope(key: &str, scopes: &[Scope]) -> Result<(), String> {
    if scopes == [Scope::BackupServer] {
        return match keys::CONNECTION.contains(&key) {
            true => Ok(()),
            false => Err(format!("a section [pbs.NAME] takes only: {}", keys::CONNECTION.join(", "))),
        };
    }
    let place = match keys::scope_of(key) {
        Some(scope) if scope == Scope::Anywhere || scopes.contains(&scope) => return Ok(()),
        Some(Scope::Top) => "at the top, before any section",
        Some(Scope::Clients) => "at the top, or in a section [client.NAME]",
        Some(Scope::Client) => "in a section [client.NAME]",
        Some(_) => "in a section [cluster.NAME]",
        None => {
            let typed = keys::key_of(&key.to_ascii_uppercase());
            let nearest = keys::all().map(|(known, _)| (strsim::osa_distance(known, &typed), known)).min();
            let guess = nearest
                .filter(|(distance, _)| *distance <= 3)
                .map(|(_, known)| format!("; did you mean {}?", quoted(known)));
            return Err(format!("no such key{}", guess.unwrap_or_default()));
        }
    };
    Err(format!("it belongs {place}"))
}

/// As a variable would hold it.
fn text_of(value: &DeValue) -> Option<String> {
    let joined = |items: Option<Vec<String>>| Some(items?.join(","));
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(number) => Some(number.to_string()),
        DeValue::Float(number) => Some(number.to_string()),
        DeValue::Boolean(switch) => Some(switch.to_string()),
        DeValue::Array(items) => joined(items.iter().map(|item| text_of(item.get_ref())).collect()),
        DeValue::Table(entries) => joined(
            entries
                .iter()
                .map(|(key, item)| Some(format!("{}={}", key.get_ref(), text_of(item.get_ref())?)))
                .collect(),
        ),
        DeValue::Datetime(_) => None,
    }
}
