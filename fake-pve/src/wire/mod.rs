//! The HTTPS listeners, with pveproxy's rules for connections.

mod exchange;
mod login;
mod pbs;
mod reply;
mod request;
pub(crate) mod tls;
mod upload;
mod vnc;
mod websocket;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use axum::Router;
use axum::extract::{Request, State};
use axum::http::{HeaderValue, Method, StatusCode, header};
use axum::response::{IntoResponse, Response};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::emulator::Shared;

const IDLE_TIMEOUT: Duration = Duration::from_secs(5);
const REQUESTS_PER_CONNECTION: u32 = 100;
const MAX_HEADERS: usize = 64;
const READ_BUFFER: usize = 520 << 10;
/// The first byte of a TLS handshake.
const CLIENT_HELLO: u8 = 0x16;

/// Whose API a listener serves.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Product {
    Pve,
    Pbs,
}

pub(crate) async fn serve(
    product: Product,
    listener: TcpListener,
    acceptor: TlsAcceptor,
    shared: Arc<Shared>,
    stop: CancellationToken,
) {
    while let Some(accepted) = stop.run_until_cancelled(listener.accept()).await {
        let Ok((socket, _)) = accepted else {
            // Out of file descriptors, most likely; some will be free soon.
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        match product {
            Product::Pve => shared.state().journal.connections += 1,
            Product::Pbs => shared.state().journal.pbs_connections += 1,
        }
        let hang_up = stop.child_token();
        let connection = Connection {
            product,
            shared: shared.clone(),
            hang_up: hang_up.clone(),
            served: AtomicU32::new(0),
        };
        tokio::spawn(hang_up.run_until_cancelled_owned(converse(socket, acceptor.clone(), connection)));
    }
}

struct Connection {
    product: Product,
    shared: Arc<Shared>,
    /// Closes the socket without another byte.
    hang_up: CancellationToken,
    served: AtomicU32,
}

/// A failure here is the client's to notice: it sees the connection close.
async fn converse(socket: TcpStream, acceptor: TlsAcceptor, connection: Connection) -> std::io::Result<()> {
    socket.set_nodelay(true)?;
    let mut first = [0];
    tokio::time::timeout(IDLE_TIMEOUT, socket.peek(&mut first)).await??;
    if first != [CLIENT_HELLO] {
        return speak_http(socket, Router::new().fallback(redirect_to_https)).await;
    }
    let stream = tokio::time::timeout(IDLE_TIMEOUT, acceptor.accept(socket)).await??;
    speak_http(stream, Router::new().fallback(answer).with_state(Arc::new(connection))).await
}

async fn speak_http(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    router: Router,
) -> std::io::Result<()> {
    http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(IDLE_TIMEOUT)
        .max_headers(MAX_HEADERS)
        .max_buf_size(READ_BUFFER)
        .title_case_headers(true)
        .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router))
        .with_upgrades()
        .await
        .map_err(std::io::Error::other)
}

async fn answer(State(connection): State<Arc<Connection>>, mut request: Request) -> Response {
    let upgrade = websocket::Upgrade::asked_by(&mut request);
    let response = match connection.product {
        Product::Pve => exchange::exchange(&connection.shared, request).await,
        Product::Pbs => pbs::exchange(&connection.shared, request).await,
    };
    let Some(mut response) = response else {
        connection.hang_up.cancel();
        return std::future::pending().await;
    };
    // The backup server has no console, and keeps a connection open after an error too.
    if connection.product == Product::Pbs {
        return response;
    }
    let upgrade = upgrade.filter(|_| response.status() == StatusCode::OK);
    if let Some(switch) = upgrade.and_then(|upgrade| upgrade.grant(&connection.shared, &connection.hang_up)) {
        return switch;
    }
    let served = connection.served.fetch_add(1, Ordering::Relaxed) + 1;
    let close = response.status().as_u16() >= 400 || served >= REQUESTS_PER_CONNECTION;
    let fate = HeaderValue::from_static(if close { "close" } else { "Keep-Alive" });
    response.headers_mut().insert(header::CONNECTION, fate);
    response
}

async fn redirect_to_https(request: Request) -> Response {
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or("localhost");
    let status = if request.method() == Method::GET {
        StatusCode::MOVED_PERMANENTLY
    } else {
        StatusCode::PERMANENT_REDIRECT
    };
    let location = format!("https://{host}{}", request.uri());
    (status, [(header::LOCATION, location), (header::CONNECTION, "close".into())]).into_response()
}
