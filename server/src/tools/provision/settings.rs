//! The config of a new guest: what the caller gave, and then the defaults for the rest.

use std::ops::Deref;

use crate::{
    engine::Param,
    tools::{
        common::{FreeForm, prelude::*},
        config::{as_proxmox_takes, holds_last_reference},
    },
};

/// Parameters of the create request that are no config keys. Some would turn it into a restore.
const NOT_SETTINGS: [&str; 13] = [
    "archive",
    "bwlimit",
    "ha-managed",
    "ignore-unpack-errors",
    "live-restore",
    "ostemplate",
    "password",
    "pool",
    "restore",
    "ssh-public-keys",
    "start",
    "storage",
    "unique",
];

pub(super) struct Settings(Vec<(String, String)>);

impl Settings {
    pub(super) fn given(set: FreeForm, typed: &[(&str, &dyn Param)]) -> Result<Self> {
        let mut settings = Vec::new();
        for (key, value) in set.beside(typed)? {
            if NOT_SETTINGS.contains(&key.as_str()) || holds_last_reference(&key) {
                return Err(Error::input(format!("`set`: {key} is not a setting of a new guest.")));
            }
            let value = as_proxmox_takes(&key, value);
            settings.push((key, value));
        }
        Ok(Self(settings))
    }

    pub(super) fn value(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    /// Sets the key, unless it has a value or the default is `None`.
    pub(super) fn default_to(&mut self, key: &str, default: impl Param) {
        if self.value(key).is_none() {
            self.0.extend(default.text().map(|value| (key.to_owned(), value)));
        }
    }

    pub(super) fn take(&mut self, key: &str) -> Option<String> {
        let index = self.0.iter().position(|(name, _)| name == key)?;
        Some(self.0.remove(index).1)
    }

    /// Sets the first of `slots` that is free, and gives it. `what` names the value for an error.
    pub(super) fn put_in_free_slot(
        &mut self,
        slots: &[&'static str],
        value: String,
        what: &str,
    ) -> Result<&'static str> {
        let slot = slots.iter().copied().find(|slot| self.value(slot).is_none());
        let slot = slot.ok_or_else(|| {
            Error::input(format!("`set` leaves no place for {what}: free {}.", slots.join(" or ")))
        })?;
        self.0.push((slot.to_owned(), value));
        Ok(slot)
    }
}

impl Deref for Settings {
    type Target = [(String, String)];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}
