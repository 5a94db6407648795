//! An edit of a guest's config.

use super::{Goal, Inverse, Meaning, guest_in};
use crate::{
    error::{Error, Result, quoted},
    ids::{NodeName, Vmid, Volid},
    pve::{
        Guest, PropertyString,
        methods::Request,
        volumes::{Action, Disks, Effect, Guests, When, is_volume_key, plain_volid},
    },
};

/// The parameters of an edit that are no config keys.
const CONTROLS: [&str; 7] =
    ["delete", "revert", "force", "digest", "skiplock", "background_delay", "import-working-storage"];

pub(crate) struct ConfigEdit {
    pub guest: Guest,
    pub set: Vec<(String, String)>,
    pub unset: Vec<String>,
    /// The keys whose pending changes are withdrawn.
    pub revert: Vec<String>,
    /// A disk that is unset is erased, and not only detached.
    pub is_forced: bool,
}

impl ConfigEdit {
    pub(super) fn read(request: &Request) -> Result<Self> {
        // `cdrom` is another name of `ide2`.
        let key_of = |name: &str| if name == "cdrom" { "ide2".to_owned() } else { name.to_owned() };
        let settings =
            request.endpoint.params().iter().filter(|(name, _)| !CONTROLS.contains(&name.as_str()));
        Ok(Self {
            guest: guest_in(request)?,
            set: settings.map(|(name, value)| (key_of(name), value.clone())).collect(),
            unset: request.items("delete").map(key_of).collect(),
            revert: request.items("revert").map(key_of).collect(),
            is_forced: request.is_on("force"),
        })
    }

    /// Proxmox passes `idlist` on as an edit's `delete`, and so would unset any key at all.
    pub(super) fn unlinking(request: &Request) -> Result<Self> {
        let unset: Vec<_> = request.items("idlist").map(str::to_owned).collect();
        if let Some(key) = unset.iter().find(|key| !is_volume_key(key)) {
            return Err(Error::input(format!(
                "`idlist`: {} is not a disk. proxmox_update_vm_config unsets other settings.",
                quoted(key)
            )));
        }
        let is_forced = request.is_on("force");
        Ok(Self { guest: guest_in(request)?, set: Vec::new(), unset, revert: Vec::new(), is_forced })
    }

    /// The keys that it sets or unsets.
    fn replaced(&self) -> impl Iterator<Item = &String> {
        self.unset.iter().chain(self.set.iter().map(|(key, _)| key))
    }

    /// Every key that it names.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &String> {
        self.replaced().chain(&self.revert)
    }
}

impl Meaning for ConfigEdit {
    fn effects(&self) -> Result<Vec<Effect>> {
        let guest = || Guests::One(self.guest.clone());
        let mut effects = attaching(&self.set, &self.guest.node, |key, volid| {
            Effect::OnDisks(Action::Write, Disks::NewAt(key.to_owned(), volid), guest())
        })?;
        let last_references = self.replaced().filter(|key| key.starts_with("unused") || *key == "vmstate");
        let forced = self.unset.iter().filter(|key| self.is_forced && is_volume_key(key));
        let erased: Vec<_> = last_references.chain(forced).cloned().collect();
        if !erased.is_empty() {
            effects.push(Effect::OnDisks(Action::Erase, Disks::OwnAt(erased), guest()));
        }
        // Proxmox erases a cloud-init drive that leaves its key, and makes it anew at a start that needs it.
        let drives: Vec<_> = self.replaced().filter(|key| is_volume_key(key)).cloned().collect();
        if !drives.is_empty() {
            effects.push(Effect::OnDisks(Action::Write, Disks::CloudInitAt(drives), guest()));
        }
        let replaced = self.keys().cloned().collect();
        effects.push(Effect::AppliesPending { to: guest(), when: When::Always, replaced });
        Ok(effects)
    }

    fn goal(&self) -> Option<(Vmid, Goal)> {
        None
    }

    fn movers(&self) -> Option<Guests> {
        None
    }

    fn inverse(&self) -> Inverse<'_> {
        Inverse::Config(self)
    }
}

/// Whether this id in a request, such as `local-lvm:32`, asks for a new volume instead of naming one.
pub(crate) fn allocates(volid: &Volid) -> bool {
    volid.name() == "cloudinit" || volid.name().parse::<f64>().is_ok()
}

/// One effect for each existing disk that the settings attach or import.
pub(super) fn attaching(
    settings: &[(String, String)],
    node: &NodeName,
    attach: impl Fn(&str, Volid) -> Effect,
) -> Result<Vec<Effect>> {
    let mut effects = Vec::new();
    for (key, value) in settings.iter().filter(|(key, _)| is_volume_key(key) || key == "cdrom") {
        for (name, item) in PropertyString::parse(value).items() {
            // Only root@pam can pass a path, and no token is that.
            let is_id = item.contains(':') && !item.starts_with('/');
            if !is_id || !matches!(name, None | Some("file" | "volume" | "import-from")) {
                continue;
            }
            let volid = plain_volid(key, item)?;
            match name {
                _ if allocates(&volid) || volid.file_content().is_some() => {}
                Some("import-from") => {
                    effects.push(Effect::OnVolume(Action::Read, volid, Some(node.clone())))
                }
                _ => effects.push(attach(key, volid)),
            }
        }
    }
    Ok(effects)
}
