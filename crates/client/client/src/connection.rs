//! Connections to an attested cluster.

use std::sync::Arc;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use cloister_crypto::{OpeningKey, PublicKey, SigningKey};
use cloister_link::{net, tls};
use cloister_wire::api::{self, AppInfo, header};
use cloister_wire::attestation::{Binding, Introduction};
use cloister_wire::{Format, Label, Origin, Signed, limits};
use http::{HeaderValue, Method, Request, Response};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use serde::de::DeserializeOwned;
use tokio_rustls::TlsConnector;

use crate::body::{self, Body};
use crate::marks::Marks;
use crate::pool::Pool;
use crate::{Cluster, Error, Home, Kind, Result, attest, check_answer};

const PING_EVERY: Duration = Duration::from_secs(20);
const JSON_BYTES: u64 = 256 * limits::MIB;

/// A user, and the cluster that they talk to.
pub struct Client {
    pub(crate) home: Home,
    pub(crate) key: Arc<SigningKey>,
    pub(crate) name: String,
    pub(crate) cluster: Mutex<Cluster>,
    pub(crate) pool: Pool,
}

impl Client {
    /// The user of `home`, and their saved cluster of that name, or else the current one.
    pub fn new(home: Home, name: Option<&str>) -> Result<Self> {
        let (name, cluster) = home.cluster(name)?;
        Ok(Self::with_key(Arc::new(home.key()?), home, (name, cluster)))
    }

    /// The holder of `key`, and a cluster that `home` has under that name.
    pub fn with_key(key: Arc<SigningKey>, home: Home, (name, cluster): (String, Cluster)) -> Self {
        Self { key, home, name, cluster: Mutex::new(cluster), pool: Pool::default() }
    }

    /// What opens results and shares that are sealed to them.
    pub fn opening_key(&self) -> OpeningKey {
        self.key.opening_key()
    }

    /// Their cluster, as it was last attested.
    pub fn saved(&self) -> Cluster {
        self.cluster.lock().clone()
    }

    /// The same user, on another saved cluster.
    pub fn on(&self, name: &str) -> Result<Self> {
        Ok(Self::with_key(self.key.clone(), self.home.clone(), self.home.cluster(Some(name))?))
    }

    /// Connects to a holder of the pinned CA's key. When the pin has expired or fails, attests again.
    pub async fn connect(&self) -> Result<Connection> {
        let cluster = self.cluster.lock().clone();
        if cluster.is_fresh() {
            match self.connect_pinned(cluster.clone()).await {
                Err(Error { kind: Kind::Trust, .. }) => {}
                other => return other,
            }
        }
        let (cluster, _) = attest(&cluster.url, &cluster.policy).await?;
        self.home.save(&self.name, &cluster, false)?;
        *self.cluster.lock() = cluster.clone();
        self.connect_pinned(cluster).await
    }

    pub(crate) async fn connect_pinned(&self, cluster: Cluster) -> Result<Connection> {
        let (sender, binding) = open(&cluster.url, tls::client_pinned(&cluster.ca)).await?;
        let introduction = Signed::new(&Introduction { cluster: cluster.id, binding }, &self.key);
        let caller = HeaderValue::try_from(BASE64_STANDARD.encode(introduction.encode())).map_err(Error::failed)?;
        Ok(Connection { sender, caller, cluster: Arc::new(cluster), key: self.key.clone(), home: self.home.clone() })
    }
}

/// One HTTP/2 connection, which ends inside an attested node. Clones share it.
#[derive(Clone)]
pub struct Connection {
    sender: SendRequest<Body>,
    caller: HeaderValue,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) key: Arc<SigningKey>,
    pub(crate) home: Home,
}

impl Connection {
    /// The cluster at its other end.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// The user's key.
    pub fn user(&self) -> PublicKey {
        self.key.public()
    }

    /// Whether it can take another request: it is open, and its attestation has not expired.
    pub fn is_usable(&self) -> bool {
        !self.sender.is_closed() && self.cluster.is_fresh()
    }

    /// Sends a request as the user. A URI that is only a path gets the cluster's address.
    ///
    /// It carries the marks of the app that its path names, and the answer's marks are kept.
    pub async fn send(&self, request: Request<Body>) -> Result<Response<Incoming>> {
        self.send_about(api::app_in(request.uri().path()).0.parse().ok(), request).await
    }

    async fn send_about(&self, app: Option<Label>, mut request: Request<Body>) -> Result<Response<Incoming>> {
        if request.uri().authority().is_none() {
            *request.uri_mut() = format!("{}{}", self.cluster.url, request.uri()).parse().map_err(Error::usage)?;
        }
        request.headers_mut().insert(header::CALLER, self.caller.clone());
        let marks = app.map(|app| Marks::read(&self.home, self.cluster.id, &app)).transpose()?;
        marks.iter().for_each(|marks| marks.attach(request.headers_mut()));
        let response = self.sender.clone().send_request(request).await.map_err(Error::broken)?;
        if let Some(marks) = marks {
            marks.keep(response.headers()).await?;
        }
        Ok(response)
    }

    /// Asks one of the platform's routes, for an answer of at most `limit` bytes.
    pub async fn ask(&self, method: Method, route: &str, body: Body, limit: u64) -> Result<Bytes> {
        let request = Request::builder().method(method).uri(format!("{}{route}", api::PREFIX));
        let response = self.send(request.body(body).map_err(Error::usage)?).await?;
        collect(check_answer(response).await?, limit).await
    }

    /// Sends a signed change of `app`.
    pub(crate) async fn post_change(&self, app: &Label, body: Body) -> Result<AppInfo> {
        let request = Request::post(format!("{}changes", api::PREFIX)).body(body).map_err(Error::usage)?;
        parse(&collect(check_answer(self.send_about(Some(app.clone()), request).await?).await?, JSON_BYTES).await?)
    }

    /// [`Self::ask`], for a GET whose answer is JSON.
    pub async fn get<T: DeserializeOwned>(&self, route: &str) -> Result<T> {
        parse(&self.ask(Method::GET, route, body::empty(), JSON_BYTES).await?)
    }
}

pub(crate) fn parse<T: DeserializeOwned>(answer: &[u8]) -> Result<T> {
    serde_json::from_slice(answer).map_err(|cause| Error::failed(format!("the node's answer is unclear: {cause}")))
}

/// Makes a TLS connection and starts HTTP/2 on it. A certificate that fails is an error of trust.
pub(crate) async fn open(
    url: &Origin,
    config: Result<ClientConfig, rustls::Error>,
) -> Result<(SendRequest<Body>, Binding)> {
    let connector = TlsConnector::from(Arc::new(config.map_err(Error::trust)?));
    let name = if url.host().parse::<std::net::IpAddr>().is_ok() { tls::NAME_FOR_ADDRESSES } else { url.host() };
    let name = ServerName::try_from(name.to_owned()).map_err(|cause| Error::usage(format!("{url}: {cause}")))?;
    let handshake = async {
        let stream = net::dial(url).await.map_err(|cause| Error::network(format!("cannot reach {url}: {cause}")))?;
        connector.connect(name, stream).await.map_err(|cause| {
            let message = format!("no TLS connection to {url}: {cause}");
            match cause.get_ref().and_then(|cause| cause.downcast_ref()) {
                Some(rustls::Error::InvalidCertificate(_)) => Error::trust(message),
                _ => Error::network(message),
            }
        })
    };
    let late = |_| Error::network(format!("{url} did not answer in time"));
    let stream = tokio::time::timeout(limits::HANDSHAKE_TIME, handshake).await.map_err(late)??;
    let binding = tls::binding(stream.get_ref().1).map_err(Error::failed)?;

    let mut http = Builder::new(TokioExecutor::new());
    http.timer(TokioTimer::new()).keep_alive_interval(PING_EVERY).keep_alive_timeout(limits::IDLE_TIME);
    // Each stream has a window of its own, so that one which is not read holds up no other.
    http.initial_connection_window_size(1 << 30).max_header_list_size(2 * limits::HEADERS as u32);
    let (sender, connection) = http.handshake(TokioIo::new(stream)).await.map_err(Error::broken)?;
    tokio::spawn(connection);
    Ok((sender, binding))
}

pub(crate) async fn collect(response: Response<Incoming>, limit: u64) -> Result<Bytes> {
    let body = Limited::new(response.into_body(), limit as usize).collect().await;
    Ok(body.map_err(|cause| Error::broken(&*cause))?.to_bytes())
}
