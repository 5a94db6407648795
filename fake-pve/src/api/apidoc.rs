//! The emulator's own routes as `apidoc.js`, the file in which a node describes its API.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde_json::{Map, Value, json};

use super::descriptions::describe;
use super::{Route, routes, row};
use crate::state::values::Version;

pub(crate) const PATH: &str = "/pve-docs/api-viewer/apidoc.js";

pub(crate) fn script(version: Version) -> &'static str {
    static OF_8: LazyLock<String> = LazyLock::new(|| render(Version::V8));
    static OF_9: LazyLock<String> = LazyLock::new(|| render(Version::V9));
    if version == Version::V8 { &OF_8 } else { &OF_9 }
}

/// One segment of the API's paths.
#[derive(Default)]
struct Branch {
    routes: Vec<&'static Route>,
    children: BTreeMap<&'static str, Branch>,
}

fn render(version: Version) -> String {
    let mut root = Branch::default();
    for route in routes().filter(|route| route.exists_in(version)) {
        let segments = route.path.split('/').skip(1);
        segments
            .fold(&mut root, |branch, segment| branch.children.entry(segment).or_default())
            .routes
            .push(route);
    }
    format!("const apiSchema = {};\n", Value::Array(children(&root, "", version)))
}

fn children(parent: &Branch, parent_path: &str, version: Version) -> Vec<Value> {
    let child = |(segment, branch): (&&str, &Branch)| {
        let path = format!("{parent_path}/{segment}");
        let has_entries = branch.children.keys().any(|segment| segment.starts_with('{'));
        let methods =
            branch.routes.iter().map(|route| (route.method.to_owned(), method(route, has_entries, version)));
        let mut node = Map::new();
        node.insert("text".into(), (*segment).into());
        node.insert("leaf".into(), u8::from(branch.children.is_empty()).into());
        node.insert("info".into(), Value::Object(methods.collect()));
        if !branch.children.is_empty() {
            node.insert("children".into(), children(branch, &path, version).into());
        }
        node.insert("path".into(), path.into());
        Value::Object(node)
    };
    parent.children.iter().map(child).collect()
}

fn method(route: &Route, has_entries: bool, version: Version) -> Value {
    let permissions = match route.needs {
        Some((path, privileges)) => {
            json!({ "check": ["perm", path, privileges.split('|').collect::<Vec<_>>(), "any", 1] })
        }
        None => json!({ "user": "all", "description": "Depends on the request." }),
    };
    row! {
        "method": route.method, "description": describe(route, has_entries), "permissions": permissions,
        "parameters": { "additionalProperties": 0, "properties": route.schema(version) },
    }
}
