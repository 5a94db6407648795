//! Streamable HTTP: the listener, and its bounds on connections.

mod connections;
mod routes;
mod sessions;
mod streams;

use std::{
    convert::Infallible,
    fmt::Display,
    net::{Ipv4Addr, ToSocketAddrs},
    process::ExitCode,
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{sleep, timeout},
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};
use tokio_util::either::Either;

use crate::{
    config::{self, ConfigError, Vars},
    engine::Engines,
    error::quoted,
    launch::Options,
};
use connections::MOST_CONNECTIONS;
use routes::Routes;
pub(super) use sessions::SessionEnd;

/// For a TLS handshake, and for a request's headers. It also ends a connection that is idle.
const TIME_FOR_HEADERS: Duration = Duration::from_secs(15);
const LARGEST_HEADERS: usize = 64 << 10;
const TIME_FOR_LAST_REPLIES: Duration = Duration::from_millis(250);

/// Serves until a signal comes.
pub(super) async fn serve(address: &str, options: &Options) -> Result<ExitCode, ConfigError> {
    let address = match parse_address(address)?.to_socket_addrs().map(Iterator::min) {
        Ok(Some(address)) => address,
        Ok(None) => return Ok(cannot_listen(address, &"that name has no address")),
        Err(cause) => return Ok(cannot_listen(address, &cause)),
    };
    let environment = options.environment().await?;
    if environment.clients.is_empty() {
        let problem = "it needs a client with a key. `proxmoxctl client-key NAME` prints a section for the file of --config";
        return Err(ConfigError::new("--http", problem));
    }
    let (vars, locate) =
        (environment.settings.vars(None), |mistake| environment.settings.locate(mistake, None, None));
    let tls =
        config::http::tls(Vars(&vars)).map_err(locate)?.map(|config| TlsAcceptor::from(Arc::new(config)));
    if tls.is_none() && !address.ip().is_loopback() && !options.http_behind_proxy {
        let problem = "keys would cross the network in the clear. Set http_cert_file and http_key_file, or add \
                       --http-behind-proxy if a reverse proxy adds TLS";
        return Err(ConfigError::new("--http", problem));
    }
    let mut hosts = config::http::hosts(Vars(&vars)).map_err(locate)?;
    let own = if address.is_ipv6() { format!("[{}]", address.ip()) } else { address.ip().to_string() };
    hosts.extend(["localhost", "127.0.0.1", "[::1]", &own].map(str::to_owned));
    let engines = environment.engines_of_clients()?;
    let routes = Arc::new(Routes::new(environment.clients.iter().zip(engines.clone()), &hosts));

    let stop = crate::system::stop_signal();
    let bound = TcpListener::bind(address).await.and_then(|listener| Ok((listener.local_addr()?, listener)));
    let (address, listener) = match bound {
        Ok(bound) => bound,
        Err(cause) => return Ok(cannot_listen(address, &cause)),
    };
    let scheme = if tls.is_some() { "https" } else { "http" };
    eprintln!("proxmox-mcp: serving {scheme}://{address}/mcp");
    tokio::select! {
        () = stop => {}
        () = accept(listener, tls, routes) => {}
    }
    join_all(engines.iter().map(Engines::shut_down)).await;
    sleep(TIME_FOR_LAST_REPLIES).await;
    Ok(ExitCode::SUCCESS)
}

/// As `host:port`. The host is looked up later, since a failure of that is no mistake in the settings.
fn parse_address(text: &str) -> Result<String, ConfigError> {
    let text = text.trim();
    let is_port = |word: &str| word.parse::<u16>().is_ok();
    match text.rsplit_once(':') {
        None if is_port(text) => Ok(format!("{}:{text}", Ipv4Addr::LOCALHOST)),
        Some((host, port)) if !host.is_empty() && !host.contains('/') && is_port(port) => Ok(text.to_owned()),
        _ => {
            let problem = format!("{} is neither a port nor an address such as 0.0.0.0:8443", quoted(text));
            Err(ConfigError::new("--http", problem))
        }
    }
}

/// At boot the address may not exist yet, as when a VPN brings it. systemd's unit tries again after this exit code,
/// and not after that of a mistake in the settings.
fn cannot_listen(address: impl Display, cause: &dyn Display) -> ExitCode {
    eprintln!("proxmox-mcp: --http: cannot listen on {address}: {cause}");
    ExitCode::FAILURE
}

async fn accept(listener: TcpListener, tls: Option<TlsAcceptor>, routes: Arc<Routes>) {
    let room = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    while let Ok(place) = room.clone().acquire_owned().await {
        let Ok((socket, _)) = listener.accept().await else {
            // Out of file descriptors, most likely; some will be free soon.
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        let _ = socket.set_nodelay(true);
        let (tls, routes) = (tls.clone(), routes.clone());
        tokio::spawn(async move {
            let _place = place;
            match tls {
                None => converse(Either::Left(socket), routes).await,
                Some(tls) => {
                    if let Ok(Ok(stream)) = timeout(TIME_FOR_HEADERS, tls.accept(socket)).await {
                        converse(Either::Right(stream), routes).await;
                    }
                }
            }
        });
    }
}

/// A failure is the client's to notice: it sees the connection close.
async fn converse(stream: Either<TcpStream, TlsStream<TcpStream>>, routes: Arc<Routes>) {
    let connection = routes.shares.connection();
    let answer =
        service_fn(|request| async { Ok::<_, Infallible>(routes.answer(request, &connection).await) });
    let _ = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(TIME_FOR_HEADERS)
        .max_buf_size(LARGEST_HEADERS)
        .serve_connection(TokioIo::new(stream), answer)
        .await;
}
