//! A WebSocket of the API, as a stream of bytes.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use futures::{SinkExt, StreamExt};
use reqwest::{StatusCode, Upgraded, header};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::protocol::{Message, Role, WebSocketConfig},
};

use super::{Api, Method, Redactor, Resend, failure::Failure};
use crate::{engine::gate::WritePermit, error::Result, pve::Endpoint};

/// Proxmox's frames have 128 KiB at most.
const LARGEST_MESSAGE: usize = 4 << 20;
const BUFFER: usize = 64 << 10;

impl Api {
    /// Opens it with the token and the trust of any other request. Dropping the stream closes it.
    pub(crate) async fn websocket(
        &self,
        _: &WritePermit,
        endpoint: &Endpoint,
        redactor: &Redactor,
    ) -> Result<DuplexStream> {
        let (path, params) = Self::check(endpoint)?;
        let client = self.client().await?;
        let opened = self.at_any_address(Resend::Never, |base| {
            let request = client
                .get(format!("{base}/api2/json{path}?{params}"))
                .header(header::CONNECTION, "Upgrade")
                .header(header::UPGRADE, "websocket")
                .header(header::SEC_WEBSOCKET_VERSION, "13")
                .header(header::SEC_WEBSOCKET_PROTOCOL, "binary")
                .header(header::SEC_WEBSOCKET_KEY, BASE64_STANDARD.encode(uuid::Uuid::new_v4()));
            async {
                let response = request.send().await.map_err(Failure::from_transport)?;
                match response.status() {
                    StatusCode::SWITCHING_PROTOCOLS => {
                        response.upgrade().await.map_err(Failure::from_transport)
                    }
                    StatusCode::OK => Err(Failure::Unreadable(
                        "no WebSocket, as when a proxy in front of Proxmox drops the Upgrade header"
                            .to_owned(),
                    )),
                    _ => Err(Failure::from_status(&response, &[], self.connection.product)),
                }
            }
        });
        let socket = opened
            .await
            .map_err(|failure| self.explain(failure.without(redactor), &Method::GET, endpoint, false))?;
        let (ours, theirs) = tokio::io::duplex(BUFFER);
        tokio::spawn(relay(socket, theirs));
        Ok(ours)
    }
}

/// Ends when either side does. Whoever reads the stream sees that as its end.
async fn relay(socket: Upgraded, stream: DuplexStream) {
    let limits = WebSocketConfig::default()
        .max_message_size(Some(LARGEST_MESSAGE))
        .max_frame_size(Some(LARGEST_MESSAGE));
    let (mut outgoing, mut incoming) =
        WebSocketStream::from_raw_socket(socket, Role::Client, Some(limits)).await.split();
    let (mut reader, mut writer) = tokio::io::split(stream);
    let receive = async {
        while let Some(Ok(message)) = incoming.next().await {
            if message.is_binary() && writer.write_all(&message.into_data()).await.is_err() {
                break;
            }
        }
    };
    let send = async {
        let mut bytes = Vec::with_capacity(BUFFER);
        while let Ok(1..) = reader.read_buf(&mut bytes).await
            && outgoing.send(Message::binary(bytes.clone())).await.is_ok()
        {
            bytes.clear();
        }
    };
    tokio::select! { () = receive => {}, () = send => {} }
}
