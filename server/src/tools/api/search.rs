//! Finding a method, and learning how to call it.

use super::{
    path::{Target, Verb, rows_at},
    ranking::rank,
};
use crate::{
    pve::{
        api_docs::{MethodDoc, ParamDoc},
        methods::{Class, Method},
    },
    tools::common::prelude::*,
};

const MOST_RESULTS: usize = 10;
const LONGEST_QUERY: usize = 1000;

/// Finds methods of the Proxmox API for a job that no other tool does, best first. With `path`, gives that method's
/// parameters, privileges and tier. Then call proxmox_api_read or proxmox_api_write.
#[derive(Deserialize, JsonSchema)]
pub(crate) struct ApiSearch {
    /// The job in words, such as "add a user".
    query: Option<String>,
    /// With `path`. Default: all that the path has.
    method: Option<Verb>,
    /// Such as /nodes/{node}/network.
    path: Option<String>,
    #[serde(flatten)]
    target: Target,
}

impl Query for ApiSearch {
    const NAME: &str = "proxmox_api_search";
    const TOOLSET: Toolset = Toolset::Api;
    const EXAMPLE: &str = r#"{"query": "edit a backup job"}"#;

    async fn answer(self, pve: &Reader) -> Result<Value> {
        let given = |text: Option<String>| text.filter(|text| !text.trim().is_empty());
        let (query, path) = (given(self.query), given(self.path));
        let root = self.target.root(pve)?;
        let named = path.map(|path| rows_at(&root, self.method, &path)).transpose()?;
        if named.is_none() && query.as_ref().is_none_or(|query| query.chars().count() > LONGEST_QUERY) {
            return Err(Error::input(format!(
                "Give `query`, of up to {LONGEST_QUERY} characters, or `path`."
            )));
        }
        let docs = pve.or_warn("The node's descriptions of its methods", pve.api_docs(&root).await);
        let doc_of = |method: &Method| docs.and_then(|docs| docs.of(method));
        if let Some(rows) = named {
            for absent in rows.iter().filter(|method| docs.is_some() && doc_of(method).is_none()) {
                pve.warn(format!(
                    "This node does not describe {} {}; its version may lack it.",
                    absent.verb, absent.path
                ));
            }
            let mut described: Vec<_> =
                rows.iter().map(|method| in_full(pve, method, doc_of(method))).collect();
            return Ok(if self.method.is_some() {
                described.remove(0)
            } else {
                listing("methods", described)
            });
        }
        let offered =
            root.product().methods().iter().map(|method| (method, doc_of(method))).filter(|(method, doc)| {
                (docs.is_none() || doc.is_some()) && self.method.is_none_or(|verb| word(verb) == method.verb)
            });
        let best = rank(root.product(), &query.unwrap_or_default(), offered).into_iter().take(MOST_RESULTS);
        Ok(listing("methods", best.map(|method| in_brief(method, doc_of(method))).collect()))
    }
}

/// `tier` is null for a method that this server never sends.
fn in_brief(method: &Method, doc: Option<&MethodDoc>) -> Value {
    let mut row = json!({ "method": method.verb, "path": method.path, "tier": method.class.tier() });
    // A prune is of tier 2 only as a dry run, which the tier alone would hide.
    if method.is_raised_by_default() {
        row["tier_3_when"] = json!(method.raised);
    }
    if let Some(tool) = method.dedicated_tools().first() {
        row["tool"] = json!(tool);
    }
    if let Some(doc) = doc.filter(|doc| !doc.summary().is_empty()) {
        row["description"] = doc.summary().into();
    }
    row
}

fn in_full(pve: &Reader, method: &Method, doc: Option<&MethodDoc>) -> Value {
    let mut row = in_brief(method, doc);
    if !method.raised.is_empty() {
        row["tier_3_when"] = json!(method.raised);
    }
    let generic = if method.class == Class::Read { super::ApiRead::NAME } else { super::ApiWrite::NAME };
    match (method.class, pve.check_chosen(row["tool"].as_str().unwrap_or(generic))) {
        (Class::Never, _) => row["note"] = super::never_sent(method).message.into(),
        (_, Err(left_out)) => row["note"] = left_out.message.into(),
        _ => {}
    }
    let Some(doc) = doc else { return row };
    row["description"] = json!(doc.description);
    row["privileges"] = match &doc.permissions {
        Value::Null => "Only root@pam, and so no API token.".into(),
        rule => rule.clone(),
    };
    row["parameters"] = doc.params(method).map(|(name, param)| (name, parameter(param))).collect();
    row
}

fn parameter(param: &ParamDoc) -> Value {
    // A disk's or a NIC's form alone runs to thousands of characters.
    let short = |text: &String| match text.char_indices().nth(240) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.clone(),
    };
    let is_telling = |form: &&String| Some(form.trim_matches(['<', '>'])) != param.kind.as_deref();
    let facts = [
        ("type", json!(param.kind)),
        ("required", json!(param.is_required().then_some(true))),
        ("enum", json!(param.choices)),
        ("form", json!(param.typetext.as_ref().filter(is_telling).map(short))),
        ("default", param.default.clone()),
        ("description", json!(param.description.as_ref().map(short))),
    ];
    facts.into_iter().filter(|(_, fact)| !fact.is_null()).collect()
}
