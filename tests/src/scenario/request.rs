//! Patterns for a request: `POST /nodes/pve1/qemu vmid=100 digest=* !force ...`. `PBS` before it names the backup server.

use std::fmt;

use fake_pve::Request;
use serde::Deserialize;

use super::pattern::{MORE, text_matches};

#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct RequestPattern {
    text: String,
    pbs: bool,
    method: String,
    path: String,
    params: Vec<(String, String)>,
    absent: Vec<String>,
    allows_more: bool,
}

impl TryFrom<String> for RequestPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let pbs = text.starts_with("PBS ");
        let mut words = shlex::split(text.trim_start_matches("PBS ")).ok_or("a quote is not closed")?;
        let allows_more = words.pop_if(|word| word == MORE).is_some();
        let [method, path, words @ ..] = words.as_slice() else { return Err("expected METHOD /path".into()) };
        let (mut params, mut absent) = (Vec::new(), Vec::new());
        for word in words {
            match (word.split_once('='), word.strip_prefix('!')) {
                (Some((name, value)), None) => params.push((name.to_owned(), value.to_owned())),
                (None, Some(name)) => absent.push(name.to_owned()),
                _ => return Err(format!("{word:?} is neither name=value, nor !name, nor a last {MORE}")),
            }
        }
        Ok(Self { pbs, method: method.clone(), path: path.clone(), text, params, absent, allows_more })
    }
}

impl RequestPattern {
    pub(super) fn matches(&self, request: &Request, task: &str) -> bool {
        let value_matches = |pattern: &str, value: &str| pattern == "*" || text_matches(pattern, value);
        let all_match = |patterns: Vec<&str>, values: Vec<&str>| {
            patterns.len() == values.len()
                && patterns.iter().zip(values).all(|(p, value)| value_matches(p, value))
        };
        let path = self.path.replace("$task", task);
        let is_named = |name: &String| self.params.iter().any(|(named, _)| named == name);
        self.pbs == request.pbs
            && self.method == request.method
            && all_match(path.split('/').collect(), request.path.split('/').collect())
            && self
                .params
                .iter()
                .all(|(name, _)| all_match(values_of(&self.params, name), values_of(&request.params, name)))
            && request
                .params
                .iter()
                .all(|(name, _)| !self.absent.contains(name) && (self.allows_more || is_named(name)))
    }
}

fn values_of<'a>(params: &'a [(String, String)], name: &str) -> Vec<&'a str> {
    params.iter().filter(|(named, _)| named == name).map(|(_, value)| value.as_str()).collect()
}

impl fmt::Display for RequestPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
