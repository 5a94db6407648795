//! Turns a request for `vncwebsocket` that the API has accepted into a WebSocket to the VM's console.

use std::sync::Arc;

use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use futures::{SinkExt, StreamExt};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::protocol::{Message, Role};
use tokio_util::sync::CancellationToken;

use crate::emulator::Shared;
use crate::state::console::Proxy;

/// From RFC 6455.
const KEY_SUFFIX: &[u8] = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
/// The most that Proxmox puts in a frame.
const LARGEST_FRAME: usize = 128 << 10;

pub(super) struct Upgrade {
    socket: OnUpgrade,
    accept: String,
    protocol: Option<header::HeaderValue>,
    port: u16,
}

impl Upgrade {
    pub(super) fn asked_by(request: &mut Request) -> Option<Self> {
        let headers = request.headers();
        let is_asked = request.uri().path().ends_with("websocket")
            && headers.get(header::UPGRADE)? == "websocket"
            && headers.get(header::SEC_WEBSOCKET_VERSION)? == "13";
        let key =
            [headers.get(header::SEC_WEBSOCKET_KEY).filter(|_| is_asked)?.as_bytes(), KEY_SUFFIX].concat();
        let (_, port) =
            form_urlencoded::parse(request.uri().query()?.as_bytes()).find(|(name, _)| name == "port")?;
        Some(Self {
            accept: BASE64_STANDARD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, &key)),
            protocol: headers.get(header::SEC_WEBSOCKET_PROTOCOL).cloned(),
            port: port.parse().ok()?,
            socket: hyper::upgrade::on(request),
        })
    }

    pub(super) fn grant(self, shared: &Arc<Shared>, stop: &CancellationToken) -> Option<Response> {
        let proxy = shared.state().consoles.open.remove(&self.port)?;
        tokio::spawn(stop.clone().run_until_cancelled_owned(relay(self.socket, proxy, shared.clone())));
        let headers = [
            (header::CONNECTION, "upgrade"),
            (header::UPGRADE, "websocket"),
            (header::SEC_WEBSOCKET_ACCEPT, &self.accept),
        ];
        let mut response = (StatusCode::SWITCHING_PROTOCOLS, headers).into_response();
        response
            .headers_mut()
            .extend(self.protocol.map(|protocol| (header::SEC_WEBSOCKET_PROTOCOL, protocol)));
        Some(response)
    }
}

/// A failure is the client's to notice: it sees the socket close.
async fn relay(socket: OnUpgrade, proxy: Proxy, shared: Arc<Shared>) {
    let Ok(socket) = socket.await else { return };
    let (mut outgoing, mut incoming) =
        WebSocketStream::from_raw_socket(TokioIo::new(socket), Role::Server, None).await.split();
    let (ours, theirs) = tokio::io::duplex(LARGEST_FRAME);
    let (mut from_vm, mut to_vm) = tokio::io::split(ours);
    let receive = async {
        while let Some(Ok(Message::Binary(bytes))) = incoming.next().await
            && to_vm.write_all(&bytes).await.is_ok()
        {}
        to_vm.shutdown().await
    };
    let send = async {
        let mut frame = vec![0; LARGEST_FRAME];
        while let Ok(length @ 1..) = from_vm.read(&mut frame).await
            && outgoing.send(Message::binary(frame[..length].to_vec())).await.is_ok()
        {}
        drop(from_vm);
        outgoing.close().await
    };
    let _ = tokio::join!(receive, send, super::vnc::serve(theirs, &proxy, &shared));
}
