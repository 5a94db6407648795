//! Scenario files: finding them, and running one. `docs/contributing.md` describes the format.

mod check;
mod file;
mod pattern;
mod request;
mod run;

use std::{
    path::{Path, PathBuf},
    sync::OnceLock,
};

use anyhow::{Context, Result, ensure};

use crate::{VERSIONS, block_on};
use file::Scenario;
pub use pattern::mismatch;
pub use run::Proven;

pub struct ScenarioFile {
    /// `<domain>/<name>`
    pub name: String,
    path: PathBuf,
    verdict: OnceLock<Result<Vec<Proven>, String>>,
}

/// Every file under `scenarios/`, by name.
pub fn all() -> Result<Vec<ScenarioFile>> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../scenarios");
    let mut files = Vec::new();
    for domain in visible_entries(&root)? {
        for path in visible_entries(&domain)? {
            let name = path.strip_prefix(&root)?.to_string_lossy().replace('\\', "/");
            let name = name
                .strip_suffix(".toml")
                .with_context(|| format!("scenarios/{name} is not a .toml file"))?;
            files.push(ScenarioFile::new(name, &path));
        }
    }
    ensure!(!files.is_empty(), "no scenario under {}", root.display());
    files.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(files)
}

fn visible_entries(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries =
        folder.read_dir().with_context(|| format!("{} is not a folder of scenarios", folder.display()))?;
    let paths = entries.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()?;
    let is_hidden =
        |path: &PathBuf| path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"."));
    Ok(paths.into_iter().filter(|path| !is_hidden(path)).collect())
}

impl ScenarioFile {
    pub fn new(name: &str, path: &Path) -> Self {
        Self { name: name.to_owned(), path: path.to_owned(), verdict: OnceLock::new() }
    }

    /// What the file proves, or why it fails. It runs when first asked.
    pub fn verdict(&self) -> &Result<Vec<Proven>, String> {
        self.verdict.get_or_init(|| self.run().map_err(|failure| format!("{failure:#}")))
    }

    fn run(&self) -> Result<Vec<Proven>> {
        let scenario = Scenario::read(&self.path, &format!("scenarios/{}.toml", self.name))?;
        let mut proven = Vec::new();
        for version in
            VERSIONS.into_iter().filter(|version| scenario.only.is_none_or(|only| only == *version))
        {
            let on_version = block_on(run::run(&scenario, version));
            proven.extend(
                on_version.with_context(|| format!("{}\nOn PVE {}", scenario.about, version.release()))?,
            );
        }
        Ok(proven)
    }
}
