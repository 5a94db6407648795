//! Every backup in the cluster, and where there may be more.

use futures::future::try_join_all;
use serde::de::DeserializeOwned;

use crate::tools::common::{ContentFilter, Filtered, GuestVolumes, Holding, prelude::*, require_node};

/// `T` is what to keep of each row: a small struct keeps a large cluster cheap.
pub(crate) struct Survey<T> {
    /// The storages that could be read. A shared one is there once.
    pub found: Vec<Found<T>>,
    /// Each is also under the call's `warnings`. Only without any is a guest sure to have no other backup.
    pub gaps: Vec<Gap>,
}

pub(crate) struct Found<T> {
    pub storage: StorageId,
    /// Where it was read.
    pub node: Option<NodeName>,
    pub shared: bool,
    pub backups: Vec<T>,
}

#[derive(serde::Serialize)]
#[serde(tag = "gap", rename_all = "snake_case")]
pub(crate) enum Gap {
    /// `node` is that of a local storage.
    Unreadable { storage: StorageId, node: Option<NodeName> },
    /// The token sees none of its backups, or only those of guests on which it has `VM.Backup`.
    Hidden { storage: StorageId, entirely: bool },
    /// There may be storages that the token cannot see at all.
    StoragesHidden,
}

impl<T: DeserializeOwned> Survey<T> {
    /// Of all nodes and guests, or `only_on` one node and `only_of` one guest. Fails if no storage can be read.
    pub(crate) async fn take(
        pve: &Reader,
        only_on: Option<&NodeName>,
        only_of: Option<Vmid>,
    ) -> Result<Self> {
        let (mut storages, mut nodes, unseen) = tokio::try_join!(
            async { pve.model().storages().await.map(|storages| storages.0.clone()) },
            pve.nodes(),
            Filtered::STORAGES.warn_if_partial(pve)
        )?;
        if let Some(only) = only_on {
            require_node(&nodes, "node", only)?;
            nodes.retain(|node| node.name == *only);
        }
        storages.retain(|row| row.lists("content", "backup") && !row.flag("disable"));
        let ids = storages.iter().filter_map(|row| row.text("storage").parse::<StorageId>().ok());
        let hidden = try_join_all(ids.map(|storage| async {
            let hidden = GuestVolumes::Backups.warn_if_hidden(pve, &storage, only_of).await?;
            Ok::<_, Error>(hidden.map(|hidden| Gap::Hidden { storage, entirely: hidden.entirely }))
        }));
        let filter = ContentFilter { content: Some("backup"), vmid: only_of };
        let (holdings, hidden) = tokio::join!(filter.read_all(pve, &storages, &nodes), hidden);

        let mut survey = Self { found: Vec::new(), gaps: hidden?.into_iter().flatten().collect() };
        survey.gaps.extend(unseen.then_some(Gap::StoragesHidden));
        let mut first_failure = None;
        for holding in holdings {
            let place = holding.place();
            let Holding { storage, node, shared, volumes } = holding;
            if let Err(error) = &volumes {
                let message = format!("{place} could not be read: {error}");
                first_failure.get_or_insert(Error::new(error.kind, message));
            }
            match pve.or_warn(&place, volumes) {
                Some(backups) => survey.found.push(Found { storage, node, shared, backups }),
                None => survey.gaps.push(Gap::Unreadable { storage, node: node.filter(|_| !shared) }),
            }
        }
        first_failure.filter(|_| survey.found.is_empty()).map_or(Ok(survey), Err)
    }
}
