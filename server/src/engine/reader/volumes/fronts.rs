//! The model's parts in the form that undo takes them.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    engine::reader::{Reader, model::Config},
    error::Result,
    ids::{NodeName, Vmid},
    pve::{Guest, volumes::Storages},
};

pub(crate) struct GuestList {
    pub guests: BTreeMap<Vmid, (Guest, ())>,
    pub offline: Vec<NodeName>,
}

impl Reader {
    pub(crate) async fn guest_list(&self) -> Result<GuestList> {
        let model = self.model();
        let (guests, nodes) = tokio::try_join!(model.guests(), model.nodes())?;
        Ok(GuestList {
            guests: guests.iter().map(|row| (row.vmid(), (row.guest.clone(), ()))).collect(),
            offline: nodes.iter().filter(|node| !node.online).map(|node| node.name.clone()).collect(),
        })
    }

    pub(crate) async fn storages(&self) -> Result<Arc<Storages>> {
        self.model().storages().await
    }

    pub(crate) async fn config_of(&self, guest: &Guest) -> Result<Arc<Config>> {
        self.model().config(guest).await
    }
}
