//! What a request does to volumes, read from the request alone, by Proxmox's source.

use serde_json::Value;

use super::is_volume_key;
use crate::{
    error::{Error, Result, quoted},
    ids::{NodeName, Vmid, Volid},
    pve::{Endpoint, Guest, GuestKind, PropertyString, split_list},
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Effect {
    /// On a volume that it names by id. Without a node, on any node's.
    OnVolume(Action, Volid, Option<NodeName>),
    /// On volumes that it finds in the configs of guests.
    OnDisks(Action, Disks, Guests),
    /// It stops, starts or edits VMs, which applies their pending changes: all but those of the keys that it replaces.
    AppliesPending { to: Guests, when: When, replaced: Vec<String> },
    /// It erases the copies that this replication job made.
    ErasesReplicas(String),
    /// It defines a storage, or changes these keys of one.
    DefinesStorage(Value),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// The data goes, or is written over.
    Erase,
    /// The data stays, but on another node or under another name.
    Move,
    /// It is attached to a guest or rolled back: others keep the volume, but not what is in it.
    Write,
    /// It is copied or grown.
    Read,
}

/// Which of a guest's disks.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Disks {
    /// The one at this key, whoever owns it.
    At(String),
    /// This volume, unless the key holds it already.
    NewAt(String, Volid),
    /// Those at these keys that the guest owns. Of the others Proxmox drops only the key.
    OwnAt(Vec<String>),
    Own,
    /// The cloud-init drives at these keys, whoever owns them.
    CloudInitAt(Vec<String>),
    /// A restore over a VM keeps the unused ones.
    OwnAndAttached,
    /// Whatever a storage of its node lists as the guest's.
    Listed,
    Attached,
    NotShared,
    InSnapshot(String),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Guests {
    /// The one in the request's path.
    One(Guest),
    /// Those on the node and among the ids. `None` sets no condition.
    Matching { node: Option<NodeName>, vmids: Option<Vec<Vmid>> },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum When {
    Always,
    IfRunning,
    IfStopped,
}

/// Fails on a value that Proxmox may read as another volume than we do. `verb` is in capitals.
pub(crate) fn effects_of(verb: &str, endpoint: &Endpoint) -> Result<Vec<Effect>> {
    let node: Option<NodeName> = endpoint.node().and_then(|node| node.parse().ok());
    let request = Request { endpoint, node };
    Ok(match (verb, endpoint.segments().as_slice()) {
        ("POST", ["nodes", _, kind @ ("qemu" | "lxc")]) => request.creating(*kind == "qemu")?,
        (_, ["nodes", _, kind @ ("qemu" | "lxc"), vmid, below @ ..]) => {
            let kind = if *kind == "qemu" { GuestKind::Qemu } else { GuestKind::Lxc };
            match request.node.clone().zip(vmid.parse().ok()) {
                Some((node, vmid)) => request.on_guest(verb, Guest { vmid, node, kind }, below)?,
                None => return Err(Error::input(format!("{endpoint} names no guest by its node and VMID."))),
            }
        }
        ("DELETE", ["nodes", _, "storage", storage, "content", name @ ..]) => {
            let name = name.join("/");
            let id = if name.contains(':') { name } else { format!("{storage}:{name}") };
            vec![Effect::OnVolume(Action::Erase, plain_volid("volume", &id)?, request.node.clone())]
        }
        ("POST", ["storage"]) => request.defining(request.param("storage").unwrap_or_default())?,
        ("PUT", ["storage", id]) => request.defining(id)?,
        ("DELETE", ["cluster", "replication", id]) if !request.is_on("keep") && !request.is_on("force") => {
            vec![Effect::ErasesReplicas((*id).to_owned())]
        }
        ("POST", ["nodes", _, "vzdump"]) => {
            // A stopped VM is started for its backup, in any mode.
            let when = if request.param("mode") == Some("stop") { When::Always } else { When::IfStopped };
            vec![applies_pending(request.choosing("vmid"), when)]
        }
        ("POST", ["nodes", _, "startall"] | ["cluster", "bulk-action", "guest", "start"]) => {
            vec![applies_pending(request.choosing("vms"), When::IfStopped)]
        }
        ("POST", ["nodes", _, "stopall" | "status"] | ["cluster", "bulk-action", "guest", "shutdown"]) => {
            vec![applies_pending(request.choosing("vms"), When::IfRunning)]
        }
        ("POST", ["nodes", _, "migrateall"] | ["cluster", "bulk-action", "guest", "migrate"]) => {
            migrating(request.choosing("vms"))
        }
        ("POST", ["cluster", "ha", "resources", sid, "migrate" | "relocate"]) => migrating(ha_resource(sid)),
        ("POST", ["cluster", "ha", "resources"]) => {
            ha_state(request.param("sid").unwrap_or_default(), request.param("state").unwrap_or("started"))
        }
        ("PUT", ["cluster", "ha", "resources", sid]) => {
            // Without `state` the resource goes back to its default.
            let reset = request.list("delete").any(|key| key == "state").then_some("started");
            ha_state(sid, request.param("state").or(reset).unwrap_or_default())
        }
        _ => Vec::new(),
    })
}

struct Request<'a> {
    endpoint: &'a Endpoint,
    node: Option<NodeName>,
}

impl Request<'_> {
    fn on_guest(&self, verb: &str, guest: Guest, below: &[&str]) -> Result<Vec<Effect>> {
        let guest = Guests::One(guest);
        let on = |action, disks| Effect::OnDisks(action, disks, guest.clone());
        let disk = || Disks::At(self.param("disk").or(self.param("volume")).unwrap_or_default().to_owned());
        Ok(match (verb, below) {
            ("DELETE", []) if self.is_on("destroy-unreferenced-disks") => {
                vec![on(Action::Erase, Disks::Own), on(Action::Erase, Disks::Listed)]
            }
            ("DELETE", []) => vec![on(Action::Erase, Disks::Own)],
            ("POST", ["remote_migrate"]) if self.is_on("delete") => vec![on(Action::Erase, Disks::Own)],
            ("POST" | "PUT", ["config" | "unlink"]) => self.editing(&guest)?,
            ("POST", ["move_disk" | "move_volume"]) => match self.param("target-vmid") {
                Some(_) => vec![on(Action::Move, disk())],
                None => vec![on(if self.is_on("delete") { Action::Erase } else { Action::Read }, disk())],
            },
            ("PUT", ["resize"]) => vec![on(Action::Read, disk())],
            ("POST", ["template"]) => vec![on(Action::Move, Disks::Attached)],
            ("POST", ["migrate"]) => migrating(guest.clone()),
            ("POST", ["snapshot", name, "rollback"]) => vec![
                on(Action::Write, Disks::InSnapshot((*name).to_owned())),
                applies_pending(guest.clone(), When::IfRunning),
            ],
            ("POST", ["status", "start" | "stop" | "shutdown" | "reboot"]) => {
                vec![applies_pending(guest.clone(), When::Always)]
            }
            _ => Vec::new(),
        })
    }

    fn editing(&self, guest: &Guests) -> Result<Vec<Effect>> {
        let removed = || self.list("delete").chain(self.list("idlist"));
        let set = || self.endpoint.params().iter().map(|(key, _)| key.as_str());
        let is_last_reference = |key: &&str| key.starts_with("unused") || *key == "vmstate";
        let forced = removed().filter(|key| self.is_on("force") && is_volume_key(key));
        let erased: Vec<_> = removed().chain(set()).filter(is_last_reference).chain(forced).collect();
        let mut effects = self.attaching(|key, volid| {
            Effect::OnDisks(Action::Write, Disks::NewAt(key.to_owned(), volid), guest.clone())
        })?;
        if !erased.is_empty() {
            let keys = erased.into_iter().map(str::to_owned).collect();
            effects.push(Effect::OnDisks(Action::Erase, Disks::OwnAt(keys), guest.clone()));
        }
        // Proxmox erases a cloud-init drive that leaves its key, and makes it anew at a start that needs it.
        let drives: Vec<_> =
            removed().chain(set()).filter(|key| is_volume_key(key)).map(str::to_owned).collect();
        if !drives.is_empty() {
            effects.push(Effect::OnDisks(Action::Write, Disks::CloudInitAt(drives), guest.clone()));
        }
        let replaced = removed().chain(set()).chain(self.list("revert")).map(str::to_owned).collect();
        effects.push(Effect::AppliesPending { to: guest.clone(), when: When::Always, replaced });
        Ok(effects)
    }

    fn creating(&self, is_vm: bool) -> Result<Vec<Effect>> {
        let mut effects =
            self.attaching(|_, volid| Effect::OnVolume(Action::Write, volid, self.node.clone()))?;
        if self.is_on("force") {
            let disks = if is_vm { Disks::OwnAndAttached } else { Disks::Own };
            effects.push(Effect::OnDisks(Action::Erase, disks, self.choosing("vmid")));
        }
        Ok(effects)
    }

    /// One effect for each existing disk that the parameters attach or import.
    fn attaching(&self, attach: impl Fn(&str, Volid) -> Effect) -> Result<Vec<Effect>> {
        let mut effects = Vec::new();
        for (key, value) in
            self.endpoint.params().iter().filter(|(key, _)| is_volume_key(key) || key == "cdrom")
        {
            for (name, item) in PropertyString::parse(value).items() {
                // Only root@pam can pass a path, and no token is that.
                let is_id = item.contains(':') && !item.starts_with('/');
                if !is_id || !matches!(name, None | Some("file" | "volume" | "import-from")) {
                    continue;
                }
                let volid = plain_volid(key, item)?;
                let asks_for_new = volid.name() == "cloudinit" || volid.name().parse::<f64>().is_ok();
                match name {
                    _ if asks_for_new || volid.file_content().is_some() => {}
                    Some("import-from") => {
                        effects.push(Effect::OnVolume(Action::Read, volid, self.node.clone()))
                    }
                    _ => effects.push(attach(key, volid)),
                }
            }
        }
        Ok(effects)
    }

    fn defining(&self, id: &str) -> Result<Vec<Effect>> {
        let mut keys: Value = self.endpoint.params().iter().cloned().collect();
        keys["storage"] = id.into();
        let mut effects = vec![Effect::DefinesStorage(keys)];
        // LVM makes a volume group on the LUN, over whatever it held.
        if let Some(lun) = self.param("base") {
            effects.push(Effect::OnVolume(Action::Erase, plain_volid("base", lun)?, None));
        }
        Ok(effects)
    }

    /// The guests of the request's node that the parameter lists, or all of them without it.
    fn choosing(&self, name: &str) -> Guests {
        let vmids: Vec<_> = self.list(name).filter_map(|id| id.parse().ok()).collect();
        Guests::Matching { node: self.node.clone(), vmids: (!vmids.is_empty()).then_some(vmids) }
    }

    fn param(&self, name: &str) -> Option<&str> {
        self.endpoint.params().iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    fn list(&self, name: &str) -> impl Iterator<Item = &str> {
        let values = self.endpoint.params().iter().filter(move |(key, _)| key == name);
        values.flat_map(|(_, value)| split_list(value))
    }

    fn is_on(&self, name: &str) -> bool {
        self.param(name).is_some_and(|value| !matches!(value, "" | "0"))
    }
}

/// Only a relocation by the HA manager stops and starts a VM. The other migrations are treated alike, to be safe.
fn migrating(guests: Guests) -> Vec<Effect> {
    vec![
        Effect::OnDisks(Action::Move, Disks::NotShared, guests.clone()),
        applies_pending(guests, When::Always),
    ]
}

fn ha_state(sid: &str, state: &str) -> Vec<Effect> {
    match state {
        "started" | "enabled" => vec![applies_pending(ha_resource(sid), When::IfStopped)],
        "stopped" | "disabled" => vec![applies_pending(ha_resource(sid), When::IfRunning)],
        _ => Vec::new(),
    }
}

/// From `vm:100` or `100`.
fn ha_resource(sid: &str) -> Guests {
    let vmid = sid.rsplit(':').next().and_then(|id| id.parse().ok());
    Guests::Matching { node: None, vmids: Some(Vec::from_iter(vmid)) }
}

fn applies_pending(to: Guests, when: When) -> Effect {
    Effect::AppliesPending { to, when, replaced: Vec::new() }
}

fn plain_volid(key: &str, text: &str) -> Result<Volid> {
    text.parse().ok().filter(Volid::has_usual_form).ok_or_else(|| {
        Error::input(format!(
            "{key}: {} is not a volume id as Proxmox writes them, so it may lead to another volume than it seems to. \
             proxmox_list_storage_content gives the ids.",
            quoted(text)
        ))
    })
}
