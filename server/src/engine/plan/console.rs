//! A step at a VM's console: typing, and looking at its screen.

use std::{fmt::Display, time::Duration};

use serde_json::{Value, json};
use tokio::time::timeout;

use crate::{
    engine::{
        cluster::{
            Cancellation,
            http::Method,
            vnc::{Png, Screen, Viewer},
        },
        gate::WritePermit,
        reader::Reader,
    },
    error::{Error, Kind, Result},
    pve::{Endpoint, Guest, Row, keyboard::Keys},
};

/// For the guest to react to the last key, before its screen is read.
const TIME_TO_REACT: Duration = Duration::from_millis(500);

pub(crate) struct ConsoleSession {
    pub guest: Guest,
    pub keys: Keys,
    pub takes_screenshot: bool,
}

impl ConsoleSession {
    /// The request that opens it. Without the second parameter, PVE 8 would take the ticket's constant start for the
    /// VNC password.
    pub(in crate::engine) fn proxy_request(&self) -> Endpoint {
        self.guest.at(&["vncproxy"]).with("websocket", true).with("generate-password", true)
    }

    /// Gives the picture's sizes, and hands the picture itself to the reader.
    pub(in crate::engine) async fn run(
        &self,
        reader: &Reader,
        permit: &WritePermit,
        cancellation: &Cancellation,
    ) -> Result<Value> {
        let cluster = &reader.context.cluster;
        let (_turn, limit) = (cancellation.queue(cluster.console_turn.lock()).await?, cluster.api.timeout());
        let mut viewer = self.open(reader, permit, cancellation).await?;
        if !self.keys.strokes().is_empty() {
            let typing = async {
                for stroke in self.keys.strokes() {
                    viewer.press(stroke).await?;
                }
                if self.takes_screenshot {
                    viewer.pause(TIME_TO_REACT).await?;
                }
                timeout(limit, viewer.refresh()).await.map_err(std::io::Error::from)?
            };
            typing.await.map_err(|cause: vnc::VncError| {
                self.failure(Kind::OutcomeUnknown, &cause).adding(
                    "Some keys or all may have arrived, so look at its screen before you send them again.",
                )
            })?;
        }
        if !self.takes_screenshot {
            return Ok(Value::Null);
        }
        let screen = viewer.into_screen();
        let Screen { width: screen_width, height: screen_height, .. } = screen;
        let encoded = tokio::task::spawn_blocking(move || screen.to_png()).await;
        let Png { bytes, width, height } = encoded
            .unwrap_or_else(|panic| Err(panic.into()))
            .map_err(|cause| self.failure(Kind::Internal, &cause))?;
        reader.attach_image(bytes);
        Ok(
            json!({ "width": width, "height": height, "screen_width": screen_width, "screen_height": screen_height }),
        )
    }

    async fn open(
        &self,
        reader: &Reader,
        permit: &WritePermit,
        cancellation: &Cancellation,
    ) -> Result<Viewer> {
        let api = &reader.context.cluster.api;
        let unopened = |cause: &dyn Display| self.failure(Kind::BadReply, cause).adding("No key was sent.");
        let proxy = reader.write(permit, Method::POST, &self.proxy_request(), cancellation).await?;
        let (Some(port), Some(ticket), Some(password)) =
            (proxy.integer("port"), proxy["ticket"].as_str(), proxy["password"].as_str())
        else {
            return Err(unopened(&"Proxmox gave no port, ticket and password for it"));
        };
        let socket = self.guest.at(&["vncwebsocket"]).with("port", port).with("vncticket", ticket);
        let stream =
            api.websocket(permit, &socket, &reader.redactor.clone().and([ticket.to_owned()])).await?;
        match timeout(api.timeout(), Viewer::connect(stream, password.to_owned())).await {
            Ok(viewer) => viewer.map_err(|cause| unopened(&cause)),
            Err(_) => Err(unopened(&format!("no picture came within {:?} (PROXMOX_TIMEOUT)", api.timeout()))),
        }
    }

    fn failure(&self, kind: Kind, cause: &dyn Display) -> Error {
        Error::new(kind, format!("The console of {} failed: {cause}", self.guest))
    }
}
