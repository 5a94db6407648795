//! One mechanism for every config file that is a list of sections: a [`Section`] describes the file, and
//! gets its five routes from here.

use serde_json::Value;

use super::{DELETE, DIGEST, SectionType, check_digest, chosen, digest, inside_lock, typed};
use crate::api::param::{Param, group};
use crate::api::route::{Handler, placeholder};
use crate::api::{Call, Route, joined, row};
use crate::error::{ApiError, ApiResult};
use crate::state::values::{Entries, Props};
use crate::state::{Cluster, State};

pub(crate) struct Section {
    /// Of the list. An entry is below it, under its id.
    pub path: &'static str,
    pub id: Param,
    pub entries: fn(&mut Cluster) -> &mut Entries,
    /// Entries that always exist, each as an id and a property string. Deleting one only resets it.
    pub built_in: &'static [(&'static str, &'static str)],
    /// If there is only one, every entry has it.
    pub types: &'static [SectionType],
    /// What both a new entry and an update may set.
    pub options: &'static [Param],
    /// Options that only a new entry sets, or that it must set. A list's parameter of the same name filters by it.
    pub on_create: &'static [Param],
    pub on_update: &'static [Param],
    pub on_list: &'static [Param],
    /// Of the list and of an entry's read.
    pub on_read: &'static [Param],
    /// Of each write, and not kept in the entry.
    pub on_write: &'static [Param],
    /// A new entry is posted to its own path, and not to the list's.
    pub posted_to_entry: bool,
    /// The keys that no reply shows.
    pub hidden: &'static [&'static str],
    pub needs: Needs,
    pub errors: Errors,
    /// Refuses or completes an entry before it is stored.
    pub check: fn(&State, &Call, &str, &mut Props) -> ApiResult<()>,
    /// Refuses to delete the entry with this id.
    pub check_unused: fn(&State, &str) -> ApiResult<()>,
    /// Reshapes a row, which comes with its id and the file's digest.
    pub present: fn(&State, &Call, Operation, Value) -> Value,
    /// For a file with rules of its own around [`Section::run`].
    pub serve: fn(&Section, Operation, &mut State, &Call) -> ApiResult,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Operation {
    List,
    Read,
    Create,
    Update,
    Delete,
}

/// An ACL path, in which `{name}` is a parameter or an option, and the privileges of which one is needed.
type Need = Option<(&'static str, &'static str)>;

#[derive(Clone, Copy)]
pub(crate) struct Needs {
    pub list: Need,
    /// For an entry to be in the list.
    pub listed: Need,
    pub read: Need,
    pub create: Need,
    pub update: Need,
    pub delete: Need,
}

impl Needs {
    pub(crate) const NOTHING: Self =
        Self { list: None, listed: None, read: None, create: None, update: None, delete: None };

    pub(crate) const fn on(path: &'static str, to_read: &'static str, to_write: &'static str) -> Self {
        let (read, write) = (Some((path, to_read)), Some((path, to_write)));
        Self { list: read, listed: None, read, create: write, update: write, delete: write }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Errors {
    /// What goes before the error of a create, an update and a delete. Without it, an error keeps its status.
    pub context: Option<[&'static str; 3]>,
    pub exists: fn(&str) -> ApiError,
    pub missing: fn(&str) -> ApiError,
    pub deleting_missing_fails: bool,
}

impl Section {
    pub(crate) const fn new(
        path: &'static str,
        id: Param,
        entries: fn(&mut Cluster) -> &mut Entries,
    ) -> Self {
        Self {
            path,
            id,
            entries,
            built_in: &[],
            types: &[],
            options: &[],
            on_create: &[],
            on_update: &[DELETE, DIGEST],
            on_list: &[],
            on_read: &[],
            on_write: &[],
            posted_to_entry: false,
            hidden: &[],
            needs: Needs::NOTHING,
            errors: Errors {
                context: None,
                exists: |id| ApiError::failed(format!("ID '{id}' already defined")),
                missing: |id| ApiError::failed(format!("'{id}' does not exist")),
                deleting_missing_fails: true,
            },
            check: |_, _, _, _| Ok(()),
            check_unused: |_, _| Ok(()),
            present: |_, _, _, row| row,
            serve: |section, operation, state, call| section.run(operation, state, call),
        }
    }

    /// Leaks their paths and parameters, which live as long as the route table: call it once.
    pub(crate) fn routes(&self, handler: Handler) -> [Route; 5] {
        let entry: &'static str = format!("{}/{{{}}}", self.path, self.id.name).leak();
        let (id, options, on_write) = (self.id.required(), group(self.options), group(self.on_write));
        let declare = |route: Route, need: Need, params: &[Param]| {
            let route = route.params(params.to_vec().leak());
            need.map_or(route, |(path, privileges)| route.needs(path, privileges))
        };
        let (needs, on_read) = (self.needs, group(self.on_read));
        let create = Route::post(if self.posted_to_entry { entry } else { self.path }, handler);
        [
            declare(Route::get(self.path, handler), needs.list, &[group(self.on_list), on_read]),
            declare(Route::get(entry, handler), needs.read, &[id, on_read]),
            declare(create, needs.create, &[id, options, group(self.on_create), on_write]),
            declare(
                Route::put(entry, handler),
                needs.update,
                &[id, options, group(self.on_update), on_write],
            ),
            declare(Route::delete(entry, handler), needs.delete, &[id, on_write]),
        ]
    }

    /// What a route does, if it is one of this file's.
    pub(crate) fn operation(&self, route: &Route) -> Option<Operation> {
        let below = route.path.strip_prefix(self.path)?;
        let is_entry = below.strip_prefix('/').and_then(placeholder) == Some(self.id.name);
        (is_entry || below.is_empty()).then_some(match route.method {
            "GET" if is_entry => Operation::Read,
            "GET" => Operation::List,
            "POST" => Operation::Create,
            "PUT" => Operation::Update,
            _ => Operation::Delete,
        })
    }

    pub(crate) fn run(&self, operation: Operation, state: &mut State, call: &Call) -> ApiResult {
        let (id, mut entries) = (call.given(self.id.name), self.load(state));
        if matches!(operation, Operation::List | Operation::Read) {
            return self.show(operation, state, call, &entries);
        }
        state.check_quorum()?;
        let (outcome, step) = match operation {
            Operation::Create => (self.create(state, call, id, &mut entries), 0),
            Operation::Update => (self.update(state, call, id, &mut entries), 1),
            _ => (self.delete(state, id, &mut entries), 2),
        };
        outcome.map_err(|error| match self.errors.context {
            Some(context) => inside_lock(context[step], error),
            None => error,
        })?;
        let built_in = self.built_in_entries();
        entries.retain(|id, entry| built_in.get(id) != Some(entry));
        *(self.entries)(state) = entries;
        Ok(Value::Null)
    }

    /// All entries, the built-in ones included.
    pub(crate) fn load(&self, cluster: &mut Cluster) -> Entries {
        let mut entries = self.built_in_entries();
        entries.extend((self.entries)(cluster).clone());
        entries
    }

    /// Answers a list or a read from `entries`.
    pub(crate) fn show(
        &self,
        operation: Operation,
        state: &State,
        call: &Call,
        entries: &Entries,
    ) -> ApiResult {
        let digest = digest(entries);
        let row = |id: &str, entry: &Props| {
            let row = joined(self.row(id, entry), row! { "digest": digest });
            (self.present)(state, call, operation, row)
        };
        if operation == Operation::Read {
            let id = call.given(self.id.name);
            return entries.get(id).map(|entry| row(id, entry)).ok_or_else(|| (self.errors.missing)(id));
        }
        let filters = chosen(call, self.on_create);
        let listed = entries.iter().filter(|(id, entry)| {
            filters.iter().all(|(key, value)| entry.get(key) == Some(value))
                && self.is_visible(state, call, id, entry)
        });
        Ok(listed.map(|(id, entry)| row(id, entry)).collect())
    }

    pub(crate) fn row(&self, id: &str, entry: &Props) -> Value {
        let mut shown = entry.clone();
        if let [only] = self.types {
            shown.set("type", only.name);
        }
        shown.set(self.id.name, id);
        shown.retain(|key, _| !self.hidden.contains(&key.as_str()));
        typed(&shown, &[self.id, group(self.options), group(self.on_create)])
    }

    fn create(&self, state: &State, call: &Call, id: &str, entries: &mut Entries) -> ApiResult<()> {
        if entries.contains_key(id) {
            return Err((self.errors.exists)(id));
        }
        let mut entry = chosen(call, &[group(self.options), group(self.on_create)]);
        self.type_of(&entry)?.check_new(&entry)?;
        entry.retain(|_, value| !value.is_empty());
        (self.check)(state, call, id, &mut entry)?;
        entries.insert(id.into(), entry);
        Ok(())
    }

    fn update(&self, state: &State, call: &Call, id: &str, entries: &mut Entries) -> ApiResult<()> {
        check_digest(call, entries)?;
        let entry = entries.get_mut(id).ok_or_else(|| (self.errors.missing)(id))?;
        let changes = chosen(call, self.options);
        self.type_of(entry)?.check_update(&changes, call.list("delete"))?;
        entry.extend(changes.0);
        entry.retain(|key, value| !value.is_empty() && call.list("delete").all(|deleted| deleted != key));
        (self.check)(state, call, id, entry)
    }

    fn delete(&self, state: &State, id: &str, entries: &mut Entries) -> ApiResult<()> {
        if entries.remove(id).is_none() && self.errors.deleting_missing_fails {
            return Err((self.errors.missing)(id));
        }
        (self.check_unused)(state, id)
    }

    fn type_of(&self, entry: &Props) -> ApiResult<&SectionType> {
        let name = entry.text("type").unwrap_or_default();
        let known = self.types.iter().find(|kind| kind.name == name || self.types.len() == 1);
        known.ok_or_else(|| ApiError::failed(format!("unknown section type '{name}'")))
    }

    fn is_visible(&self, state: &State, call: &Call, id: &str, entry: &Props) -> bool {
        let Some((template, privileges)) = self.needs.listed else { return true };
        let parts = template.split('/').map(|part| match placeholder(part) {
            Some(name) if name == self.id.name => id,
            Some(option) => entry.text(option).unwrap_or_default(),
            None => part,
        });
        state.require(&call.who, &parts.collect::<Vec<_>>().join("/"), privileges).is_ok()
    }

    fn built_in_entries(&self) -> Entries {
        self.built_in.iter().map(|(id, options)| ((*id).to_owned(), Props::parse(options, ""))).collect()
    }
}
