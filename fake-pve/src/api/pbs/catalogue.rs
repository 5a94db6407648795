//! The backup server's routes seen from outside: in the manual, as `apidoc.js`, and held against PBS's schema.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use serde_json::{Value, json};

use super::params::{Kind, Param, Rule};
use super::{PbsSchema, ROUTES, Route, segments};
use crate::api::{joined, row};
use crate::state::pbs::Table;

pub(crate) const APIDOC: &str = "/docs/api-viewer/apidoc.js";

/// Its part of `docs/routes.md`.
pub(crate) fn section() -> String {
    let mut routes: Vec<_> = ROUTES.iter().collect();
    routes.sort_by(|a, b| (&a.path, a.method).cmp(&(&b.path, b.method)));
    let mut text = format!(
        "\n## Proxmox Backup Server\n\n\
         The [backup server](fake-pve.md#the-backup-server) serves these {} routes, and answers 404 to any other.\n\n\
         | Method | Path | Purpose | Privilege |\n|---|---|---|---|\n",
        routes.len()
    );
    for Route { method, path, about, needs, .. } in routes {
        let privilege =
            needs.map(|(path, privileges)| format!("`{}` on `{path}`", privileges.replace('|', "` or `")));
        text += &format!("| {method} | `{path}` | {about} | {} |\n", privilege.unwrap_or_default());
    }
    text
}

/// Each served route that the schema lacks, and each parameter that only one has or that they describe differently.
pub fn departures(schema: &PbsSchema) -> Vec<String> {
    let mut found = Vec::new();
    // The schema's tree starts below the top index.
    for route in ROUTES.iter().filter(|route| route.path != "/") {
        let name = format!("{} {}", route.method, route.path);
        let Some((theirs, _)) =
            schema.operation(route.method, &route.path).filter(|(_, path)| *path == route.path)
        else {
            found.push(format!("{name} is not in the schema"));
            continue;
        };
        let names: BTreeSet<_> =
            route.params.iter().chain(&theirs).map(|param| param.name.as_str()).collect();
        for key in names {
            let described = |params: &[Param]| params.iter().find(|param| param.name == key).map(describe);
            match (described(&route.params), described(&theirs)) {
                (Some(_), None) if route.path.contains(&format!("{{{key}}}")) => {}
                (Some(_), None) => found.push(format!("{name} has no parameter `{key}` in the schema")),
                (None, _) => found.push(format!("{name} lacks the parameter `{key}`")),
                (Some(ours), Some(theirs)) if ours != theirs => {
                    found.push(format!("{name} takes `{key}` as {ours}, not {theirs}"))
                }
                _ => {}
            }
        }
    }
    found
}

/// In the form of PBS's schema, without its pattern.
fn describe(param: &Param) -> Value {
    let item = match &param.kind {
        Kind::Flag => json!({ "type": "boolean" }),
        Kind::Integer(least, most) => row! { "type": "integer", "minimum": least, "maximum": most },
        Kind::Text(_, _, Rule::Choices(choices)) => {
            json!({ "type": "string", "enum": choices.iter().collect::<BTreeSet<_>>() })
        }
        Kind::Text(least, most, _) => row! { "type": "string", "minLength": least, "maxLength": most },
    };
    let property = if param.is_array { json!({ "type": "array", "items": item }) } else { item };
    joined(property, row! { "optional": (!param.is_required).then_some(1) })
}

/// The next segment of each served path that lies below `path`.
pub(super) fn below(path: &str) -> BTreeSet<&'static str> {
    let depth = segments(path).count();
    let inside = ROUTES.iter().filter(|route| segments(&route.path).take(depth).eq(segments(path)));
    inside.filter_map(|route| segments(&route.path).nth(depth)).collect()
}

pub(crate) fn script() -> &'static str {
    static SCRIPT: LazyLock<String> = LazyLock::new(|| format!("var apiSchema = {};", json!([branch("/")])));
    &SCRIPT
}

fn branch(path: &str) -> Value {
    let operation = |route: &Route| {
        let properties: Table =
            route.params.iter().map(|param| (param.name.clone(), describe(param))).collect();
        let permissions = match route.needs {
            Some((path, privileges)) => {
                let (path, privileges): (Vec<_>, Vec<_>) =
                    (segments(path).collect(), privileges.split('|').collect());
                json!({ "check": { "path": path, "partial": privileges.len() > 1, "privs": privileges } })
            }
            None => json!({ "user": if route.needs_login() { "all" } else { "world" } }),
        };
        let parameters = json!({ "additionalProperties": false, "properties": properties });
        let info = json!({
            "method": route.method, "description": format!("{}.", route.about), "parameters": parameters,
            "permissions": permissions, "returns": { "type": "null" },
        });
        (route.method.to_owned(), info)
    };
    let info: Table = ROUTES.iter().filter(|route| route.path == path).map(operation).collect();
    let parent = path.trim_end_matches('/');
    let children: Vec<_> =
        below(path).into_iter().map(|segment| branch(&format!("{parent}/{segment}"))).collect();
    row! {
        "path": path, "text": segments(path).last().unwrap_or("/"), "info": info,
        "leaf": u8::from(children.is_empty()), "children": (!children.is_empty()).then_some(&children),
    }
}
