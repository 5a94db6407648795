//! The names of namespaces, groups and snapshots, and their paths in a datastore.

use std::fmt;

use crate::state::values::Time;

pub(crate) const MAX_DEPTH: usize = 7;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Namespace {
    pub store: String,
    /// Such as `lab/dev`. The root's is empty.
    pub name: String,
}

/// Displays as `vm/100`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Group {
    pub ns: Namespace,
    /// `vm`, `ct` or `host`.
    pub kind: String,
    pub id: String,
}

/// Displays as `vm/100/2026-01-14T03:00:00Z`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Snapshot {
    pub group: Group,
    pub time: Time,
}

/// Whether PBS takes this as the id of a datastore, a job, a group or one level of a namespace.
pub(crate) fn is_safe_id(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

impl Namespace {
    pub(crate) fn new(store: &str, name: &str) -> Self {
        Self { store: store.to_owned(), name: name.to_owned() }
    }

    pub(crate) fn levels(&self) -> impl Iterator<Item = &str> {
        self.name.split('/').filter(|level| !level.is_empty())
    }

    pub(crate) fn depth(&self) -> usize {
        self.levels().count()
    }

    /// The root is its own parent.
    pub(crate) fn parent(&self) -> Self {
        Self::new(&self.store, self.name.rsplit_once('/').map_or("", |(parent, _)| parent))
    }

    /// The namespace that lies these levels below this one.
    pub(crate) fn join<'a>(&'a self, levels: impl Iterator<Item = &'a str>) -> Self {
        Self::new(&self.store, &self.levels().chain(levels).collect::<Vec<_>>().join("/"))
    }

    pub(crate) fn acl_path(&self) -> String {
        format!("/datastore/{}/{}", self.store, self.name).trim_end_matches('/').to_owned()
    }

    /// Such as `ns/lab/ns/dev/`.
    pub(crate) fn folder(&self) -> String {
        self.levels().map(|level| format!("ns/{level}/")).collect()
    }

    pub(crate) fn group(&self, kind: &str, id: &str) -> Group {
        Group { ns: self.clone(), kind: kind.to_owned(), id: id.to_owned() }
    }
}

/// As logs name it.
impl fmt::Display for Namespace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.as_str() {
            "" => write!(f, "datastore '{}', root namespace", self.store),
            name => write!(f, "datastore '{}', namespace '{name}'", self.store),
        }
    }
}

impl Group {
    pub(crate) fn parse(store: &str, path: &str) -> Option<Self> {
        let parts: Vec<_> = path.split('/').collect();
        let [above @ .., kind @ ("vm" | "ct" | "host"), id] = parts.as_slice() else { return None };
        let levels = above.chunks(2).map(|pair| match pair {
            ["ns", level] if is_safe_id(level) => Some(*level),
            _ => None,
        });
        let name = levels.collect::<Option<Vec<_>>>()?.join("/");
        is_safe_id(id).then(|| Namespace::new(store, &name).group(kind, id))
    }

    pub(crate) fn path(&self) -> String {
        format!("{}{self}", self.ns.folder())
    }

    pub(crate) fn at(&self, time: Time) -> Snapshot {
        Snapshot { group: self.clone(), time }
    }
}

impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.id)
    }
}

impl Snapshot {
    pub(crate) fn parse(store: &str, path: &str) -> Option<Self> {
        let (group, time) = path.rsplit_once('/')?;
        Some(Self { group: Group::parse(store, group)?, time: Time::parse("%Y-%m-%dT%H:%M:%SZ", time)? })
    }

    pub(crate) fn path(&self) -> String {
        format!("{}{self}", self.group.ns.folder())
    }

    pub(crate) fn store(&self) -> &str {
        &self.group.ns.store
    }
}

impl fmt::Display for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.group, self.time.format("%FT%TZ"))
    }
}
