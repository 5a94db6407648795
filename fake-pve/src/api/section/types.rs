//! The options that one type of section takes, such as a storage of type `nfs` or a zone of type `vlan`.

use crate::error::{ApiResult, ensure};
use crate::state::values::Props;

/// Spaces separate the names in each list.
#[derive(Clone, Copy)]
pub(crate) struct SectionType {
    pub name: &'static str,
    required: &'static str,
    optional: &'static [&'static str],
    /// Those that only a new section may set.
    fixed: &'static str,
}

impl SectionType {
    /// `optional` is several lists, so that types can share some.
    pub(crate) const fn new(
        name: &'static str,
        required: &'static str,
        optional: &'static [&'static str],
    ) -> Self {
        Self { name, required, optional, fixed: "" }
    }

    pub(crate) const fn fixed(self, fixed: &'static str) -> Self {
        Self { fixed, ..self }
    }

    pub(crate) fn check_new(&self, options: &Props) -> ApiResult<()> {
        self.check_known(options)?;
        for option in self.required.split_whitespace() {
            ensure!(options.contains_key(option), "missing value for required option '{option}'");
        }
        Ok(())
    }

    pub(crate) fn check_update<'a>(
        &self,
        changes: &Props,
        deleted: impl Iterator<Item = &'a str>,
    ) -> ApiResult<()> {
        for option in changes.keys() {
            ensure!(!lists(self.fixed, option), "can't change value of fixed parameter '{option}'");
        }
        self.check_known(changes)?;
        for option in deleted {
            ensure!(self.takes(option), "no such option '{option}'");
            ensure!(!lists(self.required, option), "unable to delete required option '{option}'");
            ensure!(!lists(self.fixed, option), "unable to delete fixed option '{option}'");
            ensure!(
                !changes.contains_key(option),
                "cannot set and delete property '{option}' at the same time!"
            );
        }
        Ok(())
    }

    fn check_known(&self, options: &Props) -> ApiResult<()> {
        for option in options.keys().filter(|option| *option != "type") {
            ensure!(self.takes(option), "unexpected property '{option}'");
        }
        Ok(())
    }

    fn takes(&self, option: &str) -> bool {
        lists(self.required, option) || self.optional.iter().any(|list| lists(list, option))
    }
}

fn lists(names: &str, name: &str) -> bool {
    names.split_whitespace().any(|listed| listed == name)
}
