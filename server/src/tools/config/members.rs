//! Editing one member of a property string, as in `net0.tag`, and keeping the others.

use std::collections::BTreeMap;

use super::{pending::as_text, values::PLAIN_TEXT};
use crate::{
    ids::{ConfigKey, text_id},
    pve::PropertyString,
    tools::common::{FreeForm, key_stem, prelude::*, setting_text},
};

text_id!(SettingKey, about: "",
    expected: "one config key in lower case, such as net0, or one member of it, such as net0.tag",
    pattern: r"[a-z][a-z0-9_-]*(\.[A-Za-z][A-Za-z0-9_-]*)?");

/// The keys whose members Proxmox may write without a name, and that member's names.
const BARE_MEMBERS: [(&[&str], &[&str]); 12] = [
    (
        &["ide", "sata", "scsi", "virtio", "efidisk", "tpmstate", "rootfs", "mp", "unused"],
        &["file", "volume"],
    ),
    (&["agent"], &["enabled"]),
    (&["boot"], &["legacy"]),
    (&["cpu"], &["cputype"]),
    (&["dev"], &["path"]),
    (&["hostpci", "usb"], &["host"]),
    (&["machine", "vga", "amd-sev", "intel-tdx"], &["type"]),
    (&["memory"], &["current"]),
    (&["net", "watchdog"], &["model"]),
    (&["rng"], &["source"]),
    (&["startup"], &["order"]),
    (&["virtiofs"], &["dirid"]),
];

/// The members to change, by config key. No value means that the member is removed.
#[derive(Clone, Default)]
pub(super) struct Members(BTreeMap<String, BTreeMap<String, Option<String>>>);

impl Members {
    /// Takes the members out of the arguments `set` and `unset`, and gives the whole keys that are left of each.
    pub(super) fn split(
        set: BTreeMap<SettingKey, Value>,
        unset: Vec<SettingKey>,
    ) -> Result<(Self, FreeForm, Vec<ConfigKey>)> {
        let mut members = Self::default();
        let mut whole_set = BTreeMap::new();
        let mut whole_unset = Vec::new();
        for (name, value) in set {
            match name.split_once('.') {
                Some((key, member)) => members.add(key, member, Some(setting_text(&name, value)?))?,
                None => drop(whole_set.insert(name.parse()?, value)),
            }
        }
        for name in unset {
            match name.split_once('.') {
                Some((key, member)) => members.add(key, member, None)?,
                None => whole_unset.push(name.parse()?),
            }
        }
        Ok((members, whole_set.try_into()?, whole_unset))
    }

    fn add(&mut self, key: &str, member: &str, value: Option<String>) -> Result<()> {
        FreeForm::check_key(&key.parse()?)?;
        if PLAIN_TEXT.contains(&key) || ["lxc", "tags", "name", "hostname", "protection"].contains(&key) {
            return Err(Error::input(format!("{key} has no members, so {key}.{member} cannot be changed")));
        }
        let value = value.map(|value| value.trim().to_owned());
        // A comma would begin another member.
        if value.as_ref().is_some_and(|value| value.is_empty() || value.contains(',')) {
            let mistake = format!("{key}.{member} needs one value without a comma; `unset` removes a member");
            return Err(Error::input(mistake));
        }
        match self.0.entry(key.to_owned()).or_default().insert(member.to_owned(), value) {
            Some(Some(_)) => Err(Error::input(format!("{key}.{member} is both set and unset"))),
            _ => Ok(()),
        }
    }

    pub(super) fn keys(&self) -> impl Iterator<Item = &String> {
        self.0.keys()
    }

    /// The whole new value of each key, made from its value in `config`. It is empty when no member is left.
    pub(super) fn applied_to(self, config: &Value) -> impl Iterator<Item = (String, String)> {
        self.0.into_iter().map(|(key, members)| {
            let mut value = PropertyString::parse(&as_text(&config[&key]).unwrap_or_default());
            for (member, new) in members {
                set_member(&mut value, key_stem(&key), &member, new.as_deref());
            }
            (key, value.to_string())
        })
    }
}

fn set_member(value: &mut PropertyString, stem: &str, member: &str, new: Option<&str>) {
    // A VM's NIC is written `virtio=MAC`, which is short for these two members.
    if stem == "net" && matches!(member, "model" | "macaddr") {
        let is_short = |(name, mac): &(Option<&str>, &str)| {
            super::is_mac(mac) && !matches!(name, Some("macaddr" | "hwaddr"))
        };
        let short =
            value.items().find(is_short).and_then(|(model, mac)| Some((model?.to_owned(), mac.to_owned())));
        if let Some((model, mac)) = short {
            value.set(&model, &[], None);
            value.push("model", &model);
            value.push("macaddr", &mac);
        }
    }
    let bare = BARE_MEMBERS.iter().find(|(stems, names)| stems.contains(&stem) && names.contains(&member));
    value.set(member, bare.map_or(&[][..], |(_, names)| names), new);
}
