//! The two requests that reach the files in a backup: a listing, and a download that is read piece by piece.

use std::time::Duration;

use reqwest::Response;
use serde::de::DeserializeOwned;
use tokio::time::timeout;

use super::{Api, Method, Resend, Sender, failure::Failure};
use crate::{
    engine::gate::WritePermit,
    error::{Error, Kind, Result},
    pve::Endpoint,
};

/// The first byte of a VM's file comes only when the node has started a small VM to read the disk.
const LONGEST_SILENCE: Duration = Duration::from_secs(300);

/// Dropping it closes the connection, which ends Proxmox's task.
pub(in crate::engine) struct Download {
    response: Response,
    /// What has arrived beyond the last piece.
    rest: Vec<u8>,
}

impl Api {
    /// A listing may be repeated like any read. It takes the write permit because it shows what is inside a guest.
    pub(crate) async fn list_files<T: DeserializeOwned>(
        &self,
        _: &WritePermit,
        endpoint: &Endpoint,
        sender: Sender<'_>,
    ) -> Result<Vec<T>> {
        Ok(self.send(Method::GET, endpoint, sender, None).await?.data)
    }

    /// It takes no request slot, which it would hold for minutes.
    pub(crate) async fn download(
        &self,
        _: &WritePermit,
        endpoint: &Endpoint,
        sender: Sender<'_>,
    ) -> Result<Download> {
        let (path, params) = Self::check(endpoint)?;
        let client = self.client().await?;
        let opened = self.at_any_address(Resend::Never, |base| {
            let request = client.get(format!("{base}/api2/json{path}?{params}"));
            async {
                let response = request.send().await.map_err(Failure::from_transport)?;
                if response.status().is_success() {
                    Ok(response)
                } else {
                    Err(Failure::from_status(&response, &[], self.connection.product))
                }
            }
        });
        let response = opened.await.map_err(|failure| {
            self.explain(failure.without(sender.redactor), &Method::GET, endpoint, false)
        })?;
        Ok(Download { response, rest: Vec::new() })
    }
}

impl Download {
    /// The next `length` bytes, or fewer at the end.
    pub(crate) async fn piece(&mut self, length: usize) -> Result<Vec<u8>> {
        let broken =
            |cause: &str| Error::new(Kind::Unreachable, format!("The download from Proxmox {cause}."));
        let mut piece = Vec::with_capacity(length);
        while piece.len() < length {
            if self.rest.is_empty() {
                match timeout(LONGEST_SILENCE, self.response.chunk()).await {
                    Ok(Ok(Some(chunk))) => self.rest = chunk.into(),
                    Ok(Ok(None)) => break,
                    Ok(Err(_)) => return Err(broken("broke off")),
                    Err(_) => {
                        return Err(broken(&format!("stood still for {} s", LONGEST_SILENCE.as_secs())));
                    }
                }
            }
            let taken = self.rest.len().min(length - piece.len());
            piece.extend_from_slice(&self.rest[..taken]);
            self.rest.drain(..taken);
        }
        Ok(piece)
    }
}
