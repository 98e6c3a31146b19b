//! The route at which a host takes sealed requests for a node that is not up: `POST /inbox/QUEUE`.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use cloister_crypto::{Name, Sealed};
use cloister_wire::api::{Cause, Problem};
use cloister_wire::limits::{self, size};
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use ureq::Agent;
use ureq::tls::TlsConfig;

use crate::Inbox;

const ROUTE: &str = "/inbox/";
/// Bytes of requests that are on their way in at once.
const ARRIVING: usize = 512 << 20;

/// Answers on `listener` for ever.
pub async fn serve_inbox(listener: TcpListener, store: impl Inbox) {
    let room = Arc::new(Semaphore::new(ARRIVING));
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let (store, room) = (store.clone(), room.clone());
        let service = service_fn(move |request| {
            let taken = take(request, store.clone(), room.clone());
            async { Ok::<Response<Full<Bytes>>, Infallible>(taken.await.unwrap_or_else(Problem::into_response)) }
        });
        tokio::spawn(http1::Builder::new().timer(TokioTimer::new()).serve_connection(TokioIo::new(stream), service));
    }
}

async fn take<B: Default>(
    request: Request<Incoming>,
    store: impl Inbox,
    room: Arc<Semaphore>,
) -> Result<Response<B>, Problem> {
    let queue = request.uri().path().strip_prefix(ROUTE).and_then(|queue| queue.parse::<Name>().ok());
    let queue = queue.filter(|_| request.method() == Method::POST);
    let queue = queue.ok_or_else(|| Cause::NotFound.because(format!("the one route here is POST {ROUTE}QUEUE")))?;
    let length =
        request.body().size_hint().exact().ok_or_else(|| Cause::BadRequest.because("the request needs a length"))?;
    if length > limits::SUBMISSION {
        return Err(Cause::TooLarge.because(format!("the request is over the limit of {}", size(limits::SUBMISSION))));
    }
    let _room = room.try_acquire_many(length as u32).map_err(|_| Cause::Unavailable.because("the host is busy"))?;
    let body = tokio::time::timeout(limits::UPLOAD_TIME, request.into_body().collect()).await.ok().and_then(Result::ok);
    let body = body.ok_or_else(|| Cause::BadRequest.because("the upload stalled or broke off"))?;
    if !store
        .submit(queue, Sealed::from_store(body.to_bytes()))
        .await
        .map_err(|cause| Cause::Unavailable.because(cause))?
    {
        return Err(Cause::OverLimit.because("the host's inbox is full"));
    }
    let mut response = Response::default();
    *response.status_mut() = StatusCode::ACCEPTED;
    Ok(response)
}

/// A client for plain requests, each of which may take so long.
pub(crate) fn agent(time: Duration) -> Agent {
    let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(cloister_link::tls::provider());
    let config = Agent::config_builder().tls_config(tls.build()).timeout_global(Some(time));
    Agent::from(config.timeout_connect(Some(limits::HANDSHAKE_TIME)).http_status_as_error(false).build())
}

/// Leaves a request at the host with this URL. Its answer proves nothing.
pub fn leave_at_inbox(url: &str, queue: Name, submission: &Sealed) -> Result<(), String> {
    let agent = agent(limits::UPLOAD_TIME);
    let sent = agent.post(format!("{}{ROUTE}{queue}", url.trim_end_matches('/'))).send(submission.as_bytes());
    match sent.map_err(|cause| cause.to_string())?.status() {
        StatusCode::ACCEPTED => Ok(()),
        status => Err(format!("it answered {status}")),
    }
}
