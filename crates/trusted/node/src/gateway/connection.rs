//! One caller's connection: its handshake, its HTTP, who is on it, and when it has idled too long.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use cloister_crypto::{Digest, PublicKey};
use cloister_link::{net, tls};
use cloister_runtime::Spares;
use cloister_wire::api::{self, Cause, Problem, header};
use cloister_wire::attestation::{Binding, Introduction};
use cloister_wire::manifest::Access;
use cloister_wire::{Format, Signed, limits, openwhisk, session};
use http::{HeaderMap, HeaderValue, Request, Response};
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, sleep, timeout, timeout_at};
use tokio_rustls::LazyConfigAcceptor;

use super::bodies::{Reply, Unread};
use super::domains::{self, Visitor};
use super::{Gateway, call, peers, routes, sessions};
use crate::callers::{Chain, Identity, Proof};
use crate::worker::Release;

/// Bytes of request bodies that one HTTP/2 stream, and below one connection, may have in flight.
const STREAM_WINDOW: u32 = 512 << 10;
/// With more, uploads that wait would hold up no other. But `h2` lets one stream's tiny frames take half of this.
const CONNECTION_WINDOW: u32 = 4 << 20;
/// How long a closing connection goes on reading, so that a reset does not destroy its last answer.
const LINGER: Duration = Duration::from_secs(2);
/// How often within [`limits::IDLE_TIME`] a connection is looked at. That spares each request a reading of the clock.
const IDLE_LOOKS: u32 = 12;

pub struct Connection {
    pub gateway: Arc<Gateway>,
    pub binding: Binding,
    /// Whether it ends at another worker, which has passed one request on.
    pub is_elsewhere: bool,
    pub spares: Arc<Spares>,
    /// The certificates that its caller has shown.
    pub chain: Option<Chain>,
    /// What would go on from its last audited request, and so needs no entry of its own.
    pub audited: Mutex<Option<Digest>>,
    /// The last introduction that passed, so that its signature is checked once.
    caller: Mutex<Option<(HeaderValue, PublicKey)>>,
    activity: Arc<Activity>,
}

/// What a connection shares with the sealed requests that it carries.
#[derive(Default)]
struct Activity {
    /// Requests and functions at work.
    busy: AtomicUsize,
    progressed: AtomicBool,
}

/// Keeps a connection from counting as idle.
pub struct Busy(Arc<Connection>);

impl Drop for Busy {
    fn drop(&mut self) {
        self.0.note_progress();
        self.0.activity.busy.fetch_sub(1, Relaxed);
    }
}

pub async fn serve(gateway: Arc<Gateway>, stream: net::Stream, local: IpAddr) {
    let deadline = Instant::now() + limits::HANDSHAKE_TIME;
    let hello = timeout_at(deadline, LazyConfigAcceptor::new(Default::default(), stream));
    let Ok(Ok(start)) = Box::pin(hello).await else { return };
    if start.client_hello().alpn().into_iter().flatten().any(|protocol| protocol == tls::PEER) {
        return Box::pin(peers::serve(gateway, start)).await;
    }
    let address = || gateway.public_ip.unwrap_or(local).to_string();
    let host = start.client_hello().server_name().map_or_else(address, String::from);
    let visitor = gateway.visitor(&start.client_hello());
    let handshake = async { start.into_stream(visitor.settings(&gateway, &host).await?).await.ok() };
    let Ok(Some(mut stream)) = Box::pin(timeout_at(deadline, handshake)).await else { return };
    let site = match visitor {
        Visitor::Authority(_) => return drop(timeout(LINGER, stream.shutdown()).await),
        Visitor::Site(site) => Some(site),
        Visitor::Cluster => None,
    };
    let session = stream.get_ref().1;
    let (Ok(binding), h2) = (tls::binding(session), session.alpn_protocol() == Some(tls::H2)) else { return };
    let chain = session.peer_certificates().and_then(|all| Chain::new(all.into()));
    let connection = Connection::new(gateway, (binding, chain), false);

    let service = service_fn(|request| domains::answer(connection.clone(), site.clone(), request));
    let io = TokioIo::new(&mut stream);
    if h2 {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.max_concurrent_streams(limits::STREAMS).max_header_list_size(limits::HEADERS as u32);
        builder.initial_stream_window_size(STREAM_WINDOW).initial_connection_window_size(CONNECTION_WINDOW);
        connection
            .supervise(Box::pin(builder.serve_connection(io, service)).as_mut(), |http| http.graceful_shutdown())
            .await;
    } else {
        let mut builder = http1::Builder::new();
        builder
            .max_buf_size(limits::HEADERS as usize)
            .max_header_size(limits::HEADERS as usize)
            .header_read_timeout(None);
        connection
            .supervise(Box::pin(builder.serve_connection(io, service)).as_mut(), |http| http.graceful_shutdown())
            .await;
    }
    let linger = async {
        stream.shutdown().await?;
        tokio::io::copy(stream.get_mut().0, &mut tokio::io::sink()).await
    };
    let _ = timeout(LINGER, linger).await;
}

impl Connection {
    pub fn new(gateway: Arc<Gateway>, (binding, chain): (Binding, Option<Chain>), is_elsewhere: bool) -> Arc<Self> {
        let (spares, audited, caller, activity) = Default::default();
        Arc::new(Self { gateway, binding, is_elsewhere, spares, chain, audited, caller, activity })
    }

    /// For one sealed request that has come over `outer`, of whose caller it believes nothing.
    pub fn within(outer: &Self, binding: Binding) -> Arc<Self> {
        let (gateway, activity) = (outer.gateway.clone(), outer.activity.clone());
        let (is_elsewhere, spares, chain, audited, caller) = Default::default();
        Arc::new(Self { gateway, binding, is_elsewhere, spares, chain, audited, caller, activity })
    }

    /// Every request starts here. This finds its worker, checks its marks, and hands it to a route or a call.
    pub async fn answer(self: Arc<Self>, mut request: Request<Incoming>) -> Result<Response<Reply>, Infallible> {
        if request.uri().path().starts_with(openwhisk::PREFIX)
            // Where there are other owners, one could take these paths, and the keys that are sent to them.
            && self.gateway.keeper.cluster().roster().owner.is_some()
            && self.gateway.keeper.app(openwhisk::SHADOWING_APP).is_none()
            && let Err(refusal) = openwhisk::translate(&mut request)
        {
            return Ok(refusal.into_response());
        }
        let (_busy, uri) = (self.busy(), request.uri().clone());
        let route = uri.path().strip_prefix(api::PREFIX);
        if let Some(rest) = route.and_then(|route| route.strip_prefix(session::ROUTE)) {
            return Ok(sessions::answer(&self, rest, request).await);
        }
        let (app, rest) = api::app_in(uri.path());
        let mut is_ready = Ok(());
        if self.gateway.worker.tenure.is_some() {
            match Box::pin(peers::find_home(&self, route, (app, rest))).await {
                Ok(Some(home)) => return Ok(Box::pin(peers::forward(&self, home, request)).await),
                found => is_ready = found.map(drop),
            }
        }
        // What has been answered can still be asked about.
        if is_ready.is_ok() && !(route.is_some() && (rest.is_empty() || rest.starts_with("receipts/"))) {
            is_ready = self.gateway.worker.await_passage(app).await;
        }
        if let Err(refusal) =
            if is_ready.is_ok() { self.gateway.check_marks(app, request.headers()).await } else { is_ready }
        {
            drop(Unread(Some(request.into_body())));
            return Ok(refusal.into_response());
        }
        let answer = match route {
            Some(_) => Box::pin(routes::answer(&self, request)).await,
            None => call::answer(&self, request.map(|body| Unread(Some(body)))).await,
        };
        let mut response = answer.unwrap_or_else(Problem::into_response);
        response.body_mut().report_to(&self);
        self.gateway.add_marks(app, &mut response);
        if self.is_elsewhere && self.gateway.worker.release_of(app).is_some_and(|it| !it.tenant.state.leads()) {
            response.headers_mut().insert(header::MISROUTED, HeaderValue::from_static("1"));
        }
        Ok(response)
    }

    /// Serves until the caller leaves, the node closes, or nothing has happened for too long.
    async fn supervise<H: Future>(&self, mut http: Pin<&mut H>, close: fn(Pin<&mut H>)) {
        let closing = self.gateway.close_connections.child_token();
        let mut idle = pin!(async {
            let mut quiet = 0;
            while quiet < IDLE_LOOKS {
                sleep(limits::IDLE_TIME / IDLE_LOOKS).await;
                let is_active = self.activity.progressed.swap(false, Relaxed) || self.activity.busy.load(Relaxed) > 0;
                quiet = if is_active { 0 } else { quiet + 1 };
            }
        });
        tokio::select! {
            biased;
            _ = &mut http => return,
            () = closing.cancelled() => {}
            () = &mut idle => {}
        }
        close(http.as_mut());
        let _ = timeout(LINGER, http).await;
    }

    pub fn busy(self: &Arc<Self>) -> Busy {
        self.activity.busy.fetch_add(1, Relaxed);
        Busy(self.clone())
    }

    pub fn note_progress(&self) {
        self.activity.progressed.store(true, Relaxed);
    }

    /// The key that the request proves, if it claims one.
    pub fn caller(&self, headers: &HeaderMap) -> Result<Option<PublicKey>, Problem> {
        let Some(claim) = headers.get(header::CALLER) else { return Ok(None) };
        if let Some((_, key)) = self.caller.lock().as_ref().filter(|(known, _)| known == claim) {
            return Ok(Some(*key));
        }
        let expected = Introduction { cluster: self.gateway.keeper.cluster().id(), binding: self.binding };
        let signed = BASE64_STANDARD.decode(claim).ok().and_then(|bytes| Signed::<Introduction>::decode(&bytes).ok());
        let proven = signed.and_then(|signed| signed.verify().ok()).filter(|proven| proven.value == expected);
        let key = proven
            .ok_or_else(|| Cause::Unauthenticated.because("the caller's signature is not for this connection"))?
            .signer;
        *self.caller.lock() = Some((claim.clone(), key));
        Ok(Some(key))
    }

    /// The key that the request has to prove.
    pub fn known_caller(&self, headers: &HeaderMap) -> Result<PublicKey, Problem> {
        let advice = "only the owner may do this: use the `cloister` command, or `cloister proxy` for other clients";
        self.caller(headers)?.ok_or_else(|| Cause::Unauthenticated.because(advice))
    }

    /// Checks that the request may call `release`. Gives who it is, if the app admits callers by name.
    pub async fn authorise(&self, release: &Release, headers: &HeaderMap) -> Result<Option<Arc<Identity>>, Problem> {
        match release.access() {
            Access::Public => Ok(None),
            Access::Owner => release.check_owner(self.known_caller(headers)?).map(|()| None),
            Access::Keys => {
                let proof = Proof { key: self.caller(headers)?, chain: self.chain.as_ref(), headers };
                release.tenant.callers.identify(&release.app, proof).await.map(Some)
            }
        }
    }
}
