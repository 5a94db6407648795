//! Which guests use which volumes. Proxmox keeps no record of it but their configs.

use serde_json::Map;

use crate::{
    engine::Node,
    pve::{PropertyString, attached_volumes},
    tools::common::{a_few_at_once, prelude::*},
};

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
    a_few_at_once(reads).await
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

/// Whether two volumes of one storage are the same. A linked clone's disk goes with and without its base in front.
pub fn has_same_name(a: &Volid, b: &Volid) -> bool {
    let file = |volid: &Volid| volid.name().rsplit('/').next().map(str::to_owned);
    a.name() == b.name()
        || (a.file_content().is_none() && a.owner().is_some() && a.owner() == b.owner() && file(a) == file(b))
}

/// Whether two rows of `/storage` lead to the same folder, pool or volume group, and so list the same volumes.
pub fn has_same_backing(a: &Value, b: &Value) -> bool {
    const PLACE: [&str; 10] =
        ["type", "server", "export", "share", "subdir", "vgname", "pool", "namespace", "monhost", "portal"];
    // A share is mounted at a path of its own for each storage.
    let folder = |row: &Value| {
        matches!(row.text("type"), "dir" | "btrfs").then(|| row.text("path").trim_end_matches('/').to_owned())
    };
    PLACE.iter().all(|key| a[*key] == b[*key]) && folder(a) == folder(b)
}

/// Whether a guest's config can name it: a disk, an ISO image or a snippet.
pub fn is_attachable(volid: &Volid) -> bool {
    matches!(volid.file_content(), None | Some("iso" | "snippets"))
}
