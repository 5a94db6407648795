//! A request as people paste it, parsed once for both its class and what is sent.

use percent_encoding::percent_decode_str;
use serde_json::Map;

use crate::{
    error::quoted,
    product::Product,
    pve::{
        Endpoint,
        methods::{self, Method, Request},
        split_list,
    },
    tools::common::{joined, prelude::*, setting_text},
};

pub(super) type Params = Map<String, Value>;

#[derive(Clone, Copy, PartialEq, Deserialize, serde::Serialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub(super) enum Verb {
    Get,
    Post,
    Put,
    Delete,
}

/// The argument `target`.
#[derive(Default, Deserialize, JsonSchema)]
pub(super) struct Target {
    /// `pbs`, or a backup server's name, for the API of Proxmox Backup Server. Default: Proxmox VE.
    target: Option<String>,
}

impl Target {
    fn backup_server(&self) -> Option<&str> {
        self.target
            .as_deref()
            .map(str::trim)
            .filter(|name| !name.is_empty() && !name.eq_ignore_ascii_case("pve"))
    }

    /// The top of its API as the argument names it, which is enough to tell a request's tier.
    pub(super) fn as_named(&self) -> Endpoint {
        self.backup_server().into_iter().fold(Endpoint::default(), Endpoint::on_backup_server)
    }

    /// The top of its API. Fails on a backup server that the client does not have.
    pub(super) fn root(&self, pve: &Reader) -> Result<Endpoint> {
        match self.backup_server() {
            Some(name) => Ok(pve.backup_server(name)?.at(Endpoint::default())),
            None => Ok(Endpoint::default()),
        }
    }
}

/// How a reply says which request it answers.
pub(super) fn address_of(endpoint: &Endpoint) -> Value {
    match endpoint.backup_server() {
        Some(name) => json!({ "target": **name, "path": endpoint.to_string() }),
        None => json!({ "path": endpoint.to_string() }),
    }
}

/// The endpoint for a path below `root` and its parameters, and its row in the method table.
pub(super) fn resolve(
    root: Endpoint,
    verb: Verb,
    path: &str,
    params: &Params,
) -> Result<(Endpoint, Request)> {
    let (segments, query) = split(path)?;
    let mut params = params.clone();
    let mut endpoint = root;
    for segment in segments {
        endpoint = match segment.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
            Some(name) => fill_in(endpoint, name, params.shift_remove(name))?,
            None => endpoint.join(segment),
        };
    }
    let mut pairs: Vec<_> = form_urlencoded::parse(query.as_bytes()).into_owned().collect();
    if let Some((name, _)) = pairs.iter().find(|(name, _)| params.contains_key(name)) {
        return Err(Error::input(format!("{} is given twice, in `path` and in `params`.", quoted(name))));
    }
    for (name, value) in params {
        let items = if let Value::Array(items) = value { items } else { vec![value] };
        for item in items.into_iter().filter(|item| !item.is_null()) {
            pairs.push((name.clone(), setting_text(&quoted(&name), item)?));
        }
    }
    let method = row_of(verb, &endpoint)?.method;
    for (name, value) in pairs {
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        {
            return Err(Error::input(format!("{} is not the name of a parameter.", quoted(&name))));
        }
        endpoint = match endpoint.product() {
            _ if method.declared.contains(&name.as_str()) => endpoint.declaring(&name, value),
            // People write it as for Proxmox VE, but a backup server takes only an array.
            Product::Pbs if name == "delete" => {
                split_list(&value).fold(endpoint, |all, key| all.with(&name, key))
            }
            _ => endpoint.with(&name, method.as_stored(&name, &value)),
        };
    }
    let request = row_of(verb, &endpoint)?;
    Ok((endpoint, request))
}

/// The rows for a path that may still have its placeholders: that of `verb`, or else all.
pub(super) fn rows_at(root: &Endpoint, verb: Option<Verb>, path: &str) -> Result<Vec<&'static Method>> {
    let endpoint = root.beside(split(path)?.0);
    let rows = rows_with_path(endpoint.product(), &endpoint.segments());
    match verb {
        None if !rows.is_empty() => Ok(rows),
        _ => Ok(vec![row_of(verb.unwrap_or(Verb::Get), &endpoint)?.method]),
    }
}

/// The segments and the query. Like Proxmox, it decodes the path before it splits it, and skips empty segments.
fn split(pasted: &str) -> Result<(Vec<String>, &str)> {
    let (path, query) = pasted.trim().split_once('?').unwrap_or((pasted.trim(), ""));
    let path = percent_decode_str(path)
        .decode_utf8()
        .map_err(|_| Error::input("`path` is not UTF-8 once decoded."))?;
    let segments: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).collect();
    let below_host = match segments.as_slice() {
        ["https:" | "http:", _host, rest @ ..] => rest,
        all => all,
    };
    let below_root = match below_host {
        ["api2", "json" | "extjs", rest @ ..] => rest,
        all => all,
    };
    Ok((below_root.iter().map(|segment| segment.to_string()).collect(), query))
}

/// A path copied from a search has placeholders, whose values may be among the parameters.
fn fill_in(endpoint: Endpoint, name: &str, value: Option<Value>) -> Result<Endpoint> {
    let placeholder = quoted(&format!("{{{name}}}"));
    let value =
        value.ok_or_else(|| Error::input(format!("Replace {placeholder} in `path` with its value.")))?;
    let text = setting_text(&placeholder, value)?;
    Ok(if Method::takes_the_rest(name) {
        text.split('/').fold(endpoint, Endpoint::join)
    } else {
        endpoint.join(text)
    })
}

fn row_of(verb: Verb, endpoint: &Endpoint) -> Result<Request> {
    let verb = word(verb);
    let (product, segments) = (endpoint.product(), endpoint.segments());
    methods::find(&verb, endpoint).ok_or_else(|| {
        let mut nearest = rows_with_path(product, &segments);
        if nearest.is_empty() && product == Product::Pve && !rows_with_path(Product::Pbs, &segments).is_empty() {
            let path = quoted(&endpoint.to_string());
            return Error::input(format!("{path} is a path of Proxmox Backup Server, so it needs `target: \"pbs\"`."));
        }
        if nearest.is_empty() {
            nearest = nearest_rows(product, &verb, &segments);
        }
        let names = joined(nearest.iter().map(|method| format!("{} {}", method.verb, method.path)), ", ");
        Error::input(format!(
            "{} has no method {verb} {}. The nearest are: {names}. proxmox_api_search finds methods by words.",
            product.name(),
            quoted(&endpoint.to_string())
        ))
    })
}

fn rows_with_path(product: Product, segments: &[&str]) -> Vec<&'static Method> {
    product.methods().iter().filter(|method| method.placeholders_in(segments).is_some()).collect()
}

fn nearest_rows(product: Product, verb: &str, segments: &[&str]) -> Vec<&'static Method> {
    const SHOWN: usize = 5;
    // Bounds the work on a path that is far longer than any real one.
    let given: Vec<String> =
        segments.iter().take(12).map(|segment| format!("{segment:.40}").to_lowercase()).collect();
    let likeness = |method: &Method| {
        let named: Vec<_> =
            method.path.split('/').skip(1).filter(|segment| !segment.starts_with('{')).collect();
        let best_match = |name: &&str| {
            given
                .iter()
                .map(|segment| strsim::normalized_damerau_levenshtein(name, segment))
                .fold(0.0, f64::max)
        };
        // Each named segment counts for the row if the path has one like it, and otherwise against.
        let named_fit: f64 = named.iter().map(|name| best_match(name) - 0.5).sum();
        named_fit - 0.1 * (method.path.matches('/').count().abs_diff(given.len())) as f64
    };
    let of_verb = product.methods().iter().filter(|method| method.verb == verb);
    let mut rows: Vec<_> = of_verb.map(|method| (likeness(method), method)).collect();
    rows.sort_by(|a, b| b.0.total_cmp(&a.0));
    rows.into_iter().take(SHOWN).map(|(_, method)| method).collect()
}
