//! One node's connections to the others. Only TLS with the roster at both ends carries a request.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use cloister_crypto::{SecretKey, SigningKey};
use cloister_link::net::{self, Listener, Stream};
use cloister_link::tls;
use cloister_state::Vault;
use cloister_state::lease::TICK;
use cloister_tee::Tee;
use cloister_verify::{Facts, Refusal, Roots};
use cloister_wire::api::{Cause, Problem};
use cloister_wire::attestation::{Binding, Evidence, ReportData};
use cloister_wire::peer::{Card, Greeting, Presence};
use cloister_wire::roster::{ClusterId, Role, Roster};
use cloister_wire::{Format, Origin, Signed, limits, unix_millis};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use http::{Request, Response};
use hyper::body::Incoming;
use hyper::service::service_fn;
use hyper::{client, server};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::{Mutex, RwLock};
use rustls::pki_types::ServerName;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ServerConfig};
use tokio::time::{sleep, timeout};
use tokio_rustls::{LazyConfigAcceptor, StartHandshake, TlsConnector};
use tokio_util::task::TaskTracker;

use crate::greeting::{self, Peer};
use crate::link::{Body, Link, respond};

const DIAL_TIME: Duration = Duration::from_secs(3);
/// A connection is pinged this often, and ends if no answer comes in the second time.
const PINGS: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(8)];
/// Bytes in flight for one stream. The connection's window is as wide as can be, so that no stream holds up another.
const WINDOWS: [u32; 2] = [1 << 20, (1 << 31) - 1];
const STREAMS: u32 = 16_384;
const NEW_EVIDENCE: Duration = Duration::from_secs(3600);

/// Why there is no link to an address.
#[derive(Clone, Debug)]
pub struct Unreachable(pub String);

impl From<Unreachable> for Problem {
    fn from(Unreachable(cause): Unreachable) -> Self {
        Cause::Unavailable.because(cause)
    }
}

type Dial = Shared<BoxFuture<'static, Result<Link, Unreachable>>>;

#[derive(Clone, PartialEq)]
struct Charter {
    roster: Roster,
    cluster: Option<ClusterId>,
}

/// A node as its peers know it.
pub struct Mesh {
    vault: Vault,
    key: SigningKey,
    card: Card,
    evidence: Mutex<Evidence>,
    charter: RwLock<Option<Arc<Charter>>>,
    links: Mutex<HashMap<Origin, Dial>>,
    tls: (Arc<ClientConfig>, Arc<ServerConfig>),
}

fn settings() -> Result<(Arc<ClientConfig>, Arc<ServerConfig>), Box<dyn std::error::Error + Send + Sync>> {
    let own = rcgen::generate_simple_self_signed([])?;
    let key = own.signing_key.serialize_der().try_into()?;
    let certified = CertifiedKey::from_der(vec![own.cert.into()], key, &tls::provider())?;
    let (mut client, mut server) =
        (tls::client_for_attesting()?, tls::server(Arc::new(SingleCertAndKey::from(certified)))?);
    (client.alpn_protocols, server.alpn_protocols) = (vec![tls::PEER.into()], vec![tls::PEER.into()]);
    Ok((client.into(), server.into()))
}

impl Mesh {
    /// A node in that role, which belongs to no cluster yet.
    pub async fn new(tee: Arc<dyn Tee>, vault: Vault, role: Role) -> io::Result<Arc<Self>> {
        let key = SigningKey::from_seed(&SecretKey::generate());
        let card = Card { key: key.public(), node: vault.writer_id(), role };
        let (data, tls) = (ReportData::of_card(&card), settings().map_err(io::Error::other)?);
        let evidence = crate::evidence(&tee, &vault, data).await?.into();
        let mesh = Arc::new(Self { vault, key, card, evidence, charter: None.into(), links: Mutex::default(), tls });
        let (this, clock) = (mesh.clone(), mesh.vault.clock().clone());
        // A timer that is not read takes the time in between for a pause.
        tokio::spawn(async move {
            loop {
                clock.now();
                sleep(TICK).await;
            }
        });
        tokio::spawn(async move {
            loop {
                sleep(NEW_EVIDENCE).await;
                if let Ok(evidence) = crate::evidence(&tee, &this.vault, data).await {
                    *this.evidence.lock() = evidence;
                }
            }
        });
        Ok(mesh)
    }

    /// Its host.
    pub fn vault(&self) -> &Vault {
        &self.vault
    }

    /// Who it is.
    pub fn card(&self) -> &Card {
        &self.card
    }

    /// Its evidence.
    pub fn evidence(&self) -> Evidence {
        self.evidence.lock().clone()
    }

    pub(crate) fn sign<T: Format>(&self, value: &T) -> Signed<T> {
        Signed::new(value, &self.key)
    }

    /// From now on talks to the nodes of `roster`, which must admit this one too. A founder has no cluster yet.
    pub fn adopt(&self, roster: &Roster, cluster: Option<ClusterId>) -> Result<Facts, Refusal> {
        let own = Roots::default().appraise_peer(roster, &self.card, &self.evidence(), unix_millis() / 1000)?;
        let charter = Some(Arc::new(Charter { roster: roster.clone(), cluster }));
        if std::mem::replace(&mut *self.charter.write(), charter.clone()) != charter {
            self.links.lock().clear();
        }
        Ok(own)
    }

    /// The link to whichever node of the roster is at `address`.
    pub async fn link(self: &Arc<Self>, address: &Origin) -> Result<Link, Unreachable> {
        let is_usable = |dial: &Dial| dial.peek().is_none_or(|it| it.as_ref().is_ok_and(|it| !it.sender.is_closed()));
        let dial = {
            let mut links = self.links.lock();
            links.get(address).filter(|dial| is_usable(dial)).cloned().unwrap_or_else(|| {
                links.retain(|_, dial| is_usable(dial));
                let (mesh, to) = (self.clone(), address.clone());
                let dial = async move {
                    let link = timeout(DIAL_TIME, mesh.dial(&to)).await.unwrap_or_else(|late| Err(late.into()));
                    link.map_err(|cause| Unreachable(format!("no link to {to}: {cause}")))
                };
                let dial = dial.boxed().shared();
                // It goes on if this caller leaves.
                tokio::spawn(dial.clone());
                links.insert(address.clone(), dial.clone());
                dial
            })
        };
        dial.await
    }

    async fn dial(&self, address: &Origin) -> io::Result<Link> {
        let charter = self.charter.read().clone().ok_or_else(|| io::Error::other("this node has no roster"))?;
        let name = ServerName::try_from(tls::NAME_FOR_ADDRESSES).map_err(io::Error::other)?;
        let mut stream = TlsConnector::from(self.tls.0.clone()).connect(name, net::dial(address).await?).await?;
        let binding = tls::binding(stream.get_ref().1).map_err(io::Error::other)?;
        let peer = self.greet(&mut stream, binding, true).await?;
        let (card, facts) = peer.admit(&charter.roster).map_err(io::Error::other)?;
        if peer.cluster != charter.cluster && (peer.cluster.is_some() || card.role != Role::Witness) {
            return Err(io::Error::other("it belongs to another cluster"));
        }

        let mut http = client::conn::http2::Builder::new(TokioExecutor::new());
        http.timer(TokioTimer::new())
            .keep_alive_interval(PINGS[0])
            .keep_alive_timeout(PINGS[1])
            .keep_alive_while_idle(true);
        http.initial_stream_window_size(WINDOWS[0]).initial_connection_window_size(WINDOWS[1]);
        http.max_header_list_size(2 * limits::HEADERS as u32).max_concurrent_reset_streams(STREAMS as usize);
        let (sender, connection) = http.handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        Ok(Link { sender, peer: Arc::new((card.clone(), facts.clone())) })
    }

    async fn greet(&self, stream: &mut impl net::Io, binding: Binding, has_dialled: bool) -> io::Result<Peer> {
        let cluster = self.charter.read().as_ref().and_then(|charter| charter.cluster);
        let presence = self.sign(&Presence { binding, has_dialled, cluster });
        let ours = Greeting { card: self.card.clone(), evidence: self.evidence(), presence };
        greeting::exchange(stream, &ours, (binding, !has_dialled)).await
    }

    /// Serves a connection. Once this node has a cluster, `answer` gets only what its admitted nodes ask of it.
    pub async fn serve<F>(&self, start: StartHandshake<Stream>, answer: impl Fn(Arc<Peer>, Request<Incoming>) -> F)
    where
        F: Future<Output = Response<Body>> + Send + 'static,
    {
        let meet = async {
            let mut stream = start.into_stream(self.tls.1.clone()).await.ok()?;
            let binding = tls::binding(stream.get_ref().1).ok()?;
            self.greet(&mut stream, binding, false).await.ok().map(|peer| (stream, Arc::new(peer)))
        };
        let Ok(Some((stream, peer))) = timeout(limits::HANDSHAKE_TIME, meet).await else { return };
        let service = service_fn(|request: Request<Incoming>| {
            let answer = self.check(&peer).map(|()| answer(peer.clone(), request));
            async {
                Ok::<_, Infallible>(match answer {
                    Ok(answer) => answer.await,
                    Err(refusal) => respond(Err(refusal)),
                })
            }
        });
        let mut http = server::conn::http2::Builder::new(TokioExecutor::new());
        http.timer(TokioTimer::new()).keep_alive_interval(PINGS[0]).keep_alive_timeout(PINGS[1]);
        http.initial_stream_window_size(WINDOWS[0]).initial_connection_window_size(WINDOWS[1]);
        http.max_concurrent_streams(STREAMS).max_pending_accept_reset_streams(STREAMS as usize);
        http.max_header_list_size(2 * limits::HEADERS as u32);
        let stranger = async {
            sleep(limits::HANDSHAKE_TIME).await;
            if peer.admitted().is_some() {
                std::future::pending::<()>().await;
            }
        };
        tokio::select! {
            _ = http.serve_connection(TokioIo::new(stream), service) => {}
            () = stranger => {}
        }
    }

    fn check(&self, peer: &Peer) -> Result<(), Problem> {
        let Some(charter) = self.charter.read().clone() else { return Ok(()) };
        peer.admit(&charter.roster).map_err(|refusal| Cause::Forbidden.because(refusal))?;
        let is_ours = peer.cluster == charter.cluster;
        is_ours.then_some(()).ok_or_else(|| Cause::Forbidden.because("this node belongs to another cluster"))
    }

    /// Serves every connection of `listener`, for ever.
    pub async fn listen<F, A>(self: Arc<Self>, listener: Listener, answer: A)
    where
        A: Fn(Arc<Peer>, Request<Incoming>) -> F + Clone + Send + Sync + 'static,
        F: Future<Output = Response<Body>> + Send + 'static,
    {
        let connections = TaskTracker::new();
        loop {
            let (accepted, mesh, answer) = (listener.accept().await, self.clone(), answer.clone());
            match accepted {
                Ok((stream, _)) if connections.len() < limits::CONNECTIONS => drop(connections.spawn(async move {
                    let hello = LazyConfigAcceptor::new(Default::default(), stream);
                    if let Ok(Ok(start)) = timeout(limits::HANDSHAKE_TIME, hello).await {
                        mesh.serve(start, answer).await;
                    }
                })),
                _ => sleep(Duration::from_millis(10)).await,
            }
        }
    }
}
