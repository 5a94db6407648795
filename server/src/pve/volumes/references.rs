//! The ways in which a guest's config can name a volume.

use std::fmt;

use serde_json::Value;

use crate::{ids::Volid, pve::PropertyString};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Reference {
    pub key: String,
    /// The snapshot whose config has it. `None` for the guest's own config and its pending changes.
    pub snapshot: Option<String>,
    pub to: Location,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Location {
    Volume(Volid),
    /// A bind mount or a device, which may be a volume or lie inside one.
    HostPath(String),
    /// The name of a directory mapping, which stands for a path on each node.
    Mapping(String),
}

impl Reference {
    pub(crate) fn volid(&self) -> Option<&Volid> {
        match &self.to {
            Location::Volume(volid) => Some(volid),
            Location::HostPath(_) | Location::Mapping(_) => None,
        }
    }

    /// The guest disk that it names by id: no ISO image, snippet or host path.
    pub(crate) fn disk(&self) -> Option<&Volid> {
        self.volid().filter(|volid| volid.file_content().is_none())
    }

    pub(crate) fn is_unused(&self) -> bool {
        self.key.starts_with("unused")
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.to {
            Location::Volume(volid) => write!(f, "{volid} as {}", self.key)?,
            Location::HostPath(name) | Location::Mapping(name) => write!(f, "{name} as {}", self.key)?,
        }
        self.snapshot.as_ref().map_or(Ok(()), |name| write!(f, " in its snapshot {name}"))
    }
}

/// Whether it is the key of a drive, a mount point, an unused disk or saved memory.
pub(crate) fn is_volume_key(key: &str) -> bool {
    const STEMS: [&str; 10] =
        ["ide", "sata", "scsi", "virtio", "efidisk", "tpmstate", "unused", "vmstate", "rootfs", "mp"];
    STEMS.contains(&stem(key))
}

/// Whether the value of a drive's key names a cloud-init drive, or asks for a new one.
pub(crate) fn is_cloud_init_drive(value: &str) -> bool {
    let options = PropertyString::parse(value);
    let volid = options.default_value(&["file", "volume"]).and_then(|id| id.parse::<Volid>().ok());
    volid.is_some_and(|volid| volid.is_cloud_init())
}

fn stem(key: &str) -> &str {
    key.trim_end_matches(|c: char| c.is_ascii_digit())
}

/// The references among the `entries` of a config, or of that snapshot's config.
pub(crate) fn references_in<'a>(
    entries: impl IntoIterator<Item = (&'a str, &'a Value)>,
    snapshot: Option<&str>,
) -> Vec<Reference> {
    let mut found = Vec::new();
    for (key, value) in entries {
        let reference = |to| Reference { key: key.to_owned(), snapshot: snapshot.map(str::to_owned), to };
        if stem(key) == "virtiofs" {
            let options = PropertyString::parse(value.as_str().unwrap_or_default());
            found.extend(
                options.default_value(&["dirid"]).map(|name| reference(Location::Mapping(name.into()))),
            );
        }
        found.extend(names_in(key, value).into_iter().filter_map(location).map(reference));
    }
    found
}

fn names_in(key: &str, value: &Value) -> Vec<String> {
    let text = value.as_str().unwrap_or_default();
    let default_value = |names| PropertyString::parse(text).default_value(names).map(str::to_owned);
    match stem(key) {
        _ if is_volume_key(key) => Vec::from_iter(default_value(&["file", "volume"])),
        "dev" => Vec::from_iter(default_value(&["path"])),
        "hookscript" | "cicustom" => {
            PropertyString::parse(text).items().map(|(_, item)| item.to_owned()).collect()
        }
        "args" => paths_in(text),
        // A container's raw settings, as pairs of name and value.
        "lxc" => {
            let pairs = value.as_array().into_iter().flatten();
            pairs.filter_map(|pair| pair[1].as_str()).flat_map(paths_in).collect()
        }
        _ => Vec::new(),
    }
}

fn paths_in(text: &str) -> Vec<String> {
    let words = text.split([' ', '\t', ',', '=', '"', '\'']);
    words.filter(|word| word.starts_with('/')).map(str::to_owned).collect()
}

/// An id that does not parse, such as one with `..`, can still lead Proxmox to a volume. It counts as a path.
fn location(name: String) -> Option<Location> {
    match name.parse() {
        Ok(volid) => Some(Location::Volume(volid)),
        Err(_) => name.contains('/').then_some(Location::HostPath(name)),
    }
}
