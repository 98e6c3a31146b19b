//! The one seam through which a node accepts and makes connections.
//!
//! A node uses TCP where it has a network. In a Nitro enclave it has only numbered channels to its
//! host, which relays each connection.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::OnceLock;

use cloister_wire::Origin;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UnixListener, UnixStream};
use tokio_vsock::{VMADDR_CID_ANY, VsockAddr, VsockListener, VsockStream};

const BACKLOG: u32 = 4096;
/// The port at which a node waits for its host.
pub const HOST_PORT: u16 = 7000;
/// The channel on which a host relays callers to its node.
pub const CALLER_PORT: u16 = 7001;
/// The channel on which a node asks its host for a connection.
pub const EGRESS_PORT: u16 = 7002;
/// What a request for a connection starts with. The origin's length in a byte and its text follow.
const EGRESS_VERSION: u8 = 1;

static RELAY: OnceLock<Channels> = OnceLock::new();

/// Any byte stream.
pub trait Io: AsyncRead + AsyncWrite + Send + Sync + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Io for T {}

/// A connection over a network that the host controls.
pub type Stream = Box<dyn Io>;

/// Where a node that runs apart from its host meets it.
#[derive(Clone, Debug)]
pub enum Door {
    /// The node listens at this address, and has a network of its own.
    Tcp(SocketAddr),
    /// The node has only these channels.
    Relayed(Channels),
}

/// Numbered channels between a node and its host.
#[derive(Clone, Debug)]
pub enum Channels {
    /// Vsock, with the other side's context id.
    Vsock(u32),
    /// Unix sockets in this folder, each named by its number.
    Unix(PathBuf),
}

impl std::str::FromStr for Door {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let door = match text.split_once(':') {
            Some(("vsock", peer)) => peer.parse().ok().map(|peer| Self::Relayed(Channels::Vsock(peer))),
            Some(("unix", folder)) => Some(Self::Relayed(Channels::Unix(folder.into()))),
            _ => text.parse().ok().map(Self::Tcp),
        };
        door.ok_or("expected IP:PORT, vsock:CID or unix:DIR")
    }
}

impl Door {
    /// The node's side.
    pub fn listen(&self) -> io::Result<Listener> {
        match self {
            Self::Tcp(address) => Listener::bind(*address),
            Self::Relayed(channels) => channels.listen(HOST_PORT),
        }
    }

    /// The host's side.
    pub async fn connect(&self) -> io::Result<Stream> {
        match self {
            Self::Tcp(address) => prompt(TcpStream::connect(address).await?),
            Self::Relayed(channels) => channels.connect(HOST_PORT).await,
        }
    }
}

impl Channels {
    /// Waits on one channel.
    pub fn listen(&self, port: u16) -> io::Result<Listener> {
        Ok(match self {
            Self::Vsock(_) => Listener::Vsock(VsockListener::bind(VsockAddr::new(VMADDR_CID_ANY, port.into()))?),
            Self::Unix(folder) => {
                let path = folder.join(port.to_string());
                let _ = std::fs::remove_file(&path);
                Listener::Unix(UnixListener::bind(path)?)
            }
        })
    }

    /// Opens a stream on one channel.
    pub async fn connect(&self, port: u16) -> io::Result<Stream> {
        Ok(match self {
            Self::Vsock(peer) => Box::new(VsockStream::connect(VsockAddr::new(*peer, port.into())).await?),
            Self::Unix(folder) => Box::new(UnixStream::connect(folder.join(port.to_string())).await?),
        })
    }

    /// Has every later [`dial`] of this process go through the host.
    pub fn relay_egress(self) {
        let _ = RELAY.set(self);
    }
}

/// Accepts connections.
#[expect(missing_docs, reason = "each variant is a kind of socket")]
pub enum Listener {
    Tcp(TcpListener),
    Vsock(VsockListener),
    Unix(UnixListener),
}

impl Listener {
    /// Listens at `address`.
    pub fn bind(address: SocketAddr) -> io::Result<Self> {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG).map(Self::Tcp)
    }

    /// Where it listens, if that is on a network.
    pub fn address(&self) -> Option<SocketAddr> {
        if let Self::Tcp(listener) = self { listener.local_addr().ok() } else { None }
    }

    /// The next connection, and the address of ours that it came to. A channel has the unspecified one.
    pub async fn accept(&self) -> io::Result<(Stream, IpAddr)> {
        Ok(match self {
            Self::Tcp(listener) => {
                let (stream, _) = listener.accept().await?;
                let local = stream.local_addr()?.ip().to_canonical();
                (prompt(stream)?, local)
            }
            Self::Vsock(listener) => (Box::new(listener.accept().await?.0), [0; 4].into()),
            Self::Unix(listener) => (Box::new(listener.accept().await?.0), [0; 4].into()),
        })
    }
}

fn prompt(stream: TcpStream) -> io::Result<Stream> {
    stream.set_nodelay(true)?;
    Ok(Box::new(stream))
}

/// Connects to `origin`. The name is resolved by the host, so only TLS says who answered.
pub async fn dial(origin: &Origin) -> io::Result<Stream> {
    let Some(channels) = RELAY.get() else { return prompt(TcpStream::connect((origin.host(), origin.port())).await?) };
    let (mut stream, origin) = (channels.connect(EGRESS_PORT).await?, origin.to_string());
    let length = u8::try_from(origin.len()).map_err(io::Error::other)?;
    stream.write_all(&[&[EGRESS_VERSION, length], origin.as_bytes()].concat()).await?;
    Ok(stream)
}

/// The host's side of a relayed [`dial`]: reads which origin the node asks for.
pub async fn wanted_origin(stream: &mut Stream) -> io::Result<Origin> {
    let [EGRESS_VERSION, length] = stream.read_u16().await?.to_be_bytes() else {
        return Err(io::ErrorKind::InvalidData.into());
    };
    let mut origin = vec![0; length.into()];
    stream.read_exact(&mut origin).await?;
    String::from_utf8_lossy(&origin).parse().map_err(io::Error::other)
}
