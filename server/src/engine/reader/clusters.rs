//! For a read that makes one result of all the client's clusters.

use std::{path::PathBuf, sync::Arc};

use super::{Context, Reader};
use crate::{
    config::Tier,
    engine::gate::{self, Flags, Need},
    error::Result,
};

/// The clusters that a call covers beside its own, each under its own controls. Only the engine can name any.
#[derive(Clone, Default)]
pub struct FurtherClusters(pub(in crate::engine) Vec<Arc<Context>>);

impl Reader {
    /// A reader for each. There are none when the call names its `cluster`.
    pub(crate) fn further_clusters(&self) -> Result<Vec<Reader>> {
        let reader_of = |context: &Arc<Context>| {
            let permits =
                gate::open("reading", Need { tier: Tier::Read, when: None }, &Flags::default(), false)?;
            Ok(Self::new(context.clone(), permits.read, self.caller.clone(), self.budget))
        };
        self.caller.further_clusters.0.iter().map(reader_of).collect()
    }

    /// As the config file calls the cluster.
    pub(crate) fn cluster_name(&self) -> Option<&str> {
        self.context.cluster.name.as_deref()
    }

    /// Whether the server has any, even one that this client may not use.
    pub(crate) fn has_other_clusters(&self) -> bool {
        !self.context.other_clusters.is_empty()
    }

    /// Only a client over HTTP has a name.
    pub(crate) fn client_name(&self) -> Option<&str> {
        self.context.policy.client.name.as_deref()
    }

    pub(crate) fn audit_log_path(&self) -> Option<PathBuf> {
        self.context.policy.controls.audit_log.clone()
    }
}
