//! A node's own description of its API, which its API viewer shows.

use std::collections::{BTreeMap, HashMap};

use serde::Deserialize;
use serde_json::Value;

use super::methods::Method;

/// By path, then by verb.
pub(crate) struct ApiDocs(HashMap<String, HashMap<String, MethodDoc>>);

#[derive(Deserialize)]
struct Branch {
    path: String,
    #[serde(default)]
    info: HashMap<String, MethodDoc>,
    #[serde(default)]
    children: Vec<Branch>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct MethodDoc {
    pub description: Option<String>,
    /// Null when only `root@pam` may call it.
    pub permissions: Value,
    parameters: Parameters,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Parameters {
    properties: BTreeMap<String, ParamDoc>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(crate) struct ParamDoc {
    #[serde(rename = "type")]
    pub kind: Option<String>,
    /// The form of a value, such as `<node>[:<pri>]`.
    pub typetext: Option<String>,
    pub description: Option<String>,
    #[serde(rename = "enum")]
    pub choices: Option<Vec<Value>>,
    pub default: Value,
    optional: Value,
}

impl ApiDocs {
    /// The file is a script: a declaration, the JSON array, then the viewer's code.
    pub(crate) fn parse(script: &str) -> serde_json::Result<Self> {
        let json = script.trim_start_matches(|c| c != '[');
        let mut unread = Vec::<Branch>::deserialize(&mut serde_json::Deserializer::from_str(json))?;
        let mut paths = HashMap::new();
        while let Some(branch) = unread.pop() {
            unread.extend(branch.children);
            paths.insert(branch.path, branch.info);
        }
        Ok(Self(paths))
    }

    pub(crate) fn of(&self, method: &Method) -> Option<&MethodDoc> {
        self.0.get(method.path)?.get(method.verb)
    }
}

impl MethodDoc {
    /// The parameters that the path does not hold. `net[n]` stands for `net0`, `net1` and so on.
    pub(crate) fn params<'a>(&'a self, method: &'a Method) -> impl Iterator<Item = (&'a str, &'a ParamDoc)> {
        let all = self.parameters.properties.iter().map(|(name, param)| (name.as_str(), param));
        all.filter(|(name, _)| !method.path.contains(&format!("{{{name}}}")))
    }

    pub(crate) fn takes(&self, name: &str) -> bool {
        let numbered = format!("{}[n]", super::key_stem(name));
        let known = &self.parameters.properties;
        known.contains_key(name)
            || (name.ends_with(|c: char| c.is_ascii_digit()) && known.contains_key(&numbered))
    }

    pub(crate) fn summary(&self) -> &str {
        let text = self.description.as_deref().unwrap_or_default();
        text.split_inclusive(". ").next().unwrap_or_default().trim()
    }
}

impl ParamDoc {
    pub(crate) fn is_required(&self) -> bool {
        self.optional != 1 && self.optional != "1" && self.optional != true
    }
}
