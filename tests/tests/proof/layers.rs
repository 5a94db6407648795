//! No module of the server imports from one above it. `docs/architecture.md` has the map.

use std::{fs, path::Path};

/// From the bottom up. The modules of one layer may use one another.
const LAYERS: [&[&str]; 7] = [
    &["error", "ids", "outline", "log"],
    &["pve"],
    &["config"],
    &["engine", "Engine"],
    &["tools"],
    &["launch", "demo"],
    &["mcp", "cli"],
];

/// The first segment of each path that follows `crate::`, in a file's code before its tests.
fn modules_named_in(source: &str) -> Vec<String> {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap_or_default();
    let code: String = code.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
    let mut names = Vec::new();
    for after in code.split("crate::").skip(1) {
        let (mut depth, mut starts_path, mut name) = (0, true, String::new());
        for c in after.chars() {
            if starts_path && depth <= 1 && (c.is_alphanumeric() || c == '_') {
                name.push(c);
                continue;
            }
            if !name.is_empty() {
                names.push(std::mem::take(&mut name));
                starts_path = false;
            }
            depth += i32::from(c == '{') - i32::from(c == '}');
            starts_path |= c == ',' && depth == 1;
            if depth == 0 {
                break;
            }
        }
    }
    names
}

fn upward_imports(path: &Path, layer: usize, found: &mut Vec<String>) {
    if path.is_dir() {
        fs::read_dir(path)
            .expect("a folder")
            .flatten()
            .for_each(|entry| upward_imports(&entry.path(), layer, found));
    } else if path.extension().is_some_and(|extension| extension == "rs")
        && path.exists()
        && !path.ends_with("tests.rs")
    {
        let names = modules_named_in(&fs::read_to_string(path).expect("a source file"));
        let above = names
            .iter()
            .filter(|name| LAYERS[layer + 1..].iter().any(|layer| layer.contains(&name.as_str())));
        found.extend(above.map(|name| format!("{} uses {name}", path.display())));
    }
}

#[test]
fn no_import_runs_back_up() {
    assert_eq!(
        modules_named_in("use crate::{a::{b, c}, d};\nfn f() { crate::e::g(h, i); }"),
        ["a", "d", "e"]
    );
    let (source, mut found) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("../server/src"), Vec::new());
    assert!(source.join("engine").is_dir());
    for (layer, modules) in LAYERS.iter().enumerate() {
        for module in *modules {
            upward_imports(&source.join(module), layer, &mut found);
            upward_imports(&source.join(format!("{module}.rs")), layer, &mut found);
        }
    }
    assert_eq!(found, [""; 0]);
}
