//! The templates, and what they are given.

use minijinja::{AutoEscape, Environment, value::Serde};
use serde_json::{Value, json};

use crate::{cli::output::one_line, pve::size_in_units};

const TEMPLATES: [(&str, &str); 7] = [
    ("page.html", include_str!("templates/page.html")),
    ("macros.html", include_str!("templates/macros.html")),
    ("findings.html", include_str!("templates/findings.html")),
    ("nodes.html", include_str!("templates/nodes.html")),
    ("backups.html", include_str!("templates/backups.html")),
    ("capacity.html", include_str!("templates/capacity.html")),
    ("style.css", include_str!("templates/style.css")),
];

pub(super) fn render(clusters: Vec<Value>) -> Result<String, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_auto_escape_callback(|_| AutoEscape::Html);
    environment.add_filter("size", |bytes: f64| size_in_units(bytes, false));
    for (name, source) in TEMPLATES {
        environment.add_template(name, source)?;
    }
    let mut context = json!({ "version": env!("CARGO_PKG_VERSION") });
    context["clusters"] = clusters.into();
    spell_out_controls(&mut context);
    environment.get_template("page.html")?.render(Serde(context))
}

/// Escaping for HTML leaves control characters alone, and some of them reverse the text that follows.
fn spell_out_controls(value: &mut Value) {
    match value {
        Value::String(text) => *text = one_line(text.trim_end()),
        Value::Array(items) => items.iter_mut().for_each(spell_out_controls),
        Value::Object(entries) => entries.values_mut().for_each(spell_out_controls),
        _ => {}
    }
}
