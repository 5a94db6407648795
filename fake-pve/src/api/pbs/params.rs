//! Parameters, and the check of a request against them, with PBS's own words for what is wrong.

use serde_json::Value;

use super::kinds;
use crate::error::{ApiError, ApiResult};
use crate::state::pbs::{Table, refusal};
use crate::state::values::parse_boolean;

/// What a request brings.
pub(crate) enum Sent {
    /// The pairs of the body, and then those of the query string.
    Form(Vec<(String, String)>),
    /// The body alone: with a JSON content type, PBS does not read the query string.
    Json(Table),
}

pub(super) struct Param {
    pub name: String,
    pub is_required: bool,
    pub is_array: bool,
    pub kind: Kind,
}

pub(super) enum Kind {
    Flag,
    /// With its least and its greatest value.
    Integer(Option<i64>, Option<i64>),
    /// With its least and its greatest length.
    Text(Option<i64>, Option<i64>, Rule),
}

pub(super) enum Rule {
    Any,
    Choices(Vec<String>),
    /// Stands for one of PBS's regular expressions.
    Pattern(fn(&str) -> bool),
    Regex(String),
    Format(fn(&str) -> Result<(), String>),
}

impl Param {
    /// Reads `name`, then `!` if it is required or `[]` for an array, then `=a|b` for its values or `:kind`.
    /// Without either, the name is also the kind.
    pub(super) fn declared(word: &str) -> Self {
        let (head, tail) = word.split_once([':', '=']).unwrap_or((word, ""));
        let name = head.trim_end_matches(['!', '[', ']']);
        let kind = if word.contains('=') {
            kinds::choices(tail)
        } else {
            kinds::named(if tail.is_empty() { name } else { tail })
        };
        Self { name: name.to_owned(), is_required: head.ends_with('!'), is_array: head.ends_with("[]"), kind }
    }
}

impl Kind {
    pub(super) fn parse(&self, text: &str) -> Result<Value, String> {
        let value: Value = match self {
            Self::Flag => parse_boolean(text).ok_or("Unable to parse boolean option.")?.into(),
            Self::Integer(..) => text.parse::<i64>().map_err(|cause| cause.to_string())?.into(),
            Self::Text(..) => text.into(),
        };
        self.check(&value).map(|()| value)
    }

    fn check(&self, value: &Value) -> Result<(), String> {
        match self {
            Self::Flag if value.is_boolean() => Ok(()),
            Self::Flag => Err("Expected boolean value.".into()),
            Self::Integer(least, most) => {
                match (value.as_i64().ok_or("Expected integer value.")?, *least, *most) {
                    (got, Some(least), _) if got < least => {
                        Err(format!("value must have a minimum value of {least} (got {got})"))
                    }
                    (got, _, Some(most)) if got > most => {
                        Err(format!("value must have a maximum value of {most} (got {got})"))
                    }
                    _ => Ok(()),
                }
            }
            Self::Text(least, most, rule) => {
                let text = value.as_str().ok_or("Expected string value.")?;
                match (text.chars().count() as i64, *least, *most) {
                    (length, Some(least), _) if length < least => {
                        Err(format!("value must be at least {least} characters long"))
                    }
                    (length, _, Some(most)) if length > most => {
                        Err(format!("value may only be {most} characters long"))
                    }
                    _ => rule.check(text),
                }
            }
        }
    }
}

impl Rule {
    fn check(&self, text: &str) -> Result<(), String> {
        let matches = match self {
            Self::Any => true,
            Self::Choices(choices) if choices.iter().any(|choice| choice == text) => true,
            Self::Choices(_) => return Err(format!("value '{text}' is not defined in the enumeration.")),
            Self::Pattern(matches) => matches(text),
            Self::Regex(pattern) => {
                let unusable = |cause| format!("fake-pve cannot apply the pattern {pattern}: {cause}");
                regex_lite::Regex::new(pattern).map_err(unusable)?.is_match(text)
            }
            Self::Format(check) => return check(text),
        };
        if matches { Ok(()) } else { Err("value does not match the regex pattern".into()) }
    }
}

type Problems = Vec<(String, String)>;

/// Gives the typed values of a request that passes.
pub(super) fn check(params: &[Param], sent: &Sent, in_path: &[(String, String)]) -> ApiResult<Table> {
    let (values, problems) = match sent {
        Sent::Form(pairs) => check_form(params, pairs.iter().chain(in_path)),
        Sent::Json(body) => {
            let mut values = body.clone();
            for (name, text) in in_path {
                if let Some(param) = params.iter().find(|param| param.name == *name) {
                    values.insert(name.clone(), param.kind.parse(text).map_err(refusal)?);
                }
            }
            let problems = check_json(params, &values);
            (values, problems)
        }
    };
    match problems.as_slice() {
        [] => Ok(values),
        [(name, problem)] => Err(bad_parameter(name, problem)),
        several => {
            let lines: Vec<_> =
                several.iter().map(|(name, problem)| format!("- '{name}': {problem}")).collect();
            Err(refusal(format!("parameter verification failed:\n{}", lines.join("\n"))))
        }
    }
}

pub(super) fn bad_parameter(name: &str, problem: &str) -> ApiError {
    refusal(format!("parameter verification failed - '{name}': {problem}"))
}

fn check_form<'a>(params: &[Param], pairs: impl Iterator<Item = &'a (String, String)>) -> (Table, Problems) {
    let mut values = Table::new();
    let mut problems = Problems::new();
    for (name, text) in pairs {
        let Some(param) = params.iter().find(|param| param.name == *name) else {
            problems.push((name.clone(), "schema does not allow additional properties.".into()));
            continue;
        };
        match (param.kind.parse(text), values.get_mut(name)) {
            (Err(problem), _) => problems.push((name.clone(), problem)),
            (Ok(value), Some(Value::Array(items))) => items.push(value),
            (Ok(_), Some(_)) => problems.push((name.clone(), "duplicate parameter.".into())),
            (Ok(value), None) => {
                values.insert(name.clone(), if param.is_array { Value::Array(vec![value]) } else { value });
            }
        }
    }
    if problems.is_empty() {
        problems = missing(params, &values, "parameter is missing and it is not optional.");
    }
    (values, problems)
}

fn check_json(params: &[Param], values: &Table) -> Problems {
    let mut problems = Problems::new();
    for (name, value) in values {
        let outcome = match (params.iter().find(|param| param.name == *name), value) {
            (None, _) => Err("schema does not allow additional properties".to_owned()),
            (Some(param), Value::Array(items)) if param.is_array => {
                items.iter().try_for_each(|item| param.kind.check(item))
            }
            (Some(param), Value::Object(_)) if param.is_array => {
                Err("Expected array - got object.".to_owned())
            }
            (Some(param), _) if param.is_array => Err("Expected array - got scalar value.".to_owned()),
            (Some(param), _) => param.kind.check(value),
        };
        problems.extend(outcome.err().map(|problem| (name.clone(), problem)));
    }
    problems.extend(missing(params, values, "property is missing and it is not optional"));
    problems
}

fn missing(params: &[Param], values: &Table, problem: &str) -> Problems {
    let absent =
        params.iter().filter(|param| param.is_required && values.get(&param.name).is_none_or(Value::is_null));
    let mut problems: Problems = absent.map(|param| (param.name.clone(), problem.to_owned())).collect();
    problems.sort();
    problems
}
