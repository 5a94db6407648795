//! The requests that reach the files in a backup. Like a write, they are out of a tool's reach.

use serde::de::DeserializeOwned;

use super::Reader;
use crate::{
    engine::{cluster::http::Download, gate::WritePermit},
    error::Result,
    pve::Endpoint,
};

impl Reader {
    pub(in crate::engine) async fn list_files<T: DeserializeOwned>(
        &self,
        permit: &WritePermit,
        endpoint: &Endpoint,
    ) -> Result<Vec<T>> {
        self.context.cluster.api.list_files(permit, endpoint, self.sender(&self.redactor)).await
    }

    pub(in crate::engine) async fn download(
        &self,
        permit: &WritePermit,
        endpoint: &Endpoint,
    ) -> Result<Download> {
        self.context.cluster.api.download(permit, endpoint, self.sender(&self.redactor)).await
    }
}
