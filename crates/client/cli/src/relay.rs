//! Carries plain HTTP from loopback to an attested cluster.
//!
//! The relay calls as its user, so it guards against the ways in which a web page could borrow that
//! right: from another site, from a foreign name that resolves to loopback, and from another owner's
//! app, which the relay itself would serve from the same origin as the user's.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use cloister_client::{Callee, Client, Connection, Error, Kind, Result, body};
use cloister_wire::api::{self, Cause, Problem, header};
use cloister_wire::{AppId, Label, limits, openwhisk};
use http::header::{HOST, ORIGIN};
use http::{HeaderMap, HeaderValue, Method, Request, Response, Uri};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::{Body, Incoming};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Mutex;

use crate::carriers::{Carrier, Carriers};
use crate::output::note;

const FROM_A_BROWSER: &str = "sec-fetch-site";
/// Local connections that share one to the cluster.
const SHARING: usize = 16;
/// Bytes in the body of a request that shares a connection. It is sent whole, and so can hold up no other.
const SHORT: u64 = 64 << 10;

/// Listens at `address`, which must be on loopback.
pub async fn bind(address: SocketAddr) -> Result<(TcpListener, SocketAddr)> {
    if !address.ip().is_loopback() {
        let refusal = format!("{address} is not on loopback, and this command speaks plain HTTP in your name");
        return Err(Error::usage(refusal).help(format!("pass --listen 127.0.0.1:{}", address.port())));
    }
    crate::local::bind("--listen", address).await
}

pub async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) if stream.set_nodelay(true).is_ok() => return stream,
            // Out of descriptors, most likely, which a moment may cure.
            _ => tokio::time::sleep(Duration::from_millis(50)).await,
        }
    }
}

pub async fn serve(listener: TcpListener, client: Arc<Client>) -> Infallible {
    let (carriers, mut count) = (Carriers::new(client, SHARING, false), 0_u64);
    loop {
        let stream = accept(&listener).await;
        count += 1;
        let relay = Mutex::new(Relay { carriers: carriers.clone(), name: count.into(), apps: HashMap::new() });
        tokio::spawn(async move {
            let service = hyper::service::service_fn(|request| async {
                Ok::<_, Infallible>(match relay.lock().await.forward(request).await {
                    Ok(response) => response.map(Either::Left),
                    Err(problem) => problem.into_response::<Full<Bytes>>().map(Either::Right),
                })
            });
            let mut http = http1::Builder::new();
            http.timer(TokioTimer::new()).header_read_timeout(limits::IDLE_TIME);
            // Far more than a node takes would end the connection that others share.
            http.max_header_size(limits::HEADERS as usize);
            let _ = http.serve_connection(TokioIo::new(stream), service).await;
        });
    }
}

/// One local connection.
struct Relay {
    carriers: Arc<Carriers>,
    /// By this a node keeps its reused instances from those of the others.
    name: HeaderValue,
    /// For each app: a place on a carrier for short requests, and a connection of its own for the rest.
    apps: HashMap<(Label, bool), Way>,
}

type Way = (Option<Arc<Carrier>>, Callee);

impl Relay {
    async fn forward(&mut self, mut request: Request<Incoming>) -> Result<Response<Incoming>, Problem> {
        if !is_local(request.headers()) {
            return Err(Cause::Forbidden.because("the proxy takes requests only from programs and pages on loopback"));
        }
        if request.uri().path().starts_with(openwhisk::PREFIX) && !self.is_shadowed().await {
            openwhisk::translate(&mut request)?;
        }
        let app = app_of(&request)?;
        let (head, body) = request.into_parts();
        let is_short = body.size_hint().exact().is_some_and(|bytes| bytes <= SHORT);
        let body = match is_short {
            true => body::full(body.collect().await.map_err(|cause| Cause::BadRequest.because(cause))?.to_bytes()),
            false => body.map_err(io::Error::other).boxed_unsync(),
        };
        let mut request = Request::from_parts(head, body);
        request.headers_mut().remove(HOST);
        let name = match request.headers().get(header::CLIENT) {
            // Its client is a proxy too.
            Some(theirs) => HeaderValue::from_bytes(&[self.name.as_bytes(), b"/", theirs.as_bytes()].concat()),
            None => Ok(self.name.clone()),
        };
        request.headers_mut().insert(header::CLIENT, name.map_err(|cause| Cause::BadRequest.because(cause))?);
        *request.uri_mut() = request.uri().path_and_query().cloned().map(Uri::from).unwrap_or_default();
        *request.version_mut() = http::Version::HTTP_2;

        let is_browser = request.headers().contains_key(FROM_A_BROWSER);
        let allow = |upstream: &Connection, id| match is_browser && id != AppId::new(&upstream.user(), &app) {
            true => Err(Cause::Forbidden.because("the proxy shows a browser only your own apps").into()),
            false => Ok(()),
        };
        let (Self { carriers, apps, .. }, way) = (self, (app.clone(), is_short));
        let call = async {
            let is_open = |(_, callee): &&mut Way| callee.open.as_ref().is_some_and(|it| it.0.is_usable());
            if let Some((_, callee)) = apps.get_mut(&way).filter(is_open) {
                return carriers.client.call(callee, request, allow).await;
            }
            let (carrier, open) = if is_short { Some(Box::pin(carriers.board(&app)).await?) } else { None }.unzip();
            let callee = Callee { app: app.clone(), owner: None, open };
            let (_, callee) = apps.entry(way).insert_entry((carrier, callee)).into_mut();
            Box::pin(carriers.client.call(callee, request, allow)).await
        };
        call.await.map_err(|error: Error| {
            if error.kind == Kind::Trust {
                note(format!("error: {error}"));
            }
            let unreached = if error.kind == Kind::Trust { Cause::Tampered } else { Cause::Unavailable };
            error.cause.unwrap_or(unreached).because(error)
        })
    }

    /// Whether an app has the paths of OpenWhisk's routes for itself.
    async fn is_shadowed(&self) -> bool {
        let Ok(app) = openwhisk::SHADOWING_APP.parse() else { return false };
        let known =
            self.apps.values().find_map(|(_, callee)| callee.open.as_ref()).filter(|(open, _)| open.is_usable());
        let described = match known {
            Some((open, _)) => open.describe(&app).await,
            None => async { self.carriers.client.connect().await?.describe(&app).await }.await,
        };
        !described.is_err_and(|error| error.cause == Some(Cause::NotFound))
    }
}

/// The app that a request is for. Of the platform's routes, only those for receipts and activations are carried.
fn app_of(request: &Request<Incoming>) -> Result<Label, Problem> {
    let path = request.uri().path();
    let (app, rest) = api::app_in(path);
    match path.starts_with(api::PREFIX).then(|| Vec::from_iter(rest.split('/'))).as_deref() {
        None | Some(["actions" | "activations", ..]) => {}
        Some(["receipts", _]) if request.method() == Method::GET => {}
        Some(_) => return Err(Cause::Forbidden.because("the proxy carries only calls and their receipts")),
    }
    app.parse().map_err(|_| Cause::NotFound.because("there is no such app; call /APP/FUNCTION"))
}

fn is_local(headers: &HeaderMap) -> bool {
    let on_loopback = |value: &HeaderValue| {
        let uri = Uri::try_from(value.as_bytes()).unwrap_or_default();
        let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
        host.eq_ignore_ascii_case("localhost") || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    };
    let not_cross_site = || headers.get(FROM_A_BROWSER).is_none_or(|site| site != "cross-site");
    headers.get(HOST).is_none_or(on_loopback) && headers.get(ORIGIN).map_or_else(not_cross_site, on_loopback)
}
