//! All that differs between Unix and Windows.

use std::{io, path::Path};

use tokio::io::DuplexStream;

/// Joins a console's client to the Unix socket of a real QEMU.
#[cfg(unix)]
pub(crate) async fn relay_to_socket(mut client: DuplexStream, socket: &Path) -> io::Result<()> {
    let mut qemu = tokio::net::UnixStream::connect(socket).await?;
    tokio::io::copy_bidirectional(&mut client, &mut qemu).await.map(drop)
}

#[cfg(windows)]
pub(crate) async fn relay_to_socket(_: DuplexStream, socket: &Path) -> io::Result<()> {
    let message = format!("{} is a Unix socket, which cannot be used on Windows", socket.display());
    Err(io::Error::new(io::ErrorKind::Unsupported, message))
}
