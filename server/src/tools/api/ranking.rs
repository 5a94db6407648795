//! Ranking the API's methods, or this server's tools, by how well they answer a question in an operator's words.

use std::collections::{HashMap, HashSet};

use rust_stemmers::{Algorithm, Stemmer};

use crate::{
    engine::{Catalogue, Tool},
    product::Product,
    pve::{Row, api_docs::MethodDoc, methods::Method},
};

const FILLERS: &str = "a an the of on in to for from by with at into and or my our i me it its this that these those \
    is are be do does can how s there have has no any";

/// The words that ask for each verb.
const ACTIONS: [(&str, &str); 4] = [
    ("GET", "list show see get read view which what who when where check find is are"),
    ("POST", "add create make new define register connect send run"),
    ("PUT", "edit change set update modify configure disable enable rename put apply"),
    ("DELETE", "delete remove destroy drop revoke"),
];

/// What a word counts for, by where a method has it.
const IN_LAST_SEGMENT: f64 = 3.5;
const IN_PATH: f64 = 2.5;
const IN_SUMMARY: f64 = 2.0;
const IN_DETAILS: f64 = 1.2;
const IN_PARAM_DESCRIPTION: f64 = 0.5;

/// The methods that match at all, best first.
pub(super) fn rank<'a>(
    product: Product,
    query: &str,
    methods: impl Iterator<Item = (&'static Method, Option<&'a MethodDoc>)>,
) -> Vec<&'static Method> {
    let mut stems = Stems::default();
    let menus = menus_in(product.methods());
    let entries = methods.map(|(method, doc)| {
        let usefulness = if method.verb == "GET" && menus.contains(method.path) { 0.5 } else { 1.0 };
        (Entry { usefulness, ..Entry::of_method(method, doc, &mut stems) }, method)
    });
    let entries = entries.collect();
    best_first(&Question::read(query, &mut stems), entries)
}

impl Catalogue {
    /// The tools that match at all, best first.
    pub(crate) fn ranked(self, query: &str) -> Vec<&'static Tool> {
        let mut stems = Stems::default();
        let entries = self.tools.iter().map(|tool| (Entry::of_tool(tool, &mut stems), tool)).collect();
        best_first(&Question::read(query, &mut stems), entries)
    }
}

fn best_first<T>(question: &Question, entries: Vec<(Entry, T)>) -> Vec<T> {
    let rarity = |term: &str| {
        let holders = entries.iter().filter(|(entry, _)| entry.weight(term) > IN_PARAM_DESCRIPTION).count();
        (entries.len() as f64 / (holders + 1) as f64).ln_1p()
    };
    let rarities: HashMap<_, _> = question.terms().map(|term| (term, rarity(term))).collect();
    let mut scored: Vec<_> =
        entries.into_iter().map(|(entry, item)| (entry.score(question, &rarities), item)).collect();
    scored.retain(|(score, _)| *score > 0.0);
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.into_iter().map(|(_, item)| item).collect()
}

/// Remembers each word's stem, since the descriptions repeat a small vocabulary.
#[derive(Default)]
struct Stems(HashMap<String, String>);

impl Stems {
    fn of(&mut self, text: &str) -> Vec<String> {
        let stem = |word: &String| Stemmer::create(Algorithm::English).stem(word).into_owned();
        words(text).map(|word| self.0.entry(word).or_insert_with_key(stem).clone()).collect()
    }
}

fn words(text: &str) -> impl Iterator<Item = String> {
    text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_lowercase)
}

fn is_among(word: &str, list: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

fn verb_of(word: &str) -> Option<&'static str> {
    ACTIONS.iter().find(|(_, list)| is_among(word, list)).map(|(verb, _)| *verb)
}

struct Question {
    verb: Option<&'static str>,
    /// For each word, the terms that may stand for it, each with its weight.
    meanings: Vec<Vec<(String, f64)>>,
}

impl Question {
    fn read(query: &str, stems: &mut Stems) -> Self {
        let (words, stemmed): (Vec<_>, _) = (words(query).collect(), stems.of(query));
        let own_meaning = |(word, stem): (&String, &String)| {
            let weight = if verb_of(word).is_some() { 0.3 } else { 1.0 };
            Vec::from_iter((!is_among(word, FILLERS)).then(|| (stem.clone(), weight)))
        };
        let mut meanings: Vec<_> = words.iter().zip(&stemmed).map(own_meaning).collect();
        let lines = include_str!("synonyms.txt").lines().filter(|line| !line.starts_with('#'));
        for (phrases, terms) in lines.filter_map(|line| line.split_once('=')) {
            for phrase in phrases.split(',') {
                let phrase = stems.of(phrase);
                // The verb "set" has the stem of "settings", and does not mean them.
                let is_action = |start: usize| phrase.len() == 1 && verb_of(&words[start]).is_some();
                // A phrase that is recognised says more than its words do apart.
                let weight = if phrase.len() > 1 { 1.6 } else { 0.8 };
                let starts = (0..stemmed.len()).filter(|start| stemmed[*start..].starts_with(&phrase));
                for start in starts.filter(|start| !is_action(*start)) {
                    meanings[start].extend(stems.of(terms).into_iter().map(|term| (term, weight)));
                }
            }
        }
        Self { verb: words.iter().find_map(|word| verb_of(word)), meanings }
    }

    fn terms(&self) -> impl Iterator<Item = &str> {
        self.meanings.iter().flatten().map(|(term, _)| term.as_str())
    }

    fn liking_for(&self, verb: &str) -> f64 {
        match (self.verb, verb) {
            (Some(asked), _) if asked == verb => 1.0,
            (None, "GET") => 1.0,
            (None, _) => 0.9,
            // People and Proxmox do not agree on where adding ends and changing begins.
            (Some("POST" | "PUT"), "POST" | "PUT") => 0.75,
            _ => 0.5,
        }
    }
}

struct Entry {
    /// A tool has the verb that its name asks for.
    verb: &'static str,
    /// The stems of each segment of the path that is not a placeholder, or of each word of a tool's name.
    segments: Vec<Vec<String>>,
    weights: HashMap<String, f64>,
    usefulness: f64,
}

impl Entry {
    fn new(verb: &'static str, named: &[&str], stems: &mut Stems) -> Self {
        let segments = named.iter().map(|segment| stems.of(segment)).collect();
        let mut entry = Self { verb, segments, weights: HashMap::new(), usefulness: 1.0 };
        entry.add(&named.join(" "), IN_PATH, stems);
        entry
    }

    fn add(&mut self, text: &str, weight: f64, stems: &mut Stems) {
        for stem in stems.of(text) {
            self.weights.entry(stem).and_modify(|known| *known = known.max(weight)).or_insert(weight);
        }
    }

    fn of_method(method: &'static Method, doc: Option<&MethodDoc>, stems: &mut Stems) -> Self {
        let named: Vec<_> =
            method.path.split('/').skip(1).filter(|segment| !segment.starts_with('{')).collect();
        let mut entry = Self::new(method.verb, &named, stems);
        entry.add(named.last().unwrap_or(&""), IN_LAST_SEGMENT, stems);
        let Some(doc) = doc else { return entry };
        entry.add(doc.summary(), IN_SUMMARY, stems);
        entry.add(doc.description.as_deref().unwrap_or_default(), IN_DETAILS, stems);
        for (name, param) in doc.params(method) {
            entry.add(name, IN_DETAILS, stems);
            for choice in param.choices.iter().flatten().filter_map(|choice| choice.as_str()) {
                entry.add(choice, IN_DETAILS, stems);
            }
            entry.add(param.description.as_deref().unwrap_or_default(), IN_PARAM_DESCRIPTION, stems);
        }
        entry
    }

    fn of_tool(tool: &Tool, stems: &mut Stems) -> Self {
        let named: Vec<_> = tool.name.split('_').skip(1).collect();
        let verb_of_write = named.iter().filter_map(|word| verb_of(word)).find(|verb| *verb != "GET");
        // A tool such as `proxmox_read_file` is gated only because it enters a guest.
        let is_read = !tool.is_gated() || named.first().and_then(|word| verb_of(word)) == Some("GET");
        let mut entry =
            Self::new(if is_read { "GET" } else { verb_of_write.unwrap_or("POST") }, &named, stems);
        // In a tool's name, "resource" stands for any guest, and nobody asks for it by that word.
        if named.last() == Some(&"resource") {
            entry.segments.pop();
            entry.add("vm container guest", IN_SUMMARY, stems);
        }
        let description = tool.description();
        entry.add(description.split(". ").next().unwrap_or_default(), IN_SUMMARY, stems);
        entry.add(&description, IN_DETAILS, stems);
        let schema = tool.input_schema();
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            entry.add(name, IN_DETAILS, stems);
            for choice in
                property["enum"].as_array().into_iter().flatten().filter_map(|choice| choice.as_str())
            {
                entry.add(choice, IN_DETAILS, stems);
            }
            entry.add(property.text("description"), IN_PARAM_DESCRIPTION, stems);
        }
        // The synonyms lead to the API's words, so a tool also answers to the paths that it is there for.
        for method in Product::Pve
            .methods()
            .iter()
            .filter(|method| method.dedicated_tools().iter().any(|name| name == tool.name))
        {
            entry.add(
                method.path.rsplit('/').find(|segment| !segment.starts_with('{')).unwrap_or(""),
                IN_DETAILS,
                stems,
            );
        }
        entry
    }

    fn weight(&self, term: &str) -> f64 {
        let weight = self.weights.get(term).copied().unwrap_or_default();
        if self.segments.iter().any(|segment| holds(segment, term)) { weight.max(IN_SUMMARY) } else { weight }
    }

    fn score(&self, question: &Question, rarities: &HashMap<&str, f64>) -> f64 {
        let of_term = |(term, weight): &(String, f64)| weight * rarities[term.as_str()] * self.weight(term);
        let matched: f64 =
            question.meanings.iter().map(|terms| terms.iter().map(of_term).fold(0.0, f64::max)).sum();
        // A path segment that the question does not mention suggests a more specific method than the one that was
        // meant.
        let is_unasked = |segment: &&Vec<String>| !question.terms().any(|term| holds(segment, term));
        let unasked = self.segments.iter().skip(1).filter(is_unasked).count();
        matched * question.liking_for(self.verb) * self.usefulness / (1.0 + 0.15 * unasked as f64)
    }
}

/// Paths run words together, as in `prunebackups`.
fn holds(segment: &[String], term: &str) -> bool {
    segment.iter().any(|stem| stem == term || (term.len() >= 4 && stem.contains(term)))
}

/// The paths whose GET only lists the paths below. That is so when those have fixed names, and the path itself takes
/// no write.
fn menus_in(methods: &[Method]) -> HashSet<&'static str> {
    let parents = methods.iter().filter_map(|method| method.path.rsplit_once('/'));
    let mut menus: HashSet<_> =
        parents.filter(|(_, last)| !last.starts_with('{')).map(|(parent, _)| parent).collect();
    for write in methods.iter().filter(|method| matches!(method.verb, "POST" | "PUT")) {
        menus.remove(write.path);
    }
    menus
}
