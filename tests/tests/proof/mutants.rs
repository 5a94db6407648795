//! cargo-mutants says nothing of a pattern that matches no file, so code that has moved would drop out unnoticed.

use std::path::Path;

use anyhow::{Context, Result, ensure};

#[test]
fn every_path_that_is_to_be_mutated_exists() -> Result<()> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    let config: toml::Table = std::fs::read_to_string(root.join(".cargo/mutants.toml"))?.parse()?;
    for entry in config["examine_globs"].as_array().context("examine_globs is a list")? {
        let path = entry.as_str().context("a glob is text")?.trim_end_matches("/**");
        ensure!(root.join(path).exists(), ".cargo/mutants.toml names {path}, which does not exist");
    }
    Ok(())
}
