//! The one seam through which a node accepts and makes connections.

use std::io;
use std::net::{IpAddr, SocketAddr};

use cloister_wire::Origin;
use tokio::net::{TcpListener, TcpSocket, TcpStream};

const BACKLOG: u32 = 4096;

/// A connection over a network that the host controls.
pub type Stream = TcpStream;

/// Accepts connections.
pub struct Listener(TcpListener);

impl Listener {
    /// Listens at `address`.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG).map(Self)
    }

    /// Where it listens.
    pub fn address(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    /// The next connection, and the address of ours that it came to.
    pub async fn accept(&self) -> io::Result<(Stream, IpAddr)> {
        let (stream, _) = self.0.accept().await?;
        stream.set_nodelay(true)?;
        let local = stream.local_addr()?.ip().to_canonical();
        Ok((stream, local))
    }
}

/// Connects to `origin`. The name is resolved by the host, so only TLS says who answered.
pub async fn dial(origin: &Origin) -> io::Result<Stream> {
    let stream = TcpStream::connect((origin.host(), origin.port())).await?;
    stream.set_nodelay(true)?;
    Ok(stream)
}
