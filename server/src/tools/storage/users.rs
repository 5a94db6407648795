//! Which guests use which volumes. Proxmox keeps no record of it but their configs.

use futures::{StreamExt, stream};
use serde_json::Map;

use crate::{
    engine::Node,
    pve::{PropertyString, attached_volumes},
    tools::common::prelude::*,
};

/// As many as the engine sends at once.
const READ_AT_ONCE: usize = 8;

/// A volume, and the key of the config that names it.
pub type Reference = (String, Volid);

/// Each guest with what it refers to, or with why that is not known.
pub async fn references_of_all(
    pve: &Reader,
    guests: Vec<Guest>,
    nodes: &[Node],
) -> Vec<(Guest, Result<Vec<Reference>>)> {
    let mut reads = Vec::new();
    for guest in guests {
        let is_online = nodes.iter().any(|node| node.name == guest.node && node.online);
        reads.push(async move {
            let found = if is_online {
                references_of(pve, &guest).await
            } else {
                Err(Error::blocked("its node is offline"))
            };
            (guest, found)
        });
    }
    stream::iter(reads).buffered(READ_AT_ONCE).collect().await
}

/// Those in force, and those that a pending change will bring.
async fn references_of(pve: &Reader, guest: &Guest) -> Result<Vec<Reference>> {
    let rows = pve.rows(guest.at(&["pending"]), &[]).await?;
    let config = |column: &str| -> Value {
        rows.iter().map(|row| (row.text("key").to_owned(), row[column].clone())).collect::<Map<_, _>>().into()
    };
    Ok([config("value"), config("pending")].iter().flat_map(references_in).collect())
}

pub fn references_in(config: &Value) -> Vec<Reference> {
    let mut references: Vec<_> =
        attached_volumes(config).into_iter().map(|volume| (volume.key, volume.volid)).collect();
    for key in ["hookscript", "cicustom"] {
        let snippets = PropertyString::parse(config.text(key));
        references
            .extend(snippets.items().filter_map(|(_, item)| Some((key.to_owned(), item.parse().ok()?))));
    }
    references
}

/// A linked clone's disk goes by two ids, with and without its base in front.
pub fn is_same_volume(a: &Volid, b: &Volid) -> bool {
    let file = |volid: &Volid| volid.name().rsplit('/').next().map(str::to_owned);
    a == b
        || (a.storage() == b.storage() && a.owner().is_some() && a.owner() == b.owner() && file(a) == file(b))
}

/// The content type of a file, which its id starts with. A guest's disk has none.
pub fn file_content(volid: &Volid) -> Option<&'static str> {
    let (folder, _) = volid.name().split_once('/')?;
    ["backup", "iso", "vztmpl", "snippets", "import"].into_iter().find(|content| *content == folder)
}

/// Whether a guest's config can name it: a disk, an ISO image or a snippet.
pub fn is_attachable(volid: &Volid) -> bool {
    matches!(file_content(volid), None | Some("iso" | "snippets"))
}
