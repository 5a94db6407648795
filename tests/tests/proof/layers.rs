//! No module of the server imports from one above it. `docs/architecture.md` has the map.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

/// From the bottom up. The modules of one layer may use one another.
const LAYERS: [&[&str]; 8] = [
    &["error", "ids", "outline", "log", "system"],
    &["pve", "pbs", "product"],
    &["config", "audit_reader"],
    &["engine", "Engine"],
    &["demo", "record", "rehearsal"],
    &["tools"],
    &["launch"],
    &["mcp", "cli"],
];

/// The folders of `engine/`, from the bottom up.
const ENGINE: &[&str] = &[
    "gate", "cluster", "output", "jobs", "policy", "reader", "wait", "plan", "tool", "checks", "apply",
    "call", "entry",
];

/// A path from the crate's root, such as `["engine", "plan", "Step"]`.
type Segments = Vec<String>;

/// The paths that begin at the start of `text`. Braces, as in a `use`, make several of one.
fn paths_at(text: &str) -> Vec<Segments> {
    let mut paths = Vec::new();
    let mut path = vec![String::new()];
    let mut open_braces = Vec::new();
    let mut previous = ' ';
    for c in text.chars() {
        match c {
            '{' if previous == ':' => open_braces.push(path.len() - 1),
            ':' if previous == ':' => path.push(String::new()),
            ':' => {}
            _ if c.is_alphanumeric() || c == '_' => path.last_mut().expect("a segment").push(c),
            _ if c.is_whitespace() && !open_braces.is_empty() => {}
            _ => {
                paths.push(path.clone());
                let shared = if c == '}' { open_braces.pop() } else { open_braces.last().copied() };
                let Some(shared) = shared.filter(|_| !open_braces.is_empty()) else { break };
                path.truncate(shared);
                path.push(String::new());
            }
        }
        previous = c;
    }
    paths.retain(|path| path.last().is_some_and(|name| !name.is_empty()));
    paths
}

/// What the code of `module` names through `crate::` or `super::`, before its tests.
fn imports_of(module: &[String], source: &str) -> Vec<Segments> {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap_or_default();
    let code: String =
        code.split_inclusive('\n').filter(|line| !line.trim_start().starts_with("//")).collect();
    let starts = code.match_indices("crate::").chain(code.match_indices("super::")).map(|(start, _)| start);
    let starts = starts.filter(|start| !code[..*start].ends_with("::") && !code[..*start].ends_with("(in "));
    let from_root = |path: Segments| {
        let climbs = path.iter().take_while(|name| *name == "super").count();
        match climbs {
            0 => path[1..].to_vec(),
            _ => [&module[..module.len().saturating_sub(climbs)], &path[climbs..]].concat(),
        }
    };
    starts.flat_map(|start| paths_at(&code[start..])).map(from_root).collect()
}

/// Each import under `folder`, beside the module that makes it.
fn imports_in(folder: &Path, parent: &[String]) -> Vec<(Segments, Segments)> {
    let mut found = Vec::new();
    for path in fs::read_dir(folder).expect("a folder").flatten().map(|entry| entry.path()) {
        let name = path.file_stem().expect("a name").to_string_lossy().into_owned();
        let mut module = parent.to_vec();
        module.extend((name != "mod").then(|| name.clone()));
        if path.is_dir() {
            found.extend(imports_in(&path, &module));
        } else if path.extension() == Some("rs".as_ref()) && !["tests", "must_not_compile"].contains(&&*name)
        {
            let imports = imports_of(&module, &fs::read_to_string(path).expect("a source file"));
            found.extend(imports.into_iter().map(|import| (module.clone(), import)));
        }
    }
    found
}

fn all_imports() -> Vec<(Segments, Segments)> {
    let found = imports_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../server/src"), &[]);
    assert!(found.len() > 1000);
    found
}

/// For each part of the module `name`, the other parts that it uses.
fn uses_within(name: &str) -> BTreeMap<String, BTreeSet<String>> {
    let mut uses = BTreeMap::<_, BTreeSet<_>>::new();
    for (module, import) in all_imports() {
        if let ([top, user, ..], [other_top, used, ..]) = (&module[..], &import[..])
            && top == name
            && other_top == name
            && user != used
        {
            uses.entry(user.clone()).or_default().insert(used.clone());
        }
    }
    uses
}

#[test]
fn imports_are_read_in_every_form() {
    let source =
        "use crate::{a::{b, c}, d};\nuse super::super::e;\npub(in crate::x) fn f() { super::g(h, i); }";
    let found = imports_of(&["x".into(), "y".into(), "z".into()], source);
    assert_eq!(
        found.iter().map(|path| path.join(" ")).collect::<Vec<_>>(),
        ["a b", "a c", "d", "x e", "x y g"]
    );
}

#[test]
fn no_import_runs_back_up() {
    let layer = |path: &Segments| LAYERS.iter().position(|layer| layer.contains(&path[0].as_str()));
    let mut upward = all_imports();
    upward.retain(|(module, import)| layer(module).is_some() && layer(import) > layer(module));
    assert_eq!(upward, []);
}

#[test]
fn each_folder_of_the_engine_uses_only_those_below_it() {
    let place = |name: &str| ENGINE.iter().position(|folder| *folder == name);
    for (user, used) in uses_within("engine") {
        for used in used {
            assert!(
                place(&used).is_some(),
                "engine/{user} uses {used}: import it from the folder that defines it"
            );
            assert!(place(&used) < place(&user), "engine/{user} uses engine/{used}, which is above it");
        }
    }
}

#[test]
fn no_two_folders_of_tools_need_each_other() {
    let mut uses = uses_within("tools");
    while let Some(lowest) = uses.iter().find(|(_, used)| used.iter().all(|name| !uses.contains_key(name))) {
        uses.remove(&lowest.0.clone());
    }
    assert!(uses.is_empty(), "these import one another in a circle: {uses:#?}");
}
