//! Requests and answers on a connection to an admitted node.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use cloister_state::Silence;
use cloister_verify::Facts;
use cloister_wire::api::{Cause, Problem, header};
use cloister_wire::attestation::Binding;
use cloister_wire::peer::Card;
use cloister_wire::{Format, limits};
use http::header::CONNECTION;
use http::{HeaderValue, Method, Request, Response, Uri};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::client::conn::http2::SendRequest;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// The body of anything that a node sends another.
pub type Body = UnsyncBoxBody<Bytes, Box<dyn std::error::Error + Send + Sync>>;
/// An encoded answer, or why there is none.
pub type Reply = Result<Vec<u8>, Problem>;

#[derive(Serialize, Deserialize)]
struct Answer<T>(Result<T, Problem>);

impl<T: Serialize + DeserializeOwned> Format for Answer<T> {
    const NAME: &'static str = "peer answer";
}

/// Encodes an answer.
pub fn reply<T: Serialize + DeserializeOwned>(value: T) -> Reply {
    Ok(Answer(Ok(value)).encode())
}

pub(crate) fn respond(reply: Reply) -> Response<Body> {
    Response::new(full(reply.unwrap_or_else(|problem| Answer::<()>(Err(problem)).encode())))
}

/// Reads a node's own request, and sends what `answer` makes of it.
pub async fn request<T: Format, F: Future<Output = Reply>>(
    request: Request<Incoming>,
    answer: impl FnOnce(T) -> F,
) -> Response<Body> {
    let is_own = request.headers().contains_key(header::OWN);
    respond(match read(request.into_body()).await.filter(|_| is_own) {
        Some(request) => answer(request).await,
        None => Err(Cause::BadRequest.because(format!("this node takes a {}", T::NAME))),
    })
}

fn full(bytes: Vec<u8>) -> Body {
    Full::from(bytes).map_err(|never| match never {}).boxed_unsync()
}

async fn read<T: Format>(body: Incoming) -> Option<T> {
    T::decode(&Limited::new(body, limits::PEER_MESSAGE).collect().await.ok()?.to_bytes()).ok()
}

/// A connection to a node that has passed the roster. Clones share it.
#[derive(Clone)]
pub struct Link {
    pub(crate) sender: SendRequest<Body>,
    pub(crate) peer: Arc<(Card, Facts)>,
}

impl Link {
    /// Who it says it is.
    pub fn card(&self) -> &Card {
        &self.peer.0
    }

    /// What its platform says.
    pub fn facts(&self) -> &Facts {
        &self.peer.1
    }

    /// Passes on the request of a caller whose connection has that binding and those certificates. It cannot pass for this node's own.
    pub async fn pass_on(
        &self,
        mut request: Request<Body>,
        binding: Binding,
        certificates: Vec<HeaderValue>,
    ) -> Result<Response<Incoming>, Silence> {
        // HTTP/2 drops whichever headers `Connection` names.
        [CONNECTION, header::OWN, header::CERTIFICATE].iter().for_each(|name| drop(request.headers_mut().remove(name)));
        request.headers_mut().extend(certificates.into_iter().map(|it| (header::CERTIFICATE, it)));
        request.headers_mut().insert(header::BINDING, binding.to_string().try_into().map_err(|_| Silence::Unsent)?);
        self.send(request).await
    }

    async fn send(&self, request: Request<Body>) -> Result<Response<Incoming>, Silence> {
        let sent = self.sender.clone().try_send_request(request).await;
        sent.map_err(|mut error| error.take_message().map_or(Silence::Unanswered, |_| Silence::Unsent))
    }

    /// Sends a message, and waits as long as the connection lasts.
    pub async fn exchange<T: Serialize + DeserializeOwned>(
        &self,
        message: &impl Format,
    ) -> Result<Result<T, Problem>, Silence> {
        let mut request = Request::new(full(message.encode()));
        (*request.method_mut(), *request.uri_mut()) = (Method::POST, Uri::from_static("https://peer/"));
        request.headers_mut().insert(header::OWN, HeaderValue::from_static("1"));
        read(self.send(request).await?.into_body()).await.map(|Answer(answer)| answer).ok_or(Silence::Unanswered)
    }

    /// The same, for a bounded time. After an error it may have been carried out all the same.
    pub async fn ask<T: Serialize + DeserializeOwned>(
        &self,
        message: &impl Format,
        time: Duration,
    ) -> Result<T, Problem> {
        let answer = tokio::time::timeout(time, self.exchange(message)).await.ok().and_then(Result::ok);
        answer.unwrap_or_else(|| Err(Cause::Unavailable.because(format!("a {} did not answer", self.card().role))))
    }
}
