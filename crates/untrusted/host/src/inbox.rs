//! The route at which a host takes sealed requests for a node that is not up: `POST /inbox/QUEUE`.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use cloister_crypto::{Name, Sealed};
use cloister_wire::api::{Cause, Problem};
use cloister_wire::host::Fault;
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
    let room =
        room.try_acquire_many_owned(length as u32).map_err(|_| Cause::Unavailable.because("the host is busy"))?;
    let body = tokio::time::timeout(limits::UPLOAD_TIME, request.into_body().collect()).await.ok().and_then(Result::ok);
    let body = body.ok_or_else(|| Cause::BadRequest.because("the upload stalled or broke off"))?;
    // The bytes wait for the disk even if their caller hangs up, so their room has to outlast the connection too.
    let kept = tokio::spawn(async move { (store.submit(queue, Sealed::from_store(body.to_bytes())).await, room).0 });
    if !kept.await.unwrap_or(Err(Fault::Unavailable)).map_err(|cause| Cause::Unavailable.because(cause))? {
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

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;
    use tokio::sync::Barrier;

    use super::*;

    /// Meets the test when a write begins, and again before it ends.
    #[derive(Clone)]
    struct SlowDisk(Arc<Barrier>);

    impl Inbox for SlowDisk {
        async fn submit(&self, _: Name, _: Sealed) -> Result<bool, Fault> {
            self.0.wait().await;
            self.0.wait().await;
            Ok(true)
        }

        async fn depth(&self) -> Option<u64> {
            None
        }
    }

    #[tokio::test]
    async fn a_request_keeps_its_room_until_it_is_stored_even_if_its_caller_hangs_up() {
        let (disk, room) = (SlowDisk(Arc::new(Barrier::new(2))), Arc::new(Semaphore::new(10)));
        let ((mut caller, stream), parts) = (tokio::io::duplex(1024), (disk.clone(), room.clone()));
        let service = service_fn(move |request| take::<Full<Bytes>>(request, parts.0.clone(), parts.1.clone()));
        let connection = tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));

        let request = format!("POST {ROUTE}{} HTTP/1.1\r\nContent-Length: 4\r\n\r\nfour", Name([0; 32]));
        caller.write_all(request.as_bytes()).await.unwrap();
        disk.0.wait().await;
        drop(caller);
        assert!(connection.await.unwrap().is_err());
        assert_eq!(room.available_permits(), 6);
        disk.0.wait().await;
        drop(room.acquire_many(10).await.unwrap());
    }
}
